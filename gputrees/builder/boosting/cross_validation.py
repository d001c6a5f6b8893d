"""Choosing a small table's number of rounds, where too few rows could be held out to tell."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from gputrees.arrays import to_host
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting import checks, start
from gputrees.builder.boosting.booster import Score
from gputrees.builder.boosting.callbacks import History, best_round, has_stalled
from gputrees.builder.boosting.train import boost, prepare
from gputrees.builder.boosting.watching import LOSS, Watch, tolerance_unit
from gputrees.builder.dataset import Dataset, LocalDataset
from gputrees.data.examples import HELD_OUT
from gputrees.objectives import Objective

N_FOLDS = 3
_LEAST_ROWS, _LEAST_LEAVES = 80, 4  # a table needs more rows than these, and than so many leaves


def cross_validate(
    dataset: Dataset,
    objective: Objective,
    params: BoosterParams,
    make_watch: Callable[[], Watch],
    patience: int,
    tol: float,
) -> list[Score]:
    """The folds' mean score before the first round, and after each up to the best.

    It is empty if the table is too small. Each fold is boosted as a fit of its own.
    """
    checks.check_targets(dataset, objective)
    rows = dataset.take()
    folds = start.fold_numbers(rows.shard, rows.n_classes, N_FOLDS, params.seed)
    if not _can_score(rows, folds, params, make_watch()):
        return []
    curves: list[Iterable[tuple[Score, float]]] = [
        _curve(rows, folds == fold, objective, params, make_watch()) for fold in range(N_FOLDS)
    ]
    if dataset.resources.memory_limit is not None:  # then one fold at a time, to its last round
        curves = list(map(list, curves))
    means: list[Score] = []
    for latest in zip(*curves, strict=True):
        scores, scale = zip(*latest, strict=True)
        means.append(sum(scores) / N_FOLDS)
        if has_stalled(means, patience, tol * min(scale)):
            break
    return means[: best_round(means) + 1]


def _can_score(rows: LocalDataset, folds: np.ndarray, params: BoosterParams, watch: Watch) -> bool:
    if (folds >= 0).sum() <= max(_LEAST_ROWS, _LEAST_LEAVES * params.min_leaf_rows):
        return False
    if LOSS in watch.kinds or not rows.classes:
        return True
    labels = to_host(rows.target.encoded)[folds >= 0, 0]  # most scorers need every class
    return bool(np.bincount(labels, minlength=len(rows.classes[0])).min() >= N_FOLDS)


def _curve(
    whole: LocalDataset,
    held_out: np.ndarray,
    objective: Objective,
    params: BoosterParams,
    watch: Watch,
) -> Iterator[tuple[Score, float]]:
    """One fold's score as it starts and after each round, each with the unit of the tolerance."""
    rows = whole.take()
    shard = rows.shard
    roles = np.where(held_out, HELD_OUT, to_host(shard.examples.roles)).astype(np.uint8)
    shard.examples = replace(shard.examples, roles=shard.xp.asarray(roles))
    booster, history = prepare(rows, objective, params), History({"fold": watch})
    history.before_training(booster)
    (name,) = watch.kinds
    unit = tolerance_unit(booster, name)
    for _ in boost(booster, history.needs_losses):
        history.after_round(booster)
        yield booster.history["fold", name][-1], unit
