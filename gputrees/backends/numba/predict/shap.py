"""TreeSHAP, depth first. `gputrees.model.branches` explains the method.

The order of the nodes is the same for every row and every quadrature point. So a tile of them
goes through the trees together, one (row, point) to a *lane*, in loops that become SIMD code.
"""

from typing import NamedTuple

import numpy as np

from gputrees.arrays import spans
from gputrees.backends.numba.compiler import inlined, kernel
from gputrees.backends.numba.forest.state import constant
from gputrees.backends.numba.memory import Pointer, advance, pointers
from gputrees.backends.numba.predict.splits import goes_right, set_words
from gputrees.backends.numba.threads import Threads
from gputrees.model.branches import DEPTH, EARLIER, LEAF, LINK_WORDS, PARENT, SPLIT, Branches
from gputrees.model.forest import FLAG_BITS, SPLIT_WORDS, TEST_WORD
from gputrees.model.nodes import NO_NODE

_MAX_LANES = 128
_ITEMS_PER_TILE = 2**18  # lanes × width × (features + levels): about what a core's cache holds


class _Trees(NamedTuple):
    links: Pointer
    shares: Pointer
    splits: Pointer
    sets: Pointer
    leaf_values: Pointer
    n_nodes: int
    width: int


class _Tile(NamedTuple):
    """Lanes come last in each array. Level d describes the current path's node at depth d."""

    values: Pointer  # (features, n_rows)
    n_rows: int
    n_points: int
    follows: Pointer  # (lanes,): 1 where the row takes the branch at hand, or else 0
    reach: Pointer  # (levels, lanes)
    belief: Pointer  # (levels, lanes)
    below: Pointer  # (levels, width, lanes)
    covariance: Pointer  # (features, width, lanes)


def shap(branches: Branches, rows: np.ndarray, threads: Threads) -> np.ndarray:
    """float64 (rows, features, width): the Shapley values, summed over the trees."""
    (n_rows, n_features), width, n_points = rows.shape, branches.width, len(branches.points)
    trees = _Trees(
        links=constant(branches.links),
        shares=constant(branches.shares),
        splits=constant(branches.splits),
        sets=set_words(branches.sets),
        leaf_values=constant(branches.leaf_values),
        n_nodes=len(branches.links),
        width=width,
    )
    result = np.empty((n_rows, n_features, width))

    def explain(part: slice) -> None:
        size = part.stop - part.start
        tile = _Tile(
            values=np.array(rows[part].T, np.float64, order="C"),
            n_rows=size,
            n_points=n_points,
            follows=np.empty(size * n_points),
            reach=np.ones((branches.n_levels, size * n_points)),
            belief=np.tile(branches.points, (branches.n_levels, size)),
            below=np.zeros((branches.n_levels, width, size * n_points)),
            covariance=np.zeros((n_features, width, size, n_points)),
        )
        _add_covariances(trees, tile)
        result[part] = np.einsum("fwrp,p->rfw", tile.covariance, branches.point_weights)

    n_lanes = min(_MAX_LANES, _ITEMS_PER_TILE // (width * (n_features + branches.n_levels)))
    threads.map(explain, spans(n_rows, min(n_lanes // n_points, -(-n_rows // threads.count))))
    return result


@kernel
def _add_covariances(tree_arrays: _Trees, tile_arrays: _Tile) -> None:
    trees, tile = pointers(tree_arrays), pointers(tile_arrays)
    for node in range(trees.n_nodes):
        if _link(trees, node, PARENT) == NO_NODE:
            continue
        _enter(trees, tile, node)
        if _link(trees, node, LEAF) == NO_NODE:
            continue
        _take_leaf(trees, tile, node)
        # A leaf finishes its own subtree, and that of each ancestor whose last leaf it is.
        finished = np.int64(node)
        while _link(trees, finished, PARENT) != NO_NODE:
            _leave(trees, tile, finished)
            if _is_left(trees, finished):
                break
            finished = _link(trees, finished, PARENT)


@inlined
def _enter(trees: _Trees, tile: _Tile, node: int) -> None:
    """Set the reach and the belief at a node's level."""
    split, is_left = _split_above(trees, node), _is_left(trees, node)
    values = advance(tile.values, (split[TEST_WORD] >> FLAG_BITS) * tile.n_rows)
    for row in range(tile.n_rows):
        follows = np.float64(goes_right(split, trees.sets, values[row]) != is_left)
        for point in range(tile.n_points):
            tile.follows[row * tile.n_points + point] = follows

    n_lanes, depth, share = _lanes(tile), _link(trees, node, DEPTH), trees.shares[node]
    prior, belief = _prior(trees, tile, node), advance(tile.belief, depth * n_lanes)
    above, reach = advance(tile.reach, (depth - 1) * n_lanes), advance(tile.reach, depth * n_lanes)
    for lane in range(n_lanes):
        if_known = prior[lane] * tile.follows[lane]
        if_unknown = (1.0 - prior[lane]) * share
        reach[lane] = above[lane] * (if_known + if_unknown)
        belief[lane] = if_known / (prior[lane] + if_unknown)  # `passing`, or 0 over a positive


@inlined
def _take_leaf(trees: _Trees, tile: _Tile, node: int) -> None:
    n_lanes, depth = _lanes(tile), _link(trees, node, DEPTH)
    reach = advance(tile.reach, depth * n_lanes)
    for column in range(trees.width):
        value = trees.leaf_values[_link(trees, node, LEAF) * trees.width + column]
        below = advance(tile.below, (depth * trees.width + column) * n_lanes)
        for lane in range(n_lanes):
            below[lane] = reach[lane] * value


@inlined
def _leave(trees: _Trees, tile: _Tile, node: int) -> None:
    """Credit a finished subtree to its branch's feature, and add it to its parent's sum."""
    n_lanes, depth = _lanes(tile), _link(trees, node, DEPTH)
    feature = _split_above(trees, node)[TEST_WORD] >> FLAG_BITS
    prior, belief = _prior(trees, tile, node), advance(tile.belief, depth * n_lanes)
    is_left = _is_left(trees, node)
    for column in range(trees.width):
        below = advance(tile.below, (depth * trees.width + column) * n_lanes)
        parents = advance(below, -trees.width * n_lanes)
        covariance = advance(tile.covariance, (feature * trees.width + column) * n_lanes)
        for lane in range(n_lanes):
            covariance[lane] += below[lane] * (belief[lane] - prior[lane])
            parents[lane] = below[lane] if is_left else parents[lane] + below[lane]


@inlined
def _link(trees: _Trees, node: int, word: int) -> int:
    return np.int64(trees.links[node * LINK_WORDS + word])  # type: ignore[return-value]


@inlined
def _is_left(trees: _Trees, node: int) -> bool:
    return _link(trees, node, PARENT) == node - 1


@inlined
def _split_above(trees: _Trees, node: int) -> Pointer:
    return advance(trees.splits, _link(trees, node, SPLIT) * SPLIT_WORDS)


@inlined
def _prior(trees: _Trees, tile: _Tile, node: int) -> Pointer:
    return advance(tile.belief, _link(trees, _link(trees, node, EARLIER), DEPTH) * _lanes(tile))


@inlined
def _lanes(tile: _Tile) -> int:
    return tile.n_rows * tile.n_points
