"""A gradient booster's fit, from the top."""

from collections.abc import Iterator, Sequence

import numpy as np

from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting import checks, rounds, start
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.callbacks import Callback
from gputrees.builder.boosting.features import params_for_views
from gputrees.builder.dataset import Dataset
from gputrees.data.ordering import warn_of_shared_bins
from gputrees.data.views import Views, learn_views
from gputrees.model.record import Model
from gputrees.objectives import Objective

_IN_WEIGHTS = ("l1", "l2", "min_gain", "min_leaf_hessian")
_LARGEST_PENALTY = 1e150  # leaves every value at zero, and stays finite in any units


def train(
    dataset: Dataset,
    objective: Objective,
    params: BoosterParams,
    callbacks: Sequence[Callback] = (),
    earlier: Model | None = None,
) -> Booster:
    """Add rounds to any `earlier` model, until it has `n_rounds` or a callback stops the fit."""
    checks.check_rows(dataset, objective)
    warn_of_shared_bins(dataset.schema, params.many_categories, params.max_bins)
    booster = prepare(dataset, objective, params, earlier)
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
    dataset: Dataset, objective: Objective, params: BoosterParams, earlier: Model | None = None
) -> Booster:
    """A booster with no new tree: hold out rows, find the base score, and order the categories."""
    if earlier is not None and earlier.link != objective.link:
        raise ValueError(
            "With warm_start, loss cannot become one whose scores are on another scale than the "
            f"trees so far. Their link is {earlier.link!r}, and its link is {objective.link!r}."
        )
    exponent = start.prepare_rows(dataset, dataset.n_classes, params.held_out, params.seed)
    targets = start.TrainingTargets(dataset, dataset.n_classes)
    objective = objective.adapted(targets)
    params = _for_scaled_weights(params, exponent)
    precise = start.with_precision(params, targets, objective.typical_hessian(targets))
    params = precise._replace(
        min_leaf_hessian=max(params.min_leaf_hessian, precise.min_leaf_hessian),
        objective=objective,
        base=objective.base_score(targets) if earlier is None else earlier.base,
    )

    views, is_warm = Views.of(dataset.schema), earlier is not None
    found = dataset.learn_ordering(params.many_categories, params.seed, is_warm=is_warm)
    if found is not None:
        views = learn_views(dataset.each_part, found, params.min_leaf_rows)
        for rows in filter(None, (dataset, dataset.validation)):
            rows.recode(views.for_prediction)
    return Booster(dataset, views, params_for_views(params, views), targets.weights, earlier)


def _for_scaled_weights(params: BoosterParams, exponent: int) -> BoosterParams:
    """Divide what is in units of the weights by the same power of two as they were."""
    with np.errstate(over="ignore"):
        scaled = np.ldexp([getattr(params, name) for name in _IN_WEIGHTS], -exponent)
    capped = np.minimum(scaled, _LARGEST_PENALTY).tolist()
    return params._replace(**dict(zip(_IN_WEIGHTS, capped, strict=True)))


def boost(booster: Booster, with_losses: bool) -> Iterator[Booster]:
    """Bin the rows, and yield the booster as it starts and after each round that it gains.

    A session grows a batch of rounds at a time, so that a GPU need not wait for the host.
    """
    dataset, views, params = booster.dataset, booster.views, booster.params
    session = dataset.open_session(views, params, booster.earlier)
    booster.start(rounds.loss_sums(dataset, params) if with_losses else None)
    yield booster
    numbers = range(booster.n_rounds, params.n_rounds)
    for batch in rounds.grow_batches(session, dataset, params, views, numbers, with_losses):
        for index in range(batch.n_rounds):
            booster.add(batch, index)
            yield booster
