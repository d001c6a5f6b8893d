"""How good a split is. `CRITERIA` lists the criteria; kernels/common/arithmetic.cuh is the twin.

A *channel* is one class's weight or one output's weighted sum. Gini impurity is squared error
on one-hot labels, and entropy is Poisson deviance on them, so four criteria need two formulas.
A gain comes from a sum of one term a channel, added in channel order. A channel that is zero in
the node adds exactly zero, so a backend may skip it. All sums are float64, converted from exact
integers.
"""

from typing import NamedTuple

from gputrees.arithmetic.elementary import LN2, log, select
from gputrees.arrays import Array

NO_SPLIT = -1.0  # the gain of a candidate that breaks a rule; real gains are at least zero
LEAF_IMPURITY_SCALE = 2.0**60

QUADRATIC, LOGARITHMIC = 0, 1


class Criterion(NamedTuple):
    """All that the builder and the backends know of a criterion."""

    formula: int
    #: Whether it is for classes, rather than for values.
    of_classes: bool
    #: Multiplying the target by c multiplies a gain by c to this power.
    degree: int
    #: The gain that is reported as one: entropy is shown in bits.
    impurity_unit: float = 1.0
    #: Whether each child's sum must stay positive. Such targets cannot be centred.
    needs_positive: bool = False


CRITERIA = {
    "gini": Criterion(QUADRATIC, of_classes=True, degree=2),
    "entropy": Criterion(LOGARITHMIC, of_classes=True, degree=1, impurity_unit=LN2),
    "squared_error": Criterion(QUADRATIC, of_classes=False, degree=2),
    "poisson": Criterion(LOGARITHMIC, of_classes=False, degree=1, needs_positive=True),
}
#: scikit-learn's other names for them.
SYNONYMS = {"log_loss": "entropy", "friedman_mse": "squared_error"}


def channel_term(
    formula: int,
    left: Array,
    right: Array,
    total: Array,
    left_weight: Array,
    right_weight: Array,
    weight: Array,
) -> Array:
    """One channel's part in the gain of a split."""
    if formula == QUADRATIC:
        return quadratic_term(left, right, left_weight, right_weight)
    left_term = logarithmic_term(left, left_weight, total, weight)
    return left_term + logarithmic_term(right, right_weight, total, weight)


def split_gain(
    formula: int, terms: Array, left_weight: Array, right_weight: Array, weight: Array
) -> Array:
    """The fall in weight × impurity, from the sum of the channels' terms."""
    if formula == QUADRATIC:
        return terms / (left_weight * right_weight * weight)
    return terms


def class_impurity(formula: int, share: Array) -> Array:
    """What a class with this share of a node's weight adds to its impurity."""
    if formula == QUADRATIC:
        return share * (1.0 - share)
    return 0.0 - share * log(select(share > 0.0, share, 1.0))


def loss_bound(formula: int, spread: Array) -> Array:
    """The most that a leaf's impurity can be, if its values span `spread`."""
    return spread * spread if formula == QUADRATIC else spread


def loss_fraction(formula: int, value: Array, mean: Array, spread: Array) -> Array:
    """One value's squared error, or half its Poisson deviance, as a fraction of `loss_bound`."""
    if formula == QUADRATIC:
        deviation = (value - mean) / spread
        return deviation * deviation
    return (logarithmic_term(value, 1.0, mean, 1.0) - value + mean) / spread


def quadratic_term(left: Array, right: Array, left_weight: Array, right_weight: Array) -> Array:
    """The squared difference of the two means, times both squared weights."""
    difference = left * right_weight - right * left_weight
    return difference * difference


def logarithmic_term(part: Array, part_weight: Array, total: Array, weight: Array) -> Array:
    """One child's share of the fall in entropy (in nats) or in half the Poisson deviance."""
    return part * log(select(part > 0.0, (part * weight) / (part_weight * total), 1.0))


def keeps_monotonic(left: Array, right: Array, direction: Array, low: Array, high: Array) -> Array:
    """Whether two children's means are in the order asked for, and within the node's bounds."""
    in_order = (right - left) * direction >= 0.0
    return in_order & (left >= low) & (left <= high) & (right >= low) & (right <= high)
