"""Deciding that a node is a leaf, and recording it."""

import numpy as np

from gputrees.arithmetic.criteria import LEAF_IMPURITY_SCALE, loss_bound, loss_fraction
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.forest.state import (
    ENTRY_ROW,
    ENTRY_SIZE,
    ENTRY_WEIGHT,
    FIRST_CHANNEL,
    WEIGHT,
    Node,
    Problem,
    formula_of,
    is_regression,
    output_count,
)
from gputrees.backends.numba.memory import Pointer


@inlined
def is_pure(problem: Problem, node: Node) -> bool:
    """Whether the node has only one class, or only one value, in every output."""
    if not is_regression(problem):
        return node.n_channels == output_count(problem)
    for output in range(output_count(problem)):
        first = _value(problem, node, 0, output)
        for index in range(1, node.n_rows):
            if _value(problem, node, index, output) != first:
                return False
    return True


@subroutine
def write_moments(problem: Problem, node: Node, totals: Pointer, moments: Pointer) -> None:
    """A regression leaf's means, and then its impurity, as in `numpy/forest/leaves.py`."""
    weight, impurity = float(totals[WEIGHT]), 0.0
    for output in range(output_count(problem)):
        smallest, largest = np.inf, -np.inf
        for index in range(node.n_rows):
            smallest = min(smallest, _value(problem, node, index, output))
            largest = max(largest, _value(problem, node, index, output))
        mean = (
            problem.centres[output] + float(totals[FIRST_CHANNEL + output]) / weight * problem.unit
        )
        mean = moments[output] = min(max(mean, smallest), largest)
        if smallest == largest:
            continue

        spread, total = largest - smallest, 0
        for index in range(node.n_rows):
            value = _value(problem, node, index, output)
            fraction = loss_fraction(formula_of(problem), value, mean, spread)
            share = float(node.entries[index * ENTRY_SIZE + ENTRY_WEIGHT]) / weight
            total += int(min(max(share * fraction * LEAF_IMPURITY_SCALE, 0.0), LEAF_IMPURITY_SCALE))
        impurity += total / LEAF_IMPURITY_SCALE * loss_bound(formula_of(problem), spread)
    moments[output_count(problem)] = impurity / output_count(problem)


@inlined
def _value(problem: Problem, node: Node, index: int, output: int) -> float:
    return problem.values[
        node.entries[index * ENTRY_SIZE + ENTRY_ROW] * output_count(problem) + output
    ]
