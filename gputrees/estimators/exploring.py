"""Forests that are fitted to explore a table, with or without a target."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

from gputrees.arithmetic.hashing import SHUFFLE, tree_keys
from gputrees.arithmetic.sampling import draw_distinct_rows
from gputrees.arrays import to_host
from gputrees.backends import device_of
from gputrees.backends.protocol import Backend
from gputrees.checks import expect
from gputrees.data import labels
from gputrees.data.schema import Schema
from gputrees.data.table import Table
from gputrees.estimators.base import Estimator
from gputrees.estimators.fitting import Start, seed_from
from gputrees.estimators.forest import BaseForest, RandomForestClassifier, RandomForestRegressor
from gputrees.storage import state

_RANDOM_STATES = 2**32
_MOST_INTEGER_CLASSES = 256  # more are likely amounts, and as classes they can exhaust memory

#: scikit-learn's check that a fitted transformer's `input_features` agree with its columns.
check_input_features = OneToOneFeatureMixin.get_feature_names_out


@dataclass(kw_only=True, repr=False, eq=False)
class ForestTransformer(TransformerMixin, Estimator):
    """A transformer that holds forests, and has no trees of its own."""

    max_depth: int | None = None
    max_samples: int | float | None = None
    categorical_features: Any = None
    random_state: Any = None
    n_jobs: int | None = None
    backend: str | None = "auto"

    def _learn_table(self, X: Any, start: Start) -> tuple[Backend, Table]:
        """The backend, and `X` encoded by the schema that this stores."""
        backend = self._resources().select()
        table = self._reader().table(X, backend.asarray)
        self._store(table.schema, start.training)
        return backend, table

    def _read(self, X: Any) -> tuple[Backend, Table]:
        self._check_fitted()
        backend = self._resources().select()
        return backend, self._reader(self._schema).table(X, backend.asarray)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_schema")

    def _new_forest(self, *, of_classes: bool, number: int = 0, **changes: Any) -> BaseForest:
        """An unfitted forest for encoded tables, with a seed for its `number`."""
        kind = RandomForestClassifier if of_classes else RandomForestRegressor
        parameters = self._shared_parameters(kind, but="categorical_features") | changes
        key = tree_keys(self._training.seed, range(number, number + 1)).item()
        return kind(random_state=key % _RANDOM_STATES, **parameters)

    def __getstate__(self) -> dict[str, Any]:
        """The forests are stored without this backend, so that a missing GPU gives one warning."""
        attributes = super().__getstate__()
        return state.pack(attributes | _forests_on("auto", attributes))

    def __setstate__(self, packed: dict[str, Any]) -> None:
        super().__setstate__(packed)
        self.__dict__.update(_forests_on(self.backend, self.__dict__))


def check_inner_forest(forest: Any, schema: Schema) -> None:
    """A transformer hands its forests tables that are already encoded, which they do not check."""
    is_forest = isinstance(forest, BaseForest) and forest.__sklearn_is_fitted__()
    expect(is_forest and forest._model.schema == schema, "a forest does not match the columns")


def _forests_on(backend: str | None, attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that hold a transformer's forests, with shallow copies on another backend."""

    def moved(forest: Any) -> Any:
        if isinstance(forest, dict):
            return {key: moved(each) for key, each in forest.items()}
        return forest._copy_with(backend=backend)

    return {name: moved(attributes[name]) for name in {"forest_", "estimators_"} & set(attributes)}


def holds_classes(y: Any, n_rows: int, owner: str) -> bool:
    """Whether a target is labels. Floats never are, even whole ones."""
    y = labels.read_target(y, n_rows, owner)
    if y.dtype.kind in "iu" and (n_values := len(np.unique(y))) > _MOST_INTEGER_CLASSES:
        raise ValueError(
            f"y holds {n_values:,} different integers, which {owner} would take for as many "
            "classes. Pass floats for a continuous target, or text if they are labels."
        )
    if y.dtype.kind == "O":
        return not any(isinstance(value, float) for value in y.flat)
    return y.dtype.kind != "f"


def against_shuffled(table: Table, seed: int) -> tuple[Table, np.ndarray]:
    """The table above a copy with each column shuffled, and labels that say which rows are real.

    The copy has each column's distribution and none of their relations, so those are what a
    classifier learns.
    """
    real, n_rows = to_host(table.block()), len(table)
    shuffled = np.empty(real.shape, real.dtype)
    for feature, key in enumerate(tree_keys(seed, range(real.shape[1]))[:, None]):
        order = draw_distinct_rows(np, key, n_rows, n_rows, None, SHUFFLE)[0]
        shuffled[:, feature] = real[order, feature]
    return Table(np.concatenate([real, shuffled]), table.schema), np.arange(2 * n_rows) < n_rows


def outlier_scores(X: Any, y: Any = None, **parameters: Any) -> np.ndarray:
    """Fit a random forest with these `parameters`, and return its `outlier_scores` for `X`.

    With labels, a row is compared with its class. With a float `y`, the forest is a regressor.
    With no `y`, it learns to tell `X` from a copy whose columns are shuffled, so a row scores
    high if it breaks the relations between the columns.
    """
    if isinstance(X, BaseEstimator):
        raise TypeError("X must be a table. For a fitted model, call model.outlier_scores(X, y).")
    if y is not None:
        is_labelled = holds_classes(y, len(y), "outlier_scores")
        kind = RandomForestClassifier if is_labelled else RandomForestRegressor
        return kind(**parameters).fit(X, y).outlier_scores(X, y)
    forest = RandomForestClassifier(**parameters)
    forest._check_parameters()
    with device_of(X):
        backend = forest._resources().select()
        table = forest._reader().table(X, backend.asarray)
        forest.fit(*against_shuffled(table, seed_from(forest.random_state)))
        return forest.outlier_scores(table, np.ones(len(table), bool))
