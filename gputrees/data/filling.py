"""Writing encoded values back into the gaps of a user's table, in that table's own types."""

import datetime
from decimal import Decimal
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np

from gputrees.data import frames
from gputrees.data.columns import Column, RawColumn
from gputrees.data.schema import Schema

_WHOLE_SECONDS = {"date": "datetime64[s]", "duration": "timedelta64[s]"}
_CATEGORICAL = (nw.Categorical, nw.Enum)


def fill_gaps(X: Any, schema: Schema, cells: np.ndarray) -> Any:
    """A copy of a frame or a host matrix, whose gaps hold what the encoded `cells` stand for."""
    frame = frames.as_frame(X)
    if frame is None:
        return _fill_matrix(X, schema, cells)
    if schema.names is not None and (names := frames.column_names(frame)):
        frame = frame[:, [names.index(name) for name in schema.names]]
    filled = []
    for series, column, encoded in zip(frame.iter_columns(), schema.columns, cells.T, strict=True):
        gaps, values = _fills(frames.read_series(series), column, encoded)
        if len(gaps):
            filled.append(_fill_series(series, column, gaps, values))
    return (frame.with_columns(filled) if filled else frame.clone()).to_native()


def _fill_matrix(X: Any, schema: Schema, cells: np.ndarray) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    is_numeric = all(column.kind == "number" for column in schema.columns)
    matrix = np.asarray(X, None if is_numeric else object).copy()
    for given, column, encoded in zip(matrix.T, schema.columns, cells.T, strict=True):
        raw = frames.read_objects(given) if matrix.dtype == object else RawColumn(given)
        gaps, values = _fills(raw, column, encoded)
        given[gaps] = values
    return matrix


def _fills(raw: RawColumn, column: Column, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are null or NaN, and their values. A category that is new is no gap."""
    is_gap = np.ones(len(encoded), bool)
    is_gap[slice(None) if raw.present is None else raw.present] = raw.values != raw.values
    gaps = np.flatnonzero(is_gap & ~np.isnan(encoded))
    return gaps, _like(raw.values, _decoded(column, encoded[gaps]))


def _decoded(column: Column, values: np.ndarray) -> np.ndarray:
    """The reverse of `columns.encode`."""
    if column.categories is not None:
        levels = np.array(column.categories, object if column.kind == "text" else None)
        values = levels[values.astype(np.int64)]
    if column.kind in _WHOLE_SECONDS:
        whole = np.floor(values)
        rest = np.rint((values - whole) * 1e6).astype("timedelta64[us]")
        return whole.astype(np.int64).astype(_WHOLE_SECONDS[column.kind]) + rest
    if column.origin:
        return np.array([column.origin + round(value) for value in values.tolist()])
    return values


def _like(held: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values` as flags, integers, decimals or days, if that is what a column already holds."""
    types = set(map(type, held)) if held.dtype == object else {held.dtype.type}
    if not len(held) or values.dtype.kind not in "fM":
        return values
    if types <= {bool, np.bool_}:
        return values > 0.5
    if all(issubclass(found, Integral) and found is not np.timedelta64 for found in types):
        return np.rint(values).astype(np.int64)
    if types == {Decimal}:
        return np.array([Decimal(value).quantize(held[0]) for value in values.tolist()], object)
    return values.astype("datetime64[D]").astype(object) if types == {datetime.date} else values


def _fill_series(
    series: nw.Series[Any], column: Column, gaps: np.ndarray, values: np.ndarray
) -> nw.Series[Any]:
    dtype = series.dtype
    if values.dtype.kind == "f" and (dtype.is_integer() or dtype == nw.Boolean):
        values = np.rint(values)
    if len(gaps) == len(series) and not _can_hold(dtype, column):
        return _with_values(series, values)
    if isinstance(dtype, nw.Datetime | nw.Duration):  # Arrow's casts refuse to drop a fraction
        values = values.astype(f"{values.dtype.kind}8[{dtype.time_unit}]")
    is_arrow = series.implementation.is_pyarrow() or hasattr(
        series.to_native().dtype, "pyarrow_dtype"
    )
    if is_arrow and dtype in (*_CATEGORICAL, nw.String, nw.Unknown):
        return _fill_arrow(series, gaps, values)
    if series.implementation.is_pandas_like():
        return _fill_pandas(series, gaps, values)

    if isinstance(dtype, nw.Enum):
        dtype = nw.Enum(dict.fromkeys([*dtype.categories, *values]))
        series = series.cast(nw.String).cast(dtype)
    fills = _with_values(series, values)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        fills = fills.dt.replace_time_zone("UTC")
    return series.scatter(gaps.tolist(), fills.cast(dtype))


def _can_hold(dtype: Any, column: Column) -> bool:
    """The type of a column with no value is often a library's guess, such as float for text."""
    suits = {"text": dtype == nw.String, "number": dtype.is_numeric() or dtype == nw.Boolean}
    return dtype in _CATEGORICAL or suits.get(column.kind, dtype.is_temporal())


def _with_values(like: nw.Series[Any], values: np.ndarray) -> nw.Series[Any]:
    listed = values.tolist() if values.dtype == object else values
    return nw.new_series(like.name, listed, backend=like.implementation)


def _fill_pandas(series: nw.Series[Any], gaps: np.ndarray, values: np.ndarray) -> nw.Series[Any]:
    pandas, column = nw.get_native_namespace(series), series.to_native().copy()
    fills = pandas.Series(values)
    if isinstance(column.dtype, pandas.CategoricalDtype):
        known = column.cat.categories
        as_read = {str(level): level for level in known}  # intervals, say, were read as text
        fills = fills.map(lambda value: as_read.get(value, value))
        column = column.cat.add_categories(fills[~fills.isin(known)].unique())
    elif isinstance(series.dtype, nw.Datetime):
        fills = fills.dt.tz_localize("UTC").dt.tz_convert(series.dtype.time_zone)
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
