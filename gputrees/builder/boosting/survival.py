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
from gputrees.backends.protocol import Backend
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.coupling import PreparedObjective, joined
from gputrees.builder.boosting.metrics import METRICS, Metric, ScoredRows
from gputrees.builder.boosting.start import TrainingTargets
from gputrees.builder.shards import Shard, Shards, total
from gputrees.data.examples import TRAINING, Examples
from gputrees.data.lifetimes import Lifetimes
from gputrees.model.record import Model
from gputrees.objectives.base import TargetSummary
from gputrees.prediction.predict import predict

_LEAST_LOG_RATE = -200.0  # of the highest, so that the rates at risk never add up to zero
_LARGEST_STEP = 10.0
_WEIGHT_UNITS = 2.0**30  # of the largest weight
#: A histogram of residuals reaches 16 times a guessed scale to each side.
_CELLS_PER_SCALE, _SIDE_CELLS = 128, 2048
_AMPLE_EVENTS = 0.25  # from this share on, a censored row has an event's curvature
_MOST_NEWTON_STEPS = 50
_SETTLED = 1e-4  # after a step this small, the next would be about its square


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
        rates = backend.exp(_log_rates(lifetimes, raw))
        expected = np.zeros_like(raw)
        expected[lifetimes.rows] = rates * _cumulative_hazard(lifetimes, rates)[lifetimes.n_times]
        return expected - events, expected

    def largest_step(self, learning_rate: float) -> float:
        return min(_LARGEST_STEP, self.largest_change / learning_rate)


def log_partial_likelihood(lifetimes: Lifetimes, raw: np.ndarray) -> float:
    """For each unit of the rows' weight, on the host. The weights' unit does not matter."""
    log_rates, events, weights = _log_rates(lifetimes, raw), lifetimes.events, lifetimes.weights
    at_risk = _at_risk(lifetimes, exp(log_rates)) / weights.mean()
    own, others = weights[events] * log_rates[events], lifetimes.event_weights * log(at_risk)
    return float((own.sum() - others.sum()) / weights.sum())


def breslow(shards: Shards, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The training rows' event times, and the log cumulative hazard at each for a risk of zero."""
    parts, scores = zip(*shards.each(_examples_and_risks, model), strict=True)
    lifetimes, raw = Lifetimes.of(joined(parts)), np.concatenate(scores)
    hazard = _cumulative_hazard(lifetimes, exp(_log_rates(lifetimes, raw)))
    return lifetimes.times, log(hazard[1:]) - raw[lifetimes.rows].max()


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
    """Accelerated failure time: a row's log time is normal, with a mean of minus its score.

    Too large a standard deviation would push the censored rows too far, so unless it is given,
    each round's gradients take the one that suits the scores so far. The loss keeps the first.
    """

    scale: Any = None
    #: `adapted` sets the rest. This is the distribution of a model with no trees.
    start: Normal = Normal(0.0, 1.0)  # noqa: RUF009
    #: What a time of zero counts as: half the least of the others.
    least_time: float = 0.0
    refits: bool = False
    #: A row that was censored early has almost no curvature, and a leaf of such rows would leap.
    #: Where events are rare, though, that little is all there is, so this follows their share.
    least_curvature: float = 0.0

    def adapted(self, targets: TargetSummary) -> Self:
        assert isinstance(targets, TrainingTargets)
        shards = targets.shards
        if (least := min(shards.each(_least_time))) == math.inf:
            raise ValueError("loss='aft' needs some times above zero, but y holds only zeros.")
        own = replace(self, least_time=least / 2)
        ends = np.array(shards.each(_extreme_residuals, own))
        low, high = float(ends[:, 0].min()), float(ends[:, 1].max())
        guess = Normal((low + high) / 2, (high - low) / 4 or 1.0)
        histogram = total(shards, _count_residuals, own, guess, None)
        start = _likeliest(histogram, guess)
        event_share = histogram[2::2].sum() / histogram[1:].sum()
        own = replace(own, least_curvature=min(float(event_share) / _AMPLE_EVENTS, 1.0))
        return replace(own, start=start, scale=self.scale or start.scale, refits=not self.scale)

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        return np.array([0.0 - self.start.location])

    def typical_hessian(self, targets: TargetSummary) -> float:
        return 1.0 / (self.scale * self.scale)

    def prepare(self, examples: Examples) -> tuple[Array, Array, NormalTail]:
        log_times = log(np.maximum(examples.targets, self.least_time))
        return log_times, examples.extras["event"], NormalTail(log_times)

    def summary(self, examples: Examples, prepared: Any, raw: Array) -> np.ndarray:
        return _histogram(examples, prepared[0] + raw, self._guess)

    def refitted(self, summary: np.ndarray) -> Self:
        return replace(self, scale=_likeliest(summary, self._guess).scale)

    def derive(self, backend: Backend, prepared: Any, raw: Array) -> tuple[Array, Array]:
        log_times, has_event, tail = prepared
        precision = 1.0 / self.scale
        first, second = _by_deviation((log_times + raw) * precision, has_event, tail)
        return first * precision, np.maximum(second, self.least_curvature) * (precision * precision)

    def loss_of(self, examples: Examples, raw: Array) -> Array:
        log_times, has_event, tail = self.prepare(examples)
        z = (log_times + raw) * (1.0 / self.scale)
        return select(has_event, z * z * 0.5, tail.minus_log(z))

    def residuals(self, shards: Shards, model: Model) -> Normal:
        """The likeliest distribution of the training rows' log times plus a model's scores."""
        return _likeliest(total(shards, _count_residuals, self, self._guess, model), self._guess)

    @property
    def _guess(self) -> Normal:
        return Normal(0.0, self.start.scale)


def _by_deviation(z: Array, has_event: Array, tail: NormalTail) -> tuple[Array, Array]:
    """The first two derivatives of a row's loss by its standardised log time."""
    hazard, slope = tail.hazard(z)
    return select(has_event, z, hazard), select(has_event, 1.0, slope)


def _histogram(examples: Examples, residuals: Array, guess: Normal) -> np.ndarray:
    """int64 (1 + cells × 2,): the number of training rows, and their weight by cell and event."""
    steps = np.rint((residuals - guess.location) * (_CELLS_PER_SCALE / guess.scale))
    cells = np.clip(steps, -_SIDE_CELLS, _SIDE_CELLS).astype(np.int64) + _SIDE_CELLS
    is_training = examples.roles == TRAINING
    weights = np.ceil(examples.weighted(is_training * _WEIGHT_UNITS)).astype(np.int64)
    counts = np.zeros_like(cells, shape=2 * (2 * _SIDE_CELLS + 1))
    np.add.at(counts, 2 * cells + examples.extras["event"], weights)
    return np.append(int(is_training.sum()), to_host(counts))


def _likeliest(histogram: np.ndarray, guess: Normal) -> Normal:
    """Newton's method on z = precision × value − shift, in which the loss is convex.

    The guessed scale counts as one more event, so that a few events cannot give a scale of zero.
    """
    n_rows, counts, spread = histogram[0], histogram[1:], guess.scale
    cells, has_event = np.divmod(np.flatnonzero(counts), 2)
    weights, has_event = counts[counts > 0] * (n_rows / counts.sum()), has_event == 1
    values = guess.location + (cells - _SIDE_CELLS) * (spread / _CELLS_PER_SCALE)
    centre = float(np.average(values, weights=weights))
    values, tail = values - centre, NormalTail(values)
    n_events, shift = weights[has_event].sum() + 1.0, 0.0
    variance = np.average(values * values, weights=weights) + spread * spread / n_events
    precision = 1.0 / math.sqrt(variance)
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


class Baseline(NamedTuple):
    """What turns risks into survival curves: Cox's steps, or else a log-normal distribution."""

    event_times: np.ndarray
    log_hazards: np.ndarray
    location: Any = None
    scale: Any = None


def fit_baseline(booster: Booster, model: Model) -> Baseline:
    """The baseline that suits a finished booster's model, on its training rows."""
    if isinstance(objective := booster.params.objective, LogNormal):
        return Baseline(np.zeros(0), np.zeros(0), *objective.residuals(booster.dataset, model))
    return Baseline(*breslow(booster.dataset, model))


def has_events(shard: Shard) -> bool:
    """Whether any row that has weight ended in an event."""
    examples = shard.examples
    return bool((examples.extras["event"] & (examples.roles == TRAINING)).any())


def _examples_and_risks(shard: Shard, model: Model | None) -> tuple[Examples, np.ndarray]:
    """On the host. Without a model, the risks are the offsets."""
    examples = shard.examples.placed(to_host)
    risks = np.zeros(len(examples)) + np.ravel(examples.extras.get("offset", 0.0))
    if model is not None:
        risks += to_host(predict(shard.backend, model, shard.table, "predict", offset=0))
    return examples, risks


def _least_time(shard: Shard) -> float:
    times, roles = to_host(shard.examples.targets), to_host(shard.examples.roles)
    return float(times.min(where=(times > 0) & (roles == TRAINING), initial=math.inf))


def _extreme_residuals(shard: Shard, objective: LogNormal) -> tuple[float, float]:
    examples, risks = _examples_and_risks(shard, None)
    residuals = (objective.prepare(examples)[0] + risks)[examples.roles == TRAINING]
    return residuals.min(initial=math.inf), residuals.max(initial=-math.inf)


def _count_residuals(
    shard: Shard, objective: LogNormal, guess: Normal, model: Model | None
) -> np.ndarray:
    examples, risks = _examples_and_risks(shard, model)
    return _histogram(examples, objective.prepare(examples)[0] + risks, guess)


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


class _OfLifetimes(Metric):
    def __init__(self, rows: ScoredRows, booster: Booster) -> None:
        super().__init__(rows, booster)
        if not isinstance(self.params.objective, Survival):
            raise ValueError(
                "The metrics 'concordance' and 'partial_likelihood' are only for "
                "HistGradientBoostingSurvival."
            )
        self.lifetimes = Lifetimes.of(self.examples)


class Concordance(_OfLifetimes):
    def score(self, measured: np.ndarray) -> float:
        return concordance(self.lifetimes, measured)


class PartialLikelihood(_OfLifetimes):
    """Minus Cox's loss, which is no sum over rows that could stand alone."""

    def score(self, measured: np.ndarray) -> float:
        return log_partial_likelihood(self.lifetimes, measured)


METRICS.update(concordance=Concordance, partial_likelihood=PartialLikelihood)
