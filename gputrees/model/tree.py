"""One tree in the arrays of scikit-learn's `tree_`."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from gputrees.model.forest import (
    CATEGORICAL,
    MISSING_LEFT,
    Forest,
    categories_of,
    goes_left,
    has_flag,
    has_set,
    sets_of,
    thresholds_of,
)
from gputrees.model.nodes import NO_NODE, Nodes

UNDEFINED = -2  # scikit-learn's feature and threshold at a leaf


class Tree:
    """Per-node arrays, with nodes in pre-order. They are copies: changing them changes no model.

    Beside scikit-learn's arrays, `is_categorical` marks the subset splits. Their `threshold` is
    NaN, and bit c of `left_categories` is set where category code c goes left. That array is
    uint64, or holds Python's integers if the tree splits a column of over 64 categories into sets.
    """

    def __init__(self, nodes: Nodes) -> None:
        task, splits = nodes.task, nodes.forest.splits
        is_split = nodes.right != NO_NODE

        def at_splits(values: np.ndarray, at_leaves: float = 0) -> np.ndarray:
            spread = np.full(len(nodes), at_leaves, values.dtype)
            spread[is_split] = values
            return spread

        self.node_count = self.capacity = len(nodes)
        self.n_leaves = len(nodes.leaf_nodes)
        self.max_depth = len(nodes.levels)
        self.n_features = len(task.monotonic)
        self.n_outputs = task.n_outputs
        self.n_classes = np.array(task.n_classes or (1,) * task.n_outputs, np.intp)
        self.max_n_classes = int(self.n_classes.max())

        is_subset = has_flag(splits, CATEGORICAL) | has_set(splits)
        self.children_left = at_splits(nodes.split_nodes + 1, NO_NODE)
        self.children_right = nodes.right.copy()
        self.feature = np.where(is_split, nodes.feature, UNDEFINED)
        self.threshold = at_splits(np.where(is_subset, np.nan, thresholds_of(splits)), UNDEFINED)
        self.missing_go_to_left = at_splits(has_flag(splits, MISSING_LEFT).astype(np.uint8))
        self.is_categorical = at_splits(is_subset)
        self.left_categories = at_splits(_left_categories(nodes.forest))

        self.impurity = nodes.impurity.copy()
        self.n_node_samples = nodes.rows.copy()
        self.weighted_n_node_samples = nodes.weight.copy()
        self.value = np.zeros((len(nodes), self.n_outputs, self.max_n_classes))
        is_real = np.arange(self.max_n_classes) < self.n_classes[:, None]
        self.value[:, is_real] = nodes.values
        self._nodes = nodes

    def apply(self, X: Any) -> np.ndarray:
        """The number of each row's leaf. `X` is a matrix of numbers and category codes."""
        X = check_array(X, "csr", ensure_all_finite=False)
        if X.shape[1] != self.n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the tree has {self.n_features}.")
        nodes, reached = self._nodes, np.zeros(X.shape[0], np.int64)
        while len(row := np.flatnonzero(nodes.right[reached] != NO_NODE)):
            node = reached[row]
            splits = nodes.forest.splits[nodes.split_nodes.searchsorted(node)]
            values = np.asarray(X[row, nodes.feature[node]], np.float64).ravel()
            is_left = goes_left(splits, values, nodes.forest.sets)
            reached[row] = np.where(is_left, node + 1, nodes.right[node])
        return reached

    def predict(self, X: Any) -> np.ndarray:
        """The `value` of each row's leaf, without the axis of outputs if there is only one."""
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """A sparse (rows, nodes) indicator of the nodes that each row passes through."""
        return self._nodes.paths_to(self.apply(X)[:, None])

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        """Each feature's fall in impurity, as a share of the total if `normalize` is set."""
        nodes, splits = self._nodes, self._nodes.split_nodes
        gains = np.bincount(nodes.feature[splits], nodes.gain[splits], self.n_features)
        return gains / (gains.sum() if normalize and gains.any() else nodes.weight[0])

    def compute_node_depths(self) -> np.ndarray:
        """Each node's depth, counting the root as one."""
        return self._nodes.depth + 1


def _left_categories(forest: Forest) -> np.ndarray:
    """Each split's mask. A negative one, whose high bits are all set, sends most codes left."""
    masks = categories_of(forest.splits) * has_flag(forest.splits, CATEGORICAL)
    if not (sets := sets_of(forest)):
        return masks
    masks, missing_left = masks.astype(object), has_flag(forest.splits, MISSING_LEFT)
    for split, codes in sets.items():
        octets = np.packbits(np.bincount(codes), bitorder="little")
        listed = int.from_bytes(octets.tobytes(), "little")
        masks[split] = ~listed if missing_left[split] else listed
    return masks
