"""Where a boosted fit starts: the scale of its weights, its held-out rows and its base scores.

These steps need no cells, and run on the host before the table is binned.
"""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gputrees.arithmetic import losses
from gputrees.arithmetic.elementary import log
from gputrees.arithmetic.hashing import HOLD_OUT, draw
from gputrees.arithmetic.newton import unit_for
from gputrees.arithmetic.tallies import tally, total_of
from gputrees.builder.boosting.selection import select_keys, select_quantiles
from gputrees.builder.boosting.shards import Shard, Shards, total
from gputrees.data.examples import HELD_OUT, IGNORED, N_ROLES, TRAINING

_LEAST_SHARE = 1e-15  # of a class with no weight, whose score must still be finite
_LEAST_MEAN = 1e-100  # likewise, where every count left in training is zero
_LEAST_HESSIAN = 1e-3  # of a leaf, in typical rows


class Preparation(NamedTuple):
    """What turns the rows as given into a session's. A lost shard can be rebuilt from it."""

    #: Weights are divided by this power of two, so that the largest is over a half and at most one.
    weight_unit: float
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


def prepare(shards: Shards, n_classes: int, held_out: float, seed: int) -> Preparation:
    """Scale the weights, and hold out rows: a share of them or, if `held_out` is an int, a number.

    Each class gives its part, but always keeps a row. `n_classes` is zero for values.
    """
    n_strata = max(n_classes, 1)
    cutoffs = np.zeros(n_strata, np.uint64)
    if held_out:
        sizes = _held_out_sizes(total(shards, _stratum_sizes, n_strata), held_out)
        cutoffs = select_keys(shards, n_strata, sizes + 1, _hashes, n_strata, seed)
    preparation = Preparation(unit_for(max(shards.each(_largest_weight)), 0), seed, cutoffs)
    shards.each(apply_preparation, preparation)
    return preparation


def apply_preparation(shard: Shard, preparation: Preparation) -> None:
    """Give a shard's rows their final weights and roles."""
    examples, roles = shard.examples, shard.examples.roles.copy()
    if preparation.cutoffs.any():
        hashes, strata, has_weight = _hashes(shard, len(preparation.cutoffs), preparation.seed)
        roles[has_weight & (hashes < preparation.cutoffs[strata])] = HELD_OUT
    weights = None if examples.weights is None else examples.weights / preparation.weight_unit
    shard.examples, shard.candidates = replace(examples, weights=weights, roles=roles), ()


def find_start(shards: Shards, loss: int, quantile: float, n_classes: int) -> Start:
    """Look over the prepared rows."""
    weights = [total_of(each) for each in total(shards, _role_weights)]
    n_training = int(total(shards, _stratum_sizes, 1)[0])
    typical_hessian = float(weights[TRAINING] / n_training)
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
    return Start(base, _LEAST_HESSIAN * typical_hessian, (weights[TRAINING], weights[HELD_OUT]))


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


def _strata(shard: Shard, n_strata: int) -> np.ndarray:
    targets = shard.examples.targets
    return targets.astype(np.int32) if n_strata > 1 else np.zeros(len(targets), np.int8)


def _stratum_sizes(shard: Shard, n_strata: int) -> np.ndarray:
    is_training = shard.examples.roles == TRAINING
    return np.bincount(_strata(shard, n_strata)[is_training], minlength=n_strata)


def _hashes(shard: Shard, n_strata: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    hashes = draw(np.uint64(seed), HOLD_OUT + shard.examples.numbers(np))
    return hashes, _strata(shard, n_strata), shard.examples.roles != IGNORED


def _largest_weight(shard: Shard) -> float:
    weights = shard.examples.weights
    return 1.0 if weights is None else float(weights.max(initial=0.0))


def _role_weights(shard: Shard) -> np.ndarray:
    examples = shard.examples
    return tally(np, examples.weighted(np.ones(len(examples))), examples.roles, N_ROLES)


def _class_weights(shard: Shard, n_classes: int) -> np.ndarray:
    examples = shard.examples
    weights = examples.weighted((examples.roles == TRAINING).astype(float))
    return tally(np, weights, examples.targets, n_classes)


def _training_targets(shard: Shard) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return shard.examples.targets, _strata(shard, 1), shard.examples.roles == TRAINING


def _deviations(shard: Shard, centre: float) -> np.ndarray:
    """The tallies of how far the training rows' weighted targets lie above `centre`, and below."""
    examples = shard.examples
    distances = examples.weighted(np.abs(examples.targets - centre))
    distances[examples.roles != TRAINING] = 0.0
    return tally(np, distances, examples.targets < centre, 2)
