"""Proximities and outlier scores."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import median_abs_deviation
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import gputrees as gt
from gputrees.explain import leaves, outliers, proximity
from tests.explain_data import classes_of, dense_proximity, mixed_table

X, Y = mixed_table()
LABELS = classes_of(Y)


@pytest.fixture
def _crowded(monkeypatch):
    """Small tables take the search that is meant for large ones."""
    monkeypatch.setattr(proximity, "SMALL_LEAF", 1)
    monkeypatch.setattr(proximity, "AFFORDABLE_MEETINGS", 1)


@pytest.mark.parametrize(("max_depth", "n_neighbors"), [(None, 5), (2, 5), (None, 1000)])
def test_neighbours_match_brute_force(backend, monkeypatch, max_depth, n_neighbors):
    monkeypatch.setattr(leaves, "_ENTRIES_PER_BLOCK", 2000)
    forest = gt.RandomForestClassifier(12, max_depth=max_depth, random_state=0).fit(X, LABELS)
    expected = dense_proximity(forest.apply(X))
    farther = np.argsort(-expected, axis=1, kind="stable")[:, n_neighbors:]
    np.put_along_axis(expected, farther, 0, axis=1)

    found = forest.set_params(backend=backend).proximity(X, n_neighbors=n_neighbors)
    assert_array_equal(found.toarray(), expected)
    assert found.nnz == np.count_nonzero(expected)


@pytest.mark.usefixtures("_crowded")
def test_crowded_rows_get_exact_proximities_of_nearly_the_nearest(backends):
    rows, y = mixed_table(1500)
    forest = gt.RandomForestClassifier(20, max_depth=4, random_state=0).fit(rows, classes_of(y))
    everything = dense_proximity(forest.apply(rows))
    found, *others = (forest.set_params(backend=name).proximity(rows).tocoo() for name in backends)
    assert all((other != found).nnz == 0 for other in others)
    assert_array_equal(found.data, everything[found.row, found.col])
    assert_array_equal(np.bincount(found.row), 10)
    assert 0.99 < found.sum() / np.sort(everything, axis=1)[:, -10:].sum() < 1


def test_huge_leaves_take_linear_memory():
    rows = np.random.default_rng(0).normal(size=(60_000, 3))
    forest = gt.RandomForestRegressor(8, max_depth=1, random_state=0).fit(rows, rows.sum(axis=1))
    tracemalloc.start()
    found, scores = forest.proximity(rows, n_neighbors=3), forest.outlier_scores(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.nnz == 3 * len(rows)
    assert np.isfinite(scores).all()
    assert peak < 200e6  # one byte a pair would be 3,600 MB


def breiman_scores(proximities, n_trees):
    raw = 1 / np.maximum((proximities**2).sum(axis=1), 1 / n_trees**2)
    return (raw - np.median(raw)) / median_abs_deviation(raw, scale="normal")


@pytest.mark.parametrize("meetings_per_pair", [0, np.inf], ids=["tree pairs", "meetings"])
def test_outlier_scores_match_brute_force(backend, monkeypatch, meetings_per_pair):
    monkeypatch.setattr(outliers, "MEETINGS_PER_TREE_PAIR", meetings_per_pair)
    classifier = gt.RandomForestClassifier(9, random_state=0).fit(X, LABELS)
    scores = classifier.set_params(backend=backend).outlier_scores(X, LABELS)
    for label in classifier.classes_:
        within = dense_proximity(classifier.apply(X[label == LABELS]))
        assert_allclose(scores[label == LABELS], breiman_scores(within, 9), atol=1e-12)

    regressor = gt.RandomForestRegressor(9, random_state=0).fit(X, Y)
    expected = breiman_scores(dense_proximity(regressor.apply(X)), 9)
    assert_allclose(regressor.set_params(backend=backend).outlier_scores(X), expected, atol=1e-12)


def test_changed_labels_stand_out():
    rows, y = load_digits(return_X_y=True)
    generator, n_changed = np.random.default_rng(0), round(0.02 * len(y))
    changed = generator.choice(len(y), n_changed, replace=False)
    y[changed] = (y[changed] + generator.integers(1, 10, n_changed)) % 10
    scores, is_changed = gt.outlier_scores(rows, y, random_state=0), np.isin(range(len(y)), changed)
    assert roc_auc_score(is_changed, scores) >= 0.99
    assert is_changed[np.argsort(-scores)[:n_changed]].mean() >= 0.75


def test_without_labels_rows_that_break_a_relation_stand_out():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(1000, 1)) + 0.1 * generator.normal(size=(1000, 4))
    rows[:10] = [generator.permutation([-1.0, -0.4, 0.4, 1.0]) for _ in range(10)]
    scores = gt.outlier_scores(rows, random_state=0)
    assert roc_auc_score(np.arange(1000) < 10, scores) > 0.99


def test_scores_without_labels_are_the_same_on_every_backend(backends):
    first, *others = (
        gt.outlier_scores(X, n_estimators=4, random_state=0, backend=name) for name in backends
    )
    assert np.ptp(first) > 0
    assert_array_equal(others, [first, first])


def test_groups_default_to_predictions_and_may_be_lone_rows():
    forest = gt.RandomForestClassifier(5, max_depth=2, random_state=0).fit(X, LABELS)
    assert_array_equal(forest.outlier_scores(X), forest.outlier_scores(X, forest.predict(X)))
    assert_array_equal(forest.outlier_scores(X[:2], ["a", "b"]), [0, 0])
    assert forest.proximity(X[:1]).nnz == 0


def test_bad_input_is_named():
    forest = gt.RandomForestClassifier(2).fit(X, LABELS)
    with pytest.raises(ValueError, match="n_neighbors"):
        forest.proximity(X, n_neighbors=0)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        forest.outlier_scores(X, LABELS[1:])
    with pytest.raises(TypeError, match=r"call model\.outlier_scores"):
        gt.outlier_scores(forest, X)
    with pytest.raises(ValueError, match="Pass floats"):
        gt.outlier_scores(np.arange(300.0)[:, None], np.arange(300))


def test_outlier_scores_take_a_dict_of_columns():
    X = np.random.default_rng(0).normal(size=(60, 2))
    y, settings = X[:, 0] > 0, {"n_estimators": 5, "random_state": 0}
    found = gt.outlier_scores({"a": X[:, 0], "b": X[:, 1]}, y, **settings)
    np.testing.assert_equal(found, gt.outlier_scores(X, y, **settings))
