"""Which features a node searches.

A node draws a uniform subset of its tree's features. Every feature also has a random priority
there. The lower one wins a tie and, if the whole subset is constant in the node, picks the one
varying feature that is searched in its place.
"""

import numpy as np

from gputrees.arithmetic.hashing import FEATURE_PRIORITY, FEATURE_SUBSET, below, draw
from gputrees.arrays import spans
from gputrees.backends.numpy.forest.histogram import CELLS_PER_PASS
from gputrees.backends.numpy.forest.level import Level

LAST_PRIORITY = np.uint64(2**64 - 1)


def draw_subsets(level: Level, allowed: np.ndarray, size: int) -> np.ndarray:
    """(nodes, size): the start of a Fisher-Yates shuffle of each node's `allowed[tree]`."""
    if size == allowed.shape[1]:
        return allowed[level.tree]
    slots = np.arange(size, dtype=np.uint64)
    bits = draw(level.key[:, None], FEATURE_SUBSET + slots)
    swaps = (slots + below(bits, np.uint64(allowed.shape[1]) - slots)).astype(np.int32)
    # Follow each pick back through the earlier swaps, rather than shuffle a copy for each node.
    picks = swaps.copy()
    for slot in reversed(range(size - 1)):
        later = picks[:, slot + 1 :]
        later[later == swaps[:, slot, None]] = slot
    return allowed[level.tree[:, None], picks]


def priorities(keys: np.ndarray, features: np.ndarray) -> np.ndarray:
    """uint64 (nodes, k): the priority of each of a node's features."""
    return draw(keys[:, None], FEATURE_PRIORITY + features.astype(np.uint64))


def first_varying(level: Level, allowed: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(nodes, 1): each node's varying feature of lowest priority; any feature if none varies."""
    entries, features = level.entries, allowed[level.tree]
    witness = np.empty(len(level), np.int64)
    witness[entries.node] = entries.row
    varies = np.zeros(features.shape, bool)
    for part in spans(len(entries.row), CELLS_PER_PASS // features.shape[1]):
        node, row = entries.node[part, None], entries.row[part, None]
        columns = features[node[:, 0]]
        entry, slot = np.nonzero(cells[row, columns] != cells[witness[node], columns])
        varies[node[entry, 0], slot] = True
    ranked = np.where(varies, priorities(level.key, features), LAST_PRIORITY)
    return np.take_along_axis(features, ranked.argmin(axis=1, keepdims=True), axis=1)
