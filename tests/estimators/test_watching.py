"""A booster's `eval_set`, `metrics`, `history_` and `callbacks`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import get_scorer, log_loss

import gputrees as gt
from gputrees.builder.boosting.metrics import METRICS
from tests.support import fit_everywhere, name_of, noisy, seeded

SMALL = {"max_iter": 4, "max_leaf_nodes": 4, "max_bins": 16, "random_state": 0}
CLASSIFIER = gt.HistGradientBoostingClassifier(early_stopping=False, **SMALL)
REGRESSOR = gt.HistGradientBoostingRegressor(early_stopping=False, **SMALL)
OF_CLASSES = ["accuracy", "neg_log_loss"]
OF_ORDER = ["roc_auc", "average_precision"]
OF_VALUES = ["r2", "neg_mean_absolute_error", "neg_mean_squared_error"]
OF_AMOUNTS = ["neg_mean_poisson_deviance", "neg_mean_gamma_deviance", "neg_root_mean_squared_error"]
#: An estimator, what makes its targets of `noisy` values, and metrics: ours, and scikit-learn's.
CASES = {
    "two classes": (CLASSIFIER, lambda y: y > 0.5, [*OF_CLASSES, *OF_ORDER, "f1"]),
    "the first class is 1": (CLASSIFIER, lambda y: 1 + (y > 0), OF_ORDER),
    "three classes": (CLASSIFIER, lambda y: np.digitize(y, [-1, 1]), [*OF_CLASSES, "roc_auc_ovr"]),
    "values": (REGRESSOR, lambda y: y, OF_VALUES),
    "amounts": (seeded(REGRESSOR, loss="gamma"), np.exp, OF_VALUES + OF_AMOUNTS),
}


def assert_same_history(found, expected):
    np.testing.assert_equal(found.history_, expected.history_)


def test_every_metric_has_a_case():
    of_scikit_learn = {name for name in METRICS if METRICS[name].__module__.endswith(".metrics")}
    assert of_scikit_learn <= {name for *_, names in CASES.values() for name in names}


@pytest.mark.parametrize("case", CASES)
def test_metrics_are_scikit_learns_with_the_same_bits_everywhere(backends, case):
    estimator, make_target, names = CASES[case]
    (X, y), (X_new, y_new) = noisy(150, 3, classes=0), noisy(90, 3, classes=0, seed=1)
    y, y_new, weights = make_target(y), make_target(y_new), np.arange(90) % 4 / 3
    sets = [(X_new, y_new), (X_new, y_new, {"sample_weight": weights})]
    model, *others = fit_everywhere(estimator, backends, X, y, eval_set=sets, metrics=names)
    for other in others:
        assert_same_history(other, model)
    scored = {"train": (X, y, {}), "eval_0": (*sets[0], {}), "eval_1": sets[1]}
    assert list(model.history_) == list(scored)
    for n_iter in (1, 4):
        short = clone(model).set_params(max_iter=n_iter).fit(X, y)
        for rows, (table, truth, named) in scored.items():
            expected = {name: get_scorer(name)(short, table, truth, **named) for name in names}
            found = {name: scores[n_iter - 1] for name, scores in model.history_[rows].items()}
            assert found == pytest.approx(expected, rel=1e-6)


def test_the_history_has_every_round_that_ran_and_watching_changes_nothing(tmp_path):
    (X, y), new = noisy(300), noisy(200, seed=1)
    model = clone(CLASSIFIER).set_params(
        early_stopping=True, max_iter=60, learning_rate=1.0, n_iter_no_change=3
    )
    plain = clone(model).fit(X, y)
    model.fit(X, y, eval_set={"later": new}, metrics=["loss", "roc_auc"])
    assert model.fingerprint() == plain.fingerprint()
    assert list(model.history_) == ["train", "validation", "later"]
    losses = model.history_["validation"]["loss"]
    assert model.n_iter_ == losses.argmin() + 1 < len(losses) < 60
    np.testing.assert_array_equal(-losses[: model.n_iter_], model.validation_score_[1:])
    expected = log_loss(new[1], model.predict_proba(new[0]))
    assert model.history_["later"]["loss"][model.n_iter_ - 1] == pytest.approx(expected)
    model.save(tmp_path / "model")
    assert_same_history(gt.load(tmp_path / "model"), model)
    assert clone(CLASSIFIER).fit(X, y).history_ == {}


def test_a_small_tables_history_has_the_mean_of_its_folds():
    model = clone(CLASSIFIER).set_params(early_stopping="auto", scoring="roc_auc").fit(*noisy(300))
    folds = model.history_["validation"]["roc_auc"]
    np.testing.assert_array_equal(folds, model.validation_score_[1:])


def test_a_warm_start_carries_the_history_on():
    (X, y), new = noisy(), noisy(seed=1)
    whole = clone(CLASSIFIER).fit(X, y, eval_set=[new], metrics=["loss", "roc_auc"])
    model = clone(CLASSIFIER).set_params(warm_start=True, max_iter=2).fit(X, y, eval_set=[new])
    model.set_params(max_iter=4).fit(X, y, eval_set=[new], metrics=["loss", "roc_auc"])
    whole.history_["train"]["roc_auc"][:2] = whole.history_["eval_0"]["roc_auc"][:2] = np.nan
    assert_same_history(model, whole)


def test_sets_are_raw_tables_and_metrics_may_be_scorers():
    rng = np.random.default_rng(0)
    shops = rng.integers(0, 90, 1500)
    X = pd.DataFrame({"shop": pd.Categorical(shops.astype(str)), "noise": rng.random(1500)})
    y = np.where(rng.random(1500) < 0.2 + 0.6 * (shops % 2), "yes", "no")
    metrics = {"named": "roc_auc", "called": get_scorer("roc_auc")}
    model = clone(CLASSIFIER).set_params(min_samples_leaf=5)
    model.fit(X[:1200], y[:1200], eval_set=[(X[1200:], y[1200:])], metrics=metrics)
    found = model.history_["eval_0"]
    assert found["named"] == pytest.approx(found["called"])
    assert found["named"][-1] > 0.7


def test_a_callback_sees_each_round_and_can_end_the_fit(backend):
    (X, y), seen = noisy(100, 3), []
    model = clone(CLASSIFIER).set_params(max_iter=9, backend=backend)
    model.fit(X, y, eval_set=[(X, y)], callbacks=[lambda latest: latest.n_iter == 4, seen.append])
    assert [latest.n_iter for latest in seen] == [1, 2, 3, 4]
    losses = [latest.metrics["eval_0"]["loss"] for latest in seen]
    assert losses == model.history_["eval_0"]["loss"].tolist()
    assert model.fingerprint() == clone(CLASSIFIER).fit(X, y).fingerprint()


@pytest.mark.parametrize("loss", ["poisson", "absolute_error"])
def test_a_new_learning_rate_gives_the_same_model_whatever_the_batch(backends, loss):
    X, y = noisy(100, 3, classes=0)
    y, rates = np.exp(y), {3: 2.0, 4: 0.5, 6: 0.05}

    def schedule(latest):
        latest.learning_rate = rates.get(latest.n_iter, latest.learning_rate)

    estimator = clone(REGRESSOR).set_params(loss=loss, max_iter=8)
    watched = {"eval_set": [(X[:40], y[:40])], "metrics": ["loss", "r2"]}
    models = fit_everywhere(estimator, backends, X, y, callbacks=[schedule], **watched)
    by_hand = clone(estimator).set_params(warm_start=True, backend="numpy")
    for n_iter, rate in zip([*rates, 8], [0.1, *rates.values()], strict=True):
        by_hand.set_params(max_iter=n_iter, learning_rate=rate).fit(X, y, **watched)
    for model in models:
        assert model.fingerprint() == by_hand.fingerprint()
        assert_same_history(model, by_hand)
        assert model.learning_rate == 0.1


def own_loss(y, raw):
    return raw - y, raw * 0.0 + 1.0


#: An estimator, what makes its targets of `noisy` values, its offset, and a metric.
KINDS = {
    "offset": (seeded(REGRESSOR, loss="tweedie"), np.exp, 0.5, "neg_mean_poisson_deviance"),
    "shared trees": (
        seeded(CLASSIFIER, shared_trees=True),
        CASES["three classes"][1],
        None,
        "accuracy",
    ),
    "labels": (CLASSIFIER, lambda y: y[:, None] > [0, 1], None, "roc_auc"),
    "outputs": (REGRESSOR, lambda y: y[:, None] * [1, -3], None, "r2"),
    "function": (seeded(REGRESSOR, loss=own_loss), lambda y: y, None, "neg_mean_squared_error"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_loss_can_be_watched_and_steered(backends, kind):
    def slow_down(latest):
        latest.learning_rate = 0.1 if latest.n_iter < 2 else 0.01

    estimator, make_target, offset, metric = KINDS[kind]
    X, y = noisy(100, 3, classes=0)
    y, named = make_target(y), {} if offset is None else {"offset": offset * X[:, 0]}
    given = {"eval_set": [(X, y, named)], "metrics": [metric], **named}
    by_hand = seeded(estimator, backend="numpy", warm_start=True, max_iter=2).fit(X, y, **given)
    by_hand.set_params(max_iter=4, learning_rate=0.01).fit(X, y, **given)
    scorer = get_scorer(metric)
    method = by_hand.decision_function if metric == "roc_auc" else by_hand.predict
    expected = scorer._sign * scorer._score_func(y, method(X, **named))
    for name in backends:
        model = seeded(estimator, backend=name).fit(X, y, callbacks=[slow_down], **given)
        assert model.fingerprint() == by_hand.fingerprint()
        assert_same_history(model, by_hand)
        assert model.history_["eval_0"][metric][-1] == pytest.approx(expected)


X, Y = noisy(60)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"eval_set": (X, Y)}, TypeError, "list of pairs"),
        ({"eval_set": [(X, Y, Y)]}, TypeError, "third item"),
        ({"eval_set": [(X, Y, {"weights": Y})]}, ValueError, "'weights', but may have only"),
        ({"eval_set": {"train": (X, Y)}}, ValueError, "names other than"),
        ({"eval_set": [(X[:, :2], Y)]}, ValueError, "'eval_0' of eval_set"),
        ({"eval_set": [(X, Y + 1)]}, ValueError, "'eval_0' in eval_set holds a label"),
        ({"metrics": ["auc"]}, ValueError, "'auc' is not a valid.*roc_auc"),
        ({"metrics": [log_loss]}, TypeError, "not a name"),
        ({"callbacks": [1]}, TypeError, "list of functions"),
        ({"callbacks": [lambda r: setattr(r, "learning_rate", 0)]}, ValueError, "after round 1"),
    ],
)
def test_bad_arguments_are_explained(given, error, message):
    with pytest.raises(error, match=message):
        clone(CLASSIFIER).set_params(backend="numpy").fit(X, Y, **given)


def test_the_learning_curve_without_rows_is_the_history():
    model = clone(CLASSIFIER).fit(X, Y, eval_set={"new": noisy(50)}, metrics=["roc_auc", "loss"])
    for asked, metric in ((None, "roc_auc"), ("loss", "loss")):
        ax = gt.plot_learning_curve(model, metric=asked, ax=Figure().subplots())
        drawn = {line.get_label(): line.get_ydata() for line in ax.lines}
        np.testing.assert_equal(drawn, {rows: own[metric] for rows, own in model.history_.items()})
        assert ax.get_ylabel() == metric
    with pytest.raises(ValueError, match="no metric 'f1'"):
        gt.plot_learning_curve(model, metric="f1")
    with pytest.raises(ValueError, match="no history_"):
        gt.plot_learning_curve(model.fit(X, Y))


@pytest.mark.parametrize("estimator", [CLASSIFIER, REGRESSOR], ids=name_of)
def test_n_iter_predicts_as_a_shorter_fit_does(backend, estimator):
    X, y = noisy(100, classes=3)
    model = clone(estimator).set_params(backend="numpy").fit(X, y).set_params(backend=backend)
    for n_iter in (2, 2, 4, 1):
        short = clone(estimator).set_params(backend="numpy", max_iter=n_iter).fit(X, y)
        for name in {"predict", "predict_proba", "decision_function"} & set(dir(model)):
            found = getattr(model, name)(X, n_iter=n_iter)
            np.testing.assert_array_equal(found, getattr(short, name)(X))
    assert model.n_iter_ == 4
    for n_iter in (0, 5, 1.0):
        with pytest.raises(ValueError, match=r"'n_iter'.*\[1, 4\]"):
            model.predict(X, n_iter=n_iter)


def test_apply_finds_the_leaves_whose_values_add_up_to_the_prediction(backend):
    model = clone(REGRESSOR).set_params(backend="numpy").fit(X, Y)
    leaves = model.set_params(backend=backend).apply(X)
    values = [tree.tree_.value[own, 0, 0] for tree, own in zip(model, leaves.T, strict=True)]
    assert Y.mean() + np.sum(values, axis=0) == pytest.approx(model.predict(X))


def test_several_quantiles_stop_on_their_loss_if_scoring_is_none():
    model = seeded(REGRESSOR, loss="quantile", quantile=[0.2, 0.8], scoring=None)
    assert list(model.set_params(early_stopping=True).fit(X, Y).history_["validation"]) == ["loss"]


def test_warnings_point_at_the_call_of_fit():
    with pytest.warns(UserWarning, match="drown out") as caught:
        seeded(REGRESSOR).fit(X, np.append(X[1:, 0], 1e12))
    assert caught[0].filename == __file__


def test_a_rankers_warnings_point_there_too():
    ranker = gt.HistGradientBoostingRanker(early_stopping=False, **SMALL)
    weights = np.where(np.arange(len(X)) % 2, 1e-30, 1.0)
    with pytest.warns(UserWarning, match="of the heaviest") as caught:
        ranker.fit(X, (X[:, 0] > 0) * 1.0, weights, qid=np.arange(len(X)) // 10)
    assert caught[0].filename == __file__
