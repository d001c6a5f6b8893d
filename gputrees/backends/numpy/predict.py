"""Walking rows down trees."""

import numpy as np

from gputrees.arrays import spans
from gputrees.data.bins import BinnedRows
from gputrees.model.forest import LEFT_SIZE_WORD, Forest, features_of, goes_left

_WALKS_PER_PASS = 2**16


def apply(forest: Forest, rows: np.ndarray | BinnedRows) -> np.ndarray:
    """int32 (rows, trees): the leaf that each row reaches, counted within its tree."""
    n_rows = len(rows.cells if isinstance(rows, BinnedRows) else rows)
    leaves = np.zeros(forest.n_trees * n_rows, np.int32)
    for part in spans(len(leaves), _WALKS_PER_PASS):
        walk = np.arange(part.start, part.stop)
        tree = walk // n_rows
        split, end = forest.split_offsets[tree], forest.split_offsets[tree + 1]
        while (going := split < end).any():
            walk, split, end = walk[going], split[going], end[going]
            splits = forest.splits[split]
            left = goes_left(splits, _values(rows, walk % n_rows, features_of(splits)))
            skipped = 1 + splits[:, LEFT_SIZE_WORD]
            leaves[walk] += np.where(left, 0, skipped)
            end = np.where(left, split + skipped, end)
            split = split + np.where(left, 1, skipped)
    return leaves.reshape(forest.n_trees, n_rows).T


def accumulate(
    forest: Forest, leaf_values: np.ndarray, rows: np.ndarray, n_groups: int = 1
) -> np.ndarray:
    """The sums of the leaf values that each row reaches: tree t adds to group t % n_groups."""
    width, first_leaves = leaf_values.shape[1], forest.leaf_offsets
    total = np.zeros((len(rows), n_groups, width))
    for trees in spans(forest.n_trees, _WALKS_PER_PASS // max(len(rows), 1)):
        reached = apply(forest[trees], rows) + first_leaves[trees]
        for tree, leaves in enumerate(reached.T, trees.start):
            total[:, tree % n_groups] += leaf_values[leaves]
    return total.reshape(len(rows), n_groups * width)


def _values(rows: np.ndarray | BinnedRows, row: np.ndarray, feature: np.ndarray) -> np.ndarray:
    if isinstance(rows, BinnedRows):
        return rows.values_at(row, feature)
    return rows[row, feature]
