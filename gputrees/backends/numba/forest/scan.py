"""One feature's best cut, from its table of left sums. `numpy/forest/scan.py` gives the rules."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic import criteria, thresholds
from gputrees.arithmetic.criteria import NO_SPLIT, QUADRATIC
from gputrees.arithmetic.elementary import select
from gputrees.arithmetic.hashing import RANDOM_CUT, below, draw, uniform
from gputrees.backends.numba import lanes
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.forest.cuts import snap
from gputrees.backends.numba.forest.pairs import PAST_ALL_BINS
from gputrees.backends.numba.forest.state import (
    ROWS,
    WEIGHT,
    Cut,
    Node,
    Problem,
    Scratch,
    Tree,
    direction_of,
    formula_of,
    has_extras,
    is_categorical,
    is_regression,
    output_count,
)
from gputrees.backends.numba.lanes import WIDTH, as_floats
from gputrees.backends.numba.memory import Pointer, advance
from gputrees.data.bins import MISSING_BIN

NOWHERE = -1
_LIGHT_WEIGHT = 2**12  # its fourth power, twice over, is exact in float64


class Candidates(NamedTuple):
    """One slot of the scratch space. A position's candidate sends its bin, and lower ones, left.

    Positions may repeat a candidate under a higher bin; the lowest bin wins, which is occupied.
    """

    feature: int
    sums: Pointer  # (n_sums, stride), with the missing values on the left
    gains: Pointer  # (2, stride)
    stride: int
    size: int  # positions in use, a multiple of WIDTH
    bins: Pointer  # (size,): each position's bin or, for categories, its rank
    category_order: Pointer


@inlined
def scan(problem: Problem, tree: Tree, node: Node, scratch: Scratch, found: Candidates) -> float:
    """Store every candidate's gain, and return the largest."""
    if _is_light_gini(problem, scratch):
        _add_class_moments(node, scratch, found)
    elif not is_regression(problem):
        _add_class_weights(problem, node, scratch, found)
    missing_at = _missing_position(found)
    best = lanes.repeated(NO_SPLIT, found.gains)
    floor = 0
    if missing_at != NOWHERE:  # first with the missing values taken out, and so on the right
        for position in range(0, found.size, WIDTH):
            gains = _gains(problem, tree, node, scratch, found, position, missing_at, 0)
            lanes.store(found.gains, found.stride + position, gains)
            best = select(gains > best, gains, best)
        floor = _sum_at(found, WEIGHT, missing_at)
    for position in range(0, found.size, WIDTH):
        gains = _gains(problem, tree, node, scratch, found, position, NOWHERE, floor)
        lanes.store(found.gains, position, gains)
        best = select(gains > best, gains, best)
    if has_extras(problem) and problem.params.random_cuts:
        return _keep_random_cut(problem, node, scratch, found)
    return lanes.largest(best)


@inlined
def _gains(
    problem: Problem,
    tree: Tree,
    node: Node,
    scratch: Scratch,
    found: Candidates,
    position: int,
    removed: int,
    floor: int,
) -> Any:
    """The gains of one vector of candidates, whose left weight must be above `floor`."""
    params, totals = problem.params, scratch.totals
    whole_left = _left(found, WEIGHT, position, removed)
    left_weight, right_weight = as_floats(whole_left), as_floats(totals[WEIGHT] - whole_left)
    weight = float(totals[WEIGHT])
    allowed = (whole_left > floor) & (whole_left < totals[WEIGHT])
    if has_extras(problem) and tree.min_leaf_weight > 0:
        allowed &= (left_weight >= tree.min_leaf_weight) & (right_weight >= tree.min_leaf_weight)
    if has_extras(problem) and params.min_leaf_rows > 1:
        rows = _left(found, ROWS, position, removed)
        allowed &= (rows >= params.min_leaf_rows) & (rows <= node.n_rows - params.min_leaf_rows)

    formula, terms = formula_of(problem), lanes.repeated(0.0, found.gains)
    if removed == NOWHERE and _is_light_gini(problem, scratch):
        terms = _gini_terms(scratch, position, left_weight)
    else:
        for index in range(node.n_channels):
            total = totals[scratch.present[index]]
            whole = _left(found, scratch.present[index], position, removed)
            left, right = as_floats(whole), as_floats(total - whole)
            terms += criteria.channel_term(
                formula, left, right, float(total), left_weight, right_weight, weight
            )
            if has_extras(problem) and params.criterion.needs_positive and total != 0:
                allowed &= (whole > 0) & (whole < total)
    gains = criteria.split_gain(formula, terms, left_weight, right_weight, weight)

    if direction_of(problem, found.feature) != 0:
        whole = _left(found, problem.n_sums - 1, position, removed)
        left_mean = as_floats(whole) / left_weight
        right_mean = as_floats(totals[problem.n_sums - 1] - whole) / right_weight
        direction = float(direction_of(problem, found.feature))
        allowed &= criteria.keeps_monotonic(left_mean, right_mean, direction, node.low, node.high)
    return select(allowed, select(gains > 0.0, gains, 0.0), NO_SPLIT)


@inlined
def describe(problem: Problem, node: Node, scratch: Scratch, found: Candidates, gain: float) -> Cut:
    """The first candidate with this gain. Its left child's sums go to `scratch.left_sums`."""
    missing_at = _missing_position(found)
    other_side = select(missing_at == NOWHERE, 0, found.stride)
    lowest = lanes.repeated(PAST_ALL_BINS, found.bins)
    for position in range(0, found.size, WIDTH):
        bins = lanes.load(found.bins, position)
        is_best = lanes.load(found.gains, position) == gain
        is_best |= lanes.load(found.gains, other_side + position) == gain
        lowest = select(is_best & (bins < lowest), bins, lowest)
    last_left = lanes.smallest(lowest)
    at = _position_of(found, last_left)

    missing_left = found.gains[other_side + at] != gain
    removed = select(missing_left, NOWHERE, missing_at)
    for index in range(node.n_channels + 1):
        which = select(index < node.n_channels, scratch.present[index], WEIGHT)
        scratch.left_sums[which] = _sum_at(found, which, at) - _sum_at(found, which, removed)
    if missing_at == NOWHERE:
        left_weight = scratch.left_sums[WEIGHT]
        missing_left = left_weight > scratch.totals[WEIGHT] - left_weight

    feature, threshold, categories = found.feature, np.inf, np.uint64(0)
    first_right = _first_bin_above(found, _sum_at(found, WEIGHT, at))
    if is_categorical(problem, feature):
        categories = _category_mask(found.category_order, last_left, missing_left)
    elif first_right != PAST_ALL_BINS and has_extras(problem) and problem.params.random_cuts:
        threshold = _draw_cut(problem, node, scratch, found)[1]
    elif first_right != PAST_ALL_BINS:
        first_bin = problem.bin_starts[feature]
        gap = problem.upper[first_bin + last_left], problem.lower[first_bin + first_right]
        threshold = _snap(problem, feature, thresholds.midpoint(*gap), last_left, first_right)[1]
    return Cut(gain, feature, last_left, missing_left, threshold, categories)


@inlined
def _add_class_weights(problem: Problem, node: Node, scratch: Scratch, found: Candidates) -> None:
    """Fill in the weight, as the sum of the first output's classes."""
    for position in range(0, found.size, WIDTH):
        weight = lanes.repeated(0, found.sums)
        for index in range(node.n_channels):
            if not has_extras(problem) or scratch.present[index] < problem.first_output_end:
                weight += lanes.load(found.sums, scratch.present[index] * found.stride + position)
        lanes.store(found.sums, WEIGHT * found.stride + position, weight)


@inlined
def _is_light_gini(problem: Problem, scratch: Scratch) -> bool:
    """Whether the sum of the classes' terms is exact, however its algebra is arranged."""
    is_gini = not is_regression(problem) and formula_of(problem) == QUADRATIC
    return is_gini and output_count(problem) == 1 and scratch.totals[WEIGHT] <= _LIGHT_WEIGHT


@inlined
def _add_class_moments(node: Node, scratch: Scratch, found: Candidates) -> None:
    """Fill in the weight, and the two other sums over the classes that `_gini_terms` needs."""
    for position in range(0, found.size, WIDTH):
        weight = squares = products = lanes.repeated(0, found.sums)
        for index in range(node.n_channels):
            left = lanes.load(found.sums, scratch.present[index] * found.stride + position)
            weight += left
            squares += left * left
            products += left * scratch.totals[scratch.present[index]]
        lanes.store(found.sums, WEIGHT * found.stride + position, weight)
        lanes.store(scratch.squares, position, squares)
        lanes.store(scratch.products, position, products)


@inlined
def _gini_terms(scratch: Scratch, position: int, left_weight: Any) -> Any:
    """Σ (left × weight − total × left_weight)², which is Σ `quadratic_term`, multiplied out."""
    weight = float(scratch.totals[WEIGHT])
    squares = as_floats(lanes.load(scratch.squares, position))
    products = as_floats(lanes.load(scratch.products, position))
    mixed = left_weight * scratch.total_squares[0] - products * (2.0 * weight)
    return squares * (weight * weight) + left_weight * mixed


@inlined
def _sum_at(found: Candidates, which: int, position: int) -> int:
    return 0 if position == NOWHERE else found.sums[which * found.stride + position]


@inlined
def _left(found: Candidates, which: int, position: int, removed: int) -> Any:
    """One vector of left sums, less the sum at position `removed`."""
    return lanes.load(found.sums, which * found.stride + position) - _sum_at(found, which, removed)


@inlined
def _position_of(found: Candidates, wanted: int) -> int:
    for position in range(0, found.size, WIDTH):
        lane = lanes.first_set(lanes.load(found.bins, position) == wanted)
        if lane < WIDTH:
            return position + lane
    return NOWHERE


@inlined
def _missing_position(found: Candidates) -> int:
    """The position whose sums are those of the missing values, if there are any."""
    position = _position_of(found, MISSING_BIN)
    return select(_sum_at(found, WEIGHT, position) > 0, position, NOWHERE)


@inlined
def _first_bin_above(found: Candidates, weight: int) -> int:
    """The lowest bin whose left weight is above `weight`, or `PAST_ALL_BINS`."""
    lowest = lanes.repeated(PAST_ALL_BINS, found.bins)
    for position in range(0, found.size, WIDTH):
        bins = lanes.load(found.bins, position)
        is_above = lanes.load(found.sums, WEIGHT * found.stride + position) > weight
        lowest = select(is_above & (bins < lowest), bins, lowest)
    return lanes.smallest(lowest)


@inlined
def _snap(problem: Problem, feature: int, point: float, first: int, last: int) -> tuple[int, float]:
    start = problem.bin_starts[feature]
    return snap(advance(problem.lower, start), advance(problem.upper, start), point, first, last)


@subroutine
def _draw_cut(
    problem: Problem, node: Node, scratch: Scratch, found: Candidates
) -> tuple[int, float]:
    """The feature's random cut: the last occupied bin on its left, and its threshold."""
    first = _first_bin_above(found, _sum_at(found, WEIGHT, _missing_position(found)))
    last = _first_bin_above(found, scratch.totals[WEIGHT] - 1)
    if last <= first:
        return last, np.inf
    bits = draw(node.key, RANDOM_CUT + np.uint64(found.feature))
    if is_categorical(problem, found.feature):
        return first + np.int64(below(bits, np.uint64(last - first))), np.inf
    first_bin = problem.bin_starts[found.feature]
    span = problem.lower[first_bin + first], problem.upper[first_bin + last]
    point = thresholds.point_between(*span, uniform(bits))
    cut, threshold = _snap(problem, found.feature, point, first, last)
    heaviest = lanes.repeated(0, found.sums)
    for position in range(0, found.size, WIDTH):
        weights = lanes.load(found.sums, WEIGHT * found.stride + position)
        is_left = lanes.load(found.bins, position) <= cut
        heaviest = select(is_left & (weights > heaviest), weights, heaviest)
    return _first_bin_above(found, lanes.largest(heaviest) - 1), threshold


@subroutine
def _keep_random_cut(problem: Problem, node: Node, scratch: Scratch, found: Candidates) -> float:
    """Rule out all but the random cut and "missing or not". Returns the best gain left."""
    drawn = _draw_cut(problem, node, scratch, found)[0]
    last = _first_bin_above(found, scratch.totals[WEIGHT] - 1)
    best = lanes.repeated(NO_SPLIT, found.gains)
    for side in range(1 + (_missing_position(found) != NOWHERE)):
        for position in range(0, found.size, WIDTH):
            bins, at = lanes.load(found.bins, position), side * found.stride + position
            gains = select((bins == drawn) | (bins == last), lanes.load(found.gains, at), NO_SPLIT)
            lanes.store(found.gains, at, gains)
            best = select(gains > best, gains, best)
    return lanes.largest(best)


@inlined
def _category_mask(order: Pointer, last_left: int, missing_left: bool) -> np.uint64:
    """The codes that go left. `order` is the number of ranks, and then each rank's bin."""
    on_left = on_right = np.uint64(0)
    for rank in range(1, order[0] + 1):
        bit = np.uint64(1) << np.uint64(order[rank] - 1)
        on_left |= select(rank <= last_left, bit, np.uint64(0))
        on_right |= select(rank <= last_left, np.uint64(0), bit)
    return select(missing_left, ~on_right, on_left)
