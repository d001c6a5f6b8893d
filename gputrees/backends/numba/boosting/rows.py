"""Moving one chunk's rows down a tree, and counting them."""

from typing import Any

import numpy as np

from gputrees.backends.numba.boosting import sparse
from gputrees.backends.numba.boosting.intrinsics import add_pair, load_pairs
from gputrees.backends.numba.boosting.state import (
    ROW_BITS,
    SPACING,
    TILE_FEATURES,
    Cells,
    Node,
    RowSets,
    Scores,
    Team,
)
from gputrees.backends.numba.compiler import Pointer, advance, inlined, prefetch, subroutine
from gputrees.data.bins import SET_WORD_BITS

_AHEAD = 24  # rows between a prefetch and its use


@inlined
def run_of(row_sets: RowSets, chunk: int, node: int) -> Pointer:
    """The two ends of a chunk's rows in a node."""
    return advance(row_sets.runs, 2 * (chunk * row_sets.capacity + node))


@subroutine
def gather_at_root(team: Team, row_sets: RowSets, chunk: int) -> None:
    """Put all of a chunk's rows in node 0."""
    run = run_of(row_sets, chunk, 0)
    run[0], run[1] = team.chunk_starts[chunk], team.chunk_starts[chunk + 1]
    for row in range(team.chunk_starts[chunk], team.chunk_starts[chunk + 1]):
        row_sets.order[row] = row


@subroutine
def partition(cells: Cells, row_sets: RowSets, chunk: int, parent: Node, words: Pointer) -> None:
    """Send a chunk's rows in a leaf to its children, keeping their order. `words` is its set."""
    run = run_of(row_sets, chunk, parent.number)
    start, end = np.int64(run[0]), np.int64(run[1])
    rows = advance(row_sets.order, start)
    column = _column_of(cells, cells.sparse, np.int64(parent.feature), rows, end - start)
    left, right = start, start
    if cells.categorical[parent.feature]:
        missing_left = np.int64(parent.missing_left)
        for index in range(start, end):
            row = row_sets.order[index]
            cell = np.int64(column[row * cells.row_step])
            is_in_set = np.int64(words[cell // SET_WORD_BITS]) >> cell % SET_WORD_BITS & 1
            is_left = is_in_set ^ missing_left
            left, right = _send(row_sets, row, is_left, left, right)
    else:
        # Less one, the missing bin wraps round to the far right.
        shift = np.uint64(1 - parent.missing_left)
        limit = np.uint64(parent.cut) - shift
        for index in range(start, end):
            row = row_sets.order[index]
            is_left = np.int64(np.uint64(column[row * cells.row_step]) - shift <= limit)
            left, right = _send(row_sets, row, is_left, left, right)
    for index in range(end - left):
        row_sets.order[left + index] = row_sets.spare[start + index]
    children = run_of(row_sets, chunk, parent.child)
    children[0], children[1], children[2], children[3] = start, left, left, end
    run[1] = start


@inlined
def _column_of(cells: Cells, stored: Any, feature: int, rows: Pointer, n_rows: int) -> Pointer:
    """Numba compiles only one side of a test whether an argument is None."""
    if stored is None:
        return advance(cells.by_column, feature * cells.column_step)
    return sparse.column_of(cells, feature, rows, n_rows)


@inlined
def _send(row_sets: RowSets, row: int, is_left: int, left: int, right: int) -> tuple[int, int]:
    """Write a row to both sides and keep one, which takes no branch."""
    row_sets.order[left] = row_sets.spare[right] = row
    return left + is_left, right + 1 - is_left


@subroutine
def build_histogram(cells: Cells, row_sets: RowSets, scores: Scores, chunk: int, node: int) -> None:
    """Fill a chunk's table from its rows in a leaf."""
    table = advance(cells.tables, chunk * cells.table_size)
    spaced = advance(cells.spaced, chunk * 2 * min(TILE_FEATURES, cells.n_features) * SPACING)
    for word in range(cells.table_size):
        table[word] = 0
    run = run_of(row_sets, chunk, node)
    start, end = np.int64(run[0]), np.int64(run[1])
    if not cells.is_wide:
        _count_run(cells, cells.sparse, row_sets, start, end, scores.gpairs, table, spaced)
        return
    for half in range(2):
        gpairs = advance(scores.wide_gpairs, half * 2 * scores.n_rows)
        own = advance(table, half * cells.table_size // 2)
        _count_run(cells, cells.sparse, row_sets, start, end, gpairs, own, spaced)


@inlined
def _count_run(
    cells: Cells,
    stored: Any,
    row_sets: RowSets,
    start: int,
    end: int,
    gpairs: Pointer,
    table: Pointer,
    spaced: Pointer,
) -> None:
    if stored is not None:
        sparse.build_histogram(cells, advance(row_sets.order, start), end - start, gpairs, table)
        return
    is_spaced = end - start >= cells.least_spaced_rows
    for first in range(0, cells.n_features, TILE_FEATURES):
        width = min(TILE_FEATURES, cells.n_features - first)
        tile, starts = advance(cells.by_row, first), advance(cells.bin_starts, first)
        for index in range(start, end):
            coming = np.int64(row_sets.order[min(index + _AHEAD, end - 1)])
            prefetch(advance(tile, coming * cells.n_features))
            prefetch(advance(tile, coming * cells.n_features + width - 1))
            prefetch(advance(gpairs, 2 * coming))
            row = np.int64(row_sets.order[index])
            if gpairs[2 * row + 1]:
                pair = np.int64(gpairs[2 * row]), np.int64(gpairs[2 * row + 1]) << ROW_BITS | 1
                own = advance(tile, row * cells.n_features)
                if is_spaced:
                    _count_spaced_row(spaced, own, width, pair)
                else:
                    _count_row(table, own, starts, width, pair)
        for feature in range(width if is_spaced else 0):
            source = advance(spaced, 2 * feature * SPACING)
            target = advance(table, 2 * starts[feature])
            for word in range(2 * (starts[feature + 1] - starts[feature])):
                target[word], source[word] = source[word], 0


@inlined
def _count_spaced_row(spaced: Pointer, row: Pointer, width: int, pair: tuple[int, int]) -> None:
    """`_count_row` where the features' bins are evenly spaced, which saves a load for each cell."""
    for feature in range(0, width - 3, 4):
        four = row[feature], row[feature + 1], row[feature + 2], row[feature + 3]
        add_pair(advance(spaced, 2 * four[0]), pair[0], pair[1])
        add_pair(advance(advance(spaced, 2 * SPACING), 2 * four[1]), pair[0], pair[1])
        add_pair(advance(advance(spaced, 4 * SPACING), 2 * four[2]), pair[0], pair[1])
        add_pair(advance(advance(spaced, 6 * SPACING), 2 * four[3]), pair[0], pair[1])
        spaced = advance(spaced, 8 * SPACING)
    for feature in range(width & -4, width):
        add_pair(advance(spaced, 2 * row[feature]), pair[0], pair[1])
        spaced = advance(spaced, 2 * SPACING)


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


@subroutine
def add_output(row_sets: RowSets, chunk: int, node: int, output: float, sums: Pointer) -> None:
    """Add a number to the sums of a chunk's rows in a node."""
    run = run_of(row_sets, chunk, node)
    for index in range(np.int64(run[0]), np.int64(run[1])):
        sums[row_sets.order[index]] += output
