"""Making the nodes of `gputrees.model.layout`."""

from typing import NamedTuple

import numpy as np

from gputrees.backends.numba.compiler import allocating_kernel, kernel
from gputrees.backends.numba.forest.state import constant
from gputrees.backends.numba.memory import Pointer
from gputrees.backends.numba.predict.splits import set_words
from gputrees.backends.numba.threads import Threads
from gputrees.model.forest import (
    CATEGORICAL,
    FLAG_BITS,
    LEFT_SIZE_WORD,
    MISSING_LEFT,
    SPLIT_WORDS,
    TEST_WORD,
    Forest,
)
from gputrees.model.layout import (
    LINK_WORD,
    NODE_WORDS,
    THRESHOLD_WORD,
    WIDE_FEATURE_BITS,
    Layout,
    count_nodes,
)

_SPLITS_PER_THREAD = 2**16  # fewer than this are not worth a thread


class LaidOut(NamedTuple):
    """A whole forest's nodes."""

    words: Pointer  # uint32 or uint64 (nodes, 2)
    floats: Pointer  # the same memory, as float32 or float64
    splits: Pointer  # as in `Forest`
    sets: Pointer
    split_offsets: Pointer
    mean_depths: Pointer  # int32 (trees,): of the training rows' leaves, rounded up
    feature_bits: int
    leaf_mask: int  # the bits of a leaf's threshold that hold its number
    has_categories: bool  # masks or sets
    has_sets: bool


def wide_nodes(layout: Layout, threads: Threads) -> LaidOut:
    """The nodes that suit any rows."""
    return layout.cached("wide", lambda whole: _lay_out(whole, 8, WIDE_FEATURE_BITS, threads))


def nodes_for(layout: Layout, rows: np.ndarray, threads: Threads) -> LaidOut:
    """The narrow nodes, if they give these rows' answers once the rows are cast to float32."""
    bits = layout.narrow_feature_bits(rows.shape[1])
    if bits is None or not (rows.dtype == np.float32 or layout.cached("casts", _allows_cast)):
        return wide_nodes(layout, threads)
    return layout.cached(("narrow", bits), lambda whole: _lay_out(whole, 4, bits, threads))


def _allows_cast(forest: Forest) -> bool:
    splits = constant(forest.splits)
    return _ends_float32_runs(splits, splits.view(np.float64))


@kernel
def _ends_float32_runs(splits: np.ndarray, operands: np.ndarray) -> bool:
    """Whether each threshold is the last float64 that rounds to its float32."""
    for split in range(len(splits) // SPLIT_WORDS):
        threshold = operands[2 * split]
        if splits[split * SPLIT_WORDS + TEST_WORD] & CATEGORICAL or not threshold < np.inf:
            continue
        if np.float32(np.nextafter(threshold, np.inf)) == np.float32(threshold):
            return False
    return True


def _lay_out(forest: Forest, word_bytes: int, feature_bits: int, threads: Threads) -> LaidOut:
    words = np.empty((count_nodes(forest), NODE_WORDS), f"u{word_bytes}")
    floats, mean_depths = words.view(f"f{word_bytes}"), np.empty(forest.n_trees, np.int32)
    splits, offsets = constant(forest.splits), constant(forest.split_offsets)
    stored = splits, splits.view(np.float64), offsets, constant(forest.leaf_rows)
    quiet_nan = int(np.array(np.nan, floats.dtype).view(words.dtype))

    def fill(trees: slice) -> bool:
        made = words, floats, mean_depths
        return _fill(*stored, trees.start, trees.stop, feature_bits, quiet_nan, *made)

    least_trees = _SPLITS_PER_THREAD * forest.n_trees // len(forest.leaf_rows)
    has_categories = any(threads.map(fill, threads.chunks(forest.n_trees, least_trees)))
    arrays = words, floats, splits, set_words(forest.sets), offsets, mean_depths
    leaf_mask = (quiet_nan & -quiet_nan) - 1
    return LaidOut(*arrays, feature_bits, leaf_mask, has_categories, forest.sets is not None)


@allocating_kernel
def _fill(
    splits: np.ndarray,
    operands: np.ndarray,
    offsets: np.ndarray,
    leaf_rows: np.ndarray,
    first_tree: int,
    end_tree: int,
    feature_bits: int,
    quiet_nan: int,
    words: np.ndarray,
    floats: np.ndarray,
    mean_depths: np.ndarray,
) -> bool:
    """Write the nodes of a run of trees, in pre-order. Returns whether any split is a subset."""
    place_shift, seen_flags = feature_bits + FLAG_BITS, 0
    for tree in range(first_tree, end_tree):
        first, root = offsets[tree], 2 * offsets[tree] + tree
        split = leaf = n_rows = n_steps = 0
        waiting = [(0, offsets[tree + 1] - first, 0)]  # subtrees: place, splits and depth
        while waiting:
            place, size, depth = waiting.pop()
            while size:
                test = splits[(first + split) * SPLIT_WORDS + TEST_WORD]
                left_size = splits[(first + split) * SPLIT_WORDS + LEFT_SIZE_WORD]
                flags, left = test & (CATEGORICAL | MISSING_LEFT), 1 + 2 * split
                if np.isnan(operands[2 * (first + split)]):  # it points to a set
                    flags |= CATEGORICAL
                threshold = np.inf if flags & CATEGORICAL else operands[2 * (first + split)]
                floats[root + place, THRESHOLD_WORD] = threshold
                if floats[root + place, THRESHOLD_WORD] > threshold:  # step down to the next float
                    bits = np.int64(words[root + place, THRESHOLD_WORD])
                    words[root + place, THRESHOLD_WORD] = bits + (1 if threshold < 0 else -1)
                link = left << place_shift | flags << feature_bits | test >> FLAG_BITS
                words[root + place, LINK_WORD] = link
                seen_flags |= flags
                waiting.append((left + 1, size - 1 - left_size, depth + 1))
                place, size, depth, split = left, left_size, depth + 1, split + 1
            words[root + place, THRESHOLD_WORD] = quiet_nan | leaf
            words[root + place, LINK_WORD] = place << place_shift | MISSING_LEFT << feature_bits
            n_rows += leaf_rows[first + tree + leaf]
            n_steps += leaf_rows[first + tree + leaf] * depth
            leaf += 1
        mean_depths[tree] = -(-n_steps // max(n_rows, 1))
    return seen_flags & CATEGORICAL != 0
