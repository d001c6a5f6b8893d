"""AdaBoost, and hard-example boosting."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.datasets import make_hastie_10_2
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import gputrees as gt
from gputrees.builder.adaboost import rounds
from tests.support import fit_everywhere, name_of, noisy, seeded


@pytest.mark.parametrize(("classes", "learning_rate"), [(2, 1.0), (4, 0.5)])
@pytest.mark.parametrize("base", [None, GaussianNB()])
def test_samme_equals_scikit_learn_round_by_round(backend, base, classes, learning_rate):
    X, y = noisy(classes=classes)
    X, weights = X.astype(np.float32), np.random.default_rng(0).uniform(0.5, 2, len(y))
    settings = {"n_estimators": 40 if base is None else 5, "learning_rate": learning_rate}
    model = gt.AdaBoostClassifier(base, backend=backend, **settings).fit(X, y, weights)
    expected = ensemble.AdaBoostClassifier(base, **settings).fit(X, y, weights)
    np.testing.assert_allclose(model.estimator_errors_, expected.estimator_errors_, rtol=1e-6)
    np.testing.assert_allclose(model.estimator_weights_, expected.estimator_weights_, rtol=1e-6)
    for method in ("decision_function", "predict_proba", "predict"):
        wanted = list(getattr(expected, f"staged_{method}")(X))
        np.testing.assert_allclose(list(getattr(model, f"staged_{method}")(X)), wanted, atol=1e-6)
        np.testing.assert_allclose(getattr(model, method)(X), wanted[-1], atol=1e-6)
    if base is None:
        np.testing.assert_allclose(model.feature_importances_, expected.feature_importances_)


@pytest.mark.parametrize(
    "tree",
    [
        {},
        {"criterion": "entropy"},
        {"categorical_features": [2]},
        {"min_samples_leaf": 60},
        {"min_impurity_decrease": 0.02},
    ],
    ids=str,
)
def test_fused_stumps_equal_the_general_loop(monkeypatch, backends, tree):
    monkeypatch.setattr(rounds, "_CELLS_PER_CALL", 7 * 2**22)  # seven rounds a call
    X, y = noisy(classes=3)
    X[:, 2], X[::6, 0] = (y + (X[:, 2] > 1)) * 5 % 7, np.nan
    weights = np.arange(len(y)) % 5
    base = gt.DecisionTreeClassifier(max_depth=1, **tree)
    boosted = gt.AdaBoostClassifier(base, n_estimators=20, random_state=0)
    first, *others = fit_everywhere(boosted, backends, X, y, sample_weight=weights)
    assert len(first) > 2
    for other in others:
        np.testing.assert_array_equal(other.estimator_errors_, first.estimator_errors_)


def test_hastie():
    X, y = make_hastie_10_2(12_000, random_state=1)
    model = gt.AdaBoostClassifier(n_estimators=400, random_state=0).fit(X[:2000], y[:2000])
    errors = 1 - np.array(list(model.staged_score(X[2000:], y[2000:])))
    assert errors[0] == pytest.approx(0.46, abs=0.01)
    assert errors[-1] < 0.13


@pytest.mark.parametrize("kind", [gt.AdaBoostClassifier, gt.AdaBoostRegressor])
def test_a_perfect_learner_ends_the_fit(backend, kind):
    X = np.arange(40.0)[:, None] // 20
    model = kind(n_estimators=3, random_state=0, backend=backend).fit(X, X[:, 0])
    assert len(model.estimators_) == 1
    assert model.estimator_weights_.tolist() == [1, 0, 0]
    assert model.estimator_errors_.tolist() == [0, 1, 1]
    assert model.score(X, X[:, 0]) == 1


def test_a_learner_no_better_than_chance(backend):
    X, y = np.zeros((8, 1)), np.arange(8) % 2
    with pytest.raises(ValueError, match="no better than chance"):
        gt.AdaBoostClassifier(backend=backend).fit(X, y)
    regressor = gt.AdaBoostRegressor(random_state=0, backend=backend).fit(X, y)
    assert len(regressor) == 1
    assert 0 <= regressor.predict(X)[0] <= 1


@pytest.mark.parametrize("kind", [gt.AdaBoostClassifier, gt.AdaBoostRegressor])
def test_extreme_rates_and_weights_stay_finite(backends, kind):
    X, y = noisy(classes=3)
    weights = 10 ** np.random.default_rng(0).uniform(-30, 0, len(y))
    for settings, given in [({"learning_rate": 25}, None), ({}, weights)]:
        boosted = kind(n_estimators=20, random_state=0, **settings)
        model, *_ = fit_everywhere(boosted, backends, X, y, sample_weight=given)
        assert np.isfinite(getattr(model, "predict_proba", model.predict)(X)).all()
        assert model.feature_importances_.sum() == pytest.approx(1)


def test_thousands_of_rounds():
    X, y = noisy(100)
    boosted = gt.AdaBoostClassifier(n_estimators=3000, random_state=0)
    model, _ = fit_everywhere(boosted, ["numpy", "numba"], X, y)
    assert len(model) == 3000
    assert 0.2 < model.estimator_errors_[-100:].min() < 0.5
    assert model.score(X, y) == 1


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
@pytest.mark.parametrize("base", [None, KNeighborsRegressor()])
def test_r2_follows_its_definition(backend, base, loss):
    X, y = noisy(classes=0)
    settings = {"n_estimators": 6, "loss": loss, "learning_rate": 0.7, "random_state": 0}
    model = gt.AdaBoostRegressor(base, backend=backend, **settings).fit(X, y)
    predictions = np.array([member.predict(X) for member in model])
    weights = np.ones(len(y))
    for number, predicted in enumerate(predictions):
        relative = abs(predicted - y) / abs(predicted - y).max()
        losses = {"linear": relative, "square": relative**2, "exponential": 1 - np.exp(-relative)}
        error = np.average(losses[loss], weights=weights)
        assert model.estimator_errors_[number] == pytest.approx(error)
        assert model.estimator_weights_[number] == pytest.approx(0.7 * np.log((1 - error) / error))
        weights *= (error / (1 - error)) ** (0.7 * (1 - losses[loss]))
    for count, staged in enumerate(model.staged_predict(X), start=1):
        votes = model.estimator_weights_[:count]
        median = np.quantile(predictions[:count], 0.5, 0, weights=votes, method="inverted_cdf")
        np.testing.assert_array_equal(staged, median)
    assert count == 6
    np.testing.assert_array_equal(model.predict(X), median)


def test_samme_needs_weights():
    with pytest.raises(ValueError, match="doesn't support sample_weight"):
        gt.AdaBoostClassifier(KNeighborsClassifier()).fit(*noisy())


class Recording(LinearRegression):
    def fit(self, X, y):
        self.seen_ = y
        return super().fit(X, y)


def test_each_member_sees_the_last_ones_hardest_rows():
    X, y = noisy(classes=0)
    settings = {"n_estimators": 4, "hard_fraction": 0.4, "max_samples": 50, "random_state": 0}
    model = gt.HardExampleBoostingRegressor(Recording(), **settings).fit(X, y)
    for earlier, later in pairwise(model):
        hardest = np.argsort(-abs(earlier.predict(X) - y))[:20]
        assert len(later.seen_) == 50
        assert set(y[hardest]) < set(later.seen_)
    np.testing.assert_allclose(model.predict(X), np.mean([m.predict(X) for m in model], axis=0))


def test_equally_hard_rows_are_taken_at_random():
    X, y = np.arange(100.0)[:, None], np.arange(100) >= 50
    settings = {"n_estimators": 3, "hard_fraction": 1.0, "max_samples": 30, "random_state": 0}
    model = gt.HardExampleBoostingClassifier(**settings).fit(X, y)
    assert all(0.2 < tree.tree_.value[0, 0, 0] < 0.8 for tree in model)


def test_no_hard_rows_is_bagging():
    X, y = noisy()
    tree = gt.DecisionTreeClassifier(max_depth=4)
    boosted = gt.HardExampleBoostingClassifier(
        tree, n_estimators=5, hard_fraction=0, random_state=0
    )
    bagged = gt.BaggingClassifier(tree, 5, random_state=0)
    assert boosted.fit(X, y).fingerprint() == bagged.fit(X, y).fingerprint()


@pytest.mark.parametrize(
    "base", [gt.DecisionTreeClassifier(max_depth=4), KNeighborsClassifier(1)], ids=name_of
)
def test_hard_example_probabilities_are_averaged(base):
    X, y = noisy(classes=3)
    model = seeded(gt.HardExampleBoostingClassifier(base, n_estimators=6)).fit(X, y)
    stages = np.cumsum([member.predict_proba(X) for member in model], axis=0)
    stages /= np.arange(1, 7)[:, None, None]
    np.testing.assert_allclose(list(model.staged_predict_proba(X)), stages)
    np.testing.assert_allclose(model.predict_proba(X), stages[-1])
