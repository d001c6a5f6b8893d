"""An ONNX graph with an input for each column, which encodes categories itself."""

from typing import Any

import numpy as np

from gputrees.data.columns import Column
from gputrees.exports.common import refuse_splits
from gputrees.exports.onnx_added import added_cells
from gputrees.exports.onnx_graph import DOUBLE, ML_DOMAIN, Graph, onnx
from gputrees.model.forest import MISSING_LEFT, features_of, goes_left, has_flag
from gputrees.model.record import Model

_UNKNOWN = -1


def column_inputs(graph: Graph, model: Model) -> str:
    """Give the graph a vector for each column, and return the float64 matrix that trees test."""
    schema = model.schema.given
    _refuse_empty_text(model)
    if "" in schema.labels:
        raise ValueError("Cannot export to ONNX by columns: an input needs a name, but one is ''.")
    if len(set(schema.labels)) < len(schema):
        raise ValueError("Cannot export to ONNX by columns: this member takes a column twice.")
    vectors = []
    for name, column in zip(schema.labels, schema.columns, strict=True):
        dtype = _input_type(name, column, is_float32=schema.is_float32)
        values = _encoded(graph, graph.input(name, dtype, usage=_usage(column)), column, dtype)
        vectors.append(graph.add("Unsqueeze", graph.add("Cast", values, to=DOUBLE), [1]))
    added = [added_cells(graph, column, vectors) for column in model.schema.added]
    return graph.add("Concat", *vectors, *added, axis=1)


def _encoded(graph: Graph, values: str, column: Column, dtype: np.dtype) -> str:
    """An input of this `dtype` as numbers or category codes, with NaN where it is missing."""
    if column.holds_codes:
        values = graph.add("Floor", _with_gaps(graph, values, column))
    if column.categories:
        if dtype.kind == "f":
            if column.is_float32:
                values = graph.add("Cast", values, to=onnx.TensorProto.FLOAT)
            values = graph.add("Cast", values, to=DOUBLE)
        keys = np.array(column.categories, np.float64 if dtype.kind == "f" else dtype)
        as_floats = np.arange(len(keys), dtype=np.float64)
        tells_new_from_missing = column.keeps_new or column.holds_codes
        if tells_new_from_missing and dtype.kind != "i" and "" not in column.categories:
            keys = np.append(keys, np.array([np.nan if dtype.kind == "f" else ""], keys.dtype))
            as_floats = np.append(as_floats, np.nan)
        codes = graph.add("LabelEncoder", values, domain=ML_DOMAIN, **_lookup(keys))
        # An unknown value is at index −1.
        values = graph.add("Gather", np.append(as_floats, column.new_code), codes)
    elif column.kind == "text":  # it was empty, so no tree looks at it
        values = graph.add("Expand", np.nan, graph.add("Shape", values))
    return values if column.holds_codes else _with_gaps(graph, values, column)


def _with_gaps(graph: Graph, values: str, column: Column) -> str:
    if column.missing_range is None:
        return values
    low, high = column.missing_range
    inside = graph.add("GreaterOrEqual", values, low), graph.add("LessOrEqual", values, high)
    return graph.add("Where", graph.add("And", *inside), np.nan, values)


def _refuse_empty_text(model: Model) -> None:
    """ONNX has no null for text, so "" stands for one, and must take the same branches."""
    forest, levels = model.trees.forest, [each.categories or () for each in model.schema.columns]
    codes = np.array([own.index("") if "" in own else np.nan for own in levels], np.float64)
    is_left = goes_left(forest.splits, codes[features_of(forest.splits)], forest.sets)
    # Text enters an added column only through a lookup, which has a value for each category.
    looks_up = [any("" in levels[each] for each in added.sources) for added in model.schema.added]
    is_looked_up = np.array([False] * len(model.schema.given) + looks_up)
    refuse_splits(
        model,
        (is_left != has_flag(forest.splits, MISSING_LEFT))
        | is_looked_up[features_of(forest.splits)],
        "ONNX by columns",
        "has the category '', which the model tells from a missing value, but which stands for "
        "one in a text input. Replace it by NaN or by a name and fit again, or use "
        "inputs='matrix'.",
    )


def _input_type(name: str, column: Column, *, is_float32: bool) -> np.dtype:
    if column.kind == "text":
        return np.dtype(object)
    levels = column.categories or ()
    if not any(isinstance(level, int) and abs(level) > 2**53 for level in levels):
        return np.dtype(np.float32 if is_float32 else np.float64)
    if not all(isinstance(level, int) and -(2**63) <= level < 2**63 for level in levels):
        raise ValueError(
            f"Cannot export to ONNX by columns: column {name!r} has categories that neither int64 "
            "nor float64 can hold. Convert it to text, and fit again."
        )
    return np.dtype(np.int64)


def _usage(column: Column) -> str:
    """What an input takes, in words."""
    meaning = {"date": "Seconds since 1970, in UTC.", "duration": "Seconds."}.get(column.kind, "")
    missing = "NaN" if column.categories is None else "Any value that is not one of its categories"
    if column.keeps_new or column.holds_codes:
        missing = "Empty text" if column.kind == "text" else "NaN"
    return f"{meaning} {missing} counts as missing.".strip()


def _lookup(keys: np.ndarray) -> dict[str, Any]:
    """The attributes of a `LabelEncoder` that gives each key's position."""
    positions = {"values_int64s": range(len(keys)), "default_int64": _UNKNOWN}
    if keys.dtype == object:
        return {"keys_strings": keys.tolist(), **positions}
    return {"keys_tensor": onnx.numpy_helper.from_array(keys), **positions}
