"""Saving and pickling, as methods for every estimator."""

import os
import warnings
from typing import Any

from sklearn.base import BaseEstimator

from gputrees.backends import why_unavailable
from gputrees.estimators.fitting import check_fitted
from gputrees.storage import archive, state
from gputrees.storage.document import Writer


def save(self: Any, path: str | os.PathLike[str]) -> None:
    """Write the fitted model to exactly `path`, for `gputrees.load`. The file has no pickle.

    An earlier file at `path` is replaced only once the new one is whole. A model that holds
    another library's estimator, or a function, raises a ValueError: use pickle for those.
    """
    check_fitted(self)
    self._check_parameters()  # `load` would refuse the file
    writer = Writer()
    archive.write(path, writer.encode(self, "the model"), writer.arrays)


def restore(estimator: Any, packed: dict[str, Any]) -> None:
    """Set the state of a file or a pickle, of any version. It may need a GPU that is not here."""
    BaseEstimator.__setstate__(estimator, state.unpack(packed, type(estimator)))
    tree = vars(estimator).get("estimator_")
    wants_cuda = (estimator.backend or getattr(tree, "backend", None)) == "cuda"
    if wants_cuda and estimator.__sklearn_is_fitted__() and (error := why_unavailable("cuda")):
        message = f"This model asks for backend='cuda', and will use 'auto' instead. {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        estimator.backend = "auto"
