"""TreeSHAP, a level of nodes at a time. `gputrees.model.branches` explains the method."""

import numpy as np
from scipy import sparse

from gputrees.arrays import spans
from gputrees.model.branches import Branches
from gputrees.model.forest import features_of, goes_left
from gputrees.model.nodes import NO_NODE

_CELLS_PER_PASS = 2**22  # nodes × rows × points × width


def shap(branches: Branches, rows: np.ndarray) -> np.ndarray:
    """float64 (rows, features, width): the Shapley values, summed over the trees."""
    row_cells = len(branches.links) * len(branches.points) * branches.width
    parts = spans(len(rows), _CELLS_PER_PASS // row_cells)
    return np.concatenate([_shap_of_block(branches, rows[part]) for part in parts])


def _shap_of_block(branches: Branches, rows: np.ndarray) -> np.ndarray:
    parent, depth, split, earlier, leaf = branches.links.T
    levels = np.split(np.argsort(depth, kind="stable"), np.bincount(depth).cumsum()[:-1])[1:]
    feature = features_of(branches.splits)
    row_goes_left = np.column_stack(
        [goes_left(branches.splits, row[feature], branches.sets) for row in rows]
    )

    reach = np.ones((len(parent), len(rows), len(branches.points)))
    belief = reach * branches.points
    for node in levels:
        is_left = (node == parent[node] + 1)[:, None]
        prior = belief[earlier[node]]
        if_known = prior * (row_goes_left[split[node]] == is_left)[:, :, None]
        if_unknown = (1.0 - prior) * branches.shares[node, None, None]
        reach[node] = reach[parent[node]] * (if_known + if_unknown)
        belief[node] = if_known / (prior + if_unknown)  # `passing`, or else 0 over a positive

    below = np.empty((*reach.shape, branches.width))
    is_leaf = leaf != NO_NODE
    below[is_leaf] = reach[is_leaf, :, :, None] * branches.leaf_values[:, None, None]
    for node in reversed(levels):
        left, right = node[0::2], node[1::2]
        below[parent[left]] = below[left] + below[right]

    surprise = (belief - belief[earlier]) * branches.point_weights
    terms = np.einsum("nrpw,nrp->nrw", below, surprise).reshape(len(parent), -1)
    node = np.flatnonzero(parent != NO_NODE)
    shape = rows.shape[1], len(parent)
    of_feature = sparse.csr_array((np.ones(len(node)), (feature[split[node]], node)), shape)
    return (of_feature @ terms).reshape(-1, len(rows), branches.width).swapaxes(0, 1)
