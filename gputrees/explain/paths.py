"""Where rows go in fitted trees, by the node numbers of `tree_`."""

import numpy as np
from scipy import sparse

from gputrees.arrays import Array, to_host
from gputrees.backends.protocol import Backend
from gputrees.data.table import Table
from gputrees.model.nodes import Nodes
from gputrees.model.record import Model
from gputrees.prediction.blocks import map_rows
from gputrees.prediction.leaves import find_leaves, placed_forest


def leaf_nodes(backend: Backend, model: Model, table: Table) -> Array:
    """int64 (rows, trees): the node number of each row's leaf in each tree."""
    trees, forest = model.trees, placed_forest(backend, model.trees)
    numbers = trees.cached(
        ("leaf nodes", backend.place), lambda: backend.persist(trees.leaf_node_numbers())
    )
    row_bytes = numbers.itemsize * trees.n_trees
    return map_rows(backend, table, lambda x: numbers[find_leaves(backend, forest, x)], row_bytes)


def decision_paths(
    backend: Backend, model: Model, table: Table
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """A (rows, nodes) indicator of the nodes that each row passes, and each tree's first."""
    leaves = to_host(leaf_nodes(backend, model, table))
    nodes = Nodes(model.trees.forest, model.trees.task)
    return nodes.paths_to(leaves), nodes.offsets
