"""What follows from a booster's rows and their scores, in any array namespace."""

from types import ModuleType

import numpy as np

from gputrees.arithmetic import losses
from gputrees.arithmetic.hashing import ROW_SAMPLE, draw, tree_keys, uniform
from gputrees.arithmetic.tallies import tally
from gputrees.arrays import Array
from gputrees.backends.session import BoostRules
from gputrees.data.examples import IGNORED, N_ROLES, TRAINING, Examples


def in_sample(xp: ModuleType, examples: Examples, rules: BoostRules, tree: int) -> Array:
    """bool (rows,): which rows a tree counts."""
    is_counted = examples.roles == TRAINING
    if rules.subsample < 1:
        key = tree_keys(rules.seed, range(tree, tree + 1))[0]
        is_counted &= uniform(draw(key, ROW_SAMPLE + examples.numbers(xp))) < rules.subsample
    return is_counted


def row_losses(xp: ModuleType, examples: Examples, rules: BoostRules, sums: Array) -> Array:
    """float64 (rows,): each row's loss at a weight of one, from its (groups, rows) sums."""
    scores = xp.asarray(rules.base)[:, None] + sums
    score = scores[0]
    if rules.loss == losses.SOFTMAX:
        own = scores[examples.targets.astype(np.int64), xp.arange(len(examples))]
        score = own - losses.normaliser(scores)
    return losses.row_loss(rules.loss, score, examples.targets, rules.quantile)


def loss_tallies(xp: ModuleType, examples: Examples, rules: BoostRules, sums: Array) -> Array:
    """int64 (2, BUCKETS): see `Rows.loss_tallies`."""
    weighted = examples.weighted(row_losses(xp, examples, rules, sums))
    return tally(xp, weighted, examples.roles, N_ROLES)[:IGNORED]
