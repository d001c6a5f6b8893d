"""Infinite values sort beyond every finite one."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import is_classifier

import gputrees as gt
from gputrees.inspection import partial_dependence
from tests.exports.test_exports import assert_agrees
from tests.support import (
    BOOSTERS,
    CLASSIFIERS,
    REGRESSORS,
    answers,
    fit_everywhere,
    name_of,
    noisy,
    seeded,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ESTIMATORS = CLASSIFIERS + REGRESSORS + BOOSTERS
LARGEST = np.finfo(np.float64).max


def ratios(estimator=None, dtype=np.float64):
    """A table with both infinities and gaps, and a target that depends on them."""
    X, y = noisy(150, features=3, classes=0)
    X[::9, 0], X[1::9, 0], X[2::9, 0], X[::4, 1] = np.inf, -np.inf, np.nan, np.inf
    y += 3 * np.isinf(X[:, 0])
    return X.astype(dtype), y > 1 if estimator is not None and is_classifier(estimator) else y


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_a_fit_takes_them_as_the_largest_floats(estimator):
    X, y = ratios(estimator)
    clipped = X.clip(-LARGEST, LARGEST)
    model, expected = (seeded(estimator, backend="numpy").fit(each, y) for each in (X, clipped))
    assert model.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(answers(model, X), answers(expected, clipped))
    np.testing.assert_array_equal(answers(model, X.astype(np.float32)), answers(model, X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "estimator", [REGRESSORS[1], REGRESSORS[2], CLASSIFIERS[4], BOOSTERS[1]], ids=name_of
)
def test_backends_and_sparse_tables_agree(backends, always_sparse, estimator, dtype):
    X, y = ratios(estimator, dtype)
    estimator = seeded(estimator)
    dense = fit_everywhere(estimator, backends, X, y)[0]
    assert fit_everywhere(estimator, backends, sparse.csr_array(X), y)[0].fingerprint() == (
        dense.fingerprint()
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [gt.DecisionTreeRegressor, gt.ExtraTreeRegressor])
def test_they_can_be_told_from_every_other_value(backend, kind, dtype):
    largest = np.finfo(dtype).max
    X = np.array([-np.inf, -largest, -1, largest / 2, largest, np.inf, np.nan], dtype)[:, None]
    tree = kind(backend=backend, random_state=0).fit(X, np.arange(7))
    np.testing.assert_array_equal(tree.predict(X), np.arange(7))
    np.testing.assert_array_equal(tree.tree_.predict(X).ravel(), np.arange(7))
    assert "inf" in gt.export_text(tree) or dtype == np.float32


def test_new_finite_values_go_with_the_finite_ones(backend):
    tree = gt.DecisionTreeRegressor(backend=backend).fit([[-np.inf], [0], [np.inf]], [1, 2, 3])
    assert tree.predict([[-1e300], [-1e6], [1e6], [1e300]]).tolist() == [2, 2, 2, 2]
    assert "x0 <= 8.99e+307" in gt.export_text(tree)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("estimator", [REGRESSORS[1], BOOSTERS[1]], ids=name_of)
def test_a_model_that_saw_none_takes_them_as_large(backend, estimator, dtype):
    X, y = ratios(estimator, dtype)
    model = seeded(estimator, backend=backend).fit(np.where(np.isinf(X), np.nan, X), y)
    np.testing.assert_array_equal(model.predict(X), model.predict(X.clip(-99, 99)))
    np.testing.assert_array_equal(model.shap_values(X[:9]), model.shap_values(X[:9].clip(-99, 99)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exports_and_files(dtype, tmp_path):
    X, y = ratios(dtype=dtype)
    model = seeded(REGRESSORS[1]).fit(X, y)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(gt.load(tmp_path / "model").predict(X), model.predict(X))
    for target in ("onnx", "treelite"):
        assert_agrees(model, target, X, model.encode(X))
    assert_agrees(model, "sklearn", X[~np.isinf(X).any(axis=1)].astype(np.float32))
    with pytest.raises(ValueError, match="infinity"):
        model.to_sklearn().predict(X[:1])


def test_frames_records_and_categories():
    X, y = ratios()
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(b=X[:, 1].round())
    forest = gt.RandomForestRegressor(20, categorical_features=["b"], oob_score=True)
    model = seeded(forest).fit(frame, y)
    assert np.inf in model.category_codes()["b"]
    np.testing.assert_array_equal(model.predict(frame.to_dict("records")), model.predict(frame))
    assert np.isfinite(model.oob_permutation_importance(frame, y).importances).all()


def test_partial_dependence_spans_the_finite_values():
    X, y = ratios()
    found = partial_dependence(seeded(REGRESSORS[1]).fit(X, y), X, 1, grid_resolution=10)
    assert np.isfinite(found.grid_values[0]).all()
    assert np.ptp(found.grid_values[0]) > 1


def test_an_isolation_forest_finds_them():
    X, _ = noisy(200)
    X[0, 0], X[1, 1] = np.inf, -np.inf
    scores = gt.IsolationForest(random_state=0).fit(X).score_samples(X)
    assert set(np.argsort(scores)[:2]) == {0, 1}


def test_an_imputer_keeps_them_and_fills_gaps_with_numbers():
    X, _ = ratios()
    X = np.column_stack([X, np.full(len(X), np.inf)])
    with pytest.warns(UserWarning, match="Column 3 has no"):
        filled = gt.ForestImputer(3, max_iter=2, random_state=0).fit_transform(X)
    np.testing.assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    assert np.isfinite(filled[np.isnan(X)]).all()


@pytest.mark.parametrize("kind", [gt.ForestEmbedding, gt.RandomTreesEmbedding])
def test_embeddings_take_them_as_the_largest_floats(kind):
    X, _ = ratios()
    found, expected = (
        sparse.csr_array(kind(n_estimators=5, random_state=0).fit_transform(each)).toarray()
        for each in (X, X.clip(-LARGEST, LARGEST))
    )
    np.testing.assert_allclose(found, expected, atol=1e-9)
