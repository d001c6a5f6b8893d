"""The survival objectives and the concordance, against their definitions."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

from gputrees.arithmetic.normal import NormalTail
from gputrees.backends import select_backend
from gputrees.builder.boosting.survival import Cox, LogNormal, concordance, log_partial_likelihood
from gputrees.data.examples import Examples
from gputrees.data.lifetimes import Lifetimes


def tied_rows(n_rows=60, n_times=12):
    """Examples with tied times and uneven weights, and tied risks."""
    rng = np.random.default_rng(0)
    times, weights = rng.integers(n_times, size=n_rows) * 1.0, rng.uniform(0.1, 1, n_rows)
    extras = {"event": rng.random(n_rows) < 0.6}
    examples = Examples(times, weights, np.zeros(n_rows, np.uint8), extras=extras)
    return examples, rng.normal(size=n_rows).round(1)


def gradients_of(objective, examples, raw):
    return objective.derive(select_backend("numpy"), objective.prepare(examples), raw)


def test_cox_follows_breslows_partial_likelihood():
    examples, raw = tied_rows()
    times, weights = examples.targets, examples.weights

    def likelihood(raw):
        at_risk = (times >= times[:, None]) @ (weights * np.exp(raw)) / weights.mean()
        return (weights * examples.extras["event"]) @ (raw - np.log(at_risk))

    found = log_partial_likelihood(Lifetimes.of(examples), raw)
    assert found == pytest.approx(likelihood(raw) / weights.sum())
    for shift in (0.0, 1000.0):
        gradients, _ = gradients_of(Cox(), examples, raw + shift)
        np.testing.assert_allclose(gradients * weights, -approx_fprime(raw, likelihood), atol=1e-5)


def test_cox_keeps_the_digits_of_late_rows_of_low_risk():
    times = np.arange(100.0)
    examples = Examples(times, None, np.zeros(100, np.uint8), extras={"event": np.ones(100)})
    _, expected_events = gradients_of(Cox(), examples, -1.5 * times)
    np.testing.assert_allclose(expected_events[30:70], 1.0)


def test_the_normal_tail_is_scipys():
    z = np.linspace(-20, 35, 4001)
    tail = NormalTail(z)
    hazard = np.exp(stats.norm.logpdf(z) - stats.norm.logsf(z))
    np.testing.assert_allclose(tail.hazard(z)[0], hazard, atol=1e-6)
    np.testing.assert_allclose(tail.hazard(z)[1], hazard * (hazard - z), atol=1e-3)
    np.testing.assert_allclose(tail.minus_log(z), -stats.norm.logsf(z), atol=1e-5)
    assert tail.hazard(np.array([1e6]))[0] == pytest.approx(1e6, rel=1e-3)


def test_aft_gradients_are_those_of_its_loss():
    (examples, raw), objective = tied_rows(), LogNormal(0.7, least_time=0.5)
    slopes = (objective.loss_of(examples, raw + 1e-6) - objective.loss_of(examples, raw)) / 1e-6
    np.testing.assert_allclose(gradients_of(objective, examples, raw)[0], slopes, atol=1e-5)


@pytest.mark.parametrize("n_times", [1, 2, 8, 12, 10_000])
def test_concordance_counts_every_comparable_pair(n_times):
    examples, raw = tied_rows(300, n_times)
    times, event, weights = examples.targets, examples.extras["event"], examples.weights
    outlives = (times > times[:, None]) | ((times == times[:, None]) & ~event)
    pairs = outlives * np.outer(weights * event, weights)
    expected = (pairs * (1 + np.sign(raw[:, None] - raw)) / 2).sum() / pairs.sum()
    assert concordance(Lifetimes.of(examples), raw) == pytest.approx(expected)
