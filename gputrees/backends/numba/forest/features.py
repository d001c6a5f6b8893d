"""Which features a node searches. `backends/numpy/forest/features.py` gives the rules."""

import numpy as np

from gputrees.arithmetic.hashing import FEATURE_PRIORITY, FEATURE_SUBSET, below, draw
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.forest.histogram import row_start
from gputrees.backends.numba.forest.state import Node, Problem, Scratch, Tree
from gputrees.backends.numba.memory import advance

NO_FEATURE = -1


@inlined
def draw_subset(problem: Problem, tree: Tree, key: np.uint64, scratch: Scratch) -> None:
    """Put the start of a Fisher-Yates shuffle of the tree's features in `scratch.drawn`."""
    size, deck = problem.params.max_features, scratch.deck
    if size == tree.n_allowed:
        for slot in range(size):
            scratch.drawn[slot] = tree.allowed[slot]
        return
    for slot in range(size):
        bits = draw(key, FEATURE_SUBSET + np.uint64(slot))
        pick = slot + np.int64(below(bits, np.uint64(tree.n_allowed - slot)))
        scratch.drawn[slot], scratch.swaps[slot] = tree.allowed[deck[pick]], pick
        deck[pick] = deck[slot]
    for slot in range(size):
        deck[scratch.swaps[slot]] = scratch.swaps[slot]


@inlined
def priority(key: np.uint64, feature: int) -> np.uint64:
    """The lower priority wins a tie."""
    return draw(key, FEATURE_PRIORITY + np.uint64(feature))


@subroutine
def stand_in(problem: Problem, tree: Tree, node: Node, scratch: Scratch) -> int:
    """If all the drawn features are constant, the varying one of lowest priority."""
    for slot in range(problem.params.max_features):
        if _varies(problem, node, scratch.drawn[slot]):
            return NO_FEATURE
    chosen, lowest = NO_FEATURE, np.uint64(0)
    for index in range(tree.n_allowed):
        feature = int(tree.allowed[index])
        rank = priority(node.key, feature)
        if (chosen == NO_FEATURE or rank < lowest) and _varies(problem, node, feature):
            chosen, lowest = feature, rank
    return chosen


@inlined
def _varies(problem: Problem, node: Node, feature: int) -> bool:
    column = advance(problem.cells, feature)
    first = column[row_start(problem, node.entries, 0)]
    for index in range(1, node.n_rows):
        if column[row_start(problem, node.entries, index)] != first:
            return True
    return False
