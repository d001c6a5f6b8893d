"""`monotonic_cst` and `interaction_cst`, as arrays with a row for each feature."""

from numbers import Integral
from typing import Any

import numpy as np

from gputrees.builder.dataset import Dataset
from gputrees.data.schema import Schema, column_label, marked_columns


def monotonic_directions(constraints: Any, dataset: Dataset) -> np.ndarray:
    """`monotonic_cst` as int8 (features,)."""
    schema = dataset.schema
    if constraints is None:
        return np.zeros(len(schema), np.int8)
    if dataset.n_outputs > 1:
        raise ValueError(
            "Monotonicity constraints are not supported with multiple outputs; remove "
            "monotonic_cst."
        )
    if dataset.n_classes > 2:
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


def interaction_sets(constraints: Any, schema: Schema) -> np.ndarray:
    """`interaction_cst` as `BoosterParams.interactions`. Features in no set make one more."""
    n_features = len(schema)
    if constraints is None or _is_pairwise(constraints):
        return np.zeros((n_features, 0), np.uint64)
    if isinstance(constraints, str):
        constraints = zip(range(n_features))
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


def paired_columns(constraints: Any, schema: Schema) -> np.ndarray:
    """`BoosterParams.paired_columns`, which stands in for a set for every pair of columns."""
    return np.arange(len(schema) * _is_pairwise(constraints), dtype=np.int32)


def _is_pairwise(constraints: Any) -> bool:
    return isinstance(constraints, str) and constraints == "pairwise"


def _group(features: Any) -> Any:
    if isinstance(features, str):
        raise TypeError  # or its letters would be read as names
    return features
