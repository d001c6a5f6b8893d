"""A gradient booster's fit, from the top."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gputrees.backends.session import BoosterParams, Boosts
from gputrees.builder.boosting import checks, rounds, start
from gputrees.builder.boosting.base_derivatives import base_beside_offsets, typical_custom_hessian
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.callbacks import Callback
from gputrees.builder.boosting.features import params_for_views
from gputrees.builder.boosting.running_sums import Checkpoint
from gputrees.builder.dataset import Dataset
from gputrees.data.ordering import warn_of_shared_bins
from gputrees.data.views import Views, learn_views
from gputrees.model.record import Model
from gputrees.objectives import Objective
from gputrees.objectives.custom import Custom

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
    if earlier is not None:
        checks.check_warm_start(dataset, objective, earlier)
    exponent = start.prepare_rows(dataset, dataset.n_classes, params.held_out, params.seed)
    is_additive = objective.link in ("identity", "sorted")
    n_classes = dataset.n_classes // dataset.n_outputs
    targets = start.TrainingTargets(dataset, n_classes, less_offset=is_additive)
    objective = objective.adapted(targets)
    base = objective.base_score(targets) if earlier is None else earlier.base
    params = _for_scaled_weights(params, exponent)._replace(objective=objective, base=base)
    if isinstance(objective, Custom):
        hessian = typical_custom_hessian(targets, params)
    else:
        hessian = objective.typical_hessian(targets)
    precise = start.with_precision(params, targets, hessian)
    params = precise._replace(
        min_leaf_hessian=max(params.min_leaf_hessian, precise.min_leaf_hessian)
    )
    if dataset.offset_shape and earlier is None and objective.has_start and not is_additive:
        params = params._replace(base=base_beside_offsets(targets, params))

    views, is_warm = Views.of(dataset.schema), earlier is not None
    found = dataset.learn_ordering(params.many_categories, params.seed, is_warm=is_warm)
    if found is not None:
        views = learn_views(dataset.each_part, found, params.min_leaf_rows)
        for rows in (dataset, *dataset.watched.values()):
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
    session = booster.dataset.open_session(booster.views, booster.params, booster.earlier)
    booster.start(rounds.loss_sums(booster.dataset, booster.params) if with_losses else None)
    yield booster
    usual = min(session.rounds_at_once, booster.most_at_once)
    if booster.may_change_rate and booster.dataset.resources.memory_limit is not None:
        usual = 1  # the limit has no room for a `Checkpoint`
    session.rounds_at_once = usual
    while (first := booster.n_rounds) < booster.params.n_rounds:
        yield from _boost_at_one_rate(booster, session, with_losses)
        if booster.learning_rate != booster.params.learning_rate:
            booster.params = booster.params._replace(learning_rate=booster.learning_rate)
            session.set_learning_rate(booster.learning_rate)
            # The next rate is likely to last as long as this one did.
            session.rounds_at_once = min(usual, booster.n_rounds - first)


def _boost_at_one_rate(booster: Booster, session: Boosts, with_losses: bool) -> Iterator[Booster]:
    """The rounds until a callback changes the rate. The rest of that batch is then taken back."""
    params = booster.params
    grow = partial(rounds.grow_batches, session, booster.dataset, params, booster.views)
    may_take_back = booster.may_change_rate and session.rounds_at_once > 1
    checkpoint = Checkpoint(booster) if may_take_back else None
    for batch in grow(range(booster.n_rounds, params.n_rounds), with_losses):
        for index in range(batch.n_rounds):
            booster.add(batch, index)
            yield booster
            if booster.learning_rate != params.learning_rate:
                if checkpoint and index + 1 < batch.n_rounds:
                    checkpoint.replay(grow(range(checkpoint.n_rounds, booster.n_rounds), False))
                return
        if checkpoint:
            checkpoint.save()
