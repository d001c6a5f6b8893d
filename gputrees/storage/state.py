"""The versioned state that files and pickles share: attributes, with our records spelled out.

No class of ours appears in it but the estimators, so the records are free to change.
"""

from dataclasses import asdict
from typing import Any, get_args

import numpy as np

from gputrees.builder.sampling import RowSampler
from gputrees.data.columns import Column, Kind
from gputrees.data.fixed_point import Weights
from gputrees.data.schema import Schema
from gputrees.data.table import MAX_ROWS
from gputrees.storage.checks import VERSION, check_integers, check_version, expect
from gputrees.storage.trees import narrowed, pack_model, unpack_model, weight_dtype


def pack(attributes: dict[str, Any]) -> dict[str, Any]:
    """An estimator's state. Attributes that are not our records pass through as they are."""
    packers: dict[str, Any] = {"_schema": _pack_schema, "_model": pack_model, "_rows": _pack_rows}
    packed = {name: packers[name](attributes[name]) for name in packers if name in attributes}
    return {"_version": VERSION, **attributes, **packed}


def unpack(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes that `pack` was given."""
    attributes = dict(state)
    check_version(attributes.pop("_version"))
    if "_schema" in state:
        attributes["_schema"] = _unpack_schema(state["_schema"])
    if "_model" in state:
        attributes["_model"] = unpack_model(state["_model"], attributes["_schema"])
    if "_rows" in state:
        attributes["_rows"] = _unpack_rows(state["_rows"])
    return attributes


def _pack_schema(schema: Schema) -> dict[str, Any]:
    return {
        "columns": [None if column.is_plain else asdict(column) for column in schema.columns],
        "names": schema.names,
        "is_float32": schema.is_float32,
    }


def _unpack_schema(packed: dict[str, Any]) -> Schema:
    plain = Column()
    columns = tuple(plain if each is None else _unpack_column(each) for each in packed["columns"])
    names = None if packed["names"] is None else tuple(packed["names"])
    expect(columns, "the schema has no columns")
    expect(
        names is None or (len(names) == len(columns) and all(isinstance(n, str) for n in names)),
        "the schema's names do not match its columns",
    )
    return Schema(columns, names, bool(packed["is_float32"]))


def _unpack_column(packed: dict[str, Any]) -> Column:
    column = Column(**packed)
    expect(column.kind in get_args(Kind), f"a column is of the unknown kind {column.kind!r}")
    expect(type(column.origin) is int and abs(column.origin) < 2**64, "a column's origin is wrong")
    level_type = str if column.kind == "text" else int | float
    if column.categories is not None or column.kind == "text":
        expect(
            isinstance(column.categories, tuple)
            and all(isinstance(level, level_type) for level in column.categories),
            "a column's categories are not of its kind",
        )
    return column


def _pack_rows(rows: RowSampler) -> dict[str, Any]:
    multiples = rows.weights.multiples
    are_equal = multiples.min() == multiples.max()
    return {
        "n_rows": rows.n_rows,
        "multiples": narrowed(multiples[:1] if are_equal else multiples),
        "weight_bits": 8 * multiples.itemsize,
        "unit": float(rows.weights.unit),
        "are_counts": rows.weights.are_counts,
        "n_draws": None if rows.n_draws is None else int(rows.n_draws),
        "replace": bool(rows.replace),
    }


def _unpack_rows(packed: dict[str, Any]) -> RowSampler:
    n_rows, n_draws, replace = packed["n_rows"], packed["n_draws"], bool(packed["replace"])
    expect(type(n_rows) is int and 0 < n_rows <= MAX_ROWS, "n_rows is out of range")
    most_draws = MAX_ROWS if replace else n_rows
    is_count = type(n_draws) is int and 0 < n_draws <= most_draws
    expect(n_draws is None or is_count, "n_draws is out of range")

    dtype = weight_dtype(packed["weight_bits"])
    multiples = check_integers(packed["multiples"], "multiples", (None,), np.iinfo(dtype).max)
    expect(len(multiples) in (1, n_rows), "multiples does not match n_rows")
    total = multiples.sum(dtype=float) * (n_rows // len(multiples))
    expect(0 < total <= np.iinfo(dtype).max, "the total of multiples is out of range")
    multiples = multiples.astype(dtype)
    if len(multiples) < n_rows:
        multiples = np.broadcast_to(multiples, n_rows)  # a view, so `n_rows` allocates nothing
    weights = Weights(multiples, float(packed["unit"]), bool(packed["are_counts"]))
    return RowSampler(weights, n_draws, replace)
