"""Quantile regression forests (Meinshausen, 2006).

A new row's distribution is a mixture of its leaves, whose training rows divide a leaf's mass by
their weights. In the paper every leaf has the same mass. Here the rows that a tree left out of its
sample add to it: a leaf's mass is its rows over the rows that it was grown on. The tree could not
fit itself to those rows, so they show the true spread, and small leaves under-cover less.

What a fit keeps is a dict of arrays:

    targets      float64 (rows, outputs): the rows of positive weight, fit after fit.
    weights      int64 (rows,): their weights.
    members      int32 (entries,): the rows in each leaf of the forest, leaf after leaf.
    leaf_sizes   int32 (leaves,): how many that is.
"""

import numpy as np
from scipy import sparse

from gputrees.arrays import Array, runs_within, to_host
from gputrees.backends.protocol import Backend
from gputrees.builder.training import KeptTargets
from gputrees.data.table import Table
from gputrees.explain.leaves import memberships
from gputrees.model.forest import offsets_of
from gputrees.model.record import Model
from gputrees.prediction.blocks import map_rows
from gputrees.prediction.leaves import placed_forest

_LEAF_BYTES = 16  # about what a block needs for each row in each tree
_ENTRIES_PER_SORT = 2**15  # few enough for the cache, and for a row, a rank and a place in 63 bits
# Shares are integers, so that a row's quantiles cannot depend on the rows predicted beside it.
_LARGEST_MASS = 2**38


def keep_targets(
    earlier: KeptTargets | None,
    leaves: np.ndarray,
    first_leaves: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
) -> KeptTargets:
    """What `earlier` trees kept, and then the targets in the (rows, trees) `leaves` of new ones."""
    weights = np.ones(len(targets), np.int64) if weights is None else weights
    counted = np.flatnonzero(weights)
    by_leaf = memberships(leaves[counted], first_leaves).tocsc()
    kept = {
        "targets": targets[counted],
        "weights": weights[counted].astype(np.int64),
        "members": by_leaf.indices.astype(np.int32, copy=False),
        "leaf_sizes": np.diff(by_leaf.indptr).astype(np.int32),
    }
    if earlier is None:
        return kept
    if all(np.array_equal(earlier[name], kept[name]) for name in ("targets", "weights")):
        kept["targets"], kept["weights"] = kept["targets"][:0], kept["weights"][:0]
    else:
        kept["members"] += len(earlier["targets"])
    return {name: np.concatenate([earlier[name], kept[name]]) for name in kept}


def leaf_quantiles(
    backend: Backend, model: Model, table: Table, kept: KeptTargets, levels: np.ndarray
) -> Array:
    """float64 (rows, outputs if several, *levels.shape): each row's quantiles."""
    trees, forest = model.trees, placed_forest(backend, model.trees)
    outputs = trees.cached(
        "distributions",
        lambda: [
            LeafDistributions(kept, trees.forest.leaf_rows, n) for n in range(model.n_outputs)
        ],
    )

    def answer(block: Array) -> np.ndarray:
        leaves, first_leaves = to_host(backend.apply(forest, block)), trees.grown.leaf_offsets
        return np.stack(
            [each.quantiles(leaves, first_leaves, levels.ravel()) for each in outputs], 1
        )

    result = map_rows(backend, table, answer, _LEAF_BYTES * model.n_members)
    shape = (len(table), model.n_outputs) if model.n_outputs > 1 else (len(table),)
    return result.reshape(*shape, *levels.shape)


class LeafDistributions:
    """The distribution of one output in every leaf."""

    def __init__(self, kept: KeptTargets, leaf_rows: np.ndarray, output: int) -> None:
        sizes, starts = kept["leaf_sizes"], offsets_of(kept["leaf_sizes"])
        #: The distinct targets, ascending.
        self.values, ranks = np.unique(kept["targets"][:, output], return_inverse=True)
        masses = sizes / leaf_rows
        masses = (masses / masses.max() * _LARGEST_MASS).astype(np.int64)
        weights = kept["weights"][kept["members"]]
        totals = np.repeat(np.add.reduceat(weights, starts[:-1]), sizes)
        # Rounding up lets a quantile that falls exactly on a step take that step.
        shares = np.ceil(weights / totals * np.repeat(masses, sizes)).astype(np.int64)
        by_value = sparse.csr_array(
            (shares, ranks[kept["members"]], starts), (len(sizes), len(self.values))
        )
        by_value.sum_duplicates()
        # What is read together lies together, since a large forest's arrays are not in the cache.
        #: int64 (leaves, 3): a leaf's first entry, how many it has, and its mass.
        self.leaves = np.column_stack([by_value.indptr[:-1], np.diff(by_value.indptr), masses])
        #: int64 (entries, 2): a value's rank, and its share of its leaf's mass.
        self.entries = np.column_stack([by_value.indices, by_value.data])

    def quantiles(
        self, leaves: np.ndarray, first_leaves: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        """float64 (rows, levels): the least value at which a row's mixture reaches a level."""
        # Tree by tree, so that each tree's part of the table is read while it is in the cache.
        starts, sizes, masses = self.leaves.take(leaves.T + first_leaves[:-1, None], axis=0).T
        wanted = np.maximum(np.outer(masses.sum(axis=1), levels), 1).astype(np.int64)
        result, row_sizes = np.empty((len(leaves), len(levels))), sizes.sum(axis=1)
        for rows in runs_within(row_sizes, _ENTRIES_PER_SORT):
            ranks, shares = self._sorted_entries(starts[rows], sizes[rows])
            cumulative = offsets_of(shares)
            before = cumulative[offsets_of(row_sizes[rows])[:-1], None]
            result[rows] = self.values[ranks[cumulative.searchsorted(before + wanted[rows]) - 1]]
        return result

    def _sorted_entries(self, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """(2, entries): those of (rows, trees) leaves, row after row and then by value."""
        firsts = offsets_of(sizes.ravel())
        places = np.arange(firsts[-1])
        entries = self.entries.take(
            places + np.repeat(starts.ravel() - firsts[:-1], sizes.ravel()), 0
        )
        row = np.repeat(np.arange(len(sizes)), sizes.sum(axis=1))
        keys = (row * len(self.values) + entries[:, 0]) * len(places) + places
        return entries.take(np.sort(keys) % len(places), axis=0).T
