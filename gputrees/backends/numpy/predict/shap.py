"""TreeSHAP, a level of nodes at a time. `gputrees.model.branches` explains the method."""

import numpy as np
from scipy import sparse

from gputrees.arrays import spans
from gputrees.model.branches import PARENT, SPLIT, Branches
from gputrees.model.forest import features_of, goes_left
from gputrees.model.nodes import NO_NODE

_ITEMS_PER_PASS = 2**22  # nodes × rows × points × width


def shap(branches: Branches, rows: np.ndarray) -> np.ndarray:
    """float64 (rows, features, width): the Shapley values, summed over the trees."""
    row_items = len(branches.links) * len(branches.points) * branches.width
    parts = spans(len(rows), _ITEMS_PER_PASS // row_items)
    return np.concatenate([_shap_of_block(branches, rows[part]) for part in parts])


def add_interactions(branches: Branches, rows: np.ndarray, out: np.ndarray) -> None:
    """Add to float64 (rows, features, features, width) what each feature owes to each above it.

    That and its transpose add up to the SHAP interaction values, but for their diagonal. Where a
    Shapley value integrates a first derivative by the chances that features are known, an
    interaction integrates half a second one, with a term for each pair of branches on a path.
    """
    node, above = _pairs_of_branches(branches)
    if not len(node):
        return
    feature = features_of(branches.splits)[branches.links[:, SPLIT]]
    places, place_of_pair = np.unique(
        feature[node].astype(np.int64) * rows.shape[1] + feature[above], return_inverse=True
    )
    of_place = sparse.csr_array(
        (np.full(len(node), 0.5), (place_of_pair, np.arange(len(node)))), (len(places), len(node))
    )
    (first, second), points = np.divmod(places, rows.shape[1]), branches.points
    row_items = len(node) * len(points) * branches.width
    for part in spans(len(rows), _ITEMS_PER_PASS // row_items):
        below, surprise = _walk(branches, rows[part])
        below *= (surprise * (branches.point_weights / (points * (1.0 - points))))[..., None]
        terms = np.einsum("nrpw,nrp->nrw", below[node], surprise[above])
        sums = (of_place @ terms.reshape(len(node), -1)).reshape(len(places), -1, branches.width)
        out[part, first, second] += sums.swapaxes(0, 1)


def _pairs_of_branches(branches: Branches) -> tuple[np.ndarray, np.ndarray]:
    """Each branch beside each branch above it that tests another feature."""
    parent, split = branches.links[:, PARENT], branches.links[:, SPLIT]
    node = above = np.flatnonzero(parent != NO_NODE)
    pairs = [np.zeros((2, 0), np.int64)]
    while len(node):
        has_branch = parent[parent[above]] != NO_NODE
        node, above = node[has_branch], parent[above[has_branch]]
        pairs.append(np.stack([node, above]))
    found = np.hstack(pairs)
    own, other = features_of(branches.splits)[split[found]]
    return found[0, own != other], found[1, own != other]


def _shap_of_block(branches: Branches, rows: np.ndarray) -> np.ndarray:
    parent, split = branches.links[:, PARENT], branches.links[:, SPLIT]
    below, surprise = _walk(branches, rows)
    terms = np.einsum("nrpw,nrp->nrw", below, surprise * branches.point_weights)
    node, shape = np.flatnonzero(parent != NO_NODE), (rows.shape[1], len(parent))
    feature = features_of(branches.splits)[split[node]]
    of_feature = sparse.csr_array((np.ones(len(node)), (feature, node)), shape)
    sums = of_feature @ terms.reshape(len(parent), -1)
    return sums.reshape(-1, len(rows), branches.width).swapaxes(0, 1)


def _walk(branches: Branches, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's (rows, points, width) `below`, and its (rows, points) belief less its prior."""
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
    return below, belief - belief[earlier]
