"""The best split of one node whose cells are sparse.

Of the drawn features, only those with stored cells in the node are searched. A small node finds
them by reading its rows, and a large one by reading the drawn columns. Their histograms then go
through the same scan as dense ones.
"""

from typing import Any

import numpy as np

from gputrees.arithmetic.criteria import NO_SPLIT
from gputrees.arithmetic.elementary import select
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.forest import features, histogram, search
from gputrees.backends.numba.forest.features import NO_FEATURE, priority
from gputrees.backends.numba.forest.state import (
    ENTRY_ROW,
    ENTRY_SIZE,
    ROWS,
    Cut,
    Node,
    Problem,
    Scratch,
    Tree,
    term_count,
)
from gputrees.backends.numba.memory import Pointer, advance
from gputrees.backends.numba.sparse import END, LISTED_CELLS, bin_at, spread_column

_COLUMN_COST = 6  # finding a column is as slow as reading this many stored cells


@inlined
def best_cut(problem: Problem, tree: Tree, node: Node, scratch: Scratch) -> Cut:
    """The node's best split."""
    n_drawn = problem.params.max_features
    draws = n_drawn < tree.n_allowed
    if draws:
        features.draw_subset(problem, tree, node.key, scratch)
    best, may_retry = Cut(NO_SPLIT, NO_FEATURE, 0, False, 0.0, np.uint64(0)), draws
    while True:
        by_row = _is_quicker_by_row(problem, node, n_drawn)
        if by_row:
            n_kept = _list_by_row(problem, tree, node, scratch, select(draws, n_drawn, 0))
        else:
            n_kept = _keep_by_column(problem, tree, node, scratch, select(draws, n_drawn, 0))
        for first in range(0, n_kept, scratch.n_slots):
            count = min(scratch.n_slots, n_kept - first)
            for slot in range(count):
                scratch.group[slot] = scratch.drawn[first + slot]
                _fill_slot(problem, node, scratch, slot, by_row)
            search.running_histograms(problem, node, count, scratch, True)
            best = search.best_in_group(problem, tree, node, scratch, count, False, best)

        if best.gain != NO_SPLIT or not may_retry:
            return best
        scratch.drawn[0] = _stand_in(problem, tree, node, scratch, n_kept)
        if scratch.drawn[0] == NO_FEATURE:
            return best
        n_drawn, may_retry = 1, False


@inlined
def column_of(problem: Problem, node: Node, scratch: Scratch, feature: int) -> Pointer:
    """A dense column that holds one feature's bins, in the node's rows at least."""
    cells, column, rows = problem.sparse, scratch.lists.column, advance(node.entries, ENTRY_ROW)
    stored = cells.column_starts[feature], cells.column_starts[feature + 1]
    spread_column(cells, feature, stored, rows, ENTRY_SIZE, node.n_rows, column)
    return column


@inlined
def _row_of(node: Node, index: int) -> int:
    return node.entries[index * ENTRY_SIZE + ENTRY_ROW]


@inlined
def _is_quicker_by_row(problem: Problem, node: Node, n_drawn: int) -> bool:
    cells = problem.sparse
    if node.n_rows * cells.mean_row_cells > n_drawn * (_COLUMN_COST + cells.mean_column_cells):
        return False
    n_cells = 0
    for index in range(node.n_rows):
        row = _row_of(node, index)
        n_cells += cells.row_starts[row + 1] - cells.row_starts[row]
    return n_cells <= LISTED_CELLS


@subroutine
def _list_by_row(problem: Problem, tree: Tree, node: Node, scratch: Scratch, n_drawn: int) -> int:
    """Link the node's cells by feature, and leave those features in `drawn`. Returns how many.

    With `n_drawn` zero, every allowed feature is wanted.
    """
    cells, lists = problem.sparse, scratch.lists
    for slot in range(n_drawn):
        lists.is_drawn[scratch.drawn[slot]] = 1
    is_wanted = select(n_drawn > 0, lists.is_drawn, tree.is_allowed)
    n_listed = n_kept = 0
    for index in range(node.n_rows):
        row = _row_of(node, index)
        for place in range(cells.row_starts[row], cells.row_starts[row + 1]):
            feature = cells.features[place]
            if not is_wanted[feature]:
                continue
            if lists.heads[feature] == END:
                scratch.group[n_kept] = feature
                n_kept += 1
            lists.links[n_listed], lists.heads[feature] = lists.heads[feature], n_listed
            lists.cell_entries[n_listed], lists.cell_bins[n_listed] = index, cells.row_bins[place]
            n_listed += 1
    for slot in range(n_drawn):
        lists.is_drawn[scratch.drawn[slot]] = 0
    for slot in range(n_kept):
        scratch.drawn[slot] = scratch.group[slot]
    return n_kept


@subroutine
def _keep_by_column(
    problem: Problem, tree: Tree, node: Node, scratch: Scratch, n_drawn: int
) -> int:
    """Leave in `drawn` the features that have cells in the node, as `_list_by_row` does."""
    cells, positions = problem.sparse, scratch.lists.positions
    for index in range(node.n_rows):
        positions[_row_of(node, index)] = index
    n_kept = 0
    for slot in range(select(n_drawn > 0, n_drawn, tree.n_allowed)):
        feature = scratch.drawn[slot] if n_drawn else np.int64(tree.allowed[slot])
        for place in range(cells.column_starts[feature], cells.column_starts[feature + 1]):
            if _entry_of(node, positions, cells.rows[place]) != END:
                scratch.drawn[n_kept] = feature
                n_kept += 1
                break
    return n_kept


@inlined
def _entry_of(node: Node, positions: Pointer, row: int) -> int:
    """A row's index among the node's entries, or `END`."""
    index = min(positions[row], node.n_rows - 1)
    return select(_row_of(node, index) == row, index, END)


@subroutine
def _fill_slot(problem: Problem, node: Node, scratch: Scratch, slot: int, by_row: bool) -> None:
    """One feature's histograms: all in the default bin, and then each stored cell moved out."""
    cells, lists, feature = problem.sparse, scratch.lists, scratch.group[slot]
    table = advance(scratch.table, slot * problem.n_sums * scratch.stride)
    default_bin = cells.defaults[feature]
    histogram.clear(node, scratch, table, histogram.whole_vectors(problem.bin_counts[feature]))
    for index in range(node.n_added):
        which = scratch.present[index]
        total = select(which == ROWS, node.n_rows, scratch.totals[which])
        table[which * scratch.stride + default_bin] = total
    if by_row:
        cell, lists.heads[feature] = lists.heads[feature], END
        while cell != END:
            entry = advance(node.entries, lists.cell_entries[cell] * ENTRY_SIZE)
            _move(problem, entry, table, scratch.stride, default_bin, lists.cell_bins[cell])
            cell = lists.links[cell]
        return
    for place in range(cells.column_starts[feature], cells.column_starts[feature + 1]):
        index = _entry_of(node, lists.positions, cells.rows[place])
        if index != END:
            entry = advance(node.entries, index * ENTRY_SIZE)
            _move(problem, entry, table, scratch.stride, default_bin, cells.column_bins[place])


@inlined
def _move(
    problem: Problem, entry: Pointer, table: Pointer, stride: int, source: int, target: int
) -> None:
    for term in range(term_count(problem)):
        which, addend = histogram.term_of(problem, entry, term)
        table[which * stride + source] -= addend
        table[which * stride + target] += addend


@subroutine
def _stand_in(problem: Problem, tree: Tree, node: Node, scratch: Scratch, n_kept: int) -> int:
    """If all the kept features are constant, the varying one of lowest priority.

    A feature varies only if some row stores it unlike the first row, or the other way round.
    """
    cells, first = problem.sparse, _row_of(node, 0)
    for slot in range(n_kept):
        first_bin = bin_at(cells, first, scratch.drawn[slot])
        for index in range(1, node.n_rows):
            if bin_at(cells, _row_of(node, index), scratch.drawn[slot]) != first_bin:
                return NO_FEATURE
    chosen: Any = NO_FEATURE
    lowest = np.uint64(0)
    for index in range(1, node.n_rows):
        row, other = _row_of(node, index), first
        for _ in range(2):
            for place in range(cells.row_starts[row], cells.row_starts[row + 1]):
                feature = np.int64(cells.features[place])
                rank = priority(node.key, feature)
                is_lower = (chosen == NO_FEATURE or rank < lowest) and tree.is_allowed[feature] != 0
                if is_lower and bin_at(cells, other, feature) != cells.row_bins[place]:
                    chosen, lowest = feature, rank
            row, other = other, row
    return chosen
