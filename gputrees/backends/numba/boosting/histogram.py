"""Counting a leaf's rows into tables, which takes most of a fit's time.

Threads divide a large leaf by rows: each fills its chunks' tables, and the tables are then merged.
If a leaf has fewer rows than a table has bins, they spare that merge and divide it by features:
each thread fills its own part of its own table from the rows of every chunk.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.backends.numba.boosting import sparse
from gputrees.backends.numba.boosting.intrinsics import add_pair, load_pairs
from gputrees.backends.numba.boosting.packing import RUN_ROWS, Packing, packing_of, unpack
from gputrees.backends.numba.boosting.rows import run_of
from gputrees.backends.numba.boosting.state import (
    AHEAD,
    MOST_CHUNK_ROWS,
    ROW_BITS,
    SPACING,
    TILE_FEATURES,
    Cells,
    RowSets,
    Scores,
    Team,
)
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.memory import Pointer, advance, prefetch, reinterpret
from gputrees.backends.session import GRADIENT, HESSIAN, N_SUMS, ROWS


class Block(NamedTuple):
    """The cells of a leaf that go into one table: those of some chunks and some features."""

    node: int
    table: int
    chunks: tuple[int, int]  #: the first and the end, like the next
    features: tuple[int, int]


@inlined
def block_of_chunk(cells: Cells, node: int, chunk: int) -> Block:
    """All of one chunk's cells in a leaf."""
    return Block(node, chunk, (chunk, chunk + 1), (0, cells.n_features))


@subroutine
def build_histogram(
    team: Team, cells: Cells, row_sets: RowSets, scores: Scores, block: Block
) -> None:
    """Fill the block's features of its table."""
    table, packing = advance(cells.tables, block.table * cells.table_size), packing_of(team, cells)
    if packing.is_packed:
        _count_packed(cells, row_sets, block, packing, reinterpret(scores.gpairs, np.int64), table)
    elif not cells.is_wide:
        _count_pairs(cells, cells.sparse, row_sets, block, scores.gpairs, table)
    else:
        for half in range(2):
            gpairs = advance(scores.wide_gpairs, half * 2 * scores.n_rows)
            own = advance(table, half * cells.table_size // 2)
            _count_pairs(cells, cells.sparse, row_sets, block, gpairs, own)


@inlined
def _count_packed(
    cells: Cells, row_sets: RowSets, block: Block, packing: Packing, words: Pointer, table: Pointer
) -> None:
    sums = advance(cells.packed_sums, block.table * min(TILE_FEATURES, cells.n_features) * SPACING)
    for first in range(block.features[0], block.features[1], TILE_FEATURES):
        width = min(TILE_FEATURES, block.features[1] - first)
        tile, starts = advance(cells.by_row, first), advance(cells.bin_starts, first)
        room, is_first = RUN_ROWS, True
        for chunk in range(block.chunks[0], block.chunks[1]):
            rows, n_rows = _rows_of(row_sets, chunk, block.node)
            while n_rows:
                size = min(n_rows, room)
                _count_packed_run(sums, tile, cells.n_features, width, rows, size, words)
                rows, n_rows, room = advance(rows, size), n_rows - size, room - size
                if not room:
                    _unpack_tile(packing, sums, starts, width, table, is_first)
                    room, is_first = RUN_ROWS, False
        _unpack_tile(packing, sums, starts, width, table, is_first)


@subroutine
def _count_packed_run(
    sums: Pointer, tile: Pointer, step: int, width: int, rows: Pointer, n_rows: int, words: Pointer
) -> None:
    """`step` is from one row's cells to the next's."""
    for index in range(n_rows):
        coming = np.int64(rows[index + AHEAD])
        _prefetch_row(advance(tile, coming * step), width)
        prefetch(advance(words, coming))
        row = np.int64(rows[index])
        if words[row]:
            _count_packed_row(sums, advance(tile, row * step), width, words[row])


@inlined
def _count_packed_row(sums: Pointer, row: Pointer, width: int, word: int) -> None:
    """LLVM unrolls a loop of a fixed length, so each feature's bins are at a constant distance."""
    for feature in range(0, TILE_FEATURES, 4):
        if feature + 4 > width:
            break
        four = row[feature], row[feature + 1], row[feature + 2], row[feature + 3]
        advance(sums, feature * SPACING)[four[0]] += word
        advance(sums, (feature + 1) * SPACING)[four[1]] += word
        advance(sums, (feature + 2) * SPACING)[four[2]] += word
        advance(sums, (feature + 3) * SPACING)[four[3]] += word
    for feature in range(width & -4, width):
        advance(sums, feature * SPACING)[row[feature]] += word


@subroutine
def _unpack_tile(
    packing: Packing, sums: Pointer, starts: Pointer, width: int, table: Pointer, replaces: bool
) -> None:
    for feature in range(width):
        n_bins, target = starts[feature + 1] - starts[feature], advance(table, 2 * starts[feature])
        unpack(packing, advance(sums, feature * SPACING), n_bins, target, replaces)


@inlined
def _count_pairs(
    cells: Cells, stored: Any, row_sets: RowSets, block: Block, gpairs: Pointer, table: Pointer
) -> None:
    """Numba compiles only one side of the test whether `stored` is None."""
    if stored is not None:  # then a block is always a whole chunk
        _clear(table, 0, cells.bin_starts[cells.n_features])
        rows, n_rows = _rows_of(row_sets, block.table, block.node)
        sparse.build_histogram(cells, rows, n_rows, gpairs, table)
        return
    for first in range(block.features[0], block.features[1], TILE_FEATURES):
        width = min(TILE_FEATURES, block.features[1] - first)
        tile, starts = advance(cells.by_row, first), advance(cells.bin_starts, first)
        _clear(table, starts[0], starts[width])
        for chunk in range(block.chunks[0], block.chunks[1]):
            rows, n_rows = _rows_of(row_sets, chunk, block.node)
            for index in range(n_rows):
                coming = np.int64(rows[index + AHEAD])
                _prefetch_row(advance(tile, coming * cells.n_features), width)
                prefetch(advance(gpairs, 2 * coming))
                row = np.int64(rows[index])
                if gpairs[2 * row + 1]:
                    pair = np.int64(gpairs[2 * row]), np.int64(gpairs[2 * row + 1]) << ROW_BITS | 1
                    _count_row(table, advance(tile, row * cells.n_features), starts, width, pair)


@inlined
def _count_row(
    table: Pointer, row: Pointer, starts: Pointer, width: int, pair: tuple[int, int]
) -> None:
    """Four cells are read before any sum is written, so that no read waits on a write."""
    for feature in range(0, width - 3, 4):
        four = (
            starts[feature] + np.int64(row[feature]),
            starts[feature + 1] + np.int64(row[feature + 1]),
            starts[feature + 2] + np.int64(row[feature + 2]),
            starts[feature + 3] + np.int64(row[feature + 3]),
        )
        add_pair(advance(table, 2 * four[0]), pair[0], pair[1])
        add_pair(advance(table, 2 * four[1]), pair[0], pair[1])
        add_pair(advance(table, 2 * four[2]), pair[0], pair[1])
        add_pair(advance(table, 2 * four[3]), pair[0], pair[1])
    for feature in range(width & -4, width):
        add_pair(advance(table, 2 * (starts[feature] + np.int64(row[feature]))), pair[0], pair[1])


@inlined
def _rows_of(row_sets: RowSets, chunk: int, node: int) -> tuple[Pointer, Any]:
    run = run_of(row_sets, chunk, node)
    return advance(row_sets.order, run[0]), np.int64(run[1] - run[0])


@inlined
def _clear(table: Pointer, first_bin: int, end_bin: int) -> None:
    for word in range(2 * first_bin, 2 * end_bin):
        table[word] = 0


@inlined
def _prefetch_row(row: Pointer, width: int) -> None:
    prefetch(row)
    prefetch(advance(row, width - 1))


@inlined
def add_table(cells: Cells, chunk: int, first: int, end: int, histogram: Pointer) -> None:
    """Add a run of a chunk's bins to an int64 (bins, 3) histogram."""
    table = advance(cells.tables, chunk * cells.table_size)
    hessians = advance(table, cells.table_size // 2 if cells.is_wide else 1)
    shift = 0 if cells.is_wide else ROW_BITS
    for index in range(first, end):
        histogram[index * N_SUMS + GRADIENT] += table[2 * index]
        histogram[index * N_SUMS + HESSIAN] += hessians[2 * index] >> shift
        histogram[index * N_SUMS + ROWS] += table[2 * index + 1] & MOST_CHUNK_ROWS


@inlined
def merged_bins(cells: Cells, tables: tuple[int, int], first: int) -> tuple[Any, Any, Any]:
    """Lanes of gradients, hessians and rows, from bin `first` on, over a run of the tables."""
    gradient, hessian, rows = _merged_pairs(cells, tables, first)
    if cells.is_wide:
        hessian = _merged_pairs(cells, tables, first + cells.table_size // 4)[0]
    return gradient, hessian, rows


@inlined
def _merged_pairs(cells: Cells, tables: tuple[int, int], first: int) -> tuple[Any, Any, Any]:
    bins = advance(cells.tables, 2 * first)
    gradient, hessian, rows = load_pairs(advance(bins, tables[0] * cells.table_size), ROW_BITS)
    for table in range(tables[0] + 1, tables[1]):
        more = load_pairs(advance(bins, table * cells.table_size), ROW_BITS)
        gradient, hessian, rows = gradient + more[0], hessian + more[1], rows + more[2]
    return gradient, hessian, rows
