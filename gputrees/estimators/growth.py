"""What the parameters that say how a tree grows mean for one data set."""

import math
import warnings
from numbers import Integral
from typing import Any

import numpy as np

from gputrees.arithmetic.criteria import CRITERIA
from gputrees.arrays import Array, beside, to_host
from gputrees.backends.protocol import UNLIMITED_DEPTH, Rules
from gputrees.backends.session import UNLIMITED_LEAVES
from gputrees.builder.pruning import ROUNDING_SLACK
from gputrees.builder.sampling import RowSampler, feature_count
from gputrees.data.labels import Target
from gputrees.data.pairwise import pairwise_sum
from gputrees.data.schema import Schema, column_label, marked_columns
from gputrees.data.table import MAX_ROWS
from gputrees.data.targets import DrawLimits, Targets, class_targets, value_targets
from gputrees.model.task import Task


def growth_rules(tree: Any, task: Task, targets: Targets, n_rows: int, n_columns: int) -> Rules:
    """Where and how far trees with the parameters of `tree` may split."""
    criterion = CRITERIA[task.criterion]
    min_leaf_rows = _row_count(tree.min_samples_leaf, n_rows)
    min_split_rows = max(_row_count(tree.min_samples_split, n_rows), 2 * min_leaf_rows)
    min_gain = float(tree.min_impurity_decrease) * targets.n_outputs / targets.unit
    min_gain *= criterion.impurity_unit / targets.unit ** (criterion.degree - 1)
    return Rules(
        criterion=criterion,
        max_features=feature_count(tree.max_features, n_columns),
        max_depth=int(min(tree.max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH)),
        min_split_rows=min(min_split_rows, n_rows + 1, MAX_ROWS),
        min_leaf_rows=min(min_leaf_rows, n_rows),
        min_leaf_weight=float(tree.min_weight_fraction_leaf),
        min_gain=float(min_gain * (1 - ROUNDING_SLACK)),
        random_cuts=tree.splitter == "random",
        monotonic=task.monotonic,
        max_leaves=int(min(tree.max_leaf_nodes or UNLIMITED_LEAVES, UNLIMITED_LEAVES)),
    )


def draw_count(max_samples: Any, n_rows: int, weights: Array | None) -> int:
    """How many rows a `max_samples` parameter asks for. A fraction is of the total weight."""
    n_draws = n_rows if max_samples is None else max_samples
    if not isinstance(n_draws, Integral):
        total = n_rows if weights is None else pairwise_sum(weights)
        n_draws = max(int(max_samples * total), 1)
        if n_draws < max(10, n_rows ** (1 / 3)):
            warnings.warn(
                f"Using the fractional value {max_samples=} when the total sum of sample weights "
                f"is {total} results in a low number ({n_draws}) of bootstrap samples. We "
                "recommend passing `max_samples` as an integer.",
                UserWarning,
                stacklevel=2,
            )
    if int(n_draws) > MAX_ROWS:
        raise ValueError(f"max_samples asks for {n_draws:,} draws; the limit is {MAX_ROWS:,}.")
    return int(n_draws)


def class_factors(
    class_weight: Any, target: Target, balanced_by: Array | None = None
) -> Array | None:
    """Each row's product of class weights, or None. "balanced" counts rows or `balanced_by`."""
    if class_weight is None:
        return None
    n_outputs = len(target.classes)
    per_output = class_weight if isinstance(class_weight, list) else [class_weight]
    if isinstance(class_weight, str):
        per_output = ["balanced"] * n_outputs
    elif len(per_output) != n_outputs or not all(
        isinstance(weights, dict) or weights in (None, "balanced") for weights in per_output
    ):
        raise ValueError(
            f"class_weight needs a dict of weights by label for each of y's {n_outputs} outputs: "
            "the number of elements in class_weight should match number of outputs."
        )
    factors: Array = 1.0
    for weights, classes, codes in zip(per_output, target.classes, target.encoded.T, strict=True):
        if weights == "balanced":
            totals = _class_totals(codes, balanced_by)
            of_class = totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
        else:
            of_class = _named_weights(weights or {}, classes)
        if not (np.isfinite(of_class).all() and of_class.min() >= 0):
            raise ValueError("class_weight must hold finite, non-negative numbers.")
        factors = factors * beside(of_class, codes)[codes]
    return factors


def combined_weights(target: Target, factors: Array | None) -> Array | None:
    """The sample weights times the class weights, or None if there are neither."""
    if factors is None:
        return target.sample_weight
    weights = factors if target.sample_weight is None else factors * target.sample_weight
    if not weights.any():
        raise ValueError("class_weight and sample_weight leave no row with a non-zero weight.")
    return weights


def _class_totals(codes: Array, weights: Array | None) -> np.ndarray:
    """A device adds in any order, which gives the host's bits only where every sum is exact."""
    is_exact = weights is None or ((weights == np.rint(weights)).all() and weights.sum() < 2**52)
    if is_exact:
        return to_host(np.bincount(codes, weights))
    return np.bincount(to_host(codes), to_host(weights))


def _named_weights(by_label: dict[Any, float], classes: np.ndarray) -> np.ndarray:
    """Each class's weight, by default one. A stray key beside a class with none is a mistake."""
    unnamed = [label for label in classes if label not in by_label]
    if unnamed and len(classes) - len(unnamed) != len(by_label):
        raise ValueError(f"The classes, {np.array(unnamed).tolist()}, are not in class_weight.")
    return np.array([by_label.get(label, 1.0) for label in classes], np.float64)


def _row_count(wanted: Any, n_rows: int) -> int:
    return int(wanted) if isinstance(wanted, Integral) else math.ceil(wanted * n_rows)


def fixed_targets(
    target: Target, criterion: str, rows: RowSampler, limits: DrawLimits | None
) -> Targets:
    """The target as the integers that trees add up, if the criterion allows its values."""
    needs_positive, limits = CRITERIA[criterion].needs_positive, limits or rows.limits()
    if target.classes:
        return class_targets(target.encoded, tuple(map(len, target.classes)))
    if needs_positive and (target.encoded < 0).any():
        raise ValueError(
            "Some value(s) of y are negative which is not allowed for Poisson regression."
        )
    if needs_positive and not target.encoded.any():
        raise ValueError(
            "Sum of y is not strictly positive which is necessary for Poisson regression."
        )
    return value_targets(target.encoded, rows.weights, limits, centred=not needs_positive)


def monotonic_directions(constraints: Any, schema: Schema, target: Target) -> np.ndarray:
    """`monotonic_cst` as int8 (features,)."""
    if constraints is None:
        return np.zeros(len(schema), np.int8)
    if target.n_outputs > 1:
        raise ValueError(
            "Monotonicity constraints are not supported with multiple outputs; remove "
            "monotonic_cst."
        )
    if sum(map(len, target.classes)) > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification; remove "
            "monotonic_cst."
        )
    if isinstance(constraints, dict):
        by_column, constraints = constraints, [0] * len(schema)
        for mark, direction in by_column.items():
            (index,) = marked_columns([mark], schema.names, len(schema), "monotonic_cst")
            constraints[index] = direction
    directions = np.asarray(constraints)
    if directions.ndim == 1 and len(directions) != len(schema):
        raise ValueError(
            f"monotonic_cst has shape {len(directions)} but the input data X has {len(schema)} "
            "features."
        )
    if directions.ndim != 1 or not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must be None or an array-like of -1, 0 or 1, but it is {constraints!r}."
        )
    for index in np.flatnonzero(directions).tolist():
        if schema.columns[index].categories and not schema.columns[index].ordered:
            label = column_label(schema.names, index)
            raise ValueError(
                f"monotonic_cst constrains column {label}, whose categories have no order."
            )
    return directions.astype(np.int8)
