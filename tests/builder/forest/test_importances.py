"""Importances from running sums, against the gains of the spelled-out nodes."""

from dataclasses import replace

import numpy as np
import pytest

from gputrees.backends import select_backend
from gputrees.builder.forest.importances import feature_importances
from gputrees.model.forest import concatenate
from gputrees.model.nodes import Nodes
from gputrees.model.task import Task
from gputrees.model.trees import Trees
from tests.cuda_cases import CLASS_CRITERIA, REFERENCE, VALUE_CRITERIA, make_case


def trees_with_lone_leaves(n_values=0, logarithmic=False, **options):
    case = make_case(n_trees=4, n_values=n_values, logarithmic=logarithmic, **options)
    lone = replace(case, params=case.params._replace(max_depth=0)).grow(REFERENCE)[:1]
    name = (VALUE_CRITERIA if n_values else CLASS_CRITERIA)[logarithmic]
    task = Task(case.targets.n_classes, case.targets.n_outputs, name, case.params.monotonic)
    return Trees(concatenate([lone, case.grow(REFERENCE), lone]), task)


@pytest.mark.parametrize("weights", ["bootstrap", "real"])
@pytest.mark.parametrize("logarithmic", [False, True])
@pytest.mark.parametrize("n_values", [0, 2])
def test_every_backend_and_run_gives_the_nodes_gains(
    backend, n_values, logarithmic, weights, monkeypatch
):
    trees, votes = trees_with_lone_leaves(n_values, logarithmic, weights=weights), np.arange(6.0)
    nodes, expected = Nodes(trees.forest, trees.task), np.zeros(6)
    for tree in range(1, 5):
        own = nodes.split_nodes[nodes.tree[nodes.split_nodes] == tree]
        expected += (
            np.bincount(nodes.feature[own], nodes.gain[own], 6) / nodes.gain[own].sum() * tree
        )
    whole = feature_importances(REFERENCE, trees, votes)
    np.testing.assert_allclose(whole, expected / expected.sum(), atol=1e-12)

    backend = select_backend(backend)
    placed = Trees(trees.forest.placed(backend.asarray), trees.task)
    for block_bytes in (backend.block_bytes, 1):
        monkeypatch.setattr(backend, "block_bytes", block_bytes)
        np.testing.assert_array_equal(feature_importances(backend, placed, votes), whole)


@pytest.mark.parametrize(("scale", "shift"), [(2.0**1015, 0), (2.0**-1000, 0), (1, 1e6)])
def test_the_size_of_the_targets_does_not_matter(backend, scale, shift):
    trees = trees_with_lone_leaves(n_values=1)
    moved = replace(trees.forest, leaf_moments=trees.forest.leaf_moments.copy())
    moved.leaf_moments[:, 0] = moved.leaf_moments[:, 0] * scale + shift
    found = feature_importances(REFERENCE, Trees(moved, trees.task))
    np.testing.assert_allclose(found, feature_importances(REFERENCE, trees), atol=1e-9)
    elsewhere = feature_importances(select_backend(backend), Trees(moved, trees.task))
    np.testing.assert_array_equal(elsewhere, found)


def test_trees_with_no_split_give_zeros(backend):
    trees = trees_with_lone_leaves(max_depth=0)
    assert feature_importances(select_backend(backend), trees).tolist() == [0] * 6
