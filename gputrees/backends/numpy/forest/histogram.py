"""Histograms for many searches at once. A *search* is one feature in one node.

Most nodes are tiny, so only the occupied bins are kept, grouped by search.
"""

from dataclasses import dataclass

import numpy as np

from gputrees.backends.numpy.forest.level import FIRST_CHANNEL, WEIGHT, Level, add_up
from gputrees.data.bins import MISSING_BIN, BinnedRows, Bins
from gputrees.data.targets import Targets

CELLS_PER_PASS = 2**20  # bounds the size of temporary arrays
_DENSE_FACTOR = 8  # marking occupied bins beats sorting while bins are at most this many an entry


@dataclass(frozen=True)
class Histograms:
    """A search's occupied bins are in the order to cut them in: by number, or by category mean."""

    node: np.ndarray  # (searches,)
    feature: np.ndarray  # (searches,)
    missing: np.ndarray  # (sums, searches): the missing bin, which is not among the next three
    search: np.ndarray  # (occupied bins,), ascending
    bin: np.ndarray  # (occupied bins,)
    sums: np.ndarray  # (sums, occupied bins)


def build(level: Level, features: np.ndarray, data: BinnedRows, targets: Targets) -> Histograms:
    """The histogram of each of each node's (nodes, k) `features`."""
    entries, k, width = level.entries, features.shape[1], data.bins.width
    searches = entries.node[:, None] * k + np.arange(k)
    places = searches * width + data.cells[entries.row[:, None], features[entries.node]]
    occupied, position = _number_distinct(places, features.size * width)
    sums = add_up(entries, targets, position, len(occupied))
    node = np.repeat(np.arange(len(level)), k)
    return arrange(level, node, features.ravel(), occupied, sums, data.bins, targets)


def arrange(
    level: Level,
    node: np.ndarray,
    feature: np.ndarray,
    occupied: np.ndarray,
    sums: np.ndarray,
    bins: Bins,
    targets: Targets,
) -> Histograms:
    """Histograms from the sums at some `occupied` places, which are search × width + bin."""
    search, number = np.divmod(occupied, bins.width)
    is_missing = number == MISSING_BIN
    missing = np.zeros((len(sums), len(feature)), np.int64)
    if is_missing.any():
        missing[:, search[is_missing]] = sums[:, is_missing]
        search, number, sums = search[~is_missing], number[~is_missing], sums[:, ~is_missing]

    subset = np.flatnonzero(bins.categorical[feature][search])
    channel = _ordering_channel(level, targets)[node[search[subset]]]
    means = sums[channel, subset] / sums[WEIGHT, subset]
    by_mean = subset[np.lexsort((number[subset], means, search[subset]))]
    number[subset], sums[:, subset] = number[by_mean], sums[:, by_mean]
    return Histograms(node, feature, missing, search, number, sums)


def _number_distinct(places: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct places in order, and each place's index among them."""
    if limit > _DENSE_FACTOR * places.size:
        return np.unique(places, return_inverse=True)
    is_occupied = np.zeros(limit, bool)
    is_occupied[places] = True
    occupied = np.flatnonzero(is_occupied)
    index = np.empty(limit, np.int64)
    index[occupied] = np.arange(len(occupied))
    return occupied, index[places]


def _ordering_channel(level: Level, targets: Targets) -> np.ndarray:
    """The sum whose mean orders each node's categories: the first output's, or its top class."""
    n_rivals = targets.n_classes[0] if targets.n_classes else 1
    return FIRST_CHANNEL + level.sums[FIRST_CHANNEL : FIRST_CHANNEL + n_rivals].argmax(axis=0)
