"""Filling gaps with iterated forests, as in missForest (Stekhoven and Bühlmann, 2012)."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from gputrees.arrays import in_kind, on_device, to_host
from gputrees.data.filling import fill_gaps
from gputrees.data.schema import column_label
from gputrees.data.steps import with_steps
from gputrees.data.table import Table
from gputrees.estimators.exploring import ForestTransformer, host_matrix
from gputrees.estimators.parameters import FLAG, OPTIONS, count


@dataclass(repr=False, eq=False)
class ForestImputer(ForestTransformer):
    """Fill each column's gaps with a random forest's predictions from the other columns.

    Gaps start at the median or the most common category. Each round then fits a forest to every
    column that has gaps, from the fewest up, until the fills stop settling. `transform` returns
    the kind of table that it was given, with its types, and changes no cell that had a value.

    Parameters
    ----------
    max_iter : int, default=4
        The most rounds.
    max_categories : int, default=64
        Only this many of a column's categories, the most common, are used to fill its gaps.
        A forest's size is in proportion to it.
    skip_complete : bool, default=False
        Fit no forest to a column that has no gap in `fit`. Later gaps in it get the median or
        the most common category.
    n_estimators, max_depth, min_samples_leaf, max_features, max_samples, categorical_features, \
random_state, n_jobs, backend
        As in `RandomForestClassifier`, for each forest.

    Attributes
    ----------
    estimators_ : dict
        From a column's number to its forest, in the order that columns are filled.
    initial_values_ : array of shape (n_features_in_,)
        Each column's median, or the code of its most common category; NaN if it had no value.
    n_iter_ : int
        The rounds that `fit` ran, and that `transform` runs.
    """

    n_estimators: int = 50
    _: KW_ONLY
    max_iter: int = 4
    max_categories: int = 64
    skip_complete: bool = False
    max_depth: int | None = None
    min_samples_leaf: int | float = 3
    max_features: int | float | str | None = 0.5
    max_samples: int | float | None = None
    categorical_features: Any = None
    random_state: Any = None
    n_jobs: int | None = None
    backend: str | None = "auto"

    _options = {  # noqa: RUF012
        **OPTIONS,
        "max_iter": (count(1),),
        "max_categories": (count(1),),
        "skip_complete": (FLAG,),
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column from the others. `y` is ignored."""
        with self._fitting():
            cells = self._cells(self._learn_table(X, self._select_backend()))
            self._schema = with_steps(self._schema, X, cells)
            is_gap = np.isnan(cells)
            self.initial_values_ = self._typical_values(cells)
            cells = np.where(is_gap, self.initial_values_, cells)

            n_gaps = is_gap.sum(axis=0)
            order = np.argsort(n_gaps, kind="stable").tolist() if len(n_gaps) > 1 else []
            gapped = [feature for feature in order if 0 < n_gaps[feature] < len(cells)]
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
        backend, table = self._read(X)
        cells = self._cells(table)
        is_gap = np.isnan(cells)
        cells = np.where(is_gap, self.initial_values_, cells)
        for _ in range(self.n_iter_):
            for feature, forest in self.estimators_.items():
                self._refill(cells, is_gap, feature, forest)
        filled = fill_gaps(to_host(X), self._schema, cells)
        return in_kind(backend.asarray(filled), X) if on_device(X) else filled

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns."""
        return self._check_input_features(input_features)

    def _cells(self, table: Table) -> np.ndarray:
        if sparse.issparse(table.matrix):
            raise TypeError("ForestImputer takes no sparse input; use `X.toarray()`.")
        return host_matrix(self, table).astype(np.float64, copy=False)

    def _is_categorical(self, feature: int) -> bool:
        return self._schema.columns[feature].categories is not None

    def _typical_values(self, cells: np.ndarray) -> np.ndarray:
        typical = np.full(cells.shape[1], np.nan)
        for feature, column in enumerate(cells.T):
            known = column[~np.isnan(column)]
            if not len(known):
                label = column_label(self._schema.names, feature)
                message = f"Column {label} has no value to learn from, so its gaps will stay."
                warnings.warn(message, UserWarning, stacklevel=3)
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
                before = cells[:, feature].copy()
                forests[feature] = self._fit_column(cells, is_gap, feature)
                self._refill(cells, is_gap, feature, forests[feature])
                moves = cells[:, feature] - before
                if self._is_categorical(feature):
                    change += np.count_nonzero(moves) / len(moves)
                else:
                    change += np.mean((moves / (before.std() or 1.0)) ** 2)
            if not 0 < change < last_change:
                break
            last_change = change
        return forests

    def _fit_column(self, cells: np.ndarray, is_gap: np.ndarray, feature: int) -> Any:
        rows, is_categorical = np.flatnonzero(~is_gap[:, feature]), self._is_categorical(feature)
        target = cells[rows, feature]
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
