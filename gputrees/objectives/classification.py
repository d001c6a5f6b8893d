"""The losses of classes."""

from dataclasses import dataclass

import numpy as np

from gputrees.arithmetic.elementary import exp, log, select
from gputrees.arrays import Array, beside
from gputrees.objectives.base import LOGISTIC, SOFTMAX, Objective, TargetSummary


class _LogLoss(Objective):
    derivative_bounds = 1.0, 0.25

    def least_typical_gradient(self, targets: TargetSummary) -> float:
        """A class's probability starts at its share, which is the gradient of the other rows."""
        return float(targets.class_shares().min())


class Logistic(_LogLoss):
    """The log loss of two classes, whose one score is the second's log odds."""

    link = "logistic"
    kernel = LOGISTIC

    def gradients(self, y: Array, raw: Array) -> tuple[Array, Array]:
        odds = exp(select(raw > 0.0, 0.0 - raw, raw))  # of the less likely class
        lesser = odds / (1.0 + odds)
        gradients = select(raw > 0.0, (1.0 - y) - lesser, lesser - y)
        return gradients, lesser * (1.0 - lesser)

    def loss(self, y: Array, raw: Array) -> Array:
        against = select(y > 0.0, 0.0 - raw, raw)
        odds = exp(select(raw > 0.0, 0.0 - raw, raw))
        return select(against > 0.0, against, 0.0) + log(1.0 + odds)


@dataclass(frozen=True)
class Softmax(_LogLoss):
    """The log loss of any other number of classes, with a score for each."""

    n_outputs: int

    link = "softmax"
    kernel = SOFTMAX

    def gradients(self, y: Array, raw: Array) -> tuple[Array, Array]:
        probabilities = exp(self._log_probabilities(raw))
        gradients = probabilities - self._one_hot(y)
        return gradients.T, (probabilities * (1.0 - probabilities)).T

    def loss(self, y: Array, raw: Array) -> Array:
        return 0.0 - (self._log_probabilities(raw) * self._one_hot(y)).sum(axis=0)

    def _one_hot(self, y: Array) -> Array:
        return y == beside(np.arange(self.n_outputs)[:, None], y)

    def _log_probabilities(self, raw: Array) -> Array:
        """float64 (classes, rows), which is how a session lays its scores out."""
        scores = raw.T.reshape(self.n_outputs, -1)
        largest = scores.max(axis=0)
        total = sum(exp(own - largest) for own in scores)  # in class order, on every backend
        return scores - (largest + log(total))
