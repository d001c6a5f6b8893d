"""The objectives for times until an event, some of which are censored, and their concordance.

A row's score is a *risk*: the higher it is, the sooner the event is expected.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gputrees.arithmetic.elementary import exp, log, select
from gputrees.arithmetic.normal import NormalTail
from gputrees.arithmetic.scans import running_sum
from gputrees.arrays import Array, to_host
from gputrees.backends.protocol import Backend, DerivesCoupledRows
from gputrees.builder.boosting.coupling import PreparedObjective
from gputrees.builder.shards import Shard, Shards
from gputrees.data.examples import TRAINING, Examples
from gputrees.data.lifetimes import Lifetimes

_LEAST_LOG_RATE = -200.0  # of the highest, so that the rates at risk never add up to zero
_LARGEST_STEP = 10.0
_WEIGHT_UNITS = 2.0**21  # of the largest weight: 2³² of them add up to an exact float64
_CELLS_PER_SPREAD = 1024
_MOST_NEWTON_STEPS = 50
_SETTLED = 1e-9


class Survival(PreparedObjective):
    """Targets are times, and the extra "event" is zero for those that are censored."""

    def check_targets(self, low: float, high: float, name: str) -> None:
        if low < 0:
            raise ValueError(f"Survival times cannot be negative, but {name} holds {low:g}.")


class Cox(Survival):
    """Minus the log partial likelihood of proportional hazards, with Breslow's rule for ties.

    The score is a log hazard ratio. Given the baseline hazard that suits the scores so far, a row's
    event is a Poisson count, and the derivatives are those of that count's loss.
    """

    largest_change = 0.7

    def groups(self, examples: Examples) -> np.ndarray:
        return np.zeros(len(examples), np.int64)

    def prepare(self, examples: Examples) -> tuple[Lifetimes, Array]:
        return Lifetimes.of(examples), examples.extras["event"].astype(np.float64)

    def derive(self, backend: Backend, prepared: Any, raw: Array) -> tuple[Array, Array]:
        lifetimes, events = prepared
        exponential = backend.exp if isinstance(backend, DerivesCoupledRows) else exp
        rates = exponential(_log_rates(lifetimes, raw))
        expected = np.zeros_like(raw)
        expected[lifetimes.rows] = rates * _cumulative_hazard(lifetimes, rates)[lifetimes.n_times]
        return expected - events, expected

    def base_score(self, targets: Any) -> np.ndarray:
        return np.zeros(1)

    def largest_step(self, learning_rate: float) -> float:
        return min(_LARGEST_STEP, self.largest_change / learning_rate)


def log_partial_likelihood(lifetimes: Lifetimes, raw: np.ndarray) -> float:
    """For each unit of the rows' weight, on the host. The weights' unit does not matter."""
    log_rates, events, weights = _log_rates(lifetimes, raw), lifetimes.events, lifetimes.weights
    at_risk = _at_risk(lifetimes, exp(log_rates)) / weights.mean()
    own, others = weights[events] * log_rates[events], lifetimes.event_weights * log(at_risk)
    return float((own.sum() - others.sum()) / weights.sum())


def log_baseline_hazard(lifetimes: Lifetimes, raw: np.ndarray) -> np.ndarray:
    """At each time: the log of Breslow's cumulative hazard, for a row whose risk is zero."""
    hazard = _cumulative_hazard(lifetimes, exp(_log_rates(lifetimes, raw)))
    return log(hazard[1:]) - raw[lifetimes.rows].max()


def _log_rates(lifetimes: Lifetimes, raw: Array) -> Array:
    scores = raw[lifetimes.rows]
    return np.maximum(scores - scores.max(), _LEAST_LOG_RATE)


def _at_risk(lifetimes: Lifetimes, rates: Array) -> Array:
    return running_sum(rates * lifetimes.weights)[lifetimes.last_at_risk]


def _cumulative_hazard(lifetimes: Lifetimes, rates: Array) -> Array:
    """(times + 1,): before the first time and up to each, for a rate of one."""
    hazards = lifetimes.event_weights / _at_risk(lifetimes, rates)
    return running_sum(np.concatenate([np.zeros_like(rates[:1]), hazards]))


class Normal(NamedTuple):
    """A normal distribution."""

    location: float
    scale: float


@dataclass(frozen=True)
class LogNormal(Survival):
    """Accelerated failure time: a row's log time is normal, with a mean of minus its score."""

    #: The standard deviation. If it is None, `adapted` takes that of a model with no trees.
    scale: Any = None
    #: That model's mean.
    location: float = 0.0
    #: What a time of zero counts as: half the least of the others.
    least_time: float = 0.0

    def adapted(self, targets: Any) -> Self:
        ends = np.array(targets.shards.each(_extreme_times))
        least, most = float(ends[:, 0].min()), float(ends[:, 1].max())
        if not most:
            raise ValueError("loss='aft' needs some times above zero, but y holds only zeros.")
        spread = float(log(np.float64(most)) - log(np.float64(least))) / 4 or 1.0
        own = replace(self, least_time=least / 2)
        location, scale = own.fit_residuals(targets.shards, spread, _offsets)
        return replace(own, location=location, scale=self.scale or scale)

    def base_score(self, targets: Any) -> np.ndarray:
        return np.array([0.0 - self.location])

    def typical_hessian(self, targets: Any) -> float:
        return 1.0 / (self.scale * self.scale)

    def prepare(self, examples: Examples) -> tuple[Array, Array, NormalTail]:
        log_times = log(np.maximum(examples.targets, self.least_time))
        return log_times, examples.extras["event"] != 0, NormalTail(log_times)

    def derive(self, backend: Backend, prepared: Any, raw: Array) -> tuple[Array, Array]:
        log_times, has_event, tail = prepared
        precision = 1.0 / self.scale
        first, second = _by_deviation((log_times + raw) * precision, has_event, tail)
        return first * precision, second * (precision * precision)

    def loss_of(self, examples: Examples, raw: Array) -> Array:
        log_times, has_event, tail = self.prepare(examples)
        z = (log_times + raw) * (1.0 / self.scale)
        return select(has_event, z * z * 0.5, tail.minus_log(z))

    def fit_residuals(self, shards: Shards, spread: float, scores: Any, *arguments: Any) -> Normal:
        """The likeliest distribution of the training rows' log times plus their `scores`.

        `scores` is a step, and `spread` is a guess at the scale, which counts as one more event.
        """
        step = spread / _CELLS_PER_SPREAD
        found = shards.each(_residual_cells, self, step, scores, arguments)
        cells, weights = _merged(*map(np.concatenate, zip(*found, strict=True)))
        n_rows = sum(shards.each(_n_training))
        weights = weights * (n_rows / weights.sum())
        return _fit_censored((cells >> 1) * step, cells & 1 == 1, weights, spread)


def _by_deviation(z: Array, has_event: Array, tail: NormalTail) -> tuple[Array, Array]:
    """The first two derivatives of a row's loss by its standardised log time."""
    hazard, slope = tail.hazard(z)
    return select(has_event, z, hazard), select(has_event, 1.0, slope)


def _fit_censored(
    values: np.ndarray, has_event: np.ndarray, weights: np.ndarray, spread: float
) -> Normal:
    """Newton's method on z = precision × value − shift, in which the loss is convex."""
    centre = float(np.average(values, weights=weights))
    values, tail = values - centre, NormalTail(values)
    n_events, shift = weights[has_event].sum() + 1.0, 0.0
    precision = 1.0 / math.sqrt(np.average(values * values, weights=weights) + spread * spread)
    for _ in range(_MOST_NEWTON_STEPS):
        first, second = weights * _by_deviation(precision * values - shift, has_event, tail)
        by_shift = -first.sum()
        by_precision = (first * values).sum() + spread * spread * precision - n_events / precision
        of_shift, of_both = second.sum(), -(second * values).sum()
        of_precision = (second * values * values).sum() + spread * spread
        of_precision += n_events / (precision * precision)
        determinant = of_shift * of_precision - of_both * of_both
        shift_step = (of_both * by_precision - of_precision * by_shift) / determinant
        precision_step = (of_both * by_shift - of_shift * by_precision) / determinant
        size = max(abs(shift_step), 2 * abs(precision_step) / precision)
        shift += shift_step / max(size, 1.0)
        precision += precision_step / max(size, 1.0)
        if size < _SETTLED:
            break
    return Normal(float(centre + shift / precision), float(1.0 / precision))


def _extreme_times(shard: Shard) -> tuple[float, float]:
    """The least and the greatest of the training rows' times above zero."""
    times = to_host(shard.examples.targets)[to_host(shard.examples.roles) == TRAINING]
    return times.min(where=times > 0, initial=np.inf), times.max(initial=0.0)


def _offsets(shard: Shard) -> Any:
    return to_host(shard.examples.extras.get("offset", 0.0))


def _n_training(shard: Shard) -> int:
    return int((shard.examples.roles == TRAINING).sum())


def _residual_cells(
    shard: Shard, objective: LogNormal, step: float, scores: Any, arguments: tuple
) -> tuple[np.ndarray, np.ndarray]:
    """A cell is twice a residual in whole steps, plus one for an event. Its weight is whole too."""
    examples = shard.examples.placed(to_host)
    log_times, has_event, _ = objective.prepare(examples)
    cells = 2 * np.rint((log_times + scores(shard, *arguments)) / step).astype(np.int64) + has_event
    weights = np.ceil(examples.weighted(np.full(len(examples), _WEIGHT_UNITS)))
    return _merged(cells[examples.roles == TRAINING], weights[examples.roles == TRAINING])


def _merged(cells: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, numbers = np.unique(cells, return_inverse=True)
    return distinct, np.bincount(numbers, weights)


def concordance(lifetimes: Lifetimes, raw: np.ndarray) -> float:
    """Harrell's index, on the host: the share of the comparable pairs whose risks are in order.

    An event is comparable with each row that is known to have outlived it. Equal risks count a
    half, and a pair weighs the product of its rows' weights. With no such pair it is NaN.
    """
    risks, weights, events = raw[lifetimes.rows], lifetimes.weights, lifetimes.events
    outlived = lifetimes.n_times.copy()  # how many of the times each row outlived
    outlived[events] -= 1
    comparable = np.cumsum(np.bincount(outlived, weights, len(lifetimes.times) + 1)[::-1])[::-1]
    n_pairs = (weights[events] * comparable[outlived[events] + 1]).sum()

    # A wavelet matrix: rows start in the order of risk, and are parted by each bit of `outlived`
    # from the highest. An event follows the run of the rows that agree with it so far, through
    # three ends: the run's start, and its ends before and after the rows of equal risk.
    order = np.argsort(risks, kind="stable")
    keys, moving, own = outlived[order], weights[order], outlived[events]
    ties = [risks[order].searchsorted(risks[events], side) for side in ("left", "right")]
    ends, twice_in_order = np.stack([np.zeros_like(own), *ties]), np.zeros(len(events))
    for bit in reversed(range(len(lifetimes.times).bit_length())):
        is_set, is_own_set = keys & (1 << bit) != 0, own & (1 << bit) != 0
        start, below, up_to = np.append(0.0, np.cumsum(moving * is_set))[ends]
        twice_in_order += np.where(is_own_set, 0.0, (below - start) + (up_to - start))
        n_set = np.append(0, np.cumsum(is_set))
        ends = np.where(is_own_set, len(keys) - n_set[-1] + n_set[ends], ends - n_set[ends])
        order = np.argsort(is_set, kind="stable")  # a counting sort
        keys, moving = keys[order], moving[order]
    return float((weights[events] * twice_in_order).sum() / (2 * n_pairs)) if n_pairs else math.nan
