"""Dimension reduction through a forest's leaves."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from gputrees.arrays import in_kind
from gputrees.backends import device_of
from gputrees.checks import check_array, check_finite, expect
from gputrees.estimators.exploring import (
    ForestTransformer,
    against_shuffled,
    check_inner_forest,
    check_input_features,
    holds_classes,
)
from gputrees.estimators.parameters import NONE, OPTIONS, count
from gputrees.explain.embedding import leaf_coordinates
from gputrees.explain.leaves import memberships
from gputrees.glossary import documented
from gputrees.loading import loadable
from gputrees.prediction.leaves import leaf_matrix
from gputrees.prediction.predict import sum_over_trees

_LABELLED_LEAF_ROWS = 1  # pure leaves are already large
_OTHER_LEAF_ROWS = 5  # smaller leaves join too few rows


@documented
@loadable
@dataclass(repr=False, eq=False)
class ForestEmbedding(ForestTransformer):
    """Coordinates in which rows that often share a leaf lie close together.

    They are a degree-normalised spectral embedding of a random forest's proximities. The forest
    learns class labels, or a continuous target (any float `y`), or with no `y` to tell the table
    from a copy whose columns are shuffled.
    """

    n_components: int = 2
    _: KW_ONLY
    n_estimators: int = 100
    min_samples_leaf: int | float | None = None
    max_features: int | float | str | None = "sqrt"

    _options = {  # noqa: RUF012
        "n_components": (count(1),),
        "min_samples_leaf": (*OPTIONS["min_samples_leaf"], NONE),
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the forest, and give each of its leaves a place."""
        with self._fitting(X) as start:
            backend, table = self._learn_table(X, start)
            if len(table) <= self.n_components:
                raise ValueError(
                    f"n_components={self.n_components} needs more rows than that, but X has "
                    f"n_samples={len(table)}."
                )
            is_labelled = y is not None and holds_classes(y, len(table), type(self).__name__)
            leaf_rows = _LABELLED_LEAF_ROWS if is_labelled else _OTHER_LEAF_ROWS
            forest = self._new_forest(
                of_classes=is_labelled or y is None,
                min_samples_leaf=self.min_samples_leaf or leaf_rows,
            )
            seed = start.training.seed
            lesson = against_shuffled(table, seed) if y is None else (table, y)
            self.forest_ = forest.fit(*lesson)
            trees = forest._fitted_model().trees
            members = memberships(leaf_matrix(backend, trees, table), trees.grown.leaf_offsets)
            self.leaf_sums_, self.eigenvalues_ = leaf_coordinates(
                members, int(self.n_components), seed
            )
        return self

    def transform(self, X: Any) -> Any:
        """float64 (rows, components): the mean place of the training rows in each row's leaves.

        A row that meets no training row lies at the origin.
        """
        with device_of(X):
            backend, table = self._read(X)
            trees = self.forest_._fitted_model().trees
            sums = sum_over_trees(backend, trees, backend.asarray(self.leaf_sums_), table)
            return in_kind(sums[:, :-1] / np.maximum(sums[:, -1:], 1.0), X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the coordinates."""
        check_input_features(self, input_features)
        return np.array([f"forestembedding{n}" for n in range(len(self.eigenvalues_))], object)

    def _check_loaded(self) -> None:
        check_inner_forest(self.forest_, self._schema)
        width = 1 + len(check_array(self.eigenvalues_, "eigenvalues_", "f", (None,)))
        shape = len(self.forest_._fitted_model().trees.forest.leaf_rows), width
        sums = check_finite(self.leaf_sums_, "leaf_sums_", shape)
        expect(sums.dtype == np.float64, "leaf_sums_ has a wrong type")
