"""A booster whose rows are sharded over worker processes equals one that is fitted locally."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import gputrees as gt
import gputrees.dask as gd
from gputrees.dask import pool
from gputrees.objectives.regression import REGRESSION_OBJECTIVES
from tests.dask.support import assert_same_fit, dask_frame, use_backend
from tests.estimators.test_boosted_categories import has_both_views, long_tail
from tests.files.models import mixed_frame, numeric_data
from tests.objectives.test_objectives import OwnSquaredError

Classifier, Regressor = gd.HistGradientBoostingClassifier, gd.HistGradientBoostingRegressor
SMALL = {"max_iter": 3, "min_samples_leaf": 5, "max_leaf_nodes": 8}


def frame_score(model, X, y, sample_weight=None):
    assert isinstance(X, pd.DataFrame)
    return model.score(X, y, sample_weight)


@pytest.mark.parametrize(
    "estimator",
    [
        Classifier(class_weight="balanced", early_stopping=True, max_features=0.5),
        Classifier(class_weight={"low": 0.0}, early_stopping=True, scoring="accuracy"),
        Regressor(subsample=0.6, early_stopping=True, interaction_cst="pairwise", max_bins=300),
        Regressor("quantile", quantile=0.8, early_stopping=True, scoring=frame_score),
        Regressor("gamma", max_depth=3, l2_regularization=1.0),
        Regressor("poisson", early_stopping=True, validation_fraction=None),
        Regressor("absolute_error", subsample=0.7, early_stopping=True),
    ],
    ids=lambda estimator: f"{estimator.loss}-{estimator.early_stopping}",
)
def test_every_loss_and_score_on_partitions_that_do_not_line_up(client, estimator):
    X, labels, values, weights = mixed_frame()
    y = pd.Series(labels if is_classifier(estimator) else np.abs(values) + 1)
    weights = np.where(np.arange(len(X)) < 3, 0, weights)  # a partition with no weight at all
    spread = dask_frame(X), dd.from_pandas(y, 2), da.from_array(weights, 70)
    model, local = assert_same_fit(estimator.set_params(**SMALL), (X, y, weights), spread)
    np.testing.assert_array_equal(model.predict(spread[0]).compute(), local.predict(X))


@pytest.mark.parametrize("scoring", ["loss", "roc_auc"])
def test_validation_rows_stop_the_fit_at_the_same_round(client, scoring):
    X, y = numeric_data(900)
    whole = {"X_val": X[600:], "y_val": y[600:], "sample_weight_val": np.arange(300.0)}
    spread = {name: da.from_array(rows, len(name) * 10) for name, rows in whole.items()}
    estimator = Classifier(learning_rate=1.0, n_iter_no_change=2, scoring=scoring, random_state=0)
    local = estimator.to_local().fit(X[:600], y[:600], **whole)
    model = estimator.fit(da.from_array(X[:600], (250, 5)), y[:600], **spread)
    assert model.fingerprint() == local.fingerprint()
    assert model.n_iter_ < model.max_iter
    np.testing.assert_array_equal(model.validation_score_, local.validation_score_)


@pytest.mark.parametrize("metrics", [None, ["loss", "roc_auc", "average_precision", "accuracy"]])
def test_watched_sets_callbacks_and_regularisers_are_those_of_a_local_fit(client, metrics):
    def halve(latest):
        latest.learning_rate /= 2

    X, y = numeric_data(900)
    penalties = {"l1_regularization": 0.5, "min_split_gain": 1.0, "min_hessian_leaf": 3.0}
    estimator = Classifier(early_stopping=True, max_features_per_tree=0.6, **penalties, **SMALL)
    given = {"metrics": metrics, "callbacks": [halve]}
    local = estimator.set_params(random_state=0).to_local()
    local.fit(X[:600], y[:600], eval_set=[(X[600:], y[600:])], **given)
    new = da.from_array(X[600:], (70, 5)), da.from_array(y[600:], 110)
    model = estimator.fit(da.from_array(X[:600], (250, 5)), y[:600], eval_set=[new], **given)
    assert model.fingerprint() == local.fingerprint()
    np.testing.assert_equal(model.history_, local.history_)
    first = model.predict_proba(new[0], n_iter=2).compute()
    np.testing.assert_array_equal(first, local.predict_proba(X[600:], n_iter=2))


def test_an_outside_objective_gives_the_built_in_model(client, monkeypatch):
    X, _ = numeric_data()
    y, settings = X[:, 0] * X[:, 1], {"early_stopping": True, "random_state": 0, **SMALL}
    expected = gt.HistGradientBoostingRegressor(**settings).fit(X, y)
    monkeypatch.setitem(REGRESSION_OBJECTIVES, "own", OwnSquaredError)
    model = Regressor("own", **settings).fit(da.from_array(X, (80, 5)), y)
    assert model.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)


def test_many_categories_and_a_warm_start(client):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 100, 2000)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "noise": rng.random(2000)})
    y, spread = (np.sin(shop) + rng.normal(size=2000) / 4).round(), dask_frame(X, (0, 700, 2000))
    estimator = Classifier(warm_start=True, early_stopping=True, **SMALL)
    model, local = assert_same_fit(estimator, (X, y), (spread, y))
    assert model._model.schema.columns[0].by_target
    model.set_params(max_iter=5).fit(spread, y)
    assert model.fingerprint() == local.set_params(max_iter=5).fit(X, y).fingerprint()


def test_both_views_of_a_column_with_light_rows_and_idle_columns(client):
    X, y = long_tail()
    X, weights = np.column_stack([X, np.zeros((len(X), 5))]), np.where(X[:, 0] > 1, 1e-9, 1.0)
    estimator = Regressor(categorical_features=[1], max_features=0.5, warm_start=True, **SMALL)
    estimator.set_params(learning_rate=0.6, max_iter=6)
    spread = da.from_array(X, (600, 7)), y, weights
    model, local = assert_same_fit(estimator, (X, y, weights), spread)
    assert has_both_views(model)
    model.set_params(max_iter=8).fit(*spread)
    assert model.fingerprint() == local.set_params(max_iter=8).fit(X, y, weights).fingerprint()


def test_sparse_rows_with_many_categories_and_validation(client):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 100, (1500, 40)) * (rng.random((1500, 40)) < 0.02)
    X[:, 0] = rng.integers(0, 100, 1500)
    X, y = sparse.csr_array(X, dtype=float), np.sin(X[:, 0]) + X[:, 1] / 50
    estimator = Regressor(categorical_features=[0], random_state=0, **SMALL)
    given = {"X": X[:1200], "y": y[:1200], "X_val": X[1200:], "y_val": y[1200:]}
    local, model = estimator.to_local().fit(**given), estimator.fit(**given)
    assert model._model.schema.columns[0].by_target
    assert model.fingerprint() == local.fingerprint()
    np.testing.assert_array_equal(model.validation_score_, local.validation_score_)


def test_local_data_and_the_saved_model(client, tmp_path):
    X, y = numeric_data()
    model, local = assert_same_fit(Classifier(**SMALL), (X, y), (X, y))
    lazy = model.decision_function(da.from_array(X, (80, 5)))
    np.testing.assert_array_equal(lazy.compute(), local.decision_function(X))
    model.save(tmp_path / "model")
    assert type(gt.load(tmp_path / "model")) is gt.HistGradientBoostingClassifier
    assert pickle.loads(pickle.dumps(model)).fingerprint() == local.fingerprint()


@pytest.mark.parametrize(
    "estimator",
    [
        Classifier(subsample=0.8, early_stopping=True, scoring=None, **SMALL),
        Regressor("absolute_error", early_stopping=True, **SMALL),
    ],
    ids=["classes", "values"],
)
def test_workers_of_different_backends_that_add_up_for_each_other(client, monkeypatch, estimator):
    monkeypatch.setattr(pool, "FAN_IN", 2)
    X, labels, values, weights = mixed_frame()
    y = labels if is_classifier(estimator) else values
    for worker, name in zip(client.nthreads(), ["numpy", "cuda", "numba"], strict=True):
        client.run(use_backend, name, workers=[worker])
    try:
        spread = dask_frame(X, (0, 100, 200, 300))
        estimator = clone(estimator).set_params(warm_start=True)
        model, local = assert_same_fit(estimator, (X, y, weights), (spread, y, weights))
        model.set_params(max_iter=4).fit(spread, y, weights, X_val=spread, y_val=y)
    finally:
        client.run(use_backend, "")
    assert model.backend_ == "cuda+numba+numpy"
    local.set_params(max_iter=4).fit(X, y, weights, X_val=X, y_val=y)
    assert model.fingerprint() == local.fingerprint()
    np.testing.assert_array_equal(model.validation_score_, local.validation_score_)


def test_bad_targets_are_named(client):
    X, y = numeric_data()
    lazy, labels = da.from_array(X, (80, 5)), da.from_array(y, 70)
    for estimator, bad, message in [
        (Classifier(), {"y": labels[:150]}, "X has 200 rows, and y has 150"),
        (Classifier(), {"y": lazy[:, 0]}, "Unknown label type"),
        (Classifier(), {"y": da.from_array(np.column_stack([y, np.arange(200) % 3]))}, "just two"),
        (Classifier(), {"y": y, "X_val": lazy, "y_val": labels + 1}, "not among y's classes"),
        (Regressor(), {"y": da.where(labels, np.nan, 1.0)}, "y contains NaN"),
        (Regressor("gamma"), {"y": labels}, "strictly positive"),
        (Regressor(), {"y": y, "sample_weight": labels - 1}, "Negative values"),
        (Regressor(), {"y": y, "sample_weight": labels * 0}, "at least one non-zero"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(lazy, **bad)
