"""Huber, Tweedie, several quantiles, several outputs, shared trees, offsets and custom losses."""

import numpy as np
import onnxruntime
import pytest
import sklearn
import treelite
from sklearn.base import clone, is_classifier
from sklearn.metrics import (
    log_loss,
    make_scorer,
    mean_pinball_loss,
    mean_poisson_deviance,
    mean_tweedie_deviance,
)
from sklearn.model_selection import cross_val_predict, cross_val_score

import gputrees as gt
from gputrees.objectives.regression import capped_exp
from tests.support import answers, fit_everywhere, noisy

Classifier, Regressor = gt.HistGradientBoostingClassifier, gt.HistGradientBoostingRegressor
SMALL = {"max_iter": 3, "max_leaf_nodes": 5, "random_state": 0, "backend": "numpy"}
FIXED = {**SMALL, "early_stopping": False}

X, SIGNAL = noisy(300, classes=0)
VALUES = np.column_stack([SIGNAL, 1000 * X[:, 2], X[:, 3] ** 2])
OFFSET = np.random.default_rng(1).normal(size=len(X)) - 1
LABELS = np.column_stack([SIGNAL > 0, X[:, 2] + OFFSET > 0, X[:, 3] > 99]).astype(int)
CLASSES = np.digitize(SIGNAL, [-1, 0, 1])
COUNTS = np.random.default_rng(2).poisson(np.exp(OFFSET + SIGNAL / 2)).astype(float)
WEIGHTS = np.arange(len(X)) % 5 / 3


def squared_error(y, raw):
    return raw - y, np.ones_like(raw)


class OwnPoisson(gt.Objective):
    """Its loss lacks the constant, and so is often negative."""

    link = "exp"
    quantile = "an attribute of the user's own"

    def gradients(self, y, raw):
        return capped_exp(raw) - y, capped_exp(raw)

    def loss(self, y, raw):
        return capped_exp(raw) - y * raw - 2


#: An estimator, its target and its offset.
CASES = {
    "huber": (Regressor("huber"), SIGNAL, OFFSET),
    "tweedie": (Regressor("tweedie", power=1.3), COUNTS * 0.7, OFFSET),
    "quantiles": (Regressor("quantile", quantile=[0.45, 0.5, 0.9]), SIGNAL, None),
    "shared quantiles": (
        Regressor("quantile", quantile=[0.1, 0.9], shared_trees=True),
        SIGNAL,
        OFFSET,
    ),
    "values": (Regressor(), VALUES, None),
    "rates": (Regressor("gamma"), np.abs(VALUES), VALUES / 1000),
    "shared values": (Regressor(shared_trees=True), VALUES, None),
    "labels": (Classifier(), LABELS, None),
    "shared labels": (Classifier(shared_trees=True, subsample=0.7), LABELS, None),
    "shared classes": (Classifier(shared_trees=True, l1_regularization=0.1), CLASSES, None),
    "classes with offsets": (Classifier(), CLASSES, X[:, :4]),
    "function": (Regressor(squared_error, scoring="r2"), VALUES, None),
    "objective": (Regressor(OwnPoisson()), COUNTS, OFFSET),
}


def case_of(name, **parameters):
    estimator, y, offset = CASES[name]
    estimator = clone(estimator).set_params(**{**SMALL, "early_stopping": True, **parameters})
    return estimator, y, {} if offset is None else {"offset": offset}


def answer(model, **given):
    return (model.predict_proba if is_classifier(model) else model.predict)(X, **given)


@pytest.mark.parametrize("name", CASES)
def test_every_backend_fits_the_same_model(name, backend):
    estimator, y, given = case_of(name, max_iter=2)
    expected = clone(estimator).fit(X, y, WEIGHTS, **given)
    model = estimator.set_params(backend=backend).fit(X, y, WEIGHTS, **given)
    assert model.fingerprint() == expected.fingerprint()
    assert model.train_score_[-1] > model.train_score_[0]
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)
    np.testing.assert_array_equal(answer(model, **given), answer(expected, **given))


@pytest.mark.parametrize("name", CASES)
def test_a_model_is_saved_staged_explained_and_exported(name, tmp_path):
    estimator, y, given = case_of(name, early_stopping="auto")
    model = estimator.fit(X, y, **given)
    expected = answer(model, **given)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(answer(gt.load(tmp_path / "model"), **given), expected)
    *_, last = model.staged_predict(X, **given)
    np.testing.assert_array_equal(last, model.predict(X, **given))

    raw = model.shap_values(X).sum(axis=1) + model.expected_value_
    if is_classifier(model):
        np.testing.assert_allclose(raw, model.decision_function(X, offset=0), atol=1e-9)
    else:
        linked = {"exp": np.exp, "sorted": np.sort}.get(model._model.link, np.asarray)(raw)
        np.testing.assert_allclose(linked, model.predict(X, offset=0), atol=1e-9)

    inputs = {"X": X, **given}
    if given and expected.ndim > given["offset"].ndim:
        inputs["offset"] = np.column_stack([given["offset"]] * expected.shape[1])
    outputs = onnxruntime.InferenceSession(model.to_onnx().SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(outputs[0], last)
    np.testing.assert_allclose(outputs[-1], expected)
    if given or "quantiles" in name:
        with pytest.raises(ValueError, match="Treelite cannot"):
            model.to_treelite()
    else:
        found = treelite.gtil.predict(model.to_treelite(), X).reshape(expected.shape)
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("name", ["tweedie", "shared quantiles", "rates", "shared classes"])
def test_a_warm_start_and_validation_rows_follow_the_same_scores(name):
    estimator, y, given = case_of(name)
    again = {"X_val": X, "y_val": y, "offset_val": given.get("offset")}
    whole = clone(estimator).fit(X, y, **given, **again)
    np.testing.assert_array_equal(whole.validation_score_, whole.train_score_)
    estimator.set_params(warm_start=True, max_iter=2).fit(X, y, **given, **again)
    estimator.set_params(max_iter=3).fit(X, y, **given, **again)
    assert estimator.fingerprint() == whole.fingerprint()
    np.testing.assert_array_equal(estimator.validation_score_, whole.validation_score_)


def test_scores_are_scikit_learns_losses():
    watched = {**SMALL, "early_stopping": True, "validation_fraction": None}
    model = Regressor("tweedie", power=1.3, **watched).fit(X, COUNTS, offset=OFFSET)
    deviance = mean_tweedie_deviance(COUNTS, model.predict(X, offset=OFFSET), power=1.3)
    assert model.train_score_[-1] == pytest.approx(-deviance / 2)
    model = Regressor("quantile", quantile=[0.1, 0.9], **watched).fit(X, SIGNAL)
    low, high = model.predict(X).T
    pinball = mean_pinball_loss(SIGNAL, low, alpha=0.1) + mean_pinball_loss(SIGNAL, high, alpha=0.9)
    assert model.train_score_[-1] == pytest.approx(-pinball / 2)
    model = Classifier(**watched).fit(X, LABELS)
    expected = log_loss(LABELS.ravel(), model.predict_proba(X).ravel())
    assert model.train_score_[-1] == pytest.approx(-expected)
    model = Regressor(OwnPoisson(), **watched).fit(X, COUNTS)
    expected = OwnPoisson().loss(COUNTS, np.log(model.predict(X))).mean()
    assert expected < 0
    assert model.train_score_[-1] == pytest.approx(-expected)


def test_huber_shrugs_off_wild_targets_in_any_unit():
    y = np.where(np.arange(len(X)) % 20 == 0, 1e9, SIGNAL)
    model = Regressor("huber", **FIXED | {"max_iter": 30})
    predicted = model.fit(X, y).predict(X)
    clean = Regressor(**FIXED | {"max_iter": 30}).fit(X, SIGNAL).predict(X)
    assert np.abs(predicted - SIGNAL).mean() < 1.2 * np.abs(clean - SIGNAL).mean()
    np.testing.assert_array_equal(model.fit(X, y / 1024).predict(X) * 1024, predicted)


@pytest.mark.parametrize(("power", "loss"), [(1, "poisson"), (2, "gamma")])
def test_tweedie_ends_at_poisson_and_gamma(power, loss):
    expected = Regressor(loss, **FIXED).fit(X, COUNTS + 1).fingerprint()
    assert Regressor("tweedie", power=power, **FIXED).fit(X, COUNTS + 1).fingerprint() == expected


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_one_rare_event_moves_a_score_by_at_most_the_learning_rate(loss):
    y = (np.arange(len(X)) == 0) * 3.0
    predicted = Regressor(loss, **FIXED | {"max_iter": 1}).fit(X, y).predict(X)
    assert np.log(predicted.max() / y.mean()) == pytest.approx(0.1)


def test_auto_shares_trees_only_among_very_many_classes():
    rows, model = np.arange(3003.0)[:, None], Classifier(**FIXED | {"max_iter": 1})
    assert model.fit(rows, np.arange(3003) // 3).n_trees_per_iteration_ == 1
    assert model.fit(rows[:180], np.arange(180) // 3).n_trees_per_iteration_ == 60


def test_quantiles_are_the_sorted_ones_of_separate_models():
    quantiles, settings = [0.48, 0.5, 0.52], FIXED | {"monotonic_cst": [1, 0, 0, 0, 0]}
    apart = [Regressor("quantile", quantile=each, **settings) for each in quantiles]
    expected = np.column_stack([each.fit(X, SIGNAL).predict(X) for each in apart])
    assert (np.diff(expected) < 0).any()
    model = Regressor("quantile", quantile=quantiles, **settings).fit(X, SIGNAL)
    np.testing.assert_array_equal(model.predict(X), np.sort(expected))
    assert 0 < model.score(X, SIGNAL) < 1


def test_several_outputs_are_those_of_separate_models():
    apart = [Regressor("huber", **FIXED).fit(X, y).predict(X) for y in VALUES.T]
    np.testing.assert_array_equal(Regressor("huber", **FIXED).fit(X, VALUES).predict(X).T, apart)
    apart = [Classifier(**FIXED).fit(X, y).predict_proba(X)[:, 1] for y in LABELS.T[:2]]
    model = Classifier(**FIXED).fit(X, LABELS)
    np.testing.assert_array_equal(model.predict_proba(X).T[:2], apart)
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X) > 0.5)


def test_each_leaf_of_a_shared_tree_takes_every_outputs_newton_step():
    model = Regressor(shared_trees=True, learning_rate=1.0, **FIXED | {"max_iter": 1})
    leaves = model.fit(X, VALUES, WEIGHTS).apply(X)[:, 0]
    assert (model.n_trees_per_iteration_, len(np.unique(leaves))) == (1, 5)
    for leaf in np.unique(leaves):
        mean = np.average(VALUES[leaves == leaf], axis=0, weights=WEIGHTS[leaves == leaf])
        np.testing.assert_allclose(model.predict(X[leaves == leaf])[0], mean, rtol=1e-5, atol=1e-6)


def test_an_offset_is_a_shift_of_the_target_or_an_exposure():
    model = Regressor(**FIXED).fit(X, SIGNAL, offset=OFFSET)
    shifted = Regressor(**FIXED).fit(X, SIGNAL - OFFSET)
    np.testing.assert_allclose(model.predict(X, offset=OFFSET), shifted.predict(X) + OFFSET)
    model = Regressor("poisson", **FIXED).fit(X, COUNTS + 1, offset=OFFSET + 20)
    rates = Regressor("poisson", **FIXED).fit(X, (COUNTS + 1) / np.exp(OFFSET), np.exp(OFFSET))
    np.testing.assert_allclose(model.predict(X, offset=20), rates.predict(X), rtol=1e-5)


def test_a_forgotten_offset_is_an_error():
    model = Classifier(**FIXED).fit(X, SIGNAL > 0, offset=OFFSET)
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        with pytest.raises(ValueError, match="fitted with an offset"):
            getattr(model, method)(X)
    with pytest.raises(ValueError, match="fitted with an offset"):
        next(model.staged_predict(X))
    with pytest.raises(ValueError, match="offset_val"):
        Regressor(**SMALL).fit(X, SIGNAL, offset=OFFSET, X_val=X, y_val=SIGNAL)
    with pytest.raises(ValueError, match="warm_start"):
        model.set_params(warm_start=True).fit(X, SIGNAL > 0)
    assert gt.partial_dependence(model, X, 0, grid_resolution=3).average.shape == (1, 3)


def test_scorers_and_metadata_routing_pass_the_offset():
    model = Regressor("poisson", **SMALL, early_stopping=True, scoring="neg_mean_poisson_deviance")
    by_name = model.fit(X, COUNTS, offset=OFFSET).validation_score_
    model.set_params(scoring=make_scorer(mean_poisson_deviance, greater_is_better=False))
    np.testing.assert_allclose(model.fit(X, COUNTS, offset=OFFSET).validation_score_, by_name)
    with sklearn.config_context(enable_metadata_routing=True):
        model = Regressor(**FIXED).set_fit_request(offset=True).set_score_request(offset=True)
        given = {"offset": 100 * OFFSET}
        assert cross_val_score(model, X, SIGNAL + 100 * OFFSET, cv=2, params=given).min() > 0.99


def test_a_classifiers_function_gets_rows_by_classes():
    def softmax(y, raw):
        shares = np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)
        return shares - np.eye(4)[y.astype(int)], shares * (1 - shares)

    model = Classifier(softmax, **SMALL).fit(X, CLASSES, WEIGHTS)
    assert (model.n_iter_, model.do_early_stopping_) == (3, False)
    even = WEIGHTS / np.bincount(CLASSES, WEIGHTS)[CLASSES]  # then both start from zero
    expected = answers(Classifier(**FIXED).fit(X, CLASSES, even), X)
    np.testing.assert_allclose(answers(model.fit(X, CLASSES, even), X), expected, atol=1e-6)


def test_a_loss_of_small_hessians_learns_as_much(backends):
    def relative_error(y, raw):
        return (raw - y) / y**2, 1 / y**2

    prices, unit = np.exp(SIGNAL / 4), 2.0**20
    small, large = (Regressor(relative_error, **SMALL).fit(X, y) for y in (prices, prices * unit))
    assert len(np.unique(small.predict(X))) > 5
    np.testing.assert_allclose(large.predict(X), small.predict(X) * unit)
    fit_everywhere(large, backends, X, prices * unit)


def test_labels_have_out_of_fold_probabilities():
    model, labels = Classifier(**FIXED), LABELS[:, :2]
    found = cross_val_predict(model, X, labels, cv=2, method="predict_proba")
    expected = model.fit(X[150:], labels[150:]).predict_proba(X[:150])
    np.testing.assert_array_equal(found[:150], expected)


def test_several_quantiles_have_no_error_curve():
    model = Regressor("quantile", quantile=[0.1, 0.9], **FIXED).fit(X, SIGNAL)
    with pytest.raises(ValueError, match="Use staged_score"):
        model.error_curve(X, SIGNAL)


def test_a_function_gets_the_backends_own_arrays(backends):
    kinds = set()

    def loss(y, raw):
        kinds.add((type(y).__name__, type(raw).__name__))
        return squared_error(y, raw)

    fit_everywhere(Regressor(loss, **SMALL), backends, X, SIGNAL)
    assert len(kinds) == 2
    assert all(of_y == of_raw for of_y, of_raw in kinds)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda gradient, hessian: (gradient[:, None], hessian), r"gradient of shape \(300, 1\)"),
        (lambda gradient, hessian: (gradient, hessian * np.nan), "hessian that is NaN"),
        (lambda gradient, hessian: (gradient, -hessian), "negative hessian"),
        (lambda gradient, hessian: gradient, r"must return \(gradient, hessian\)"),
    ],
)
def test_a_bad_answer_names_its_round(spoil, message):
    def loss(y, raw):
        return spoil(*squared_error(y, raw)) if raw.any() else squared_error(y, raw)

    with pytest.raises(ValueError, match=f"In round 2, .*{message}"):
        Regressor(loss, **SMALL).fit(X, SIGNAL)


@pytest.mark.parametrize(
    ("estimator", "y", "offset", "message"),
    [
        (Regressor("tweedie"), SIGNAL, None, "non-negative y"),
        (Regressor("poisson"), np.column_stack([COUNTS, SIGNAL]), None, "non-negative y"),
        (Regressor("tweedie", power=2.5), COUNTS, None, "'power' parameter"),
        (Regressor("quantile", quantile=[0.9, 0.1]), SIGNAL, None, "a rising list"),
        (Regressor("quantile", quantile=[0.1, 0.9]), VALUES, None, "y of one column"),
        (Regressor(squared_error, early_stopping=True), SIGNAL, None, "nothing to watch"),
        (Regressor(lambda y, raw: (raw - y, 0 * raw)), SIGNAL, None, "hessian of zero"),
        (Regressor(OwnPoisson), COUNTS, None, "an instance of gputrees.Objective"),
        (Regressor("custom"), SIGNAL, None, "does not hold its custom loss"),
        (Classifier(), np.column_stack([CLASSES, CLASSES]), None, "just two values"),
        (Classifier(class_weight="balanced"), LABELS, None, "y of one column"),
        (Regressor(), SIGNAL, OFFSET[1:], "offset has 299"),
        (Regressor(), SIGNAL, VALUES, "it has 3 columns"),
        (Regressor(), SIGNAL, -np.inf, "offset contains infinity"),
    ],
)
def test_bad_input_is_named(estimator, y, offset, message):
    with pytest.raises(ValueError, match=message):
        clone(estimator).set_params(**SMALL).fit(X, y, offset=offset)
