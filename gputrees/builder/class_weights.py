"""What `class_weight` means for the rows of one data set."""

from typing import Any

import numpy as np

from gputrees.arrays import Array, beside, to_host
from gputrees.builder.dataset import Dataset
from gputrees.data.labels import Target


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
        totals = _class_totals(codes, balanced_by) if weights == "balanced" else None
        factors = factors * beside(_class_weights(weights, classes, totals), codes)[codes]
    return factors


def weigh_classes(dataset: Dataset, class_weight: Any) -> None:
    """Multiply the weights of a booster's rows, and of its eval sets, by their classes'."""
    if class_weight is None:
        return
    if dataset.n_outputs > 1:
        raise ValueError("class_weight needs a y of one column. Weigh rows by sample_weight.")
    factors = _class_weights(class_weight, dataset.classes[0], dataset.class_sizes())
    for rows in (dataset, *dataset.eval_sets.values()):
        rows.weigh_classes(factors)


def combined_weights(target: Target, factors: Array | None) -> Array | None:
    """The sample weights times the class weights, or None if there are neither."""
    if factors is None:
        return target.sample_weight
    weights = factors if target.sample_weight is None else factors * target.sample_weight
    if not weights.any():
        raise ValueError("class_weight and sample_weight leave no row with a non-zero weight.")
    return weights


def _class_weights(weights: Any, classes: np.ndarray, totals: np.ndarray | None) -> np.ndarray:
    """Each class's weight, from a dict by label or, for "balanced", from the classes' `totals`."""
    if weights == "balanced" and totals is not None:
        of_class = totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
    else:
        of_class = _named_weights(weights or {}, classes)
    if not (np.isfinite(of_class).all() and of_class.min() >= 0):
        raise ValueError("class_weight must hold finite, non-negative numbers.")
    return of_class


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
