"""Exact SHAP values of a sum of trees, with training weights standing in for unknown features."""

from collections.abc import Iterator

import numpy as np

from gputrees.arrays import Array
from gputrees.backends.protocol import Backend
from gputrees.builder.predict import map_rows
from gputrees.data.table import Table
from gputrees.model.branches import Branches
from gputrees.model.nodes import Nodes
from gputrees.model.trees import Trees


def expected_value(model: Trees, leaf_values: np.ndarray) -> np.ndarray:
    """float64 (width,): the sum over the trees of each one's mean leaf value."""
    return np.concatenate([means for _, _, means in _runs(model, leaf_values)]).sum(axis=0)


def branches_by_run(backend: Backend, model: Trees, leaf_values: np.ndarray) -> list[Branches]:
    """The trees in the backend's memory, ready for `shap_values`."""
    # Shapley values ignore a constant, and taking it out keeps a large one from costing digits.
    return [
        Branches.of(nodes, values - means[nodes.tree[nodes.leaf_nodes]]).placed(backend.asarray)
        for nodes, values, means in _runs(model, leaf_values)
    ]


def shap_values(backend: Backend, runs: list[Branches], table: Table) -> Array:
    """float64 (rows, features, width), where the table is: on the host or the device."""
    row_bytes = len(table.schema) * runs[0].width * np.dtype(np.float64).itemsize
    return map_rows(
        backend, table, lambda block: sum(backend.shap(run, block) for run in runs), row_bytes
    )


def _runs(model: Trees, leaf_values: np.ndarray) -> Iterator[tuple[Nodes, np.ndarray, np.ndarray]]:
    """Runs of trees, with their leaves' values and each tree's mean of them by training weight."""
    first_leaves = model.grown.leaf_offsets
    for trees, nodes in model.nodes_by_run():
        values = leaf_values[first_leaves[trees.start] : first_leaves[trees.stop]]
        shares = (nodes.weight / nodes.root_weight)[nodes.leaf_nodes, None]
        yield nodes, values, np.add.reduceat(values * shares, nodes.forest.leaf_offsets[:-1])
