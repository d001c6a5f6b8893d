"""Learning the schema of a table from its partitions, exactly as from the whole."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gputrees.arrays import to_host
from gputrees.data.columns import RawColumn, describe
from gputrees.data.schema import Schema, column_label, marked_columns
from gputrees.data.table import Source, check_row_count, describe_columns

_PILE = 4  # later sketches wait until they are this many times the size of the first


@dataclass(frozen=True)
class Sketch:
    """What a partition adds to the schema: of each column, its categories or its extremes."""

    n_rows: int
    columns: list[RawColumn] = field(default_factory=list)
    outline: Schema = field(default_factory=lambda: Schema((), None, is_float32=False))


def sketch(part: Any, categorical_features: Any) -> Sketch:
    """The few values of a partition from which `describe` learns as much as from all of them."""
    if not part.shape[0]:
        return Sketch(0)
    source = Source(part, to_host, keep_objects=categorical_features is not None)
    n_rows, n_columns = source.shape
    columns = map(source.column, range(n_columns))
    return _sketch_of(n_rows, columns, source.outline, categorical_features)


def learn_schema(sketches: list[Sketch], categorical_features: Any) -> Schema:
    """The schema of the partitions' rows together."""
    whole = _together(sketches)
    names, n_columns = whole.outline.names, len(whole.outline)
    marked = marked_columns(categorical_features, names, n_columns, "categorical_features")
    return describe_columns(dict(enumerate(whole.columns)), marked, whole.outline)


def compacted(sketches: list[Sketch], categorical_features: Any) -> list[Sketch]:
    """The same, as one sketch whenever the later ones outweigh the first, so that none pile up."""
    first, *later = (sum(len(raw.values) + 1 for raw in each.columns) for each in sketches)
    if sum(later) <= _PILE * first:
        return sketches
    whole = _together(sketches)
    return [_sketch_of(whole.n_rows, whole.columns, whole.outline, categorical_features)]


def _sketch_of(
    n_rows: int, columns: Iterable[RawColumn], outline: Schema, categorical_features: Any
) -> Sketch:
    marked = marked_columns(
        categorical_features, outline.names, len(outline), "categorical_features"
    )
    condensed = [
        _condensed(raw, column_label(outline.names, index), index in marked)
        for index, raw in enumerate(columns)
    ]
    return Sketch(n_rows, condensed, outline)


def _together(sketches: list[Sketch]) -> Sketch:
    n_rows = sum(each.n_rows for each in sketches)
    check_row_count(n_rows)
    outline = sketches[0].outline
    names, n_columns = outline.names, len(outline)
    if any((each.outline.names, len(each.outline)) != (names, n_columns) for each in sketches):
        raise ValueError("The partitions of X do not all have the same columns.")
    columns = [
        _joined([each.columns[index] for each in sketches], column_label(names, index))
        for index in range(n_columns)
    ]
    is_float32 = all(each.outline.is_float32 for each in sketches)
    return Sketch(n_rows, columns, replace(outline, is_float32=is_float32))


def _condensed(raw: RawColumn, label: str, is_marked: bool) -> RawColumn:
    column = describe(raw, label, marked_categorical=is_marked)
    values = raw.values[raw.values == raw.values]
    n_values = raw.n_condensed or len(values)
    if column.categories is None:
        has_integers = column.kind == "number" and values.dtype.kind in "iuO" and len(values)
        values = values[[values.argmin(), values.argmax()]] if has_integers else values[:1].copy()
    elif values.dtype.kind == "O":
        counts = Counter(values)
        values = _twice_at_most(np.fromiter(counts, object), np.fromiter(counts.values(), int))
    else:
        values = _twice_at_most(*np.unique(values, return_counts=True))
    return replace(raw, values=values, present=None, n_condensed=n_values)


def _twice_at_most(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Enough copies to tell which categories are in just one cell."""
    return distinct.repeat(np.minimum(counts, 2))


def _joined(parts: list[RawColumn], label: str) -> RawColumn:
    if len({None if part.order is None else tuple(part.order) for part in parts}) > 1:
        raise ValueError(
            f"Column {label} is an ordered categorical whose categories differ between "
            "partitions. Give them all one dtype with `astype`."
        )
    # A partition with no values says nothing of their type.
    filled = [part for part in parts if len(part.values)] or parts[:1]
    if len({part.zone is None for part in filled if part.values.dtype.kind == "M"}) > 1:
        raise ValueError(f"Column {label} has a time zone in some partitions, but not in all.")
    values = [part.values for part in filled]
    if len({each.dtype.kind for each in values}) > 1:  # a common type might merge large integers
        values = [np.fromiter(each, object, len(each)) for each in values]
    return replace(
        filled[0],
        values=np.concatenate(values),
        is_categorical=any(part.is_categorical for part in parts),
        n_condensed=sum(part.n_values for part in parts),
    )
