"""What every estimator can do: check its parameters, read a table, and be saved or pickled."""

import os
import warnings
from typing import Any, ClassVar

from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, get_tags

from gputrees.backends import Resources, why_unavailable
from gputrees.builder.training import Training
from gputrees.data.reading import Reader
from gputrees.data.schema import Schema
from gputrees.estimators.fitting import check_fitted
from gputrees.estimators.parameters import Options, check_estimator
from gputrees.storage import archive, state
from gputrees.storage.document import Writer


class Estimator(BaseEstimator):
    """Subclasses are dataclasses, whose fields are parameters. `fit` stores the records."""

    backend: str | None
    n_features_in_: int
    _training: Training
    _schema: Schema  #: a transformer has it in place of a model

    #: Parameters that mean something else here than in `parameters.OPTIONS`.
    _options: ClassVar[Options] = {}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to exactly `path`, for `gputrees.load`. The file has no pickle.

        An earlier file at `path` is replaced only once the new one is whole. A model that holds
        another library's estimator, or a function, raises a ValueError: use pickle for those.
        """
        check_fitted(self)
        self._check_parameters()  # `load` would refuse the file
        writer = Writer()
        archive.write(path, writer.encode(self, "the model"), writer.arrays)

    def _base(self) -> Any:
        """The estimator whose parameters say how tables are read and trees are grown."""
        return self

    def _resources(self) -> Resources:
        base = self._base()
        n_jobs = getattr(self, "n_jobs", None) or base.n_jobs
        return Resources(
            self.backend or base.backend or "auto", n_jobs, getattr(base, "memory_limit", None)
        )

    def _reader(self, schema: Schema | None = None) -> Reader:
        """What reads the arguments of `fit`, by an earlier fit's schema if there is one."""
        marks = getattr(self._base(), "categorical_features", None)
        marks = None if isinstance(marks, str) else marks  # "from_dtype" adds none
        return Reader(
            owner=type(self).__name__,
            categorical_features=marks,
            schema=schema,
            of_classes=is_classifier(self),
            takes_many_outputs=get_tags(self).target_tags.multi_output,
            warns_of_column_vector=hasattr(type(self), "estimators_"),
        )

    def _check_parameters(self) -> None:
        check_estimator(self, self._options)

    def __setstate__(self, packed: dict[str, Any]) -> None:
        """Take the state of a file or a pickle, of any version. It may ask for an absent GPU."""
        super().__setstate__(state.unpack(packed, type(self)))
        wants_cuda = (self.backend or getattr(self._base(), "backend", None)) == "cuda"
        if wants_cuda and self.__sklearn_is_fitted__() and (error := why_unavailable("cuda")):
            message = f"This model asks for backend='cuda', and will use 'auto' instead. {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            self.backend = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
