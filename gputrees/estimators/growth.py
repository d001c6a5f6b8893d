"""The parameters that say how a tree grows, and their meaning for one data set."""

import math
import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from gputrees.arithmetic.criteria import CRITERIA, SYNONYMS
from gputrees.backends.protocol import UNLIMITED_DEPTH, Rules
from gputrees.builder.pruning import ROUNDING_SLACK, Pruning
from gputrees.builder.sampling import ColumnSampler, RowSampler
from gputrees.builder.trainer import Recipe
from gputrees.data.schema import Schema, column_label, marked_columns
from gputrees.data.table import MAX_ROWS
from gputrees.data.targets import DrawLimits, Targets, class_targets, value_targets
from gputrees.estimators.base import Target
from gputrees.model.task import Task


@dataclass(kw_only=True, repr=False, eq=False)
class TreeParameters:
    """The parameters that single trees and forests share."""

    criterion: str = "gini"
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: int | float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    categorical_features: Any = None
    max_bins: int = 256
    random_state: Any = None
    n_jobs: int | None = None
    backend: str | None = "auto"
    memory_limit: float | None = None

    def _has_random_cuts(self) -> bool:
        return False

    def _recipe(
        self,
        seed: int,
        schema: Schema,
        target: Target,
        rows: RowSampler,
        columns: ColumnSampler | None = None,
        limits: DrawLimits | None = None,
    ) -> Recipe:
        """What these parameters mean here. `limits` is for samples that `rows` does not draw."""
        columns = columns or ColumnSampler(len(schema))
        name = SYNONYMS.get(self.criterion, self.criterion)
        criterion = CRITERIA[name]
        targets = _targets(target, rows, limits or rows.limits(), criterion.needs_positive)
        monotonic = _monotonic(self.monotonic_cst, schema, targets)
        task = Task(targets.n_classes, targets.n_outputs, name, monotonic)

        min_leaf_rows = _row_count(self.min_samples_leaf, rows.n_rows)
        min_split_rows = max(_row_count(self.min_samples_split, rows.n_rows), 2 * min_leaf_rows)
        min_gain = float(self.min_impurity_decrease) * targets.n_outputs / targets.unit
        min_gain *= criterion.impurity_unit / targets.unit ** (criterion.degree - 1)
        rules = Rules(
            criterion=criterion,
            max_features=feature_count(self.max_features, columns.size),
            max_depth=int(min(self.max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH)),
            min_split_rows=min(min_split_rows, rows.n_rows + 1, MAX_ROWS),
            min_leaf_rows=min(min_leaf_rows, rows.n_rows),
            min_leaf_weight=float(self.min_weight_fraction_leaf),
            min_gain=float(min_gain * (1 - ROUNDING_SLACK)),
            random_cuts=self._has_random_cuts(),
            monotonic=monotonic,
        )
        max_leaves = None if self.max_leaf_nodes is None else int(self.max_leaf_nodes)
        pruning = Pruning(max_leaves, getattr(self, "chi2_alpha", None), self.ccp_alpha)
        return Recipe(seed, task, targets, rules, pruning, rows, columns, int(self.max_bins))


def feature_count(wanted: Any, n_features: int) -> int:
    """How many of `n_features` a `max_features` parameter asks for."""
    if isinstance(wanted, str):
        wanted = int(math.sqrt(n_features) if wanted == "sqrt" else math.log2(n_features))
    elif not isinstance(wanted, Integral):
        wanted = int(n_features * (1 if wanted is None else wanted))
    return min(max(int(wanted), 1), n_features)


def draw_count(max_samples: Any, n_rows: int, weights: np.ndarray | None) -> int:
    """How many rows a `max_samples` parameter asks for. A fraction is of the total weight."""
    n_draws = n_rows if max_samples is None else max_samples
    if not isinstance(n_draws, Integral):
        total = n_rows if weights is None else weights.sum()
        n_draws = max(int(max_samples * total), 1)
        if n_draws < max(10, n_rows ** (1 / 3)):
            warnings.warn(
                f"{max_samples=} of a total weight of {total} is only {n_draws} rows a sample; "
                "consider passing max_samples as an integer.",
                UserWarning,
                stacklevel=2,
            )
    if int(n_draws) > MAX_ROWS:
        raise ValueError(f"max_samples asks for {n_draws:,} draws; the limit is {MAX_ROWS:,}.")
    return int(n_draws)


def class_factors(
    class_weight: Any, target: Target, balanced_by: np.ndarray | None = None
) -> np.ndarray | None:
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
            f"class_weight needs a dict of weights by label for each of y's {n_outputs} outputs."
        )
    factors = np.ones(len(target.y))
    for weights, classes, codes in zip(per_output, target.classes, target.encoded.T, strict=True):
        if weights == "balanced":
            totals = np.bincount(codes, balanced_by)
            of_class = totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
        else:
            of_class = _named_weights(weights or {}, classes)
        factors *= of_class[codes]
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError("class_weight must hold finite, non-negative numbers.")
    return factors


def combined_weights(target: Target, factors: np.ndarray | None) -> np.ndarray | None:
    """The sample weights times the class weights, or None if there are neither."""
    if factors is None:
        return target.sample_weight
    weights = factors if target.sample_weight is None else factors * target.sample_weight
    if not weights.any():
        raise ValueError("class_weight and sample_weight leave no row with a non-zero weight.")
    return weights


def _named_weights(by_label: dict[Any, float], classes: np.ndarray) -> np.ndarray:
    """Each class's weight, by default one. A stray key beside a class with none is a mistake."""
    unnamed = [label for label in classes if label not in by_label]
    if unnamed and len(classes) - len(unnamed) != len(by_label):
        raise ValueError(f"The classes, {np.array(unnamed).tolist()}, are not in class_weight.")
    return np.array([by_label.get(label, 1.0) for label in classes], np.float64)


def _row_count(wanted: Any, n_rows: int) -> int:
    return int(wanted) if isinstance(wanted, Integral) else math.ceil(wanted * n_rows)


def _targets(
    target: Target, rows: RowSampler, limits: DrawLimits | None, logarithmic: bool
) -> Targets:
    if target.classes:
        return class_targets(target.encoded, tuple(map(len, target.classes)))
    if logarithmic and (target.encoded < 0).any():
        raise ValueError("Some values of y are negative, which Poisson regression does not allow.")
    if logarithmic and not target.encoded.any():
        raise ValueError("The sum of y is not positive, which Poisson regression needs.")
    return value_targets(target.encoded, rows.weights, limits, centred=not logarithmic)


def _monotonic(constraints: Any, schema: Schema, targets: Targets) -> np.ndarray:
    """`monotonic_cst` as int8 (features,)."""
    if constraints is None:
        return np.zeros(len(schema), np.int8)
    if targets.n_outputs > 1:
        raise ValueError("monotonic_cst is not supported with multiple outputs.")
    if targets.n_channels > 2:
        raise ValueError("monotonic_cst is not supported with multiclass classification.")
    if isinstance(constraints, dict):
        by_column, constraints = constraints, [0] * len(schema)
        for mark, direction in by_column.items():
            (index,) = marked_columns([mark], schema.names, len(schema), "monotonic_cst")
            constraints[index] = direction
    directions = np.asarray(constraints)
    if directions.shape != (len(schema),) or not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must hold -1, 0 or 1 for each of the {len(schema)} features of X, "
            f"but it is {constraints!r}."
        )
    for index in np.flatnonzero(directions).tolist():
        if schema.columns[index].categories and not schema.columns[index].ordered:
            label = column_label(schema.names, index)
            raise ValueError(
                f"monotonic_cst constrains column {label}, whose categories have no order."
            )
    return directions.astype(np.int8)
