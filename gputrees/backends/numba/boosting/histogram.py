"""Counting one chunk's rows in a node, which takes most of a fit's time.

A processor stores one word faster than two. So where the bits allow, a row's gradient, its hessian
and a 1 are *packed* into one word, from the highest bits down:

    | gradient, with its sign | hessian, less the zeros that all of them end in | 1, in RUN_BITS |

Each field has room for the sum of a run of rows. A run is counted into one word a bin, and those
words are then unpacked into the chunk's table, which has two words a bin.
"""

from typing import Any

import numpy as np

from gputrees.backends.numba.boosting import sparse
from gputrees.backends.numba.boosting.intrinsics import add_pair, bit_length, load_pairs
from gputrees.backends.numba.boosting.rows import run_of
from gputrees.backends.numba.boosting.state import (
    ROW_BITS,
    SPACING,
    TILE_FEATURES,
    Cells,
    RowSets,
    Scores,
)
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.memory import Pointer, advance, prefetch, reinterpret

RUN_BITS = 11
_RUN_ROWS = 2**RUN_BITS - 1
#: The items of a chunk's `Cells.packings`. The first is zero if its pairs are not packed.
_GRADIENT_PLACE, _HESSIAN_ZEROS = range(2)
_AHEAD = 24  # rows between a prefetch and its use


@subroutine
def pack_pairs(cells: Cells, scores: Scores, chunk: int, start: int, end: int) -> None:
    """Pack a chunk's gradient pairs in place, if no run's sums could overflow their fields."""
    packing = advance(cells.packings, 2 * chunk)
    packing[_GRADIENT_PLACE] = 0
    if not cells.may_pack:
        return
    words = reinterpret(scores.gpairs, np.int64)
    largest_gradient = largest_hessian = hessian_bits = 0
    for row in range(start, end):
        gradient, hessian = _pair_in(words[row])
        largest_gradient = max(largest_gradient, abs(gradient))
        largest_hessian = max(largest_hessian, hessian)
        hessian_bits |= hessian
    zeros = bit_length(max(hessian_bits & -hessian_bits, 1)) - 1
    place = RUN_BITS + bit_length(_RUN_ROWS * largest_hessian >> zeros)
    if place + bit_length(_RUN_ROWS * largest_gradient) >= 64:
        return
    packing[_GRADIENT_PLACE], packing[_HESSIAN_ZEROS] = place, zeros
    for row in range(start, end):
        gradient, hessian = _pair_in(words[row])
        words[row] = gradient << place | hessian >> zeros << RUN_BITS | min(hessian, 1)


@inlined
def _pair_in(word: int) -> tuple[int, int]:
    """The two int32 items that a word spans."""
    return word << 32 >> 32, word >> 32


@subroutine
def build_histogram(cells: Cells, row_sets: RowSets, scores: Scores, chunk: int, node: int) -> None:
    """Fill a chunk's table from its rows in a leaf."""
    table = advance(cells.tables, chunk * cells.table_size)
    run = run_of(row_sets, chunk, node)
    rows, n_rows = advance(row_sets.order, run[0]), np.int64(run[1] - run[0])
    if cells.packings[2 * chunk + _GRADIENT_PLACE]:
        _count_packed(cells, chunk, rows, n_rows, reinterpret(scores.gpairs, np.int64), table)
    elif not cells.is_wide:
        _count_pairs(cells, cells.sparse, rows, n_rows, scores.gpairs, table)
    else:
        for half in range(2):
            gpairs = advance(scores.wide_gpairs, half * 2 * scores.n_rows)
            own = advance(table, half * cells.table_size // 2)
            _count_pairs(cells, cells.sparse, rows, n_rows, gpairs, own)


@inlined
def _count_packed(
    cells: Cells, chunk: int, rows: Pointer, n_rows: int, words: Pointer, table: Pointer
) -> None:
    sums = advance(cells.packed_sums, chunk * min(TILE_FEATURES, cells.n_features) * SPACING)
    packing = advance(cells.packings, 2 * chunk)
    for first in range(0, cells.n_features, TILE_FEATURES):
        width = min(TILE_FEATURES, cells.n_features - first)
        tile, starts = advance(cells.by_row, first), advance(cells.bin_starts, first)
        _clear(table, starts[0], starts[width])
        for start in range(0, n_rows, _RUN_ROWS):
            for index in range(start, min(start + _RUN_ROWS, n_rows)):
                coming = np.int64(rows[min(index + _AHEAD, n_rows - 1)])
                _prefetch_row(advance(tile, coming * cells.n_features), width)
                prefetch(advance(words, coming))
                row = np.int64(rows[index])
                if words[row]:
                    _count_packed_row(
                        sums, advance(tile, row * cells.n_features), width, words[row]
                    )
            for feature in range(width):
                target, n_bins = (
                    advance(table, 2 * starts[feature]),
                    starts[feature + 1] - starts[feature],
                )
                _unpack(advance(sums, feature * SPACING), n_bins, packing, target)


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


@inlined
def _unpack(sums: Pointer, n_bins: int, packing: Pointer, table: Pointer) -> None:
    """Move one feature's packed sums to its bins of the table."""
    place, zeros = packing[_GRADIENT_PLACE], packing[_HESSIAN_ZEROS]
    for index in range(n_bins):
        word, sums[index] = sums[index], 0
        hessian = (word & ((1 << place) - 1)) >> RUN_BITS << zeros
        table[2 * index] += word >> place
        table[2 * index + 1] += hessian << ROW_BITS | word & _RUN_ROWS


@inlined
def _clear(table: Pointer, first_bin: int, end_bin: int) -> None:
    for word in range(2 * first_bin, 2 * end_bin):
        table[word] = 0


@inlined
def _prefetch_row(row: Pointer, width: int) -> None:
    prefetch(row)
    prefetch(advance(row, width - 1))


@inlined
def _count_pairs(
    cells: Cells, stored: Any, rows: Pointer, n_rows: int, gpairs: Pointer, table: Pointer
) -> None:
    """Numba compiles only one side of the test whether `stored` is None."""
    if stored is not None:
        _clear(table, 0, cells.bin_starts[cells.n_features])
        sparse.build_histogram(cells, rows, n_rows, gpairs, table)
        return
    for first in range(0, cells.n_features, TILE_FEATURES):
        width = min(TILE_FEATURES, cells.n_features - first)
        tile, starts = advance(cells.by_row, first), advance(cells.bin_starts, first)
        _clear(table, starts[0], starts[width])
        for index in range(n_rows):
            coming = np.int64(rows[min(index + _AHEAD, n_rows - 1)])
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
def merged_bins(cells: Cells, n_chunks: int, first: int) -> tuple[Any, Any, Any]:
    """Lanes of gradients, hessians and rows, from bin `first` on, over all the chunks' tables."""
    gradient, hessian, rows = _merged_pairs(cells, n_chunks, first)
    if cells.is_wide:
        hessian = _merged_pairs(cells, n_chunks, first + cells.table_size // 4)[0]
    return gradient, hessian, rows


@inlined
def _merged_pairs(cells: Cells, n_chunks: int, first: int) -> tuple[Any, Any, Any]:
    gradient, hessian, rows = load_pairs(advance(cells.tables, 2 * first), ROW_BITS)
    for chunk in range(1, n_chunks):
        more = load_pairs(advance(cells.tables, chunk * cells.table_size + 2 * first), ROW_BITS)
        gradient, hessian, rows = gradient + more[0], hessian + more[1], rows + more[2]
    return gradient, hessian, rows
