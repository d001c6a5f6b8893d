"""Testing a value against a stored split of `gputrees.model.forest`."""

import numpy as np

from gputrees.backends.numba.compiler import inlined
from gputrees.backends.numba.forest.state import constant
from gputrees.backends.numba.memory import Pointer, advance, reinterpret
from gputrees.data.bins import MAX_SUBSET_LEVELS
from gputrees.model.forest import (
    CATEGORICAL,
    FLAG_BITS,
    LEFT_SIZE_WORD,
    MISSING_LEFT,
    QUIET_NAN,
    SPLIT_WORDS,
    TEST_WORD,
)
from gputrees.model.sets import CODE_LIMIT, IS_BITSET, WORD_BITS


def set_words(sets: np.ndarray | None) -> np.ndarray:
    """`Forest.sets` as kernels take it, of one type whether or not there are any."""
    return constant(np.empty(0, np.uint32) if sets is None else sets)


@inlined
def find_leaf(split: Pointer, size: int, sets: Pointer, cells: Pointer) -> int:
    """The leaf that a row of float64 cells reaches in the tree of `size` splits from `split` on."""
    leaf = 0
    while size:
        value, left_size = cells[split[TEST_WORD] >> FLAG_BITS], split[LEFT_SIZE_WORD]
        is_threshold = split[TEST_WORD] & CATEGORICAL == 0
        is_below = is_threshold and value <= reinterpret(split, np.float64)[0]
        if is_below or not goes_right(split, sets, value):
            split, size = advance(split, SPLIT_WORDS), left_size
        else:
            skipped = 1 + left_size
            split, size, leaf = (
                advance(split, skipped * SPLIT_WORDS),
                size - skipped,
                leaf + skipped,
            )
    return leaf


@inlined
def goes_right(split: Pointer, sets: Pointer, value: float) -> bool:
    """Whether a value (a number, a category code or NaN) takes a split's right branch."""
    missing_right = split[TEST_WORD] & MISSING_LEFT == 0
    if np.isnan(value):
        return missing_right
    operand, threshold = reinterpret(split, np.int64)[0], reinterpret(split, np.float64)[0]
    if split[TEST_WORD] & CATEGORICAL:
        return not (0 <= value < MAX_SUBSET_LEVELS and operand >> int(value) & 1 != 0)
    if np.isnan(threshold):
        return missing_right != _holds(advance(sets, operand - QUIET_NAN), value)
    return value > threshold


@inlined
def _holds(header: Pointer, value: float) -> bool:
    """Whether a value is a code of a set of `gputrees.model.sets`."""
    size, words = np.int64(header[0]) >> 1, advance(header, 1)
    if not (size and 0 <= value < CODE_LIMIT):
        return False
    code = int(value)
    if header[0] & IS_BITSET:
        word = code // WORD_BITS
        return word < size and words[word] >> code % WORD_BITS & 1 != 0  # type: ignore[return-value]
    while size > 1:  # bisect, with no branch on the way taken
        half = size // 2
        words = advance(words, half * (words[half] <= code))
        size -= half
    return words[0] == code
