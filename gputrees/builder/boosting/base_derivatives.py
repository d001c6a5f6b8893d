"""What a fit learns from the derivatives at its base score, before it grows a tree."""

import numpy as np

from gputrees.arithmetic.exact_sums import signed_sum, total_of
from gputrees.arrays import to_host
from gputrees.backends import scores
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting.rounds import write_shard_gradients
from gputrees.builder.boosting.start import TrainingTargets
from gputrees.builder.shards import Shard, total
from gputrees.data.examples import N_ROLES, TRAINING
from gputrees.objectives.custom import naming_round

_MOST_STEPS = 20
_LARGEST_STEP = 2.0
_SMALL_STEP = 1e-5


def base_beside_offsets(targets: TrainingTargets, params: BoosterParams) -> np.ndarray:
    """The constants of lowest loss, by Newton's method from a `params.base` that ignores offsets.

    It is for logarithmic scales. With no link, the base comes from the targets less the offsets.
    """
    outputs = range(len(params.base))
    base = params.base - [targets.of_output(output).mean_offset() for output in outputs]
    # Classes compete, so full steps for all of them at once could be twice too long.
    share = 0.5 if params.objective.link == "softmax" else 1.0
    for _ in range(_MOST_STEPS):
        gradients, hessians = _totals(targets, params._replace(base=base))
        steps = -gradients / np.maximum(hessians, params.min_leaf_hessian)
        base = base + np.clip(steps * share, -_LARGEST_STEP, _LARGEST_STEP)
        if np.abs(steps).max() < _SMALL_STEP:
            break
    return base


def typical_custom_hessian(targets: TrainingTargets, params: BoosterParams) -> float:
    """`typical_hessian` for a user's loss, whose hessians may be in any unit.

    It is at most one, since a hessian may be far larger at the start than in later rounds.
    """
    _, hessians = _totals(targets, params)
    if not hessians.any():
        raise ValueError(
            "In round 1, the loss gave a hessian of zero for every row. Where the loss has no "
            "curvature, return a positive stand-in, such as 1."
        )
    if params.objective.link not in ("identity", "exp"):  # log odds have no unit
        return 1.0
    return min(float(hessians[hessians > 0].min()) / float(targets.weights[TRAINING]), 1.0)


def _totals(targets: TrainingTargets, params: BoosterParams) -> np.ndarray:
    """float64 (2, outputs): `_summed_derivatives` over all the shards."""
    with naming_round(1):
        sums = total(targets.shards, _summed_derivatives, params)
    return np.array([[float(total_of(each)) for each in own] for own in sums])


def _summed_derivatives(shard: Shard, params: BoosterParams) -> np.ndarray:
    """int64 (2, outputs, BUCKETS): the training rows' weighted gradients, and their hessians."""
    xp, examples = shard.backend.xp, shard.examples.placed(shard.backend.asarray)
    sums = scores.starting_sums(xp, examples, len(params.base))
    derivatives = xp.empty((2, *sums.shape))
    write_shard_gradients(shard.backend, examples, params, sums, derivatives)
    by_role = [
        signed_sum(xp, each, examples.roles, N_ROLES)[TRAINING]
        for each in examples.weighted(derivatives).reshape(-1, len(examples))
    ]
    return to_host(xp.stack(by_role)).reshape(2, len(sums), -1)
