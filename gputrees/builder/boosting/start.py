"""Where a boosted fit starts: the scale of its weights, its held-out rows and its base scores.

These steps need no cells, and run before the table is binned.
"""

import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gputrees.arithmetic import losses
from gputrees.arithmetic.elementary import log
from gputrees.arithmetic.hashing import HOLD_OUT, draw
from gputrees.arithmetic.newton import spare_bits
from gputrees.arithmetic.tallies import MANTISSA_BITS, tally, total_of
from gputrees.arrays import Array, to_host
from gputrees.builder.boosting.selection import select_keys, select_quantiles
from gputrees.builder.boosting.shards import Shard, Shards, total
from gputrees.data.examples import HELD_OUT, IGNORED, N_ROLES, TRAINING

_SURVEYED_ROWS = 256  # of each shard
_LEAST_SHARE = 1e-15  # of a class with no weight, whose score must still be finite
_LEAST_MEAN = 1e-100  # likewise, where every count left in training is zero
_LEAST_HESSIAN = 1e-3  # of a leaf, in typical rows
_LIGHT_RANGE = 2.0**8  # a typical row counts there as at most this many light ones
_WIDE_WEIGHT = 2.0**-16  # of the largest; the derivatives of lighter rows need extra bits
_EXPONENT_OF_ONE = 1023  # as float64 stores it


class Preparation(NamedTuple):
    """What turns the rows as given into a session's. A lost shard can be rebuilt from it."""

    #: Weights are divided by two to this power, which leaves the largest in (½, 1].
    weight_exponent: int
    seed: int
    #: uint64 (classes or 1,): a row is held out if its hash is under its class's.
    cutoffs: np.ndarray


class Start(NamedTuple):
    """What the prepared rows say about a fit."""

    #: float64 (groups,): the constant scores of lowest loss.
    base: np.ndarray
    min_leaf_hessian: float
    #: The total weight of the training rows, and of the held-out ones.
    weights: tuple[Fraction, Fraction]
    #: See `BoostRules`.
    extra_bits: int


def prepare(shards: Shards, n_classes: int, held_out: float, seed: int) -> Preparation:
    """Scale the weights, and hold out rows: a share of them or, if `held_out` is an int, a number.

    Each class gives its part, but always keeps a row. `n_classes` is zero for values.
    """
    n_strata = max(n_classes, 1)
    cutoffs = np.zeros(n_strata, np.uint64)
    if held_out:
        sizes = _held_out_sizes(total(shards, _stratum_sizes, n_strata, TRAINING), held_out)
        cutoffs = select_keys(shards, n_strata, sizes + 1, _hashes, n_strata, seed, TRAINING)
    mantissa, exponent = math.frexp(max(shards.each(_largest_weight)))
    preparation = Preparation(exponent - (mantissa == 0.5), seed, cutoffs)
    shards.each(apply_preparation, preparation)
    return preparation


def apply_preparation(shard: Shard, preparation: Preparation) -> None:
    """Give a shard's rows their final weights and roles."""
    xp, examples, (exponent, seed, cutoffs) = shard.xp, shard.examples, preparation
    roles, weights = examples.roles.copy(), examples.weights
    if cutoffs.any():
        hashes, strata, is_training = _hashes(shard, len(cutoffs), seed, TRAINING)
        roles[is_training & (hashes < xp.asarray(cutoffs)[strata])] = HELD_OUT
    if weights is not None:
        weights = xp.ldexp(weights, np.int32(-exponent))
    shard.examples, shard.candidates = replace(examples, weights=weights, roles=roles), ()


def sample_rows(shards: Shards, role: int, about: int, n_classes: int, seed: int) -> np.ndarray:
    """The numbers of the rows in a role: all, or about this many with some from every class."""
    n_strata = max(n_classes, 1)
    sizes = total(shards, _stratum_sizes, n_strata, role)
    ranks = np.minimum(-(-sizes * about // sizes.sum()), sizes)
    last = select_keys(shards, n_strata, ranks, _hashes, n_strata, seed, role)
    return np.sort(np.concatenate(shards.each(_rows_up_to, last, seed, role)))


def survey_targets(shards: Shards) -> np.ndarray:
    """A few targets from all over the table, with the least and the greatest that have weight."""
    return np.concatenate(shards.each(_some_targets))


def light_share(shards: Shards, fraction: float) -> float:
    """The share of the rows with weight that have less than this `fraction` of the largest."""
    n_light, n_rows = total(shards, _count_light, fraction * max(shards.each(_largest_weight)))
    return float(n_light / max(n_rows, 1))


def find_start(
    shards: Shards, loss: int, quantile: float, n_classes: int, min_leaf_rows: int
) -> Start:
    """Look over the prepared rows."""
    weights = [total_of(each) for each in total(shards, _role_weights)]
    n_training = int(total(shards, _stratum_sizes, 1, TRAINING)[0])
    light = _light_weight(shards, min(min_leaf_rows, n_training))
    typical_hessian = min(float(weights[TRAINING] / n_training), light * _LIGHT_RANGE)
    if n_classes:
        totals = total(shards, _class_weights, n_classes)
        shares = np.array([float(total_of(each) / weights[TRAINING]) for each in totals])
        logs = log(np.maximum(shares, _LEAST_SHARE))
        centre = float(sum(map(Fraction, logs)) / n_classes)
        base = logs[1:] - logs[0] if loss == losses.LOGISTIC else logs - centre
    elif loss == losses.PINBALL:
        base = select_quantiles(shards, 1, quantile, 64, _training_targets)
    else:
        base = np.zeros(1)
        for _ in range(2):  # the second pass restores what the first rounded off
            above, below = map(total_of, total(shards, _deviations, base[0]))
            base += float((above - below) / weights[TRAINING])
        if loss != losses.SQUARED:
            mean = np.maximum(base, _LEAST_MEAN)
            typical_hessian *= mean[0] if loss == losses.POISSON else 1.0
            base = log(mean)
    extra_bits = spare_bits(n_training) if light < _WIDE_WEIGHT else 0
    by_role = weights[TRAINING], weights[HELD_OUT]
    return Start(base, _LEAST_HESSIAN * typical_hessian, by_role, extra_bits)


def _light_weight(shards: Shards, rank: int) -> float:
    """The weight of the training row of this rank from the lightest, down to a power of two."""
    exponent = int(np.cumsum(total(shards, _weight_exponents)).searchsorted(rank))
    return math.ldexp(1.0, exponent - _EXPONENT_OF_ONE)


def _weight_exponents(shard: Shard) -> np.ndarray:
    """How many training rows have a weight of each stored exponent."""
    examples = shard.examples
    if examples.weights is None:
        return np.append(np.zeros(_EXPONENT_OF_ONE, np.int64), len(examples))
    counts = shard.xp.zeros(_EXPONENT_OF_ONE + 1, np.int64)
    is_training = (examples.roles == TRAINING).astype(np.int64)
    shard.xp.add.at(counts, examples.weights.view(np.int64) >> MANTISSA_BITS, is_training)
    return to_host(counts)


def _held_out_sizes(sizes: np.ndarray, held_out: float) -> np.ndarray:
    """How many rows each class gives: its whole part, and one more for the largest remainders."""
    n_rows, spare = int(sizes.sum()), np.maximum(sizes - 1, 0)
    if isinstance(held_out, int | np.integer) and held_out >= n_rows:
        raise ValueError(f"validation_fraction={held_out} leaves none of the {n_rows} rows to fit.")
    if not spare.any():
        raise ValueError(
            "Early stopping has no row to hold out, since each class must keep one to train on. "
            "Pass X_val and y_val, or set early_stopping=False."
        )
    wanted = int(held_out) if held_out >= 1 else int(np.ceil(held_out * n_rows))
    given, remainders = np.divmod(sizes * wanted, n_rows)
    able = np.flatnonzero(given < spare)
    given[able[np.argsort(-remainders[able], kind="stable")][: wanted - given.sum()]] += 1
    return np.minimum(given, spare)


def _strata(shard: Shard, n_strata: int) -> Array:
    targets = shard.examples.targets
    return targets.astype(np.int32) if n_strata > 1 else shard.xp.zeros(len(targets), np.int8)


def _stratum_sizes(shard: Shard, n_strata: int, role: int) -> np.ndarray:
    strata = _strata(shard, n_strata)[shard.examples.roles == role]
    if n_strata == 1 or not len(strata):
        return np.full(n_strata, len(strata))
    return to_host(shard.xp.bincount(strata, minlength=n_strata))


def _hashes(shard: Shard, n_strata: int, seed: int, role: int) -> tuple[Array, Array, Array]:
    hashes = draw(np.uint64(seed), HOLD_OUT + shard.examples.numbers(shard.xp))
    return hashes, _strata(shard, n_strata), shard.examples.roles == role


def _rows_up_to(shard: Shard, last: np.ndarray, seed: int, role: int) -> np.ndarray:
    hashes, strata, has_role = _hashes(shard, len(last), seed, role)
    rows = shard.xp.flatnonzero(has_role & (hashes <= shard.xp.asarray(last)[strata]))
    return to_host(rows) + shard.examples.first_row


def _some_targets(shard: Shard) -> np.ndarray:
    targets = shard.examples.targets[shard.examples.roles != IGNORED]
    if not len(targets):
        return np.zeros(0)
    few = to_host(targets[:: -(-len(targets) // _SURVEYED_ROWS)])
    return np.append(few, [float(targets.min()), float(targets.max())])


def _largest_weight(shard: Shard) -> float:
    weights = shard.examples.weights
    return 1.0 if weights is None else float(weights.max()) if len(weights) else 0.0


def _count_light(shard: Shard, limit: float) -> np.ndarray:
    weights = shard.examples.weights
    if weights is None:
        return np.array([0, len(shard.examples)])
    has_weight = weights > 0
    return to_host(shard.xp.stack([(has_weight & (weights < limit)).sum(), has_weight.sum()]))


def _role_weights(shard: Shard) -> np.ndarray:
    xp, examples = shard.xp, shard.examples
    return to_host(tally(xp, examples.weighted(xp.ones(len(examples))), examples.roles, N_ROLES))


def _class_weights(shard: Shard, n_classes: int) -> np.ndarray:
    examples = shard.examples
    weights = examples.weighted((examples.roles == TRAINING).astype(np.float64))
    return to_host(tally(shard.xp, weights, examples.targets, n_classes))


def _training_targets(shard: Shard) -> tuple[Array, Array, Array]:
    return shard.examples.targets, _strata(shard, 1), shard.examples.roles == TRAINING


def _deviations(shard: Shard, centre: float) -> np.ndarray:
    """The tallies of how far the training rows' weighted targets lie above `centre`, and below."""
    examples = shard.examples
    distances = examples.weighted(np.abs(examples.targets - centre))
    distances[examples.roles != TRAINING] = 0.0
    return to_host(tally(shard.xp, distances, examples.targets < centre, 2))
