"""A booster's callbacks: its history, early stopping, a user's functions and the bar."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from gputrees.arrays import Array, on_device, to_host
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting.booster import Booster, Key, Score
from gputrees.builder.boosting.evaluation import LOSS, TRAIN, Evaluator, tolerance_unit
from gputrees.builder.boosting.metrics import MetricKind
from gputrees.builder.dataset import VALIDATION
from gputrees.objectives.base import Objective


class Callback:
    """Callbacks are called in their order, and subclasses override what they need."""

    #: Whether the session must add up the losses of its rows after each round.
    needs_losses = False
    #: Whether `after_round` may set `Booster.learning_rate`.
    may_change_rate = False

    def choose_rounds(self, objective: Objective, params: BoosterParams) -> int:
        """The most rounds that the model may have. Called before any row is held out."""
        return params.n_rounds

    def before_training(self, booster: Booster) -> None:
        """Called before the rows are binned."""

    def after_round(self, booster: Booster) -> bool:
        """Called as the fit starts, and after each round. True ends the fit."""
        return False

    def after_training(self, booster: Booster) -> None:
        """Called once the rounds have ended."""


class History(Callback):
    """Records each set's scores in `Booster.history`, after any `earlier` ones."""

    def __init__(
        self,
        evaluators: Mapping[str, Evaluator],
        earlier: Mapping[Key, Sequence[float]] | None = None,
    ) -> None:
        self.evaluators, self.earlier = evaluators, earlier or {}
        self.needs_losses = any(evaluator.needs_losses for evaluator in evaluators.values())
        self._measured: dict[Key, np.ndarray] = {}

    def before_training(self, booster: Booster) -> None:
        for rows, evaluator in self.evaluators.items():
            evaluator.prepare(booster)
            for name in evaluator.kinds:
                # An earlier fit's last score is worked out anew, since the rows may be others.
                earlier = self.earlier.get((rows, name), ())[:-1]
                booster.history[rows, name] = list(earlier) or [np.nan] * booster.n_earlier

    def after_round(self, booster: Booster) -> bool:
        if booster.index == 0:
            self._measured = _fetched(
                {
                    (rows, name): measured
                    for rows, evaluator in self.evaluators.items()
                    for name, measured in evaluator.measure(booster).items()
                }
            )
        for (rows, name), measured in self._measured.items():
            score = self.evaluators[rows].score(booster, name, measured[booster.index])
            booster.history[rows, name].append(score)
        return False


def _fetched(arrays: dict[Key, Array]) -> dict[Key, np.ndarray]:
    """Arrays of 8-byte items on the host. Those on a device cross together, with one wait."""
    remote = {key: array for key, array in arrays.items() if on_device(array)}
    if not remote:
        return arrays
    words = [array.ravel().view(np.int64) for array in remote.values()]
    joined = to_host(np.concatenate(words) if len(words) > 1 else words[0])
    parts = np.split(joined, np.cumsum([len(each) for each in words])[:-1])
    for (key, array), part in zip(remote.items(), parts, strict=True):
        arrays[key] = part.view(array.dtype).reshape(array.shape)
    return arrays


def reported(name: str, score: Score) -> float:
    """A score as a user sees it. The loss is positive there, as its name says."""
    return float(-score if name == LOSS else score)


class StoppingRule(NamedTuple):
    """Stop once `patience` rounds have not raised a metric by more than `tol`."""

    name: str
    metric: MetricKind | None
    patience: int
    tol: float


class EarlyStopping(Callback):
    """Ends a fit once one of `History`'s scores stops rising, and keeps it to its best round.

    It goes by the validation rows or, if there are none, by the training rows.
    """

    def __init__(self, history: History, rule: StoppingRule) -> None:
        self.history, self.rule = history, rule
        self.key = VALIDATION if VALIDATION in history.evaluators else TRAIN, rule.name

    def before_training(self, booster: Booster) -> None:
        self._tolerance = self.rule.tol * tolerance_unit(booster, self.rule.name)

    def after_round(self, booster: Booster) -> bool:
        scores = booster.history[self.key]
        if booster.n_rounds == booster.n_earlier:
            # If an earlier fit's last score has changed, so have the rows or the scorer, and its
            # scores are no measure of progress. Nor are they if they have too few digits.
            last = [np.nan, *self.history.earlier.get(self.key, ())][-1]
            carries_on = float(scores[-1]) == last and not 0 < self._tolerance < math.ulp(last)
            self._first = 0 if carries_on else booster.n_earlier
            return False
        first = max(self._first, len(scores) - self.rule.patience - 1)
        return has_stalled(scores[first:], self.rule.patience, self._tolerance)

    def after_training(self, booster: Booster) -> None:
        booster.truncate(best_round(booster.history[self.key], max(booster.n_earlier, 1)))


def best_round(scores: Sequence[Score], least: int = 1) -> int:
    """The first round of the highest score, from round `least` on. Any number beats NaN."""
    ranks = [-math.inf if math.isnan(score) else score for score in scores[least:]]
    return least + ranks.index(max(ranks))


def has_stalled(scores: Sequence[Score], patience: int, tolerance: float) -> bool:
    """Whether none of the last `patience` scores beats the one before them by over `tolerance`.

    Any number beats NaN, which is what a correlation makes of the constant that a fit starts from.
    """
    if len(scores) <= patience:
        return False
    before, *latest = scores[-patience - 1 :]
    if not math.isnan(before):
        return not any(score - before > tolerance for score in latest)
    if all(map(math.isnan, latest)):
        raise ValueError(
            f"scoring gave NaN {patience + 1} times in a row, so early stopping has nothing to go "
            "by. The scored rows may lack a class that it needs. Use scoring='loss', or pass "
            "other rows as X_val and y_val."
        )
    return False


@dataclass(slots=True)
class Round:
    """What a booster's `callbacks` are called with after each round.

    Attributes
    ----------
    n_iter : int
        How many rounds the model has so far.
    metrics : dict
        This round's scores, by set and then by metric, as in `history_`.
    learning_rate : float
        That of this round. Set it to change the rate of the rounds that follow.
    """

    n_iter: int
    metrics: dict[str, dict[str, float]]
    learning_rate: float


class UserCallbacks(Callback):
    """Calls functions of a `Round`. If one returns True, the fit ends."""

    may_change_rate = True

    def __init__(self, functions: Sequence[Callable[[Round], object]]) -> None:
        self.functions = functions

    def after_round(self, booster: Booster) -> bool:
        if booster.n_rounds == booster.n_earlier:
            return False
        latest = Round(booster.n_rounds, {}, booster.learning_rate)
        for (rows, name), scores in booster.history.items():
            latest.metrics.setdefault(rows, {})[name] = reported(name, scores[-1])
        verdicts = [function(latest) for function in self.functions]
        rate = latest.learning_rate
        if not (isinstance(rate, Real) and 0.0 < float(rate) < math.inf):
            raise ValueError(
                f"A callback set learning_rate to {rate!r} after round {booster.n_rounds}, but it "
                "must be a positive number."
            )
        booster.learning_rate = float(rate)
        return any(verdicts)


class ProgressBar(Callback):
    """Counts the rounds, and shows the latest score in the history."""

    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def before_training(self, booster: Booster) -> None:
        self.bar.reset(booster.params.n_rounds - booster.n_earlier)

    def after_round(self, booster: Booster) -> bool:
        if booster.n_rounds > booster.n_earlier:
            *_, scores = booster.history.values()
            self.bar.set_postfix(score=f"{float(scores[-1]):.5g}", refresh=False)
            self.bar.update()
        return False
