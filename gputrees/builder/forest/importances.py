"""Impurity-based feature importances, worked out where the forest is.

A subtree's leaves are a run, so its totals are differences of running sums. Every sum is of
integers, so that neither the backend nor the order of the work changes a bit of the result.
"""

from collections.abc import Iterator

import numpy as np

from gputrees.arithmetic import criteria
from gputrees.arrays import Array, spans, to_host
from gputrees.backends.protocol import Backend
from gputrees.model.forest import Forest, features_of
from gputrees.model.task import Task
from gputrees.model.trees import Trees

_WHOLE = 2.0**61  # in fixed point; what rounding adds to a sum of parts cannot overflow
_LEAF_BYTES = 256  # about what the temporary arrays take for each leaf of a run


def feature_importances(
    backend: Backend, trees: Trees, tree_weights: np.ndarray | None = None
) -> np.ndarray:
    """Each feature's share of the gain, averaged over trees; all zero if there is no gain."""
    forest, n_features = trees.grown, len(trees.task.monotonic)
    weights = np.ones(trees.n_trees) if tree_weights is None else tree_weights
    tree_parts = weights / (weights.sum() or 1.0) * _WHOLE

    def credit(run: slice) -> Array:
        return _credit(backend, forest[run].placed(backend.asarray), trees.task, tree_parts[run])

    run_trees = backend.block_bytes // _LEAF_BYTES * trees.n_trees // len(forest.leaf_rows)
    runs = [run for run in spans(trees.n_trees, run_trees) if len(forest[run].splits)]
    total = to_host(sum(backend.map(credit, runs), backend.xp.zeros(n_features, np.uint64)))
    return total / max(int(total.sum()), 1)


def _credit(backend: Backend, forest: Forest, task: Task, tree_parts: np.ndarray) -> Array:
    """uint64 (features,): each tree's part, shared out among its splits' features by gain."""
    xp, offsets = backend.xp, backend.asarray(forest.split_offsets)
    tree, gain = _tree_numbers(backend, forest.split_offsets), _gains(backend, forest, task)
    gain = gain / _greatest(backend, gain, tree, forest.n_trees)[tree]
    units = backend.asarray(_WHOLE / np.maximum(np.diff(forest.split_offsets), 1))
    before = _running_sums(backend, xp.rint(gain * units[tree]))
    tree_gains = xp.maximum((before[offsets[1:]] - before[offsets[:-1]]) / units, 1.0)
    parts = xp.rint(gain * (backend.asarray(tree_parts) / tree_gains)[tree]).astype(np.uint64)
    total = xp.zeros(len(task.monotonic), np.uint64)
    xp.add.at(total, features_of(forest.splits), parts)
    return total


def _gains(backend: Backend, forest: Forest, task: Task) -> Array:
    """How far each split lowers weight × impurity, in a unit of its tree's own."""
    first, middle, end = backend.leaf_spans(forest)

    def sides(at_leaves: Array) -> tuple[Array, ...]:
        before = _running_sums(backend, at_leaves)
        at_middle = before[middle]
        left, right = at_middle - before[first], before[end] - at_middle
        return tuple(side.astype(np.float64) for side in (left, right, left + right))

    formula = criteria.CRITERIA[task.criterion].formula
    first_output = forest.leaf_weights[:, : (task.n_classes or (1,))[0]]
    leaf_weights = np.einsum("ij->i", first_output).astype(np.int64)
    weights, terms = sides(leaf_weights), 0.0
    with np.errstate(invalid="ignore", divide="ignore"):  # a channel that is zero adds zero
        for channel in _channels(backend, forest, task, leaf_weights):
            terms = terms + criteria.channel_term(formula, *sides(channel), *weights)
        gain = criteria.split_gain(formula, terms, *weights)
    return backend.xp.where(gain > 0, gain, 0.0)


def _channels(backend: Backend, forest: Forest, task: Task, weights: Array) -> Iterator[Array]:
    """The leaves' weights in each class or, in fixed point, their sums of each output."""
    if task.n_classes:
        yield from forest.leaf_weights.T
        return
    xp, offsets = backend.xp, backend.asarray(forest.leaf_offsets)
    tree = _tree_numbers(backend, forest.leaf_offsets)
    means = forest.leaf_moments[:, :-1]
    if not criteria.CRITERIA[task.criterion].needs_positive:  # halves cannot overflow
        means = means * 0.5 - (means[offsets[:-1]] * 0.5)[tree]
    reach = _greatest(backend, xp.abs(means).max(axis=1), tree, forest.n_trees)[tree]
    before = _running_sums(backend, weights)
    parts = weights * (_WHOLE / xp.maximum(before[offsets[1:]] - before[offsets[:-1]], 1))[tree]
    for output in means.T:
        yield xp.rint(output / reach * parts)


def _tree_numbers(backend: Backend, offsets: np.ndarray) -> Array:
    """The tree of each split or leaf, from where each tree's start."""
    xp = backend.xp
    return xp.searchsorted(backend.asarray(offsets[1:]), xp.arange(int(offsets[-1])), side="right")


def _greatest(backend: Backend, sizes: Array, tree: Array, n_trees: int) -> Array:
    """Each tree's greatest size, or one where that is zero."""
    greatest = backend.xp.zeros(n_trees)
    # Sizes sort as their bits do, and CuPy's maximum of float64 would round them to float32.
    backend.xp.maximum.at(greatest.view(np.int64), tree, sizes.view(np.int64))
    return backend.xp.where(greatest > 0, greatest, 1.0)


def _running_sums(backend: Backend, wholes: Array) -> Array:
    """int64: zero, then the sum through each item. It may wrap, but differences in a tree hold."""
    sums = backend.xp.zeros(len(wholes) + 1, np.int64)
    sums[1:] = wholes
    return backend.xp.cumsum(sums.view(np.uint64)).view(np.int64)
