"""A booster ends at its best round, which a small table chooses by cross-validation."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss, make_scorer, mean_poisson_deviance, roc_auc_score

import gputrees as gt
from tests.support import fit_everywhere, noisy

Classifier, Regressor = gt.HistGradientBoostingClassifier, gt.HistGradientBoostingRegressor


@pytest.mark.parametrize("settings", [{"learning_rate": 0.5}, {"n_iter_no_change": 100}], ids=repr)
def test_a_fit_ends_at_its_best_round(settings):
    (X, y), (X_val, y_val) = noisy(400), noisy(400, seed=1)
    model = Classifier(random_state=0, **settings).fit(X, y, X_val=X_val, y_val=y_val)
    whole = clone(model).set_params(early_stopping=False).fit(X, y)
    losses = [log_loss(y_val, stage) for stage in whole.staged_predict_proba(X_val)]
    assert model.n_iter_ == 1 + np.argmin(losses) < 100
    assert len(model.train_score_) == len(model.validation_score_) == model.n_iter_ + 1
    assert model.validation_score_[-1] == pytest.approx(-min(losses))
    plain = whole.set_params(max_iter=model.n_iter_).fit(X, y)
    assert plain.fingerprint() == model.fingerprint()
    np.testing.assert_array_equal(plain.feature_gains_, model.feature_gains_)

    model.set_params(warm_start=True, early_stopping=False, max_iter=model.n_iter_ + 2).fit(X, y)
    assert model.fingerprint() == plain.set_params(max_iter=model.n_iter_).fit(X, y).fingerprint()


def test_a_fit_that_learns_nothing_keeps_one_round():
    X, y = noisy(400)
    model = Classifier(random_state=0).fit(X, y, X_val=X, y_val=1 - y)
    assert model.n_iter_ == 1
    assert model.set_params(warm_start=True).fit(X, y, X_val=X, y_val=1 - y).n_iter_ == 1


@pytest.mark.parametrize("scoring", ["loss", "neg_log_loss"])
def test_class_weights_apply_to_the_validation_rows(scoring):
    (X, values), (X_val, held) = noisy(600, classes=0), noisy(600, classes=0, seed=1)
    y, y_val = values > 1.5, held > 1.5
    model = Classifier(class_weight="balanced", scoring=scoring, max_iter=5, random_state=0)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    weights = (1 / np.bincount(y))[y_val.astype(int)]
    expected = log_loss(y_val, model.predict_proba(X_val), sample_weight=weights)
    assert model.validation_score_[-1] == pytest.approx(-expected)
    model.set_params(early_stopping=False, max_iter=model.n_iter_)
    *_, watched = model.fit(X, y, eval_set=[(X_val, y_val)], metrics=["loss"]).history_.values()
    assert watched["loss"][-1] == pytest.approx(expected)


def test_rare_counts_keep_their_mean():
    rng = np.random.default_rng(0)
    X, exposure = rng.uniform(0, 2, (18_000, 5)), rng.uniform(0.1, 1, 18_000)
    rates = rng.poisson(0.01 * X[:, 0] * exposure) / exposure
    model = Regressor("poisson", random_state=0).fit(X[:9000], rates[:9000], exposure[:9000])
    predicted, held = model.predict(X[9000:]), {"sample_weight": exposure[9000:]}
    assert predicted.mean() == pytest.approx(0.01, rel=0.25)
    constant = mean_poisson_deviance(rates[9000:], np.full(9000, 0.01), **held)
    assert mean_poisson_deviance(rates[9000:], predicted, **held) < 1.03 * constant


@pytest.mark.parametrize("n_rows", [100, 200, 900])
def test_noisy_classes_are_no_worse_than_a_constant(n_rows):
    X, y = noisy(5000)
    y = np.where(np.random.default_rng(1).random(5000) < 0.35, 1 - y, y)
    model = Classifier(random_state=0).fit(X[:n_rows], y[:n_rows])
    assert model.do_early_stopping_
    assert log_loss(y[n_rows:], model.predict_proba(X[n_rows:])) < 1.03 * np.log(2)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_the_folds_choose_the_rounds_and_all_the_rows_are_fitted(kind, backends):
    X, y = noisy(150, 3, classes=3)
    estimator = kind(learning_rate=0.7, max_iter=12, max_leaf_nodes=4, n_iter_no_change=2)
    model, *others = fit_everywhere(estimator.set_params(random_state=0), backends, X, y)
    assert model.n_iter_ == model.validation_score_[1:].argmax() + 1 < 12
    assert len(model.train_score_) == len(model.validation_score_) == model.n_iter_ + 1
    for other in [*others, clone(model).set_params(memory_limit=1e8).fit(X, y)]:
        np.testing.assert_array_equal(other.validation_score_, model.validation_score_)
    plain = clone(model).set_params(early_stopping=False, max_iter=model.n_iter_)
    assert plain.fit(X, y).fingerprint() == model.fingerprint()


def test_a_scorer_and_the_patience_count_in_the_folds():
    X, y = noisy(600)
    function = make_scorer(roc_auc_score, response_method="decision_function")
    named, called, patient = (
        Classifier(scoring=scoring, n_iter_no_change=patience, max_iter=40, random_state=0).fit(
            X, y
        )
        for scoring, patience in (("roc_auc", 1), (function, 1), ("roc_auc", 40))
    )
    assert named.validation_score_[0] == 0.5
    np.testing.assert_allclose(named.validation_score_, called.validation_score_)
    assert patient.n_iter_ > named.n_iter_


@pytest.mark.parametrize(
    ("n_rows", "settings"),
    [(80, {}), (400, {"warm_start": True}), (400, {"early_stopping": False})],
    ids=repr,
)
def test_some_fits_run_every_round(n_rows, settings):
    model = Classifier(learning_rate=1.0, max_iter=30, **settings).fit(*noisy(n_rows))
    assert (model.n_iter_, model.do_early_stopping_, model.validation_score_.size) == (30, False, 0)


def test_a_class_of_one_row_stays_in_every_folds_training_rows():
    X, y = noisy(400)
    y[0] = 2
    assert Classifier(random_state=0).fit(X, y).validation_score_.min() > -1
    assert Classifier(scoring="neg_log_loss", max_iter=3).fit(X, y).n_iter_ == 3


def test_a_metric_in_place_of_a_scorer_is_refused_with_the_right_form():
    for metric in (roc_auc_score, lambda truth, predicted: 0.0):
        with pytest.raises(ValueError, match=r"scoring\(estimator, X, y\).*make_scorer"):
            Classifier(scoring=metric).fit(*noisy())
