"""What every estimator can do: check its parameters, start a fit, and be saved or pickled."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags
from tqdm.auto import tqdm

from gputrees.backends import Resources, device_of, why_unavailable
from gputrees.builder.training import Training
from gputrees.data.reading import Reader
from gputrees.data.schema import Schema
from gputrees.estimators.fitting import Start, seed_from
from gputrees.estimators.parameters import OPTIONS, Options, check_parameters, criteria
from gputrees.model.record import Record
from gputrees.storage import archive, state
from gputrees.storage.document import Encoder


class Estimator(BaseEstimator):
    """Subclasses are dataclasses, whose fields are parameters. `fit` stores the records."""

    backend: str | None
    random_state: Any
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
        self._check_fitted()
        self._check_parameters()  # `load` would refuse the file
        encoder = Encoder()
        archive.write(path, encoder.encode(self, "the model"), encoder.arrays)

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
        criterion = criteria(of_classes=isinstance(self, ClassifierMixin))
        options = {**OPTIONS, "criterion": (criterion,), **self._options}
        check_parameters(self.get_params(deep=False), options, type(self).__name__)

    def _shared_parameters(self, kind: type["Estimator"], *, but: str) -> dict[str, Any]:
        """The parameters that it hands on to an inner estimator of this `kind`. Its seed stays."""
        shared = kind.__dataclass_fields__.keys() & self.__dataclass_fields__.keys()
        return {name: getattr(self, name) for name in shared - {but, "random_state"}}

    @contextmanager
    def _fitting(self, X: Any) -> Iterator[Start]:
        """Check the parameters and start a fit. A failure or Ctrl-C leaves all as it was."""
        self._check_parameters()
        before = dict(vars(self))
        try:
            if (model := self._earlier_model()) is not None:
                training = self._training
            else:
                for name in before:
                    if name in state.RECORDS or (name.endswith("_") and name[0] != "_"):
                        delattr(self, name)
                training = Training(seed_from(self.random_state))
            with device_of(X), ExitStack() as at_end:
                yield Start(training, model, at_end)
        except BaseException:
            self.__dict__ = before
            raise

    def _earlier_model(self) -> Record | None:
        """The model that a warm start adds to."""
        return None

    def _progress_bar(
        self, total: int | None, members: Iterable[Any] | None = None, unit: str = "member"
    ) -> tqdm:
        """A bar that counts members, shown if the estimator is `verbose`."""
        is_quiet = not getattr(self, "verbose", 0)
        return tqdm(members, type(self).__name__, total, unit=unit, disable=is_quiet)

    def _store(self, learnt: Record | Schema, training: Training) -> None:
        """Make the estimator fitted, with a model or (for a transformer) only the columns."""
        name = "_model" if isinstance(learnt, Record) else "_schema"
        self.__dict__.update({name: learnt}, _training=training, **state.derived_attributes(learnt))

    def _check_fitted(self) -> None:
        """scikit-learn's `check_is_fitted`, which takes longer than predicting a row."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator."
            )

    def _copy_with(self, **attributes: Any) -> Self:
        """A shallow copy with some other attributes. `copy.copy` would pack the whole model."""
        other = object.__new__(type(self))
        other.__dict__.update(vars(self), **attributes)
        return other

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
