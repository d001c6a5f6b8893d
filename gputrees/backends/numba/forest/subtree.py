"""The kernels that grow a subtree depth first, which writes it in canonical order as it goes."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic.elementary import select
from gputrees.arithmetic.hashing import CHILD, draw
from gputrees.backends.numba.compiler import inlined, kernel
from gputrees.backends.numba.forest import features, histogram, leaves, search, sparse_search
from gputrees.backends.numba.forest.state import (
    ENTRY_ROW,
    ENTRY_SIZE,
    ENTRY_TARGET,
    ENTRY_WEIGHT,
    FIRST_CHANNEL,
    PREFETCH_ROWS,
    WEIGHT,
    Cut,
    Node,
    Problem,
    Scratch,
    Tree,
    direction_of,
    is_categorical,
    is_regression,
    output_count,
)
from gputrees.backends.numba.memory import Pointer, advance, pointers, prefetch, reinterpret
from gputrees.data.bins import MISSING_BIN
from gputrees.model.forest import (
    CATEGORICAL,
    FLAG_BITS,
    LEFT_SIZE_WORD,
    MISSING_LEFT,
    SPLIT_WORDS,
    TEST_WORD,
)


class Output(NamedTuple):
    """A subtree's part of a `Forest`, with room for the most leaves that it may have."""

    splits: Pointer
    leaf_rows: Pointer
    leaf_weights: Pointer  # of the type that sums have
    leaf_moments: Pointer


class Progress(NamedTuple):
    """How far a subtree has grown."""

    n_pending: int = 1
    n_splits: int = 0
    n_leaves: int = 0


@kernel
def list_entries(problem: Problem, weights: np.ndarray, entries: np.ndarray) -> None:
    """Write an entry for each row of non-zero weight. `entries` has room for one more."""
    shared, entry = pointers(problem), pointers(entries)
    for row in range(len(weights)):
        cell = row * shared.n_outputs
        entry[ENTRY_ROW], entry[ENTRY_WEIGHT] = row, weights[row]
        if is_regression(shared):
            entry[ENTRY_TARGET] = histogram.weighted_target(shared, cell, weights[row])
        else:
            entry[ENTRY_TARGET] = FIRST_CHANNEL + shared.labels[cell]
        entry = advance(entry, ENTRY_SIZE * (weights[row] != 0))


@kernel
def add_chunk(
    problem: Problem, tree: Tree, scratch: Scratch, key: np.uint64, start: int, n_rows: int
) -> None:
    """Add some of a node's entries, counted across both buffers, to its features' histograms."""
    shared, own = pointers(problem), pointers(scratch)
    features.draw_subset(shared, pointers(tree), key, own)
    entries = advance(pointers(tree.entries), start * ENTRY_SIZE)
    histogram.add_to_histograms(shared, entries, n_rows, own.drawn, shared.params.max_features, own)


@kernel
def grow_pending(
    arrays: tuple[Problem, Tree, Scratch, Output],
    stack: np.ndarray,
    stacked_sums: np.ndarray,
    progress: Progress,
    most_visits: int,
    is_filled: bool,
) -> tuple[int, int, int]:
    """Work off the stack of `PENDING` nodes, until their rows add up to `most_visits`.

    If `is_filled`, the scratch space holds the first node's histograms. Returns the new `Progress`.
    """
    problem, tree = pointers(arrays[0]), pointers(arrays[1])
    scratch, output = pointers(arrays[2]), pointers(arrays[3])
    n_pending, n_splits, n_leaves = progress
    while n_pending and most_visits > 0:
        n_pending -= 1
        pending = stack[n_pending]
        begin, end, depth = pending.begin, pending.end, pending.depth
        if pending.parent >= 0:
            output.splits[pending.parent * SPLIT_WORDS + LEFT_SIZE_WORD] = (
                n_splits - pending.parent - 1
            )
        entries = advance(tree.entries, ((depth & 1) * tree.n_entries + begin) * ENTRY_SIZE)
        sums = advance(pointers(stacked_sums), n_pending * problem.n_sums)
        is_root = n_splits == 0
        for which in range(problem.n_sums):
            scratch.totals[which], scratch.left_sums[which] = select(is_root, 0, sums[which]), 0
        if is_root:
            histogram.add_totals(problem, entries, end - begin, scratch.totals)
        n_channels, n_added = histogram.list_present(problem, scratch)
        node = Node(
            entries, end - begin, pending.key, pending.low, pending.high, n_channels, n_added
        )
        most_visits -= node.n_rows

        may_split = (
            depth < problem.params.max_depth and node.n_rows >= problem.params.min_split_rows
        )
        if may_split and not leaves.is_pure(problem, node):
            cut = _best_cut(problem, tree, node, scratch, is_filled, problem.sparse)
            is_filled = False
            if cut.gain >= tree.min_gain:
                write_split(problem, cut, advance(output.splits, n_splits * SPLIT_WORDS))
                other = advance(tree.entries, ((~depth & 1) * tree.n_entries + begin) * ENTRY_SIZE)
                column, step = _column_of(problem, node, scratch, cut.feature, problem.sparse)
                middle = begin + _partition(problem, node, cut, column, step, other)
                right, left = pending, stack[n_pending + 1]
                left.begin, left.end, left.depth, left.parent = begin, middle, depth + 1, -1
                right.begin, right.depth, right.parent = middle, depth + 1, n_splits
                right.parent_gain = cut.gain
                left.key, right.key = draw(node.key, CHILD), draw(node.key, CHILD + np.uint64(1))
                left.low, left.high = node.low, node.high
                if direction_of(problem, cut.feature) > 0:
                    left.high = right.low = _wall(problem, scratch)
                elif direction_of(problem, cut.feature) < 0:
                    left.low = right.high = _wall(problem, scratch)
                for which in range(problem.n_sums):
                    sums[which] = scratch.totals[which] - scratch.left_sums[which]
                    sums[problem.n_sums + which] = scratch.left_sums[which]
                n_pending, n_splits = n_pending + 2, n_splits + 1
                continue
        write_leaf(problem, node, scratch.totals, output, n_leaves)
        n_leaves += 1
    return n_pending, n_splits, n_leaves


@inlined
def _best_cut(
    problem: Problem, tree: Tree, node: Node, scratch: Scratch, is_filled: bool, sparse: Any
) -> Cut:
    """Numba compiles only one side of a test whether an argument is None."""
    if sparse is None:
        return search.best_cut(problem, tree, node, scratch, is_filled)
    return sparse_search.best_cut(problem, tree, node, scratch)


@inlined
def _column_of(
    problem: Problem, node: Node, scratch: Scratch, feature: int, sparse: Any
) -> tuple[Pointer, int]:
    """One feature's bins, and the step from each row's to the next."""
    if sparse is None:
        return advance(problem.cells, feature), problem.n_features
    return sparse_search.column_of(problem, node, scratch, feature), 1


@inlined
def write_split(problem: Problem, cut: Cut, split: Pointer) -> None:
    """A split's record, with `left_size` zero."""
    flags = cut.missing_left * MISSING_LEFT
    if is_categorical(problem, cut.feature):
        reinterpret(split, np.uint64)[0] = cut.categories
        flags |= CATEGORICAL
    else:
        reinterpret(split, np.float64)[0] = cut.threshold
    split[TEST_WORD], split[LEFT_SIZE_WORD] = cut.feature << FLAG_BITS | flags, 0


@inlined
def goes_left(problem: Problem, cut: Cut, cell: int) -> bool:
    """Whether a binned row of the cut's node goes left."""
    if is_categorical(problem, cut.feature):
        is_left = (cut.categories >> np.uint64((cell - 1) & 63)) & np.uint64(1) != 0
        return select(cell == MISSING_BIN, cut.missing_left, is_left)
    lowest = 1 - cut.missing_left  # if it is above the missing bin, that one wraps round
    return bool(np.uint64(cell - lowest) <= np.uint64(cut.last_left_bin - lowest))


@inlined
def _partition(
    problem: Problem, node: Node, cut: Cut, column: Pointer, step: int, other: Pointer
) -> int:
    """Copy left entries to the front of `other`, and right ones to its back, without a branch."""
    entry, n_left = node.entries, 0
    for gap in range(node.n_rows - 1, -1, -1):  # between the two ends that are still free
        prefetch(advance(column, entry[PREFETCH_ROWS * ENTRY_SIZE + ENTRY_ROW] * step))
        row, weight, target = entry[ENTRY_ROW], entry[ENTRY_WEIGHT], entry[ENTRY_TARGET]
        is_left = int(goes_left(problem, cut, column[row * step]))
        moved = advance(other, (n_left + (gap & (is_left - 1))) * ENTRY_SIZE)
        moved[ENTRY_ROW], moved[ENTRY_WEIGHT], moved[ENTRY_TARGET] = row, weight, target
        n_left, entry = n_left + is_left, advance(entry, ENTRY_SIZE)
    return n_left


@inlined
def _wall(problem: Problem, scratch: Scratch) -> float:
    """Midway between the two children's means."""
    left, totals, last = scratch.left_sums, scratch.totals, problem.n_sums - 1
    left_mean = float(left[last]) / float(left[WEIGHT])
    return (
        left_mean + float(totals[last] - left[last]) / float(totals[WEIGHT] - left[WEIGHT])
    ) * 0.5


@inlined
def write_leaf(problem: Problem, node: Node, totals: Pointer, output: Output, leaf: int) -> None:
    """Record a node with these sums as the numbered leaf."""
    output.leaf_rows[leaf] = node.n_rows
    if is_regression(problem):
        output.leaf_weights[leaf] = totals[WEIGHT]
        moments = advance(output.leaf_moments, leaf * (output_count(problem) + 1))
        leaves.write_moments(problem, node, totals, moments)
        return
    n_channels = problem.n_sums - FIRST_CHANNEL
    for channel in range(n_channels):
        output.leaf_weights[leaf * n_channels + channel] = totals[FIRST_CHANNEL + channel]
