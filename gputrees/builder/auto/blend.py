"""The members' weights, from their out-of-fold scores."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import permutations

import numpy as np

from gputrees.arithmetic.exact_sums import total_of
from gputrees.arrays import Array, to_host
from gputrees.backends.protocol import Backend
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting.rounds import shard_losses
from gputrees.data.examples import TRAINING, Examples

_STEPS = (1 / 4, 1 / 16, 1 / 64)
_MOST_WEIGHT = 4.0
#: Moving a weight by one from where it starts must gain as much as the loss of so many rows.
_PULL_ROWS = 5.0
_MOST_ROWS = 100_000


def blended(start: Array, members: Sequence[Array], weights: Sequence[float]) -> Array:
    """`start` plus the members' weighted scores, added in their order."""
    for scores, weight in zip(members, weights, strict=True):
        start = start + scores * weight
    return start


def blend_weights(
    backend: Backend,
    examples: Examples,
    params: BoosterParams,
    start: np.ndarray,
    members: Sequence[np.ndarray],
    usual: Sequence[float],
) -> tuple[float, ...]:
    """The weights of at least zero, near the `usual` ones, whose blend has the least loss.

    Scores are (outputs, rows). The weights' sum is free, which calibrates probabilities, and
    silences members that learnt only noise. A search by ever smaller steps suits any loss, and
    compares only exact sums, so every backend ends at the same weights.
    """
    step = -(-len(examples) // _MOST_ROWS)

    def sampled(array: np.ndarray) -> Array:
        return backend.asarray(np.ascontiguousarray(array[..., ::step]))

    examples, start, members = examples.placed(sampled), sampled(start), list(map(sampled, members))

    @cache
    def cost(weights: tuple[float, ...]) -> float:
        sums = shard_losses(backend, examples, params, blended(start, members, weights)[None])
        distance = sum((a - b) * (a - b) for a, b in zip(weights, usual, strict=True))
        loss = float(total_of(to_host(sums)[0, TRAINING]))
        pull = math.copysign(_PULL_ROWS * distance / len(examples), loss)  # a loss may be negative
        return loss * (1.0 + pull)

    units = np.eye(len(members))
    moves = [*units, *-units, *(more - less for more, less in permutations(units, 2))]
    best = tuple(usual)
    for size in _STEPS:
        before = None
        while best != before:
            before = best
            for move in moves:
                tried = tuple(np.clip(best + size * move, 0.0, _MOST_WEIGHT).tolist())
                best = min(best, tried, key=cost)
    return best
