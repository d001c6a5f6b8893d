"""What the exports share. Each takes a matrix of numbers and category codes."""

from datetime import datetime, timedelta
from typing import Any

import numpy as np

from gputrees.data.columns import Kind
from gputrees.data.schema import Schema, column_label
from gputrees.model.forest import (
    CATEGORICAL,
    MISSING_LEFT,
    Forest,
    categories_of,
    features_of,
    has_flag,
    has_set,
    sets_of,
)
from gputrees.model.record import Model

_EPOCH = datetime(1970, 1, 1)


def category_codes(schema: Schema) -> dict[str | int, dict[Any, int]]:
    """For each categorical column, by name or else by index: each category's code."""
    return {
        index if schema.names is None else schema.names[index]: {
            _category(level, column.kind): code for code, level in enumerate(column.categories)
        }
        for index, column in enumerate(schema.columns)
        if column.categories is not None
    }


def _category(level: Any, kind: Kind) -> Any:
    """A category as the user knows it. The schema holds dates and durations as seconds."""
    if kind == "date":
        return _EPOCH + timedelta(seconds=level)
    return timedelta(seconds=level) if kind == "duration" else level


def refuse_splits(model: Model, is_refused: np.ndarray, target: str, reason: str) -> None:
    """Raise an error that names the column of the first split that `is_refused`."""
    if is_refused.any():
        feature = features_of(model.trees.forest.splits)[is_refused.argmax()]
        label = column_label(model.schema.names, int(feature))
        raise ValueError(f"Cannot export to {target}: column {label} {reason}")


def refuse_large_integers(model: Model, target: str) -> None:
    """Refuse a split between integers that a matrix of floats cannot tell apart."""
    has_origin = np.array([column.origin != 0 for column in model.schema.columns])
    refuse_splits(
        model,
        has_origin[features_of(model.trees.forest.splits)],
        target,
        "holds integers beyond 2**53, which a float input cannot tell apart. Subtract an "
        "offset from it, and fit again.",
    )


def listed_codes(forest: Forest) -> dict[int, np.ndarray]:
    """The codes that each subset split sends one way, by its number and in order."""
    masked = np.flatnonzero(has_flag(forest.splits, CATEGORICAL))
    octets = categories_of(forest.splits)[masked].astype("<u8").view(np.uint8).reshape(-1, 8)
    bits = np.unpackbits(octets, axis=1, bitorder="little")
    of_masks = dict(zip(masked.tolist(), map(np.flatnonzero, bits), strict=True))
    return dict(sorted((of_masks | sets_of(forest)).items()))


def lists_right(splits: np.ndarray) -> np.ndarray:
    """Which splits send their `listed_codes` right. The others send them left."""
    return has_set(splits) & has_flag(splits, MISSING_LEFT)
