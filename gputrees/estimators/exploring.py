"""Forests that are fitted to explore a table, with or without a target."""

from typing import Any

import numpy as np
from sklearn.base import TransformerMixin

from gputrees.arithmetic.hashing import SHUFFLE, tree_keys
from gputrees.arithmetic.sampling import draw_distinct_rows
from gputrees.arrays import to_host
from gputrees.builder.predict import map_rows
from gputrees.data import labels
from gputrees.data.table import Table
from gputrees.estimators.base import Estimator, seed_from
from gputrees.estimators.forest import BaseForest, RandomForestClassifier, RandomForestRegressor

_FOREST_PARAMETERS = (
    "n_estimators",
    "max_depth",
    "min_samples_leaf",
    "max_features",
    "max_samples",
    "n_jobs",
    "backend",
)
_RANDOM_STATES = 2**32
_MOST_INTEGER_CLASSES = 256  # more are likely amounts, and as classes they can exhaust memory


class ForestTransformer(TransformerMixin, Estimator):
    """A transformer that holds forests, and has no trees of its own."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def _has_own_trees(self) -> bool:
        return False

    def _new_forest(self, *, of_classes: bool, number: int = 0, **changes: Any) -> BaseForest:
        """An unfitted forest with this transformer's parameters, and a seed for its `number`."""
        kind = RandomForestClassifier if of_classes else RandomForestRegressor
        parameters = {name: getattr(self, name) for name in _FOREST_PARAMETERS} | changes
        key = tree_keys(self._seed, range(number, number + 1)).item()
        return kind(random_state=key % _RANDOM_STATES, **parameters)

    def _check_input_features(self, input_features: Any) -> np.ndarray:
        """The columns' names, which any `input_features` must agree with."""
        self._check_fitted()
        names = np.array(self._schema.labels if input_features is None else input_features, object)
        if len(names) != len(self._schema):
            raise ValueError(
                f"input_features should have length equal to number of features "
                f"({len(self._schema)}), got {len(names)}"
            )
        if self._schema.names not in (None, tuple(names)):
            raise ValueError("input_features is not equal to feature_names_in_")
        return names

    def __getstate__(self) -> dict[str, Any]:
        """The forests are stored without this backend, so that a missing GPU gives one warning."""
        state = super().__getstate__()
        return state | _forests_on("auto", state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.update(_forests_on(self.backend, state))


def _forests_on(backend: str | None, attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that hold a transformer's forests, with shallow copies on another backend."""

    def moved(forest: Any) -> Any:
        if isinstance(forest, dict):
            return {key: moved(each) for key, each in forest.items()}
        twin = type(forest)()
        vars(twin).update(vars(forest), backend=backend)
        return twin

    return {name: moved(attributes[name]) for name in {"forest_", "estimators_"} & set(attributes)}


def host_matrix(estimator: Estimator, table: Table) -> np.ndarray:
    """A dense copy of a table on the host, checked for infinities."""
    return np.array(to_host(map_rows(estimator._select_backend(), table, lambda block: block)))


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


def against_shuffled(estimator: Estimator, table: Table, seed: int) -> tuple[Table, np.ndarray]:
    """The table above a copy with each column shuffled, and labels that say which rows are real.

    The copy has each column's distribution and none of their relations, so those are what a
    classifier learns.
    """
    real, n_rows = host_matrix(estimator, table), len(table)
    shuffled = np.empty_like(real)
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
    if isinstance(X, Estimator):
        raise TypeError("X must be a table. For a fitted model, call model.outlier_scores(X, y).")
    if y is not None:
        is_labelled = holds_classes(y, np.shape(X)[0], "outlier_scores")
        kind = RandomForestClassifier if is_labelled else RandomForestRegressor
        return kind(**parameters).fit(X, y).outlier_scores(X, y)
    forest = RandomForestClassifier(**parameters)
    forest._check_parameters()
    table = forest._learn_table(X, forest._select_backend())
    forest.fit(*against_shuffled(forest, table, seed_from(forest.random_state)))
    return forest.outlier_scores(table, np.ones(len(table), bool))
