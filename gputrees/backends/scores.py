"""What follows from a booster's rows and their scores, in any array namespace."""

from types import ModuleType

import numpy as np

from gputrees.arithmetic.hashing import ROW_SAMPLE, draw, tree_keys, uniform
from gputrees.arithmetic.tallies import tally
from gputrees.arrays import Array, beside
from gputrees.backends.session import BoostRules
from gputrees.data.examples import IGNORED, N_ROLES, TRAINING, Examples


def in_sample(xp: ModuleType, examples: Examples, rules: BoostRules, tree: int) -> Array:
    """bool (rows,): which rows a tree counts."""
    is_counted = examples.roles == TRAINING
    if rules.subsample < 1:
        key = tree_keys(rules.seed, range(tree, tree + 1))[0]
        is_counted &= uniform(draw(key, ROW_SAMPLE + examples.numbers(xp))) < rules.subsample
    return is_counted


def write_gradients(examples: Examples, rules: BoostRules, sums: Array, out: Array) -> None:
    """Fill a `Session.gradients` from the rows' (groups, rows) sums."""
    out[0], out[1] = rules.objective.gradients(_scores(rules, sums), examples.targets)


def row_losses(examples: Examples, rules: BoostRules, sums: Array) -> Array:
    """float64 (rows,): each row's loss at a weight of one, from its (groups, rows) sums."""
    losses = rules.objective.loss(_scores(rules, sums), examples.targets)
    return np.where(losses > 0.0, losses, 0.0)  # rounding may leave one just under zero


def tally_losses(xp: ModuleType, examples: Examples, rules: BoostRules, sums: Array) -> Array:
    """int64 (stages, 2, BUCKETS): the tallies of the training and held-out rows' weighted losses.

    `sums` is float64 (stages, groups, rows).
    """
    losses = (examples.weighted(row_losses(examples, rules, stage)) for stage in sums)
    return xp.stack([tally(xp, each, examples.roles, N_ROLES)[:IGNORED] for each in losses])


def _scores(rules: BoostRules, sums: Array) -> Array:
    scores = beside(rules.base[:, None], sums) + sums
    return scores if len(scores) > 1 else scores[0]
