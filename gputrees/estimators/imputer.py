"""Filling gaps with iterated forests, as in missForest (Stekhoven and Bühlmann, 2012)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags

from gputrees.arrays import in_kind, on_device, to_host
from gputrees.backends import device_of
from gputrees.builder.imputation import Imputer, ImputerConfig, impute, train_imputer
from gputrees.checks import check_array, check_integers, expect
from gputrees.data.filling import fill_gaps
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
            config = ImputerConfig(
                self.max_iter, self.max_categories, self.skip_complete, self._new_forest
            )
            self.initial_values_, self.estimators_, self.n_iter_ = train_imputer(
                cells, self._schema, config
            )
        return self

    def transform(self, X: Any) -> Any:
        """`X` with its gaps filled. A frame comes back with the columns of `fit`, in order."""
        with device_of(X):
            backend, table = self._read(X)
            imputer = Imputer(self.initial_values_, self.estimators_, self.n_iter_)
            cells = impute(_cells(table), self._schema, imputer)
            filled = fill_gaps(to_host(X), self._schema, cells)
            return in_kind(backend.asarray(filled), X) if on_device(X) else filled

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
