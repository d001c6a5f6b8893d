"""A forest rearranged so that a step down a tree is a load, a comparison and an addition.

Each tree's root is at place 0, and the children of its split s are at 1 + 2s and 2 + 2s. A node
is two words of 32 bits or, in the wide form, of 64:

             threshold                          link, from its high bits to its low
    split    as a float, rounded down           left child's place | flags | feature
    subset   infinity                           left child's place | flags | feature
    leaf     a quiet NaN, plus its number       its own place      | MISSING_LEFT | 0

A subset has the flag `CATEGORICAL`, and its mask or its set is read through the stored split.
A row moves to the linked place, or to the one after it if its value is above the threshold.
Nothing is above NaN, so a row that has reached a leaf stays there, however many steps it takes.
"""

import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from gputrees.arrays import Array
from gputrees.model.forest import FLAG_BITS, Forest

T = TypeVar("T")

NODE_WORDS = 2
THRESHOLD_WORD, LINK_WORD = 0, 1
NARROW_LEAF_BITS = 22  # the payload of a float32's quiet NaN
WIDE_FEATURE_BITS = 29  # any feature that a split can name


class Layout:
    """A forest in a backend's memory, with the nodes that the backend makes of it on first use.

    A run of its trees shares those nodes. Safe to share among threads.
    """

    def __init__(
        self, forest: Forest, persist: Callable[[Array], Array] = lambda array: array
    ) -> None:
        #: The backend's `persist`, if the layout is to outlast the work in hand.
        self.persist = persist
        #: The trees that are walked, which are the run `trees` of the forest `whole`.
        self.forest = self.whole = forest
        self.trees = slice(0, forest.n_trees)
        self._cache: dict[Hashable, Any] = {}

    @property
    def n_trees(self) -> int:
        """How many trees there are."""
        return self.forest.n_trees

    @property
    def leaf_offsets(self) -> np.ndarray:
        """int64 (trees + 1,): where each tree's leaves start."""
        return self.forest.leaf_offsets

    def __getitem__(self, trees: slice) -> "Layout":
        """A run of trees."""
        run, start = copy.copy(self), self.trees.start + trees.indices(self.n_trees)[0]
        run.forest = self.forest[trees]
        run.trees = slice(start, start + run.n_trees)
        return run

    def cached(self, key: Hashable, compute: Callable[[Forest], T]) -> T:
        """`compute(whole)`, remembered under `key`. Racing threads all get the first result."""
        if key not in self._cache:
            self._cache.setdefault(key, compute(self.whole))
        return self._cache[key]

    def narrow_feature_bits(self, n_features: int) -> int | None:
        """A narrow link's bits for the feature, or None if some tree's nodes need the wide form."""
        most_splits = self.cached("most splits", lambda whole: np.diff(whole.split_offsets).max())
        feature_bits = (n_features - 1).bit_length()
        place_bits = (2 * int(most_splits)).bit_length()
        fits = place_bits + FLAG_BITS + feature_bits <= 32 and most_splits < 2**NARROW_LEAF_BITS
        return feature_bits if fits else None


def count_nodes(forest: Forest) -> int:
    """How many splits and leaves there are. Tree t's start at 2 × split_offsets[t] + t."""
    return 2 * int(forest.split_offsets[-1]) + forest.n_trees
