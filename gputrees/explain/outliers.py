"""Breiman's outlier measure: how far a row is, in proximity, from the others of its class."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.special import ndtri

from gputrees.arrays import Array, on_device, to_host
from gputrees.backends.protocol import Backend
from gputrees.data import labels
from gputrees.data.table import Table
from gputrees.explain.leaves import count_meetings, meetings_by_block, memberships
from gputrees.model.record import Model
from gputrees.prediction.leaves import leaf_matrix
from gputrees.prediction.predict import predict

#: Grouping a row by its leaves in two trees takes about as long as listing this many meetings.
MEETINGS_PER_TREE_PAIR = 4
_COUNTERS_PER_ROW = 16  # with more possible groups than this, sorting beats counting
_NORMAL_MAD = ndtri(0.75)  # a normal sample's median absolute deviation, in standard deviations


def outlier_scores(backend: Backend, model: Model, table: Table, y: Any) -> np.ndarray:
    """float64 (rows,): 1 / Σ proximity² to the rest of the row's group, standardised within it.

    The groups are the classes of `y`, or the predicted ones. A regressor has just one.
    """
    classes = np.zeros((len(table), 1), np.int64)
    if model.classes and y is None:
        classes = to_host(predict(backend, model, table, "encoded"))
    elif model.classes:
        classes = labels.number_classes(labels.read_target(y, len(table), "outlier_scores"))[1]
    groups = np.unique(classes, axis=0, return_inverse=True)[1]
    leaves = leaf_matrix(backend, model.trees, table)
    measures = np.empty(len(leaves))
    for rows in np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1]):
        # A row that meets no other counts as meeting one once, which keeps its score finite.
        measures[rows] = _standardised(1 / np.maximum(squared_meetings(backend, leaves[rows]), 1))
    return measures


def squared_meetings(backend: Backend, leaves: np.ndarray) -> np.ndarray:
    """int64 (rows,): the sum, over the other rows, of the squared number of shared leaves."""
    n_rows, n_trees = leaves.shape
    members = memberships(leaves)
    n_pairs = n_trees * (n_trees + 1) // 2
    if count_meetings(members).mean() > MEETINGS_PER_TREE_PAIR * n_pairs:
        return _squares_by_tree_pairs(backend, leaves) - n_trees**2
    blocks = meetings_by_block(members, np.arange(n_rows))
    squares = [counts.power(2, np.int64).sum(axis=1) for _, counts in blocks]
    return np.concatenate(squares) - n_trees**2


def _squares_by_tree_pairs(backend: Backend, leaves: np.ndarray) -> np.ndarray:
    """The same sums, with the row itself, in time that does not depend on the leaves' sizes.

    The square of a count of trees is a count of ordered pairs of trees. So each pair adds the
    number of rows that share the row's leaf in both.
    """
    by_tree = backend.asarray(np.ascontiguousarray(leaves.T))
    n_leaves = (leaves.max(axis=0) + 1).tolist()
    total = backend.xp.zeros(len(leaves), np.int64)
    for first, second in combinations_with_replacement(range(len(n_leaves)), 2):
        group = by_tree[first].astype(np.int64) * n_leaves[second] + by_tree[second]
        sizes = _group_sizes(backend, group, n_leaves[first] * n_leaves[second])
        total += sizes if first == second else 2 * sizes
    return to_host(total)


def _group_sizes(backend: Backend, group: Array, n_groups: int) -> Array:
    """For each row, how many rows have its group number."""
    if n_groups > _COUNTERS_PER_ROW * len(group):
        group = backend.xp.unique(group, return_inverse=True)[1]
    # Without weights CuPy counts by CUB, which can exhaust or overrun memory with many bins.
    ones = backend.xp.ones(len(group)) if on_device(group) else None
    return backend.xp.bincount(group, ones)[group].astype(np.int64, copy=False)


def _standardised(raw: np.ndarray) -> np.ndarray:
    """Distance from the median in robust standard deviations, as in R's randomForest."""
    deviation = raw - np.median(raw)
    spread = np.median(abs(deviation)) / _NORMAL_MAD or abs(deviation).mean()
    return deviation / spread if spread else deviation
