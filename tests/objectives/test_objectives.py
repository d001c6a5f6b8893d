"""An objective is one class, and one that is written outside the package is as good as ours."""

import warnings
from dataclasses import dataclass, field, make_dataclass

import numpy as np
import pytest
from sklearn.metrics import mean_tweedie_deviance

import gputrees as gt
from gputrees.arithmetic.elementary import exp, select
from gputrees.objectives.base import Objective
from gputrees.objectives.classification import Logistic
from gputrees.objectives.regression import (
    REGRESSION_OBJECTIVES,
    Gamma,
    Huber,
    Poisson,
    SquaredError,
    Tweedie,
)
from tests.support import fit_everywhere, noisy

Regressor = gt.HistGradientBoostingRegressor


class OwnSquaredError(Objective):
    def gradients(self, targets, scores):
        return scores - targets, np.ones_like(scores)

    def loss(self, targets, scores):
        return (scores - targets) ** 2 / 2


@dataclass(frozen=True)
class OwnTweedie(Objective):
    """Of power 1.5."""

    link = "exp"

    def gradients(self, targets, scores):
        rising, falling = exp(scores / 2), targets * exp(-scores / 2)
        return rising - falling, (rising + falling) / 2

    def loss(self, targets, scores):
        return 2 * (exp(scores / 2) + targets * exp(-scores / 2)) - 4 * np.sqrt(targets)


@dataclass(frozen=True)
class Expectile(Objective):
    quantile: float = 0.5

    def gradients(self, targets, scores):
        slope = select(scores > targets, 1.0 - self.quantile, self.quantile)
        return slope * (scores - targets), slope

    def loss(self, targets, scores):
        return self.gradients(targets, scores)[0] * (scores - targets) / 2


class LoweredSquaredError(OwnSquaredError):
    def loss(self, targets, scores):
        return super().loss(targets, scores) - 1


@pytest.mark.parametrize(
    "objective",
    [
        *(SquaredError(), Poisson(), Gamma()),
        *(Logistic(), Tweedie(1.3), Huber(5.0)),
    ],
    ids=lambda objective: type(objective).__name__,
)
def test_gradients_are_those_of_the_loss(objective):
    scores, targets, step = np.linspace(-3, 3, 8), np.ones(8), 1e-4
    at = [objective.loss(targets, scores + shift) for shift in (-step, 0, step)]
    gradients, hessians = objective.gradients(targets, scores)
    np.testing.assert_allclose(gradients, (at[2] - at[0]) / (2 * step), rtol=1e-6)
    np.testing.assert_allclose(hessians, (at[2] - 2 * at[1] + at[0]) / step**2, rtol=1e-4)


def test_an_outside_squared_error_gives_the_built_in_model(backend, monkeypatch):
    (X, y), (X_val, y_val) = noisy(classes=0), noisy(classes=0, seed=1)
    given = {"sample_weight": np.arange(len(y)) % 4 / 3, "X_val": X_val, "y_val": y_val}
    settings = {"max_iter": 4, "subsample": 0.8, "random_state": 0}
    expected = Regressor(backend="numpy", **settings).fit(X, y, **given)
    monkeypatch.setitem(REGRESSION_OBJECTIVES, "own", OwnSquaredError)
    model = Regressor("own", backend=backend, **settings).fit(X, y, **given)
    assert model.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(model.train_score_, expected.train_score_)
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)


def test_a_new_loss_takes_one_class_and_one_line(backends, monkeypatch):
    X, signal = noisy(classes=0)
    y = np.random.default_rng(0).poisson(np.exp(signal / 2)) * 0.7
    monkeypatch.setitem(REGRESSION_OBJECTIVES, "own", OwnTweedie)
    model = Regressor("own", max_iter=3, early_stopping=True, validation_fraction=None)
    model, *_ = fit_everywhere(model.set_params(random_state=0), backends, X, y)
    deviance = mean_tweedie_deviance(y, model.predict(X), power=1.5)
    assert model.train_score_[-1] == pytest.approx(-deviance / 2)
    assert model.train_score_[-1] > model.train_score_[0]


@pytest.mark.parametrize("name", ["quantile", "smoothing", "delta", "power", "parts", "bounds"])
def test_the_name_of_a_field_does_not_change_the_fit(name, backend, monkeypatch):
    X, y = noisy(classes=0)
    value = 0.9 if name == "quantile" else (1e-3, 1e-3)
    kind = make_dataclass("Own", [(name, object, field(default=value))], bases=(OwnSquaredError,))
    monkeypatch.setitem(REGRESSION_OBJECTIVES, "own", kind)
    settings = {"max_iter": 2, "early_stopping": False, "random_state": 0}
    expected = Regressor(backend="numpy", **settings).fit(X, y).fingerprint()
    for loss in ("own", kind()):
        assert Regressor(loss, backend=backend, **settings).fit(X, y).fingerprint() == expected


@pytest.mark.parametrize("name", ["quantile", "smoothing", "delta", "power", "parts", "bounds"])
def test_a_field_inherits_no_default(name):
    kind = make_dataclass("Own", [name, "size"], bases=(gt.Objective,))
    assert getattr(kind(1, 2), name) == 1


def test_a_new_loss_takes_the_parameter_of_its_field(monkeypatch):
    X, y = np.zeros((100, 1)), np.repeat([0.0, 1.0], 50)
    monkeypatch.setitem(REGRESSION_OBJECTIVES, "expectile", Expectile)
    model = Regressor("expectile", quantile=0.8, learning_rate=1.0, max_iter=3, backend="numpy")
    model.set_params(early_stopping=False).fit(X, y)
    assert model.predict(X[:1]) == pytest.approx(0.8)  # the quantile would be 1


def test_a_new_loss_brings_no_warning_to_other_fits(monkeypatch):
    fields = [("quantile", float, 0.5), ("power", float, 3.0), ("max_iter", int, 7)]
    kind = make_dataclass("Own", fields, bases=(OwnSquaredError,))
    monkeypatch.setitem(REGRESSION_OBJECTIVES, "own", kind)
    with warnings.catch_warnings(action="error"):
        Regressor(max_iter=1, early_stopping=False, backend="numpy").fit(*noisy(classes=0))


def test_an_unused_parameter_names_every_loss_that_takes_it(monkeypatch):
    monkeypatch.setitem(REGRESSION_OBJECTIVES, "expectile", Expectile)
    model = Regressor(quantile=0.5, max_iter=1, early_stopping=False, backend="numpy")
    with pytest.warns(UserWarning, match="Pass loss='quantile' or loss='expectile' to") as caught:
        model.fit(*noisy(classes=0))
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_new_loss_may_be_negative(n_outputs, backend, monkeypatch):
    (X, y), (X_val, y_val) = noisy(classes=0), noisy(classes=0, seed=1)
    if n_outputs == 2:
        y, y_val = np.column_stack([y, -y]), np.column_stack([y_val, -y_val])
    monkeypatch.setitem(REGRESSION_OBJECTIVES, "own", LoweredSquaredError)
    settings = {"max_iter": 3, "random_state": 0}
    plain = Regressor(backend="numpy", **settings).fit(X, y, X_val=X_val, y_val=y_val)
    model = Regressor("own", backend=backend, **settings).fit(X, y, X_val=X_val, y_val=y_val)
    np.testing.assert_allclose(model.train_score_, plain.train_score_ + 1, atol=1e-6)
    np.testing.assert_allclose(model.validation_score_, plain.validation_score_ + 1, atol=1e-6)


def test_a_negative_loss_holds_a_blend_near_its_usual_weights(monkeypatch):
    class FarBelowZero(OwnSquaredError):
        def loss(self, targets, scores):
            return super().loss(targets, scores) - 1e4

    monkeypatch.setitem(REGRESSION_OBJECTIVES, "huber", FarBelowZero)
    X, y = noisy(30, classes=0)
    model = gt.AutoTreesRegressor("fast", loss="huber", cv=2, random_state=0)
    assert sum(member["weight"] for member in model.fit(X, y)._members) == pytest.approx(1)
