"""Writing encoded values back into the gaps of a user's table, in that table's own types."""

import datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gputrees.data import frames, records
from gputrees.data.columns import Column, RawColumn
from gputrees.data.levels import as_number, as_text
from gputrees.data.schema import Schema, matching_positions
from gputrees.data.steps import time_zone, to_midnights, to_multiples

_WHOLE_SECONDS = {"date": "datetime64[s]", "duration": "timedelta64[s]"}
_CATEGORICAL = (nw.Categorical, nw.Enum)


def fill_gaps(X: Any, schema: Schema, cells: np.ndarray) -> Any:
    """A copy of a frame, records or a host matrix, whose gaps hold what `cells` stand for."""
    if records.are_records(X):
        return _fill_records(X, schema, cells)
    frame = frames.as_frame(X)
    if frame is None:
        return _fill_matrix(X, schema, cells)
    names, keys = frames.column_names(frame), tuple(map(str, frame.columns))
    if positions := matching_positions(schema, names, keys, "the imputer"):
        frame = frame[:, positions]
    filled = []
    for name, column, encoded in zip(frame.columns, schema.columns, cells.T, strict=True):
        given = frame.get_column(name)
        series = frames.densified(given)
        gaps, values = _fills(frames.read_series(series), column, encoded)
        if len(gaps):
            result = _fill_series(series, column, gaps, values)
            filled.append(result if series is given else _sparse_like(given, result))
    return (frame.with_columns(filled) if filled else frame.clone()).to_native()


def _sparse_like(given: nw.Series[Any], dense: nw.Series[Any]) -> nw.Series[Any]:
    native = dense.to_native()
    sparse_type = type(given.to_native().dtype)
    is_float = native.dtype.kind == "f"
    dtype = given.to_native().dtype if is_float else sparse_type(native.to_numpy().dtype)
    return nw.from_native(native.astype(dtype), series_only=True)


def _fill_records(X: Any, schema: Schema, cells: np.ndarray) -> Any:
    columns = records.read_columns(X, schema.names or schema.keys or schema.labels)
    for (name, given), column, encoded in zip(
        columns.items(), schema.columns, cells.T, strict=True
    ):
        if column.is_empty:
            continue
        gaps, values = _fills(records.read_cells(given, column.kind, name), column, encoded)
        for gap, value in zip(gaps, values.tolist(), strict=True):
            given[gap] = records.write_time(value, column) if column.is_time else value
    return records.with_columns(X, columns)


def _fill_matrix(X: Any, schema: Schema, cells: np.ndarray) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    is_numeric = all(column.kind == "number" for column in schema.columns)
    matrix = np.asarray(X, None if is_numeric else object).copy()
    for given, column, encoded in zip(matrix.T, schema.columns, cells.T, strict=True):
        raw = frames.read_objects(given) if matrix.dtype == object else RawColumn(given)
        gaps, values = _fills(raw, column, encoded)
        if column.has_zone:
            values = np.array([each.replace(tzinfo=datetime.UTC) for each in values.tolist()])
        given[gaps] = values
    return matrix


def _fills(raw: RawColumn, column: Column, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are null or NaN, and their values. A category that is new is no gap."""
    is_gap = np.ones(len(encoded), bool)
    is_gap[slice(None) if raw.present is None else raw.present] = raw.values != raw.values
    gaps = np.flatnonzero(is_gap & ~np.isnan(encoded))
    held = raw.values[raw.values == raw.values]
    return gaps, _like(held, decoded(column, encoded[gaps]), column)


def decoded(column: Column, values: np.ndarray) -> np.ndarray:
    """The reverse of `columns.encode`."""
    if column.categories is not None:
        levels = np.array(column.categories, object if column.kind == "text" else None)
        if levels.tolist() != list(column.categories):  # integers of no one NumPy type
            levels = np.array(column.categories, object)
        values = levels[values.astype(np.int64)]
    elif column.is_flag:
        return values > 0.5
    elif column.zone:
        values = to_midnights(values, time_zone(column.zone))
    elif column.step:
        values = to_multiples(values, column.step)
        is_whole = column.step == 1 and column.is_plain and (abs(values) < 2**53).all()
        values = values.astype(np.int64) if is_whole else values
    if column.kind in _WHOLE_SECONDS:
        whole = np.floor(values)
        rest = np.rint((values - whole) * 1e6).astype("timedelta64[us]")
        return whole.astype(np.int64).astype(_WHOLE_SECONDS[column.kind]) + rest
    if column.origin:
        return np.array([column.origin + round(value) for value in values.tolist()])
    return values


def _like(held: np.ndarray, values: np.ndarray, column: Column) -> np.ndarray:
    """`values` as text, flags, integers, decimals or days, if a column already holds those."""
    types = set(map(type, held)) if held.dtype == object else {held.dtype.type}
    if not len(held):
        return values
    holds_text = any(issubclass(found, str) for found in types)
    if column.kind == "number" and holds_text:
        return np.array(list(map(as_text, values)), object)
    if column.kind == "text" and all(issubclass(found, Real | np.bool_) for found in types):
        numbers = list(map(as_number, values))
        return values if None in numbers else np.array(numbers)
    if types == {Decimal} and values.dtype.kind in "if":
        return np.array([Decimal(value).quantize(held[0]) for value in values.tolist()], object)
    if values.dtype.kind not in "fM" or (column.step == 0 and column.is_plain):
        return values
    if types <= {bool, np.bool_}:
        return values > 0.5
    if all(issubclass(found, Integral) and found is not np.timedelta64 for found in types):
        return np.rint(values).astype(np.int64)
    return values.astype("datetime64[D]").astype(object) if types == {datetime.date} else values


def _fill_series(
    series: nw.Series[Any], column: Column, gaps: np.ndarray, values: np.ndarray
) -> nw.Series[Any]:
    dtype = series.dtype
    if values.dtype.kind == "f" and (dtype.is_integer() or dtype == nw.Boolean):
        values = np.rint(values)
    if len(gaps) == len(series) and not _can_hold(dtype, column):
        series = _with_values(series, values)
        return series.dt.replace_time_zone("UTC") if column.has_zone else series
    if dtype.is_numeric() and any(isinstance(value, str) for value in values):
        # Codes that this batch could hold as numbers need a fill that is none, such as "4A".
        cells = [None if frames.is_missing(cell) else as_text(cell) for cell in series.to_list()]
        text = np.array(cells, object)
        text[gaps] = values
        return _with_values(series, text)
    if isinstance(dtype, nw.Datetime | nw.Duration):  # Arrow's casts refuse to drop a fraction
        values = values.astype(f"{values.dtype.kind}8[{dtype.time_unit}]")
    is_arrow = series.implementation.is_pyarrow() or hasattr(
        series.to_native().dtype, "pyarrow_dtype"
    )
    if is_arrow and dtype in (*_CATEGORICAL, nw.String, nw.Unknown):
        return _fill_arrow(series, gaps, values)
    if series.implementation.is_pandas_like():
        return _fill_pandas(series, gaps, values, in_utc=bool(column.has_zone))

    if isinstance(dtype, nw.Enum):
        dtype = nw.Enum(dict.fromkeys([*dtype.categories, *values]))
        series = series.cast(nw.String).cast(dtype)
    fills = _with_values(series, values)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        fills = fills.dt.replace_time_zone("UTC")
    # Older versions of both libraries cannot scatter decimals, durations or categories.
    rows = np.arange(len(series))
    spread = fills.cast(dtype)[np.searchsorted(gaps[:-1], rows)]
    return series.zip_with(_with_values(series, ~np.isin(rows, gaps)), spread)


def _can_hold(dtype: Any, column: Column) -> bool:
    """The type of a column with no value is often a library's guess, such as float for text."""
    holds_numbers = dtype == nw.Boolean or (dtype.is_numeric() and not column.is_flag)
    suits = {"text": dtype == nw.String, "number": holds_numbers}
    if isinstance(dtype, nw.Datetime) and column.has_zone is not None:
        suits["date"] = column.has_zone == (dtype.time_zone is not None)
    return dtype in _CATEGORICAL or suits.get(column.kind, dtype.is_temporal())


def _with_values(like: nw.Series[Any], values: np.ndarray) -> nw.Series[Any]:
    listed = values.tolist() if values.dtype == object else values
    series = nw.new_series("values", listed, backend=like.implementation)
    return series.alias(like.name)


def _fill_pandas(
    series: nw.Series[Any], gaps: np.ndarray, values: np.ndarray, *, in_utc: bool
) -> nw.Series[Any]:
    pandas, column = nw.get_native_namespace(series), series.to_native().copy()
    fills = pandas.Series(values)
    if isinstance(column.dtype, pandas.CategoricalDtype):
        known = column.cat.categories
        as_read = {str(level): level for level in known}  # intervals, say, were read as text
        fills = fills.map(lambda value: as_read.get(value, value))
        column = column.cat.add_categories(fills[~fills.isin(known)].unique())
    elif isinstance(series.dtype, nw.Datetime):
        fills = fills.dt.tz_localize("UTC").dt.tz_convert(series.dtype.time_zone)
    elif in_utc:  # objects, or a zone that narwhals does not know
        fills = fills.dt.tz_localize("UTC")
    column.iloc[gaps] = fills.astype(column.dtype).array
    return nw.from_native(column, series_only=True)


def _fill_arrow(series: nw.Series[Any], gaps: np.ndarray, values: np.ndarray) -> nw.Series[Any]:
    """The Arrow types that narwhals cannot fill. Any new level of a dictionary goes last."""
    arrow, column, fills = nw.dependencies.get_pyarrow(), series.to_arrow(), values.tolist()
    if series.dtype not in _CATEGORICAL:
        filled = _with_items(column, gaps, fills)
    else:
        levels = dict.fromkeys([*column.dictionary.to_pylist(), *fills])
        code_of = {level: code for code, level in enumerate(levels)}
        filled = arrow.DictionaryArray.from_arrays(
            _with_items(column.indices, gaps, [code_of[value] for value in fills]),
            arrow.array(list(levels), column.type.value_type),
            ordered=column.type.ordered,
        )
    if series.implementation.is_pyarrow():
        return nw.from_native(arrow.chunked_array([filled]), series_only=True).alias(series.name)
    given = series.to_native()
    return nw.from_native(
        type(given)(filled, given.index, given.dtype, given.name), series_only=True
    )


def _with_items(array: Any, places: np.ndarray, items: list[Any]) -> Any:
    """A copy of an Arrow array, with `items` at some places. Its own functions lack some types."""
    listed = np.array(array.to_pylist(), object)
    listed[places] = items
    return nw.dependencies.get_pyarrow().array(listed.tolist(), array.type)
