"""The metrics that a booster's fit can evaluate, by name. A higher score is better.

A metric works in two steps, so that a GPU need not wait for the host in each round. `measure`
reduces a batch of rounds where their scores are, and `score` finishes one round on the host.
What is added up is integers, so every backend gives the same bits.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gputrees.arithmetic.exact_sums import exact_sum, total_of
from gputrees.arrays import Array, to_host
from gputrees.backends.protocol import Backend
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.rounds import shard_losses
from gputrees.data.examples import N_ROLES, TRAINING, Examples
from gputrees.data.labels import Target
from gputrees.data.table import Table
from gputrees.model.record import Record
from gputrees.objectives.base import Objective
from gputrees.objectives.classification import Logistic, Softmax
from gputrees.objectives.regression import AbsoluteError, Gamma, Poisson, SquaredError, capped_exp
from gputrees.prediction.scorers import score_by_name

_TOTAL_BITS = 61  # of the sum of a set's whole weights, which leaves room to double it


class ScoredRows(NamedTuple):
    """A set of rows that this process holds."""

    backend: Backend
    table: Table
    target: Target
    examples: Examples
    #: Their role in the fit's own table, or their set's name in `Dataset.eval_sets`.
    source: int | str
    #: Their numbers in the fit's own table, or None if they are a set of their own.
    numbers: np.ndarray | None


class Metric:
    """Scores one set of rows. A subclass needs only `score`."""

    #: Whether `measure` needs the rows' scores.
    reads_scores = True

    def __init__(self, rows: ScoredRows, booster: Booster) -> None:
        self.backend, self.record, self.params = rows.backend, booster.record, booster.params
        #: The rows, on the host.
        self.examples = rows.examples.placed(to_host)

    @classmethod
    def suits(cls, record: Record) -> bool:
        """Whether it can score such a model. If not, scikit-learn's scorer of its name does."""
        return True

    def measure(self, stages: Array) -> Array:
        """What `score` needs of (rounds, outputs, rows) scores: int64 or float64 (rounds, ...).

        Both are in the backend's memory. By default a round's item is its scores, as (rows,) or
        (rows, outputs).
        """
        return stages[:, 0] if stages.shape[1] == 1 else stages.swapaxes(1, 2)

    def score(self, measured: np.ndarray) -> float:
        """The score of one round, from its item of `measure`, on the host."""
        raise NotImplementedError


MetricKind = Callable[[ScoredRows, Booster], Metric]


def metric_named(name: str, rows: ScoredRows, booster: Booster) -> Metric:
    """One of `METRICS` if that suits the model, and otherwise scikit-learn's scorer."""
    if name in METRICS and METRICS[name].suits(booster.record):
        return METRICS[name](rows, booster)
    return _Scorer(name, rows, booster)


class _Scorer(Metric):
    def __init__(self, name: str, rows: ScoredRows, booster: Booster) -> None:
        super().__init__(rows, booster)
        self._scorer = partial(score_by_name, name, self.record)
        self._truth = to_host(rows.target.encoded), to_host(rows.target.sample_weight)

    def score(self, measured: np.ndarray) -> float:
        return float(self._scorer(measured.reshape(len(measured), -1), *self._truth))


class Accuracy(Metric):
    """The share of the weight whose class is predicted."""

    def __init__(self, rows: ScoredRows, booster: Booster) -> None:
        super().__init__(rows, booster)
        weights = _whole_weights(self.examples)
        self._total, self._weights = int(weights.sum()), self.backend.asarray(weights)
        self._classes = self.backend.asarray(self.examples.targets.astype(np.int64))

    @classmethod
    def suits(cls, record: Record) -> bool:
        return len(record.classes) == 1

    def measure(self, stages: Array) -> Array:
        predicted = stages[:, 0] > 0.0 if self.record.link == "logistic" else stages.argmax(axis=1)
        return ((predicted == self._classes) * self._weights).sum(axis=1)

    def score(self, measured: np.ndarray) -> float:
        return int(measured) / self._total


class _Class:
    """The rows of one of two classes, in the order of the latest scores that it was given."""

    def __init__(self, backend: Backend, examples: Examples, number: int) -> None:
        rows = np.flatnonzero((examples.targets == number) & (examples.roles == TRAINING))
        weights = _whole_weights(examples)[rows]
        self.total, self.is_weighted = int(weights.sum()), examples.weights is not None
        self._rows, self._weights = backend.asarray(rows), backend.asarray(weights)
        self._running = backend.asarray(np.append(0, weights.cumsum()))
        self.weights = self._weights

    def sort(self, scores: Array) -> None:
        self.scores = scores[self._rows]
        if not self.is_weighted:
            self.scores.sort()
            return
        order = self.scores.argsort()
        self.scores, self.weights = self.scores[order], self._weights[order]
        self._running[1:] = self.weights.cumsum()

    def weight_before(self, scores: Array, side: str = "left") -> Array:
        """The weight that is below each score or, on the right, at most equal to it."""
        return self._running[self.scores.searchsorted(scores, side)]


class _OfOrder(Metric):
    """A mean, over the second class's rows, of a share that follows from the scores' order."""

    def __init__(self, rows: ScoredRows, booster: Booster) -> None:
        super().__init__(rows, booster)
        self.negative, self.positive = (_Class(self.backend, self.examples, n) for n in (0, 1))

    @classmethod
    def suits(cls, record: Record) -> bool:
        return len(record.classes) == 1 and record.link == "logistic"

    def measure(self, stages: Array) -> Array:
        sums = self.backend.xp.zeros(len(stages), np.int64)
        for index in range(len(stages) if self.is_defined() else 0):
            self.negative.sort(stages[index, 0])
            self.positive.sort(stages[index, 0])
            sums[index] = np.rint(self.shares() * self.positive.weights).astype(np.int64).sum()
        return sums

    def score(self, measured: np.ndarray) -> float:
        # Without its last digits, rounding cannot make one of two equally good rounds the better.
        return round(int(measured) / self.positive.total, 12) if self.is_defined() else math.nan

    def is_defined(self) -> bool:
        return self.positive.total > 0

    def shares(self) -> Array:
        raise NotImplementedError


class RocAuc(_OfOrder):
    """The chance that a row of the second class outscores one of the first. A tie counts half."""

    def is_defined(self) -> bool:
        return self.positive.total > 0 and self.negative.total > 0

    def shares(self) -> Array:
        scores, negative = self.positive.scores, self.negative
        doubled = negative.weight_before(scores) + negative.weight_before(scores, "right")
        return doubled / float(2 * negative.total)


class AveragePrecision(_OfOrder):
    """The mean precision, with each row of the second class as the threshold."""

    @classmethod
    def suits(cls, record: Record) -> bool:
        # To scikit-learn's scorer the label 1 is positive, even where it is the first class.
        return super().suits(record) and record.classes[0].tolist()[0] != 1

    def shares(self) -> Array:
        scores = self.positive.scores
        found = self.positive.total - self.positive.weight_before(scores)
        return found / (found + (self.negative.total - self.negative.weight_before(scores)))


class _MeanLoss(Metric):
    """Minus a multiple of the mean of some objective's loss, which its kernel adds up."""

    objective: Objective
    factor = 1

    def __init__(self, rows: ScoredRows, booster: Booster) -> None:
        super().__init__(rows, booster)
        examples, objective = self.examples, self.objective
        counted = examples.targets[examples.roles == TRAINING]
        objective.check_targets(counted.min(), counted.max(), "the scored y")
        self._params = self.params._replace(objective=objective, base=0.0 * self.params.base)
        self._placed = rows.examples.placed(self.backend.asarray)
        weights = examples.weighted(np.ones(len(examples)))
        self._weight = total_of(exact_sum(np, weights, examples.roles, N_ROLES)[TRAINING])

    @classmethod
    def suits(cls, record: Record) -> bool:
        return not record.classes and len(record.base) == 1

    def measure(self, stages: Array) -> Array:
        if self.record.link == "exp" and self._params.objective.link == "identity":
            stages = capped_exp(stages)
        return shard_losses(self.backend, self._placed, self._params, stages)[:, TRAINING]

    def score(self, measured: np.ndarray) -> float:
        return -float(self.factor * total_of(measured) / self._weight)


class LogLoss(_MeanLoss):
    def __init__(self, rows: ScoredRows, booster: Booster) -> None:
        is_binary, n_scores = booster.record.link == "logistic", len(booster.record.base)
        self.objective = Logistic() if is_binary else Softmax(n_scores)
        super().__init__(rows, booster)

    @classmethod
    def suits(cls, record: Record) -> bool:
        return len(record.classes) == 1


class MeanAbsoluteError(_MeanLoss):
    objective = AbsoluteError()
    factor = 2


class MeanSquaredError(_MeanLoss):
    objective = SquaredError()
    factor = 2


class RootMeanSquaredError(MeanSquaredError):
    def score(self, measured: np.ndarray) -> float:
        return -math.sqrt(-super().score(measured))


class R2(MeanSquaredError):
    def __init__(self, rows: ScoredRows, booster: Booster) -> None:
        super().__init__(rows, booster)
        y, weights = self.examples.targets, self.examples.weights
        squares = np.square(y - np.average(y, weights=weights))
        self._variance = float(np.average(squares, weights=weights))

    def score(self, measured: np.ndarray) -> float:
        error = -super().score(measured)
        return 1.0 - error / self._variance if self._variance else float(error == 0)


class PoissonDeviance(_MeanLoss):
    objective: Objective = Poisson()
    factor = 2

    @classmethod
    def suits(cls, record: Record) -> bool:
        return super().suits(record) and record.link == "exp"


class GammaDeviance(PoissonDeviance):
    objective = Gamma()


#: The names are those of scikit-learn's scorers, where it has one.
METRICS: dict[str, type[Metric]] = {
    "accuracy": Accuracy,
    "average_precision": AveragePrecision,
    "neg_log_loss": LogLoss,
    "neg_mean_absolute_error": MeanAbsoluteError,
    "neg_mean_gamma_deviance": GammaDeviance,
    "neg_mean_poisson_deviance": PoissonDeviance,
    "neg_mean_squared_error": MeanSquaredError,
    "neg_root_mean_squared_error": RootMeanSquaredError,
    "r2": R2,
    "roc_auc": RocAuc,
}


def _whole_weights(examples: Examples) -> np.ndarray:
    """int64 (rows,): the weights, in the finest unit at which they still add up exactly."""
    weights = examples.weighted(np.ones(len(examples)))
    exponent = _TOTAL_BITS - len(weights).bit_length() - math.frexp(weights.max())[1]
    return np.ceil(np.ldexp(weights, exponent)).astype(np.int64)
