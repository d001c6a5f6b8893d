"""Reading the columns of pandas, Polars and Arrow frames, and of arrays of objects."""

from typing import Any

import narwhals as nw
import numpy as np

from gputrees.data.columns import RawColumn


def as_frame(data: object) -> nw.DataFrame[Any] | None:
    """`data` wrapped by narwhals, or None if it is not a frame."""
    if isinstance(data, np.ndarray):
        return None
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None and isinstance(data, arrow.RecordBatch):
        data = arrow.table(data)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame; collect or compute it first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def column_names(frame: nw.DataFrame[Any]) -> tuple[str, ...] | None:
    """The names as text, or None if none of them is: such columns go by position."""
    is_named = any(isinstance(name, str) for name in frame.columns)
    return tuple(map(str, frame.columns)) if is_named else None


def read_series(series: nw.Series[Any]) -> RawColumn:
    """A frame's column, without whatever its library counts as null."""
    is_categorical, order = series.dtype in (nw.Categorical, nw.Enum), None
    if _arrow_type(series).startswith(("dictionary", "string_view")):
        series, order = _plain_arrow(series.to_arrow())
    elif isinstance(series.dtype, nw.Enum):
        order = np.fromiter(series.dtype.categories, object)
    is_null = series.is_null().to_numpy()
    present = ~is_null if is_null.any() else None
    if present is not None:
        series = series.drop_nulls()
    if not len(series):
        values = np.empty(0, _empty_dtype(series))
    elif series.dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        values = np.array(series.to_list(), object)
    else:
        values = series.to_numpy()
    return RawColumn(values, present, is_categorical, order)


def read_objects(values: np.ndarray) -> RawColumn:
    """A column of an array of objects or text, in which None and NaN are missing."""
    present = np.array([not is_missing(value) for value in values], bool)
    return RawColumn(values[present], present)


def is_missing(value: object) -> bool:
    """Whether an object is None, NaN, NaT or pandas' NA: all but the first differ from itself."""
    equals_itself = value == value
    return (
        value is None
        or equals_itself is False
        or equals_itself is np.False_
        or (equals_itself is value and not isinstance(value, bool | np.bool_))
    )


def _arrow_type(series: nw.Series[Any]) -> str:
    """The name of the type of an Arrow column, in a table or in pandas; otherwise empty."""
    native = series.to_native()
    if series.implementation.is_pyarrow():
        return str(native.type)
    return str(getattr(native.dtype, "pyarrow_dtype", ""))


def _plain_arrow(array: Any) -> tuple[nw.Series[Any], np.ndarray | None]:
    """Arrow's dictionaries and string views as plain values, and any declared order of them."""
    values, order = getattr(array, "dictionary", array), None
    if str(values.type) == "string_view":
        values = values.cast("large_string")
    if hasattr(array, "dictionary"):
        order = values.drop_null().to_numpy(zero_copy_only=False) if array.type.ordered else None
        values = values.take(array.indices)
    chunked = nw.dependencies.get_pyarrow().chunked_array([values])
    return nw.from_native(chunked, series_only=True), order


def _empty_dtype(series: nw.Series[Any]) -> str:
    """The type of a column with no values, which the libraries do not agree on."""
    if series.dtype.is_temporal():
        return "timedelta64[s]" if series.dtype == nw.Duration else "datetime64[s]"
    return "float32" if series.dtype.is_numeric() or series.dtype == nw.Boolean else "object"
