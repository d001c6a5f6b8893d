"""Sending rows through a forest. Each thread takes a chunk of the rows.

It takes them a panel at a time, and walks each tree in turn with all the tiles of the panel.
"""

import numpy as np

from gputrees.backends.numba.compiler import inlined, kernel
from gputrees.backends.numba.forest.state import CACHE_LINE, constant
from gputrees.backends.numba.memory import (
    Pointer,
    advance,
    on_stack,
    pointers,
    prefetch,
    reinterpret,
)
from gputrees.backends.numba.predict.layout import LaidOut, nodes_for, wide_nodes
from gputrees.backends.numba.predict.sweep import is_worth_sweeping, sweep
from gputrees.backends.numba.predict.walk import TILE_ROWS, RowBlock, tree_of, walk_tile
from gputrees.backends.numba.threads import Threads
from gputrees.data.bins import BinnedRows
from gputrees.model.layout import NODE_WORDS, Layout

_WALKS_PER_THREAD = 2**14  # fewer than this are not worth a thread
_CACHED_BYTES = 2**19  # what surely stays in a core's own cache
_NARROW_ROW_BYTES = 256
_NODES_PER_ROW = 32  # a panel with a row for so many nodes reads most of a tree's cache lines

_NO_BINS = constant(np.empty(0)), constant(np.empty(0, np.int64))
_ALL_ROWS = constant(np.empty(0, np.uint8))


def apply(layout: Layout, rows: np.ndarray | BinnedRows, threads: Threads) -> np.ndarray:
    """int32 (rows, trees): the leaf that each row reaches, counted within its tree."""
    if isinstance(rows, BinnedRows):
        nodes, cells = wide_nodes(layout, threads), rows.cells
    else:
        nodes, cells = nodes_for(layout, rows, threads), rows
    leaves = np.empty((layout.n_trees, len(cells)), np.int32)

    def find(part: slice) -> None:
        chunk = _chunk_of(rows, part, nodes)
        _apply(nodes, layout.trees.start, chunk, _panel_rows(layout, chunk), leaves, part.start)

    threads.map(find, threads.chunks(len(cells), _WALKS_PER_THREAD // layout.n_trees))
    return leaves.T


def accumulate(
    layout: Layout,
    leaf_values: np.ndarray,
    rows: np.ndarray,
    n_groups: int,
    chosen: np.ndarray | None,
    threads: Threads,
) -> np.ndarray:
    """The sums of the leaf values that each row reaches, added in tree order."""
    nodes, values = nodes_for(layout, rows, threads), constant(leaf_values)
    sums = np.zeros((len(rows), n_groups, leaf_values.shape[1]))
    trees = nodes, layout.trees.start, layout.n_trees

    def add(part: slice) -> None:
        chunk = _chunk_of(rows, part, nodes)
        if chosen is None and is_worth_sweeping(layout, nodes, chunk):
            sweep(layout, nodes, chunk, values, sums[part])
        else:
            bits = _ALL_ROWS if chosen is None else constant(chosen[:, part])
            _accumulate(*trees, chunk, _panel_rows(layout, chunk), bits, values, sums[part])

    threads.map(add, threads.chunks(len(rows), _WALKS_PER_THREAD // layout.n_trees))
    return sums.reshape(len(rows), n_groups * leaf_values.shape[1])


def _chunk_of(rows: np.ndarray | BinnedRows, part: slice, nodes: LaidOut) -> RowBlock:
    if isinstance(rows, BinnedRows):
        cells, bins = rows.cells[part], (constant(rows.bins.upper), constant(rows.bins.starts))
        return RowBlock(constant(cells), len(cells), cells.shape[1], *bins, True)
    cells = rows[part]
    if cells.dtype != nodes.floats.dtype:
        with np.errstate(over="ignore", under="ignore"):  # infinity takes a huge value's branches
            cells = cells.astype(nodes.floats.dtype)
    return RowBlock(constant(cells), len(cells), cells.shape[1], *_NO_BINS, False)


def _panel_rows(layout: Layout, rows: RowBlock) -> int:
    """All the rows, so that a tree stays cached; or one tile, where that saves more loads."""
    is_wide = rows.n_features * rows.cells.itemsize > _NARROW_ROW_BYTES
    return TILE_ROWS if is_wide or layout.forest.splits.nbytes < _CACHED_BYTES else rows.n_rows


@kernel
def _apply(
    nodes: LaidOut,
    first_tree: int,
    rows: RowBlock,
    panel_rows: int,
    out: np.ndarray,
    first_row: int,
) -> None:
    tile, walked = on_stack(TILE_ROWS, np.int64), pointers(rows)
    for top in range(0, rows.n_rows, panel_rows):
        bottom = min(top + panel_rows, rows.n_rows)
        is_odd = rows.is_binned or _count_missing(walked, top, bottom) > 0
        for tree in range(len(out)):
            for start in range(top, bottom, TILE_ROWS):
                size = min(TILE_ROWS, bottom - start)
                for index in range(size):
                    tile[index] = start + index
                leaves = advance(pointers(out), tree * out.shape[1] + first_row + start)
                walk_tile(pointers(nodes), first_tree + tree, walked, tile, size, is_odd, leaves)


@kernel
def _accumulate(
    nodes: LaidOut,
    first_tree: int,
    n_trees: int,
    rows: RowBlock,
    panel_rows: int,
    chosen: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums`. An empty `chosen` chooses all."""
    tile, leaves = on_stack(TILE_ROWS, np.int64), on_stack(TILE_ROWS, np.int32)
    width, stride, walked = sums.shape[2], sums.shape[1] * sums.shape[2], pointers(rows)
    offsets = advance(pointers(nodes.split_offsets), first_tree)
    for top in range(0, rows.n_rows, panel_rows):
        bottom = min(top + panel_rows, rows.n_rows)
        is_odd = _count_missing(walked, top, bottom) > 0
        for tree in range(n_trees):
            own_values = advance(pointers(values), (offsets[tree] - offsets[0] + tree) * width)
            own_sums = advance(pointers(sums), tree * width % stride)
            bits = chosen[tree // 8 * rows.n_rows :]
            n_nodes = 2 * (offsets[tree + 1] - offsets[tree]) + 1
            if n_nodes < _NODES_PER_ROW * (bottom - top):
                root = tree_of(pointers(nodes), first_tree + tree).words
                _fetch(root, n_nodes * NODE_WORDS * nodes.words.itemsize)
            for start in range(top, bottom, TILE_ROWS):
                size = _list_rows(bits, tree % 8, start, min(start + TILE_ROWS, bottom), tile)
                walk_tile(pointers(nodes), first_tree + tree, walked, tile, size, is_odd, leaves)
                if width == 1:  # a constant width compiles to no inner loop
                    _add(own_values, 1, leaves, tile, size, own_sums, stride)
                elif width == 2:
                    _add(own_values, 2, leaves, tile, size, own_sums, stride)
                else:
                    for index in range(size):  # long sums leave few loads in flight
                        prefetch(advance(own_values, leaves[index] * width))
                        prefetch(advance(own_values, leaves[index] * width + width - 1))
                    _add(own_values, width, leaves, tile, size, own_sums, stride)


@inlined
def _fetch(start: Pointer, n_bytes: int) -> None:
    """Read memory into the cache in order, which is many times faster than as a walk needs it."""
    for byte in range(0, n_bytes, CACHE_LINE):
        prefetch(advance(reinterpret(start, np.uint8), byte))


@inlined
def _list_rows(chosen: np.ndarray, bit: int, start: int, stop: int, tile: Pointer) -> int:
    """List the rows of a range that have a bit set, and return how many they are."""
    if not len(chosen):
        for index in range(stop - start):
            tile[index] = start + index
        return stop - start
    size, bits = 0, pointers(chosen)
    for row in range(start, stop):
        tile[size] = row
        size += bits[row] >> bit & 1
    return size


@inlined
def _add(
    values: Pointer,
    width: int,
    leaves: Pointer,
    tile: Pointer,
    size: int,
    sums: Pointer,
    stride: int,
) -> None:
    for index in range(size):
        added = advance(values, leaves[index] * width)
        row_sums = advance(sums, tile[index] * stride)
        for column in range(width):
            row_sums[column] += added[column]


@kernel
def _count_missing(rows: RowBlock, top: int, bottom: int) -> int:
    count = 0
    for cell in range(top * rows.n_features, bottom * rows.n_features):
        count += np.isnan(rows.cells[cell])
    return count
