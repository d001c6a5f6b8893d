"""Sparse input stays sparse, and gives the model and the answers of the same data made dense."""

import importlib
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

import gputrees as gt
from benchmarks.workloads import make_readings, make_texts
from gputrees.arrays import on_device, to_host
from gputrees.backends import select_backend
from gputrees.inspection import partial_dependence
from tests.backends import ON_REAL_GPU
from tests.emulator.libraries import CUPYX_SPARSE
from tests.sparse_data import awkward
from tests.support import BOOSTERS, answers, name_of, seeded

LIMITED = {"min_samples_leaf": 3, "max_bins": 8, "categorical_features": [1, 5]}
ESTIMATORS = [
    gt.DecisionTreeClassifier(),
    gt.RandomForestClassifier(3),
    gt.RandomForestClassifier(3, max_features=1, criterion="entropy", **LIMITED),
    gt.ExtraTreesClassifier(3, max_features=2, categorical_features=[1]),
    gt.BaggingClassifier(n_estimators=3, max_features=0.5, bootstrap_features=True),
    gt.BaggingClassifier(gt.DecisionTreeClassifier(max_features=1), 3, max_features=0.5),
    gt.RandomForestRegressor(2, max_features=3, **LIMITED),
    gt.ExtraTreesRegressor(2, max_depth=6, max_features=9, monotonic_cst={0: 1}),
    gt.RandomForestClassifier(2, max_leaf_nodes=9),
    gt.AdaBoostClassifier(n_estimators=3),
    gt.AdaBoostRegressor(gt.DecisionTreeRegressor(max_depth=2, **LIMITED), n_estimators=3),
    gt.HardExampleBoostingClassifier(n_estimators=3),
]


@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_the_model_is_that_of_the_dense_table(estimator, backend):
    X, y = awkward(classes=3 * is_classifier(estimator))
    takes_weights = has_fit_parameter(estimator, "sample_weight")
    options = {"sample_weight": np.arange(len(y)) % 4} if takes_weights else {}
    dense = seeded(estimator, backend="numpy").fit(X.toarray(), y, **options)
    model = seeded(estimator, backend=backend).fit(X, y, **options)
    assert model.fingerprint() == dense.fingerprint()
    np.testing.assert_array_equal(answers(model, X), answers(dense, X.toarray()))


@pytest.mark.usefixtures("always_sparse")
def test_a_booster_stops_early_and_starts_warm_as_on_the_dense_table(backend):
    X, y = awkward(300, classes=3)
    options = {"min_samples_leaf": 12, "categorical_features": [1, 5], "early_stopping": True}
    booster = gt.HistGradientBoostingClassifier(max_iter=2, warm_start=True, **options)

    def fitted(name, X):
        return seeded(booster, backend=name).fit(X, y).set_params(max_iter=4).fit(X, y)

    model, dense = fitted(backend, X), fitted("numpy", X.toarray())
    assert model.fingerprint() == dense.fingerprint()
    np.testing.assert_array_equal(model.validation_score_, dense.validation_score_)
    np.testing.assert_array_equal(model.predict_proba(X), dense.predict_proba(X.toarray()))


@pytest.mark.usefixtures("always_sparse")
def test_unsupervised_forests_and_ordered_categories_match_the_dense_ones():
    X, y = awkward(300, classes=0)
    forest = seeded(gt.IsolationForest(n_estimators=5, backend="numpy"))
    np.testing.assert_array_equal(
        forest.fit(X).score_samples(X), forest.fit(X.toarray()).score_samples(X.toarray())
    )
    codes = np.arange(300) % 80 - 40
    X, y = sparse.hstack([codes[:, None], X], "csr"), y + 10 * np.sin(codes)
    tree = seeded(gt.DecisionTreeRegressor(max_depth=3, categorical_features=[0], backend="numpy"))
    np.testing.assert_array_equal(
        tree.fit(X, y).predict(X), tree.fit(X.toarray(), y).predict(X.toarray())
    )


@pytest.mark.usefixtures("always_sparse")
def test_out_of_bag_tools_explanations_and_warm_starts_match_the_dense_ones(backend):
    X, y = awkward(100, 24, classes=3)
    forest = gt.RandomForestClassifier(6, max_depth=4, categorical_features=[1], warm_start=True)

    def findings(model, first, X):
        model.fit(first, y).set_params(n_estimators=20, oob_score=True).fit(X, y)
        paths, rises = model.decision_path(X)[0], model.oob_permutation_importance(X, y).importances
        found = model.oob_decision_function_, model.apply(X), paths.toarray(), rises
        curves = partial_dependence(model, X, [1, 2], kind="both", grid_resolution=2)
        return (*found, curves.average, curves.individual), model.shap_values(X[:5])

    found, shares = findings(seeded(forest, backend=backend), X.toarray(), X)
    expected, dense_shares = findings(seeded(forest, backend="numpy"), X.toarray(), X.toarray())
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_allclose(shares, dense_shares, atol=1e-12)


@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_passes_blocks_and_threads_do_not_change_the_model(name, monkeypatch):
    X, y = awkward(classes=3)
    estimator = seeded(gt.RandomForestClassifier(70, max_depth=3))
    dense = seeded(estimator, backend="numpy").fit(X.toarray(), y)
    tree = seeded(gt.DecisionTreeClassifier(), backend="numpy").fit(X.toarray(), y)
    monkeypatch.setattr("gputrees.backends.numpy.forest.sparse.LISTED_CELLS", 500)
    monkeypatch.setattr("gputrees.backends.numpy.forest.sparse.CELLS_PER_PASS", 500)
    monkeypatch.setattr("gputrees.backends.numba.forest.grow.SHARED_ROWS", 8)
    monkeypatch.setattr("gputrees.backends.numba.predict.by_row._WALKS_PER_THREAD", 70)
    monkeypatch.setattr("gputrees.prediction.blocks._STORED_BYTES", 2**16)
    for expected in (dense, tree):
        model = seeded(expected, backend=name, n_jobs=3).fit(X, y)
        assert model.fingerprint() == expected.fingerprint()
        np.testing.assert_array_equal(model.predict_proba(X), expected.predict_proba(X.toarray()))
        np.testing.assert_array_equal(model.apply(X), expected.apply(X.toarray()))


@pytest.mark.usefixtures("always_sparse")
def test_a_matrix_that_stores_nothing_gives_one_leaf(backend):
    X, y = sparse.csr_array((9, 5)), np.arange(9) % 3
    model = gt.DecisionTreeClassifier(max_features=2, backend=backend).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), np.full((9, 3), 1 / 3))


@pytest.mark.usefixtures("backends", "always_sparse")
@pytest.mark.parametrize("kind", ["csr_matrix", "csc_matrix", "csr_array", "csc_array"])
@pytest.mark.parametrize("estimator", [gt.RandomForestClassifier(2), BOOSTERS[0]], ids=name_of)
def test_a_device_matrix_is_answered_on_the_device(monkeypatch, estimator, kind):
    X, y = awkward(classes=3)
    xp = select_backend("cuda").xp
    if not ON_REAL_GPU:
        monkeypatch.setitem(sys.modules, "cupy", xp)
        monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", CUPYX_SPARSE)
    given = getattr(importlib.import_module("cupyx.scipy.sparse"), kind)(X)
    model = seeded(estimator, backend="cuda").fit(given, y)
    dense = seeded(model, backend="numpy").fit(X.toarray(), y)
    for method in {"predict", "predict_proba", "apply"} & set(dir(model)):
        found = getattr(model, method)(given)
        assert on_device(found)
        np.testing.assert_array_equal(to_host(found), getattr(dense, method)(X.toarray()))


@pytest.mark.parametrize("name", ["numpy", "numba"])
@pytest.mark.parametrize(
    "estimator",
    [
        gt.RandomForestClassifier(100, max_samples=100, max_depth=2, memory_limit=1.5e8),
        gt.AdaBoostClassifier(n_estimators=3),
    ],
    ids=name_of,
)
def test_memory_follows_the_stored_cells_rather_than_the_shape(estimator, name):
    X, y = make_texts(1000, 200_000, 2)  # 200 MB as dense bins, and 800 MB as floats
    model = seeded(estimator, backend=name)
    model.fit(X[:50], y[:50]).predict(X[:50])  # compiling takes memory of its own
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7e7


def test_a_booster_on_continuous_values_keeps_few_histograms():
    """Nearly every value has a bin, so a histogram for each leaf would take 750 bytes a value."""
    X, y = make_readings(20_000, 1000, 2)
    model = gt.HistGradientBoostingClassifier(max_iter=1, backend="numba", n_jobs=2).fit(X, y)
    tracemalloc.start()
    try:
        model.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 200 * X.nnz
    finally:
        tracemalloc.stop()
