"""Sending sparse rows through a forest.

A thread spreads one row at a time over a dense row of defaults. Many trees then walk it together,
so that the processor overlaps their loads.
"""

from typing import NamedTuple

import numpy as np

from gputrees.backends.numba.compiler import (
    Pointer,
    advance,
    inlined,
    kernel,
    on_stack,
    pointers,
    subroutine,
)
from gputrees.backends.numba.forest.state import constant
from gputrees.backends.numba.predict.layout import LaidOut, wide_nodes
from gputrees.backends.numba.predict.walk import MASKS, PLAIN, SETS, Rows, step, tree_of
from gputrees.backends.numba.threads import Threads
from gputrees.data.bins import BinnedRows
from gputrees.data.sparse import SparseRows
from gputrees.model.forest import FLAG_BITS
from gputrees.model.layout import LINK_WORD, NODE_WORDS, THRESHOLD_WORD, Layout

_TILE_TREES = 64
_BURST_STEPS = 4  # between looks at which trees have reached a leaf
_WALKS_PER_THREAD = 2**12  # fewer than this are not worth a thread


class _Share(NamedTuple):
    """A run of `SparseRows`, and the one dense row that a thread spreads them over."""

    starts: Pointer
    features: Pointer
    stored: Pointer
    defaults: Pointer
    n_rows: int
    dense: Rows
    is_plain: bool  # raw, with no missing value and no subset to test

    @classmethod
    def of(cls, rows: SparseRows | BinnedRows, part: slice, nodes: LaidOut) -> "_Share":
        if isinstance(rows, BinnedRows):
            cells, upper, starts = rows.cells[part], rows.bins.upper, rows.bins.starts
        else:
            cells, upper, starts = rows[part], np.empty(0), np.empty(0, np.int64)
        is_binned, row = len(upper) > 0, cells.defaults.copy()
        dense = Rows(row, 1, len(row), constant(upper), constant(starts), is_binned)
        is_odd = is_binned or nodes.has_categories or np.isnan(cells.stored).any()
        arrays = map(constant, (cells.starts, cells.features, cells.stored, cells.defaults))
        return cls(*arrays, len(cells), dense, not (is_odd or np.isnan(row).any()))  # type: ignore[call-arg, arg-type]


def apply(layout: Layout, rows: SparseRows | BinnedRows, threads: Threads) -> np.ndarray:
    """See `Backend.apply`."""
    n_rows = len(rows.cells if isinstance(rows, BinnedRows) else rows)
    nodes, leaves = wide_nodes(layout, threads), np.empty((n_rows, layout.n_trees), np.int32)

    def find(part: slice) -> None:
        _apply(nodes, layout.trees.start, _Share.of(rows, part, nodes), leaves[part])

    threads.map(find, threads.shares(n_rows, _WALKS_PER_THREAD // layout.n_trees))
    return leaves


def accumulate(
    layout: Layout,
    leaf_values: np.ndarray,
    rows: SparseRows,
    n_groups: int,
    chosen: np.ndarray | None,
    threads: Threads,
) -> np.ndarray:
    """See `Backend.accumulate`."""
    nodes, values = wide_nodes(layout, threads), constant(leaf_values)
    sums = np.zeros((len(rows), n_groups, leaf_values.shape[1]))
    trees = nodes, layout.trees.start, layout.n_trees

    def add(part: slice) -> None:
        bits = constant(np.empty(0, np.uint8) if chosen is None else chosen[:, part])
        _accumulate(*trees, _Share.of(rows, part, nodes), bits, values, sums[part])

    threads.map(add, threads.shares(len(rows), _WALKS_PER_THREAD // layout.n_trees))
    return sums.reshape(len(rows), n_groups * leaf_values.shape[1])


@kernel
def _apply(nodes: LaidOut, first_tree: int, share: _Share, out: np.ndarray) -> None:
    trees, own, n_trees = on_stack(_TILE_TREES, np.int64), pointers(share), out.shape[1]
    for row in range(share.n_rows):
        _spread(own, row)
        for start in range(0, n_trees, _TILE_TREES):
            size = min(_TILE_TREES, n_trees - start)
            for index in range(size):
                trees[index] = first_tree + start + index
            _walk(pointers(nodes), trees, size, own, advance(pointers(out), row * n_trees + start))
        _wipe(own, row)


@kernel
def _accumulate(
    nodes: LaidOut,
    first_tree: int,
    n_trees: int,
    share: _Share,
    chosen: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> None:
    """An empty `chosen` chooses all."""
    trees, leaves = on_stack(_TILE_TREES, np.int64), on_stack(_TILE_TREES, np.int32)
    own, offsets, (n_rows, n_groups, width) = pointers(share), nodes.split_offsets, sums.shape
    for row in range(n_rows):
        _spread(own, row)
        for start in range(0, n_trees, _TILE_TREES):
            size = 0
            for tree in range(start, min(start + _TILE_TREES, n_trees)):
                trees[size] = first_tree + tree
                size += chosen[tree // 8 * n_rows + row] >> tree % 8 & 1 if len(chosen) else 1
            _walk(pointers(nodes), trees, size, own, leaves)
            for index in range(size):
                tree = trees[index] - first_tree
                leaf = offsets[trees[index]] - offsets[first_tree] + tree + leaves[index]
                row_sums = advance(pointers(sums), (row * n_groups + tree % n_groups) * width)
                for column in range(width):
                    row_sums[column] += values[leaf * width + column]
        _wipe(own, row)


@inlined
def _spread(share: _Share, row: int) -> None:
    for cell in range(share.starts[row], share.starts[row + 1]):
        share.dense.cells[share.features[cell]] = share.stored[cell]


@inlined
def _wipe(share: _Share, row: int) -> None:
    for cell in range(share.starts[row], share.starts[row + 1]):
        share.dense.cells[share.features[cell]] = share.defaults[share.features[cell]]


@subroutine
def _walk(nodes: LaidOut, trees: Pointer, size: int, share: _Share, leaves: Pointer) -> None:
    """Write the leaf that the dense row reaches in each of the `size` listed trees."""
    indices, places = on_stack(_TILE_TREES, np.int64), on_stack(_TILE_TREES, np.int64)
    for index in range(size):
        indices[index], places[index] = index, 0
    dense, n_walking = share.dense, size
    while n_walking:
        n_before, n_walking = n_walking, 0
        for walker in range(n_before):
            index, place = indices[walker], places[walker]
            tree = tree_of(nodes, trees[index])
            if share.is_plain:
                for _ in range(_BURST_STEPS):
                    place = step(tree, place, dense, dense.cells, PLAIN)
            elif nodes.has_sets:
                for _ in range(_BURST_STEPS):
                    place = step(tree, place, dense, dense.cells, SETS)
            else:
                for _ in range(_BURST_STEPS):
                    place = step(tree, place, dense, dense.cells, MASKS)
            node = advance(tree.words, place * NODE_WORDS)
            leaves[index] = np.int64(node[THRESHOLD_WORD]) & nodes.leaf_mask
            indices[n_walking], places[n_walking] = index, place
            n_walking += np.int64(node[LINK_WORD]) >> (nodes.feature_bits + FLAG_BITS) != place
