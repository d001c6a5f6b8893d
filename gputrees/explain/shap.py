"""Exact SHAP values of a sum of trees, with training weights standing in for unknown features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputrees.arrays import Array, spans, to_host
from gputrees.backends import select_backend
from gputrees.backends.numpy.predict.shap import add_interactions
from gputrees.backends.protocol import Backend
from gputrees.data.table import Table
from gputrees.model import combining
from gputrees.model.branches import Branches
from gputrees.model.nodes import Nodes
from gputrees.model.record import Model
from gputrees.model.trees import Trees
from gputrees.prediction.blocks import map_rows
from gputrees.prediction.leaves import combination_key

_ROWS_PER_JOB = 128


def expected_value(model: Model) -> Any:
    """The scores with no feature known, in the shape of one row's."""

    def compute() -> np.ndarray:
        means = ([means for *_, means in _runs(*group)] for group in _groups(model))
        return np.concatenate([np.concatenate(each).sum(axis=0) for each in means])

    means = model.trees.cached(("expected value", combination_key(model)), compute)
    expected = _by_output(model, means + model.base)
    return float(expected) if isinstance(expected, np.ndarray) and not expected.ndim else expected


def shap_values(backend: Backend, model: Model, table: Table) -> Any:
    """What each feature adds to each row's scores: their shape, with the features put second."""
    return _by_output(model, _shapley_values(backend, model, table))


def interaction_values(backend: Backend, model: Model, table: Table) -> Any:
    """`shap_values`, with each value spread over a second axis of features. It is on the host."""
    totals = to_host(_shapley_values(backend, model, table))
    rows = to_host(table.block())
    groups, n_features = _placed_branches(select_backend("numpy"), model), len(table.schema)
    values = np.zeros((len(rows), n_features, *totals.shape[1:]))

    def explain(part: slice) -> None:
        block, diagonal = values[part], np.arange(n_features)
        for runs, own in zip(groups, np.split(block, len(groups), axis=3), strict=True):
            for run in runs:
                add_interactions(run, rows[part], own)
        block += block.swapaxes(1, 2)
        block[:, diagonal, diagonal] = totals[part] - block.sum(axis=2)

    backend.map(explain, spans(len(rows), _ROWS_PER_JOB))
    return _by_output(model, values)


def _shapley_values(backend: Backend, model: Model, table: Table) -> Array:
    """float64 (rows, features, scores), where the table is."""
    groups = _placed_branches(backend, model)

    def explain(block: Array) -> Array:
        parts = [sum(backend.shap(run, block) for run in runs) for runs in groups]
        return np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]

    row_items = len(table.schema) * len(groups) * groups[0][0].width
    return map_rows(backend, table, explain, 8 * row_items, dense=True)


def _placed_branches(backend: Backend, model: Model) -> list[list[Branches]]:
    """Each group's runs of trees in the backend's memory, where they then stay."""
    return model.trees.cached(
        ("branches", backend.place, combination_key(model)),
        lambda: [_branches(backend, *group) for group in _groups(model)],
    )


def _groups(model: Model) -> Iterator[tuple[Trees, np.ndarray]]:
    """Each group's trees, with (leaves, width) values that add up to its scores."""
    values = combining.leaf_addends(model) / combining.divisor(model)
    if model.combination == "weighted_vote" and values.shape[1] == 2:
        values = np.diff(values)  # as `decision_function` has it
    forest = model.trees.forest
    group_of_leaf = np.repeat(np.arange(forest.n_trees), np.diff(forest.leaf_offsets))
    for group in range(model.n_groups):
        trees = Trees(forest.group(group, model.n_groups), model.trees.task)
        yield trees, values[group_of_leaf % model.n_groups == group]


def _by_output(model: Model, columns: Array) -> Array | list[Array]:
    """An array with a score for each place on its last axis, split as predictions are."""
    if columns.shape[-1] == 1 and model.trees.task.n_classes != (1,):
        return columns[..., 0]
    if model.link == "labels" or len(model.classes) < 2:
        return columns
    return [columns[..., span] for span in model.class_spans]


def _branches(backend: Backend, trees: Trees, leaf_values: np.ndarray) -> list[Branches]:
    # Shapley values ignore a constant, and taking it out keeps a large one from costing digits.
    return [
        Branches.of(nodes, values - means[nodes.tree[nodes.leaf_nodes]]).placed(backend.persist)
        for nodes, values, means in _runs(trees, leaf_values)
    ]


def _runs(trees: Trees, leaf_values: np.ndarray) -> Iterator[tuple[Nodes, np.ndarray, np.ndarray]]:
    """Runs of trees, with their leaves' values and each tree's mean of them by training weight."""
    first_leaves = trees.grown.leaf_offsets
    for run, nodes in trees.nodes_by_run():
        values = leaf_values[first_leaves[run.start] : first_leaves[run.stop]]
        shares = (nodes.weight / nodes.root_weight)[nodes.leaf_nodes, None]
        yield nodes, values, np.add.reduceat(values * shares, nodes.forest.leaf_offsets[:-1])
