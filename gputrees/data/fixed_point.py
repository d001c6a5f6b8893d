"""Real weights and targets as 64-bit integers, so that the order of additions cannot matter.

Arrays may be on the host or on a device, and results stay where they are.
"""

import math
from dataclasses import dataclass

import numpy as np

from gputrees.arrays import Array, working_on

TOTAL_BITS = 61  # totals stay under 2⁶¹ before rounding, and so well under 2⁶³ after it
_LARGEST_EXPONENT = 1000  # keeps the unit, its inverse power of two, a normal float
_EXACT_INTEGER_TOTAL = 2**40  # leaves targets at least 21 bits when multiplied by such weights


@dataclass(frozen=True)
class Weights:
    """Row weights as whole multiples of `unit`."""

    n_rows: int
    #: (rows,): int32 where the total fits it, or else int64. Zero only where the weight is. None
    #: where every row has one.
    multiples: Array | None = None
    unit: float = 1.0
    #: Whether a multiple can be read as a number of copies of its row.
    are_counts: bool = True

    @property
    def counted(self) -> Array | None:
        """bool (rows,): the rows of positive weight, or None if that is all of them."""
        if self.multiples is None:
            return None
        with working_on(self.multiples):
            return None if self.multiples.all() else self.multiples > 0

    @property
    def n_counted(self) -> int:
        """How many rows have weight."""
        return self.n_rows if (counted := self.counted) is None else int(counted.sum())

    @property
    def uneven(self) -> Array | None:
        """`multiples`, or None if they are all equal."""
        if self.multiples is None:
            return None
        with working_on(self.multiples):
            return None if self.multiples.min() == self.multiples.max() else self.multiples


def scale_exponent(magnitudes: Array, counts: Array | int = 1) -> int:
    """The power of two that takes the sum of `magnitudes` × `counts` to just under 2⁶¹.

    The sum is taken in integers, so it is the same in any order and for repeated rows.
    """
    largest = float(magnitudes.max())
    if largest == 0:
        return 0
    if isinstance(counts, int):
        n_terms = counts * magnitudes.size
    else:
        n_terms = int(counts.sum(dtype=np.int64)) * (magnitudes.size // counts.size)
    coarse = TOTAL_BITS - n_terms.bit_length() - math.frexp(largest)[1]
    total = int((np.ceil(np.ldexp(magnitudes, coarse)).astype(np.int64) * counts).sum())
    return min(coarse + TOTAL_BITS - total.bit_length(), _LARGEST_EXPONENT)


def round_weights(weights: Array, exponent: int) -> Array:
    """`weights` × 2^`exponent` as int64. A positive weight never rounds to zero."""
    return np.maximum(np.rint(np.ldexp(weights, exponent)).astype(np.int64), weights > 0)


def fixed_point_sum(values: Array) -> float:
    """The sum of float64 values, to about 60 bits of their sizes' sum, the same in any order."""
    exponent = scale_exponent(abs(values))
    return int(np.rint(np.ldexp(values, exponent)).astype(np.int64).sum()) * 2.0**-exponent


def fixed_weights(weights: Array | None, n_rows: int) -> Weights:
    """Non-negative float64 weights (or None, for all ones) in fixed point."""
    if weights is None:
        return Weights(n_rows)
    largest = float(weights.max())
    if largest < _EXACT_INTEGER_TOTAL / n_rows and (weights == np.rint(weights)).all():
        counts = weights.astype(np.int64)
        return Weights(n_rows, counts.astype(count_dtype(int(counts.sum()))))
    if ((weights == largest) | (weights == 0)).all():
        return Weights(n_rows, (weights > 0).astype(np.int32), unit=largest)
    exponent = scale_exponent(weights)
    return Weights(n_rows, round_weights(weights, exponent), 2.0**-exponent, are_counts=False)


def count_dtype(total: int) -> np.dtype:
    """The narrowest type in which backends can add up counts that come to `total`."""
    return np.dtype(np.int32 if total < 2**31 else np.int64)
