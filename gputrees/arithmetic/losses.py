"""The losses that gradient boosting lowers, for one row at a time.

A row has a *score* in each group: one group, or one for each of three or more classes. Its target
is a value or a class number, as float64. No loss is negative, and a perfect score's is zero.
"""

from gputrees.arithmetic.elementary import exp, log, select
from gputrees.arrays import Array

SQUARED, PINBALL, POISSON, GAMMA, LOGISTIC, SOFTMAX = range(6)

#: The largest gradient and hessian at a weight of one, for the losses that have a largest.
KNOWN_BOUNDS = {PINBALL: (1.0, 1.0), LOGISTIC: (1.0, 0.25), SOFTMAX: (1.0, 0.25)}

LARGEST_SCORE = 300.0  # keeps a diverging fit's exponentials finite, even times a target
_SMALL_GAP_SQUARED = 2.0**-24  # where the series and the formula both keep about seven digits


def derivatives(loss: int, score: Array, target: Array, quantile: float) -> tuple[Array, Array]:
    """The gradient and the hessian of a loss, at a weight of one.

    For `SOFTMAX`, the score is the group's less the row's normaliser, and the target is one in
    the row's own class and zero in the others. `PINBALL` has no curvature, so it is given one.
    """
    one = score * 0.0 + 1.0
    if loss == SQUARED:
        return score - target, one
    if loss == PINBALL:
        return select(score > target, 1.0 - quantile, select(score < target, -quantile, 0.0)), one
    if loss == POISSON:
        mean = capped_exp(score)
        return mean - target, mean
    if loss == GAMMA:
        ratio = target * capped_exp(0.0 - score)
        return 1.0 - ratio, ratio
    if loss == LOGISTIC:
        odds = exp(select(score > 0.0, 0.0 - score, score))  # of the less likely class
        lesser = odds / (1.0 + odds)
        return select(score > 0.0, (1.0 - target) - lesser, lesser - target), lesser * (
            1.0 - lesser
        )
    probability = exp(score)
    return probability - target, probability * (1.0 - probability)


def row_loss(loss: int, score: Array, target: Array, quantile: float) -> Array:
    """A row's loss at a weight of one: half its squared error or deviance, or its pinball loss.

    For `SOFTMAX`, the score is that of the row's own class, less the row's normaliser.
    """
    error = score - target
    if loss == SQUARED:
        value = error * error * 0.5
    elif loss == PINBALL:
        value = error * select(error > 0.0, 1.0 - quantile, -quantile)
    elif loss == POISSON:
        log_target = log(select(target > 0.0, target, 1.0))
        gap = score - log_target
        value = (capped_exp(score) - target) - target * gap
        value = select(target > 0.0, without_cancellation(value, target, gap), value)
    elif loss == GAMMA:
        gap = log(target) - score
        value = without_cancellation((target * capped_exp(0.0 - score) - 1.0) - gap, 1.0, gap)
    elif loss == LOGISTIC:
        against = select(target > 0.0, 0.0 - score, score)
        odds = exp(select(score > 0.0, 0.0 - score, score))
        value = select(against > 0.0, against, 0.0) + log(1.0 + odds)
    else:
        value = 0.0 - score
    return select(value > 0.0, value, 0.0)


def without_cancellation(value: Array, factor: Array, gap: Array) -> Array:
    """`value`, which is `factor` × (exp(`gap`) − 1 − `gap`), or its series if the gap is small.

    Targets that are large and close together have small gaps, whose `value` is all rounding error.
    """
    series = factor * (gap * gap * (0.5 + gap * (1.0 / 6.0)))
    return select(gap * gap < _SMALL_GAP_SQUARED, series, value)


def normaliser(scores: Array) -> Array:
    """The logarithm of the summed exponentials of (groups, rows) scores, added in group order."""
    largest = scores.max(axis=0)
    total = exp(scores[0] - largest)
    for group in range(1, len(scores)):
        total = total + exp(scores[group] - largest)
    return largest + log(total)


def capped_exp(score: Array) -> Array:
    """`exp` of a score, or of `LARGEST_SCORE` if that is less."""
    return exp(select(score < LARGEST_SCORE, score, LARGEST_SCORE))
