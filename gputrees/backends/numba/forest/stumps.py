"""SAMME on stumps: a round reweights each block of rows, and adds it to the next histograms."""

from typing import NamedTuple

import numpy as np

from gputrees.arithmetic import reweighting
from gputrees.arithmetic.criteria import NO_SPLIT
from gputrees.arithmetic.elementary import select
from gputrees.backends.numba.compiler import kernel
from gputrees.backends.numba.forest import features, histogram, leaves
from gputrees.backends.numba.forest.grow import SHARED_ROWS, Grower
from gputrees.backends.numba.forest.search import best_cut
from gputrees.backends.numba.forest.state import (
    ENTRY_ROW,
    ENTRY_SIZE,
    ENTRY_TARGET,
    ENTRY_WEIGHT,
    FIRST_CHANNEL,
    WEIGHT,
    Cut,
    Node,
    Problem,
    Scratch,
    Tree,
)
from gputrees.backends.numba.forest.subtree import goes_left, write_split
from gputrees.backends.numba.memory import advance, pointers
from gputrees.model.forest import SPLIT_WORDS, Forest, offsets_of

_BLOCK_ROWS = 512  # rows that stay in cache between their reweighting and their histograms
_ALL_LEFT = Cut(NO_SPLIT, 0, 2**16, True, np.inf, np.uint64(2**64 - 1))  # a stump with no split


class _Update(NamedTuple):
    """How one stump changes the weights."""

    cut: Cut
    left_label: int  # as a sum number, like an entry's target
    right_label: int
    missed_factor: float
    hit_factor: float


def boost(grower: Grower, learning_rate: float) -> tuple[Forest, np.ndarray]:
    """See `BoostsStumps.boost_stumps`."""
    problem, batch, threads = grower.problem, grower.batch, grower.threads
    tree, _ = grower.init_root(0)
    chunks = threads.chunks(tree.n_entries, SHARED_ROWS // 2)
    scratches = [grower.scratch(problem.params.max_features) for _ in chunks]

    def sweep(update: _Update, fill: bool) -> int:
        """Apply an update, and put the sums in the first scratch. Counts the rows on the left."""
        jobs = [(own, rows.start, rows.stop) for own, rows in zip(scratches, chunks, strict=True)]
        n_left = sum(threads.map(lambda job: _sweep(problem, tree, *job, update, fill), jobs))
        for other in scratches[1:]:
            scratches[0].table[:] += other.table
            scratches[0].totals[:] += other.totals
        return n_left

    sweep(_Update(_ALL_LEFT, 0, 0, 0.0, 0.0), True)
    n_classes = problem.n_sums - FIRST_CHANNEL
    splits, leaf_rows, leaf_weights, sums = [], [], [], []
    for number, key in enumerate(batch.keys, start=1):
        split, weights = np.empty((1, SPLIT_WORDS), np.int32), np.empty((2, n_classes), np.int64)
        cut = Cut(*_choose(problem, tree, scratches[0], key, split, weights))
        cut = cut._replace(categories=np.uint64(cut.categories))
        hit = int(weights.max(axis=1).sum())
        sums.append((int(weights.sum()) - hit, hit))

        missed_weight, hit_weight = map(float, sums[-1])
        goes_on = missed_weight > 0 and reweighting.beats_chance(
            missed_weight, hit_weight, n_classes
        )
        factors = (1.0, 1.0)
        if goes_on:
            vote = reweighting.samme_vote(missed_weight, hit_weight, n_classes, learning_rate)
            factors = reweighting.samme_factors(missed_weight, hit_weight, vote)
        labels = (FIRST_CHANNEL + weights.argmax(axis=1)).tolist()
        n_left = sweep(_Update(cut, *labels, *map(float, factors)), number < len(batch.keys))

        n_splits = int(cut.gain != NO_SPLIT)
        splits.append(split[:n_splits])
        leaf_rows.append([n_left, tree.n_entries - n_left][: n_splits + 1])
        leaf_weights.append(weights[: n_splits + 1])
        if not goes_on:
            break

    entries = tree.entries.reshape(-1, ENTRY_SIZE)[: tree.n_entries]
    batch.weights[0, entries[:, ENTRY_ROW]] = entries[:, ENTRY_WEIGHT]
    rows = np.concatenate(leaf_rows, dtype=np.int32)
    offsets = offsets_of(np.array([len(split) for split in splits]))
    arrays = np.concatenate(splits), rows, np.concatenate(leaf_weights), np.empty((len(rows), 0))
    return Forest(offsets, batch.weight_units[: len(sums)], *arrays), np.array(sums)


@kernel
def _sweep(
    arrays: Problem, rows: Tree, own: Scratch, begin: int, end: int, update: _Update, fill: bool
) -> int:
    """Reweight some entries, unless the factors are zero, and add them up afresh."""
    problem, tree, scratch, cut = pointers(arrays), pointers(rows), pointers(own), update.cut
    own.table.fill(0)
    own.totals.fill(0)
    features.draw_subset(problem, tree, np.uint64(0), scratch)
    column = advance(problem.cells, cut.feature)
    n_left = 0
    for start in range(begin, end, _BLOCK_ROWS):
        block, size = advance(tree.entries, start * ENTRY_SIZE), min(_BLOCK_ROWS, end - start)
        for index in range(size if update.missed_factor else 0):
            entry = advance(block, index * ENTRY_SIZE)
            is_left = goes_left(problem, cut, column[entry[ENTRY_ROW] * problem.n_features])
            label = update.right_label + is_left * (update.left_label - update.right_label)
            factor = select(label == entry[ENTRY_TARGET], update.hit_factor, update.missed_factor)
            entry[ENTRY_WEIGHT] = int(reweighting.rescaled(entry[ENTRY_WEIGHT], factor))
            n_left += is_left
        if fill:
            histogram.add_totals(problem, block, size, scratch.totals)
            histogram.add_to_histograms(
                problem, block, size, scratch.drawn, tree.n_allowed, scratch
            )
    return n_left


@kernel
def _choose(
    arrays: Problem,
    rows: Tree,
    own: Scratch,
    key: np.uint64,
    split: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, int, int, bool, float, np.uint64]:
    """The filled histograms' stump, as a `Cut`. It writes the split, and each side's weights."""
    problem, scratch, params = pointers(arrays), pointers(own), arrays.params
    n_channels, n_added = histogram.list_present(problem, scratch)
    weight = float(scratch.totals[WEIGHT])
    entries, allowed = pointers(rows.entries), pointers(rows.allowed)
    limits = params.min_leaf_weight * weight, params.min_gain * weight
    tree = Tree(entries, rows.n_entries, allowed, rows.n_allowed, None, *limits)
    node = Node(entries, tree.n_entries, key, -np.inf, np.inf, n_channels, n_added)

    cut = _ALL_LEFT
    if node.n_rows >= params.min_split_rows and not leaves.is_pure(problem, node):
        own.left_sums.fill(0)
        best = best_cut(problem, tree, node, scratch, True)
        cut = best if best.gain >= tree.min_gain else cut
    write_split(problem, cut, pointers(split))
    for channel in range(weights.shape[1]):
        total = scratch.totals[FIRST_CHANNEL + channel]
        left = total if cut.gain == NO_SPLIT else scratch.left_sums[FIRST_CHANNEL + channel]
        weights[0, channel], weights[1, channel] = left, total - left
    return cut[:]
