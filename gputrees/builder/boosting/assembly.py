"""From the node tables that a session grows to a model's trees."""

import numpy as np

from gputrees.backends.session import GrownTree
from gputrees.builder.boosting.features import splits_of_columns
from gputrees.data.views import Views
from gputrees.model.forest import LEFT_SIZE_WORD, SPLIT_WORDS, Forest, offsets_of, with_sets
from gputrees.model.task import Task
from gputrees.model.trees import Trees


def assemble(
    trees: list[GrownTree], views: Views, outputs: list[np.ndarray]
) -> tuple[Forest, np.ndarray]:
    """The trees as a forest on the table's columns, and the gains of its splits.

    `outputs` has what each tree's nodes add to the scores, as (nodes,) or (nodes, outputs).
    """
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
    moments = np.column_stack([np.concatenate(outputs)[leaves] + 0.0, np.zeros(len(leaves))])
    rows = np.clip(nodes["rows"][leaves], 1, 2**31 - 1).astype(np.int32)  # a sample can be empty
    forest = Forest(
        offsets_of(sizes[roots]), np.ones(len(trees)), splits, rows, rows[:, None].copy(), moments
    )
    gain_units = [scale.gradient / scale.hessian * scale.gradient * 0.5 for _, scale, _ in trees]
    return with_sets(forest, sets), nodes["gain"][parents] * np.repeat(gain_units, sizes[roots])


def outputs_of(trees: list[GrownTree], learning_rate: float) -> list[np.ndarray]:
    """The `outputs` of trees whose nodes hold their own values."""
    return [tree.scale.outputs(tree.nodes["value"], learning_rate) for tree in trees]


def as_trees(forest: Forest, n_features: int) -> Trees:
    """A booster's trees. Their values already keep any monotonic constraints."""
    width = forest.leaf_moments.shape[1] - 1
    return Trees(forest, Task((), width, "squared_error", np.zeros(n_features, np.int8)))


def empty_round(n_groups: int, n_scores: int) -> Forest:
    """A tree for each group that adds nothing, to stand for a model that has no trees yet."""
    rows, splits = np.ones(n_groups, np.int32), np.zeros((0, SPLIT_WORDS), np.int32)
    offsets = np.zeros(n_groups + 1, np.int64)
    moments = np.zeros((n_groups, n_scores // n_groups + 1))
    return Forest(offsets, np.ones(n_groups), splits, rows, rows[:, None], moments)
