"""Reading the columns of pandas, Polars and Arrow frames, and of arrays of objects."""

from typing import Any

import narwhals as nw
import numpy as np

from gputrees.data.columns import RawColumn


def as_frame(data: object) -> nw.DataFrame[Any] | None:
    """`data` wrapped by narwhals, or None if it is not a frame."""
    if isinstance(data, np.ndarray):
        return None
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame; collect or compute it first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def read_series(series: nw.Series[Any]) -> RawColumn:
    """A frame's column, without whatever its library counts as null."""
    is_null = series.is_null().to_numpy()
    present = ~is_null if is_null.any() else None
    is_categorical = series.dtype in (nw.Categorical, nw.Enum)
    order = None
    if is_categorical and nw.is_ordered_categorical(series):
        order = _declared_order(series)
    if present is not None:
        series = series.drop_nulls()
    values = series.to_numpy() if len(series) else np.empty(0, _empty_dtype(series))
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


def _declared_order(series: nw.Series[Any]) -> np.ndarray:
    if isinstance(series.dtype, nw.Enum):
        return np.fromiter(series.dtype.categories, object)
    return series.cat.get_categories().to_numpy()


def _empty_dtype(series: nw.Series[Any]) -> str:
    """The type of a column with no values, which the libraries do not agree on."""
    if series.dtype.is_temporal():
        return "timedelta64[s]" if series.dtype == nw.Duration else "datetime64[s]"
    return "float32" if series.dtype.is_numeric() or series.dtype == nw.Boolean else "object"
