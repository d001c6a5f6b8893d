"""The rounds of a boosted fit, fetched from a session a batch at a time."""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.backends import scores
from gputrees.backends.protocol import Backend
from gputrees.backends.session import BoosterParams, GrownTree, Updater
from gputrees.builder.boosting.assembly import assemble, outputs_of
from gputrees.builder.boosting.coupling import Coupling, PreparedObjective
from gputrees.builder.boosting.selection import select_quantiles
from gputrees.builder.boosting.shared_trees import grow_shared_tree
from gputrees.builder.dataset import Dataset
from gputrees.builder.shards import Shard, Shards, total
from gputrees.data.examples import Examples
from gputrees.data.views import Views
from gputrees.model.forest import Forest
from gputrees.objectives.custom import naming_round
from gputrees.objectives.outputs import EachOutput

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


class RoundGrower:
    """Asks a session for rounds, and does the steps that the session has no kernel for."""

    def __init__(
        self, session: Updater, shards: Dataset, params: BoosterParams, views: Views
    ) -> None:
        self.session, self.shards, self.params, self.views = session, shards, params, views
        self._is_handed = not params.objective.has_kernel
        refits_here = bool(params.objective.leaf_quantiles()) and (
            self._is_handed or not session.refits_leaves
        )
        self._in_steps = refits_here or params.shared_trees
        #: The most rounds that `grow` takes.
        self.rounds_at_once = 1 if self._is_handed or self._in_steps else session.rounds_at_once
        self._coupling = None
        if isinstance(params.objective, PreparedObjective):
            self._coupling = Coupling(shards, params.objective, float(params.base[0]))

    def set_learning_rate(self, learning_rate: float) -> None:
        """Change that parameter, between two batches."""
        self.params = self.params._replace(learning_rate=learning_rate)
        self.session.set_learning_rate(learning_rate)

    def grow(self, rounds: range, with_losses: bool) -> RoundBatch:
        """The numbered rounds."""
        session, shards, params, exact_sums = self.session, self.shards, self.params, None
        with naming_round(rounds.start + 1):
            if self._coupling is not None:
                self._coupling.hand_gradients()
            elif self._is_handed:
                shards.each(_hand_gradients, params)
            if self._in_steps:
                trees, outputs = _round_in_steps(session, shards, params, rounds.start)
            else:
                trees, exact_sums = session.boost(rounds, with_losses and not self._is_handed)
                outputs = outputs_of(trees, params.learning_rate)
            if with_losses and (self._is_handed or exact_sums is None):
                exact_sums = loss_sums(shards, params)
        return RoundBatch(*assemble(trees, self.views, outputs), len(rounds), exact_sums)


def loss_sums(shards: Shards, params: BoosterParams) -> np.ndarray:
    """int64 (1, 2, BUCKETS): the summed losses of the sessions' rows, as they are now."""
    return total(shards, _session_losses, params)


def shard_losses(backend: Backend, examples: Examples, params: BoosterParams, raw: Array) -> Array:
    """`scores.sum_losses`, by the objective's kernel if it has one."""
    if isinstance(params.objective, EachOutput):
        parts = _by_part(params.objective, examples, params)
        return reduce(add, (shard_losses(backend, *own, raw[:, at]) for at, own in parts))
    if not params.objective.has_kernel:
        return scores.sum_losses(backend.xp, examples, params, raw)
    return backend.sum_losses(examples, params, raw)


def write_shard_gradients(
    backend: Backend, examples: Examples, params: BoosterParams, raw: Array, out: Array
) -> None:
    """`scores.write_gradients`, by the objective's kernel if it has one for the job."""
    has_kernel = params.objective.has_kernel and params.objective.n_outputs == 1
    if isinstance(params.objective, EachOutput):
        for at, own in _by_part(params.objective, examples, params):
            write_shard_gradients(backend, *own, raw[at], out[:, at])
    elif has_kernel:
        backend.write_gradients(examples, params, raw, out)
    else:
        scores.write_gradients(examples, params, raw, out)


def _by_part(
    objective: EachOutput, examples: Examples, params: BoosterParams
) -> Iterator[tuple[slice, tuple[Examples, BoosterParams]]]:
    """Each output's place among the scores, and the rows and parameters of it alone."""
    for output, part in enumerate(objective.parts):
        at = slice(output, output + 1)
        yield (
            at,
            (examples.of_output(output), params._replace(objective=part, base=params.base[at])),
        )


def _hand_gradients(shard: Shard, params: BoosterParams) -> None:
    raw, out = shard.session.raw_predictions, shard.session.gradients
    write_shard_gradients(shard.backend, shard.examples, params, raw, out)


def _session_losses(shard: Shard, params: BoosterParams) -> np.ndarray:
    return to_host(
        shard_losses(shard.backend, shard.examples, params, shard.session.raw_predictions[None])
    )


def _round_in_steps(
    session: Updater, shards: Shards, params: BoosterParams, number: int
) -> tuple[list[GrownTree], list[np.ndarray]]:
    """Grow and add a round whose leaves get their values here. Returns the trees and outputs."""
    trees, outputs = [], []
    for tree in range(number * params.n_groups, (number + 1) * params.n_groups):
        if params.shared_trees:
            grown, steps = grow_shared_tree(session, shards, params, tree)
            for output in range(len(params.objective.leaf_quantiles())):
                steps[:, output] = _leaf_quantiles(shards, params, grown, tree, output)
        else:
            grown = session.grow(tree)
            steps = _leaf_quantiles(shards, params, grown, tree, tree % params.n_groups)
        trees.append(grown)
        outputs.append(steps * params.learning_rate)
        session.add(tree, outputs[-1][grown.nearest_kept()])
    return trees, outputs


def _leaf_quantiles(
    shards: Shards, params: BoosterParams, grown: GrownTree, tree: int, output: int
) -> np.ndarray:
    """float64 (nodes,): for each leaf, the weighted quantile of its rows' residuals."""
    nodes, scale, _ = grown
    leaves, leaf_of_node = np.unique(grown.nearest_kept()[nodes["child"] == 0], return_inverse=True)
    strata = np.zeros(len(nodes), np.int32)
    strata[nodes["child"] == 0] = leaf_of_node
    source = _residuals, params, tree, output, strata
    quantile = params.objective.leaf_quantiles()[output]
    quantiles = select_quantiles(shards, len(leaves), quantile, _LEAF_BITS, *source)
    nodes["value"][leaves] = quantiles * (scale.hessian / scale.gradient)
    if params.monotonic.any():
        _restore_order(nodes, params.monotonic)
    return scale.outputs(nodes["value"], learning_rate=1.0)


def _residuals(
    shard: Shard, params: BoosterParams, tree: int, output: int, strata: np.ndarray
) -> tuple[Array, Array, Array]:
    xp, examples = shard.xp, shard.examples.of_output(output)
    residuals = examples.targets - (params.base[output] + shard.session.raw_predictions[output])
    leaves = xp.asarray(strata)[shard.session.node_of_rows()]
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
