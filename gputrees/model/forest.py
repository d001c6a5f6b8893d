"""The trees of a whole ensemble, in the compact form that prediction walks.

Each tree's splits are stored in pre-order and its leaves from left to right, so the numbering
is canonical and a subtree is a contiguous run of both. A tree has one more leaf than splits.
No links are stored: a split knows only `left_size`, the number of splits in its left subtree.

            s0                splits      s0  s1  s2  s3
          /    \\              left_size    2   0   0   0
        s1      s3            leaves      a  b  c  d  e
       /  \\    /  \\
      a   s2  d    e          Going left moves on by one split.
         /  \\                 Going right skips 1 + left_size splits, and as many leaves.
        b    c                The walk ends when the subtree has no splits left.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gputrees.arrays import Array, gpu_number, to_host
from gputrees.data.bins import MAX_SUBSET_LEVELS
from gputrees.model.sets import decode, encode, holds

# A split is four int32 words, 16 bytes. Words 0 and 1 are its operand, which is one of these:
#   threshold  a float64. Values that are at most it go left.
#   mask       with `CATEGORICAL`: a uint64 with bit c set where category code c goes left.
#   set        a quiet NaN, plus where a set of codes starts in `Forest.sets`. Those codes go to
#              the other side from missing values, and all others go with them.
QUIET_NAN = 0x7FF8 << 48
TEST_WORD = 2  # feature << FLAG_BITS | flags
LEFT_SIZE_WORD = 3
SPLIT_WORDS = 4
MISSING_LEFT = 1
CATEGORICAL = 2
FLAG_BITS = 2

_BULK_FIELDS = ("splits", "leaf_rows", "leaf_weights", "leaf_moments")


@dataclass(frozen=True)
class Forest:
    """Any number of trees. The per-tree arrays are on the host; the rest may be on a device."""

    #: int64 (trees + 1,): where each tree's splits start.
    split_offsets: np.ndarray
    #: float64 (trees,): the real weight that one unit of `leaf_weights` stands for.
    weight_units: np.ndarray
    #: int32 (splits, 4).
    splits: Array
    #: int32 (leaves,): distinct training rows.
    leaf_rows: Array
    #: int32 or int64 (leaves, channels): each class's weight or, for regression, the one weight.
    leaf_weights: Array
    #: float64 (leaves, outputs + 1): the means, then the impurity. No columns for classes.
    leaf_moments: Array
    #: uint32: the sets of `gputrees.model.sets`, if there are any. A run of trees shares them all.
    sets: Array | None = None

    @property
    def n_trees(self) -> int:
        """How many trees there are."""
        return len(self.weight_units)

    @property
    def leaf_offsets(self) -> np.ndarray:
        """int64 (trees + 1,): where each tree's leaves start."""
        return self.split_offsets + np.arange(self.n_trees + 1)

    @property
    def nbytes(self) -> int:
        """The memory that the splits and leaves take."""
        set_bytes = 0 if self.sets is None else self.sets.nbytes
        return set_bytes + sum(getattr(self, name).nbytes for name in _BULK_FIELDS)

    def __getitem__(self, trees: slice) -> "Forest":
        """A run of trees, as views."""
        start, stop, _ = trees.indices(self.n_trees)
        first, end = int(self.split_offsets[start]), int(self.split_offsets[stop])
        leaves = slice(first + start, end + stop)
        return Forest(
            self.split_offsets[start : stop + 1] - first,
            self.weight_units[start:stop],
            self.splits[first:end],
            self.leaf_rows[leaves],
            self.leaf_weights[leaves],
            self.leaf_moments[leaves],
            self.sets,
        )

    def group(self, number: int, n_groups: int) -> "Forest":
        """Every `n_groups`-th tree, from tree `number` on."""
        if n_groups == 1:
            return self
        return concatenate([self[t : t + 1] for t in range(number, self.n_trees, n_groups)])

    def placed(self, place: Callable[[Array], Array]) -> "Forest":
        """The same trees, with `place` applied to the splits, leaves and sets."""
        bulk = {name: place(getattr(self, name)) for name in _BULK_FIELDS}
        return replace(self, **bulk, sets=None if self.sets is None else place(self.sets))


def concatenate(forests: Sequence[Forest]) -> Forest:
    """The trees of several forests, in order: on the host, unless all are on one device.

    Sets are joined on the host.
    """
    if len(forests) == 1:
        return forests[0]
    has_sets = any(forest.sets is not None for forest in forests)
    if has_sets or len({gpu_number(forest.splits) for forest in forests}) > 1:
        forests = [forest.placed(to_host) for forest in forests]
    sizes = np.concatenate([np.diff(forest.split_offsets) for forest in forests])
    joined = Forest(
        offsets_of(sizes),
        np.concatenate([forest.weight_units for forest in forests]),
        *(np.concatenate([getattr(forest, name) for forest in forests]) for name in _BULK_FIELDS),
    )
    if not has_sets:
        return joined
    sets: dict[int, np.ndarray] = {}
    first_split = 0
    for forest in forests:
        sets |= {first_split + split: codes for split, codes in sets_of(forest).items()}
        first_split += len(forest.splits)
    return with_sets(joined, sets)


def with_sets(forest: Forest, sets: Mapping[int, np.ndarray]) -> Forest:
    """A forest on the host in which the numbered splits, and no others, test these sets.

    Each is the ascending codes that go to the other side from missing values.
    """
    if not sets:
        return replace(forest, sets=None)
    numbers, splits = sorted(sets), forest.splits.copy()
    encoded = [encode(sets[number]) for number in numbers]
    starts = offsets_of(np.array([len(words) for words in encoded]))[:-1]
    categories_of(splits)[numbers] = QUIET_NAN + starts
    splits[numbers, TEST_WORD] &= ~CATEGORICAL
    return replace(forest, splits=splits, sets=np.concatenate(encoded))


def sets_of(forest: Forest) -> dict[int, np.ndarray]:
    """The sets of a forest on the host, as `with_sets` takes them."""
    if forest.sets is None:
        return {}
    numbers = np.flatnonzero(has_set(forest.splits))
    starts = set_starts(forest.splits[numbers])
    pairs = zip(numbers.tolist(), starts.tolist(), strict=True)
    return {number: decode(forest.sets, start) for number, start in pairs}


def with_own_sets(forest: Forest) -> Forest:
    """A forest on the host, without the sets of any larger one that it is a run of."""
    return with_sets(forest, sets_of(forest))


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Where runs of these sizes start, and where the last one ends, as int64."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def pack_splits(
    feature: np.ndarray,
    threshold: np.ndarray,
    categories: np.ndarray,
    is_categorical: np.ndarray,
    missing_left: np.ndarray,
) -> np.ndarray:
    """Split records from their parts, with `left_size` still zero."""
    splits = np.zeros((len(feature), SPLIT_WORDS), np.int32)
    categories_of(splits)[:] = np.where(is_categorical, categories, threshold.view(np.uint64))
    flags = is_categorical * CATEGORICAL | missing_left * MISSING_LEFT
    splits[:, TEST_WORD] = feature << FLAG_BITS | flags
    return splits


def features_of(splits: np.ndarray) -> np.ndarray:
    """The column that each split tests."""
    return splits[:, TEST_WORD] >> FLAG_BITS


def thresholds_of(splits: np.ndarray) -> np.ndarray:
    """Each split's threshold; +inf parts missing values from the rest. Void for masks and sets."""
    return splits.view(np.float64)[:, 0]


def categories_of(splits: np.ndarray) -> np.ndarray:
    """Each split's mask of the categories that go left. Void for thresholds and sets."""
    return splits.view(np.uint64)[:, 0]


def has_flag(splits: np.ndarray, flag: int) -> np.ndarray:
    """Which splits have `MISSING_LEFT`, or `CATEGORICAL`."""
    return splits[:, TEST_WORD] & flag != 0


def has_set(splits: np.ndarray) -> np.ndarray:
    """Which splits test a set."""
    return np.isnan(thresholds_of(splits)) & ~has_flag(splits, CATEGORICAL)


def set_starts(splits: np.ndarray) -> np.ndarray:
    """Where each split's set starts in `Forest.sets`. Void for thresholds and masks."""
    return splits.view(np.int64)[:, 0] - QUIET_NAN


def goes_left(splits: np.ndarray, values: np.ndarray, sets: np.ndarray | None = None) -> np.ndarray:
    """Whether each value (a number, a category code or NaN) takes its split's left branch."""
    is_missing = np.isnan(values)
    is_mask = has_flag(splits, CATEGORICAL)
    with np.errstate(invalid="ignore"):  # a mask can read as a signalling NaN
        left = (values <= thresholds_of(splits)) & ~is_mask
    has_bit = is_mask & (values >= 0) & (values < MAX_SUBSET_LEVELS)
    codes = values[has_bit].astype(np.uint64)
    left[has_bit] = categories_of(splits)[has_bit] >> codes & np.uint64(1)
    missing_left = has_flag(splits, MISSING_LEFT)
    if sets is not None:
        is_set = has_set(splits)
        is_listed = holds(sets, set_starts(splits[is_set]), values[is_set])
        left[is_set] = is_listed != missing_left[is_set]
    return np.where(is_missing, missing_left, left)
