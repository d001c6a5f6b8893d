"""A gradient booster's fit, from the top."""

from collections.abc import Sequence

from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting import checks
from gputrees.builder.boosting.booster import Booster, prepare
from gputrees.builder.boosting.callbacks import Callback
from gputrees.builder.dataset import Dataset
from gputrees.data.ordering import warn_of_shared_bins
from gputrees.model.record import Model
from gputrees.objectives.base import Objective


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
    if earlier is not None:
        checks.check_warm_start(dataset, objective, earlier)

    for callback in callbacks:
        params = params._replace(n_rounds=callback.choose_rounds(objective, params))
    booster = prepare(dataset, objective, params, earlier)
    for callback in callbacks:
        callback.before_training(booster)
    with_losses = any(callback.needs_losses for callback in callbacks)
    may_change_rate = any(callback.may_change_rate for callback in callbacks)
    for _ in booster.boost(with_losses, may_change_rate):
        verdicts = [callback.after_round(booster) for callback in callbacks]
        if any(verdicts):
            break
    for callback in callbacks:
        callback.after_training(booster)
    return booster
