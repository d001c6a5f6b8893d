"""Errors and warnings about the targets and weights that a booster is given."""

import warnings

import numpy as np

from gputrees.arithmetic.newton import GRADIENT_BITS, HESSIAN_BITS, spare_bits
from gputrees.arrays import to_host
from gputrees.builder.boosting.start import largest_weight
from gputrees.builder.dataset import Dataset
from gputrees.builder.shards import Shard, total
from gputrees.callers import caller_level
from gputrees.data.examples import IGNORED, check_offset_shape
from gputrees.model.record import Model
from gputrees.objectives.base import Objective

_LARGEST_TARGET = 1e100  # and its inverse the smallest: squares and sums of them stay normal
_SURVEYED_ROWS = 256  # of each shard
_TYPICAL_BITS = 3  # a typical row's gradient should keep this many
_LIGHT_BITS = 6  # and a light row's hessian this many
_MANY_ROWS = 0.25


def check_rows(dataset: Dataset, objective: Objective) -> None:
    """Refuse targets that the loss is not defined for, and warn of rows that would be lost."""
    check_targets(dataset, objective)
    if not dataset.classes and not objective.is_robust:
        for targets in np.concatenate(dataset.each(_some_targets)).T:
            _warn_of_wild_targets(targets)
    _warn_of_uneven_weights(dataset)


def check_targets(dataset: Dataset, objective: Objective) -> None:
    """Refuse targets that the loss is not defined for."""
    eval_sets = [(rows, dataset.target_name(name)) for name, rows in dataset.eval_sets.items()]
    for rows, name in [(dataset, "y"), *eval_sets]:
        if (rows.offset_shape is None) != (dataset.offset_shape is None):
            raise ValueError(
                f"Give an offset both for y and for {name}, or for neither. Pass "
                "offset_val beside X_val, and (X, y, {'offset': offset}) in eval_set."
            )
        check_offset_shape(rows.offset_shape or (), objective.n_outputs)
        if not rows.classes:
            _check_targets(objective, np.concatenate(rows.each(_some_targets)), name)


def check_warm_start(dataset: Dataset, objective: Objective, earlier: Model) -> None:
    """Refuse a fit whose scores would mean something else than those of the trees so far."""
    if earlier.link != objective.link:
        raise ValueError(
            "With warm_start, loss cannot become one whose scores are on another scale than the "
            f"trees so far. Their link is {earlier.link!r}, and its link is {objective.link!r}."
        )
    if len(earlier.base) != objective.n_outputs:
        raise ValueError("With warm_start, quantile must keep the length of the first fit's.")
    if earlier.has_offset != (dataset.offset_shape is not None):
        raise ValueError("With warm_start, pass an offset if, and only if, the first fit had one.")


def _check_targets(objective: Objective, targets: np.ndarray, name: str) -> None:
    low, high = targets.min(), targets.max()
    objective.check_targets(low, high, name)
    if not 1 / _LARGEST_TARGET <= (max(abs(low), abs(high)) or 1.0) <= _LARGEST_TARGET:
        raise ValueError(
            f"{name} runs from {low:g} to {high:g}, but gradient boosting needs a scale from "
            f"{1 / _LARGEST_TARGET:g} to {_LARGEST_TARGET:g}. Give it in other units."
        )


def _warn_of_wild_targets(targets: np.ndarray) -> None:
    """Warn if the largest gradient leaves the others no digits."""
    distances = np.abs(targets - np.median(targets))
    typical = np.median(distances[distances > 0]) if distances.any() else 0.0
    if distances.max() > typical * 2.0 ** (GRADIENT_BITS - _TYPICAL_BITS):
        warnings.warn(
            f"y runs from {targets.min():g} to {targets.max():g}, but most of it lies within about "
            f"{typical:.3g} of its median. The farthest values will drown out the other rows. "
            "Remove them, transform y, or use loss='absolute_error'.",
            UserWarning,
            stacklevel=caller_level(),
        )


def _warn_of_uneven_weights(dataset: Dataset) -> None:
    """Warn if the largest weight leaves many rows' derivatives too few digits to learn from."""
    least = 2.0 ** (_LIGHT_BITS - HESSIAN_BITS - spare_bits(dataset.n_rows))
    n_light, n_rows = total(dataset, _count_light, least * max(dataset.each(largest_weight)))
    if n_light >= _MANY_ROWS * n_rows:
        warnings.warn(
            f"{n_light / n_rows:.0%} of the rows weigh less than {least:.1g} of the heaviest, so "
            "the booster may learn nothing from them. If they matter, cap the largest weights in "
            "sample_weight or class_weight. If not, give them a weight of zero.",
            UserWarning,
            stacklevel=caller_level(),
        )


def _some_targets(shard: Shard) -> np.ndarray:
    """(few, outputs): targets from all over a shard, with the least and greatest with weight."""
    examples = shard.examples
    targets = examples.y.reshape(len(examples), -1)[examples.roles != IGNORED]
    if not len(targets):
        return np.zeros(targets.shape)
    few = to_host(targets[:: -(-len(targets) // _SURVEYED_ROWS)])
    return np.vstack([few, to_host(targets.min(axis=0)), to_host(targets.max(axis=0))])


def _count_light(shard: Shard, limit: float) -> np.ndarray:
    weights = shard.examples.weights
    if weights is None:
        return np.array([0, len(shard.examples)])
    has_weight = weights > 0
    return to_host(shard.xp.stack([(has_weight & (weights < limit)).sum(), has_weight.sum()]))
