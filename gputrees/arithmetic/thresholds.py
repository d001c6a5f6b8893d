"""Real thresholds from bins. A value goes left if it is at most the threshold.

A threshold never falls inside a bin, so a training row takes the same branch raw or binned.

The middle of a gap is often a value of the data's own grid: 0.3, between 0.2 and 0.4. The least
rounding would carry that value across. So a threshold is raised a little, to the point where
rounding to float32 changes its answer: no value then changes sides in a cast to float32.
"""

import numpy as np

from gputrees.arithmetic.elementary import bits_of, from_bits, select
from gputrees.arrays import Array

#: The least that a threshold is raised by, about 1e-12. It matters only near zero.
NUDGE = 2.0**-40
_MOST_NUDGE = 2.0**-10  # as a share of the gap, for columns of tiny values
_EXTRA_BITS = 29  # of a float64's mantissa, beyond a float32's
_HALF_STEP = 1 << (_EXTRA_BITS - 1)
_LARGEST = float(np.finfo(np.float64).max)


def nearest_finite(value: Array) -> Array:
    """An infinity as the largest float, so that a threshold beside it is beyond ordinary values."""
    return np.minimum(np.maximum(value, -_LARGEST), _LARGEST)


def midpoint(low: Array, high: Array) -> Array:
    """Halfway from `low` to `high`, and below `high` even where the two are adjacent floats."""
    middle = nearest_finite(low) * 0.5 + nearest_finite(high) * 0.5
    return select((middle >= low) & (middle < high), middle, low)


def point_between(low: Array, high: Array, fraction: Array) -> Array:
    """The point that lies `fraction` of the way from `low` to `high`."""
    return nearest_finite(low) * (1.0 - fraction) + nearest_finite(high) * fraction


def last_of_same_float32(value: Array) -> Array:
    """The largest float64 that rounds to the same 24 bits as `value`. Ties round to even."""
    bits = bits_of(value)
    kept = (bits + (_HALF_STEP - 1) + ((bits >> _EXTRA_BITS) & 1)) >> _EXTRA_BITS
    reach = _HALF_STEP - (kept & 1)
    return from_bits((kept << _EXTRA_BITS) + select(bits < 0, -reach, reach))


def within_gap(point: Array, gap_start: Array, gap_end: Array) -> Array:
    """The threshold for `point` in the gap between two bins, or for its middle if that is outside.

    It is the next change of float32 above that, or else the first in the gap, if there is one.
    """
    point = select((point >= gap_start) & (point < gap_end), point, midpoint(gap_start, gap_end))
    nudge = np.minimum(NUDGE, gap_end * _MOST_NUDGE - gap_start * _MOST_NUDGE)
    raised = last_of_same_float32(point + nudge)
    first = last_of_same_float32(gap_start + nudge)
    return select(raised < gap_end, raised, select(first < gap_end, first, point))
