"""A boosted node's best split, from its histogram.

A candidate sends an occupied bin and all earlier ones left, and missing values to either side.
Ties go to the feature of lower priority, then the earlier bin, then missing values on the right.
"""

import math
from typing import Any

import numpy as np

from gputrees.arithmetic import newton
from gputrees.arithmetic.hashing import FEATURE_PRIORITY, draw
from gputrees.backends.numpy.forest.scan import centred_cuts
from gputrees.backends.session import (
    GRADIENT,
    HESSIAN,
    ROWS,
    BoosterParams,
    GradientScale,
    pack_set,
)
from gputrees.data.bins import MISSING_BIN, Bins


class Scanner:
    """See `gputrees.backends.session.Scan`."""

    def __init__(self, bins: Bins, params: BoosterParams) -> None:
        self.bins, self.params, self.set_words = bins, params, bins.set_words

    def __call__(
        self,
        nodes: np.ndarray,
        sets: np.ndarray,
        number: int,
        histogram: np.ndarray,
        scale: GradientScale,
    ) -> None:
        bins, params = self.bins, self.params
        node = nodes[number]
        features = _searched_features(nodes, number, params)
        features = features[bins.counts[features] > 0]
        search, bin_of, sums, missing = _occupied_bins(node, features, histogram, bins, params)
        if not len(search):
            return
        first = np.searchsorted(search, search)
        running = np.cumsum(sums, axis=0)  # may wrap around; the differences are still exact
        before_cut = running - (running - sums)[first]
        left = np.stack([before_cut, before_cut + missing[search]], axis=1)
        gains = _gains(node, left, params.monotonic[features[search], None], params, scale)
        n_levels = np.bincount(search)[search] * bins.categorical[features[search]]
        charged = newton.charged_gain(gains.max(axis=1), n_levels.astype(float), node["charge"])
        if charged.max() == 0:
            return

        is_of_best_feature = search == search[charged.argmax()]
        best, missing_left = divmod(int((gains * is_of_best_feature[:, None]).argmax()), 2)
        node["gain"], node["feature"] = charged[best], features[search[best]]
        node["left_gradient"], node["left_hessian"], node["left_rows"] = left[best, missing_left]
        if missing[search[best], ROWS] == 0:
            missing_left = 2 * node["left_rows"] > node["rows"]
        node["missing_left"] = missing_left
        end = np.searchsorted(search, search[best], side="right")
        left_bins, right_bins = bin_of[first[best] : best + 1], bin_of[best + 1 : end]
        if bins.categorical[node["feature"]]:
            sets[number] = pack_set(right_bins if missing_left else left_bins, bins.set_words)
        else:
            _place_cut(node, left_bins, right_bins, bins)


def _searched_features(nodes: np.ndarray, number: int, params: BoosterParams) -> np.ndarray:
    """The features that a node searches, in order of priority."""
    features = np.arange(len(params.monotonic))
    if params.interactions.shape[1]:
        shared = np.bitwise_and.reduce(params.interactions[_tested_above(nodes, number)])
        features = np.flatnonzero((params.interactions & shared).any(axis=1))
    if len(columns := params.paired_columns):
        tested = np.unique(columns[_tested_above(nodes, number)])
        features = features[np.isin(columns[features], tested) | (len(tested) < 2)]
    if params.tree_feature_share < 1:
        features = features[params.features_of_root(nodes["key"][0])[features]]
    priorities = draw(nodes["key"][number], FEATURE_PRIORITY + features.astype(np.uint64))
    return features[np.argsort(priorities)][: math.ceil(params.feature_share * len(features))]


def _tested_above(nodes: np.ndarray, number: int) -> list[int]:
    """The features of the splits on the way to a node."""
    tested = []
    while number:
        number = nodes["parent"][number]
        tested.append(nodes["feature"][number])
    return tested


def _occupied_bins(
    node: np.void, features: np.ndarray, histogram: np.ndarray, bins: Bins, params: BoosterParams
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The bins to cut after, in order: each one's index into `features`, its number and its sums.

    Last come each feature's sums of missing values, which include its rare categories.
    """
    counts = bins.counts[features]
    search = np.repeat(np.arange(len(features)), counts)
    bin_of = np.arange(len(search)) - (np.cumsum(counts) - counts)[search]
    sums = histogram[bins.starts[features][search] + bin_of]
    is_category = bins.categorical[features][search]
    least_rows = np.where(is_category, min(newton.RARE_CATEGORY_ROWS, params.min_leaf_rows), 1)
    is_missing = (bin_of == MISSING_BIN) | (sums[:, ROWS] < least_rows)
    missing = np.add.reduceat(sums * is_missing[:, None], np.flatnonzero(bin_of == MISSING_BIN))

    kept = np.flatnonzero(~is_missing)
    levels = kept[is_category[kept]]
    typical_hessian = float(node["hessian"]) / float(node["rows"])
    gradient, hessian = sums[levels, :ROWS].T.astype(float)
    mean = float(node["gradient"]) / float(node["hessian"])
    order = newton.category_order(gradient, hessian, mean, typical_hessian)
    kept[is_category[kept]] = levels[np.lexsort((order, search[levels]))]
    return search[kept], bin_of[kept], sums[kept], missing


@np.errstate(all="ignore")  # an empty side is ruled out afterwards
def _gains(
    node: np.void,
    left: np.ndarray,
    direction: np.ndarray,
    params: BoosterParams,
    scale: GradientScale,
) -> np.ndarray:
    """The gain of each candidate whose left child has the (..., 3) sums `left`, or zero."""
    total = np.array([node["gradient"], node["hessian"], node["rows"]])
    right = total - left
    left_sums, right_sums = (np.moveaxis(side, -1, 0).astype(float) for side in (left, right))
    sides = left_sums[GRADIENT], right_sums[GRADIENT], left_sums[HESSIAN], right_sums[HESSIAN]
    gradient, hessian, _ = total.astype(float)
    l1, l2 = params.l1 / scale.gradient, params.l2 / scale.hessian
    unsplit_gain = newton.l1_step_gain(gradient, hessian, l1, l2, node["value"])
    limits: tuple[Any, ...] = l2, node["low"], node["high"], direction, unsplit_gain
    gain = newton.free_gain(*sides, l2, newton.split_penalty(gradient, hessian, l2))
    if l1 > 0:
        gain = newton.l1_gain(*sides, l1, *limits)
    elif params.monotonic.any():
        gain = newton.bounded_gain(gain, *sides, *limits)
    smaller = np.minimum(left, right)
    allowed = smaller[..., ROWS] >= params.min_leaf_rows
    allowed &= smaller[..., HESSIAN].astype(float) >= params.min_leaf_hessian / scale.hessian
    return np.where(allowed & (gain > 0), gain, 0.0)


def _place_cut(node: np.void, left_bins: np.ndarray, right_bins: np.ndarray, bins: Bins) -> None:
    """Write the threshold that parts the occupied bins, and say where it sends the empty ones."""
    feature = node["feature"]
    if len(right_bins):
        gap = left_bins[-1:], right_bins[:1]
        (node["cut"],), (node["threshold"],) = centred_cuts(bins, np.array([feature]), *gap)
    else:
        node["cut"], node["threshold"] = bins.counts[feature] - 1, np.inf
