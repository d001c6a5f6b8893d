"""What scores a gradient booster after each round: its loss, a named scorer, or a function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gputrees.arrays import to_host
from gputrees.builder.boosting import start
from gputrees.builder.boosting.rounds import Round
from gputrees.builder.boosting.shards import Shard
from gputrees.builder.boosting.stopping import Score, Watched, loss_score
from gputrees.data import labels
from gputrees.data.examples import HELD_OUT, TRAINING, Examples
from gputrees.data.table import Table
from gputrees.estimators.answers import labelled
from gputrees.estimators.boosting_fit import Fit
from gputrees.estimators.boosting_rules import check_domain
from gputrees.estimators.scoring import scorer_of_scores
from gputrees.explain.truth import Truth

_SCORED_ROWS = {TRAINING: 10_000, HELD_OUT: 100_000}  # about the most that a scorer is given

#: Is told of each round in turn, and gives the score after it. The first "round" is all the trees
#: of earlier fits, or blank ones, with the tallies that they leave.
Judge = Callable[[Round], Score]


class Scored(NamedTuple):
    """Rows for a judge."""

    #: As the user gave them, where a function is to score them.
    X: Any
    table: Table
    examples: Examples


def read_validation(fit: Fit, X: Any, y: Any, sample_weight: Any) -> Scored:
    """Check and encode `X_val`, `y_val` and `sample_weight_val`."""
    table = fit.engine.read(fit.record, X)  # type: ignore[arg-type]
    targets = Truth.of(fit.record, y, len(table), type(fit.booster).__name__).encoded[:, 0]
    if not fit.record.classes:
        check_domain(fit.loss, targets, "y_val")
    elif targets.min() < 0:
        known = fit.record.classes[0].tolist()
        raise ValueError(f"y_val holds a label that is not among y's classes, {known}.")
    shard = Shard(Examples.of(targets, labels.read_weights(sample_weight, len(table), to_host)))
    start.prepare(shard, n_classes=0, held_out=0, seed=0)
    return Scored(X, table, shard.examples)


def make_judges(fit: Fit, X: Any, validation: Scored | None) -> list[Judge]:
    """A judge of the training rows, and one of any held-out or `validation` rows."""
    roles = [TRAINING, HELD_OUT] if fit.weights[HELD_OUT] else [TRAINING]
    if scores_by_loss(fit.booster):
        judges = [tallied_loss(fit, role) for role in roles]
        return judges + ([_watched_loss(fit, validation)] if validation else [])
    scored = [_sampled(fit, X, role) for role in roles] + ([validation] if validation else [])
    judge = _function if callable(fit.booster.scoring) else _named_scorer
    return [judge(fit, rows) for rows in scored]


def scores_by_loss(booster: Any) -> bool:
    """Whether a booster's scores are minus its loss."""
    return isinstance(booster.scoring, str) and booster.scoring == "loss"


def tallied_loss(fit: Fit, role: int) -> Judge:
    """The loss of the rows in a role, which the session keeps."""
    return lambda latest: loss_score(latest.tallies[role], fit.weights[role]) * fit.loss.factor


def _watched_loss(fit: Fit, rows: Scored) -> Judge:
    watched = Watched(fit.engine.backend, rows.table, rows.examples, len(fit.rules.base))

    def judge(latest: Round) -> Score:
        watched.add(latest.forest)
        return watched.loss_score(fit.rules) * fit.loss.factor

    return judge


def _named_scorer(fit: Fit, rows: Scored) -> Judge:
    name = fit.booster.scoring or ("accuracy" if fit.record.classes else "r2")
    scorer, encoded = scorer_of_scores(name, fit.record), _encoded(fit, rows)
    watched = Watched(fit.engine.backend, rows.table, rows.examples, len(fit.rules.base))

    def judge(latest: Round) -> Score:
        watched.add(latest.forest)
        scores = to_host(watched.sums).T + fit.rules.base
        return float(scorer(scores, encoded, rows.examples.weights))

    return judge


def _function(fit: Fit, rows: Scored) -> Judge:
    y, weights = labelled(fit.record, _encoded(fit, rows)), to_host(rows.examples.weights)
    named = {} if weights is None else {"sample_weight": weights}

    def judge(_: Round) -> Score:
        fit.store()
        return float(fit.booster.scoring(fit.booster, rows.X, y, **named))

    return judge


def _sampled(fit: Fit, X: Any, role: int) -> Scored:
    n_classes = sum(map(len, fit.record.classes))
    rows = start.sample_rows(fit.shards, role, _SCORED_ROWS[role], n_classes, fit.rules.seed)
    given = fit.engine.take_as_given(X, rows) if callable(fit.booster.scoring) else None
    return Scored(given, *fit.engine.take(fit.shards, fit.data, rows))


def _encoded(fit: Fit, rows: Scored) -> np.ndarray:
    targets = to_host(rows.examples.targets)[:, None]
    return targets.astype(np.int32) if fit.record.classes else targets
