"""Moving one chunk's rows down a tree."""

from typing import Any

import numpy as np

from gputrees.backends.numba.boosting import sparse
from gputrees.backends.numba.boosting.state import (
    Cells,
    Node,
    RowSets,
    Team,
)
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.memory import Pointer, advance
from gputrees.data.bins import SET_WORD_BITS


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
def add_output(row_sets: RowSets, chunk: int, node: int, output: float, sums: Pointer) -> None:
    """Add a number to the sums of a chunk's rows in a node."""
    run = run_of(row_sets, chunk, node)
    for index in range(np.int64(run[0]), np.int64(run[1])):
        sums[row_sets.order[index]] += output
