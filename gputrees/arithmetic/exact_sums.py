"""Sums of non-negative floats that do not depend on the order of additions, or on their scale.

An *exact sum* is `BUCKETS` integers. A value is rounded to 25 significant bits, and added to the
bucket that its exponent picks. The sums of any parts of the rows add up to that of them all, and a
huge value takes no precision from the others.
"""

from fractions import Fraction
from types import ModuleType

import numpy as np

from gputrees.arrays import Array, spans

BUCKETS = 256
MANTISSA_BITS = 52
BUCKET_SHIFT = 3  # a bucket holds eight exponents
DROPPED_BITS = 28  # leaves an amount at most 2³², so a bucket holds 2³¹ of them

_UNIT_EXPONENT = DROPPED_BITS - MANTISSA_BITS - 1023  # of bucket 0
_ROWS_AT_ONCE = 2**18  # bounds the temporary arrays


def bucket_and_amount(bits: Array) -> tuple[Array, Array]:
    """Where a value goes and what it adds there, from its bits as int64.

    Bucket 0 takes zeros, and values under 2⁻¹⁰¹⁵. A finished exact sum has it cleared.
    """
    exponent = bits >> MANTISSA_BITS
    mantissa = bits - ((exponent - 1) << MANTISSA_BITS)
    rounded = (mantissa + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS
    return exponent >> BUCKET_SHIFT, rounded << (exponent & ((1 << BUCKET_SHIFT) - 1))


def exact_sum(xp: ModuleType, values: Array, strata: Array, n_strata: int) -> Array:
    """int64 (strata, BUCKETS): the exact sum of each stratum's float64 values. None may be −0."""
    exact_sums = xp.zeros(n_strata * BUCKETS, np.int64)
    for rows in spans(len(values), _ROWS_AT_ONCE):
        bucket, amount = bucket_and_amount(values[rows].view(np.int64))
        place = strata[rows].astype(np.int64) * BUCKETS + bucket
        xp.add.at(exact_sums, place, amount)  # CuPy's `bincount` would wait for the device twice
    exact_sums[::BUCKETS] = 0
    return exact_sums.reshape(n_strata, BUCKETS)


def signed_sum(xp: ModuleType, values: Array, strata: Array, n_strata: int) -> Array:
    """`exact_sum` of values of either sign."""
    sums = exact_sum(xp, np.abs(values), 2 * strata.astype(np.int64) + (values < 0.0), 2 * n_strata)
    return sums[::2] - sums[1::2]


def total_of(buckets: np.ndarray) -> Fraction:
    """The sum that one exact sum on the host stands for."""
    used = np.flatnonzero(buckets).tolist()
    units = sum(int(buckets[bucket]) << (bucket << BUCKET_SHIFT) for bucket in used)
    return Fraction(units, 1 << -_UNIT_EXPONENT)
