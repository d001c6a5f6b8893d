"""Real thresholds from bins. A value goes left if it is at most the threshold.

A threshold never falls inside a bin, so a training row takes the same branch raw or binned.
"""

from gputrees.arithmetic.elementary import select
from gputrees.arrays import Array


def midpoint(low: Array, high: Array) -> Array:
    """Halfway from `low` to `high`, and below `high` even where the two are adjacent floats."""
    middle = low * 0.5 + high * 0.5
    return select((middle >= low) & (middle < high), middle, low)


def point_between(low: Array, high: Array, fraction: Array) -> Array:
    """The point that lies `fraction` of the way from `low` to `high`."""
    return low * (1.0 - fraction) + high * fraction


def within_gap(point: Array, gap_start: Array, gap_end: Array) -> Array:
    """`point` if it lies in the gap between two neighbouring bins, or else the gap's middle."""
    return select((point >= gap_start) & (point < gap_end), point, midpoint(gap_start, gap_end))
