"""Quantiles from a regression forest that has kept its training targets."""

from functools import partial
from typing import Any

import numpy as np

from gputrees.arrays import Array, in_kind, to_host
from gputrees.builder.predict import map_rows, placed_forest
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.table import Table
from gputrees.estimators.averaging import AveragingEnsemble
from gputrees.estimators.base import Target
from gputrees.explain.leaves import leaf_matrix
from gputrees.explain.quantiles import KeptTargets, LeafDistributions, keep_targets
from gputrees.model.trees import Trees

_LEAF_BYTES = 16  # a leaf number, and its entry in a sparse matrix


class QuantileForest(AveragingEnsemble):
    """With `keep_targets`, each tree records which of its training rows are in each leaf."""

    keep_targets: bool
    _kept_targets: KeptTargets

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Any:
        """Quantiles of the training targets that share leaves with each row.

        The forest must have been fitted with `keep_targets=True`. Each answer is one of those
        targets. Small leaves can give intervals that cover less than they should.

        Returns
        -------
        Array of shape (rows, quantiles), or (rows, outputs, quantiles) for several outputs. If
        `quantiles` is one number, the last axis is left out.
        """
        backend, table = self._read(X)
        if not hasattr(self, "_kept_targets"):
            raise ValueError("predict_quantiles needs a forest fitted with keep_targets=True.")
        levels = _read_levels(quantiles)
        model, forest = self._model, placed_forest(backend, self._model)
        of_output = partial(LeafDistributions, self._kept_targets, model.forest.leaf_rows)
        outputs = model.cached("distributions", lambda: [*map(of_output, range(self.n_outputs_))])

        def answer(block: Array) -> np.ndarray:
            leaves = to_host(backend.apply(forest, block))
            found = [
                each.quantiles(leaves, forest.leaf_offsets, levels.ravel()) for each in outputs
            ]
            return np.stack(found, axis=1)

        result = map_rows(backend, table, answer, _LEAF_BYTES * len(self))
        shape = (len(table), self.n_outputs_) if self.n_outputs_ > 1 else (len(table),)
        return in_kind(result.reshape(*shape, *levels.shape), X)

    def _fit_trees(
        self, X: Any, y: Any, sample_weight: Any, members: range
    ) -> tuple[Table, Target]:
        earlier = self.__dict__.pop("_kept_targets", None)
        table, target = super()._fit_trees(X, y, sample_weight, members)
        if self.keep_targets:
            self._keep_targets(table, target, earlier if members.start else None, members)
        return table, target

    def _keep_targets(
        self, table: Table, target: Target, earlier: KeptTargets | None, members: range
    ) -> None:
        """Earlier trees hold on to their own rows or, if they kept none, take these."""
        if earlier is not None and not members:
            self._kept_targets = earlier
            return
        trees = Trees(self._model.grown[members.start if earlier else 0 :], self._model.task)
        leaves = self._training_leaves(trees, table)
        weights = fixed_weights(target.sample_weight, len(table)).multiples
        kept = keep_targets(earlier, leaves, trees.grown.leaf_offsets, target.encoded, weights)
        if not kept["leaf_sizes"].all():
            raise ValueError(
                "keep_targets was off when the earlier trees were fitted, to other rows. "
                "Fit again without warm_start."
            )
        self._kept_targets = kept

    def _training_leaves(self, trees: Trees, table: Table) -> np.ndarray:
        return leaf_matrix(self._select_backend(), trees, table)


def _read_levels(quantiles: Any) -> np.ndarray:
    levels = np.asarray(quantiles)
    is_numeric = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size > 0
    if not (is_numeric and ((levels >= 0) & (levels <= 1)).all()):
        raise ValueError(f"quantiles must be one or more numbers in [0, 1], not {quantiles!r}.")
    return levels.astype(np.float64)
