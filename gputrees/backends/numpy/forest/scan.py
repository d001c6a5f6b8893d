"""The best cut of each histogram.

A candidate sends an occupied bin and all earlier ones left, and missing values to either side.
After the last bin it parts the missing values from the rest. Ties go to the earlier bin, and then
to missing values on the right.
"""

from dataclasses import dataclass

import numpy as np

from gputrees.arithmetic import criteria, thresholds
from gputrees.arithmetic.criteria import NO_SPLIT
from gputrees.arithmetic.hashing import RANDOM_CUT, below, draw, uniform
from gputrees.backends.numpy.forest.histogram import Histograms
from gputrees.backends.numpy.forest.level import FIRST_CHANNEL, ROWS, WEIGHT, Level
from gputrees.backends.protocol import TreeParams
from gputrees.data.bins import Bins
from gputrees.model.forest import SPLIT_WORDS, pack_splits


@dataclass(frozen=True)
class Cuts:
    """One result for each search, or each node. `splits` is void where the gain is `NO_SPLIT`."""

    gain: np.ndarray
    splits: np.ndarray
    varies: np.ndarray  # whether the feature takes more than one bin in the node


def scan(found: Histograms, level: Level, bins: Bins, params: TreeParams) -> Cuts:
    """The best candidate of each search."""
    n_searches, search = len(found.node), found.search
    n_occupied = np.bincount(search, minlength=n_searches)
    first = np.cumsum(n_occupied) - n_occupied
    last = first + n_occupied - 1
    has_missing = found.missing[ROWS] > 0

    left = np.cumsum(found.sums, axis=1)  # may wrap around; the differences are still exact
    is_filled = n_occupied > 0
    before = left[:, first[is_filled]] - found.sums[:, first[is_filled]]
    left -= before.repeat(n_occupied[is_filled], axis=1)
    gain = _gains(left, search, found, level, params)
    missing_left = np.zeros(len(search), bool)
    both = np.flatnonzero(has_missing[search])
    with_missing = left[:, both] + found.missing[:, search[both]]
    other_gain = _gains(with_missing, search[both], found, level, params)
    missing_left[both] = other_gain > gain[both]
    gain[both] = np.maximum(gain[both], other_gain)

    if params.random_cuts:
        drawn, drawn_threshold = _draw_cuts(found, level, bins, first, last)
        position = np.arange(len(search))
        gain[(position != drawn[search]) & (position != last[search])] = NO_SPLIT

    best_gain = np.full(n_searches, NO_SPLIT)
    np.maximum.at(best_gain, search, gain)
    tied = np.flatnonzero((gain == best_gain[search]) & (gain != NO_SPLIT))
    cut = tied[np.diff(search[tied], prepend=-1) > 0]
    won = search[cut]

    feature, is_inner = found.feature[won], cut < last[won]
    is_subset = bins.categorical[feature]
    threshold = np.full(len(cut), np.inf)
    inner = is_inner & ~is_subset
    if params.random_cuts:
        threshold[inner] = drawn_threshold[won[inner]]
    else:
        gap = found.bin[cut[inner]], found.bin[cut[inner] + 1]
        threshold[inner] = centred_cuts(bins, feature[inner], *gap)[1]

    left_is_heavier = left[WEIGHT, cut] > level.sums[WEIGHT, found.node[won]] - left[WEIGHT, cut]
    missing_side = np.where(has_missing[won], missing_left[cut], left_is_heavier)
    categories = np.zeros(len(cut), np.uint64)
    if is_subset.any():
        run = first[won], cut, last[won]
        categories = _category_masks(found.bin, *run, missing_side)

    splits = np.zeros((n_searches, SPLIT_WORDS), np.int32)
    splits[won] = pack_splits(feature, threshold, categories, is_subset, missing_side)
    return Cuts(best_gain, splits, varies=n_occupied + has_missing > 1)


@np.errstate(divide="ignore", invalid="ignore")  # an empty side is ruled out afterwards
def _gains(
    left: np.ndarray, search: np.ndarray, found: Histograms, level: Level, params: TreeParams
) -> np.ndarray:
    """The gain of each candidate whose left child has the sums `left`, or `NO_SPLIT`."""
    node = found.node[search]

    def sides(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        total = level.sums[index][node]
        return left[index].astype(float), (total - left[index]).astype(float), total.astype(float)

    left_weight, right_weight, weight = sides(WEIGHT)
    min_weight = params.min_leaf_weight * level.root_weight[node]
    allowed = np.minimum(*sides(ROWS)[:2]) >= params.min_leaf_rows
    allowed &= np.minimum(left_weight, right_weight) >= min_weight

    formula, terms = params.criterion.formula, np.zeros(len(search))
    for channel in range(FIRST_CHANNEL, len(left)):
        left_sum, right_sum, total = sides(channel)
        terms += criteria.channel_term(
            formula, left_sum, right_sum, total, left_weight, right_weight, weight
        )
        if params.criterion.needs_positive:
            allowed &= (np.minimum(left_sum, right_sum) > 0) | (total == 0)
    gain = criteria.split_gain(formula, terms, left_weight, right_weight, weight)

    if params.monotonic.any():
        direction = params.monotonic[found.feature[search]]
        means = left_sum / left_weight, right_sum / right_weight
        in_order = criteria.keeps_monotonic(*means, direction, *level.bounds[:, node])
        allowed &= in_order | (direction == 0)
    return np.where(allowed, np.maximum(gain, 0.0), NO_SPLIT)


def centred_cuts(
    bins: Bins, feature: np.ndarray, left_bin: np.ndarray, right_bin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cuts midway across the gaps between occupied bins: their last left bins, and thresholds."""
    start = bins.starts[feature]
    middle = thresholds.midpoint(bins.upper[start + left_bin], bins.lower[start + right_bin])
    return _snap(bins, feature, middle, left_bin, right_bin)


def _snap(
    bins: Bins, feature: np.ndarray, point: np.ndarray, first: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The cut between bins `first` and `last` nearest to `point`: its left bin and threshold.

    That bin is the last one before `last` whose centre is at most `point`, or else `first`.
    """
    start = bins.starts[feature]
    low, high = start + first, start + last
    while (high - low > 1).any():
        probe = (low + high) // 2
        centre = thresholds.midpoint(bins.lower[probe], bins.upper[probe])
        advance = (centre <= point) | (probe == low)
        low, high = np.where(advance, probe, low), np.where(advance, high, probe)
    return low - start, thresholds.within_gap(point, bins.upper[low], bins.lower[low + 1])


def _draw_cuts(
    found: Histograms, level: Level, bins: Bins, first: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each search's random cut, as a position and a threshold: uniform in value or in rank."""
    bits = draw(level.key[found.node], RANDOM_CUT + found.feature.astype(np.uint64))
    position = first + below(bits, np.maximum(last - first, 0).astype(np.uint64)).astype(np.int64)
    threshold = np.zeros(len(first))

    numeric = np.flatnonzero((last > first) & ~bins.categorical[found.feature])
    feature, low, high = found.feature[numeric], found.bin[first[numeric]], found.bin[last[numeric]]
    span = bins.lower[bins.starts[feature] + low], bins.upper[bins.starts[feature] + high]
    point = thresholds.point_between(*span, uniform(bits[numeric]))
    cut_bin = np.zeros(len(first), np.int64)
    cut_bin[numeric], threshold[numeric] = _snap(bins, feature, point, low, high)
    n_left = np.bincount(found.search[found.bin <= cut_bin[found.search]], minlength=len(first))
    position[numeric] = (first + n_left - 1)[numeric]
    return position, threshold


def _category_masks(
    bins: np.ndarray, first: np.ndarray, cut: np.ndarray, last: np.ndarray, missing_left: np.ndarray
) -> np.ndarray:
    """The codes that go left. Those absent from the node go where missing values go."""
    bit = np.uint64(1) << (bins - 1).astype(np.uint64)
    before = np.concatenate([np.zeros(1, np.uint64), np.bitwise_xor.accumulate(bit)])
    on_left, on_right = before[cut + 1] ^ before[first], before[last + 1] ^ before[cut + 1]
    return np.where(missing_left, ~on_right, on_left)
