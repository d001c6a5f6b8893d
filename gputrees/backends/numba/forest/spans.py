"""Finding the leaves under each split."""

import numpy as np

from gputrees.backends.numba.compiler import kernel
from gputrees.backends.numba.forest.state import constant
from gputrees.model.forest import LEFT_SIZE_WORD, SPLIT_WORDS, Forest


def leaf_spans(forest: Forest) -> np.ndarray:
    """int64 (3, splits): the first, middle and end leaf under each split."""
    found = np.empty((3, len(forest.splits)), np.int64)
    _hand_down(constant(forest.splits), constant(forest.split_offsets), *found)
    return found


@kernel
def _hand_down(
    splits: np.ndarray, offsets: np.ndarray, first: np.ndarray, middle: np.ndarray, end: np.ndarray
) -> None:
    """In pre-order, a split has had its span from its parent by the time that it comes up."""
    for tree in range(len(offsets) - 1):
        root, stop = offsets[tree], offsets[tree + 1]
        if root < stop:
            first[root], end[root] = root + tree, stop + tree + 1
        for split in range(root, stop):
            left_size = splits[split * SPLIT_WORDS + LEFT_SIZE_WORD]
            middle[split], right = first[split] + 1 + left_size, split + 1 + left_size
            if left_size:
                first[split + 1], end[split + 1] = first[split], middle[split]
            if end[split] - middle[split] > 1:
                first[right], end[right] = middle[split], end[split]
