"""The course of a gradient booster's fit: it chooses its rounds, trains, and stores the result."""

import warnings
from dataclasses import replace
from typing import Any

from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.callbacks import ProgressBar
from gputrees.builder.boosting.cross_validation import cross_validate
from gputrees.builder.boosting.train import train
from gputrees.builder.dataset import Dataset
from gputrees.data.examples import HELD_OUT
from gputrees.estimators.fitting import Start
from gputrees.estimators.monitor import Monitor
from gputrees.objectives import Objective


def fit_rounds(
    estimator: Any, dataset: Dataset, objective: Objective, params: BoosterParams, monitor: Monitor
) -> None:
    """Make the estimator fitted. If it has too few rows to stop on, folds choose its rounds."""
    start, stops, fold_scores = monitor.start, estimator._stops_early(dataset), []
    is_free_to_choose = estimator.early_stopping == "auto" and not estimator.warm_start
    if is_free_to_choose and estimator._can_stop() and not stops:
        rule = estimator._stopping_rule()
        fold_scores = cross_validate(dataset, objective, params, monitor.fold_watch, *rule)
    estimator.do_early_stopping_ = stops or bool(fold_scores)
    if fold_scores:
        params = params._replace(n_rounds=len(fold_scores) - 1)

    with estimator._progress_bar(params.n_rounds - start.n_rounds, unit="round") as bar:
        callbacks = monitor.callbacks(dataset, stops=stops, holds_out=bool(params.held_out))
        callbacks += [ProgressBar(bar)] if estimator.verbose else []
        booster = train(dataset, objective, params, callbacks, start.model)

    training = replace(start.training, digest=_held_out_digest(booster, start))
    estimator._store(booster.model(), training)
    estimator.feature_gains_ = getattr(estimator, "feature_gains_", 0.0) + booster.gains()
    vars(estimator).update(monitor.attributes(booster, fold_scores))


def _held_out_digest(booster: Booster, start: Start) -> str | None:
    """A mark of the rows that every round has held out, if any. It warns if they change."""
    if not booster.weights[HELD_OUT]:
        return None
    digest = f"{booster.dataset.digest()} {booster.dataset.n_rows} {booster.params.held_out}"
    if start.model is None or start.training.digest == digest:
        return digest
    warnings.warn(
        "The earlier rounds did not hold out these rows. If they were trained on some of them, "
        "validation_score_ is too good, and early stopping is misled. Pass new rows as X_val "
        "and y_val, or fit again without warm_start.",
        UserWarning,
        stacklevel=5,
    )
    return None
