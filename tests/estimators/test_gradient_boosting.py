"""The gradient boosters: their agreement with scikit-learn's, and what each parameter does."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.metrics import get_scorer, log_loss, mean_absolute_error, roc_auc_score

import gputrees as gt
from tests.files.models import mixed_frame
from tests.support import fit_everywhere, noisy

Classifier, Regressor = gt.HistGradientBoostingClassifier, gt.HistGradientBoostingRegressor
SMALL = {"max_iter": 4, "max_leaf_nodes": 7, "min_samples_leaf": 5, "random_state": 0}
STOPPING = {"max_iter": 200, "learning_rate": 0.5, "early_stopping": True, "n_iter_no_change": 3}


def small(kind, **changes):
    return kind(**SMALL | {"backend": "numpy"} | changes)


def raw(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_the_parameters_are_scikit_learns_and_our_own(kind):
    theirs = getattr(ensemble, kind.__name__)().get_params()
    own = {"subsample": 1.0, "backend": "auto", "n_jobs": None, "memory_limit": None}
    own |= {"l1_regularization": 0.0, "min_hessian_leaf": 0.0, "min_split_gain": 0.0}
    own |= {"max_features_per_tree": 1.0, "shared_trees": "auto"}
    if kind is gt.HistGradientBoostingRegressor:
        own |= {"delta": None, "power": 1.5}
    assert kind().get_params() == theirs | own | {"many_categories": "by_target", "max_bins": 256}


@pytest.mark.parametrize(
    ("classes", "parameters"),
    [
        (2, {}),
        (3, {"class_weight": "balanced", "l2_regularization": 1.0}),
        (0, {"max_leaf_nodes": None, "max_depth": 3}),
        (0, {"loss": "poisson", "interaction_cst": [[0, 1], [1, 4]]}),
        (0, {"loss": "gamma", "l2_regularization": 3.0, "interaction_cst": "pairwise"}),
    ],
)
def test_training_rows_get_scikit_learns_scores(classes, parameters):
    X, y = noisy(classes=classes)
    y, weights = y if classes else np.exp(y / 3), np.random.default_rng(0).uniform(0.5, 2, len(y))
    kind = Classifier if classes else Regressor
    ours = small(kind, **parameters).fit(X, y, weights)
    theirs = getattr(ensemble, kind.__name__)(**SMALL | parameters).fit(X, y, weights)
    assert ours.n_trees_per_iteration_ == theirs.n_trees_per_iteration_
    np.testing.assert_allclose(raw(ours, X), raw(theirs, X), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        small(Classifier, early_stopping=True, subsample=0.8, max_features=0.6),
        small(Regressor, early_stopping=True, loss="absolute_error"),
    ],
    ids=["classes", "values"],
)
def test_every_backend_fits_the_same_model_and_scores(model, backends):
    frame, labels, values, weights = mixed_frame(300)
    y = labels if isinstance(model, Classifier) else values
    first, *others = fit_everywhere(model, backends, frame, y, sample_weight=weights)
    for other in others:
        for name in ("train_score_", "validation_score_", "feature_gains_"):
            np.testing.assert_array_equal(getattr(other, name), getattr(first, name))


def test_threads_memory_and_sparseness_do_not_change_the_model():
    X, y = noisy(6000, 12)
    X[abs(X) < 1] = 0
    model = small(Classifier, backend="numba", n_jobs=1, max_leaf_nodes=60)
    expected = model.fit(X, y).fingerprint()
    assert model.set_params(n_jobs=2, memory_limit=2e6).fit(X, y).fingerprint() == expected
    assert model.set_params(memory_limit=None).fit(sparse.csr_array(X), y).fingerprint() == expected
    with pytest.raises(MemoryError, match="growing one tree"):
        model.set_params(memory_limit=2e5).fit(X, y)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_a_monotonic_feature_never_turns_back(loss):
    X, y = noisy(400, 3, classes=0)
    y = np.exp(np.sin(3 * X[:, 0]) + y / 4)
    model = small(Regressor, loss=loss, monotonic_cst=[1, -1, 0], max_iter=10, learning_rate=0.5)
    model.fit(X, y)
    for feature, direction in enumerate([1, -1]):
        grid = np.repeat(X[:40, None], 50, axis=1)
        grid[:, :, feature] = np.linspace(-3, 3, 50)
        steps = np.diff(model.predict(grid.reshape(-1, 3)).reshape(40, 50)) * direction
        assert steps.min() >= 0 < steps.max()


@pytest.mark.parametrize("quantile", [0.1, 0.8])
def test_a_quantile_has_its_share_of_rows_below_it(quantile):
    X, y = noisy(1000, classes=0)
    model = small(Regressor, loss="quantile", quantile=quantile, max_iter=30).fit(X, y)
    assert np.mean(y < model.predict(X)) == pytest.approx(quantile, abs=0.03)


def test_the_scores_are_the_losses_of_the_stages():
    (X, y), (X_val, y_val) = noisy(classes=3), noisy(classes=3, seed=1)
    weights = np.arange(len(y_val)) % 3 * 1e30
    model = small(Classifier, **STOPPING | {"early_stopping": "auto"})
    model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)
    train = [-log_loss(y, stage) for stage in model.staged_predict_proba(X)]
    held = [-log_loss(y_val, p, sample_weight=weights) for p in model.staged_predict_proba(X_val)]
    np.testing.assert_allclose(model.train_score_[1:], train, rtol=1e-6)
    np.testing.assert_allclose(model.validation_score_[1:], held, rtol=1e-6)
    assert max(held) == held[-1]
    assert len(held) == model.n_iter_ < 200
    plain = small(Classifier, learning_rate=0.5, max_iter=model.n_iter_, early_stopping=False)
    plain.fit(X, y)
    assert plain.fingerprint() == model.fingerprint()
    assert plain.train_score_.size == plain.validation_score_.size == 0


def test_absolute_error_is_reported_whole_and_can_stop_on_the_training_rows():
    X, y = noisy(classes=0)
    model = small(Regressor, loss="absolute_error", validation_fraction=None, tol=0.05, **STOPPING)
    model.fit(X, y)
    assert model.train_score_[-1] == pytest.approx(-mean_absolute_error(y, model.predict(X)))
    assert model.validation_score_.size == 0
    assert model.n_iter_ < 30


def test_a_scorers_name_and_a_function_agree():
    X, y = noisy(300)
    frame, labels = pd.DataFrame(X).add_prefix("x"), np.array(["no", "yes"])[y]
    sizes = set()

    def area(model, X, y):
        sizes.add((len(X), *X.columns))
        return roc_auc_score(y, model.decision_function(X))

    named, called = (
        small(Classifier, scoring=scoring, validation_fraction=60, **STOPPING).fit(frame, labels)
        for scoring in ("roc_auc", area)
    )
    assert named.validation_score_[0] == 0.5
    np.testing.assert_allclose(named.validation_score_, called.validation_score_)
    np.testing.assert_allclose(named.train_score_, called.train_score_)
    assert sizes == {(240, *frame.columns), (60, *frame.columns)}


def test_a_named_scorer_ranks_by_the_decision_function():
    (X, y), (X_val, y_val) = noisy(classes=3), noisy(classes=3, seed=1)
    model = small(Classifier, scoring="average_precision", n_iter_no_change=np.uint8(3))
    model.fit(X, y, X_val=X_val, y_val=y_val)
    assert model.n_iter_ == model.max_iter
    expected = get_scorer("average_precision")(model, X_val, y_val)
    assert model.validation_score_[-1] == pytest.approx(expected)


def test_interactions_can_be_given_by_name():
    X, y = noisy(classes=0)
    frame = pd.DataFrame(X).add_prefix("x")
    named, numbered, free = (
        small(Regressor, interaction_cst=groups).fit(frame, y).fingerprint()
        for groups in ([["x0", "x1"], {"x1", 4}], [[0, 1], [1, 4]], None)
    )
    assert named == numbered != free


@pytest.mark.parametrize("scoring", ["loss", None])
def test_a_warm_start_gives_the_model_of_one_fit(scoring):
    frame, labels, _, weights = mixed_frame(300)
    model = small(Classifier, early_stopping=True, scoring=scoring, subsample=0.7, max_iter=5)
    warm = clone(model).set_params(warm_start=True, max_iter=2).fit(frame, labels, weights)
    warm.set_params(max_iter=5).fit(frame, labels, weights)
    model.fit(frame, labels, weights)
    assert warm.fingerprint() == model.fingerprint()
    np.testing.assert_array_equal(warm.validation_score_, model.validation_score_)
    np.testing.assert_allclose(warm.feature_importances_, model.feature_importances_)
    assert warm.fit(frame, labels, weights).fingerprint() == model.fingerprint()
    warm.set_params(early_stopping=False).fit(frame, labels, weights)
    with pytest.raises(ValueError, match="max_iter=3 must be larger"):
        warm.set_params(max_iter=3).fit(frame, labels)


@pytest.mark.parametrize("first_scoring", ["loss", "r2"])
def test_scores_of_other_rows_or_another_scorer_do_not_end_a_warm_start(first_scoring):
    X, y = noisy(classes=0)
    model = small(Regressor, warm_start=True, scoring=first_scoring, n_iter_no_change=3)
    model.fit(X, y, X_val=X, y_val=y).set_params(max_iter=12, scoring="loss")
    assert model.fit(X, y, X_val=X, y_val=2 * y).n_iter_ == 12


def test_a_warm_start_keeps_its_patience_on_the_same_rows():
    X, y = noisy(classes=0)
    whole = small(Regressor, **STOPPING).fit(X, y)
    warm = clone(whole).set_params(warm_start=True, max_iter=whole.n_iter_ - 1).fit(X, y)
    assert warm.set_params(max_iter=200).fit(X, y).n_iter_ == whole.n_iter_ < 200


def test_rounds_that_were_not_scored_keep_their_places(tmp_path):
    X, y = noisy(classes=0)
    model = small(Regressor, warm_start=True).fit(X, y).set_params(max_iter=6)
    model.fit(X, y, X_val=X, y_val=y).save(tmp_path / "model")
    scores = gt.load(tmp_path / "model").validation_score_
    assert np.isnan(scores).tolist() == [True] * 4 + [False] * 3


def test_a_score_of_nan_never_ends_a_fit_in_silence():
    def correlation(model, X, y):
        found = model.predict(X)
        return np.corrcoef(found, y)[0, 1] if np.ptp(found) else np.nan

    X, y = noisy(classes=0)
    model = small(Regressor, scoring=correlation, n_iter_no_change=2, max_iter=6)
    assert model.fit(X, y, X_val=X, y_val=y).n_iter_ == 6
    with pytest.raises(ValueError, match="scoring gave NaN 3 times"):
        model.set_params(scoring=lambda *_: np.nan).fit(X, y, X_val=X, y_val=y)


def test_gains_are_the_fall_in_loss_of_a_full_step():
    X, y = noisy(classes=0)
    model = small(Regressor, learning_rate=1.0).fit(X, y, np.full(len(y), 1e5))
    fall = (np.var(y) - np.mean((y - model.predict(X)) ** 2)) / 2
    assert model.feature_gains_.sum() == pytest.approx(fall, rel=1e-5)
    assert model.feature_importances_.argmax() == 0


@pytest.mark.parametrize(("classes", "loss"), [(2, "log_loss"), (3, "log_loss"), (0, "poisson")])
def test_a_booster_is_explained_and_saved(classes, loss, tmp_path):
    X, y = noisy(classes=classes)
    model = small(Classifier if classes else Regressor, loss=loss, early_stopping=True)
    model.fit(X, abs(y))
    scores = raw(model, X) if classes else np.log(model.predict(X))
    np.testing.assert_allclose(model.shap_values(X).sum(axis=1) + model.expected_value_, scores)
    assert len(model.estimators_) == model.n_iter_ * model.n_trees_per_iteration_
    assert "value" in gt.export_text(model.estimators_[0])
    model.save(tmp_path / "model")
    loaded = gt.load(tmp_path / "model")
    np.testing.assert_array_equal(raw(loaded, X), raw(model, X))
    np.testing.assert_array_equal(loaded.validation_score_, model.validation_score_)
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    with pytest.raises(ValueError, match="scikit-learn"):
        model.to_sklearn()


def test_verbose_shows_the_score(capsys):
    small(Classifier, verbose=1).fit(*noisy())
    assert "score=-0." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("backend", "loss", "limit"), [("numba", "absolute_error", 8e6), ("numpy", "poisson", 25e6)]
)
def test_a_fit_keeps_to_its_memory_limit(backend, loss, limit):
    X, y = noisy(50_000, 8, classes=0)
    model = small(Regressor, loss=loss, backend=backend, max_iter=2, max_leaf_nodes=200)
    model.set_params(early_stopping=True, memory_limit=limit, n_jobs=1).fit(X[:99], abs(y[:99]))
    y = abs(y)
    tracemalloc.start()
    try:
        model.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()
