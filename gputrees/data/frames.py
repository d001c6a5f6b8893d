"""Reading the columns of pandas, Polars and Arrow frames, and of arrays of objects."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from gputrees.arrays import spans
from gputrees.data.columns import RawColumn

_BLOCK_CELLS = 2**22
_NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?bhilqBHILQefd")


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
    """The names as text, or None if none of them is text or has several levels."""
    names = frame.columns
    is_named = any(isinstance(name, str | tuple) for name in names)
    texts = tuple(map(name_as_text, names))
    if is_named and len(set(texts)) < len(texts):
        ((twice, _),) = Counter(texts).most_common(1)
        raise ValueError(f"X has two columns whose names both read {twice!r}. Rename one.")
    return texts if is_named else None


def name_as_text(name: Any) -> str:
    """A column's name, spelled alike whether it holds NumPy's scalars or Python's."""
    if isinstance(name, tuple):
        return str(tuple(each.item() if isinstance(each, np.generic) else each for each in name))
    return str(name)


class NumberGroup(NamedTuple):
    """Columns of plain numbers that share a type. They are read together, as each call is slow."""

    #: Their numbers in the table that is being made, and their positions in the frame.
    features: list[int]
    positions: list[int]
    #: A type that holds their values, and NaN if they can have nulls.
    dtype: np.dtype


def group_numbers(frame: nw.DataFrame[Any], positions: dict[int, int]) -> list[NumberGroup]:
    """Those that hold plain numbers, of the columns at each feature's position."""
    native = frame.to_native()
    types = list(native.schema.types if frame.implementation.is_pyarrow() else native.dtypes)
    by_type: dict[Any, list[int]] = {}
    for feature, position in positions.items():
        by_type.setdefault(types[position], []).append(feature)
    groups = []
    for native_type, features in by_type.items():
        if float_type := _float_type(str(native_type)):
            dtype = native_type if isinstance(native_type, np.dtype) else np.dtype(float_type)
            for some in spans(len(features), _BLOCK_CELLS // len(frame)):
                chosen = features[some]
                groups.append(NumberGroup(chosen, [positions[each] for each in chosen], dtype))
    return groups


def read_numbers(frame: nw.DataFrame[Any], group: NumberGroup) -> np.ndarray:
    """(rows, columns): a group's values, with NaN for a null."""
    if not frame.implementation.is_pandas():
        return frame[:, group.positions].to_numpy().astype(group.dtype, copy=False)
    part = frame.to_native().take(group.positions, axis=1)
    if isinstance(part.dtypes.iloc[0], np.dtype):
        return part.to_numpy()
    return part.to_numpy(group.dtype, na_value=np.nan)


def read_short(frame: nw.DataFrame[Any], positions: Sequence[int]) -> list[Sequence[Any]]:
    """The cells of the column at each position as objects, in one call; or no columns at all."""
    native, is_whole = frame.to_native(), list(positions) == list(range(frame.shape[1]))
    if not frame.implementation.is_pandas():
        return list(zip(*(frame if is_whole else frame[:, list(positions)]).rows(), strict=True))
    try:
        # pandas' public ways to a row either cast its cells, or take five times as long.
        if len(native) == 1 and hasattr(native, "_iter_column_arrays"):
            row = list(map(_first_cell, native._iter_column_arrays()))
            return [(row[position],) for position in positions]
        return (native if is_whole else native.take(positions, 1)).to_numpy(object).T.tolist()
    except NotImplementedError:  # Arrow's string views, which `read_series` can read
        return []


def _first_cell(array: Any) -> Any:
    """As a Python object. pandas' own arrays check an index for longer than they take to read."""
    if hasattr(array, "_mask"):  # nullable numbers
        return None if array._mask.item(0) else array._data.item(0)
    position = 0
    if hasattr(array, "_codes"):  # a categorical
        array, position = array.dtype.categories.array, array._codes.item(0)
        if position < 0:
            return None
    if type(array).__name__ == "ArrowStringArray":
        return array.__arrow_array__()[position].as_py()
    cell = array[position]
    return cell.item() if type(cell) in _NUMPY_NUMBERS else cell


def is_float32(frame: nw.DataFrame[Any]) -> bool:
    """Whether every column is."""
    return all(dtype == nw.Float32 for dtype in frame.schema.dtypes())


def _float_type(name: str) -> type | None:
    """The float that suits a library's type of this name, or None if that is no plain number."""
    name = name.lower().removesuffix("[pyarrow]")
    if name in ("bool", "boolean", "int8", "uint8", "int16", "uint16", "float32", "float"):
        return np.float32
    is_wide = name in ("int32", "uint32", "int64", "uint64", "float64", "double")
    return np.float64 if is_wide else None


def densified(series: nw.Series[Any]) -> nw.Series[Any]:
    """A sparse pandas column as an ordinary one; any other as it is."""
    native = series.to_native()
    is_sparse = series.implementation.is_pandas() and hasattr(native.dtype, "fill_value")
    return nw.from_native(native.sparse.to_dense(), series_only=True) if is_sparse else series


def read_series(series: nw.Series[Any]) -> RawColumn:
    """A frame's column, without whatever its library counts as null."""
    series = densified(series)
    dtype = getattr(series.to_native(), "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return RawColumn(np.asarray(series.to_native()))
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
    elif series.dtype in (nw.Int128, nw.UInt128, nw.Decimal):  # NumPy has no such types
        values = np.array(series.to_list(), object)
    else:
        values = series.to_numpy()
    zone = series.dtype.time_zone if isinstance(series.dtype, nw.Datetime) else None
    return RawColumn(values, present, is_categorical, order, zone)


def read_objects(values: np.ndarray | list[Any]) -> RawColumn:
    """A list, or a column of an array of objects or text, in which None and NaN are missing."""
    if isinstance(values, list) or values.dtype.kind == "T":
        values = np.fromiter(values, object, len(values))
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
