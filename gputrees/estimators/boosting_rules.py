"""What a gradient booster's parameters mean for one data set."""

import itertools
import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic import losses
from gputrees.arithmetic.newton import GRADIENT_BITS, HESSIAN_BITS, spare_bits
from gputrees.backends.protocol import UNLIMITED_DEPTH
from gputrees.backends.session import UNLIMITED_LEAVES, BoostRules
from gputrees.builder.boosting.shards import Shards
from gputrees.builder.boosting.start import Preparation, Start, light_share
from gputrees.data.schema import Schema
from gputrees.estimators.engine import TrainingSet
from gputrees.estimators.growth import monotonic_directions
from gputrees.model.record import Link

_LARGEST_TARGET = 1e100  # and its inverse the smallest: squares and sums of them stay normal
_LARGEST_L2 = 1e150  # leaves every value at zero, and stays finite in any units
#: On a logarithmic scale. A rare class has almost no curvature, so its Newton steps can be in the
#: thousands, and a fit never recovers from the rows that such a step carries along.
_LARGEST_STEP = 10.0
_TYPICAL_BITS = 3  # a typical row's gradient should keep this many
_LIGHT_BITS = 6  # and a light row's hessian this many
_MANY_ROWS = 0.25


class Loss(NamedTuple):
    """What a `loss` parameter stands for."""

    #: One of `arithmetic.losses`.
    formula: int
    link: Link
    quantile: float = 0.5
    #: What the formula's loss is multiplied by when it is reported.
    factor: int = 1


_VALUE_LOSSES = {
    "squared_error": Loss(losses.SQUARED, "identity"),
    "absolute_error": Loss(losses.PINBALL, "identity", factor=2),
    "quantile": Loss(losses.PINBALL, "identity"),
    "poisson": Loss(losses.POISSON, "exp"),
    "gamma": Loss(losses.GAMMA, "exp"),
}
VALUE_LOSS_NAMES = tuple(_VALUE_LOSSES)


def loss_of(booster: Any, n_classes: int) -> Loss:
    """A booster's loss. `n_classes` is zero for values."""
    if n_classes:
        return (
            Loss(losses.LOGISTIC, "logistic") if n_classes == 2 else Loss(losses.SOFTMAX, "softmax")
        )
    if booster.loss != "quantile":
        return _VALUE_LOSSES[booster.loss]
    if booster.quantile is None:
        raise ValueError("loss='quantile' needs a quantile between 0 and 1, but quantile is None.")
    return _VALUE_LOSSES["quantile"]._replace(quantile=float(booster.quantile))


def check_domain(loss: Loss, targets: np.ndarray, name: str = "y") -> None:
    """Refuse values that a loss is not defined for. `targets` need only include the extremes."""
    low, high = targets.min(), targets.max()
    if loss.formula == losses.POISSON and (low < 0 or (high == 0 and name == "y")):
        raise ValueError(
            f"loss='poisson' requires non-negative y and sum(y) > 0, but {name} runs from "
            f"{low:g} to {high:g}."
        )
    if loss.formula == losses.GAMMA and low <= 0:
        raise ValueError(f"loss='gamma' requires strictly positive y, but {name} holds {low:g}.")
    largest = max(abs(low), abs(high))
    smallest = low if loss.formula == losses.GAMMA else largest or 1.0
    if largest > _LARGEST_TARGET or smallest < 1 / _LARGEST_TARGET:
        raise ValueError(
            f"{name} runs from {low:g} to {high:g}, but gradient boosting needs a scale from "
            f"{1 / _LARGEST_TARGET:g} to {_LARGEST_TARGET:g}. Give it in other units."
        )


def warn_of_wild_targets(loss: Loss, targets: np.ndarray) -> None:
    """Warn if the largest gradient leaves the others no digits. `targets` is a survey of them."""
    distances = np.abs(targets - np.median(targets))
    if loss.formula == losses.PINBALL or not distances.any():
        return
    typical = np.median(distances[distances > 0])
    if distances.max() > typical * 2.0 ** (GRADIENT_BITS - _TYPICAL_BITS):
        warnings.warn(
            f"y runs from {targets.min():g} to {targets.max():g}, but most of it lies within about "
            f"{typical:.3g} of its median. The farthest values will drown out the other rows. "
            "Remove them, transform y, or use loss='absolute_error'.",
            UserWarning,
            stacklevel=4,
        )


def warn_of_uneven_weights(shards: Shards, n_rows: int) -> None:
    """Warn if the largest weight leaves many rows' derivatives too few digits to learn from."""
    least = 2.0 ** (_LIGHT_BITS - HESSIAN_BITS - spare_bits(n_rows))
    if (share := light_share(shards, least)) >= _MANY_ROWS:
        warnings.warn(
            f"{share:.0%} of the rows weigh less than {least:.1g} of the heaviest, so the "
            "booster may learn nothing from them. If they matter, cap the largest weights in "
            "sample_weight or class_weight. If not, give them a weight of zero.",
            UserWarning,
            stacklevel=4,
        )


def make_rules(
    booster: Any, data: TrainingSet, loss: Loss, preparation: Preparation, start: Start
) -> BoostRules:
    """How a booster's trees grow."""
    schema, earlier = data.table.schema, data.start.model
    if earlier is not None and earlier.link != loss.link:
        raise ValueError(
            f"With warm_start, loss cannot become {booster.loss!r}: the trees so far add up to a "
            "score on another scale."
        )
    max_depth = int(min(booster.max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH))
    max_leaves = int(booster.max_leaf_nodes or UNLIMITED_LEAVES)
    with np.errstate(over="ignore"):
        l2 = np.ldexp(float(booster.l2_regularization), -preparation.weight_exponent)
    return BoostRules(
        seed=data.seed,
        loss=loss.formula,
        quantile=loss.quantile,
        base=start.base if earlier is None else earlier.base,
        learning_rate=float(booster.learning_rate),
        subsample=float(booster.subsample),
        max_leaves=max_leaves if max_leaves < 2 ** min(max_depth, 30) else UNLIMITED_LEAVES,
        max_depth=max_depth,
        min_leaf_rows=int(min(booster.min_samples_leaf, len(data.table))),
        min_leaf_hessian=float(start.min_leaf_hessian),
        l2=min(float(l2), _LARGEST_L2),
        feature_share=float(booster.max_features),
        monotonic=monotonic_directions(booster.monotonic_cst, schema, data.target),
        interactions=_interactions(booster.interaction_cst, schema),
        largest_step=_LARGEST_STEP if loss.link != "identity" else np.inf,
        extra_bits=start.extra_bits,
    )


def _interactions(constraints: Any, schema: Schema) -> np.ndarray:
    """`interaction_cst` as `BoostRules.interactions`. Features in no set make one more."""
    n_features = len(schema)
    if constraints is None:
        return np.zeros((n_features, 0), np.uint64)
    if isinstance(constraints, str):
        size = 2 if constraints == "pairwise" else 1
        constraints = itertools.combinations(range(n_features), size)
    index_of = {name: index for index, name in enumerate(schema.names or ())}
    try:
        sets = [{index_of.get(each, each) for each in _group(group)} for group in constraints]
    except TypeError:
        raise ValueError(
            f"Interaction constraints must be a sequence of tuples or lists, got: {constraints!r}."
        ) from None
    for features in sets:
        if not all(isinstance(each, Integral) and 0 <= int(each) < n_features for each in features):
            raise ValueError(
                "Interaction constraints must consist of integer indices in [0, n_features - 1] = "
                f"[0, {n_features - 1}], or of column names, but interaction_cst holds "
                f"{features!r}."
            )
    sets.append(set(range(n_features)).difference(*sets))
    bits = np.zeros((n_features, -(-len(sets) // 64)), np.uint64)
    for number, features in enumerate(sets):
        bits[list(map(int, features)), number // 64] |= np.uint64(1 << number % 64)
    return bits


def _group(features: Any) -> Any:
    if isinstance(features, str):
        raise TypeError  # or its letters would be read as names
    return features
