"""An ONNX graph with an input for each column, which encodes categories itself."""

import copy
from typing import Any

import numpy as np

from gputrees.data.columns import Column
from gputrees.exports.common import refuse_splits
from gputrees.exports.onnx_added import Cells, added_cells
from gputrees.model.forest import MISSING_LEFT, features_of, goes_left, has_flag
from gputrees.model.record import Model
from gputrees.optional import require

onnx = require("onnx", extra="onnx")

_MATRIX = "X"
_UNKNOWN = -1


def with_column_inputs(exported: Any, model: Model) -> Any:
    """Change a model whose input is a matrix, so that it takes a vector for each column."""
    schema = model.schema.given
    _refuse_empty_text(model)
    if "" in schema.labels:
        raise ValueError("Cannot export to ONNX by columns: an input needs a name, but one is ''.")
    if len(set(schema.labels)) < len(schema):
        raise ValueError("Cannot export to ONNX by columns: this member takes a column twice.")
    graph, taken = exported.graph, set(schema.labels)
    matrix, *offset = graph.input
    element, inputs = matrix.type.tensor_type.elem_type, []
    nodes: list[Any] = []
    (rows, _) = (axis.dim_param for axis in matrix.type.tensor_type.shape.dim)
    _rename(graph, taken)

    def add(operator: str, *given: str, **attributes: Any) -> str:
        result = _free(f"column_step_{len(nodes)}", taken)
        nodes.append(onnx.helper.make_node(operator, given, [result], **attributes))
        return result

    def constant(value: Any) -> str:
        return add("Constant", value=onnx.numpy_helper.from_array(np.asarray(value)))

    def with_gaps(values: str, column: Column) -> str:
        if column.missing_range is None:
            return values
        low, high = map(constant, column.missing_range)
        is_gap = add("And", add("GreaterOrEqual", values, low), add("LessOrEqual", values, high))
        return add("Where", is_gap, constant(np.nan), values)

    second_axis, vectors = constant([1]), []
    for name, column in zip(schema.labels, schema.columns, strict=True):
        dtype = _input_type(name, column, is_float32=schema.is_float32)
        declared = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        inputs.append(onnx.helper.make_tensor_value_info(name, declared, [rows], _usage(column)))
        values = add("Floor", with_gaps(name, column)) if column.holds_codes else name
        if column.categories:
            if dtype.kind == "f":
                rounded = onnx.TensorProto.FLOAT if column.is_float32 else declared
                values = add("Cast", add("Cast", values, to=rounded), to=onnx.TensorProto.DOUBLE)
            keys = np.array(column.categories, np.float64 if dtype.kind == "f" else dtype)
            as_floats = np.arange(len(keys), dtype=np.float64)
            tells_new_from_missing = column.keeps_new or column.holds_codes
            if tells_new_from_missing and dtype.kind != "i" and "" not in column.categories:
                keys = np.append(keys, np.array([np.nan if dtype.kind == "f" else ""], keys.dtype))
                as_floats = np.append(as_floats, np.nan)
            codes = add("LabelEncoder", values, domain="ai.onnx.ml", **_lookup(keys))
            # An unknown value is at index −1.
            values = add("Gather", constant(np.append(as_floats, column.new_code)), codes)
        elif column.kind == "text":  # it was empty, so no tree looks at it
            values = add("Expand", constant(np.nan), add("Shape", values))
        if not column.holds_codes:
            values = with_gaps(values, column)
        vectors.append(add("Unsqueeze", add("Cast", values, to=element), second_axis))
    given = [Cells(vector, add, constant) for vector in vectors]
    vectors += [added_cells(column, given) for column in model.schema.added]
    nodes.append(onnx.helper.make_node("Concat", vectors, [_free(_MATRIX, taken)], axis=1))

    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    inputs += [copy.deepcopy(each) for each in offset]
    del graph.input[:]
    graph.input.extend(inputs)
    return exported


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


def _free(name: str, taken: set[str]) -> str:
    """`name`, with as many underscores after it as set it apart from the columns."""
    while name in taken:
        name += "_"
    return name


def _rename(graph: Any, taken: set[str]) -> None:
    """Rename whatever in a graph has the name of a column, such as "value" or "labels"."""
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = _free(value.name, taken)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [_free(name, taken) for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, taken)
