"""Walking rows down trees, by their stored splits: the other backends' nodes answer to these."""

import numpy as np

from gputrees.arrays import spans
from gputrees.data.bins import BinnedRows
from gputrees.model.forest import LEFT_SIZE_WORD, Forest, features_of, goes_left
from gputrees.model.layout import Layout

_WALKS_PER_PASS = 2**16


def apply(layout: Layout, rows: np.ndarray | BinnedRows) -> np.ndarray:
    """int32 (rows, trees): the leaf that each row reaches, counted within its tree."""
    n_rows = len(rows.cells if isinstance(rows, BinnedRows) else rows)
    leaves = np.empty(layout.n_trees * n_rows, np.int32)
    for part in spans(len(leaves), _WALKS_PER_PASS):
        tree, row = np.divmod(np.arange(part.start, part.stop), n_rows)
        leaves[part] = _walk(layout.forest, tree, rows, row)
    return leaves.reshape(layout.n_trees, n_rows).T


def accumulate(
    layout: Layout,
    leaf_values: np.ndarray,
    rows: np.ndarray,
    n_groups: int = 1,
    chosen: np.ndarray | None = None,
) -> np.ndarray:
    """The sums of the leaf values that each row reaches: tree t adds to group t % n_groups."""
    width, first_leaves = leaf_values.shape[1], layout.leaf_offsets
    total = np.zeros((len(rows), n_groups, width))
    if chosen is None:
        for trees in spans(layout.n_trees, _WALKS_PER_PASS // max(len(rows), 1)):
            reached = apply(layout[trees], rows) + first_leaves[trees]
            for tree, leaves in enumerate(reached.T, trees.start):
                total[:, tree % n_groups] += leaf_values[leaves]
    else:
        for tree in range(layout.n_trees):
            row = np.flatnonzero(chosen[tree // 8] >> tree % 8 & 1)
            leaves = _walk(layout.forest, np.full(len(row), tree), rows, row)
            total[row, tree % n_groups] += leaf_values[first_leaves[tree] + leaves]
    return total.reshape(len(rows), n_groups * width)


def leaf_spans(forest: Forest) -> np.ndarray:
    """int64 (3, splits): the first, middle and end leaf under each split."""
    found = np.empty((3, len(forest.splits)), np.int64)
    split, first, end = forest.split_offsets[:-1], forest.leaf_offsets[:-1], forest.leaf_offsets[1:]
    while (is_split := end - first > 1).any():
        split, first, end = split[is_split], first[is_split], end[is_split]
        middle = first + 1 + forest.splits[split, LEFT_SIZE_WORD]
        found[:, split] = first, middle, end
        split = np.concatenate([split + 1, split + middle - first])
        first, end = np.concatenate([first, middle]), np.concatenate([middle, end])
    return found


def _walk(
    forest: Forest, tree: np.ndarray, rows: np.ndarray | BinnedRows, row: np.ndarray
) -> np.ndarray:
    """The leaf that each numbered row reaches in the tree that is listed beside it."""
    walk, leaves = np.arange(len(row)), np.zeros(len(row), np.int32)
    split, end = forest.split_offsets[tree], forest.split_offsets[tree + 1]
    while (going := split < end).any():
        walk, split, end = walk[going], split[going], end[going]
        splits = forest.splits[split]
        left = goes_left(splits, _values(rows, row[walk], features_of(splits)), forest.sets)
        skipped = 1 + splits[:, LEFT_SIZE_WORD]
        leaves[walk] += np.where(left, 0, skipped)
        end = np.where(left, split + skipped, end)
        split = split + np.where(left, 1, skipped)
    return leaves


def _values(rows: np.ndarray | BinnedRows, row: np.ndarray, feature: np.ndarray) -> np.ndarray:
    if isinstance(rows, BinnedRows):
        return rows.values_at(row, feature)
    return rows[row, feature]
