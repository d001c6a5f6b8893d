"""Sending one row at a time down the stored splits: for sparse rows, and for a few dense ones.

A thread spreads a sparse row over a dense row of defaults. Nearly every split sends a default
left, which is to the next split in memory, so the processor guesses the way and runs far ahead.
"""

from typing import NamedTuple

import numpy as np

from gputrees.backends.numba.compiler import inlined, kernel
from gputrees.backends.numba.forest.state import constant
from gputrees.backends.numba.memory import Pointer, advance, pointers
from gputrees.backends.numba.predict.splits import find_leaf, set_words
from gputrees.backends.numba.threads import Threads
from gputrees.data.bins import BinnedRows
from gputrees.data.sparse import SparseRows
from gputrees.model.forest import SPLIT_WORDS, Forest
from gputrees.model.layout import Layout

FEW_ROWS = 4  # more dense rows than this are quicker in a tile
_WALKS_PER_THREAD = 2**12  # fewer than this are not worth a thread
_ALL_TREES = constant(np.empty(0, np.uint8))


class _Stored(NamedTuple):
    """The arrays of a `Forest`."""

    splits: Pointer
    sets: Pointer
    offsets: Pointer

    @classmethod
    def of(cls, forest: Forest) -> "_Stored":
        return cls(constant(forest.splits), set_words(forest.sets), constant(forest.split_offsets))


class _Chunk(NamedTuple):
    """A run of `SparseRows`, and the one dense row that a thread spreads them over."""

    starts: Pointer
    features: Pointer
    stored: Pointer
    upper: Pointer  # the value that each bin stands for, as in `Bins`
    bin_starts: Pointer
    is_binned: bool
    defaults: Pointer  # float64, like the next
    dense: Pointer

    @classmethod
    def of(cls, rows: SparseRows | BinnedRows, part: slice) -> "_Chunk":
        if isinstance(rows, BinnedRows):
            cells, upper, starts = rows.cells[part], rows.bins.upper, rows.bins.starts
            defaults = upper.take(starts + cells.defaults, mode="clip")  # some may have no bins
        else:
            cells, upper, starts = rows[part], np.empty(0), np.empty(0, np.int64)
            defaults = cells.defaults.astype(np.float64)
        arrays = map(constant, (cells.starts, cells.features, cells.stored, upper, starts))
        return cls(*arrays, len(upper) > 0, defaults, defaults.copy())  # type: ignore[call-arg, arg-type]


def apply(layout: Layout, rows: SparseRows | BinnedRows, threads: Threads) -> np.ndarray:
    """See `Backend.apply`."""
    n_rows = len(rows.cells if isinstance(rows, BinnedRows) else rows)
    trees, leaves = _Stored.of(layout.forest), np.empty((n_rows, layout.n_trees), np.int32)

    def find(part: slice) -> None:
        _apply(trees, _Chunk.of(rows, part), leaves[part])

    threads.map(find, threads.chunks(n_rows, _WALKS_PER_THREAD // layout.n_trees))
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
    trees, values = _Stored.of(layout.forest), constant(leaf_values)
    sums = np.zeros((len(rows), n_groups, leaf_values.shape[1]))

    def add(part: slice) -> None:
        bits = _ALL_TREES if chosen is None else constant(chosen[:, part])
        _accumulate(trees, _Chunk.of(rows, part), bits, values, sums[part])

    threads.map(add, threads.chunks(len(rows), _WALKS_PER_THREAD // layout.n_trees))
    return sums.reshape(len(rows), n_groups * leaf_values.shape[1])


def accumulate_few(
    layout: Layout, leaf_values: np.ndarray, rows: np.ndarray, n_groups: int
) -> np.ndarray:
    """The same for a few dense rows, on this thread and with no nodes to lay out."""
    trees, width = layout.cached("stored", _Stored.of), leaf_values.shape[1]
    sums = np.zeros((len(rows), n_groups * width))
    run, cells = (layout.trees.start, layout.trees.stop), rows.astype(np.float64, order="C")
    _accumulate_few(*trees, *run, cells, constant(leaf_values), width, sums)
    return sums


@kernel
def _accumulate_few(
    splits: np.ndarray,
    sets: np.ndarray,
    offsets: np.ndarray,
    first_tree: int,
    end_tree: int,
    rows: np.ndarray,
    values: np.ndarray,
    width: int,
    sums: np.ndarray,
) -> None:
    """The arguments are plain arrays, which Numba is the quickest to recognise."""
    trees = _Stored(pointers(splits), pointers(sets), advance(pointers(offsets), first_tree))
    for row in range(len(rows)):
        cells, first_column = advance(pointers(rows), row * rows.shape[1]), 0
        for tree in range(end_tree - first_tree):
            leaf = trees.offsets[tree] - trees.offsets[0] + tree + _leaf_in(trees, tree, cells)
            for column in range(width):
                sums[row, first_column + column] += values[leaf * width + column]
            first_column = first_column + width if first_column + width < sums.shape[1] else 0


@kernel
def _apply(trees: _Stored, chunk: _Chunk, out: np.ndarray) -> None:
    stored, own = pointers(trees), pointers(chunk)
    for row in range(len(out)):
        _spread(own, row)
        for tree in range(out.shape[1]):
            out[row, tree] = _leaf_in(stored, tree, own.dense)
        _wipe(own, row)


@kernel
def _accumulate(
    trees: _Stored, chunk: _Chunk, chosen: np.ndarray, values: np.ndarray, sums: np.ndarray
) -> None:
    """An empty `chosen` chooses all."""
    stored, own = pointers(trees), pointers(chunk)
    n_rows, n_groups, width = sums.shape
    for row in range(n_rows):
        _spread(own, row)
        for tree in range(len(trees.offsets) - 1):
            if len(chosen) and not chosen[tree // 8 * n_rows + row] >> tree % 8 & 1:
                continue
            leaf = trees.offsets[tree] + tree + _leaf_in(stored, tree, own.dense)
            row_sums = advance(pointers(sums), (row * n_groups + tree % n_groups) * width)
            for column in range(width):
                row_sums[column] += values[leaf * width + column]
        _wipe(own, row)


@inlined
def _leaf_in(trees: _Stored, tree: int, cells: Pointer) -> int:
    first, end = trees.offsets[tree], trees.offsets[tree + 1]
    return find_leaf(advance(trees.splits, first * SPLIT_WORDS), end - first, trees.sets, cells)


@inlined
def _spread(chunk: _Chunk, row: int) -> None:
    for cell in range(chunk.starts[row], chunk.starts[row + 1]):
        feature, stored = chunk.features[cell], chunk.stored[cell]
        if chunk.is_binned:
            chunk.dense[feature] = chunk.upper[chunk.bin_starts[feature] + int(stored)]
        else:
            chunk.dense[feature] = stored


@inlined
def _wipe(chunk: _Chunk, row: int) -> None:
    for cell in range(chunk.starts[row], chunk.starts[row + 1]):
        chunk.dense[chunk.features[cell]] = chunk.defaults[chunk.features[cell]]
