"""Inputs that break tree libraries, on every backend."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import gputrees as gt
from gputrees.backends.cuda.tuning import Tuning
from tests.backends import cuda_backend
from tests.support import CLASSIFIERS, REGRESSORS, name_of, noisy, seeded

STEPS = np.arange(200.0)[:, None]


@pytest.fixture
def large(backend):
    """The backend, with the kernel sizes that users get: emulating tiny blocks would be slow."""
    if backend != "cuda":
        yield backend
        return
    with cuda_backend(Tuning()):
        yield backend


def test_a_chain_as_deep_as_the_data(backend):
    y = np.arange(200) % 2
    tree = pickle.loads(pickle.dumps(gt.DecisionTreeClassifier(backend=backend).fit(STEPS, y)))
    assert tree.score(STEPS, y) == 1
    assert tree.get_depth() == 199


def test_a_chain_deeper_than_the_recursion_limit():
    X, y = np.arange(3000.0)[:, None], np.arange(3000) % 2
    tree = gt.DecisionTreeClassifier(max_bins=4000).fit(X, y)
    assert tree.score(X, y) == 1
    assert tree.tree_.max_depth == 2999


def test_one_useful_column_among_constants(large):
    X = np.zeros((100_000, 100), np.float32)
    y = X[:, 37] = np.arange(len(X)) % 2
    forest = gt.RandomForestClassifier(2, max_features=1, random_state=0, backend=large).fit(X, y)
    assert forest.score(X[:1000], y[:1000]) == 1


def test_thresholds_lie_midway_across_the_nodes_own_gap(backend):
    x = np.concatenate([np.arange(10), np.arange(90, 100), np.tile(np.arange(100), 3)])
    X = np.column_stack([np.arange(len(x)) >= 20, x])
    y = np.where(X[:, 0], 2, x >= 90)
    tree = gt.DecisionTreeClassifier(backend=backend).fit(X, y)
    assert tree.predict([[0, 30], [0, 70], [0, 49.5], [0, 49.6]]).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("max_features", [1, 5, 10])
def test_identical_columns_are_chosen_equally_often(large, max_features):
    X, y = np.tile(np.arange(8.0)[:, None], 10), np.arange(8) >= 4
    settings = {"max_depth": 1, "max_features": max_features, "bootstrap": False}
    forest = gt.RandomForestClassifier(2000, random_state=0, backend=large, **settings).fit(X, y)
    np.testing.assert_allclose(forest.feature_importances_, 0.1, atol=0.025)


def test_a_flag_set_in_ten_rows_of_a_million(large):
    X = np.zeros((1_000_000, 2), np.float32)
    X[:, 1] = np.random.default_rng(0).normal(size=len(X))
    X[::100_000, 0] = 1
    for seed in range(1 if large == "cuda" else 3):
        tree = gt.DecisionTreeClassifier(random_state=seed, backend=large).fit(X, X[:, 0])
        assert tree.predict(X[::100_000]).tolist() == [1] * 10
        assert tree.get_n_leaves() == 2


def test_balanced_xor(backend):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))
    y = X[:, 0] ^ X[:, 1]
    assert gt.DecisionTreeClassifier(backend=backend).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1, 1e8), (1e100, 0)])
def test_a_step_at_any_scale(backend, scale, shift):
    y = (STEPS[:, 0] >= 70) * scale + shift
    tree = gt.DecisionTreeRegressor(backend=backend).fit(STEPS, y)
    assert np.float32(tree.tree_.threshold).tolist() == [69.5, -2, -2]
    np.testing.assert_array_equal(tree.predict(STEPS), y)


def test_unit_steps_in_clusters_far_apart(backend):
    x = STEPS[:, 0]
    y = (x >= 100) * 1e8 + (x % 100 >= 30)
    tree = gt.DecisionTreeRegressor(backend=backend).fit(STEPS, y)
    assert np.float32(tree.tree_.threshold[tree.tree_.feature == 0]).tolist() == [99.5, 29.5, 129.5]
    np.testing.assert_array_equal(tree.predict(STEPS), y)


@pytest.mark.parametrize("start", [1.7e9, 2**62, -(2**62), np.uint64(2**63 + 5)])
def test_consecutive_timestamps(backend, start):
    X = start + np.arange(60, dtype=np.asarray(start).dtype)[:, None]
    y = np.arange(60) >= 30
    assert gt.DecisionTreeClassifier(backend=backend).fit(X, y).score(X, y) == 1


def test_a_thousand_classes(large):
    y = np.repeat(np.arange(1000), 10)
    X = np.column_stack([y // 32, y % 32])
    assert gt.DecisionTreeClassifier(backend=large).fit(X, y).score(X[::10], y[::10]) == 1


@pytest.mark.parametrize(
    "labels",
    [
        np.array([40, 0, -7]),
        np.array([127, 0, -128], np.int8),
        np.array([f"class {letter}" for letter in "onmlkjihgfedcba"]),
        np.array(["b", "a", "é"], object),
        np.array([3, 1, 2], object),
        np.array([True, False]),
        np.array([b"y", b"x"]),
        np.array(["2024-03-01", "2020-01-01"], "datetime64[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_any_type(backend, labels):
    codes = np.append(np.repeat(np.arange(len(labels) - 1), 4), len(labels) - 1)  # one lone row
    X, y = codes[:, None], labels[codes]
    forest = gt.RandomForestClassifier(2, bootstrap=False, backend=backend).fit(X, y)
    np.testing.assert_array_equal(forest.classes_, np.sort(labels), strict=True)
    np.testing.assert_array_equal(forest.predict(X), y, strict=True)
    np.testing.assert_array_equal(forest.predict_proba(X), y[:, None] == forest.classes_)
    assert forest.score(X, y) == 1


@pytest.mark.parametrize(
    ("X", "y"),
    [(STEPS, np.full(200, 3)), (np.ones((8, 2)), np.arange(8) // 6), ([[1.0, 2.0]], [5])],
    ids=["constant y", "constant X", "one row"],
)
def test_nothing_to_learn(backend, X, y):
    _, counts = np.unique(y, return_counts=True)
    settings = {"n_estimators": 3, "bootstrap": False, "backend": backend}
    classifier = pickle.loads(pickle.dumps(gt.RandomForestClassifier(**settings).fit(X, y)))
    regressor = pickle.loads(pickle.dumps(gt.RandomForestRegressor(**settings).fit(X, y)))
    np.testing.assert_allclose(classifier.predict_proba(X)[0], counts / len(y))
    np.testing.assert_allclose(regressor.predict(X), np.mean(y))
    assert not classifier.feature_importances_.any()
    assert not regressor.feature_importances_.any()


def test_a_count_must_be_an_integer():
    X, y = noisy()
    with pytest.raises(ValueError, match="min_samples_split"):
        gt.DecisionTreeClassifier(min_samples_split=22.0).fit(X, y)
    tree = gt.DecisionTreeClassifier(min_samples_split=np.int64(22)).fit(X, y).tree_
    assert 22 <= tree.n_node_samples[tree.children_left >= 0].min() < 40


@pytest.mark.parametrize("estimator", CLASSIFIERS + REGRESSORS, ids=name_of)
def test_the_label_is_that_a_column_is_missing(backend, estimator):
    X, _ = noisy(240, 3)
    y = (np.arange(240) % 3 == 0).astype(int)
    X[y == 1, 1] = np.nan
    model = seeded(estimator, backend=backend).fit(X[:120], y[:120])
    assert model.score(X[120:] * 5, y[120:]) == 1


def test_memory_stays_flat_over_many_fits(backend):
    X, y = noisy(100)

    def traced_after(cycles):
        for _ in range(cycles):
            gt.RandomForestClassifier(2, backend=backend).fit(X, y).predict(X)
        gc.collect()
        snapshot = tracemalloc.take_snapshot()  # emulated device memory is NumPy's too
        arrays = snapshot.filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        return sum(trace.size for trace in arrays.traces)

    gt.RandomForestClassifier(2, backend=backend).fit(X, y).predict(X)
    tracemalloc.start()
    try:
        before = traced_after(3)
        assert traced_after(100) - before < 1000
    finally:
        tracemalloc.stop()


def test_the_top_thousandth_of_a_heavy_tail(large):
    x = np.random.default_rng(0).lognormal(sigma=2, size=100_000)
    y = x > np.quantile(x, 0.999)
    tree = gt.DecisionTreeClassifier(backend=large).fit(x[:, None], y)
    assert (tree.predict(x[:, None]) != y).mean() <= 0.0003
