"""Sorting floats: NumPy's quicksort, or a radix sort on the processors where that is slow."""

import numpy as np
from llvmlite.binding import get_host_cpu_name

from gputrees.arithmetic.elementary import select
from gputrees.backends.numba.compiler import inlined, kernel
from gputrees.backends.numba.memory import advance, on_stack, pointers

#: NumPy's AVX-512 sort leans on a compressing store, which Zen 4 runs in microcode. There it
#: takes 32 ns for each float32 of 50,000, and the radix sort takes 11 ns.
NUMPY_IS_SLOW = get_host_cpu_name() == "znver4"
_FEWEST_VALUES = 2**12  # below this, the radix sort's counters cost more than its values
_SAMPLE_SIZE = 64

_DIGIT_BITS = 11
_N_DIGITS = 2**_DIGIT_BITS
_N_COUNTERS = 6 * _N_DIGITS  # a float64 has six places


def sort_rows(values: np.ndarray) -> None:
    """Sort each row of a C-ordered array of floats in place, with NaN last."""
    if not NUMPY_IS_SLOW or values.shape[1] < _FEWEST_VALUES:
        values.sort()
        return
    words = values.view(f"i{values.itemsize}")
    spare, n_bits = np.empty_like(words[0]), 8 * values.itemsize
    infinity = int(np.array(np.inf, values.dtype).view(words.dtype))
    samples = np.sort(values[:, :: values.shape[1] // _SAMPLE_SIZE])
    for row, n_rises in enumerate((samples[:, 1:] > samples[:, :-1]).sum(axis=1)):
        if n_rises < _SAMPLE_SIZE // 4:  # quicksort makes short work of a few distinct values
            values[row].sort()
        else:
            _radix_sort(words[row], spare, n_bits, infinity)


@kernel
def _radix_sort(row: np.ndarray, spare: np.ndarray, n_bits: int, infinity: int) -> None:
    """Sort floats, given as signed words, from the lowest place to the highest."""
    source, target, n_values = pointers(row), pointers(spare), len(row)
    n_places, sign = -(-n_bits // _DIGIT_BITS), -1 << (n_bits - 1)
    counters = on_stack(_N_COUNTERS, np.int64)
    for digit in range(_N_COUNTERS):
        counters[digit] = 0
    for index in range(n_values):  # keys whose order as unsigned numbers is that of the floats
        word = source[index]
        is_negative = (word < 0) & (word & ~sign <= infinity)  # which no NaN is
        source[index] = select(is_negative, ~word, word | sign)
        for place in range(n_places):
            counters[place * _N_DIGITS + _digit(source[index], place)] += 1

    for place in range(n_places):
        starts, start = advance(counters, place * _N_DIGITS), 0
        if starts[_digit(source[0], place)] == n_values:  # as in whole numbers' low places
            continue
        for digit in range(_N_DIGITS):
            starts[digit], start = start, start + starts[digit]
        for index in range(n_values):
            key = source[index]
            digit = _digit(key, place)
            position = starts[digit]
            target[position], starts[digit] = key, position + 1
        source, target = target, source

    floats = pointers(row)
    for index in range(n_values):
        floats[index] = select(source[index] < 0, source[index] & ~sign, ~source[index])


@inlined
def _digit(key: int, place: int) -> int:
    """A key's sign fills the top place's spare bits, which keeps the order."""
    return (np.int64(key) >> place * _DIGIT_BITS) & (_N_DIGITS - 1)
