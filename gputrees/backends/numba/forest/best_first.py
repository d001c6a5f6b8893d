"""Growing one tree best first.

Each new leaf gets a *trial*: `grow_pending` takes one step on it, which finds its split and moves
its entries to the other buffer. They also stay in its own until the children get their trials, so
a leaf whose trial is never accepted is still whole at the end.
"""

import heapq
from typing import NamedTuple

import numpy as np

from gputrees.backends.numba.compiler import allocating_kernel
from gputrees.backends.numba.forest.state import (
    ENTRY_SIZE,
    FIRST_CHANNEL,
    PENDING,
    Node,
    Problem,
    Scratch,
    Tree,
)
from gputrees.backends.numba.forest.subtree import Output, Progress, grow_pending, write_leaf
from gputrees.backends.numba.memory import advance, pointers
from gputrees.backends.numba.threads import Threads
from gputrees.model.forest import LEFT_SIZE_WORD, SPLIT_WORDS

_NONE = -1
_HEAP_ITEM_BYTES = 2 * 24  # a list has up to twice the room that it uses


class _Trials(NamedTuple):
    """The root is node 0. Trial t has the right child 1 + 2t, and the left child 2 + 2t."""

    nodes: np.ndarray  # PENDING
    sums: np.ndarray  # (nodes, n_sums)
    trial_of: np.ndarray  # (nodes,), or _NONE where a node has no split
    splits: np.ndarray  # (trials, SPLIT_WORDS)
    is_accepted: np.ndarray  # (trials,)


def trial_bytes(n_leaves: int, n_channels: int) -> int:
    """The most that the trials for one tree take."""
    node_bytes = PENDING.itemsize + 8 * (FIRST_CHANNEL + n_channels + 1)
    return 2 * n_leaves * (2 * node_bytes + 4 * SPLIT_WORDS + 1 + _HEAP_ITEM_BYTES)


def grow(
    arrays: tuple[Problem, Tree, Scratch, Output],
    root: np.ndarray,
    most_visits: int,
    threads: Threads,
) -> Progress:
    """Grow a tree until it fills its output, or no leaf can be split."""
    problem, tree, scratch, output = arrays
    max_leaves = len(output.leaf_rows)
    trials = _Trials(
        np.empty(4 * max_leaves, PENDING),
        np.empty((4 * max_leaves, problem.n_sums), scratch.totals.dtype),
        np.full(4 * max_leaves, _NONE),
        np.empty((2 * max_leaves, SPLIT_WORDS), np.int32),
        np.zeros(2 * max_leaves, bool),
    )
    trials.nodes[0] = root
    trying = problem, tree, scratch, output._replace(splits=trials.splits)
    n_trials, is_finished = 0, False
    while not (is_finished or threads.is_stopping):
        n_trials, is_finished = _accept_best(trying, trials, n_trials, max_leaves, most_visits)
    n_splits = _write_out(problem, tree, trials, output)
    return Progress(0, n_splits, n_splits + 1)


@allocating_kernel
def _accept_best(
    arrays: tuple[Problem, Tree, Scratch, Output],
    trials: _Trials,
    n_trials: int,
    max_leaves: int,
    most_visits: int,
) -> tuple[int, bool]:
    """Go on until the rows tried reach `most_visits`. Returns `n_trials`, and if it is done."""
    nodes, sums, n_leaves = trials.nodes, trials.sums, 1
    waiting = [(0.0, 0, 0) for _ in range(0)]  # a heap of minus the gain, a position and the trial
    for trial in range(n_trials):
        right = nodes[1 + 2 * trial]
        if trials.is_accepted[trial]:
            n_leaves += 1
        else:
            heapq.heappush(waiting, (-right.parent_gain, right.begin, trial))

    arrivals = range(0, int(n_trials == 0))
    while True:
        for node in arrivals:
            top = 1 + 2 * n_trials  # a stack of one node, which its children replace
            nodes[top] = nodes[node]
            nodes[top].parent = _NONE
            for which in range(sums.shape[1]):
                sums[top, which] = sums[node, which]
            most_visits -= nodes[node].end - nodes[node].begin
            start = Progress(np.int64(1), n_trials, np.int64(0))  # type: ignore[arg-type]
            n_children = grow_pending(
                arrays, nodes[top:], sums[top:], start, np.int64(1), np.bool_(False)
            )[0]
            if node == 0:  # the root's sums were not known before
                for which in range(sums.shape[1]):
                    sums[0, which] = arrays[2].totals[which]
            if n_children:
                heapq.heappush(waiting, (-nodes[top].parent_gain, nodes[top].begin, n_trials))
                trials.trial_of[node] = n_trials
                n_trials += 1
        if len(waiting) == 0 or most_visits <= 0:
            return n_trials, len(waiting) == 0
        best = heapq.heappop(waiting)[2]
        trials.is_accepted[best] = True
        n_leaves += 1
        if n_leaves >= max_leaves:
            return n_trials, True
        arrivals = range(1 + 2 * best, 3 + 2 * best)


@allocating_kernel
def _write_out(problem: Problem, tree: Tree, trials: _Trials, output: Output) -> int:
    """Write the accepted splits in pre-order, and their leaves. Returns how many splits."""
    n_splits = n_leaves = 0
    stack = [(0, _NONE)]  # a node and, for a right child, the split whose `left_size` it settles
    while stack:
        index, parent = stack.pop()
        if parent != _NONE:
            output.splits[parent, LEFT_SIZE_WORD] = n_splits - parent - 1
        trial = trials.trial_of[index]
        if trial != _NONE and trials.is_accepted[trial]:
            for word in range(SPLIT_WORDS):
                output.splits[n_splits, word] = trials.splits[trial, word]
            stack.append((1 + 2 * trial, n_splits))
            stack.append((2 + 2 * trial, _NONE))
            n_splits += 1
            continue
        leaf = trials.nodes[index]
        first = (leaf.depth & 1) * tree.n_entries + leaf.begin
        entries = advance(pointers(tree.entries), first * ENTRY_SIZE)
        node = Node(entries, leaf.end - leaf.begin, leaf.key, leaf.low, leaf.high, 0, 0)
        totals = advance(pointers(trials.sums), index * problem.n_sums)
        write_leaf(pointers(problem), node, totals, pointers(output), n_leaves)
        n_leaves += 1
    return n_splits
