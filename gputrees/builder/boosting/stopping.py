"""Scores after each round, and the rule that ends a fit early. A higher score is better."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from gputrees.arithmetic.tallies import tally, total_of
from gputrees.arrays import Array, to_host
from gputrees.backends.protocol import Backend
from gputrees.backends.scores import loss_tallies, row_losses
from gputrees.backends.session import BoostRules
from gputrees.builder.boosting.rounds import sums_of
from gputrees.builder.boosting.selection import select_quantiles
from gputrees.builder.boosting.shards import Shard, Shards, total
from gputrees.data.examples import N_ROLES, TRAINING, Examples
from gputrees.data.table import Table
from gputrees.model.forest import Forest

#: A loss is kept as a fraction, so that a huge part that never changes hides no progress.
Score = Fraction | float

_TYPICAL_SHARE = 0.99
_MOST_TYPICAL_LOSSES = 1000


def loss_score(tallied: np.ndarray, weight: Fraction) -> Fraction:
    """Minus the mean loss of some rows, from its tally and their total weight."""
    return -total_of(tallied) / weight


def should_stop(scores: Sequence[Score], since: int, patience: int, tolerance: Score) -> bool:
    """Whether none of the last `patience` scores beats the one before them by over `tolerance`.

    Scores before number `since` do not count. Any number beats NaN, which is what a correlation
    makes of the constant that a fit starts from.
    """
    if len(scores) - since <= patience:
        return False
    before, *latest = scores[-patience - 1 :]
    if not math.isnan(before):
        return not any(score - before > tolerance for score in latest)
    if all(map(math.isnan, latest)):
        raise ValueError(
            f"scoring gave NaN {patience + 1} times in a row, so early stopping has nothing to go "
            "by. The scored rows may lack a class that it needs. Use scoring='loss', or pass "
            "other rows as X_val and y_val."
        )
    return False


def loss_scale(shards: Shards, rules: BoostRules, weight: Fraction) -> float:
    """What a regression's tolerance is a share of: the first loss, unless a few rows make it up.

    `weight` is that of the training rows.
    """
    first_loss = -loss_score(total(shards, _first_tally, rules), weight)
    (typical,) = select_quantiles(shards, 1, _TYPICAL_SHARE, 32, _first_losses, rules)
    return min(float(first_loss), _MOST_TYPICAL_LOSSES * float(typical))


class Watched:
    """Raw rows that take no part in a fit, and whose sums follow its trees."""

    def __init__(self, backend: Backend, table: Table, examples: Examples, n_groups: int) -> None:
        n_bytes = len(table) * len(table.schema) * table.dtype.itemsize
        if n_bytes <= backend.block_bytes and not table.stays_sparse:  # then it crosses only once
            table = Table(backend.asarray(table.block()), table.schema)
        self.backend, self.table, self.examples = backend, table, examples.placed(backend.asarray)
        #: float64 (groups, rows), in the backend's memory.
        self.sums = backend.xp.zeros((n_groups, len(table)))

    def add(self, forest: Forest) -> None:
        """Add one round, or all the rounds of an earlier fit."""
        self.sums += sums_of(self.backend, forest, self.table, len(self.sums))

    def loss_score(self, rules: BoostRules) -> Fraction:
        """Minus the rows' mean loss."""
        return watched_score(self.tallies(rules))

    def tallies(self, rules: BoostRules) -> np.ndarray:
        """int64 (2, BUCKETS): the tally of the rows' weighted losses, and that of their weights."""
        losses = to_host(loss_tallies(self.backend.xp, self.examples, rules, self.sums))
        return np.array([losses[TRAINING], self._weight])

    @cached_property
    def _weight(self) -> np.ndarray:
        xp, examples = self.backend.xp, self.examples
        weights = examples.weighted(xp.ones(len(examples)))
        return to_host(tally(xp, weights, examples.roles, N_ROLES))[TRAINING]


def watched_score(tallies: np.ndarray) -> Fraction:
    """Minus the mean loss of some rows, from the sum of their `Watched.tallies`."""
    return loss_score(tallies[0], total_of(tallies[1]))


def _first_tally(shard: Shard, rules: BoostRules) -> np.ndarray:
    return to_host(loss_tallies(shard.xp, shard.examples, rules, shard.xp.zeros((1, 1))))[TRAINING]


def _first_losses(shard: Shard, rules: BoostRules) -> tuple[Array, Array, Array]:
    xp, examples = shard.xp, shard.examples
    losses = row_losses(xp, examples, rules, xp.zeros((1, 1)))
    return losses, xp.zeros(len(examples), np.int8), examples.roles == TRAINING
