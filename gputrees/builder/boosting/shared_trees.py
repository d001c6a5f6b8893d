"""One tree a round for all outputs. `backends.shared` has the passes over the rows."""

import numpy as np

from gputrees.arithmetic import newton
from gputrees.arithmetic.hashing import PROJECTION, draw, tree_keys, uniform
from gputrees.backends.session import (
    GRADIENT,
    HESSIAN,
    BoosterParams,
    GradientScale,
    GrownTree,
    Updater,
)
from gputrees.backends.shared import SharedSession
from gputrees.builder.shards import Shard, Shards, total


def grow_shared_tree(
    session: Updater, shards: Shards, params: BoosterParams, tree: int
) -> tuple[GrownTree, np.ndarray]:
    """A tree, and each of its leaves' Newton steps as float64 (nodes, outputs).

    Its splits follow the sum of the outputs' gradients, each with a random sign. On average over
    the signs, the gain of a split of that sum is the sum of the outputs' own gains.
    """
    n_outputs, units = len(params.base), _units(shards, params)
    key = tree_keys(params.seed, range(tree, tree + 1))[0]
    is_negated = uniform(draw(key, PROJECTION + np.arange(n_outputs, dtype=np.uint64))) < 0.5
    factors = 1.0 / units  # so an output of small values has as much say as one of large values
    factors[GRADIENT, is_negated] *= -1.0
    shards.each(_project, factors, units.max(axis=1) / [1, n_outputs])
    grown = session.grow(tree)

    units = np.ldexp(units, -params.extra_bits)
    by_node = total(shards, _sum_by_node, tree, 1.0 / units, len(grown.nodes)).transpose(2, 0, 1)
    by_leaf = np.zeros_like(by_node)
    np.add.at(by_leaf, grown.nearest_kept(), by_node)
    return grown, _newton_steps(by_leaf * units, params)


def _newton_steps(sums: np.ndarray, params: BoosterParams) -> np.ndarray:
    """From float64 (nodes, 2, outputs) sums. The search has not kept each hessian from zero."""
    gradients = newton.shrunk(sums[:, GRADIENT], params.l1)
    hessians = np.maximum(sums[:, HESSIAN], params.min_leaf_hessian)
    return newton.node_value(
        gradients, hessians, params.l2, -params.largest_step, params.largest_step
    )


def _units(shards: Shards, params: BoosterParams) -> np.ndarray:
    """float64 (2, outputs): each output's `GradientScale`, with no extra bits."""
    if params.objective.derivative_bounds is not None:
        scales = [GradientScale.within(*params.objective.derivative_bounds, 0)] * len(params.base)
    else:
        largest = np.max(shards.each(_largest_by_output), axis=0)
        scales = [GradientScale.within(gradient, hessian, 0) for gradient, hessian in largest.T]
    return np.array(scales).T.copy()


def _session(shard: Shard) -> SharedSession:
    assert isinstance(shard.session, SharedSession)
    return shard.session


def _largest_by_output(shard: Shard) -> np.ndarray:
    return _session(shard).largest_by_output()


def _project(shard: Shard, factors: np.ndarray, units: np.ndarray) -> None:
    _session(shard).project(factors, units)


def _sum_by_node(shard: Shard, tree: int, factors: np.ndarray, n_nodes: int) -> np.ndarray:
    return _session(shard).sum_by_node(tree, factors, n_nodes)
