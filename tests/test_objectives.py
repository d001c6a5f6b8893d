"""An objective is one class, and one that is written outside the package is as good as ours."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.metrics import mean_tweedie_deviance

import gputrees as gt
from gputrees import objectives
from gputrees.arithmetic.elementary import exp
from tests.support import fit_everywhere, noisy

Regressor = gt.HistGradientBoostingRegressor


class OwnSquaredError(objectives.Objective):
    def gradients(self, targets, scores):
        return scores - targets, np.ones_like(scores)

    def loss(self, targets, scores):
        return (scores - targets) ** 2 / 2


@dataclass(frozen=True)
class OwnTweedie(objectives.Objective):
    """Of power 1.5."""

    link = "exp"

    def gradients(self, targets, scores):
        rising, falling = exp(scores / 2), targets * exp(-scores / 2)
        return rising - falling, (rising + falling) / 2

    def loss(self, targets, scores):
        return 2 * (exp(scores / 2) + targets * exp(-scores / 2)) - 4 * np.sqrt(targets)


@pytest.mark.parametrize(
    "objective",
    [
        *(objectives.SquaredError(), objectives.Poisson(), objectives.Gamma()),
        *(objectives.Logistic(), objectives.Tweedie(1.3), objectives.Huber(5.0)),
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
    monkeypatch.setitem(objectives.REGRESSION_OBJECTIVES, "own", OwnSquaredError)
    model = Regressor("own", backend=backend, **settings).fit(X, y, **given)
    assert model.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(model.train_score_, expected.train_score_)
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)


def test_a_new_loss_takes_one_class_and_one_line(backends, monkeypatch):
    X, signal = noisy(classes=0)
    y = np.random.default_rng(0).poisson(np.exp(signal / 2)) * 0.7
    monkeypatch.setitem(objectives.REGRESSION_OBJECTIVES, "own", OwnTweedie)
    model = Regressor("own", max_iter=3, early_stopping=True, validation_fraction=None)
    model, *_ = fit_everywhere(model.set_params(random_state=0), backends, X, y)
    deviance = mean_tweedie_deviance(y, model.predict(X), power=1.5)
    assert model.train_score_[-1] == pytest.approx(-deviance / 2)
    assert model.train_score_[-1] > model.train_score_[0]
