"""The derivatives and losses of a run of rows, sixteen rows at a time."""

from typing import Any

import numpy as np

from gputrees.arithmetic import elementary, exact_sums, hashing, newton
from gputrees.arithmetic.elementary import select
from gputrees.backends.numba import lanes
from gputrees.backends.numba.boosting import fused
from gputrees.backends.numba.boosting.state import Scores
from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.memory import Pointer, advance, on_stack, reinterpret
from gputrees.backends.session import GRADIENT, HESSIAN, ROWS, SQUARES
from gputrees.data.examples import IGNORED, TRAINING
from gputrees.objectives.base import HANDED, SOFTMAX

for _formula in (
    newton.squared_scale,
    exact_sums.bucket_and_amount,
):
    inlined(_formula)

TILE = 16 * WIDTH  # rows whose floats wait on the stack between a vector loop and a scalar one


@inlined
def tree_key(scores: Scores, tree: int) -> Any:
    """The key of a tree's root."""
    return hashing.draw(scores.seed, hashing.TREE + np.uint64(tree))


@subroutine
def largest_derivatives(scores: Scores, tree: int, start: int, end: int) -> tuple[float, float]:
    """The largest |gradient| and hessian among a run's training rows."""
    gradients, hessians = on_stack(TILE, np.float64), on_stack(TILE, np.float64)
    gradient = hessian = 0.0
    for first in range(start, end, TILE):
        size = min(TILE, end - first)
        derive_tile(scores, tree % scores.n_groups, first, first + size, gradients, hessians)
        for index in range(size):
            if scores.roles[first + index] == TRAINING:
                gradient = max(gradient, abs(gradients[index]))
                hessian = max(hessian, hessians[index])
    return gradient, hessian


@subroutine
def quantise(
    scores: Scores, tree: int, scale: tuple[float, float], start: int, end: int, sums: Pointer
) -> None:
    """Write a run's gradient pairs for a tree, and its part of what `RowSide.init_root` returns."""
    if scores.extra_bits > 0:
        _quantise(scores, scores.wide_gpairs, tree, scale, (start, end), sums)
        sums[SQUARES] = _squares(scores, scores.wide_gpairs, start, end)
    else:
        _quantise(scores, None, tree, scale, (start, end), sums)
        sums[SQUARES] = _squares(scores, scores.gpairs, start, end)


@inlined
def _squares(scores: Scores, gpairs: Pointer, start: int, end: int) -> int:
    scale, total = newton.squared_scale(scores.extra_bits), 0
    for row in range(start, end if scores.has_sets else start):
        scaled = float(gpairs[2 * row]) * scale
        total += int(np.rint(scaled * scaled))
    return total


@inlined
def _quantise(
    scores: Scores,
    wide: Any,
    tree: int,
    scale: tuple[float, float],
    run: tuple[int, int],
    sums: Pointer,
) -> None:
    """Numba compiles only one side of the test whether `wide` is None."""
    start, end = run
    gradients, hessians = on_stack(TILE, np.float64), on_stack(TILE, np.float64)
    key, group = tree_key(scores, tree), tree % scores.n_groups
    per_gradient, per_hessian = 1.0 / scale[0], 1.0 / scale[1]
    total_gradient = total_hessian = n_counted = 0
    for first in range(start, end, TILE):
        last = min(first + TILE, end)
        if scores.loss == SOFTMAX and group == 0:
            normalise(scores, first, last, advance(scores.normalisers, first))
        derive_tile(scores, group, first, last, gradients, hessians)
        for row in range(first, last):
            is_counted = scores.roles[row] == TRAINING
            if scores.subsample < 1.0:
                bits = hashing.draw(key, hashing.ROW_SAMPLE + np.uint64(scores.first_row + row))
                is_counted &= hashing.uniform(bits) < scores.subsample
            mask = -int(is_counted)
            gradient = int(np.rint(gradients[row - first] * per_gradient)) & mask
            hessian = max(int(np.rint(hessians[row - first] * per_hessian)), 1) & mask
            if wide is None:
                scores.gpairs[2 * row], scores.gpairs[2 * row + 1] = gradient, hessian
            else:
                second = 2 * (scores.n_rows + row)
                wide[2 * row], wide[second] = gradient, hessian
                wide[2 * row + 1] = wide[second + 1] = is_counted
            total_gradient += gradient
            total_hessian += hessian
            n_counted -= mask
    sums[GRADIENT], sums[HESSIAN], sums[ROWS] = total_gradient, total_hessian, n_counted


@subroutine
def sum_losses(scores: Scores, start: int, end: int, out: Pointer) -> None:
    """Add a run's weighted losses to the (2, BUCKETS) exact sums of training and held-out rows."""
    values = on_stack(TILE, np.float64)
    for first in range(start, end, TILE):
        last = min(first + TILE, end)
        if scores.loss == SOFTMAX:
            normalise(scores, first, last, values)
            for row in range(first, last):
                own = np.int64(scores.targets[row])
                score = scores.base[own] + scores.raw_predictions[own * scores.n_rows + row]
                values[row - first] = score - values[row - first]
        for row in range(first, last, WIDTH):
            if scores.loss == SOFTMAX:
                some = lanes.load(values, row - first)
            else:
                some = _scores(scores, 0, row, last)
            target = _load(scores.targets, row, last)
            loss = fused.loss(scores, some, target)
            lanes.store(values, row - first, _weighted(scores, loss, row, last))
        for row in range(first, last):
            bucket, amount = exact_sums.bucket_and_amount(
                reinterpret(values, np.int64)[row - first]
            )
            if bucket and scores.roles[row] != IGNORED:
                out[np.int64(scores.roles[row]) * exact_sums.BUCKETS + bucket] += amount


@subroutine
def derive_tile(
    scores: Scores, group: int, first: int, last: int, gradients: Pointer, hessians: Pointer
) -> None:
    for row in range(first, last, WIDTH):
        score, target = _scores(scores, group, row, last), _load(scores.targets, row, last)
        if scores.loss == SOFTMAX:
            score = score - _load(scores.normalisers, row, last)
            target = select(target == group, 1.0, 0.0)
        if scores.loss == HANDED:
            handed = advance(scores.handed, group * scores.n_rows)
            gradient = _load(handed, row, last)
            hessian = _load(advance(handed, scores.n_groups * scores.n_rows), row, last)
        else:
            gradient, hessian = fused.gradients(scores, score, target)
        lanes.store(gradients, row - first, _weighted(scores, gradient, row, last))
        lanes.store(hessians, row - first, _weighted(scores, hessian, row, last))


@subroutine
def normalise(scores: Scores, first: int, last: int, out: Pointer) -> None:
    """Write the logarithms of some rows' summed exponentials, from `out[0]` on."""
    found = on_stack(WIDTH, np.float64)
    for row in range(first, last, WIDTH):
        largest = _scores(scores, 0, row, last)
        for group in range(1, scores.n_groups):
            score = _scores(scores, group, row, last)
            largest = select(score > largest, score, largest)
        total = lanes.repeated(0.0, found)
        for group in range(scores.n_groups):
            total = total + elementary.exp(_scores(scores, group, row, last) - largest)
        lanes.store(found, 0, largest + elementary.log(total))
        for lane in range(min(WIDTH, last - row)):
            out[row - first + lane] = found[lane]


@inlined
def _scores(scores: Scores, group: int, row: int, end: int) -> Any:
    return scores.base[group] + _load(
        advance(scores.raw_predictions, group * scores.n_rows), row, end
    )


@inlined
def _weighted(scores: Scores, values: Any, row: int, end: int) -> Any:
    return values * _load(scores.weights, row, end) if scores.is_weighted else values


@inlined
def _load(values: Pointer, row: int, end: int) -> Any:
    """The lanes from `values[row]` on, with ones in place of all from `values[end]` on."""
    if row + WIDTH <= end:
        return lanes.load(values, row)
    padded = on_stack(WIDTH, np.float64)
    lanes.store(padded, 0, 1.0)
    for lane in range(end - row):
        padded[lane] = values[row + lane]
    return lanes.load(padded, 0)
