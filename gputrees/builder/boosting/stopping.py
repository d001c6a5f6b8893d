"""Scores after each round, and the rule that ends a fit early. A higher score is better."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gputrees.arithmetic.tallies import total_of
from gputrees.arrays import Array
from gputrees.backends.scores import row_losses
from gputrees.backends.session import BoostRules
from gputrees.builder.boosting.selection import select_quantiles
from gputrees.builder.boosting.shards import Shard, Shards
from gputrees.data.examples import TRAINING

#: A loss is kept as a fraction, so that a huge part that never changes hides no progress.
Score = Fraction | float

_TYPICAL_SHARE = 0.99
_MOST_TYPICAL_LOSSES = 1000


def loss_score(tallied: np.ndarray, weight: Fraction) -> Fraction:
    """Minus the mean loss of some rows, from its tally and their total weight."""
    return -total_of(tallied) / weight


def should_stop(scores: Sequence[Score], patience: int, tolerance: Score) -> bool:
    """Whether none of the last `patience` scores beats the one before them by over `tolerance`."""
    if len(scores) <= patience:
        return False
    return not any(score - scores[-patience - 1] > tolerance for score in scores[-patience:])


def loss_scale(shards: Shards, rules: BoostRules, first_loss: float) -> float:
    """What a regression's tolerance is a share of: the first loss, unless a few rows make it up."""
    (typical,) = select_quantiles(shards, 1, _TYPICAL_SHARE, 32, _first_losses, rules)
    return min(first_loss, _MOST_TYPICAL_LOSSES * float(typical))


def _first_losses(shard: Shard, rules: BoostRules) -> tuple[Array, Array, Array]:
    xp, examples = shard.xp, shard.examples
    losses = row_losses(xp, examples, rules, xp.zeros((1, 1)))
    return losses, xp.zeros(len(examples), np.int8), examples.roles == TRAINING
