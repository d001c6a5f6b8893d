"""How good a split is. Four criteria need only two formulas.

A *channel* is one class's weight or one output's weighted sum. Gini impurity is squared error
on one-hot labels, and entropy is Poisson deviance on them. Either gain is a sum of one term a
channel, added in channel order. A channel that is zero in the node adds exactly zero, so a
backend may skip it. All arguments are float64, converted from exact integer sums.
"""

from gputrees.arithmetic.elementary import log, select
from gputrees.arrays import Array

NO_SPLIT = -1.0  # the gain of a candidate that breaks a rule; real gains are at least zero
LEAF_IMPURITY_SCALE = 2.0**60


def quadratic_term(left: Array, right: Array, left_weight: Array, right_weight: Array) -> Array:
    """The squared difference of the two means, times both squared weights."""
    difference = left * right_weight - right * left_weight
    return difference * difference


def quadratic_gain(terms: Array, left_weight: Array, right_weight: Array, weight: Array) -> Array:
    """The fall in weighted Gini impurity or squared error, from the sum of the terms."""
    return terms / (left_weight * right_weight * weight)


def logarithmic_term(part: Array, part_weight: Array, total: Array, weight: Array) -> Array:
    """One child's share of the fall in entropy (in nats) or in half the Poisson deviance."""
    return part * log(select(part > 0.0, (part * weight) / (part_weight * total), 1.0))


def poisson_loss(value: Array, mean: Array) -> Array:
    """Half the Poisson deviance of one value."""
    return logarithmic_term(value, 1.0, mean, 1.0) - value + mean


def keeps_monotonic(left: Array, right: Array, direction: Array, low: Array, high: Array) -> Array:
    """Whether two children's means are in the order asked for, and within the node's bounds."""
    in_order = (right - left) * direction >= 0.0
    return in_order & (left >= low) & (left <= high) & (right >= low) & (right <= high)
