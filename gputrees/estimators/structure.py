"""Methods that show where rows go in fitted trees."""

from typing import Any

import numpy as np
from scipy import sparse

from gputrees.arrays import Array, to_host
from gputrees.builder.predict import find_leaves, map_rows, placed_forest
from gputrees.estimators.base import Estimator
from gputrees.model.nodes import NO_NODE, Nodes


class TreeStructure(Estimator):
    """What single trees and forests show of themselves."""

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the fall in impurity, averaged over the trees."""
        model = self._fitted_model()
        return model.cached("importances", model.importances).copy()

    def _leaf_nodes(self, X: Any) -> Array:
        """int64 (rows, trees): the node number of each row's leaf in each tree."""
        backend, table = self._read(X)
        model, forest = self._model, placed_forest(backend, self._model)
        numbers = model.cached(
            ("leaf nodes", backend.name), lambda: backend.asarray(model.leaf_node_numbers())
        )
        row_bytes = numbers.itemsize * model.n_trees
        return map_rows(
            backend, table, lambda x: numbers[find_leaves(backend, forest, x)], row_bytes
        )

    def _paths(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """A (rows, nodes) indicator of the nodes that each row passes, and each tree's first."""
        leaves = to_host(self._leaf_nodes(X))
        nodes = Nodes(self._model.forest, self._model.task)
        node = (leaves + nodes.offsets[:-1]).ravel()
        ends = np.cumsum(nodes.depth[node] + 1)
        visited, place = np.empty(ends[-1], np.int64), ends - 1
        while len(node):
            visited[place] = node
            climbing = nodes.parent[node] != NO_NODE
            node, place = nodes.parent[node[climbing]], place[climbing] - 1
        row_starts = np.concatenate([[0], ends.reshape(leaves.shape)[:, -1]])
        shape = len(leaves), len(nodes)
        return sparse.csr_matrix((np.ones_like(visited), visited, row_starts), shape), nodes.offsets
