"""Weighted quantiles of many strata of rows at once, by counting one digit of a key at a time.

Each pass asks the shards for the weight under every value of the next digit, picks the digit in
which each stratum's rank falls, and drops the rows with another. Nothing is sorted or gathered.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.builder.shards import Shard, Shards, total
from gputrees.data.examples import Examples

#: A step that gives each row's uint64 key or float64 value, its stratum, and whether it takes part.
Source = Callable[..., tuple[Array, Array, Array]]

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
_WEIGHT_UNITS = 2.0**21  # of the largest weight: 2³² of them add up to an exact float64
_SIGN = np.uint64(1 << 63)


def select_keys(
    shards: Shards, n_strata: int, ranks: np.ndarray, source: Source, *arguments: Any
) -> np.ndarray:
    """uint64 (strata,): each stratum's key of the given rank, counting rows from one."""
    counts = total(shards, _start_on_keys, n_strata, source, arguments)
    return _descend(shards, counts, ranks, n_bits=64)


def select_quantiles(
    shards: Shards, n_strata: int, quantile: float, n_bits: int, source: Source, *arguments: Any
) -> np.ndarray:
    """float64 (strata,): each one's least value that has `quantile` of the weight at or below it.

    Values are first cut short, toward zero, to their first `n_bits` bits. An empty stratum gets 0.
    """
    counts = total(shards, _start_on_values, n_strata, n_bits, source, arguments)
    weights = counts.sum(axis=1)
    ranks = np.maximum(np.ceil(quantile * weights).astype(np.int64), 1)
    keys = _descend(shards, counts, ranks, n_bits)
    bits = np.where(keys & _SIGN, keys ^ _SIGN, ~keys & _leading(n_bits))
    return np.where(weights > 0, bits.view(np.float64), 0.0) + 0.0


def _descend(shards: Shards, counts: np.ndarray, ranks: np.ndarray, n_bits: int) -> np.ndarray:
    """The first `n_bits` of the keys of some ranks, given the counts of the first digit."""
    keys, strata = np.zeros(len(counts), np.uint64), np.arange(len(counts))
    for shift in range(64 - _DIGIT_BITS, 63 - n_bits, -_DIGIT_BITS):
        running = np.cumsum(counts, axis=1)
        digits = (running >= ranks[:, None]).argmax(axis=1)
        ranks = ranks - (running - counts)[strata, digits]
        keys |= digits.astype(np.uint64) << np.uint64(shift)
        if shift > 64 - n_bits:
            counts = total(shards, _narrow, digits, shift)
    return keys


def _start_on_keys(shard: Shard, n_strata: int, source: Source, arguments: tuple) -> np.ndarray:
    keys, strata, takes_part = source(shard, *arguments)
    shard.candidates = keys[takes_part], strata[takes_part]
    return _count(shard, n_strata, 64 - _DIGIT_BITS)


def _start_on_values(
    shard: Shard, n_strata: int, n_bits: int, source: Source, arguments: tuple
) -> np.ndarray:
    values, strata, takes_part = source(shard, *arguments)
    bits = values[takes_part].view(np.uint64) & _leading(n_bits)
    keys = np.where(bits >= _SIGN, ~bits, bits | _SIGN)  # in the order of the values
    shard.candidates = keys, strata[takes_part], *_whole_weights(shard.examples, takes_part)
    return _count(shard, n_strata, 64 - _DIGIT_BITS)


def _whole_weights(examples: Examples, takes_part: Array) -> list[Array]:
    if examples.weights is None:
        return []
    return [np.maximum(np.rint(examples.weights[takes_part] * _WEIGHT_UNITS), 1).astype(np.int64)]


def _narrow(shard: Shard, digits: np.ndarray, shift: int) -> np.ndarray:
    """Keep the candidates with their stratum's digit at `shift`, and count the next digit."""
    keys, strata = shard.candidates[:2]
    kept = shard.xp.flatnonzero(_digit(keys, shift) == shard.xp.asarray(digits)[strata])
    shard.candidates = tuple(array[kept] for array in shard.candidates)
    return _count(shard, len(digits), shift - _DIGIT_BITS)


def _count(shard: Shard, n_strata: int, shift: int) -> np.ndarray:
    """int64 (strata, digits): the candidates' weight under each value of the digit at `shift`."""
    keys, strata, *weights = shard.candidates
    places = _digit(keys, shift)
    places += strata.astype(np.int64) << _DIGIT_BITS
    counts = shard.xp.zeros(n_strata * _DIGITS, np.int64)
    shard.xp.add.at(counts, places, weights[0] if weights else 1)
    return to_host(counts).reshape(n_strata, _DIGITS)


def _digit(keys: Array, shift: int) -> Array:
    return (keys.view(np.int64) >> shift) & (_DIGITS - 1)


def _leading(n_bits: int) -> np.uint64:
    return np.uint64(2**64 - 2 ** (64 - n_bits))
