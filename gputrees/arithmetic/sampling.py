"""Random samples of rows or columns, for many keys at once, in any array namespace."""

from types import ModuleType

import numpy as np

from gputrees.arithmetic.elementary import log
from gputrees.arithmetic.hashing import ROW_SAMPLE, below, draw, uniform
from gputrees.arrays import Array

_FEW_DRAWS = 16  # with under one row in this many drawn, only the earliest clocks are sorted


def random_bits(xp: ModuleType, keys: np.ndarray, purpose: np.uint64, count: int) -> Array:
    """uint64 (keys, count): each key's first `count` draws for one purpose."""
    return draw(xp.asarray(keys)[:, None], purpose + xp.arange(count, dtype=np.uint64))


def draw_rows(
    xp: ModuleType,
    keys: np.ndarray,
    n_rows: int,
    n_draws: int,
    cumulative: Array | None = None,
    purpose: np.uint64 = ROW_SAMPLE,
) -> Array:
    """int64 (keys, draws), with replacement. `cumulative` is the int64 running sum of weights."""
    bits = random_bits(xp, keys, purpose, n_draws)
    if cumulative is None:
        return below(bits, np.uint64(n_rows)).astype(np.int64)
    total = cumulative[-1:]
    points = xp.minimum((uniform(bits) * total).astype(np.int64), total - 1)
    return xp.searchsorted(cumulative, points, side="right")


def draw_distinct_rows(
    xp: ModuleType,
    keys: np.ndarray,
    n_rows: int,
    n_draws: int,
    weights: Array | None = None,
    purpose: np.uint64 = ROW_SAMPLE,
) -> Array:
    """int64 (keys, draws), without replacement: the rows whose random clocks ring first.

    A row's clock is exponential, at a rate of its integer weight. Rows of weight zero come last.
    """
    clocks = random_bits(xp, keys, purpose, n_rows)
    if weights is not None:
        waits = 0.0 - log(1.0 - uniform(clocks))
        clocks = xp.where(weights > 0, waits / xp.maximum(weights, 1), np.inf)
    if len(keys) > 1:
        return xp.argsort(clocks, axis=1, kind="stable")[:, :n_draws]
    if n_draws * _FEW_DRAWS > n_rows:  # a GPU sorts a flat array by radix, in less time and memory
        return xp.argsort(clocks[0], kind="stable")[None, :n_draws]
    early = xp.flatnonzero(clocks[0] <= xp.partition(clocks[0], n_draws - 1)[n_draws - 1])
    return early[xp.argsort(clocks[0][early], kind="stable")][None, :n_draws]
