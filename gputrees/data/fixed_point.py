"""Real weights and targets as 64-bit integers, so that the order of additions cannot matter."""

from dataclasses import dataclass

import numpy as np

TOTAL_BITS = 61  # totals stay under 2⁶¹ before rounding, and so well under 2⁶³ after it
_LARGEST_EXPONENT = 1000  # keeps the unit, its inverse power of two, a normal float
_EXACT_INTEGER_TOTAL = 2**40  # leaves targets at least 21 bits when multiplied by such weights


@dataclass(frozen=True)
class Weights:
    """Row weights as whole multiples of `unit`."""

    #: (rows,): int32 where the total fits it, or else int64. Zero only where the weight is.
    multiples: np.ndarray
    unit: float = 1.0
    #: Whether a multiple can be read as a number of copies of its row.
    are_counts: bool = True


def scale_exponent(magnitudes: np.ndarray, counts: np.ndarray | None = None) -> int:
    """The power of two that takes the sum of `magnitudes` × `counts` to just under 2⁶¹.

    The sum is taken in integers, so it is the same in any order and for repeated rows.
    """
    largest = magnitudes.max(initial=0.0)
    if largest == 0:
        return 0
    counts = np.ones(1, np.int64) if counts is None else counts.astype(np.int64)
    counts = np.broadcast_to(counts, magnitudes.shape)
    coarse = TOTAL_BITS - int(counts.sum()).bit_length() - int(np.frexp(largest)[1])
    total = int((np.ceil(np.ldexp(magnitudes, coarse)).astype(np.int64) * counts).sum())
    return min(coarse + TOTAL_BITS - total.bit_length(), _LARGEST_EXPONENT)


def round_weights(weights: np.ndarray, exponent: int) -> np.ndarray:
    """`weights` × 2^`exponent` as int64. A positive weight never rounds to zero."""
    return np.maximum(np.rint(np.ldexp(weights, exponent)).astype(np.int64), weights > 0)


def fixed_weights(weights: np.ndarray | None, n_rows: int) -> Weights:
    """Non-negative float64 weights (or None, for all ones) in fixed point."""
    if weights is None:
        return Weights(np.ones(n_rows, np.int32))
    largest = float(weights.max())
    if largest < _EXACT_INTEGER_TOTAL / n_rows and (weights == np.rint(weights)).all():
        counts = weights.astype(np.int64)
        return Weights(counts.astype(count_dtype(int(counts.sum()))))
    if ((weights == largest) | (weights == 0)).all():
        return Weights((weights > 0).astype(np.int32), unit=largest)
    exponent = scale_exponent(weights)
    return Weights(round_weights(weights, exponent), 2.0**-exponent, are_counts=False)


def count_dtype(total: int) -> np.dtype:
    """The narrowest type in which backends can add up counts that come to `total`."""
    return np.dtype(np.int32 if total < 2**31 else np.int64)
