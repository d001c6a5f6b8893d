"""Which features are tested on the same paths."""

import numpy as np

from gputrees.model.branches import earlier_branches
from gputrees.model.nodes import NO_NODE
from gputrees.model.trees import Trees


def shared_paths(trees: Trees, tree_weights: np.ndarray) -> np.ndarray:
    """float64 (features, features): the share of training weight whose path tests both."""
    n_features = len(trees.task.monotonic)
    shared = np.zeros((n_features, n_features))
    for run, nodes in trees.nodes_by_run():
        # A pair is counted once a path: at the first test of whichever of the two comes later.
        is_first = (nodes.right != NO_NODE) & (nodes.parent[earlier_branches(nodes)] == NO_NODE)
        first_above = np.full(len(nodes), NO_NODE)
        for node in nodes.levels:
            latest = np.where(is_first[node], node, first_above[node])
            first_above[node + 1] = first_above[nodes.right[node]] = latest

        share = nodes.weight / nodes.root_weight * tree_weights[run][nodes.tree]
        node = np.flatnonzero(is_first)
        above = first_above[node]
        while (is_pair := above != NO_NODE).any():
            node, above = node[is_pair], above[is_pair]
            np.add.at(shared, (nodes.feature[node], nodes.feature[above]), share[node])
            above = first_above[above]
    return (shared + shared.T) / tree_weights.sum()
