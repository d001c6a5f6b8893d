"""What watches a booster's fit: the history of its scores, early stopping and the progress bar."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from tqdm.auto import tqdm

from gputrees.builder.boosting.booster import Booster, Score
from gputrees.builder.boosting.metrics import Metric


class Callback:
    """Callbacks are called in their order, and subclasses override what they need."""

    #: Whether the session must add up the losses of its rows after each round.
    needs_losses = False

    def before_training(self, booster: Booster) -> None:
        """Called before the rows are binned."""

    def after_round(self, booster: Booster) -> bool:
        """Called as the fit starts, and after each round. True ends the fit."""
        return False

    def after_training(self, booster: Booster) -> None:
        """Called once the rounds have ended."""


class History(Callback):
    """Records each metric's scores in `Booster.history`, after any `earlier` ones."""

    def __init__(
        self, metrics: Mapping[str, Metric], earlier: Mapping[str, Sequence[float]] | None = None
    ) -> None:
        self.metrics, self.earlier = metrics, earlier or {}
        self.needs_losses = any(metric.needs_losses for metric in metrics.values())
        self._coming: dict[str, Iterator[Score]] = {}

    def before_training(self, booster: Booster) -> None:
        for name, metric in self.metrics.items():
            metric.prepare(booster)
            # An earlier fit's last score is worked out anew, since the rows may be others.
            booster.history[name] = list(self.earlier.get(name, ())[:-1])
            booster.history[name] = booster.history[name] or [np.nan] * booster.n_earlier

    def after_round(self, booster: Booster) -> bool:
        for name, metric in self.metrics.items():
            if booster.index == 0:
                self._coming[name] = metric.scores(booster)
            booster.history[name].append(next(self._coming[name]))
        return False


class EarlyStopping(Callback):
    """Ends a fit once one of `History`'s metrics stops rising, and keeps it to its best round."""

    def __init__(self, history: History, name: str, patience: int, tol: float) -> None:
        self.history, self.name, self.patience, self.tol = history, name, patience, tol

    def before_training(self, booster: Booster) -> None:
        self._tolerance = self.tol * self.history.metrics[self.name].unit(booster)

    def after_round(self, booster: Booster) -> bool:
        scores = booster.history[self.name]
        if booster.n_rounds == booster.n_earlier:
            # If an earlier fit's last score has changed, so have the rows or the scorer, and its
            # scores are no measure of progress. Nor are they if they have too few digits.
            last = [np.nan, *self.history.earlier.get(self.name, ())][-1]
            carries_on = float(scores[-1]) == last and not 0 < self._tolerance < math.ulp(last)
            self._first = 0 if carries_on else booster.n_earlier
            return False
        return has_stalled(
            scores[max(self._first, len(scores) - self.patience - 1) :],
            self.patience,
            self._tolerance,
        )

    def after_training(self, booster: Booster) -> None:
        booster.truncate(best_round(booster.history[self.name], max(booster.n_earlier, 1)))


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


class ProgressBar(Callback):
    """Counts the rounds, and shows the latest score in the history."""

    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def after_round(self, booster: Booster) -> bool:
        if booster.n_rounds > booster.n_earlier:
            *_, scores = booster.history.values()
            self.bar.set_postfix(score=f"{float(scores[-1]):.5g}", refresh=False)
            self.bar.update()
        return False
