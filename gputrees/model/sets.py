"""Sets of category codes of any length, one after another in an array of uint32 words.

A set is a header, `size << 1 | IS_BITSET`, and then `size` words in the shorter of two forms:

    list     the codes, ascending
    bitset   bit c % 32 of word c // 32 is set for code c, up to the word of the highest code

So a few levels of a large column take a few words, and many take a bit each and one load to test.
"""

import numpy as np

from gputrees.data.sparse import first_not_below

IS_BITSET = 1
WORD_BITS = 32
CODE_LIMIT = 2.0**32  # codes are below it


def encode(codes: np.ndarray) -> np.ndarray:
    """The header and words of a set of ascending codes."""
    n_words = int(codes[-1]) // WORD_BITS + 1 if len(codes) else 0
    if len(codes) <= n_words:
        return np.append(len(codes) << 1, codes).astype(np.uint32)
    bits = np.zeros(n_words * WORD_BITS, bool)
    bits[codes] = True
    words = np.packbits(bits, bitorder="little").view("<u4")
    return np.append(n_words << 1 | IS_BITSET, words).astype(np.uint32)


def decode(sets: np.ndarray, start: int) -> np.ndarray:
    """int64: the codes of the set whose header is at `start`."""
    header = int(sets[start])
    words = sets[start + 1 : start + 1 + (header >> 1)]
    if header & IS_BITSET:
        return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))
    return words.astype(np.int64)


def holds(sets: np.ndarray, starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Whether each value is a code of the set that starts beside it. NaN is in no set."""
    is_code = (values >= 0) & (values < CODE_LIMIT)
    codes = np.where(is_code, values, 0).astype(np.int64)
    is_bitset = sets[starts] & IS_BITSET != 0
    ends = starts + 1 + (sets[starts] >> 1)

    # A list is bisected, to its first code that is not below the wanted one.
    first = starts + 1 + np.where(is_bitset, codes // WORD_BITS, 0)
    found = first_not_below(sets, first, np.where(is_bitset, first, ends), codes)

    words = sets.take(found, mode="clip")
    is_found = np.where(is_bitset, words >> codes % WORD_BITS & 1 != 0, words == codes)
    return is_code & (found < ends) & is_found
