"""Adding up a node's entries: in total, by bin, or for every cut at once.

Each search ends with the same table, in which position p of each sum holds the total over the
rows whose bin is at most that position's bin. A large node gets there by a histogram and its
running sum, with a position for each bin. A small one has a position for each of its rows, and
compares every pair of them, which takes no branches.
"""

from gputrees.arithmetic.elementary import select
from gputrees.backends.numba import lanes
from gputrees.backends.numba.compiler import Pointer, advance, inlined, prefetch, subroutine
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.state import (
    ENTRY_ROW,
    ENTRY_SIZE,
    ENTRY_TARGET,
    ENTRY_WEIGHT,
    FIRST_CHANNEL,
    ROWS,
    WEIGHT,
    Node,
    Problem,
    Scratch,
)
from gputrees.data.bins import MAX_SUBSET_LEVELS

PAST_ALL_BINS = 2**16  # pads a small node's positions
_BLOCK_ROWS = 1024  # rows whose cells stay in cache from one term to the next
_PREFETCH_ROWS = 16


@inlined
def whole_vectors(count: int) -> int:
    """`count`, rounded up to a multiple of the lanes' width."""
    return (count + WIDTH - 1) & -WIDTH


@inlined
def term_of(problem: Problem, entry: Pointer, term: int) -> tuple[int, int]:
    """Which sum an entry adds to, and how much: each output, then its weight, then its row."""
    weight = entry[ENTRY_WEIGHT]
    if term == 0:
        target, is_amount = entry[ENTRY_TARGET], problem.is_regression
        return select(is_amount, FIRST_CHANNEL, target), select(is_amount, target, weight)
    if term >= problem.n_outputs:
        is_weight = problem.is_regression & (term == problem.n_outputs)
        return select(is_weight, WEIGHT, ROWS), select(is_weight, weight, 1)
    cell = entry[ENTRY_ROW] * problem.n_outputs + term
    if problem.is_regression:
        return FIRST_CHANNEL + term, weighted_amount(problem, cell, weight)
    return FIRST_CHANNEL + problem.labels[cell], weight


@inlined
def weighted_amount(problem: Problem, cell: int, weight: int) -> int:
    """What a regression target adds to its sum."""
    return problem.amounts[cell] * select(problem.amounts_are_weighted, 1, weight)


@inlined
def add_totals(problem: Problem, entries: Pointer, n_rows: int, totals: Pointer) -> None:
    """Add entries to a node's sums. For classes, `list_present` fills in the weight."""
    for term in range(problem.n_outputs + problem.is_regression):
        for index in range(n_rows):
            which, amount = term_of(problem, advance(entries, index * ENTRY_SIZE), term)
            totals[which] += amount
    totals[ROWS] += n_rows


@inlined
def list_present(problem: Problem, scratch: Scratch) -> tuple[int, int]:
    """List the sums that a search adds up. Returns how many are channels, and how many in all."""
    totals, present, n_channels = scratch.totals, scratch.present, 0
    for which in range(FIRST_CHANNEL, problem.n_sums):
        present[n_channels] = which
        n_channels += problem.is_regression | (totals[which] != 0)
    if not problem.is_regression:
        weight = 0
        for which in range(FIRST_CHANNEL, problem.first_output_end):
            weight += totals[which]
        totals[WEIGHT] = weight
    present[n_channels] = select(problem.is_regression, WEIGHT, ROWS)
    present[n_channels + 1] = ROWS
    return n_channels, n_channels + problem.n_terms - problem.n_outputs


@inlined
def clear(
    problem: Problem, node: Node, scratch: Scratch, slot: int, stride: int, size: int
) -> None:
    """Zero the first `size` positions of a slot's sums."""
    for index in range(node.n_added):
        sums = advance(scratch.table, (slot * problem.n_sums + scratch.present[index]) * stride)
        for position in range(0, size, WIDTH):
            lanes.store(sums, position, 0)


@inlined
def add_to_histograms(
    problem: Problem, entries: Pointer, n_rows: int, features: Pointer, count: int, scratch: Scratch
) -> None:
    """Add entries to the histograms of `count` features, one in each slot."""
    slot_size = problem.n_sums * scratch.stride
    for start in range(0, n_rows, _BLOCK_ROWS):
        for term in range(problem.n_terms):
            for index in range(start, min(start + _BLOCK_ROWS, n_rows)):
                ahead = entries[min(index + _PREFETCH_ROWS, n_rows - 1) * ENTRY_SIZE + ENTRY_ROW]
                prefetch(advance(problem.cells, ahead * problem.n_features))
                entry = advance(entries, index * ENTRY_SIZE)
                which, amount = term_of(problem, entry, term)
                cells = advance(problem.cells, entry[ENTRY_ROW] * problem.n_features)
                sums = advance(scratch.table, which * scratch.stride)
                for slot in range(count):
                    sums[cells[features[slot]]] += amount
                    sums = advance(sums, slot_size)


@inlined
def accumulate(node: Node, scratch: Scratch, table: Pointer, size: int) -> None:
    """Turn one slot's histograms into running sums."""
    for index in range(node.n_added):
        sums = advance(table, scratch.present[index] * scratch.stride)
        running = lanes.repeated(0, sums)
        for position in range(0, size, WIDTH):
            running = lanes.running_sum(lanes.load(sums, position), running)
            lanes.store(sums, position, running)


@inlined
def compare_pairs(problem: Problem, node: Node, count: int, scratch: Scratch) -> None:
    """Fill the slots of a small node: each row adds to the positions of rows not below it."""
    size, bins = whole_vectors(node.n_rows), scratch.row_bins
    for slot in range(count):
        lanes.store(bins, (slot + 1) * size - WIDTH, PAST_ALL_BINS)
        clear(problem, node, scratch, slot, size, size)
    for index in range(node.n_rows):
        row = node.entries[index * ENTRY_SIZE + ENTRY_ROW]
        cells = advance(problem.cells, row * problem.n_features)
        for slot in range(count):
            bins[slot * size + index] = cells[scratch.group[slot]]

    for term in range(problem.n_terms):
        for position in range(0, size, WIDTH):
            for index in range(node.n_rows):
                which, amount = term_of(problem, advance(node.entries, index * ENTRY_SIZE), term)
                amounts = lanes.repeated(amount, scratch.table)
                sums, slot_bins = advance(scratch.table, which * size), bins
                for _ in range(count):
                    is_left = lanes.load(slot_bins, position) >= slot_bins[index]
                    before = lanes.load(sums, position)
                    lanes.store(sums, position, select(is_left, before + amounts, before))
                    sums, slot_bins = advance(sums, problem.n_sums * size), advance(slot_bins, size)


@subroutine
def order_categories(
    problem: Problem, node: Node, scratch: Scratch, slot: int, n_bins: int
) -> None:
    """Sort a slot's occupied bins by the first output's mean, or by its top class's share."""
    stride, present, means = scratch.stride, scratch.present, scratch.category_means
    table = advance(scratch.table, slot * problem.n_sums * stride)
    order = advance(scratch.category_order, slot * (1 + MAX_SUBSET_LEVELS))
    leader = FIRST_CHANNEL
    for which in range(FIRST_CHANNEL + 1, problem.first_output_end):
        leader = select(scratch.totals[which] > scratch.totals[leader], which, leader)

    n_ranked = 0
    for category in range(1, n_bins):
        weight = table[WEIGHT * stride + category] if problem.is_regression else 0
        for index in range(0 if problem.is_regression else node.n_channels):
            if present[index] < problem.first_output_end:
                weight += table[present[index] * stride + category]
        if weight == 0:
            continue
        mean = float(table[leader * stride + category]) / float(weight)
        n_ranked += 1
        rank = n_ranked
        while rank > 1 and means[rank - 1] > mean:
            means[rank], order[rank] = means[rank - 1], order[rank - 1]
            rank -= 1
        means[rank], order[rank] = mean, category
    order[0] = n_ranked

    for index in range(node.n_added):
        sums = advance(table, present[index] * stride)
        for rank in range(1, n_bins):
            scratch.spare[rank] = sums[order[rank]] if rank <= n_ranked else 0
        for rank in range(1, n_bins):
            sums[rank] = scratch.spare[rank]
