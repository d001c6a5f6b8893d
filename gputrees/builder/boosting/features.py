"""Between a booster's features, which are `Views` of the columns, and the columns of its model."""

from dataclasses import replace

import numpy as np

from gputrees.arrays import spans, to_host
from gputrees.backends.session import BoosterParams, unpack_set
from gputrees.data.bins import MAX_SUBSET_LEVELS, BinnedRows, Bins
from gputrees.data.examples import TRAINING, Examples
from gputrees.data.views import Views
from gputrees.model.forest import FLAG_BITS, TEST_WORD, Forest, features_of, has_set, pack_splits

_CELLS_PER_PASS = 2**16
_EVERY_SET = ~np.uint64(0)


def params_for_views(params: BoosterParams, views: Views) -> BoosterParams:
    """Give each view the constraints of its column."""
    columns, paired = views.columns, params.paired_columns
    return params._replace(
        monotonic=params.monotonic[columns],
        interactions=params.interactions[columns],
        paired_columns=paired[columns] if len(paired) else paired,
    )


def splits_of_columns(
    nodes: np.ndarray, sets: np.ndarray, views: Views
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """A model's splits, from `NODE` records and their sets; and what `with_sets` needs for them."""
    feature, missing_left = nodes["feature"], nodes["missing_left"] == 1
    is_long = np.isin(feature, list(views.sets))
    is_short = views.categorical[feature] & ~is_long
    masks = np.zeros(len(nodes), np.uint64)
    if is_short.any():
        codes = unpack_set(sets[is_short])[:, 1 : 1 + MAX_SUBSET_LEVELS]
        masks[is_short] = (codes << np.arange(codes.shape[1], dtype=np.uint64)).sum(axis=1)
    masks = np.where(missing_left, ~masks, masks)
    splits = pack_splits(views.columns[feature], nodes["threshold"], masks, is_short, missing_left)
    return splits, {
        split: views.sets[feature[split]][np.flatnonzero(unpack_set(sets[split])) - 1]
        for split in np.flatnonzero(is_long).tolist()
    }


def for_replay(forest: Forest, views: Views) -> Forest:
    """A model's trees, on the host, as they read the table that `Views.for_replay` makes."""
    splits = forest.splits.copy()
    for copy, column in views.for_replay.sources.items():
        is_moved = has_set(splits) & (features_of(splits) == column)
        splits[is_moved, TEST_WORD] += (copy - column) << FLAG_BITS
    return replace(forest, splits=splits)


def suspect_features(bins: Bins, params: BoosterParams) -> np.ndarray:
    """The features that nodes may draw in vain, having so few bins that they may never split."""
    draws = min(params.feature_share, params.tree_feature_share) < 1
    return np.flatnonzero((bins.counts <= params.min_leaf_rows + 1) & draws)


def bin_sizes(data: BinnedRows, examples: Examples, features: np.ndarray) -> np.ndarray:
    """int64 (bins of all features,): the training rows in each bin of at least these features."""
    bins, is_training = data.bins, to_host(examples.roles) == TRAINING
    sizes = np.zeros(len(bins.upper), np.int64)
    if not data.is_sparse:
        for rows in spans(len(examples), _CELLS_PER_PASS // len(bins.counts)):
            cells = to_host(data.cells[rows])[is_training[rows]]
            np.add.at(sizes, cells[:, features] + bins.starts[features], 1)
        return sizes
    cells, starts = data.cells.placed(to_host), bins.starts[bins.searched]
    counted = is_training.repeat(np.diff(cells.starts))
    np.add.at(sizes, bins.starts[cells.features[counted]] + cells.stored[counted], 1)
    n_defaults = is_training.sum() - np.add.reduceat(sizes, starts)
    sizes[starts + cells.defaults[bins.searched]] = n_defaults
    return sizes


def without_idle_features(params: BoosterParams, bins: Bins, sizes: np.ndarray) -> BoosterParams:
    """Keep nodes from drawing a suspect feature whose other bins together cannot fill a leaf."""
    starts, outside_fullest = bins.starts[bins.searched], np.zeros(len(bins.counts), np.int64)
    totals, fullest = np.add.reduceat(sizes, starts), np.maximum.reduceat(sizes, starts)
    outside_fullest[bins.searched] = totals - fullest
    suspects = suspect_features(bins, params)
    idle = suspects[outside_fullest[suspects] < params.min_leaf_rows]
    if not len(idle):
        return params
    # A feature that is in no set of `interactions` is not allowed, and so is not drawn.
    interactions = params.interactions.copy()
    if not interactions.shape[1]:
        interactions = np.full((len(bins.counts), 1), _EVERY_SET)
    interactions[idle] = 0
    return params._replace(interactions=interactions)
