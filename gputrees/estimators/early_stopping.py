"""What scores a gradient booster after each round: its loss, a named scorer, or a function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gputrees.arrays import to_host
from gputrees.builder.boosting import start
from gputrees.builder.boosting.rounds import Round
from gputrees.builder.boosting.shards import Shard
from gputrees.builder.boosting.stopping import Score, Watched, loss_score
from gputrees.data.examples import HELD_OUT, TRAINING
from gputrees.data.table import Table
from gputrees.estimators.answers import labelled
from gputrees.estimators.boosting_fit import Fit
from gputrees.estimators.boosting_rules import check_domain
from gputrees.estimators.scoring import scorer_of_scores

_SCORED_ROWS = {TRAINING: 10_000, HELD_OUT: 100_000}  # about the most that a scorer is given

#: Is told of each round in turn, and gives the score after it. The first "round" is all the trees
#: of earlier fits, or blank ones, with the tallies that they leave.
Judge = Callable[[Round], Score]


class Scored(NamedTuple):
    """Rows for a judge."""

    #: As the user gave them, where a function is to score them.
    X: Any
    table: Table
    #: A `Shard`, unless they are to stay on a cluster.
    shards: Any


def read_validation(fit: Fit, X: Any, y: Any, sample_weight: Any) -> Scored:
    """Check and encode `X_val`, `y_val` and `sample_weight_val`."""
    given, is_for_scorer = (X, y, sample_weight), not scores_by_loss(fit.booster)
    try:
        rows = Scored(*fit.engine.read_validation(fit.record, *given, is_for_scorer=is_for_scorer))
    except (TypeError, ValueError) as error:
        error.add_note("This is about the validation rows: X_val, y_val and sample_weight_val.")
        raise
    targets = np.concatenate(rows.shards.each(_extreme_targets))
    if not fit.record.classes:
        check_domain(fit.loss, targets, "y_val")
    elif targets.min() < 0:
        known = fit.record.classes[0].tolist()
        raise ValueError(f"y_val holds a label that is not among y's classes, {known}.")
    start.prepare(rows.shards, n_classes=0, held_out=0, seed=0)
    return rows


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


def _extreme_targets(shard: Shard) -> np.ndarray:
    return np.array([shard.examples.targets.min(), shard.examples.targets.max()])


def _watched_loss(fit: Fit, rows: Scored) -> Judge:
    watched = fit.engine.watch(rows.table, rows.shards, len(fit.rules.base))

    def judge(latest: Round) -> Score:
        watched.add(latest.forest)
        return watched.loss_score(fit.rules) * fit.loss.factor

    return judge


def _named_scorer(fit: Fit, rows: Scored) -> Judge:
    name = fit.booster.scoring or ("accuracy" if fit.record.classes else "r2")
    scorer, encoded = scorer_of_scores(name, fit.record), _encoded(fit, rows)
    watched = Watched(fit.engine.backend, rows.table, rows.shards.examples, len(fit.rules.base))

    def judge(latest: Round) -> Score:
        watched.add(latest.forest)
        scores = to_host(watched.sums).T + fit.rules.base
        return float(scorer(scores, encoded, rows.shards.examples.weights))

    return judge


def _function(fit: Fit, rows: Scored) -> Judge:
    y, weights = labelled(fit.record, _encoded(fit, rows)), to_host(rows.shards.examples.weights)
    named = {} if weights is None else {"sample_weight": weights}

    def judge(_: Round) -> Score:
        fit.store()
        return float(fit.booster.scoring(fit.booster, rows.X, y, **named))

    return judge


def _sampled(fit: Fit, X: Any, role: int) -> Scored:
    n_classes = sum(map(len, fit.record.classes))
    rows = start.sample_rows(fit.shards, role, _SCORED_ROWS[role], n_classes, fit.rules.seed)
    given = fit.engine.take_as_given(X, rows) if callable(fit.booster.scoring) else None
    table, examples = fit.engine.take(fit.shards, fit.data, rows)
    return Scored(given, table, Shard(examples))


def _encoded(fit: Fit, rows: Scored) -> np.ndarray:
    targets = to_host(rows.shards.examples.targets)[:, None]
    return targets.astype(np.int32) if fit.record.classes else targets
