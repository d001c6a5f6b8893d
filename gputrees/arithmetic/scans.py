"""Sums of floats in one fixed order, which NumPy's and CuPy's own `cumsum` do not share."""

from gputrees.arrays import Array


def running_sum(values: Array) -> Array:
    """Each item of a vector plus all before it. Neighbours are added in pairs, level by level."""
    sums = values.copy()
    if len(values) > 1:
        sums[1::2] = pairs = running_sum(values[:-1:2] + values[1::2])
        sums[2::2] += pairs[: (len(values) - 1) // 2]
    return sums
