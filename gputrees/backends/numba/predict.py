"""Walking rows down trees.

A tile of rows takes each step together, with no branch on the way taken, so the processor
overlaps their cache misses. Rows that have reached a leaf drop out of the tile's list.
"""

from typing import NamedTuple

import numpy as np

from gputrees.backends.numba.compiler import (
    Pointer,
    advance,
    as_mask,
    inlined,
    kernel,
    on_stack,
    pointers,
    prefetch,
    reinterpret,
)
from gputrees.backends.numba.state import constant
from gputrees.backends.numba.threads import Threads
from gputrees.data.bins import BinnedRows
from gputrees.model.forest import (
    CATEGORICAL,
    FLAG_BITS,
    LEFT_SIZE_WORD,
    MISSING_LEFT,
    SPLIT_WORDS,
    TEST_WORD,
    Forest,
)

_TILE_ROWS = 256
_WALKS_PER_THREAD = 2**13  # fewer than this are not worth a thread


class _Rows(NamedTuple):
    cells: Pointer  # (n_rows, n_features): values or, if `is_binned`, bins
    n_rows: int
    n_features: int
    upper: Pointer  # the value that each bin stands for, as in `Bins`
    bin_starts: Pointer
    is_binned: bool

    @classmethod
    def of(cls, rows: np.ndarray | BinnedRows, part: slice) -> "_Rows":
        if isinstance(rows, BinnedRows):
            cells, upper, starts = rows.cells[part], rows.bins.upper, rows.bins.starts
        else:
            cells, upper, starts = rows[part], np.empty(0), np.empty(0, np.int64)
        return cls(constant(cells), *cells.shape, constant(upper), constant(starts), len(upper) > 0)


def apply(forest: Forest, rows: np.ndarray | BinnedRows, threads: Threads) -> np.ndarray:
    """int32 (rows, trees): the leaf that each row reaches, counted within its tree."""
    n_rows = len(rows.cells if isinstance(rows, BinnedRows) else rows)
    leaves = np.empty((forest.n_trees, n_rows), np.int32)
    trees = constant(forest.splits), constant(forest.split_offsets)
    shares = threads.shares(n_rows, _WALKS_PER_THREAD // forest.n_trees)
    threads.map(lambda part: _apply(*trees, _Rows.of(rows, part), leaves, part.start), shares)
    return leaves.T


def accumulate(
    forest: Forest, leaf_values: np.ndarray, rows: np.ndarray, n_groups: int, threads: Threads
) -> np.ndarray:
    """The sum of the leaf values that each row reaches, added in tree order."""
    total = np.zeros((len(rows), n_groups * leaf_values.shape[1]))
    trees = constant(forest.splits), constant(forest.split_offsets), constant(leaf_values)
    shares = threads.shares(len(rows), _WALKS_PER_THREAD // forest.n_trees)
    threads.map(
        lambda part: _accumulate(*trees, _Rows.of(rows, part), n_groups, total[part]), shares
    )
    return total


@kernel
def _apply(
    splits: np.ndarray, offsets: np.ndarray, rows: _Rows, out: np.ndarray, first: int
) -> None:
    for tree in range(len(offsets) - 1):
        root = advance(pointers(splits), offsets[tree] * SPLIT_WORDS)
        for start in range(0, rows.n_rows, _TILE_ROWS):
            leaves = advance(pointers(out[tree]), first + start)
            _walk(root, offsets[tree + 1] - offsets[tree], pointers(rows), start, leaves)


@kernel
def _accumulate(
    splits: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    rows: _Rows,
    n_groups: int,
    out: np.ndarray,
) -> None:
    width, leaves = out.shape[1] // n_groups, on_stack(_TILE_ROWS, np.int32)
    for tree in range(len(offsets) - 1):
        root = advance(pointers(splits), offsets[tree] * SPLIT_WORDS)
        tree_values = advance(pointers(values), (offsets[tree] + tree) * width)
        for start in range(0, rows.n_rows, _TILE_ROWS):
            size = _walk(root, offsets[tree + 1] - offsets[tree], pointers(rows), start, leaves)
            for row in range(size):
                prefetch(advance(tree_values, leaves[row] * width))
            totals = advance(pointers(out), (start * n_groups + tree % n_groups) * width)
            for row in range(size):
                for column in range(width):
                    totals[row * n_groups * width + column] += tree_values[
                        leaves[row] * width + column
                    ]


@inlined
def _walk(root: Pointer, n_splits: int, rows: _Rows, start: int, leaves: Pointer) -> int:
    """Find the leaves of the tile of rows from `start` on. Returns how many rows it has."""
    size = min(_TILE_ROWS, rows.n_rows - start)
    walkers = on_stack(_TILE_ROWS, np.int32)
    places, ends = on_stack(_TILE_ROWS, np.int32), on_stack(_TILE_ROWS, np.int32)
    for row in range(size):
        walkers[row], places[row], ends[row], leaves[row] = row, 0, n_splits, 0
    cells = advance(rows.cells, start * rows.n_features)
    n_walking = size if n_splits else 0
    while n_walking:
        n_before, n_walking = n_walking, 0
        for index in range(n_before):
            row, place = walkers[index], places[index]
            split = advance(root, place * SPLIT_WORDS)
            feature, left_size = split[TEST_WORD] >> FLAG_BITS, split[LEFT_SIZE_WORD]
            cell = cells[row * rows.n_features + feature]
            value = rows.upper[rows.bin_starts[feature] + int(cell)] if rows.is_binned else cell
            if_right = as_mask(goes_right(split, np.float64(value)))
            end = (ends[index] & if_right) | ((place + 1 + left_size) & ~if_right)
            place += 1 + (left_size & if_right)
            prefetch(advance(root, place * SPLIT_WORDS))
            leaves[row] += (1 + left_size) & if_right
            walkers[n_walking], places[n_walking], ends[n_walking] = row, place, end
            n_walking += place < end
    return size


@inlined
def goes_right(split: Pointer, value: float) -> bool:
    """Whether a value (a number, a category code or NaN) takes a split's right branch."""
    if np.isnan(value):
        return split[TEST_WORD] & MISSING_LEFT == 0
    if split[TEST_WORD] & CATEGORICAL:
        return reinterpret(split, np.uint64)[0] >> np.uint64(value) & np.uint64(1) == 0
    return value > reinterpret(split, np.float64)[0]
