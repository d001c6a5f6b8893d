"""Saving and pickling, for every estimator."""

import os
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gputrees.storage import archive, state
from gputrees.storage.document import Writer


class Saveable(BaseEstimator):
    """An estimator whose files and pickles hold the same versioned state."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to exactly `path`, for `gputrees.load`. The file has no pickle.

        An earlier file at `path` is replaced only once the new one is whole. A model that holds
        another library's estimator, or a function, raises a ValueError: use pickle for those.
        """
        check_is_fitted(self)
        self._check_parameters()  # `load` would refuse the file
        writer = Writer()
        archive.write(path, writer.encode(self, "the model"), writer.arrays)

    def _check_parameters(self) -> None:
        """Raise an error that names any parameter whose value is not allowed."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return state.pack(super().__getstate__())

    def __setstate__(self, packed: dict[str, Any]) -> None:
        is_packed = "_version" in packed  # a subclass's own `__getstate__` may give plain `vars`
        super().__setstate__(state.unpack(packed) if is_packed else packed)
