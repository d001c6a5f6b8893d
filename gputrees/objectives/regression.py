"""The losses of values."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gputrees.arithmetic.elementary import exp, log, select
from gputrees.arrays import Array
from gputrees.objectives.base import (
    GAMMA,
    HUBER,
    LEAST_MEAN,
    PINBALL,
    POISSON,
    SQUARED,
    TWEEDIE,
    KernelArguments,
    Objective,
    TargetSummary,
)
from gputrees.objectives.outputs import EachOutput

_LARGEST_SCORE = 300.0  # keeps a diverging fit's exponentials finite, even times a target
_SMALL_GAP_SQUARED = 2.0**-24  # where the series and the formula both keep about seven digits
_SMOOTHING_SHARE = 1 / 16  # of the targets' spread
#: A longer step rests on a leaf's one or two events. Poisson's steps down are never longer anyway.
_RARE_EVENT_STEP = 1.0
_DELTA_SPREADS = 2.0  # 1.35 standard deviations of normal noise, which is the textbook's choice


class SquaredError(Objective):
    """Half the squared error."""

    kernel = SQUARED

    def gradients(self, y: Array, raw: Array) -> tuple[Array, Array]:
        return raw - y, raw * 0.0 + 1.0

    def loss(self, y: Array, raw: Array) -> Array:
        error = raw - y
        return error * error * 0.5


@dataclass(frozen=True)
class Quantile(Objective):
    """The pinball loss. It has no curvature, so its hessians are given as one."""

    quantile: float
    #: A gradient falls toward half its size within about this distance of the target.
    smoothing: float = 1.0

    kernel = PINBALL
    derivative_bounds = 1.0, 1.0
    is_robust = True

    def gradients(self, y: Array, raw: Array) -> tuple[Array, Array]:
        # A score nears its leaf's quantile without ever crossing it. By their signs alone, the rows
        # that it has reached would never be parted from those that it has not.
        distance = select(raw > y, raw - y, y - raw)
        size = 0.5 + 0.5 * (distance / (distance + self.smoothing))
        below = select(raw < y, -self.quantile, 0.0)
        return select(raw > y, 1.0 - self.quantile, below) * size, raw * 0.0 + 1.0

    def loss(self, y: Array, raw: Array) -> Array:
        error = raw - y
        return error * select(error > 0.0, 1.0 - self.quantile, -self.quantile)

    def adapted(self, targets: TargetSummary) -> Self:
        return replace(self, smoothing=_spread(targets, self.quantile) * _SMOOTHING_SHARE or 1.0)

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        return np.array([targets.quantile(self.quantile)])

    def leaf_quantiles(self) -> list[float]:
        return [self.quantile]

    def kernel_arguments(self) -> KernelArguments:
        return KernelArguments(quantile=float(self.quantile), smoothing=float(self.smoothing))


@dataclass(frozen=True)
class AbsoluteError(Quantile):
    """Twice the pinball loss of the median."""

    quantile: float = field(default=0.5, init=False)

    loss_factor = 2


@dataclass(frozen=True)
class Huber(Objective):
    """Half the squared error up to a residual of `delta`, and a straight line from there on."""

    delta: float | None = None

    kernel = HUBER
    is_robust = True

    def gradients(self, y: Array, raw: Array) -> tuple[Array, Array]:
        # The line has no curvature. This is that of the parabola which touches it from above, so a
        # step never overshoots, and still covers a distance of many deltas at once.
        error = raw - y
        distance = select(error > 0.0, error, 0.0 - error)
        curvature = self.delta / select(distance > self.delta, distance, self.delta)
        return error * curvature, curvature

    def loss(self, y: Array, raw: Array) -> Array:
        distance = select(raw > y, raw - y, y - raw)
        within = select(distance > self.delta, self.delta, distance)
        return within * (distance - within * 0.5)

    def adapted(self, targets: TargetSummary) -> Self:
        return replace(self, delta=self.delta or _spread(targets) * _DELTA_SPREADS or 1.0)

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        return np.array([targets.quantile(0.5)])

    def typical_hessian(self, targets: TargetSummary) -> float:
        assert self.delta is not None
        return self.delta / max(_spread(targets), self.delta)

    def kernel_arguments(self) -> KernelArguments:
        return KernelArguments(delta=float(self.delta or 0))


@dataclass(frozen=True)
class _OfEvents(Objective):
    """A loss of counts or amounts, where a row may have had no event."""

    link = "exp"
    largest_change = 0.7

    #: Whether most targets are zero.
    are_rare: bool = field(default=False, kw_only=True)

    def adapted(self, targets: TargetSummary) -> Self:
        return replace(self, are_rare=targets.quantile(0.5) == 0)

    def largest_step(self, learning_rate: float) -> float:
        step = super().largest_step(learning_rate)
        return min(step, _RARE_EVENT_STEP) if self.are_rare else step


class Poisson(_OfEvents):
    """Half the Poisson deviance."""

    kernel = POISSON

    def gradients(self, y: Array, raw: Array) -> tuple[Array, Array]:
        mean = capped_exp(raw)
        return mean - y, mean

    def loss(self, y: Array, raw: Array) -> Array:
        gap = raw - log(select(y > 0.0, y, 1.0))
        value = (capped_exp(raw) - y) - y * gap
        return select(y > 0.0, without_cancellation(value, y, gap), value)

    def check_targets(self, low: float, high: float, name: str) -> None:
        _check_amounts("poisson", low, high, name)

    def typical_hessian(self, targets: TargetSummary) -> float:
        return max(targets.mean(), LEAST_MEAN)


class Gamma(Objective):
    """Half the gamma deviance."""

    link = "exp"
    kernel = GAMMA
    largest_change = 0.2

    def gradients(self, y: Array, raw: Array) -> tuple[Array, Array]:
        ratio = y * capped_exp(0.0 - raw)
        return 1.0 - ratio, ratio

    def loss(self, y: Array, raw: Array) -> Array:
        gap = log(y) - raw
        return without_cancellation((y * capped_exp(0.0 - raw) - 1.0) - gap, 1.0, gap)

    def check_targets(self, low: float, high: float, name: str) -> None:
        if low < LEAST_MEAN:
            raise ValueError(
                f"loss='gamma' requires strictly positive y, of at least {LEAST_MEAN:g}, but "
                f"{name} holds {low:g}."
            )


@dataclass(frozen=True)
class Tweedie(_OfEvents):
    """Half the deviance of a sum of gamma amounts whose number is Poisson, as claims are."""

    #: The variance grows as the mean to this power, which is between one and two.
    power: float = 1.5

    kernel = TWEEDIE

    def gradients(self, y: Array, raw: Array) -> tuple[Array, Array]:
        up, down = 2.0 - self.power, 1.0 - self.power
        rising, falling = capped_exp(raw * up), y * capped_exp(raw * down)
        return rising - falling, rising * up - falling * down

    def loss(self, y: Array, raw: Array) -> Array:
        up, down = 2.0 - self.power, 1.0 - self.power
        best = log(select(y > 0.0, y, 1.0))
        gap, scale = raw - best, select(y > 0.0, exp(best * up), 0.0)
        value = (capped_exp(raw * up) - scale) / up - (y * capped_exp(raw * down) - scale) / down
        series = scale * (gap * gap * (0.5 + gap * ((up + down) / 6.0)))
        return select(y > 0.0, select(gap * gap < _SMALL_GAP_SQUARED, series, value), value)

    def check_targets(self, low: float, high: float, name: str) -> None:
        _check_amounts("tweedie", low, high, name)

    def typical_hessian(self, targets: TargetSummary) -> float:
        return float(exp(self.base_score(targets) * (2.0 - self.power))[0])

    def kernel_arguments(self) -> KernelArguments:
        return KernelArguments(power=float(self.power))


#: The values that a regressor's `loss` takes. A class's arguments are that estimator's parameters.
REGRESSION_OBJECTIVES: dict[str, type[Objective]] = {
    "squared_error": SquaredError,
    "absolute_error": AbsoluteError,
    "quantile": Quantile,
    "huber": Huber,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
}


def arguments_of(loss: Any) -> Mapping[str, inspect.Parameter]:
    """The arguments that the objective of this name takes. A user's own loss takes none."""
    is_named = isinstance(loss, str) and loss in REGRESSION_OBJECTIVES
    return inspect.signature(REGRESSION_OBJECTIVES[loss]).parameters if is_named else {}


def needs_arguments(loss: str) -> bool:
    """Whether the objective of this name has an argument with no default."""
    return any(each.default is each.empty for each in arguments_of(loss).values())


def regression_objective(loss: str, **arguments: Any) -> Objective:
    """The objective of this name. An argument of None keeps its default."""
    given = {name: np.asarray(each, float) for name, each in arguments.items() if each is not None}
    if loss == "quantile" and "quantile" not in given:
        raise ValueError("loss='quantile' needs a quantile between 0 and 1, but quantile is None.")
    if loss == "quantile" and given["quantile"].size > 1:
        return EachOutput(tuple(map(Quantile, given["quantile"].tolist())), "sorted")
    if loss == "tweedie" and given.get("power") in (1, 2):  # its formulas divide by zero there
        return Poisson() if given["power"] == 1 else Gamma()
    return REGRESSION_OBJECTIVES[loss](**{name: each.item() for name, each in given.items()})


def capped_exp(scores: Array) -> Array:
    """`exp` of each score, or of `_LARGEST_SCORE` if that is less."""
    return exp(select(scores < _LARGEST_SCORE, scores, _LARGEST_SCORE))


def without_cancellation(value: Array, factor: Array, gap: Array) -> Array:
    """`value`, which is `factor` × (exp(`gap`) − 1 − `gap`), or its series if the gap is small.

    Targets that are large and close together have small gaps, whose `value` is all rounding error.
    """
    series = factor * (gap * gap * (0.5 + gap * (1.0 / 6.0)))
    return select(gap * gap < _SMALL_GAP_SQUARED, series, value)


def _spread(targets: TargetSummary, share: float = 0.5) -> float:
    """The targets' typical distance from one of their quantiles."""
    return targets.spread(targets.quantile(share))


def _check_amounts(loss: str, low: float, high: float, name: str) -> None:
    if low < 0 or (high == 0 and name == "y"):
        raise ValueError(
            f"loss={loss!r} requires non-negative y and sum(y) > 0, but {name} runs from "
            f"{low:g} to {high:g}."
        )
