"""Counter-based random numbers: a draw is a hash of a key and a counter, with no state.

A tree's key comes from the seed and the tree's number, and a node's key from its parent's. So a
draw does not depend on when or where it is made. Keys and counters are uint64 arrays (or
scalars, in compiled code); each purpose owns 2³² counters.
"""

import numpy as np

from gputrees.arrays import Array

CHILD = np.uint64(0)  # + 0 for the left child's key, + 1 for the right's
FEATURE_SUBSET = np.uint64(1 << 32)  # + slot
FEATURE_PRIORITY = np.uint64(2 << 32)  # + feature
RANDOM_CUT = np.uint64(3 << 32)  # + feature
ROW_SAMPLE = np.uint64(4 << 32)  # + draw number, or + row when drawing without replacement
COLUMN_SAMPLE = np.uint64(5 << 32)  # likewise, for the columns that a bagged member sees
TIE_BREAK = np.uint64(6 << 32)  # + row
TREE = np.uint64(7 << 32)  # + tree number; the key is the seed
SHUFFLE = np.uint64(8 << 32)  # + row
HOLD_OUT = np.uint64(9 << 32)  # + row; the key is the seed
FOLD = np.uint64(10 << 32)  # + row; the key is the seed
FOLD_TIE = np.uint64(11 << 32)  # + fold × levels + code
PROJECTION = np.uint64(12 << 32)  # + output

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_LOW_HALF = np.uint64(0xFFFFFFFF)


def draw(key: Array, counter: Array) -> Array:
    """64 random bits: output number `counter` of the SplitMix64 stream that starts at `key`."""
    bits = key + (counter + np.uint64(1)) * _GOLDEN_RATIO
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def below(bits: Array, limit: Array) -> Array:
    """A uniform integer under `limit` (a uint64 under 2³²): the high word of the product."""
    carry = ((bits & _LOW_HALF) * limit) >> _HALF
    return ((bits >> _HALF) * limit + carry) >> _HALF


def uniform(bits: Array) -> Array:
    """A uniform float64 in [0, 1)."""
    return (bits >> np.uint64(11)) * 2.0**-53


def tree_keys(seed: int, trees: range) -> np.ndarray:
    """The root key of each numbered tree."""
    return draw(np.uint64(seed), TREE + np.arange(trees.start, trees.stop, dtype=np.uint64))


def folds_of(seed: int, rows: np.ndarray, n_folds: int) -> np.ndarray:
    """int64: the fold of each numbered row."""
    bits = draw(np.uint64(seed), FOLD + rows.astype(np.uint64))
    return below(bits, np.uint64(n_folds)).astype(np.int64)
