"""A gradient booster's fit, from the top."""

from collections.abc import Iterator, Sequence

import numpy as np

from gputrees.backends.session import BoostRules
from gputrees.builder.boosting import checks, rounds, start
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.callbacks import Callback
from gputrees.builder.boosting.features import rules_for_views
from gputrees.builder.dataset import Dataset
from gputrees.data.ordering import warn_of_shared_bins
from gputrees.data.views import Views, learn_views
from gputrees.model.record import Model
from gputrees.objectives import Objective

_LARGEST_L2 = 1e150  # leaves every value at zero, and stays finite in any units


def train(
    dataset: Dataset,
    objective: Objective,
    rules: BoostRules,
    callbacks: Sequence[Callback] = (),
    earlier: Model | None = None,
) -> Booster:
    """Add rounds to any `earlier` model, until it has `n_rounds` or a callback stops the fit."""
    checks.check_rows(dataset, objective)
    warn_of_shared_bins(dataset.schema, rules.many_categories, rules.max_bins)
    booster = prepare(dataset, objective, rules, earlier)
    for callback in callbacks:
        callback.before_training(booster)
    for _ in boost(booster, with_losses=any(callback.needs_losses for callback in callbacks)):
        verdicts = [callback.after_round(booster) for callback in callbacks]
        if any(verdicts):
            break
    for callback in callbacks:
        callback.after_training(booster)
    return booster


def prepare(
    dataset: Dataset, objective: Objective, rules: BoostRules, earlier: Model | None = None
) -> Booster:
    """A booster with no new tree: hold out rows, find the base score, and order the categories."""
    if earlier is not None and earlier.link != objective.link:
        raise ValueError(
            "With warm_start, loss cannot become one whose scores are on another scale than the "
            f"trees so far. Their link is {earlier.link!r}, and its link is {objective.link!r}."
        )
    exponent = start.prepare_rows(dataset, dataset.n_classes, rules.held_out, rules.seed)
    targets = start.TrainingTargets(dataset, dataset.n_classes)
    objective = objective.adapted(targets)
    with np.errstate(over="ignore"):
        l2 = min(float(np.ldexp(rules.l2, -exponent)), _LARGEST_L2)
    rules = start.with_precision(rules, targets, objective.typical_hessian(targets))._replace(
        objective=objective,
        base=objective.base_score(targets) if earlier is None else earlier.base,
        l2=l2,
    )

    views, is_warm = Views.of(dataset.schema), earlier is not None
    found = dataset.learn_ordering(rules.many_categories, rules.seed, is_warm=is_warm)
    if found is not None:
        views = learn_views(dataset.each_part, found, rules.min_leaf_rows)
        for rows in filter(None, (dataset, dataset.validation)):
            rows.recode(views.for_prediction)
    return Booster(dataset, views, rules_for_views(rules, views), targets.weights, earlier)


def boost(booster: Booster, with_losses: bool) -> Iterator[Booster]:
    """Bin the rows, and yield the booster as it starts and after each round that it gains.

    A session grows a batch of rounds at a time, so that a GPU need not wait for the host.
    """
    dataset, views, rules = booster.dataset, booster.views, booster.rules
    session = dataset.open_session(views, rules, booster.earlier)
    booster.start(rounds.loss_tallies(dataset, rules) if with_losses else None)
    yield booster
    numbers = range(booster.n_rounds, rules.n_rounds)
    for batch in rounds.grow_batches(session, dataset, rules, views, numbers, with_losses):
        for index in range(batch.n_rounds):
            booster.add(batch, index)
            yield booster
