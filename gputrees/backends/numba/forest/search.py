"""The best split of one node, over the features that it draws."""

import numpy as np

from gputrees.arithmetic.criteria import NO_SPLIT
from gputrees.arithmetic.elementary import select
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.forest import features, histogram, pairs
from gputrees.backends.numba.forest.features import NO_FEATURE, priority
from gputrees.backends.numba.forest.histogram import whole_vectors
from gputrees.backends.numba.forest.scan import Candidates, describe, scan
from gputrees.backends.numba.forest.state import (
    Cut,
    Node,
    Problem,
    Scratch,
    Tree,
    is_categorical,
)
from gputrees.backends.numba.memory import advance
from gputrees.data.bins import MAX_SUBSET_LEVELS


@inlined
def best_cut(problem: Problem, tree: Tree, node: Node, scratch: Scratch, is_filled: bool) -> Cut:
    """The node's best split. If `is_filled`, the slots hold its drawn features' histograms."""
    features.draw_subset(problem, tree, node.key, scratch)
    best = Cut(NO_SPLIT, NO_FEATURE, 0, False, 0.0, np.uint64(0))
    n_drawn, taken, may_retry = problem.params.max_features, 0, True
    is_small = pairs.is_small(problem, node) & (not is_filled)
    while True:
        # A group is a run of drawn features that are searched the same way.
        by_pairs, count = is_small & (not is_categorical(problem, scratch.drawn[taken])), 0
        while taken < n_drawn and count < scratch.n_slots:
            if is_small and is_categorical(problem, scratch.drawn[taken]) == by_pairs:
                break
            scratch.group[count] = scratch.drawn[taken]
            count, taken = count + 1, taken + 1
        if by_pairs:
            pairs.compare_pairs(problem, node, count, scratch)
        else:
            running_histograms(problem, node, count, scratch, is_filled & may_retry)
        best = best_in_group(problem, tree, node, scratch, count, by_pairs, best)

        if taken < n_drawn:
            continue
        if best.gain != NO_SPLIT or not may_retry or n_drawn == tree.n_allowed:
            return best
        scratch.drawn[0] = features.stand_in(problem, tree, node, scratch)
        if scratch.drawn[0] == NO_FEATURE:
            return best
        n_drawn, taken, may_retry = 1, 0, False


@subroutine
def running_histograms(
    problem: Problem, node: Node, count: int, scratch: Scratch, is_filled: bool
) -> None:
    if not is_filled:
        for slot in range(count):
            table = advance(scratch.table, slot * problem.n_sums * scratch.stride)
            histogram.clear(
                node, scratch, table, whole_vectors(problem.bin_counts[scratch.group[slot]])
            )
        histogram.add_to_histograms(
            problem, node.entries, node.n_rows, scratch.group, count, scratch
        )
    for slot in range(count):
        n_bins = np.int64(problem.bin_counts[scratch.group[slot]])
        if is_categorical(problem, scratch.group[slot]):
            histogram.order_categories(problem, node, scratch, slot, n_bins)
        table = advance(scratch.table, slot * problem.n_sums * scratch.stride)
        histogram.accumulate(node, scratch, table, whole_vectors(n_bins))


@inlined
def best_in_group(
    problem: Problem,
    tree: Tree,
    node: Node,
    scratch: Scratch,
    count: int,
    by_pairs: bool,
    best: Cut,
) -> Cut:
    """`best`, or a better cut from the filled slots."""
    top_gain, top_rank, top_slot = best.gain, priority(node.key, best.feature), -1
    for slot in range(count):
        found = _candidates(problem, node, scratch, slot, by_pairs)
        gain, rank = scan(problem, tree, node, scratch, found), priority(node.key, found.feature)
        wins = (gain > top_gain) | ((gain == top_gain) & (rank < top_rank))
        top_gain, top_rank = select(wins, gain, top_gain), select(wins, rank, top_rank)
        top_slot = select(wins, slot, top_slot)
    if top_slot < 0 or top_gain == NO_SPLIT:
        return best
    found = _candidates(problem, node, scratch, top_slot, by_pairs)
    return describe(problem, node, scratch, found, top_gain)


@inlined
def _candidates(
    problem: Problem, node: Node, scratch: Scratch, slot: int, by_pairs: bool
) -> Candidates:
    feature = scratch.group[slot]
    size = whole_vectors(select(by_pairs, node.n_rows, problem.bin_counts[feature]))
    stride = select(by_pairs, size, scratch.stride)
    return Candidates(
        feature,
        advance(scratch.table, slot * problem.n_sums * stride),
        advance(scratch.gains, slot * 2 * stride),
        stride,
        size,
        select(by_pairs, advance(scratch.row_bins, slot * size), scratch.counting),
        advance(scratch.category_order, slot * (1 + MAX_SUBSET_LEVELS)),
    )
