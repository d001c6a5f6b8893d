"""One tree in the arrays of scikit-learn's `tree_`."""

import numpy as np

from gputrees.model.forest import CATEGORICAL, MISSING_LEFT, categories_of, has_flag, thresholds_of
from gputrees.model.nodes import NO_NODE, Nodes

UNDEFINED = -2  # scikit-learn's feature and threshold at a leaf


class Tree:
    """Per-node arrays, with nodes in pre-order. They are copies: changing them changes no model.

    Beside scikit-learn's arrays, `is_categorical` marks the subset splits. Their `threshold` is
    NaN, and bit c of `left_categories` is set where category code c goes left.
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

        is_subset = has_flag(splits, CATEGORICAL)
        self.children_left = at_splits(nodes.split_nodes + 1, NO_NODE)
        self.children_right = nodes.right.copy()
        self.feature = np.where(is_split, nodes.feature, UNDEFINED)
        self.threshold = at_splits(np.where(is_subset, np.nan, thresholds_of(splits)), UNDEFINED)
        self.missing_go_to_left = at_splits(has_flag(splits, MISSING_LEFT).astype(np.uint8))
        self.is_categorical = at_splits(is_subset)
        self.left_categories = at_splits(categories_of(splits) * is_subset)

        self.impurity = nodes.impurity.copy()
        self.n_node_samples = nodes.rows.copy()
        self.weighted_n_node_samples = nodes.weight.copy()
        self.value = np.zeros((len(nodes), self.n_outputs, self.max_n_classes))
        is_real = np.arange(self.max_n_classes) < self.n_classes[:, None]
        self.value[:, is_real] = nodes.values
