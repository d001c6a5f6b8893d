"""Sums over trees, a block of rows at a time."""

import numpy as np
import pytest

import gputrees as gt
from gputrees.arrays import to_host
from gputrees.backends import select_backend
from gputrees.data.table import read_training_table
from gputrees.model.layout import Layout
from gputrees.model.trees import Trees
from gputrees.prediction.leaves import find_leaves
from gputrees.prediction.predict import predict, sum_out_of_bag, sum_over_trees
from tests.cuda_cases import REFERENCE, make_case


def model_and_table(n_trees):
    case = make_case(n_trees=n_trees, max_depth=3)
    model = Trees(case.grow(REFERENCE), None)
    return model, read_training_table(case.values[:70], None, np.asarray)


@pytest.mark.parametrize(("n_groups", "width"), [(1, 1), (3, 1), (3, 2), (80, 1)])
def test_trees_add_to_their_groups_in_turn(backend, n_groups, width):
    backend, (model, table) = select_backend(backend), model_and_table(70)
    values = np.random.default_rng(0).lognormal(0, 9, (model.grown.leaf_offsets[-1], width))
    expected = np.zeros((len(table), n_groups, width))
    for tree, leaves in enumerate(find_leaves(REFERENCE, Layout(model.grown), table.block()).T):
        expected[:, tree % n_groups] += values[leaves]
    found = sum_over_trees(backend, model, backend.asarray(values), table, n_groups)
    np.testing.assert_array_equal(found, expected.reshape(len(table), -1))


def test_wide_sums_are_finished_a_few_rows_at_a_time(backend, monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 2))
    forest = gt.RandomForestClassifier(3, max_depth=3, backend="numpy", random_state=0)
    forest.fit(X, np.arange(300) % 100)
    backend, table = select_backend(backend), read_training_table(X[:70], None, np.asarray)
    expected, sizes = forest.predict(X[:70]), []

    def best_classes(_, scores):
        sizes.append(scores.nbytes)
        return scores.argmax(axis=1)[:, None]

    monkeypatch.setattr(backend, "block_bytes", 8000)
    monkeypatch.setattr(backend, "best_classes", best_classes)
    found = predict(backend, forest._model, table, "predict")
    np.testing.assert_array_equal(found, expected)
    assert sizes == [8000] * 7


def test_rows_are_summed_out_of_bag_across_blocks_and_batches(backend, monkeypatch):
    backend, (model, table) = select_backend(backend), model_and_table(11)
    random = np.random.default_rng(0)
    values = random.lognormal(0, 9, (model.grown.leaf_offsets[-1], 2))
    counts, expected = random.poisson(1, (11, len(table))).astype(np.int32), 0.0
    for tree, leaves in enumerate(find_leaves(REFERENCE, Layout(model.grown), table.block()).T):
        expected += values[leaves] * (counts[tree] == 0)[:, None]
    monkeypatch.setattr(backend, "block_bytes", 1000)
    batches = [(trees, backend.asarray(counts[trees])) for trees in (range(3), range(3, 11))]
    sums, n_trees = sum_out_of_bag(backend, model, backend.asarray(values), table, batches)
    np.testing.assert_array_equal(to_host(sums), expected)
    np.testing.assert_array_equal(to_host(n_trees), (counts == 0).sum(axis=0))
