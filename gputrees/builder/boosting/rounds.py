"""The rounds of a boosted fit, fetched from a session a batch at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gputrees.arrays import Array, spans, to_host
from gputrees.backends import scores
from gputrees.backends.protocol import Backend
from gputrees.backends.session import BoosterParams, Boosts, GrownTree
from gputrees.builder.boosting.assembly import assemble
from gputrees.builder.boosting.coupling import Coupling, PreparedObjective
from gputrees.builder.boosting.selection import select_quantiles
from gputrees.builder.dataset import Dataset
from gputrees.builder.shards import Shard, Shards, total
from gputrees.data.examples import Examples
from gputrees.data.views import Views
from gputrees.model.forest import Forest
from gputrees.objectives import HANDED

_LEAF_BITS = 32  # of a refitted leaf's value, which leaves it six significant digits


class RoundBatch(NamedTuple):
    """Some rounds, on the host. A round has a tree for each group."""

    #: Regression trees. A leaf's weight is its number of rows, and its mean is its output.
    forest: Forest
    #: float64 (splits,): each split's gain, in the units of the loss times the scaled weights.
    gains: np.ndarray
    n_rounds: int
    #: int64 (rounds, 2, BUCKETS): `scores.sum_losses` after each round, if they were asked for.
    exact_sums: np.ndarray | None


def grow_batches(
    session: Boosts,
    shards: Dataset,
    params: BoosterParams,
    views: Views,
    rounds: range,
    with_losses: bool,
) -> Iterator[RoundBatch]:
    """The numbered rounds. To stop early, ask for no more."""
    is_handed, quantile = params.objective.kernel == HANDED, params.objective.quantile
    refits_here = quantile is not None and not session.refits_leaves
    coupling = None
    if isinstance(params.objective, PreparedObjective):
        coupling = Coupling(shards, params.objective, float(params.base[0]))
    for run in spans(len(rounds), 1 if is_handed or refits_here else session.rounds_at_once):
        numbers, exact_sums = rounds[run], None
        if coupling is not None:
            coupling.hand_gradients()
        elif is_handed:
            shards.each(_hand_gradients, params)
        if refits_here:
            trees = [_refitted_tree(session, shards, params, numbers.start)]
        else:
            trees, exact_sums = session.boost(numbers, with_losses and not is_handed)
        if with_losses and (is_handed or exact_sums is None):
            exact_sums = loss_sums(shards, params)
        yield RoundBatch(*assemble(trees, views, params.learning_rate), len(numbers), exact_sums)


def loss_sums(shards: Shards, params: BoosterParams) -> np.ndarray:
    """int64 (1, 2, BUCKETS): the summed losses of the sessions' rows, as they are now."""
    return total(shards, _session_losses, params)


def shard_losses(backend: Backend, examples: Examples, params: BoosterParams, sums: Array) -> Array:
    """`scores.sum_losses`, by the objective's kernel if it has one."""
    if params.objective.kernel == HANDED:
        return scores.sum_losses(backend.xp, examples, params, sums)
    return backend.sum_losses(examples, params, sums)


def _hand_gradients(shard: Shard, params: BoosterParams) -> None:
    scores.write_gradients(
        shard.examples, params, shard.session.raw_predictions, shard.session.gradients
    )


def _session_losses(shard: Shard, params: BoosterParams) -> np.ndarray:
    return to_host(
        shard_losses(shard.backend, shard.examples, params, shard.session.raw_predictions[None])
    )


def _refitted_tree(session: Boosts, shards: Shards, params: BoosterParams, tree: int) -> GrownTree:
    """Grow and add a tree in which each leaf gets the weighted quantile of its rows' residuals."""
    nodes, scale, _ = grown = session.grow(tree)
    leaves, leaf_of_node = np.unique(grown.holders()[nodes["child"] == 0], return_inverse=True)
    groups = np.zeros(len(nodes), np.int32)
    groups[nodes["child"] == 0] = leaf_of_node
    source, quantile = (_residuals, params, tree, groups), params.objective.quantile or 0.0
    quantiles = select_quantiles(shards, len(leaves), quantile, _LEAF_BITS, *source)
    nodes["value"][leaves] = quantiles * (scale.hessian / scale.gradient)
    if params.monotonic.any():
        _restore_order(nodes, params.monotonic)
    session.add(tree, scale.outputs(nodes["value"][grown.holders()], params.learning_rate))
    return grown


def _residuals(
    shard: Shard, params: BoosterParams, tree: int, groups: np.ndarray
) -> tuple[Array, Array, Array]:
    xp, examples = shard.xp, shard.examples
    residuals = examples.targets - (params.base[0] + shard.session.raw_predictions[0])
    leaves = xp.asarray(groups)[shard.session.node_of_rows()]
    return residuals, leaves, scores.in_sample(xp, examples, params, tree)


def _restore_order(nodes: np.ndarray, monotonic: np.ndarray) -> None:
    """Hold refitted leaves to the constraints, with a wall between each monotonic split's sides."""
    parents = np.flatnonzero(nodes["is_split"])
    value, rows = nodes["value"], nodes["rows"]
    for parent in parents[::-1]:
        left = nodes["child"][parent]
        share = rows[left + 1] / rows[parent]
        value[parent] = value[left] + (value[left + 1] - value[left]) * share
    low, high = np.full(len(nodes), -np.inf), np.full(len(nodes), np.inf)
    for parent in parents:
        children = nodes["child"][parent] + np.arange(2)
        low[children], high[children] = low[parent], high[parent]
        if direction := monotonic[nodes["feature"][parent]]:
            lesser, greater = children[::direction]
            wall = np.clip(value[children], low[parent], high[parent]).sum() * 0.5
            high[lesser] = low[greater] = wall
    value[:] = np.clip(value, low, high)
