"""Trees as the SHAP kernels walk them, and the method that all of those kernels follow.

Let each feature of a row be *known* with chance t. A walk down the tree follows the row at a
split on a known feature; at any other split it takes a branch at random, by training weight.
A feature's Shapley value is the integral, over t from 0 to 1, of

    Cov(the feature is known, the value of the leaf reached) / (t (1 − t)).

That is a polynomial in t, of lower degree than the number of distinct features on a path. So
Gauss-Legendre quadrature with half as many points is exact. At one point t, a node has

    reach    the chance that the walk comes to it;
    belief   the chance that its parent's feature is known, given that the walk came;
    below    the sum of reach × value over the leaves under it.

With `prior` the belief after the last branch on the same feature, or t if there was none,

    passing = prior × [the row takes this branch] + (1 − prior) × share
    reach   = the parent's reach × passing
    belief  = prior × [the row takes this branch] / passing

and each branch adds below × (belief − prior) to its feature's covariance. The work is linear in
the nodes, and no factorial appears: everything is a chance, so depth costs no accuracy.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gputrees.arrays import Array
from gputrees.model.forest import with_own_sets
from gputrees.model.nodes import NO_NODE, Nodes

# The columns of `Branches.links`. Nodes are in pre-order, so a left child follows its parent.
PARENT = 0  # or `NO_NODE`
DEPTH = 1
SPLIT = 2  # the parent's row of `splits`
EARLIER = 3  # the nearest node above whose parent tests the same feature, or else the root
LEAF = 4  # the node's row of `leaf_values`, or `NO_NODE`
LINK_WORDS = 5

_BULK_FIELDS = ("links", "shares", "splits", "leaf_values")


@dataclass(frozen=True)
class Branches:
    """A run of trees, in which each node stands for the branch that leads to it."""

    #: int64 (trees + 1,), on the host: each tree's root, and then the number of nodes.
    offsets: np.ndarray
    #: int32 (nodes, `LINK_WORDS`).
    links: Array
    #: float64 (nodes,): each node's share of its parent's training weight.
    shares: Array
    #: As in `Forest`.
    splits: Array
    sets: Array | None
    #: float64 (leaves, width).
    leaf_values: Array
    #: The greatest depth of a node, plus one.
    n_levels: int
    #: float64 (points,), on the host: the values of t, and what multiplies each one's covariance.
    points: np.ndarray
    point_weights: np.ndarray

    @classmethod
    def of(cls, nodes: Nodes, leaf_values: np.ndarray) -> "Branches":
        """The branches of some trees, on the host."""
        forest = with_own_sets(nodes.forest)
        splits, earlier = nodes.split_nodes, earlier_branches(nodes)
        links = np.full((len(nodes), LINK_WORDS), NO_NODE, np.int32)
        links[:, PARENT], links[:, DEPTH] = nodes.parent, nodes.depth
        links[nodes.leaf_nodes, LEAF] = np.arange(len(nodes.leaf_nodes))
        shares = np.ones(len(nodes))
        for children in (splits + 1, nodes.right[splits]):
            links[children, SPLIT] = np.arange(len(splits))
            links[children, EARLIER] = earlier[splits]
            shares[children] = nodes.weight[children] / nodes.weight[splits]

        n_distinct = np.zeros(len(nodes), np.int64)
        for node in nodes.levels:
            is_new = nodes.parent[earlier[node]] == NO_NODE
            n_distinct[node + 1] = n_distinct[nodes.right[node]] = n_distinct[node] + is_new
        roots, weights = np.polynomial.legendre.leggauss(max((n_distinct.max() + 1) // 2, 1))
        points = (roots + 1) / 2  # from [−1, 1] to [0, 1], which also halves the weights
        return cls(
            offsets=nodes.offsets,
            links=links,
            shares=shares,
            splits=forest.splits,
            sets=forest.sets,
            leaf_values=leaf_values,
            n_levels=len(nodes.levels) + 1,
            points=points,
            point_weights=weights / 2 / (points * (1 - points)),
        )

    @property
    def n_trees(self) -> int:
        """How many trees there are."""
        return len(self.offsets) - 1

    @property
    def width(self) -> int:
        """How many values a leaf has."""
        return int(self.leaf_values.shape[1])

    def placed(self, place: Callable[[Array], Array]) -> "Branches":
        """The same trees, with `place` applied to the per-node arrays."""
        bulk = {name: place(getattr(self, name)) for name in _BULK_FIELDS}
        return replace(self, **bulk, sets=None if self.sets is None else place(self.sets))


def earlier_branches(nodes: Nodes) -> np.ndarray:
    """For each split's node, where the last branch on its feature led, or else its tree's root."""
    earlier = nodes.offsets[nodes.tree]
    seeker = passed = nodes.split_nodes
    while len(seeker):
        above = nodes.parent[passed]
        is_found = (above != NO_NODE) & (nodes.feature[above] == nodes.feature[seeker])
        earlier[seeker[is_found]] = passed[is_found]
        is_climbing = (above != NO_NODE) & ~is_found
        seeker, passed = seeker[is_climbing], above[is_climbing]
    return earlier
