"""Where a boosted fit starts: the scale of its weights, its held-out rows and its base score.

These steps need no cells, and run before the table is binned.
"""

import math
from copy import copy
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gputrees.arithmetic.exact_sums import MANTISSA_BITS, exact_sum, signed_sum, total_of
from gputrees.arithmetic.hashing import HOLD_OUT, draw
from gputrees.arithmetic.newton import GRADIENT_BITS, NARROW_BITS, spare_bits
from gputrees.arrays import Array, to_host
from gputrees.backends import scores
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting.rounds import write_shard_gradients
from gputrees.builder.boosting.selection import select_keys, select_quantiles
from gputrees.builder.shards import Shard, Shards, total
from gputrees.data.examples import HELD_OUT, N_ROLES, TRAINING
from gputrees.objectives.custom import naming_round

_LEAST_HESSIAN = 1e-3  # of a leaf, in typical rows
_LIGHT_RANGE = 2.0**8  # a typical row counts there as at most this many light ones
_WIDE_WEIGHT = 2.0**-16  # of the largest; the derivatives of lighter rows need extra bits
#: The least weight, typical gradient and number of rows with which derivatives may be narrow.
#: With a rarer class, the rows whose gradients round to zero would be ranked less well.
_NARROW_WEIGHT, _NARROW_GRADIENT, _NARROW_ROWS = 0.25, 0.125, 2**13
_FEWEST_LIGHT = 40  # rows; leaves of their own would only overfit a handful of light rows
_EXPONENT_OF_ONE = 1023  # as float64 stores it
_LEAST_IN_FOLD = 10  # queries or events
_MOST_STEPS, _LARGEST_STEP, _SMALL_STEP = 20, 2.0, 1e-5  # of Newton's method for the base score


class _Column(NamedTuple):
    """Which of the rows' numbers a summary is about."""

    output: int
    less_offset: bool

    def offsets(self, shard: Shard) -> Array | None:
        offset = shard.examples.offset
        return None if offset is None else offset[self.output % len(offset)]

    def targets(self, shard: Shard) -> Array:
        targets = shard.examples.of_output(self.output).targets
        offsets = self.offsets(shard) if self.less_offset else None
        return targets if offsets is None else targets - offsets


class TrainingTargets:
    """A `TargetSummary` of the prepared rows."""

    #: The fit's, once they have its objective and its base score.
    params: BoosterParams

    def __init__(self, shards: Shards, n_classes: int, *, less_offset: bool = False) -> None:
        """`n_classes` is that of one output. With `less_offset`, values are taken less offsets."""
        self.shards, self.n_classes, self.column = shards, n_classes, _Column(0, less_offset)
        self._means: dict[_Column, float] = {}
        self._shares: dict[_Column, list[float]] = {}
        #: The total weight of the rows in each role.
        self.weights: list[Fraction] = [total_of(each) for each in total(shards, _role_weights)]

    def of_output(self, output: int) -> "TrainingTargets":
        other = copy(self)
        other.column = self.column._replace(output=output)
        return other

    def mean(self) -> float:
        if self.column not in self._means:
            self._means[self.column] = self._mean()
        return self._means[self.column]

    def mean_offset(self) -> float:
        """The weighted mean of this output's offsets."""
        offsets = total(self.shards, _summed_offsets, self.column)
        return float(total_of(offsets) / self.weights[TRAINING])

    def quantile(self, share: float) -> float:
        return float(select_quantiles(self.shards, 1, share, 64, _training_targets, self.column)[0])

    def spread(self, centre: float) -> float:
        return float(select_quantiles(self.shards, 1, 0.5, 32, _distances, self.column, centre)[0])

    def class_shares(self) -> np.ndarray:
        if self.column not in self._shares:
            totals = total(self.shards, _class_weights, self.column, self.n_classes)
            shares = [float(total_of(each) / self.weights[TRAINING]) for each in totals]
            self._shares[self.column] = shares
        return np.array(self._shares[self.column])

    def mean_hessians(self) -> np.ndarray:
        _, hessians = _derivative_totals(self.shards, self.params)
        return hessians / float(self.weights[TRAINING])

    def _mean(self) -> float:
        mean = 0.0
        for _ in range(2):  # the second pass restores what the first rounded off
            above, below = map(total_of, total(self.shards, _deviations, self.column, mean))
            mean += float((above - below) / self.weights[TRAINING])
        return mean


def prepare_rows(shards: Shards, n_classes: int, held_out: float, seed: int) -> int:
    """Hold out rows, and divide the weights by the power of two whose exponent this returns.

    That leaves the largest weight in (½, 1]. Each class gives its part of the held-out rows, but
    always keeps a row. `n_classes` is zero for values. Events and censored rows count as two
    classes. Queries are held out whole, and `held_out` is then a share or a number of them.
    """
    n_strata = _count_strata(shards, n_classes)
    cutoffs = np.zeros(n_strata, np.uint64)
    if held_out and len(queries := query_hashes(shards, seed)):
        cutoffs = queries[[_held_out_queries(len(queries), held_out)]]
    elif held_out:
        sizes = _held_out_sizes(total(shards, _stratum_sizes, n_strata, TRAINING), held_out)
        cutoffs = select_keys(shards, n_strata, sizes + 1, _hashes, n_strata, seed, TRAINING)
    mantissa, exponent = math.frexp(max(shards.each(largest_weight)))
    exponent -= mantissa == 0.5
    shards.each(_prepare_shard, exponent, seed, cutoffs)
    return exponent


def with_precision(
    params: BoosterParams, targets: TrainingTargets, hessian: float
) -> BoosterParams:
    """The parameters with the bits, and the least leaf, that let a leaf of light rows be learnt.

    Where no row is light and no class is rare, a large table takes fewer bits, which is faster.
    """
    n_rows = int(total(targets.shards, _stratum_sizes, 1, TRAINING)[0])
    lighter = np.cumsum(total(targets.shards, _weight_exponents))
    exponent = int(lighter.searchsorted(min(max(params.min_leaf_rows, _FEWEST_LIGHT), n_rows)))
    light = math.ldexp(1.0, exponent - _EXPONENT_OF_ONE)
    typical = min(float(targets.weights[TRAINING] / n_rows), light * _LIGHT_RANGE)
    extra_bits = 0
    if light < _WIDE_WEIGHT:
        extra_bits = spare_bits(n_rows)
    elif light >= _NARROW_WEIGHT and n_rows >= _NARROW_ROWS and not params.shared_trees:
        is_narrow = params.objective.least_typical_gradient(targets) >= _NARROW_GRADIENT
        extra_bits = NARROW_BITS - GRADIENT_BITS if is_narrow else 0
    return params._replace(
        min_leaf_hessian=_LEAST_HESSIAN * (typical * hessian), extra_bits=extra_bits
    )


def base_beside_offsets(targets: TrainingTargets, params: BoosterParams) -> np.ndarray:
    """The constants of lowest loss, by Newton's method from a `params.base` that ignores offsets.

    It is for logarithmic scales. With no link, the base comes from the targets less the offsets.
    """
    outputs = range(len(params.base))
    base = params.base - [targets.of_output(output).mean_offset() for output in outputs]
    # Classes compete, so full steps for all of them at once could be twice too long.
    share = 0.5 if params.objective.link == "softmax" else 1.0
    for _ in range(_MOST_STEPS):
        gradients, hessians = _derivative_totals(targets.shards, params._replace(base=base))
        steps = -gradients / np.maximum(hessians, params.min_leaf_hessian)
        base = base + np.clip(steps * share, -_LARGEST_STEP, _LARGEST_STEP)
        if np.abs(steps).max() < _SMALL_STEP:
            break
    return base


def _prepare_shard(shard: Shard, exponent: int, seed: int, cutoffs: np.ndarray) -> None:
    """A row is held out if its hash is under its class's cutoff."""
    xp, examples = shard.xp, shard.examples
    roles, weights = examples.roles.copy(), examples.weights
    if cutoffs.any():
        hashes, strata, is_training = _hashes(shard, len(cutoffs), seed, TRAINING)
        roles[is_training & (hashes < xp.asarray(cutoffs)[strata])] = HELD_OUT
    if weights is not None:
        weights = xp.ldexp(weights, np.int32(-exponent))
    shard.examples, shard.candidates = replace(examples, weights=weights, roles=roles), ()


def fold_numbers(shard: Shard, n_classes: int, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold, or −1 if it has no weight or is its class's only row. Classes take turns.

    So do whole queries, and events. With too few of either to judge by, no row has a fold.
    """
    n_strata, extras = max(n_classes, _least_strata(shard)), shard.examples.extras
    hashes, strata, has_weight = map(to_host, _hashes(shard, n_strata, seed, TRAINING))
    folds, least = np.full(len(hashes), -1), n_folds * _LEAST_IN_FOLD
    if "qid" in extras:
        queries = _query_hashes(shard, seed)
        has_fold = has_weight & (len(queries) >= least)
        return np.where(has_fold, queries.searchsorted(hashes) % n_folds, folds)
    if "event" in extras and strata[has_weight].sum() < least:
        return folds
    rows = np.flatnonzero(has_weight & (np.bincount(strata, has_weight)[strata] > 1))
    folds[rows[np.lexsort((hashes[rows], strata[rows]))]] = np.arange(len(rows)) % n_folds
    return folds


def sample_rows(shards: Shards, role: int, about: int, n_classes: int, seed: int) -> np.ndarray:
    """The numbers of the rows in a role: all, or about this many with some from every class.

    The rows of a query share their hash, so they are taken or left together.
    """
    n_strata = _count_strata(shards, n_classes)
    sizes = total(shards, _stratum_sizes, n_strata, role)
    ranks = np.minimum(-(-sizes * about // sizes.sum()), sizes)
    last = select_keys(shards, n_strata, ranks, _hashes, n_strata, seed, role)
    return np.sort(np.concatenate(shards.each(_rows_up_to, last, seed, role)))


def query_hashes(shards: Shards, seed: int) -> np.ndarray:
    """The ascending hashes of the training rows' queries. Rows without a "qid" have none."""
    return np.unique(np.concatenate(shards.each(_query_hashes, seed)))


def _query_hashes(shard: Shard, seed: int) -> np.ndarray:
    if "qid" not in shard.examples.extras:
        return np.zeros(0, np.uint64)
    hashes, _, is_training = map(to_host, _hashes(shard, 1, seed, TRAINING))
    return np.unique(hashes[is_training])


def _held_out_queries(n_queries: int, held_out: float) -> int:
    wanted = int(held_out) if held_out >= 1 else min(math.ceil(held_out * n_queries), n_queries - 1)
    if not 0 < wanted < n_queries:
        raise ValueError(
            f"Early stopping holds out whole queries, but qid has only {n_queries}, and "
            f"validation_fraction is {held_out}. Pass X_val, y_val and qid_val, or set "
            "early_stopping=False."
        )
    return wanted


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


def _count_strata(shards: Shards, n_classes: int) -> int:
    return n_classes or max(shards.each(_least_strata))


def _least_strata(shard: Shard) -> int:
    return 2 if "event" in shard.examples.extras else 1


def _strata(shard: Shard, n_strata: int) -> Array:
    targets = shard.examples.extras.get("event", shard.examples.targets)
    return targets.astype(np.int32) if n_strata > 1 else shard.xp.zeros(len(targets), np.int8)


def _stratum_sizes(shard: Shard, n_strata: int, role: int) -> np.ndarray:
    strata = _strata(shard, n_strata)[shard.examples.roles == role]
    if n_strata == 1 or not len(strata):
        return np.full(n_strata, len(strata))
    return to_host(shard.xp.bincount(strata, minlength=n_strata))


def _hashes(shard: Shard, n_strata: int, seed: int, role: int) -> tuple[Array, Array, Array]:
    qid = shard.examples.extras.get("qid")
    numbers = shard.examples.numbers(shard.xp) if qid is None else qid.astype(np.uint64)
    hashes = draw(np.uint64(seed), HOLD_OUT + numbers)
    return hashes, _strata(shard, n_strata), shard.examples.roles == role


def _rows_up_to(shard: Shard, last: np.ndarray, seed: int, role: int) -> np.ndarray:
    hashes, strata, has_role = _hashes(shard, len(last), seed, role)
    rows = shard.xp.flatnonzero(has_role & (hashes <= shard.xp.asarray(last)[strata]))
    return to_host(rows) + shard.examples.first_row


def largest_weight(shard: Shard) -> float:
    weights = shard.examples.weights
    return 1.0 if weights is None else float(weights.max()) if len(weights) else 0.0


def _role_weights(shard: Shard) -> np.ndarray:
    xp, examples = shard.xp, shard.examples
    return to_host(
        exact_sum(xp, examples.weighted(xp.ones(len(examples))), examples.roles, N_ROLES)
    )


def _class_weights(shard: Shard, column: _Column, n_classes: int) -> np.ndarray:
    examples = shard.examples
    weights = examples.weighted((examples.roles == TRAINING).astype(np.float64))
    return to_host(exact_sum(shard.xp, weights, column.targets(shard), n_classes))


def _summed_offsets(shard: Shard, column: _Column) -> np.ndarray:
    offsets = shard.examples.weighted(column.offsets(shard))
    return to_host(signed_sum(shard.xp, offsets, shard.examples.roles, N_ROLES)[TRAINING])


def _training_targets(shard: Shard, column: _Column) -> tuple[Array, Array, Array]:
    return column.targets(shard), _strata(shard, 1), shard.examples.roles == TRAINING


def _distances(shard: Shard, column: _Column, centre: float) -> tuple[Array, Array, Array]:
    targets, strata, is_training = _training_targets(shard, column)
    return np.abs(targets - centre), strata, is_training & (targets != centre)


def _deviations(shard: Shard, column: _Column, centre: float) -> np.ndarray:
    """Exact sums of how far the training rows' weighted targets lie above `centre`, and below."""
    examples, targets = shard.examples, column.targets(shard)
    distances = examples.weighted(np.abs(targets - centre))
    distances[examples.roles != TRAINING] = 0.0
    return to_host(exact_sum(shard.xp, distances, targets < centre, 2))


def _derivative_totals(shards: Shards, params: BoosterParams) -> np.ndarray:
    """float64 (2, outputs): `_summed_derivatives` over all the shards."""
    with naming_round(1):
        sums = total(shards, _summed_derivatives, params)
    return np.array([[float(total_of(each)) for each in own] for own in sums])


def _summed_derivatives(shard: Shard, params: BoosterParams) -> np.ndarray:
    """int64 (2, outputs, BUCKETS): the training rows' weighted gradients, and their hessians."""
    xp, examples = shard.backend.xp, shard.examples.placed(shard.backend.asarray)
    raw = scores.starting_predictions(xp, examples, len(params.base))
    derivatives = xp.empty((2, *raw.shape))
    write_shard_gradients(shard.backend, examples, params, raw, derivatives)
    by_role = [
        signed_sum(xp, each, examples.roles, N_ROLES)[TRAINING]
        for each in examples.weighted(derivatives).reshape(-1, len(examples))
    ]
    return to_host(xp.stack(by_role)).reshape(2, len(raw), -1)
