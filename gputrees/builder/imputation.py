"""An imputer's fit, which gives each column a forest, and the filling of gaps with those forests.

`cells` are float64 (rows, columns) on the host, encoded by a schema, with NaN in the gaps.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gputrees.callers import caller_level
from gputrees.data.schema import Schema, column_label
from gputrees.data.table import Table


class ImputerConfig(NamedTuple):
    """See `ForestImputer`."""

    max_iter: int
    max_categories: int
    skip_complete: bool
    #: Gives an unfitted forest, from `of_classes` and the `number` of its column.
    new_forest: Callable[..., Any]


class Imputer(NamedTuple):
    """A finished fit."""

    initial_values: np.ndarray
    #: By column, in the order in which they fill.
    forests: dict[int, Any]
    n_rounds: int


def train_imputer(cells: np.ndarray, schema: Schema, config: ImputerConfig) -> Imputer:
    """Learn each column from the others, from the column with the fewest gaps up."""
    initial_values = _typical_values(cells, schema)
    filling = _Filling(cells, schema, initial_values)
    n_gaps = filling.is_gap.sum(axis=0)
    order = np.argsort(n_gaps, kind="stable").tolist() if len(n_gaps) > 1 else []
    order = [feature for feature in order if np.isfinite(initial_values[feature])]
    forests, n_rounds = _iterate(filling, [each for each in order if n_gaps[each]], config)
    if not config.skip_complete:
        complete = (feature for feature in order if not n_gaps[feature])
        forests = {each: filling.fit_column(each, config) for each in complete} | forests
    return Imputer(initial_values, forests, n_rounds)


def impute(cells: np.ndarray, schema: Schema, imputer: Imputer) -> np.ndarray:
    """The cells with their gaps filled, in as many rounds as the fit took."""
    filling = _Filling(cells, schema, imputer.initial_values)
    for _ in range(imputer.n_rounds):
        for feature, forest in imputer.forests.items():
            filling.refill(feature, forest)
    return filling.cells


class _Filling:
    """A copy of some cells, whose gaps hold the latest guesses."""

    def __init__(self, cells: np.ndarray, schema: Schema, initial_values: np.ndarray) -> None:
        self.schema, self.is_gap = schema, np.isnan(cells)
        self.cells = np.where(self.is_gap, initial_values, cells)

    def is_categorical(self, feature: int) -> bool:
        return self.schema.columns[feature].categories is not None

    def fit_column(self, feature: int, config: ImputerConfig) -> Any:
        rows = np.flatnonzero(~self.is_gap[:, feature] & np.isfinite(self.cells[:, feature]))
        target, is_categorical = self.cells[rows, feature], self.is_categorical(feature)
        if is_categorical:
            target = target.astype(np.int64)
            common = np.argsort(-np.bincount(target), kind="stable")[: config.max_categories]
            is_common = np.isin(target, common)
            rows, target = rows[is_common], target[is_common]
        forest = config.new_forest(of_classes=is_categorical, number=feature)
        return forest.fit(self._others(rows, feature), target)

    def refill(self, feature: int, forest: Any) -> None:
        rows = np.flatnonzero(self.is_gap[:, feature])
        if len(rows):
            self.cells[rows, feature] = forest.predict(self._others(rows, feature))

    def _others(self, rows: np.ndarray, feature: int) -> Table:
        others = [other for other in range(len(self.schema)) if other != feature]
        return Table(np.delete(self.cells[rows], feature, axis=1), self.schema.select(others))


def _typical_values(cells: np.ndarray, schema: Schema) -> np.ndarray:
    typical = np.full(cells.shape[1], np.nan)
    for feature, column in enumerate(cells.T):
        known = column[np.isfinite(column)]
        if not len(known):
            label = column_label(schema.names, feature)
            message = f"Column {label} has no value to learn from, so its gaps will stay."
            warnings.warn(message, UserWarning, stacklevel=caller_level())
        elif schema.columns[feature].categories is not None:
            typical[feature] = np.bincount(known.astype(np.int64)).argmax()
        else:
            typical[feature] = np.median(known)
    return typical


def _iterate(
    filling: _Filling, gapped: list[int], config: ImputerConfig
) -> tuple[dict[int, Any], int]:
    """Refill until a round changes the cells no less than the last. Its forests, and its number."""
    forests, last_change = {}, np.inf
    for n_rounds in range(1, config.max_iter + 1):
        change = 0.0
        for feature in gapped:
            is_finite = np.isfinite(filling.cells[:, feature])
            before = filling.cells[is_finite, feature]
            forests[feature] = filling.fit_column(feature, config)
            filling.refill(feature, forests[feature])
            moves = filling.cells[is_finite, feature] - before
            if filling.is_categorical(feature):
                change += np.count_nonzero(moves) / len(moves)
            else:
                change += np.mean((moves / (before.std() or 1.0)) ** 2)
        if not 0 < change < last_change:
            return forests, n_rounds
        last_change = change
    return forests, int(config.max_iter)
