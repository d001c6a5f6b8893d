"""Adding up a node's entries: in total, or by bin.

Each search ends with the same table, in which position p of each sum holds the total over the
rows whose bin is at most that position's bin. A large node gets there by a histogram and its
running sum, with a position for each bin. A small one is left to `pairs.py`.
"""

from gputrees.arithmetic.elementary import select
from gputrees.backends.numba import lanes
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.forest.state import (
    CACHE_LINE,
    ENTRY_ROW,
    ENTRY_SIZE,
    ENTRY_TARGET,
    ENTRY_WEIGHT,
    FIRST_CHANNEL,
    PREFETCH_ROWS,
    ROWS,
    WEIGHT,
    Node,
    Problem,
    Scratch,
    is_regression,
    output_count,
    term_count,
)
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.memory import Pointer, advance, prefetch
from gputrees.data.bins import MAX_SUBSET_LEVELS

_BLOCK_ROWS = 1024  # rows whose cells stay in cache from one term to the next


@inlined
def whole_vectors(count: int) -> int:
    """`count`, rounded up to a multiple of the lanes' width."""
    return (count + WIDTH - 1) & -WIDTH


@inlined
def row_start(problem: Problem, entries: Pointer, index: int) -> int:
    """Where an entry's row starts among the cells."""
    return entries[index * ENTRY_SIZE + ENTRY_ROW] * problem.n_features


@inlined
def term_of(problem: Problem, entry: Pointer, term: int) -> tuple[int, int]:
    """Which sum an entry adds to, and how much: each output, then its weight, then its row."""
    weight = entry[ENTRY_WEIGHT]
    if term == 0:
        target, is_value = entry[ENTRY_TARGET], is_regression(problem)
        return select(is_value, FIRST_CHANNEL, target), select(is_value, target, weight)
    if term >= output_count(problem):
        is_weight = is_regression(problem) & (term == output_count(problem))
        return select(is_weight, WEIGHT, ROWS), select(is_weight, weight, 1)
    cell = entry[ENTRY_ROW] * output_count(problem) + term
    if is_regression(problem):
        return FIRST_CHANNEL + term, weighted_target(problem, cell, weight)
    return FIRST_CHANNEL + problem.labels[cell], weight


@inlined
def weighted_target(problem: Problem, cell: int, weight: int) -> int:
    """What a regression target adds to its sum."""
    return problem.quantised[cell] * select(problem.is_premultiplied, 1, weight)


@inlined
def add_totals(problem: Problem, entries: Pointer, n_rows: int, totals: Pointer) -> None:
    """Add entries to a node's sums. For classes, `list_present` fills in the weight."""
    for term in range(output_count(problem) + is_regression(problem)):
        for index in range(n_rows):
            which, addend = term_of(problem, advance(entries, index * ENTRY_SIZE), term)
            totals[which] += addend


@inlined
def list_present(problem: Problem, scratch: Scratch) -> tuple[int, int]:
    """List the sums that a search adds up. Returns how many are channels, and how many in all."""
    totals, present, n_channels = scratch.totals, scratch.present, 0
    for which in range(FIRST_CHANNEL, problem.n_sums):
        present[n_channels] = which
        n_channels += is_regression(problem) | (totals[which] != 0)
    if not is_regression(problem):
        weight, squares = 0, 0.0
        for which in range(FIRST_CHANNEL, problem.first_output_end):
            weight += totals[which]
            squares += float(totals[which]) * float(totals[which])
        totals[WEIGHT], scratch.total_squares[0] = weight, squares
    present[n_channels] = select(is_regression(problem), WEIGHT, ROWS)
    present[n_channels + 1] = ROWS
    return n_channels, n_channels + term_count(problem) - output_count(problem)


@inlined
def clear(node: Node, scratch: Scratch, table: Pointer, size: int) -> None:
    """Zero the first `size` positions of one slot's sums."""
    for index in range(node.n_added):
        sums = advance(table, scratch.present[index] * scratch.stride)
        for position in range(0, size, WIDTH):
            lanes.store(sums, position, 0)


@inlined
def add_to_histograms(
    problem: Problem, entries: Pointer, n_rows: int, features: Pointer, count: int, scratch: Scratch
) -> None:
    """Add entries to the histograms of `count` features, one in each slot."""
    for start in range(0, n_rows, _BLOCK_ROWS):
        block, size = advance(entries, start * ENTRY_SIZE), min(_BLOCK_ROWS, n_rows - start)
        for term in range(term_count(problem)):
            slot = 0
            while slot < count:
                group = advance(features, slot)
                table = advance(scratch.table, slot * problem.n_sums * scratch.stride)
                if term == 0 and count - slot >= 4:  # a constant term compiles to a leaner loop
                    _add_to_four(problem, block, size, 0, group, table, scratch.stride)
                    slot += 4
                elif count - slot >= 4:
                    _add_to_four(problem, block, size, term, group, table, scratch.stride)
                    slot += 4
                else:
                    _add_to_one(problem, block, size, term, group[0], table, scratch.stride)
                    slot += 1


@inlined
def _add_to_four(
    problem: Problem,
    entry: Pointer,
    n_rows: int,
    term: int,
    features: Pointer,
    table: Pointer,
    stride: int,
) -> None:
    """Four features at a time is as many as the registers hold."""
    first, second, third, fourth = features[0], features[1], features[2], features[3]
    slot_size = problem.n_sums * stride
    for _ in range(n_rows):
        ahead = advance(problem.cells, row_start(problem, entry, PREFETCH_ROWS))
        if problem.n_features <= CACHE_LINE:  # the row is in one line, or straddles two
            prefetch(ahead)
            prefetch(advance(ahead, problem.n_features - 1))
        else:
            prefetch(advance(ahead, first))
            prefetch(advance(ahead, second))
            prefetch(advance(ahead, third))
            prefetch(advance(ahead, fourth))
        which, addend = term_of(problem, entry, term)
        cells = advance(problem.cells, row_start(problem, entry, 0))
        bins = cells[first], cells[second], cells[third], cells[fourth]
        sums = advance(table, which * stride)
        sums[bins[0]] += addend
        sums[bins[1] + slot_size] += addend
        sums[bins[2] + 2 * slot_size] += addend
        sums[bins[3] + 3 * slot_size] += addend
        entry = advance(entry, ENTRY_SIZE)


@inlined
def _add_to_one(
    problem: Problem,
    entry: Pointer,
    n_rows: int,
    term: int,
    feature: int,
    table: Pointer,
    stride: int,
) -> None:
    column = advance(problem.cells, feature)
    for _ in range(n_rows):
        which, addend = term_of(problem, entry, term)
        table[which * stride + column[row_start(problem, entry, 0)]] += addend
        entry = advance(entry, ENTRY_SIZE)


@inlined
def accumulate(node: Node, scratch: Scratch, table: Pointer, size: int) -> None:
    """Turn one slot's histograms into running sums."""
    for index in range(node.n_added):
        sums = advance(table, scratch.present[index] * scratch.stride)
        running = lanes.repeated(0, sums)
        for position in range(0, size, WIDTH):
            running = lanes.prefix_sum(lanes.load(sums, position), running)
            lanes.store(sums, position, running)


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
        weight = table[WEIGHT * stride + category] if is_regression(problem) else 0
        for index in range(0 if is_regression(problem) else node.n_channels):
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
