"""Filling gaps with iterated forests, as in missForest (Stekhoven and Bühlmann, 2012)."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags

from gputrees.arrays import in_kind, on_device, to_host
from gputrees.backends import device_of
from gputrees.callers import caller_level
from gputrees.checks import check_array, check_integers, expect
from gputrees.data.filling import fill_gaps
from gputrees.data.schema import column_label
from gputrees.data.steps import with_steps
from gputrees.data.table import Table
from gputrees.estimators.exploring import ForestTransformer, check_inner_forest
from gputrees.estimators.parameters import FLAG, count
from gputrees.glossary import documented
from gputrees.loading import loadable


@documented
@loadable
@dataclass(repr=False, eq=False)
class ForestImputer(OneToOneFeatureMixin, ForestTransformer):
    """Fill each column's gaps with a random forest's predictions from the other columns.

    Gaps start at the median or the most common category. Each round then fits a forest to every
    column that has gaps, from the fewest up, until the fills stop settling. `transform` returns
    the kind of table that it was given, with its types, and changes no cell that had a value.
    """

    n_estimators: int = 50
    _: KW_ONLY
    max_iter: int = 4
    max_categories: int = 64
    skip_complete: bool = False
    min_samples_leaf: int | float = 3
    max_features: int | float | str | None = 0.5

    _options = {  # noqa: RUF012
        "max_iter": (count(1),),
        "max_categories": (count(1),),
        "skip_complete": (FLAG,),
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column from the others. `y` is ignored."""
        with self._fitting(X) as start:
            _, table = self._learn_table(X, start)
            cells = _cells(table)
            self._store(with_steps(self._schema, X, cells), start.training)
            is_gap = np.isnan(cells)
            self.initial_values_ = self._typical_values(cells)
            cells = np.where(is_gap, self.initial_values_, cells)

            n_gaps = is_gap.sum(axis=0)
            order = np.argsort(n_gaps, kind="stable").tolist() if len(n_gaps) > 1 else []
            order = [feature for feature in order if np.isfinite(self.initial_values_[feature])]
            gapped = [feature for feature in order if n_gaps[feature]]
            forests = self._iterate(cells, is_gap, gapped)
            if not self.skip_complete:
                complete = (feature for feature in order if not n_gaps[feature])
                forests = {
                    each: self._fit_column(cells, is_gap, each) for each in complete
                } | forests
            self.estimators_ = forests
        return self

    def transform(self, X: Any) -> Any:
        """`X` with its gaps filled. A frame comes back with the columns of `fit`, in order."""
        with device_of(X):
            backend, table = self._read(X)
            cells = _cells(table)
            is_gap = np.isnan(cells)
            cells = np.where(is_gap, self.initial_values_, cells)
            for _ in range(self.n_iter_):
                for feature, forest in self.estimators_.items():
                    self._refill(cells, is_gap, feature, forest)
            filled = fill_gaps(to_host(X), self._schema, cells)
            return in_kind(backend.asarray(filled), X) if on_device(X) else filled

    def _is_categorical(self, feature: int) -> bool:
        return self._schema.columns[feature].categories is not None

    def _typical_values(self, cells: np.ndarray) -> np.ndarray:
        typical = np.full(cells.shape[1], np.nan)
        for feature, column in enumerate(cells.T):
            known = column[np.isfinite(column)]
            if not len(known):
                label = column_label(self._schema.names, feature)
                message = f"Column {label} has no value to learn from, so its gaps will stay."
                warnings.warn(message, UserWarning, stacklevel=caller_level())
            elif self._is_categorical(feature):
                typical[feature] = np.bincount(known.astype(np.int64)).argmax()
            else:
                typical[feature] = np.median(known)
        return typical

    def _iterate(self, cells: np.ndarray, is_gap: np.ndarray, gapped: list[int]) -> dict[int, Any]:
        """Refill `cells` until a round changes them no less than the last. Returns its forests."""
        forests, last_change = {}, np.inf
        for n_rounds in range(1, self.max_iter + 1):
            self.n_iter_, change = n_rounds, 0.0
            for feature in gapped:
                is_finite = np.isfinite(cells[:, feature])
                before = cells[is_finite, feature]
                forests[feature] = self._fit_column(cells, is_gap, feature)
                self._refill(cells, is_gap, feature, forests[feature])
                moves = cells[is_finite, feature] - before
                if self._is_categorical(feature):
                    change += np.count_nonzero(moves) / len(moves)
                else:
                    change += np.mean((moves / (before.std() or 1.0)) ** 2)
            if not 0 < change < last_change:
                break
            last_change = change
        return forests

    def _fit_column(self, cells: np.ndarray, is_gap: np.ndarray, feature: int) -> Any:
        rows = np.flatnonzero(~is_gap[:, feature] & np.isfinite(cells[:, feature]))
        target, is_categorical = cells[rows, feature], self._is_categorical(feature)
        if is_categorical:
            target = target.astype(np.int64)
            common = np.argsort(-np.bincount(target), kind="stable")[: self.max_categories]
            is_common = np.isin(target, common)
            rows, target = rows[is_common], target[is_common]
        forest = self._new_forest(of_classes=is_categorical, number=feature)
        return forest.fit(self._others(cells, rows, feature), target)

    def _refill(self, cells: np.ndarray, is_gap: np.ndarray, feature: int, forest: Any) -> None:
        rows = np.flatnonzero(is_gap[:, feature])
        if len(rows):
            cells[rows, feature] = forest.predict(self._others(cells, rows, feature))

    def _others(self, cells: np.ndarray, rows: np.ndarray, feature: int) -> Table:
        others = [other for other in range(cells.shape[1]) if other != feature]
        return Table(np.delete(cells[rows], feature, axis=1), self._schema.select(others))

    def _check_loaded(self) -> None:
        schema, features = self._schema, range(len(self._schema))
        expect(type(self.n_iter_) is int and self.n_iter_ > 0, "n_iter_ is wrong")
        starts = check_array(self.initial_values_, "initial_values_", "f", (len(schema),))
        for column, start in zip(schema.columns, starts, strict=True):
            is_free = column.categories is None or np.isnan(start)
            expect(is_free or 0 <= start < len(column.categories or ()), "initial_values_ is wrong")
        for feature, forest in self.estimators_.items():
            expect(type(feature) is int and feature in features, "estimators_ has a wrong column")
            check_inner_forest(forest, schema.select([n for n in features if n != feature]))
            if (categories := schema.columns[feature].categories) is not None:
                check_integers(forest.classes_, "classes_", (None,), len(categories) - 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _cells(table: Table) -> np.ndarray:
    if sparse.issparse(table.matrix):
        raise TypeError("ForestImputer takes no sparse input; use `X.toarray()`.")
    return np.array(to_host(table.block()), np.float64, order="C")
