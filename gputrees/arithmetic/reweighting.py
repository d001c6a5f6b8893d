"""AdaBoost's weights, as int64 that are scaled back to the same total after every round."""

import numpy as np

from gputrees.arithmetic.elementary import exp, log, select
from gputrees.arrays import Array

TOTAL_WEIGHT = 2.0**61
LEAST_WEIGHT = 2.0**9  # float64's epsilon times the total: scikit-learn's floor


def rescaled(weight: Array, factor: Array) -> Array:
    """`weight` × `factor` as a float64 for the caller to truncate. Only zero stays zero."""
    return select(weight > 0, np.maximum(weight * factor, LEAST_WEIGHT), 0.0)


def beats_chance(missed: Array, hit: Array, n_classes: int) -> Array:
    """Whether a classifier with these float64 weights of wrong and right rows is any use."""
    return hit * (n_classes - 1.0) > missed


def samme_vote(missed: Array, hit: Array, n_classes: int, learning_rate: float) -> Array:
    """The say that such a classifier gets. It must beat chance, and miss some weight."""
    return learning_rate * log(hit * (n_classes - 1.0) / missed)


def samme_factors(missed: Array, hit: Array, vote: Array) -> tuple[Array, Array]:
    """What to multiply the missed and the hit rows' weights by. Neither can overflow."""
    shrink = exp(-vote)
    missed_factor = TOTAL_WEIGHT / (missed + hit * shrink)
    return missed_factor, missed_factor * shrink
