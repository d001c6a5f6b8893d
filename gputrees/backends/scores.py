"""What follows from a booster's rows and their scores, in any array namespace."""

from types import ModuleType

import numpy as np

from gputrees.arithmetic.exact_sums import exact_sum, signed_sum
from gputrees.arithmetic.hashing import ROW_SAMPLE, draw, tree_keys, uniform
from gputrees.arrays import Array, beside
from gputrees.backends.session import BoosterParams
from gputrees.data.examples import IGNORED, N_ROLES, TRAINING, Examples


def in_sample(xp: ModuleType, examples: Examples, params: BoosterParams, tree: int) -> Array:
    """bool (rows,): which rows a tree counts."""
    is_counted = examples.roles == TRAINING
    if params.subsample < 1:
        key = tree_keys(params.seed, range(tree, tree + 1))[0]
        is_counted &= uniform(draw(key, ROW_SAMPLE + examples.numbers(xp))) < params.subsample
    return is_counted


def starting_predictions(xp: ModuleType, examples: Examples, n_scores: int) -> Array:
    """float64 (scores, rows): the raw predictions before any tree, which are offsets or zeros."""
    raw = xp.zeros((n_scores, len(examples)))
    if (offset := examples.offset) is not None:
        raw[...] = xp.asarray(offset)
    return raw


def write_gradients(examples: Examples, params: BoosterParams, raw: Array, out: Array) -> None:
    """Fill a `Session.gradients` from the rows' (groups, rows) raw predictions."""
    gradients, hessians = params.objective.gradients(examples.y, _scores(params, raw))
    out[0], out[1] = gradients.T, hessians.T


def row_losses(examples: Examples, params: BoosterParams, raw: Array) -> Array:
    """float64 (rows,): each row's loss at a weight of one, from (groups, rows) `raw`."""
    losses = params.objective.loss_of(examples, _scores(params, raw))
    if not params.objective.has_kernel:
        return losses
    return np.where(losses > 0.0, losses, 0.0)  # as in the kernels: only rounding takes one under 0


def sum_losses(xp: ModuleType, examples: Examples, params: BoosterParams, raw: Array) -> Array:
    """int64 (stages, 2, BUCKETS): the training and held-out rows' weighted losses, summed.

    `raw` is float64 (stages, groups, rows).
    """
    losses = (examples.weighted(row_losses(examples, params, stage)) for stage in raw)
    add_up = exact_sum if params.objective.has_kernel else signed_sum
    return xp.stack([add_up(xp, each, examples.roles, N_ROLES)[:IGNORED] for each in losses])


def _scores(params: BoosterParams, raw: Array) -> Array:
    scores = beside(params.base[:, None], raw) + raw
    return scores.T if len(scores) > 1 else scores[0]
