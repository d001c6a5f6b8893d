"""Our records as plain values and arrays, and back. So the classes are free to change."""

from dataclasses import asdict, fields
from typing import Any, get_args

import numpy as np

from gputrees.arrays import to_host
from gputrees.builder.sampling import RowSampler
from gputrees.builder.training import Lot, Training
from gputrees.checks import check_finite, check_integers, expect
from gputrees.data.added import CALENDAR_PARTS, COUNT, CROSSES, KEY_BASE, TARGET, AddedColumn
from gputrees.data.columns import OTHER_CODE, Column, Kind
from gputrees.data.fixed_point import Weights
from gputrees.data.schema import Schema
from gputrees.data.steps import time_zone
from gputrees.data.table import MAX_ROWS
from gputrees.model.record import ForeignModel, Model, Record
from gputrees.storage.trees import narrowed, pack_trees, unpack_trees, weight_dtype

_SCHEMA_FLAGS = ("is_float32", "absent_is_missing", "is_underscored")


def pack_model(model: Record) -> dict[str, Any]:
    """A `Model`, or a `ForeignModel`, whose estimators only a pickle can hold."""
    packed = _fields_of(model) | {"schema": pack_schema(model.schema)}
    return packed | {"trees": pack_trees(model.trees)} if isinstance(model, Model) else packed


def unpack_model(packed: dict[str, Any]) -> Record:
    """The reverse of `pack_model`."""
    parts: dict[str, Any] = dict(packed, schema=unpack_schema(packed["schema"]))
    if "trees" not in packed:
        return ForeignModel(**parts)
    parts["trees"] = unpack_trees(packed["trees"], parts["schema"])
    return Model(**parts)


def pack_training(training: Training) -> dict[str, Any]:
    """A `Training`."""
    lots = [[lot.members.start, lot.members.stop, _pack_rows(lot.rows)] for lot in training.lots]
    packed = _fields_of(training) | {"lots": lots}
    packed["first_judge"] = packed.pop("first_scored")  # the format's name for it
    return packed


def unpack_training(packed: dict[str, Any]) -> Training:
    """The reverse of `pack_training`."""
    lots = (Lot(range(start, stop), unpack_rows(rows)) for start, stop, rows in packed["lots"])
    parts: dict[str, Any] = dict(packed, lots=tuple(lots))
    parts["first_scored"] = parts.pop("first_judge", 0)
    return Training(**parts)


def pack_schema(schema: Schema) -> dict[str, Any]:
    """A `Schema`."""
    plain, given = Column(), schema.given
    columns = [None if column == plain else asdict(column) for column in given.columns]
    packed = {name: getattr(given, name) for name in ("names", "keys", *_SCHEMA_FLAGS)}
    added = {"added": list(map(_fields_of, schema.added))} if schema.added else {}
    return {"columns": columns, **packed, **added}


def unpack_schema(packed: dict[str, Any]) -> Schema:
    """The reverse of `pack_schema`."""
    plain = Column()
    columns = tuple(plain if each is None else _unpack_column(each) for each in packed["columns"])
    expect(columns, "the schema has no columns")
    names, keys = (_unpack_names(each, len(columns)) for each in (packed["names"], packed["keys"]))
    flags: dict[str, Any] = {name: bool(packed[name]) for name in _SCHEMA_FLAGS if name in packed}
    given = Schema(columns, names, keys=keys, **flags)
    return given.widened([_unpack_added(each, len(columns)) for each in packed.get("added", ())])


def _unpack_added(packed: dict[str, Any], n_columns: int) -> AddedColumn:
    column = AddedColumn(**packed)
    sizes = {**dict.fromkeys(CALENDAR_PARTS, (1,)), **dict.fromkeys(CROSSES, (2,))}
    sizes_allowed = (sizes | dict.fromkeys((COUNT, TARGET), (1, 2))).get(column.operation, ())
    are_columns = all(type(each) is int and 0 <= each < n_columns for each in column.sources)
    is_whole = len(column.sources) in sizes_allowed and isinstance(column.name, str)
    expect(are_columns and is_whole, "an added column is wrong")
    if column.operation in sizes:
        expect(column.keys is None and column.values is None, "an added formula has levels")
        return column
    keys = check_integers(column.keys, "keys", (None,), KEY_BASE**2)
    expect(len(keys) and (keys[:-1] < keys[1:]).all(), "an added column's keys are out of order")
    check_finite(column.values, "values", keys.shape)
    return column


def _unpack_names(names: Any, n_columns: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    are_names = len(names) == n_columns and all(isinstance(name, str) for name in names)
    expect(are_names, "the schema's names do not match its columns")
    return tuple(names)


def _fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _unpack_column(packed: dict[str, Any]) -> Column:
    column = Column(**packed)
    expect(column.kind in get_args(Kind), f"a column is of the unknown kind {column.kind!r}")
    expect(type(column.origin) is int and abs(column.origin) < 2**64, "a column's origin is wrong")
    flags = (column.is_empty, column.is_float32, column.by_target, column.is_flag, column.has_zone)
    are_flags = all(isinstance(flag, bool | None) for flag in (*flags, column.keeps_new))
    expect(are_flags, "a column's flags are wrong")
    has_other_code = (column.categories or ())[:1] == (OTHER_CODE,)
    expect(has_other_code or not column.holds_codes, "a column's codes are wrong")
    ends = column.missing_range
    is_range = isinstance(ends, tuple) and list(map(type, ends)) == [float, float]
    expect(ends is None or is_range, "a column's missing_range is wrong")
    expect(0 <= column.new_share <= 1, "a column's new_share is wrong")
    expect(column.zone is None or time_zone(column.zone), "a column's zone is unknown")
    expect(column.has_many_levels or not column.by_target, "a column has no order by target")
    expect(0 <= (column.step or 0) < np.inf, "a column's step is wrong")
    level_type = str if column.kind == "text" else int | float
    if column.categories is not None or column.kind == "text":
        expect(
            isinstance(column.categories, tuple)
            and all(isinstance(level, level_type) for level in column.categories),
            "a column's categories are not of its kind",
        )
    return column


def _pack_rows(rows: RowSampler) -> dict[str, Any]:
    weights = rows.weights
    multiples = np.ones(1, np.int32) if weights.multiples is None else to_host(weights.multiples)
    return {
        "n_rows": rows.n_rows,
        "multiples": narrowed(multiples[:1] if multiples.min() == multiples.max() else multiples),
        "weight_bits": 8 * multiples.itemsize,
        "unit": float(weights.unit),
        "are_counts": weights.are_counts,
        "n_draws": None if rows.n_draws is None else int(rows.n_draws),
        "replace": bool(rows.replace),
    }


def unpack_rows(packed: dict[str, Any]) -> RowSampler:
    """A `RowSampler`."""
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
    weights = Weights(n_rows, multiples, float(packed["unit"]), bool(packed["are_counts"]))
    return RowSampler(weights, n_draws, replace)
