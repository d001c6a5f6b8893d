"""Large classification tables take derivatives of fewer bits, where that does no harm."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, log_loss

import gputrees as gt
from gputrees.builder.boosting import start
from tests.support import fit_everywhere

N_ROWS = 2**13
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2 * N_ROWS, 3))
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + RNG.logistic(size=len(X)) / 2


def booster(max_iter, **parameters):
    return gt.HistGradientBoostingClassifier(
        max_iter=max_iter, max_leaf_nodes=8, early_stopping=False, random_state=0, **parameters
    )


def with_and_without(monkeypatch, estimator, y, n_rows=N_ROWS, **arguments):
    """The probabilities of the later rows: as they are by default, and with every bit."""
    found = estimator.fit(X[:n_rows], y[:n_rows], **arguments).predict_proba(X[N_ROWS:])
    monkeypatch.setattr(start, "_NARROW_ROWS", np.inf)
    return found, estimator.fit(X[:n_rows], y[:n_rows], **arguments).predict_proba(X[N_ROWS:])


@pytest.mark.parametrize("cuts", [[0.0], [1.5], [-1.0, 1.0]])
def test_they_lose_no_accuracy(cuts, monkeypatch):
    y = np.digitize(SIGNAL, cuts)
    narrow, full = with_and_without(monkeypatch, booster(60), y)
    assert (narrow != full).any()
    assert log_loss(y[N_ROWS:], narrow) < 1.005 * log_loss(y[N_ROWS:], full)


@pytest.mark.parametrize("share", [0.01, 0.05, 0.14])
def test_a_long_fit_ranks_a_separable_class_as_well(share, monkeypatch):
    signal = X[:, 0] + X[:, 1] * X[:, 2]
    y = signal > np.quantile(signal, 1 - share)
    both = with_and_without(monkeypatch, booster(300, learning_rate=0.5), y)
    found, full = (average_precision_score(y[N_ROWS:], each[:, 1]) for each in both)
    assert found > full - 0.002


def test_they_still_make_a_sure_class_sure():
    sides = np.sign(X[:N_ROWS, :1])
    probabilities = booster(300).fit(sides, sides[:, 0]).predict_proba([[-1.0], [1.0]])
    np.testing.assert_allclose(probabilities, np.eye(2), atol=1e-5)


@pytest.mark.parametrize(
    ("cut", "n_rows", "weights", "parameters"),
    [
        (0.0, N_ROWS - 1, None, {}),
        (2.2, N_ROWS, None, {}),  # a class of under an eighth
        (6.0, N_ROWS, None, {}),
        (0.0, N_ROWS, np.resize([1.0, 0.2], N_ROWS), {}),
        (0.0, N_ROWS, None, {"shared_trees": True}),
    ],
)
def test_other_fits_keep_every_bit(cut, n_rows, weights, parameters, monkeypatch):
    y = np.digitize(SIGNAL, [cut - 1, cut])
    estimator = booster(3, **parameters)
    found, full = with_and_without(monkeypatch, estimator, y, n_rows, sample_weight=weights)
    np.testing.assert_array_equal(found, full)


def test_weights_of_one_change_nothing():
    plain, weighted = (booster(3).fit(X, SIGNAL > 0, each) for each in (None, np.ones(len(X))))
    np.testing.assert_array_equal(plain.predict_proba(X), weighted.predict_proba(X))


def test_every_backend_gives_the_same_model(backends):
    frame = np.column_stack([X[:, :2], np.digitize(X[:, 2], np.arange(-2, 2, 0.5))])[:N_ROWS]
    fit_everywhere(booster(2, categorical_features=[2]), backends, frame, SIGNAL[:N_ROWS] > 0)
