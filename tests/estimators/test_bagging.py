"""Bootstrap samples, and bagging."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import ExtraTreeRegressor

import gputrees as gt
from tests.support import answers, fit_everywhere, noisy, seeded

WEIGHTS = np.array([0.5, 0, 1.5, 3, 1e-3])


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(("n_samples", "n_draws"), [(3, 20_000), (1, 70_000)])
def test_bootstrap_samples(backend, weights, n_samples, n_draws):
    settings = {"weights": weights, "random_state": 0}
    indices = gt.bootstrap_indices(5, n_samples, n_draws, backend=backend, **settings)
    counts = gt.bootstrap_counts(5, n_samples, n_draws, backend=backend, **settings)
    expected = gt.bootstrap_indices(5, n_samples, n_draws, backend="numpy", **settings)
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(counts, [np.bincount(rows, minlength=5) for rows in indices])
    chances = np.full(5, 0.2) if weights is None else weights / weights.sum()
    np.testing.assert_allclose(counts / n_draws, np.tile(chances, (n_samples, 1)), atol=0.015)
    assert not counts[:, chances == 0].any()


@pytest.mark.parametrize(
    "ensemble",
    [
        gt.RandomForestRegressor(3),
        gt.BaggingRegressor(None, 3),
        gt.BaggingRegressor(LinearRegression(), 3),
    ],
)
def test_they_are_the_draws_that_ensembles_use(ensemble):
    X, y = noisy(40, classes=0)
    weights = np.linspace(0, 1, 40)
    model = seeded(ensemble, random_state=7).fit(X, y, weights)
    expected = gt.bootstrap_indices(40, 3, weights=weights, random_state=7)
    np.testing.assert_array_equal(model.estimators_samples_, expected)


@pytest.mark.parametrize("arguments", [(0,), (5, 0), (5, 1, 2.5)])
def test_bad_sizes_are_named(arguments):
    with pytest.raises(ValueError, match=r"'n_\w+' parameter of bootstrap_counts"):
        gt.bootstrap_counts(*arguments)


@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.parametrize("bootstrap_features", [False, True])
def test_each_tree_sees_its_own_rows_and_columns(backends, bootstrap, bootstrap_features):
    X, y = noisy(100, 6, classes=0)
    settings = {"bootstrap": bootstrap, "bootstrap_features": bootstrap_features}
    bagging = gt.BaggingRegressor(
        None, 4, max_samples=0.5, max_features=4, random_state=0, **settings
    )
    model, *_ = fit_everywhere(bagging, backends, X, y)
    members = list(zip(model, model.estimators_samples_, model.estimators_features_, strict=True))
    for tree, rows, columns in members:
        assert (len(rows), len(columns), tree.n_features_in_) == (50, 4, 4)
        assert (len(set(rows)) < 50) == bootstrap
        fitted = np.flatnonzero(tree.predict(X[:, columns]) == y)
        assert set(fitted) == set(rows)
    assert any(len(set(columns)) < 4 for *_, columns in members) == bootstrap_features
    mean = np.mean([tree.predict(X[:, columns]) for tree, _, columns in members], axis=0)
    np.testing.assert_allclose(model.predict(X), mean)


@pytest.mark.parametrize("base", [None, LinearRegression()])
def test_zero_weights_without_bootstrap(backend, base):
    X, _ = noisy(60)
    y, weights = X[:, 0].copy(), np.arange(60) >= 4
    y[:4] = 1e6
    model = gt.BaggingRegressor(base, 2, bootstrap=False, backend=backend).fit(X, y, weights)
    assert all(sorted(rows) == list(range(4, 60)) for rows in model.estimators_samples_)
    np.testing.assert_allclose(model.predict(X)[4:], y[4:], atol=1e-9)


def test_the_base_trees_class_weights_apply(backends):
    X, y = noisy(classes=4)
    tree = gt.DecisionTreeClassifier(max_depth=2, class_weight={True: 50})
    model, *_ = fit_everywhere(gt.BaggingClassifier(tree, 3, random_state=0), backends, X, y == 0)
    for member, rows in zip(model, model.estimators_samples_, strict=True):
        expected = np.where(y[rows] == 0, 50, 1).sum()
        assert member.tree_.weighted_n_node_samples[0] == pytest.approx(expected)


@pytest.mark.parametrize("base", [LogisticRegression(), KNeighborsClassifier(), RidgeClassifier()])
@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_other_classifiers(base, voting):
    X, y = noisy(classes=3)
    y = np.array(["x", "b", "a"])[y]
    settings = {"max_features": 4, "voting": voting, "oob_score": True, "random_state": 0}
    model = gt.BaggingClassifier(base, 20, **settings).fit(X, y)
    is_soft = voting == "soft" and hasattr(base, "predict_proba")
    scores = [
        member.predict_proba(X[:, used])
        if is_soft
        else member.predict(X[:, used])[:, None] == model.classes_
        for member, used in zip(model, model.estimators_features_, strict=True)
    ]
    np.testing.assert_allclose(model.predict_proba(X), np.mean(scores, axis=0))
    assert 0.45 < model.oob_score_ <= model.score(X, y)
    assert not hasattr(model, "fingerprint")


def test_a_class_that_a_sample_lacks_keeps_its_column():
    X, y = np.arange(30.0)[:, None], np.array([0] + [1] * 14 + [2] * 15)
    model = gt.BaggingClassifier(KNeighborsClassifier(1), 20, random_state=0).fit(X, y)
    assert {len(member.classes_) for member in model} == {2, 3}
    np.testing.assert_array_equal(model.predict_proba(X[[7, 25]]), [[0, 1, 0], [0, 0, 1]])


def test_processes_and_warm_starts_change_nothing():
    X, y = noisy(classes=0)
    bagging = gt.BaggingRegressor(ExtraTreeRegressor(), 5, max_features=3)
    expected = answers(seeded(bagging).fit(X, y), X)
    warm = seeded(bagging, n_estimators=2, warm_start=True, n_jobs=2).fit(X, y)
    np.testing.assert_array_equal(answers(warm.set_params(n_estimators=5).fit(X, y), X), expected)


def test_other_estimators_get_frames_as_frames():
    frame = pd.DataFrame({"city": list("abc") * 20, "size": np.arange(60.0)})
    encoder = make_column_transformer((OneHotEncoder(), ["city"]))
    model = gt.BaggingClassifier(make_pipeline(encoder, LogisticRegression()), 3, random_state=0)
    assert (
        model.fit(frame, frame.city == "b").score(frame[["size", "city"]], frame.city == "b") == 1
    )


def test_several_outputs_with_another_regressor():
    X, _ = noisy()
    bagging = gt.BaggingRegressor(LinearRegression(), 20, oob_score=True, random_state=0)
    np.testing.assert_allclose(bagging.fit(X, X[:, :2]).predict(X), X[:, :2], atol=1e-9)
    assert bagging.oob_score_ == pytest.approx(1)


def test_a_warm_start_uses_the_estimator_as_it_now_is():
    X, y = noisy()
    bagging = gt.BaggingClassifier(gt.DecisionTreeClassifier(), 1, warm_start=True).fit(X, y)
    bagging.set_params(n_estimators=2, estimator__max_depth=1).fit(X, y)
    assert bagging[0].get_depth() > bagging[1].get_depth() == 1
    with pytest.raises(ValueError, match="cannot mix"):
        bagging.set_params(n_estimators=3, estimator=LogisticRegression()).fit(X, y)


def test_a_subclassed_trees_own_fit_is_called():
    class Doubling(gt.DecisionTreeRegressor):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, 2 * y, sample_weight)

    X, y = noisy()
    assert (gt.BaggingRegressor(Doubling(), 2).fit(X, np.ones(len(y))).predict(X) == 2).all()


def test_a_member_that_drew_a_column_twice_keeps_the_names():
    X, y = noisy()
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = gt.BaggingClassifier(bootstrap_features=True, random_state=0).fit(frame, y)
    assert any(len(set(columns)) < 5 for columns in model.estimators_features_)
    for tree, columns in zip(model, model.estimators_features_, strict=True):
        assert tree.feature_names_in_.tolist() == frame.columns[columns].tolist()
    mean = np.mean([tree.predict_proba(frame) for tree in model], axis=0)
    np.testing.assert_allclose(model.predict_proba(frame), mean)


class RowRecorder(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.rows_ = X[:, 0]
        return self

    def predict(self, X):
        return X[:, 0]


def test_the_samples_are_the_rows_that_another_librarys_members_saw():
    X = np.arange(30.0)[:, None]
    model = gt.BaggingRegressor(RowRecorder(), 3, random_state=0).fit(X, X[:, 0])
    np.testing.assert_array_equal([each.rows_ for each in model], model.estimators_samples_)


def test_foreign_members_match_columns_whose_labels_are_not_text():
    X, y = noisy(200, classes=0)
    frame = pd.DataFrame(X, columns=2020 + np.arange(X.shape[1]))
    model = gt.BaggingRegressor(LinearRegression(), 3, random_state=0).fit(frame, y)
    np.testing.assert_allclose(model.predict(frame.iloc[:, ::-1]), model.predict(frame))
    with pytest.warns(UserWarning, match="X has column 2021 where"):
        model.predict(frame.set_axis(frame.columns + 1, axis=1))


def test_a_predict_method_that_the_ensemble_skips_is_warned_of():
    class Clipped(gt.DecisionTreeRegressor):
        def predict(self, X, check_input=True):
            return super().predict(X).clip(0)

    with pytest.warns(UserWarning, match=r"never calls Clipped\.predict"):
        gt.BaggingRegressor(Clipped(), 2).fit(*noisy(50, classes=0))
