"""What every estimator does: check its input, fit all or nothing, and answer in kind."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from tqdm.auto import tqdm

from gputrees.arrays import Array
from gputrees.backends import select_backend, why_unavailable
from gputrees.backends.protocol import Backend
from gputrees.data import labels
from gputrees.data.schema import Schema
from gputrees.data.table import Table, read_table, read_training_table
from gputrees.estimators.parameters import OPTIONS, Options, check_parameters
from gputrees.estimators.saving import Saveable
from gputrees.model.trees import Trees

_PRIVATELY_FITTED = ("_schema", "_model", "_rows", "_foreign_members")


@dataclass(frozen=True)
class Target:
    """A checked target and its weights, on the host."""

    #: As the user gave it, with one or two axes.
    y: np.ndarray
    #: (rows, outputs): int32 class numbers, or float64 values.
    encoded: np.ndarray
    #: Each output's sorted classes; empty for regression.
    classes: list[np.ndarray]
    sample_weight: np.ndarray | None


def seed_from(random_state: Any) -> int:
    """The one number that all of a fit's randomness comes from."""
    return int(check_random_state(random_state).randint(2**64, dtype=np.uint64))


class Estimator(Saveable):
    """The base of all the estimators. Subclasses are dataclasses, whose fields are parameters."""

    backend: str | None
    random_state: Any

    _options: ClassVar[Options] = OPTIONS
    _schema: Schema
    _model: Trees
    #: With a member's number, it gives that member's key.
    _seed: int
    n_features_in_: int
    n_outputs_: int
    backend_: str

    def _has_own_trees(self) -> bool:
        """Whether the members are this library's trees, rather than any other estimator."""
        return True

    @available_if(lambda self: self._has_own_trees())
    def fingerprint(self) -> str:
        """A hex digest of the structure, thresholds and leaf values.

        The same data, parameters and `random_state` give the same digest on every backend.
        """
        return self._fitted_model().fingerprint(*self._fingerprint_extras())

    def _fingerprint_extras(self) -> tuple[np.ndarray, ...]:
        return ()

    def _tree_settings(self) -> Any:
        """The estimator whose parameters say how trees are grown."""
        return self

    def _select_backend(self) -> Backend:
        settings = self._tree_settings()
        n_jobs = getattr(self, "n_jobs", None) or settings.n_jobs
        return select_backend(self.backend or settings.backend or "auto", n_jobs)

    def _check_parameters(self) -> None:
        check_parameters(self.get_params(deep=False), self._options, type(self).__name__)

    @contextmanager
    def _fitting(self, *, resume: bool = False) -> Iterator[None]:
        """Start afresh, unless resuming. A failure or Ctrl-C leaves the estimator as it was."""
        self._check_parameters()
        before = dict(vars(self))
        try:
            if not resume:
                for name in before:
                    if name in _PRIVATELY_FITTED or (name.endswith("_") and name[0] != "_"):
                        delattr(self, name)
                self._seed = seed_from(self.random_state)
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _progress(self, total: int) -> tqdm:
        """A bar that counts members, shown if `verbose` is set."""
        is_quiet = not getattr(self, "verbose", 0)
        return tqdm(total=total, desc=type(self).__name__, unit="member", disable=is_quiet)

    def _categorical_marks(self) -> Any:
        marks = self._tree_settings().categorical_features
        return None if isinstance(marks, str) else marks  # "from_dtype" marks nothing more

    def _learn_table(self, X: Any, backend: Backend) -> Table:
        table = read_training_table(X, self._categorical_marks(), backend.asarray)
        self._set_schema(table.schema)
        return table

    def _set_schema(self, schema: Schema) -> None:
        self._schema, self.n_features_in_ = schema, len(schema)
        if schema.names is not None:
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _learn_target(self, y: Any, sample_weight: Any, n_rows: int) -> Target:
        y = self._shaped_target(labels.read_target(y, n_rows, type(self).__name__))
        classes: list[np.ndarray] = []
        if is_classifier(self):
            classes, encoded = labels.number_classes(y)
        else:
            encoded = labels.read_values(y)
        self._set_outputs(classes, encoded.shape[1])
        return Target(y, encoded, classes, labels.read_weights(sample_weight, n_rows))

    def _shaped_target(self, y: np.ndarray) -> np.ndarray:
        """`y`, if this estimator takes a target of its shape."""
        return y

    def _set_outputs(self, classes: list[np.ndarray], n_outputs: int) -> None:
        self.n_outputs_ = n_outputs
        if classes:
            sizes = [len(labels) for labels in classes]
            self.classes_: Any = classes if n_outputs > 1 else classes[0]
            self.n_classes_: Any = sizes if n_outputs > 1 else sizes[0]

    def _classes_by_output(self) -> list[np.ndarray]:
        classes = getattr(self, "classes_", [])
        return classes if isinstance(classes, list) else [classes]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_outputs_")

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )

    def _fitted_model(self) -> Trees:
        self._check_fitted()
        return self._model

    def _read(self, X: Any) -> tuple[Backend, Table]:
        """The backend to predict on, and `X` encoded as the training table was."""
        self._check_fitted()
        backend = self._select_backend()
        return backend, read_table(X, self._schema, backend.asarray, type(self).__name__)

    def _counts_votes(self) -> bool:
        """Whether a member answers with its best class, rather than with probabilities."""
        return getattr(self, "voting", "soft") == "hard"

    def _leaf_values(self, backend: Backend) -> Array:
        """float64 (leaves, width), in the backend's memory: what predictions add up."""
        model, is_hard = self._model, self._counts_votes()
        values = model.leaf_votes if is_hard else model.leaf_values
        return model.cached(("values", backend.name, is_hard), lambda: backend.asarray(values()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        wants_cuda = (
            "_schema" in state and (self.backend or self._tree_settings().backend) == "cuda"
        )
        if wants_cuda and (error := why_unavailable("cuda")):
            message = f"This model asks for backend='cuda', and will use 'auto' instead. {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            self.backend = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
