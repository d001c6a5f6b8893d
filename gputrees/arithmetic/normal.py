"""The upper tail of the standard normal distribution, from basic operations and one table.

The *hazard* is the density over the tail's probability. It is taken as linear between the table's
points, which is right to about six digits, and beyond them, where it soon is.
"""

import math
from functools import cache

import numpy as np

from gputrees.arithmetic.elementary import exp, select
from gputrees.arrays import Array, beside

_FIRST, _LAST, _STEP = -9.0, 39.0, 2.0**-8
_SERIES_LIMIT = 3.0  # the series serves within it, and the continued fraction beyond
_N_TERMS = 80


class NormalTail:
    """The table, in the same memory as the array that it is made `like`."""

    def __init__(self, like: Array) -> None:
        self._hazards, self._slopes, self._areas = (beside(each, like) for each in _table())

    def hazard(self, z: Array) -> tuple[Array, Array]:
        """The first and second derivatives of `minus_log`."""
        point, rest = self._locate(z)
        slope = self._slopes[point]
        return self._hazards[point] + slope * rest, slope

    def minus_log(self, z: Array) -> Array:
        """Minus the logarithm of the probability above `z`."""
        point, rest = self._locate(z)
        return self._areas[point] + (self._hazards[point] + self._slopes[point] * rest * 0.5) * rest

    def _locate(self, z: Array) -> tuple[Array, Array]:
        """The last point that is not above `z`, and the distance from it."""
        distance = np.maximum(z - _FIRST, 0.0)
        whole = np.floor(np.minimum(distance, _LAST - _FIRST - _STEP) * (1 / _STEP))
        return whole.astype(np.int64), distance - whole * _STEP


@cache
def _table() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each point: the hazard, its slope up to the next, and the area under it so far."""
    z = _FIRST + np.arange((_LAST - _FIRST) / _STEP + 1) * _STEP
    density = exp(z * z * -0.5) / math.sqrt(math.tau)
    near, far = np.clip(z, -_SERIES_LIMIT, _SERIES_LIMIT), np.maximum(abs(z), _SERIES_LIMIT)
    series, fraction = np.ones_like(z), far
    for term in range(_N_TERMS, 0, -1):
        series = 1.0 + series * near * near / (2 * term + 1)
        fraction = far + term / fraction  # Laplace's, for the hazard at `far`
    tail = select(z < -_SERIES_LIMIT, 1.0 - density / fraction, 0.5 - density * near * series)
    hazards = select(z > _SERIES_LIMIT, fraction, density / tail)
    areas = np.cumsum((hazards[1:] + hazards[:-1]) * (0.5 * _STEP))
    return hazards, np.diff(hazards) / _STEP, np.append(0.0, areas)
