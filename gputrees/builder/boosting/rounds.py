"""The rounds of a boosted fit, fetched from a session a few at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from gputrees.arithmetic.tallies import BUCKETS
from gputrees.arrays import Array, spans
from gputrees.backends.protocol import Backend
from gputrees.backends.scores import in_sample
from gputrees.backends.session import BoostRules, GrownTree, RefitsLeaves
from gputrees.builder.boosting.features import splits_of_columns
from gputrees.builder.boosting.selection import select_quantiles
from gputrees.builder.boosting.shards import Shard, Shards
from gputrees.builder.predict import sum_over_trees
from gputrees.data.table import Table
from gputrees.data.views import Views
from gputrees.model.forest import LEFT_SIZE_WORD, SPLIT_WORDS, Forest, offsets_of, with_sets
from gputrees.model.task import Task
from gputrees.model.trees import Trees

_LARGEST_OUTPUT = 1e120  # far beyond any target, and far from overflowing when squared
_LEAF_BITS = 32  # of a refitted leaf's value, which leaves it six significant digits


class Grower(Protocol):
    """What the rounds need of a `Session`, or of a cluster that stands in for one."""

    rounds_at_once: int

    def grow(self, tree: int) -> GrownTree: ...
    def add(self, tree: int, outputs: np.ndarray) -> None: ...
    def loss_tallies(self) -> np.ndarray: ...
    def boost(self, rounds: range, with_losses: bool) -> tuple[list[GrownTree], np.ndarray]: ...


class Round(NamedTuple):
    """A tree for each group, on the host."""

    #: Regression trees. A leaf's weight is its number of rows, and its mean is its output.
    forest: Forest
    #: float64 (splits,): each split's gain, in the units of the loss times the scaled weights.
    gains: np.ndarray
    #: int64 (2, BUCKETS): `Rows.loss_tallies` after the round, if they were asked for.
    tallies: np.ndarray


def boost(
    grower: Grower,
    shards: Shards,
    rules: BoostRules,
    views: Views,
    rounds: range,
    with_losses: bool,
) -> Iterator[Round]:
    """Each of the numbered rounds in turn. To stop early, ask for no more."""
    n_groups = len(rules.base)
    grow_rounds, at_once = _round_maker(grower, shards, rules)
    for chunk in spans(len(rounds), at_once):
        trees, tallies = grow_rounds(rounds[chunk], with_losses)
        forest, gains = assemble(trees, views, rules.learning_rate)
        for index, own in enumerate(spans(len(trees), n_groups)):
            first, end = forest.split_offsets[[own.start, own.stop]]
            found = Round(forest[own], gains[first:end], tallies[index])
            if not np.abs(found.forest.leaf_moments).max() < _LARGEST_OUTPUT:
                raise ValueError(
                    f"The fit diverged in round {rounds[chunk][index] + 1}: each step overshoots "
                    f"more than the last. Lower learning_rate, which is {rules.learning_rate}."
                )
            yield found


def as_trees(forest: Forest, n_features: int) -> Trees:
    """A booster's trees. Their values already keep any monotonic constraints."""
    return Trees(forest, Task((), 1, "squared_error", np.zeros(n_features, np.int8)))


def blank_round(n_groups: int) -> Forest:
    """A tree for each group that adds nothing, to stand for a model that has no trees yet."""
    rows, splits = np.ones(n_groups, np.int32), np.zeros((0, SPLIT_WORDS), np.int32)
    offsets, moments = np.zeros(n_groups + 1, np.int64), np.zeros((n_groups, 2))
    return Forest(offsets, np.ones(n_groups), splits, rows, rows[:, None], moments)


def sums_of(backend: Backend, forest: Forest, table: Table, n_groups: int) -> Array:
    """float64 (groups, rows), in the backend's memory: what some whole rounds add to raw rows."""
    trees = as_trees(forest, len(table.schema))
    values = backend.asarray(trees.leaf_values())
    return backend.asarray(sum_over_trees(backend, trees, values, table, n_groups)).T


def _round_maker(
    grower: Grower, shards: Shards, rules: BoostRules
) -> tuple[Callable[[range, bool], tuple[list[GrownTree], np.ndarray]], int]:
    """What stands for `Session.boost` under these rules, and how many rounds it takes at a time."""
    if not rules.refits_leaves:
        return grower.boost, grower.rounds_at_once
    if isinstance(grower, RefitsLeaves):
        return grower.boost_refitted, grower.rounds_at_once
    return partial(_refitted_round, grower, shards, rules), 1


def _refitted_round(
    grower: Grower, shards: Shards, rules: BoostRules, rounds: range, with_losses: bool
) -> tuple[list[GrownTree], np.ndarray]:
    """One round, in which each leaf gets the weighted quantile of its rows' residuals."""
    (tree,) = rounds
    nodes, units, _ = grown = grower.grow(tree)
    leaves, leaf_of_node = np.unique(grown.holders()[nodes["child"] == 0], return_inverse=True)
    groups = np.zeros(len(nodes), np.int32)
    groups[nodes["child"] == 0] = leaf_of_node
    source = _residuals, rules, tree, groups
    quantiles = select_quantiles(shards, len(leaves), rules.quantile, _LEAF_BITS, *source)
    nodes["value"][leaves] = quantiles * (units.hessian / units.gradient)
    if rules.monotonic.any():
        _restore_order(nodes, rules.monotonic)
    grower.add(tree, units.outputs(nodes["value"][grown.holders()], rules.learning_rate))
    tallies = grower.loss_tallies() if with_losses else np.zeros((2, BUCKETS), np.int64)
    return [grown], tallies[None]


def _residuals(
    shard: Shard, rules: BoostRules, tree: int, groups: np.ndarray
) -> tuple[Array, Array, Array]:
    xp, examples = shard.xp, shard.examples
    residuals = examples.targets - (rules.base[0] + shard.session.sums[0])
    leaves = xp.asarray(groups)[shard.session.node_of_rows()]
    return residuals, leaves, in_sample(xp, examples, rules, tree)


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


def assemble(
    trees: list[GrownTree], views: Views, learning_rate: float
) -> tuple[Forest, np.ndarray]:
    """The trees as a forest on the table's columns, and the gains of its splits."""
    lengths = np.array([len(tree.nodes) for tree in trees])
    roots = offsets_of(lengths)[:-1]
    nodes = np.frombuffer(b"".join(tree.nodes.tobytes() for tree in trees), trees[0].nodes.dtype)
    left, is_split = nodes["child"] + roots.repeat(lengths), nodes["is_split"] == 1

    levels, level = [], roots
    while len(level := level[is_split[level]]):
        levels.append(level)
        level = np.concatenate([left[level], left[level] + 1])
    sizes = np.zeros(len(nodes), np.int64)  # the number of splits in each node's subtree
    for level in reversed(levels):
        sizes[level] = 1 + sizes[left[level]] + sizes[left[level] + 1]
    places = np.full(len(nodes), -1)  # in the pre-order of all the nodes
    places[roots] = offsets_of(2 * sizes[roots] + 1)[:-1]
    for level in levels:
        places[left[level]] = places[level] + 1
        places[left[level] + 1] = places[level] + 2 + 2 * sizes[left[level]]
    order = np.argsort(places)[np.count_nonzero(places < 0) :]
    parents, leaves = order[is_split[order]], order[~is_split[order]]

    words = np.concatenate([tree.sets for tree in trees])
    splits, sets = splits_of_columns(nodes[parents], words[parents], views)
    splits[:, LEFT_SIZE_WORD] = sizes[left[parents]]
    outputs = [tree.units.outputs(tree.nodes["value"], learning_rate) for tree in trees]
    moments = np.column_stack([np.concatenate(outputs)[leaves] + 0.0, np.zeros(len(leaves))])
    rows = np.clip(nodes["rows"][leaves], 1, 2**31 - 1).astype(np.int32)  # a sample can be empty
    forest = Forest(
        offsets_of(sizes[roots]), np.ones(len(trees)), splits, rows, rows[:, None].copy(), moments
    )
    gain_units = [units.gradient / units.hessian * units.gradient * 0.5 for _, units, _ in trees]
    return with_sets(forest, sets), nodes["gain"][parents] * np.repeat(gain_units, sizes[roots])
