"""Choosing a small table's number of rounds, where too few rows could be held out to tell."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gputrees.arrays import to_host
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting import start
from gputrees.builder.boosting.booster import Booster, Score, prepare
from gputrees.builder.boosting.callbacks import (
    Callback,
    History,
    StoppingRule,
    best_round,
    has_stalled,
)
from gputrees.builder.boosting.evaluation import LOSS, Evaluator, tolerance_unit
from gputrees.builder.dataset import VALIDATION, Dataset
from gputrees.data.examples import HELD_OUT
from gputrees.objectives.base import Objective

N_FOLDS = 3
_LEAST_ROWS, _LEAST_LEAVES = 80, 4  # a table needs more rows than these, and than so many leaves


class CrossValidation(Callback):
    """Boosts each fold as a fit of its own, and chooses the round of their best mean score."""

    def __init__(self, dataset: Dataset, params: BoosterParams, rule: StoppingRule) -> None:
        self.rows, self.rule = dataset.take(), rule
        self.folds = start.fold_numbers(self.rows.shard, dataset.n_classes, N_FOLDS, params.seed)
        #: The folds' mean score before the first round, and after each.
        self._means: list[Score] = []

    def can_score(self, params: BoosterParams) -> bool:
        """Whether the table has enough rows to judge by."""
        rows, has_fold = self.rows, self.folds >= 0
        if has_fold.sum() <= max(_LEAST_ROWS, _LEAST_LEAVES * params.min_leaf_rows):
            return False
        if self.rule.name == LOSS or not rows.classes:
            return True
        labels = to_host(rows.target.encoded)[has_fold, 0]  # most scorers need every class
        return bool(np.bincount(labels, minlength=len(rows.classes[0])).min() >= N_FOLDS)

    def choose_rounds(self, objective: Objective, params: BoosterParams) -> int:
        curves: list[Iterable[tuple[Score, float]]] = [
            self._curve(fold, objective, params) for fold in range(N_FOLDS)
        ]
        if self.rows.resources.memory_limit is not None:  # then one fold at a time, to its end
            curves = list(map(list, curves))
        for latest in zip(*curves, strict=True):
            scores, units = zip(*latest, strict=True)
            self._means.append(sum(scores) / N_FOLDS)
            if has_stalled(self._means, self.rule.patience, self.rule.tol * min(units)):
                break
        return best_round(self._means)

    def after_training(self, booster: Booster) -> None:
        booster.history[VALIDATION, self.rule.name] = self._means[: booster.n_rounds + 1]

    def _curve(
        self, fold: int, objective: Objective, params: BoosterParams
    ) -> Iterator[tuple[Score, float]]:
        """A fold's score as it starts and after each round, each with the unit of the tolerance."""
        rows, name = self.rows.take(), self.rule.name
        shard = rows.shard
        roles = np.where(self.folds == fold, HELD_OUT, to_host(shard.examples.roles))
        shard.examples = replace(shard.examples, roles=shard.xp.asarray(roles.astype(np.uint8)))
        booster = prepare(rows, objective, params)
        history = History({VALIDATION: Evaluator(HELD_OUT, {name: self.rule.metric})})
        history.before_training(booster)
        unit = tolerance_unit(booster, name)
        for _ in booster.boost(history.needs_losses):
            history.after_round(booster)
            yield booster.history[VALIDATION, name][-1], unit
