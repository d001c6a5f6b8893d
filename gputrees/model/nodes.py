"""A forest with its links spelled out and statistics at every node, for reading and pruning.

Nodes are numbered in pre-order, tree after tree, so a split's left child is the next node.
Everything is derived from the leaves, by elementwise steps in a fixed order.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from gputrees.arithmetic import criteria
from gputrees.model.forest import LEFT_SIZE_WORD, Forest, features_of, offsets_of
from gputrees.model.task import Task

NO_NODE = -1


class Nodes:
    """Per-node arrays of a forest that is on the host. Statistics are computed on first use."""

    def __init__(self, forest: Forest, task: Task) -> None:
        self.forest, self.task = forest, task
        self._criterion = criteria.CRITERIA[task.criterion]
        #: (trees + 1,): each tree's root, and then the number of nodes.
        self.offsets = forest.split_offsets + forest.leaf_offsets
        #: Each node's right child, or `NO_NODE`.
        self.right = np.full(self.offsets[-1], NO_NODE)
        #: The splits at each depth.
        self.levels: list[np.ndarray] = []

        node, split = self.offsets[:-1], forest.split_offsets[:-1]
        size = np.diff(forest.split_offsets)
        while size.any():
            node, split, size = node[size > 0], split[size > 0], size[size > 0]
            left_size = forest.splits[split, LEFT_SIZE_WORD].astype(np.int64)
            self.right[node] = node + 2 + 2 * left_size
            self.levels.append(node)
            node = np.column_stack([node + 1, self.right[node]]).ravel()
            split = np.column_stack([split + 1, split + 1 + left_size]).ravel()
            size = np.column_stack([left_size, size - 1 - left_size]).ravel()
        #: The node of each of the forest's splits, and of each of its leaves.
        self.split_nodes = np.flatnonzero(self.right != NO_NODE)
        self.leaf_nodes = np.flatnonzero(self.right == NO_NODE)

    def __len__(self) -> int:
        return len(self.right)

    def add_up(
        self, at_leaves: np.ndarray | float, at_splits: np.ndarray | float = 0
    ) -> np.ndarray:
        """For each node, the sum over its subtree of values given for the leaves and splits."""
        totals = np.empty(
            (len(self), *np.shape(at_leaves)[1:]), np.result_type(at_leaves, np.int64)
        )
        totals[self.leaf_nodes], totals[self.split_nodes] = at_leaves, at_splits
        for node in reversed(self.levels):
            totals[node] += totals[node + 1] + totals[self.right[node]]
        return totals

    @cached_property
    def tree(self) -> np.ndarray:
        """The tree that each node is in."""
        return np.repeat(np.arange(self.forest.n_trees), np.diff(self.offsets))

    @cached_property
    def parent(self) -> np.ndarray:
        """Each node's parent, or `NO_NODE`."""
        parent = np.full(len(self), NO_NODE)
        parent[self.split_nodes + 1] = parent[self.right[self.split_nodes]] = self.split_nodes
        return parent

    @cached_property
    def depth(self) -> np.ndarray:
        """How many splits lie above each node."""
        depth = np.zeros(len(self), np.int64)
        for level, node in enumerate(self.levels, start=1):
            depth[node + 1] = depth[self.right[node]] = level
        return depth

    @cached_property
    def feature(self) -> np.ndarray:
        """The column that each node tests, or −1."""
        feature = np.full(len(self), -1)
        feature[self.split_nodes] = features_of(self.forest.splits)
        return feature

    @cached_property
    def rows(self) -> np.ndarray:
        """The distinct training rows in each node."""
        return self.add_up(self.forest.leaf_rows)

    @cached_property
    def integer_weights(self) -> np.ndarray:
        """`Forest.leaf_weights`, for every node."""
        return self.add_up(self.forest.leaf_weights)

    @cached_property
    def weight(self) -> np.ndarray:
        """The training weight in each node."""
        return self._integer_weight * self.forest.weight_units[self.tree]

    @cached_property
    def means(self) -> np.ndarray:
        """(nodes, channels): each class's share of the weight, or each output's mean."""
        if self.task.n_classes:
            return self.integer_weights / self._integer_weight[:, None]
        means = np.empty((len(self), self.task.n_outputs))
        means[self.leaf_nodes] = self.forest.leaf_moments[:, :-1]
        for node in reversed(self.levels):
            right = self.right[node]
            share = self._integer_weight[right] / self._integer_weight[node]
            means[node] = means[node + 1] + (means[right] - means[node + 1]) * share[:, None]
        return means

    @cached_property
    def values(self) -> np.ndarray:
        """What each node predicts: its `means`, held within the bounds that monotonicity sets."""
        if not self.task.monotonic.any():
            return self.means
        mean = self.means[:, -1]
        low, high = np.full(len(self), -np.inf), np.full(len(self), np.inf)
        for node in self.levels:
            left, right = node + 1, self.right[node]
            direction = self.task.monotonic[self.feature[node]]
            wall = np.clip((mean[left] + mean[right]) * 0.5, low[node], high[node])
            for child, side in ((left, -1), (right, 1)):
                low[child] = np.where(direction == side, wall, low[node])
                high[child] = np.where(direction == -side, wall, high[node])
        held = np.clip(mean, low, high)
        return np.column_stack([1 - held, held]) if self.means.shape[1] == 2 else held[:, None]

    @cached_property
    def gain(self) -> np.ndarray:
        """How far each split lowers weight × impurity; zero at leaves."""
        node = self.split_nodes
        left, right = node + 1, self.right[node]
        total = self._integer_weight.astype(float)
        left_weight, right_weight, weight = total[left], total[right], total[node]
        sums = self.integer_weights if self.task.n_classes else self.means * total[:, None]
        weights, terms = (left_weight, right_weight, weight), np.zeros(len(node))
        for channel in sums.T:
            with np.errstate(invalid="ignore"):  # a channel that is zero adds zero
                sides = channel[left], channel[right], channel[node]
                terms += criteria.channel_term(self._criterion.formula, *sides, *weights)
        gain = criteria.split_gain(self._criterion.formula, terms, *weights)
        gains = np.zeros(len(self))
        gains[node] = np.maximum(gain, 0.0) / self._impurity_divisor
        return gains * self.forest.weight_units[self.tree]

    @cached_property
    def impurity(self) -> np.ndarray:
        """Gini impurity, entropy in bits, variance or half the Poisson deviance, per output."""
        if not self.task.n_classes:
            losses = self.forest.leaf_moments[:, -1] * self.weight[self.leaf_nodes]
            return self.add_up(losses, self.gain[self.split_nodes]) / self.weight
        impurity = np.zeros(len(self))
        for share in self.means.T:
            impurity += criteria.class_impurity(self._criterion.formula, share)
        return impurity / self._impurity_divisor

    @cached_property
    def root_weight(self) -> np.ndarray:
        """The weight of the root above each node."""
        return self.weight[self.offsets[self.tree]]

    def paths_to(self, leaves: np.ndarray) -> sparse.csr_matrix:
        """A (rows, nodes) indicator of the paths to (rows, trees) nodes, numbered within trees."""
        node = (leaves + self.offsets[:-1]).ravel()
        ends = np.cumsum(self.depth[node] + 1)
        visited, place = np.empty(ends[-1], np.int64), ends - 1
        while len(node):
            visited[place] = node
            climbing = self.parent[node] != NO_NODE
            node, place = self.parent[node[climbing]], place[climbing] - 1
        row_starts = np.concatenate([[0], ends.reshape(leaves.shape)[:, -1]])
        shape = len(leaves), len(self)
        return sparse.csr_matrix((np.ones_like(visited), visited, row_starts), shape)

    def keep_splits(self, wanted: np.ndarray) -> Forest:
        """The forest in which each topmost node that is not `wanted` becomes a leaf."""
        is_reached = self.parent == NO_NODE
        for node in self.levels:
            is_reached[node + 1] = is_reached[self.right[node]] = is_reached[node] & wanted[node]
        is_split = is_reached & wanted & (self.right != NO_NODE)
        is_leaf = is_reached & ~is_split

        sizes = self.add_up(0, is_split[self.split_nodes])
        splits = self.forest.splits[is_split[self.split_nodes]]
        splits[:, LEFT_SIZE_WORD] = sizes[np.flatnonzero(is_split) + 1]
        moments = np.empty((is_leaf.sum(), 0))
        if not self.task.n_classes:
            moments = np.column_stack([self.means[is_leaf], self.impurity[is_leaf]])
        return Forest(
            offsets_of(sizes[self.offsets[:-1]]),
            self.forest.weight_units,
            splits,
            self.rows[is_leaf].astype(np.int32),
            self.integer_weights[is_leaf].astype(self.forest.leaf_weights.dtype),
            moments,
            self.forest.sets,
        )

    @cached_property
    def _integer_weight(self) -> np.ndarray:
        return self.integer_weights[:, : (self.task.n_classes or (1,))[0]].sum(axis=1)

    @property
    def _impurity_divisor(self) -> float:
        return self.task.n_outputs * self._criterion.impurity_unit
