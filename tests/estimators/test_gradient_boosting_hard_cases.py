"""Inputs that break gradient boosters. The sessions of all backends are equal, so one is tried."""

import numpy as np
import pandas as pd
import pytest

import gputrees as gt
from tests.support import fit_everywhere, noisy

Classifier, Regressor = gt.HistGradientBoostingClassifier, gt.HistGradientBoostingRegressor


@pytest.fixture(autouse=True)
def on_numba(monkeypatch):
    monkeypatch.setenv("GPUTREES_BACKEND", "numba")


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1, 1e9), (1e90, 0)])
def test_the_targets_unit_and_origin_do_not_matter(loss, scale, shift):
    X, y = noisy(1000, classes=0)
    model = Regressor(loss, max_iter=30, early_stopping=True, random_state=0)
    expected = model.fit(X, y).score(X, y)
    assert model.fit(X, y * scale + shift).score(X, y * scale + shift) > expected - 0.01
    assert model.n_iter_ == 30


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_tiny_amounts_fit_as_well_as_plain_ones(loss):
    X, y = noisy(500, classes=0)
    model, y = Regressor(loss, max_iter=20, early_stopping=True, random_state=0), np.exp(y / 2)
    expected = model.fit(X, y).predict(X)
    np.testing.assert_allclose(model.fit(X, y * 1e-12).predict(X) * 1e12, expected, rtol=1e-3)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_large_amounts_that_lie_close_together_keep_their_losses(loss, backends):
    X, y = noisy(300, classes=0)
    settings = {"max_iter": 8, "max_leaf_nodes": 4, "early_stopping": True, "random_state": 0}
    plain = Regressor(**settings).fit(X, y)
    first, *others = fit_everywhere(Regressor(loss, **settings), backends, X, y + 1e9)
    unit = 1e9 if loss == "poisson" else 1e18  # a deviance is the squared error over the variance
    np.testing.assert_allclose(first.validation_score_ * unit, plain.validation_score_, rtol=1e-4)
    for other in others:
        np.testing.assert_array_equal(other.validation_score_, first.validation_score_)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_weights_unit_does_not_matter(scale):
    X, y = noisy()
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(y))
    model = Classifier(max_iter=5, random_state=0)
    expected = model.fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(model.fit(X, y, weights * scale).predict_proba(X), expected, 1e-5)


@pytest.mark.parametrize(
    "parameters", [{"loss": "absolute_error"}, {"loss": "quantile", "quantile": 0.7}]
)
@pytest.mark.parametrize("held_out", [0.1, 0.5, None])
def test_one_wild_target_does_not_spoil_a_quantile(parameters, held_out):
    X, y = noisy(1000, classes=0)
    model = Regressor(max_iter=40, early_stopping=True, random_state=0, **parameters)
    model.set_params(validation_fraction=held_out)
    expected = np.abs(model.fit(X, y).predict(X) - y).mean()
    wild = np.where(np.arange(len(y)) == 7, 1e20, y)
    assert np.abs(model.fit(X, wild).predict(X) - y).mean() < 1.05 * expected


def test_one_wild_target_does_not_end_a_warm_start():
    X, y = noisy(1000, classes=0)
    y[7] = 1e20
    model = Regressor("absolute_error", max_iter=15, early_stopping=True, warm_start=True)
    model.set_params(validation_fraction=None, random_state=0).fit(X, y)
    assert model.set_params(max_iter=30).fit(X, y).n_iter_ == 30


def test_a_fit_of_too_many_classes_is_refused_by_their_number():
    X, labels = noisy(4000)[0], np.arange(4000) % 1000
    with pytest.raises(MemoryError, match="for each of 1,000 classes"):
        Classifier(memory_limit=1e7).fit(X, labels)


def test_one_wild_target_under_squared_error_is_warned_of():
    X, y = noisy(3000, classes=0)
    y[1234] = 1e20
    with pytest.warns(UserWarning, match=r"y runs from .* to 1e\+20"):
        Regressor(max_iter=1).fit(X, y)


@pytest.mark.parametrize("classes", [2, 3])
def test_thousands_of_rounds_on_separable_classes_stay_finite(classes):
    X = np.arange(120.0)[:, None]
    y = np.arange(120) * classes // 120
    model = Classifier(max_iter=2000, learning_rate=1.0, early_stopping=False).fit(X, y)
    assert np.isfinite(model.decision_function(X)).all()
    assert model.predict_proba(X)[np.arange(120), y].min() > 0.999


def test_a_class_of_one_row_in_ten_thousand_is_learnt():
    X = np.random.default_rng(0).normal(size=(200_000, 2)).astype(np.float32)
    y = X[:, 0] > np.quantile(X[:, 0], 1 - 1e-4)
    X[y, 1] = 9
    model = Classifier(max_iter=20, min_samples_leaf=5, random_state=0).fit(X, y)
    assert model.do_early_stopping_
    np.testing.assert_array_equal(model.predict(X), y)


def test_rare_classes_do_not_throw_a_fit_off():
    X, y = noisy(4000, classes=3)
    rng = np.random.default_rng(0)
    y[(X[:, 2] > 2) & (rng.random(4000) < 0.2)], y[rng.random(4000) < 0.002] = 3, 4
    model = Classifier(max_iter=30, learning_rate=0.3, early_stopping=True, random_state=0)
    assert np.diff(model.set_params(validation_fraction=None).fit(X, y).train_score_).min() > 0


def test_every_class_keeps_a_training_row():
    X, y = np.arange(203.0)[:, None], np.repeat(["a", "b", "c", "d"], [100, 100, 2, 1])
    model = Classifier(early_stopping=True, validation_fraction=0.8, min_samples_leaf=1)
    assert set(model.set_params(random_state=0, n_iter_no_change=50).fit(X, y).predict(X)) == set(y)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
@pytest.mark.parametrize("rows", [1, 60])
def test_a_constant_target_is_predicted(kind, rows):
    X = noisy()[0][:rows]
    model = kind(max_iter=3).fit(X, np.full(rows, 7))
    assert model.predict(X).tolist() == [7] * rows
    assert not model.feature_importances_.any()


def test_a_constant_table_gives_the_prior():
    model = Classifier(max_iter=3).fit(np.ones((100, 2)), np.arange(100) < 30)
    np.testing.assert_allclose(model.predict_proba([[1, 1]]), [[0.7, 0.3]], atol=1e-6)


def test_gaps_seconds_and_missing_values_are_split_as_in_a_tree():
    seconds = 1.7e9 + np.arange(60.0)[:, None]
    late = np.arange(60) >= 30
    assert Classifier().fit(seconds, late).score(seconds, late) == 1
    gappy = np.where(late[:, None], np.nan, seconds)
    assert Classifier().fit(gappy, late).score(gappy, late) == 1
    apart = np.r_[0:30, 70:100][:, None]
    assert Classifier().fit(apart, late).predict([[45], [55]]).tolist() == [False, True]


def test_identical_columns_share_the_splits():
    X, y = noisy()
    model = Classifier(max_iter=1000, max_depth=1, learning_rate=0.001, random_state=0)
    assert model.fit(X[:, :1].repeat(10, axis=1), y).feature_importances_ == pytest.approx(
        0.1, abs=0.04
    )


@pytest.mark.parametrize("n_levels", [64, 65, 200])
def test_many_categories_are_learnt(n_levels):
    rng = np.random.default_rng(0)
    codes, X = rng.integers(n_levels, size=8000), rng.normal(size=(8000, 8))
    y = rng.normal(size=n_levels)[codes] + X[:, 0] + 0.5 * rng.normal(size=8000)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=[f"k{code}" for code in codes])
    model = Regressor(early_stopping=True, random_state=0).fit(frame[:6000], y[:6000])
    assert model.score(frame[6000:], y[6000:]) > 0.83
    assert model.is_categorical_.tolist() == [False] * 8 + [True]


@pytest.mark.parametrize(
    ("parameters", "y", "arguments", "message"),
    [
        ({"loss": "poisson"}, [1, -1, 2, 3], {}, "non-negative y"),
        ({"loss": "poisson"}, [0, 0, 0, 0], {}, r"sum\(y\) > 0"),
        ({"loss": "gamma"}, [1, 0, 2, 3], {}, "strictly positive"),
        ({"loss": "gamma"}, [1, 1, 2, 3], {"X_val": [[1]], "y_val": [0]}, "y_val holds 0"),
        ({}, [1, 1e200, 2, 3], {}, "other units"),
        ({}, [0, 1e-200, 0, 0], {}, "other units"),
        ({"loss": "quantile"}, [1, 1, 2, 3], {}, "needs a quantile"),
        ({"max_features": 1}, [1, 1, 2, 3], {}, "'max_features' parameter"),
        ({"scoring": "best"}, [1, 1, 2, 3], {}, "not a valid scoring value"),
        ({"interaction_cst": [0]}, [1, 1, 2, 3], {}, "sequence of tuples"),
        ({"interaction_cst": ["ab"]}, [1, 1, 2, 3], {}, "sequence of tuples"),
        ({"interaction_cst": [["a"]]}, [1, 1, 2, 3], {}, "or of column names"),
        ({"interaction_cst": [[1]]}, [1, 1, 2, 3], {}, "integer indices"),
        ({"early_stopping": True, "validation_fraction": 4}, [1, 1, 2, 3], {}, "leaves none"),
        ({}, [1, 1, 2, 3], {"X_val": [[1]]}, "y_val was not provided"),
        ({}, [1, 1, 2, 3], {"X_val": [[1]], "y_val": [np.nan]}, "about the validation rows"),
        ({"early_stopping": False}, [1, 1, 2, 3], {"X_val": [[1]], "y_val": [1]}, "is False"),
        ({"learning_rate": 1e3, "min_samples_leaf": 1}, [1, 1, 2, 3], {}, "diverged"),
    ],
)
def test_bad_input_is_refused_by_name(parameters, y, arguments, message):
    model = Regressor(**parameters)
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1], [2], [3]], y, **arguments)
    assert not hasattr(model, "n_iter_")


def test_labels_and_losses_must_stay_those_of_the_fit():
    X, y = noisy()
    with pytest.raises(ValueError, match="y_val holds a label"):
        Classifier().fit(X, y, X_val=X, y_val=y + 1)
    with pytest.raises(ValueError, match="no row to hold out"):
        Classifier(early_stopping=True).fit(X[:3], [0, 1, 2])
    model = Regressor(max_iter=1, warm_start=True).fit(X, y)
    with pytest.raises(
        ValueError, match="loss cannot become one whose scores are on another scale"
    ):
        model.set_params(max_iter=2, loss="poisson").fit(X, y)


@pytest.mark.parametrize("n_heavy", [1, 100])
def test_weights_that_drown_out_many_rows_are_warned_of(backend, n_heavy):
    X, y = noisy(200, classes=0)
    weights = np.where(np.arange(200) < n_heavy, 1e15, 1.0)
    with pytest.warns(UserWarning, match="% of the rows weigh less than 3e-14 of the heaviest"):
        Regressor(max_iter=1, backend=backend).fit(X, y, sample_weight=weights)


@pytest.mark.filterwarnings("error")
def test_weights_just_short_of_the_warning_are_learnt_from():
    x = np.repeat([0.0, 1.0, 2.0], 100)
    weights = np.repeat([1e13, 1.0, 0.0], 100)
    model = Regressor().fit(x[:, None], 10 * x, sample_weight=weights)
    assert model.predict([[0], [1]]) == pytest.approx([0, 10], abs=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weight", [1e-4, 1e-6, 1e-9])
@pytest.mark.parametrize("own_rule", ["number", "category"])
def test_light_rows_that_follow_their_own_rule_are_learnt(weight, own_rule):
    rng = np.random.default_rng(0)
    is_light, codes = rng.random(10_000) < 0.2, rng.integers(12, size=10_000)
    X = np.column_stack([rng.normal(size=(10_000, 2)), codes, is_light])
    y = np.where(is_light, X[:, 1] > 0 if own_rule == "number" else codes % 2, X[:, 0] > 0)
    model = Classifier(categorical_features=[2], random_state=0)
    model.fit(X[::2], y[::2], np.where(is_light, weight, 1.0)[::2])
    is_right = (model.predict(X) == y)[1::2]
    assert min(is_right[is_light[1::2]].mean(), is_right.mean()) >= 0.98


@pytest.mark.parametrize("n_useful", [1, 6])
@pytest.mark.parametrize("idle", ["constant", "missing", "one other value"])
def test_columns_that_cannot_split_do_not_count_toward_max_features(n_useful, idle):
    X = np.random.default_rng(0).normal(size=(2000, n_useful))
    y, others = X.sum(axis=1), np.full((2000, 400), np.nan if idle == "missing" else 0.0)
    if idle == "one other value":
        np.fill_diagonal(others, 1.0)
    model = Regressor(max_features=0.01, max_iter=30, early_stopping=False, random_state=0)
    expected = model.fit(X, y).predict(X)
    wide = np.hstack([X, others])
    np.testing.assert_array_equal(model.fit(wide, y).predict(wide), expected)


def test_a_scorer_gets_rows_of_a_dict_of_columns():
    X, y = noisy(300, classes=0)
    frame = pd.DataFrame(X).add_prefix("c")
    settings = {"max_iter": 3, "early_stopping": True, "random_state": 0}
    model = Regressor(scoring=lambda model, X, y: model.score(X, y), **settings)
    expected = model.fit(frame, y).validation_score_
    np.testing.assert_equal(model.fit(frame.to_dict("list"), y).validation_score_, expected)


def test_a_scorer_gets_a_list_of_dicts_as_a_list():
    X, y = noisy(300, classes=0)
    rows = pd.DataFrame(X).add_prefix("c").to_dict("records")
    model = Regressor(max_iter=1, early_stopping=True, scoring=lambda model, X, y: len(X))
    assert model.fit(rows, y).validation_score_[0] == 30


@pytest.mark.parametrize(
    ("settings", "sign"),
    [({"quantile": 0.9}, 1), ({"quantile": 0.1}, -1), ({"loss": "absolute_error"}, 1)],
    ids=repr,
)
def test_a_quantile_reaches_groups_that_start_on_one_side_of_it(settings, sign):
    groups = np.random.default_rng(0).choice(4, 1000, p=[0.1, 0.1, 0.1, 0.7])
    values = sign * np.array([1.0, 2, 3, 5])
    model = Regressor(**{"loss": "quantile", "max_iter": 200} | settings)
    model.fit(groups[:, None], values[groups])
    assert model.predict(np.arange(4)[:, None]) == pytest.approx(values, abs=0.1)


@pytest.mark.parametrize("early_stopping", ["auto", False])
@pytest.mark.parametrize("loss", ["gamma", "poisson"])
def test_full_steps_on_a_skewed_target_do_not_run_away(loss, early_stopping):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 5))
    y = rng.gamma(0.1, 10 * np.exp(X[:, 0] / 2))
    model = Regressor(loss, learning_rate=1.0, early_stopping=early_stopping, random_state=0)
    assert model.fit(X[:5000], y[:5000]).predict(X).max() < 10 * y[:5000].max()


def test_a_quantile_that_the_loss_ignores_is_warned_of():
    with pytest.warns(UserWarning, match="quantile=0.9 has no effect with loss='squared_error'"):
        Regressor(quantile=0.9, max_iter=1).fit(*noisy(classes=0))
