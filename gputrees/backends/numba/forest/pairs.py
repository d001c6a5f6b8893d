"""A small node's left sums, with a position for each of its rows.

Every pair of rows is compared, sixteen pairs at a time: a row adds to the positions of the rows
whose bins are not below its own. That needs no sorting, and visits no empty bin.
"""

from gputrees.backends.numba import lanes
from gputrees.backends.numba.compiler import inlined
from gputrees.backends.numba.forest.histogram import row_start, term_of, whole_vectors
from gputrees.backends.numba.forest.state import (
    ENTRY_SIZE,
    FEW_ROWS,
    PAIRWISE_ROWS,
    Node,
    Problem,
    Scratch,
    is_regression,
    term_count,
)
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.memory import advance

PAST_ALL_BINS = 2**16  # pads a small node's positions


@inlined
def compare_pairs(problem: Problem, node: Node, count: int, scratch: Scratch) -> None:
    """Fill the slots of the `count` features in `scratch.group`."""
    size, bins = whole_vectors(node.n_rows), scratch.row_bins
    for slot in range(count):
        lanes.store(bins, (slot + 1) * size - WIDTH, PAST_ALL_BINS)
    for index in range(node.n_added):
        scratch.member_counts[scratch.present[index]] = 0
    for index in range(node.n_rows):
        cells = advance(problem.cells, row_start(problem, node.entries, index))
        for slot in range(count):
            bins[slot * size + index] = cells[scratch.group[slot]]
        for term in range(term_count(problem)):
            which, addend = term_of(problem, advance(node.entries, index * ENTRY_SIZE), term)
            member = which * PAIRWISE_ROWS + scratch.member_counts[which]
            scratch.members[member], scratch.member_addends[member] = index, addend
            scratch.member_counts[which] += 1

    if is_regression(problem):
        for index in range(0, node.n_added, 2):
            second = scratch.present[min(index + 1, node.n_added - 1)]
            _add_two_sums(problem, node, count, scratch, scratch.present[index], second)
    else:
        for index in range(node.n_added):
            _add_class(problem, size, count, scratch, scratch.present[index])


@inlined
def _add_class(problem: Problem, size: int, count: int, scratch: Scratch, which: int) -> None:
    """A class visits only its own rows, so many classes cost about the same as two."""
    members = advance(scratch.members, which * PAIRWISE_ROWS)
    addends = advance(scratch.member_addends, which * PAIRWISE_ROWS)
    n_members = scratch.member_counts[which]
    sums, slot_size = advance(scratch.table, which * size), problem.n_sums * size
    for first in range(0, count, 2):  # two slots share the loop's own work
        second = min(first + 1, count - 1)
        first_bins = advance(scratch.row_bins, first * size)
        second_bins = advance(scratch.row_bins, second * size)
        for position in range(0, size, WIDTH):
            first_cuts = lanes.load(first_bins, position)
            second_cuts = lanes.load(second_bins, position)
            first_sum = second_sum = lanes.repeated(0, sums)
            for member in range(n_members):
                index, addend = members[member], addends[member]
                first_sum += lanes.where_set(first_cuts >= first_bins[index], addend)
                second_sum += lanes.where_set(second_cuts >= second_bins[index], addend)
            lanes.store(sums, first * slot_size + position, first_sum)
            lanes.store(sums, second * slot_size + position, second_sum)


@inlined
def _add_two_sums(
    problem: Problem, node: Node, count: int, scratch: Scratch, first: int, second: int
) -> None:
    """In regression every row adds to every sum, so two sums share each comparison."""
    size = whole_vectors(node.n_rows)
    first_addends = advance(scratch.member_addends, first * PAIRWISE_ROWS)
    second_addends = advance(scratch.member_addends, second * PAIRWISE_ROWS)
    for slot in range(count):
        bins = advance(scratch.row_bins, slot * size)
        sums = advance(scratch.table, slot * problem.n_sums * size)
        for position in range(0, size, WIDTH):
            cuts = lanes.load(bins, position)
            first_sum = second_sum = lanes.repeated(0, sums)
            for index in range(node.n_rows):
                is_left = cuts >= bins[index]
                first_sum += lanes.where_set(is_left, first_addends[index])
                second_sum += lanes.where_set(is_left, second_addends[index])
            lanes.store(sums, first * size + position, first_sum)
            lanes.store(sums, second * size + position, second_sum)


@inlined
def is_small(problem: Problem, node: Node) -> bool:
    """Whether comparing every pair beats scanning every bin, which costs more with each class."""
    most_rows = 0 if is_regression(problem) else FEW_ROWS + WIDTH * (node.n_channels - 2)
    return node.n_rows <= max(min(most_rows, problem.bin_width // 2, PAIRWISE_ROWS), FEW_ROWS)
