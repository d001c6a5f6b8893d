"""`log` and `exp` from basic operations: the libraries' versions differ between devices."""

import math

import numpy as np

from gputrees.arrays import Array

LN2 = 0.6931471805599453
_LN2_HIGH = 0.6931471803691238  # its low bits are zero, so that small multiples are exact
_LN2_LOW = 1.9082149292705877e-10
_SQRT_HALF = 0.7071067811865476
_LOG_SERIES = tuple(1.0 / odd for odd in range(19, 0, -2))
_EXP_SERIES = tuple(1.0 / math.factorial(power) for power in range(12, -1, -1))
_SMALLEST_EXPONENT = -700.0  # keeps `exp` clear of subnormal numbers


def select(condition: Array, if_true: Array, if_false: Array) -> Array:
    """`np.where`, under a name that compiled code can give its own meaning."""
    return np.where(condition, if_true, if_false)


def bits_of(value: Array) -> Array:
    """A float64's bits as an int64. Compiled code gives this name its own meaning."""
    return np.asarray(value, np.float64).view(np.int64)[()]


def from_bits(bits: Array) -> Array:
    """The reverse of `bits_of`."""
    return np.asarray(bits, np.int64).view(np.float64)[()]


def split_exponent(value: Array) -> tuple[Array, Array]:
    """`np.frexp`, under a name that compiled code can give its own meaning."""
    return np.frexp(value)


def nearest_whole(value: Array) -> Array:
    """`np.rint`, under a name that compiled code can give its own meaning."""
    return np.rint(value)


def join_exponent(value: Array, exponent: Array) -> Array:
    """`np.ldexp` by whole float64 exponents, where the results are normal numbers."""
    return np.ldexp(value, exponent.astype(np.int32))


def log(value: Array) -> Array:
    """The natural logarithm of positive, normal float64 values, to a few units of roundoff."""
    mantissa, exponent = split_exponent(value)
    is_small = mantissa < _SQRT_HALF
    mantissa = select(is_small, mantissa + mantissa, mantissa)
    exponent = select(is_small, exponent - 1.0, exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = square * _LOG_SERIES[0] + _LOG_SERIES[1]  # of 2 atanh(ratio)
    for coefficient in _LOG_SERIES[2:]:
        series = series * square + coefficient
    return exponent * LN2 + (ratio + ratio) * series


def exp(value: Array) -> Array:
    """e to the power of float64 values that are at most 700; never zero."""
    value = select(value < _SMALLEST_EXPONENT, _SMALLEST_EXPONENT, value)
    halvings = nearest_whole(value / LN2)
    rest = (value - halvings * _LN2_HIGH) - halvings * _LN2_LOW
    series = rest * _EXP_SERIES[0] + _EXP_SERIES[1]
    for coefficient in _EXP_SERIES[2:]:
        series = series * rest + coefficient
    return join_exponent(series, halvings)
