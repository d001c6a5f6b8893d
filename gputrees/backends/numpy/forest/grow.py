"""Growing a batch of trees: a level at a time or, best first, a split of each tree at a time."""

import heapq
from itertools import compress, count, groupby
from typing import NamedTuple

import numpy as np

from gputrees.arithmetic.criteria import NO_SPLIT
from gputrees.arithmetic.hashing import CHILD, draw
from gputrees.arrays import spans
from gputrees.backends.numpy.forest import features, histogram, leaves, sparse
from gputrees.backends.numpy.forest.level import (
    FIRST_CHANNEL,
    ROWS,
    WEIGHT,
    Entries,
    Level,
    add_up,
    is_pure,
    joined,
    single_nodes,
)
from gputrees.backends.numpy.forest.scan import Cuts, scan
from gputrees.backends.protocol import TreeBatch, TreeParams
from gputrees.data.bins import BinnedRows
from gputrees.data.targets import Targets
from gputrees.model.forest import (
    LEFT_SIZE_WORD,
    SPLIT_WORDS,
    Forest,
    features_of,
    goes_left,
    offsets_of,
)


class _Finished(NamedTuple):
    """A level's outcome. The children of its i-th split are nodes 2i and 2i + 1 of the next."""

    is_split: np.ndarray
    splits: np.ndarray
    leaf_sums: np.ndarray
    leaf_moments: np.ndarray


def grow(data: BinnedRows, targets: Targets, batch: TreeBatch, params: TreeParams) -> Forest:
    """Grow whole trees."""
    if params.is_best_first(batch.weights.shape[1]):
        return _grow_best_first(data, targets, batch, params)
    level, finished = _roots(batch, targets), []
    for depth in count():
        is_split, parents, cuts = _try_splits(level, depth, data, targets, batch, params)
        ended = level[~is_split]
        moments = leaves.moments(ended, targets, params.criterion.formula)
        finished.append(_Finished(is_split, cuts.splits, ended.sums, moments))
        if not len(parents):
            break
        level = _children(parents, cuts.splits, data, targets, params)
    return _assemble(finished, targets, batch)


#: A node's turns from its root, 0 for left and 1 for right. These sort from left to right.
_Path = tuple[int, ...]


def _grow_best_first(
    data: BinnedRows, targets: Targets, batch: TreeBatch, params: TreeParams
) -> Forest:
    """In each round, every tree splits its leaf of the highest gain."""
    level = _roots(batch, targets)
    names: list[tuple[int, _Path]] = [(tree, ()) for tree in range(len(level))]  # of its nodes
    heaps: list[list[tuple[float, _Path, np.ndarray]]] = [[] for _ in names]
    ends, made = dict(zip(names, single_nodes(level), strict=True)), {}
    for _ in range(params.max_leaves - 1):
        depths = np.array([len(path) for _, path in names])
        is_split, _, cuts = _try_splits(level, depths, data, targets, batch, params)
        for index, (tree, path) in enumerate(compress(names, is_split)):
            heapq.heappush(heaps[tree], (-cuts.gain[index], path, cuts.splits[index]))
        bests = ((tree, *heapq.heappop(heap)) for tree, heap in enumerate(heaps) if heap)
        if not (chosen := {(tree, path): split for tree, _, path, split in bests}):
            break
        made.update(chosen)
        parents = joined([ends.pop(name) for name in chosen])
        level = _children(parents, np.array([*chosen.values()]), data, targets, params)
        names = [(tree, (*path, side)) for tree, path in chosen for side in (0, 1)]
        ends.update(zip(names, single_nodes(level), strict=True))

    finished = []
    for _, group in groupby(sorted([*made, *ends], key=_breadth_first), lambda name: len(name[1])):
        names = list(group)
        is_split = np.array([name in made for name in names])
        splits = np.array([made[name] for name in compress(names, is_split)], np.int32)
        nodes = [ends.pop(name) for name in compress(names, ~is_split)]
        ended = joined(nodes) if nodes else level[np.zeros(len(level), bool)]
        moments = leaves.moments(ended, targets, params.criterion.formula)
        finished.append(_Finished(is_split, splits.reshape(-1, SPLIT_WORDS), ended.sums, moments))
    return _assemble(finished, targets, batch)


def _breadth_first(name: tuple[int, _Path]) -> tuple[int, int, _Path]:
    return len(name[1]), *name


def _try_splits(
    level: Level,
    depth: int | np.ndarray,
    data: BinnedRows,
    targets: Targets,
    batch: TreeBatch,
    params: TreeParams,
) -> tuple[np.ndarray, Level, Cuts]:
    """Which nodes have a split that the parameters allow; those nodes; and their best splits."""
    is_split = (level.sums[ROWS] >= params.min_split_rows) & ~is_pure(level, targets)
    is_split &= depth < params.max_depth
    parents, search = level[is_split], sparse.search if data.is_sparse else _search
    cuts = search(parents, data, targets, batch.features, params)
    succeeded = cuts.gain >= params.min_gain * parents.root_weight
    is_split[is_split] = succeeded
    kept = Cuts(cuts.gain[succeeded], cuts.splits[succeeded], cuts.varies[succeeded])
    return is_split, parents[succeeded], kept


def _roots(batch: TreeBatch, targets: Targets) -> Level:
    n_trees = len(batch.keys)
    weights = np.broadcast_to(batch.weights, (n_trees, batch.weights.shape[1]))
    tree, row = np.nonzero(weights)
    entries = Entries(tree, row, weights[tree, row].astype(np.int64))
    sums = add_up(entries, targets, tree[:, None], n_trees)
    bounds = np.repeat([[-np.inf], [np.inf]], n_trees, axis=1)
    return Level(np.arange(n_trees), batch.keys, sums[WEIGHT].astype(float), bounds, sums, entries)


def _search(
    level: Level, data: BinnedRows, targets: Targets, allowed: np.ndarray, params: TreeParams
) -> Cuts:
    """Each node's best split."""
    subsets = features.draw_subsets(level, allowed, params.max_features)
    cuts = _best_of(level, subsets, data, targets, params)
    if params.max_features < allowed.shape[1] and not cuts.varies.all():
        stuck = level[~cuts.varies]
        stand_ins = features.first_varying(stuck, allowed, data.cells)
        retried = _best_of(stuck, stand_ins, data, targets, params)
        cuts.gain[~cuts.varies], cuts.splits[~cuts.varies] = retried.gain, retried.splits
    return cuts


def _best_of(
    level: Level, subsets: np.ndarray, data: BinnedRows, targets: Targets, params: TreeParams
) -> Cuts:
    """Each node's best split among its (nodes, k) features."""
    gain = np.full(subsets.shape, NO_SPLIT)
    splits = np.zeros((*subsets.shape, SPLIT_WORDS), np.int32)
    varies = np.zeros(len(level), bool)
    if len(level):
        sums_per_slot = len(level.entries.row) * len(level.sums)
        for slots in spans(subsets.shape[1], histogram.CELLS_PER_PASS // sums_per_slot):
            found = histogram.build(level, subsets[:, slots], data, targets)
            cuts = scan(found, level, data.bins, params)
            gain[:, slots] = cuts.gain.reshape(len(level), -1)
            splits[:, slots] = cuts.splits.reshape(len(level), -1, SPLIT_WORDS)
            varies |= cuts.varies.reshape(len(level), -1).any(axis=1)
    is_best = gain == gain.max(axis=1, keepdims=True)
    ranked = np.where(is_best, features.priorities(level.key, subsets), features.LAST_PRIORITY)
    winner = np.arange(len(level)), ranked.argmin(axis=1)
    return Cuts(gain[winner], splits[winner], varies)


def _children(
    parents: Level, splits: np.ndarray, data: BinnedRows, targets: Targets, params: TreeParams
) -> Level:
    """Send each entry to a child of its node."""
    entries, feature = parents.entries, features_of(splits)
    column = feature[entries.node]
    values = data.values_at(entries.row, column)
    child = 2 * entries.node + ~goes_left(splits[entries.node], values)
    entries = Entries(child, entries.row, entries.weight)
    sums = add_up(entries, targets, child[:, None], 2 * len(parents))

    # A monotonic split puts a wall between its children, midway between their means.
    bounds = np.repeat(parents.bounds, 2, axis=1)
    walled = np.flatnonzero(params.monotonic[feature])
    means = sums[-1] / sums[WEIGHT]
    wall = (means[2 * walled] + means[2 * walled + 1]) * 0.5
    rises = params.monotonic[feature[walled]] > 0
    bounds[0, 2 * walled + rises] = bounds[1, 2 * walled + ~rises] = wall

    keys = draw(parents.key[:, None], CHILD + np.arange(2, dtype=np.uint64)).ravel()
    return Level(parents.tree.repeat(2), keys, parents.root_weight.repeat(2), bounds, sums, entries)


def _assemble(levels: list[_Finished], targets: Targets, batch: TreeBatch) -> Forest:
    """Put splits in pre-order, and leaves from left to right."""
    sizes = np.zeros(0, np.int64)  # the number of splits in each node's subtree
    for level in reversed(levels):
        level.splits[:, LEFT_SIZE_WORD] = sizes[0::2]
        below, sizes = sizes, np.zeros(len(level.is_split), np.int64)
        sizes[level.is_split] = 1 + below[0::2] + below[1::2]

    offsets = offsets_of(sizes)
    n_leaves = offsets[-1] + len(sizes)
    weight_sums = slice(FIRST_CHANNEL, None) if targets.n_classes else slice(WEIGHT, WEIGHT + 1)
    forest = Forest(
        offsets,
        batch.weight_units,
        np.empty((offsets[-1], SPLIT_WORDS), np.int32),
        np.empty(n_leaves, np.int32),
        np.empty((n_leaves, sum(targets.n_classes) or 1), batch.weights.dtype),
        np.empty((n_leaves, levels[0].leaf_moments.shape[1])),
    )
    split, leaf = offsets[:-1], forest.leaf_offsets[:-1]  # the first of each in a node's subtree
    for level in levels:
        ended = leaf[~level.is_split]
        forest.leaf_rows[ended] = level.leaf_sums[ROWS]
        forest.leaf_weights[ended] = level.leaf_sums[weight_sums].T
        forest.leaf_moments[ended] = level.leaf_moments
        split, leaf = split[level.is_split], leaf[level.is_split]
        forest.splits[split] = level.splits
        skipped = 1 + level.splits[:, LEFT_SIZE_WORD]
        split = np.column_stack([split + 1, split + skipped]).ravel()
        leaf = np.column_stack([leaf, leaf + skipped]).ravel()
    return forest
