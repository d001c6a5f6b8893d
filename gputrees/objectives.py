"""The losses that gradient boosting lowers, each as one class.

A row has a *score* for each output, which is a raw prediction before the link. Scores are float64
(rows,) or, with several outputs, (outputs, rows). Targets are float64 (rows,) values or class
numbers. Formulas use only + − × ÷, `select` and the project's own `log` and `exp`, so they give the
same bits on NumPy's arrays, on CuPy's and in Numba's kernels.
"""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import ClassVar, Protocol, Self

import numpy as np

from gputrees.arithmetic.elementary import exp, log, select
from gputrees.arrays import Array, beside
from gputrees.model.record import Link

#: The fused kernels, as kernels/boosting/arithmetic.cuh numbers them. With `HANDED`, a session is
#: handed the gradients that the objective's own method gives.
SQUARED, PINBALL, POISSON, GAMMA, LOGISTIC, SOFTMAX, HANDED = range(7)

_LARGEST_SCORE = 300.0  # keeps a diverging fit's exponentials finite, even times a target
_SMALL_GAP_SQUARED = 2.0**-24  # where the series and the formula both keep about seven digits
_LEAST_SHARE = 1e-15  # of a class with no weight, whose score must still be finite
_LEAST_MEAN = 1e-100  # likewise, where every count left in training is zero
#: On a logarithmic scale. A rare class has almost no curvature, so its Newton steps can be in the
#: thousands, and a fit never recovers from the rows that such a step carries along.
_LARGEST_STEP = 10.0
_SMOOTHING_SHARE = 1 / 16  # of the targets' spread


class TargetSummary(Protocol):
    """Weighted statistics of the training rows' targets, wherever those rows are."""

    def mean(self) -> float: ...
    def quantile(self, share: float) -> float: ...
    def class_shares(self) -> np.ndarray: ...

    def spread(self, centre: float) -> float:
        """The median distance from `centre` of the targets that differ from it, or else zero."""


class Objective:
    """A loss. A subclass needs only `gradients` and `loss`."""

    #: How scores become probabilities or values.
    link: ClassVar[Link] = "identity"
    #: The fused kernel that gives the same bits as `gradients` and `loss`.
    kernel: ClassVar[int] = HANDED
    #: The largest |gradient| and hessian at a weight of one, if known. It saves a pass a tree.
    bounds: ClassVar[tuple[float, float] | None] = None
    #: What `loss` is multiplied by when it is reported.
    loss_factor: ClassVar[int] = 1
    #: The most that one round may move a score. On a logarithmic scale, a Newton step can
    #: overshoot by orders of magnitude, and later rounds make up for it with wilder steps still.
    largest_change: ClassVar[float] = math.inf
    #: A round grows a tree for each output.
    n_outputs: int = 1
    #: If set, gradients only shape a tree, and each leaf takes this quantile of its residuals.
    quantile: float | None = None
    smoothing: float = 0.0  #: see `Quantile`

    def gradients(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """The first and second derivatives of `loss` by each score."""
        raise NotImplementedError

    def loss(self, scores: Array, targets: Array) -> Array:
        """float64 (rows,): each row's loss at a weight of one. A perfect score's is zero."""
        raise NotImplementedError

    def check_targets(self, low: float, high: float, name: str) -> None:
        """Raise a ValueError if the loss is not defined from `low` to `high`."""

    def adapted(self, targets: TargetSummary) -> Self:
        """The same objective, with any parameters set that follow from the training rows."""
        return self

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        """float64 (outputs,): the constant scores of lowest loss."""
        mean = np.array([targets.mean()])
        return mean if self.link == "identity" else log(np.maximum(mean, _LEAST_MEAN))

    def typical_hessian(self, targets: TargetSummary) -> float:
        """The order of size of a hessian, if that depends on the targets' unit."""
        return 1.0

    def largest_step(self, learning_rate: float) -> float:
        """The bound on a leaf's value either way, before the learning rate."""
        step = math.inf if self.link == "identity" else _LARGEST_STEP
        return min(step, self.largest_change / learning_rate)


class SquaredError(Objective):
    """Half the squared error."""

    kernel = SQUARED

    def gradients(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        return scores - targets, scores * 0.0 + 1.0

    def loss(self, scores: Array, targets: Array) -> Array:
        error = scores - targets
        return error * error * 0.5


@dataclass(frozen=True)
class Quantile(Objective):
    """The pinball loss. It has no curvature, so its hessians are given as one."""

    quantile: float
    #: A gradient falls toward half its size within about this distance of the target.
    smoothing: float = 1.0

    kernel = PINBALL
    bounds = 1.0, 1.0

    def gradients(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        # A score nears its leaf's quantile without ever crossing it. By their signs alone, the rows
        # that it has reached would never be parted from those that it has not.
        distance = select(scores > targets, scores - targets, targets - scores)
        size = 0.5 + 0.5 * (distance / (distance + self.smoothing))
        below = select(scores < targets, -self.quantile, 0.0)
        return select(scores > targets, 1.0 - self.quantile, below) * size, scores * 0.0 + 1.0

    def loss(self, scores: Array, targets: Array) -> Array:
        error = scores - targets
        return error * select(error > 0.0, 1.0 - self.quantile, -self.quantile)

    def adapted(self, targets: TargetSummary) -> Self:
        spread = targets.spread(targets.quantile(self.quantile))
        return replace(self, smoothing=spread * _SMOOTHING_SHARE or 1.0)

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        return np.array([targets.quantile(self.quantile)])


@dataclass(frozen=True)
class AbsoluteError(Quantile):
    """Twice the pinball loss of the median."""

    quantile: float = field(default=0.5, init=False)

    loss_factor = 2


class Poisson(Objective):
    """Half the Poisson deviance."""

    link = "exp"
    kernel = POISSON
    largest_change = 0.7

    def gradients(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        mean = capped_exp(scores)
        return mean - targets, mean

    def loss(self, scores: Array, targets: Array) -> Array:
        gap = scores - log(select(targets > 0.0, targets, 1.0))
        value = (capped_exp(scores) - targets) - targets * gap
        return select(targets > 0.0, without_cancellation(value, targets, gap), value)

    def check_targets(self, low: float, high: float, name: str) -> None:
        if low < 0 or (high == 0 and name == "y"):
            raise ValueError(
                f"loss='poisson' requires non-negative y and sum(y) > 0, but {name} runs from "
                f"{low:g} to {high:g}."
            )

    def typical_hessian(self, targets: TargetSummary) -> float:
        return max(targets.mean(), _LEAST_MEAN)


class Gamma(Objective):
    """Half the gamma deviance."""

    link = "exp"
    kernel = GAMMA
    largest_change = 0.2

    def gradients(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        ratio = targets * capped_exp(0.0 - scores)
        return 1.0 - ratio, ratio

    def loss(self, scores: Array, targets: Array) -> Array:
        gap = log(targets) - scores
        return without_cancellation((targets * capped_exp(0.0 - scores) - 1.0) - gap, 1.0, gap)

    def check_targets(self, low: float, high: float, name: str) -> None:
        if low < _LEAST_MEAN:
            raise ValueError(
                f"loss='gamma' requires strictly positive y, of at least {_LEAST_MEAN:g}, but "
                f"{name} holds {low:g}."
            )


class Logistic(Objective):
    """The log loss of two classes, whose one score is the second's log odds."""

    link = "logistic"
    kernel = LOGISTIC
    bounds = 1.0, 0.25

    def gradients(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        odds = exp(select(scores > 0.0, 0.0 - scores, scores))  # of the less likely class
        lesser = odds / (1.0 + odds)
        gradients = select(scores > 0.0, (1.0 - targets) - lesser, lesser - targets)
        return gradients, lesser * (1.0 - lesser)

    def loss(self, scores: Array, targets: Array) -> Array:
        against = select(targets > 0.0, 0.0 - scores, scores)
        odds = exp(select(scores > 0.0, 0.0 - scores, scores))
        return select(against > 0.0, against, 0.0) + log(1.0 + odds)

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        return np.diff(log(np.maximum(targets.class_shares(), _LEAST_SHARE)))


@dataclass(frozen=True)
class Softmax(Objective):
    """The log loss of any other number of classes, with a score for each."""

    n_outputs: int

    link = "softmax"
    kernel = SOFTMAX
    bounds = 1.0, 0.25

    def gradients(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        probabilities = exp(self._log_probabilities(scores))
        return probabilities - self._one_hot(targets), probabilities * (1.0 - probabilities)

    def loss(self, scores: Array, targets: Array) -> Array:
        return 0.0 - (self._log_probabilities(scores) * self._one_hot(targets)).sum(axis=0)

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        logs = log(np.maximum(targets.class_shares(), _LEAST_SHARE))
        return logs - float(sum(map(Fraction, logs)) / len(logs))

    def _one_hot(self, targets: Array) -> Array:
        return targets == beside(np.arange(self.n_outputs)[:, None], targets)

    def _log_probabilities(self, scores: Array) -> Array:
        scores = scores.reshape(self.n_outputs, -1)
        largest = scores.max(axis=0)
        total = sum(exp(own - largest) for own in scores)  # in class order, on every backend
        return scores - (largest + log(total))


#: The values that a regressor's `loss` takes. A class's arguments are that estimator's parameters.
REGRESSION_OBJECTIVES: dict[str, type[Objective]] = {
    "squared_error": SquaredError,
    "absolute_error": AbsoluteError,
    "quantile": Quantile,
    "poisson": Poisson,
    "gamma": Gamma,
}


def capped_exp(scores: Array) -> Array:
    """`exp` of each score, or of `_LARGEST_SCORE` if that is less."""
    return exp(select(scores < _LARGEST_SCORE, scores, _LARGEST_SCORE))


def without_cancellation(value: Array, factor: Array, gap: Array) -> Array:
    """`value`, which is `factor` × (exp(`gap`) − 1 − `gap`), or its series if the gap is small.

    Targets that are large and close together have small gaps, whose `value` is all rounding error.
    """
    series = factor * (gap * gap * (0.5 + gap * (1.0 / 6.0)))
    return select(gap * gap < _SMALL_GAP_SQUARED, series, value)
