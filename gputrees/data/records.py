"""Tables as JSON gives them: a dict for one row, a list of such dicts, or a dict of columns."""

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gputrees.data.cells import encode_cells
from gputrees.data.columns import Column, RawColumn, Unseen, encode
from gputrees.data.frames import read_objects
from gputrees.data.schema import Schema
from gputrees.data.unseen import warn_of_unseen

_SCALARS = frozenset({float, int, bool, str, type(None)})
_PART = r"(?:(?P<{}>-?[0-9]+(?:\.[0-9]+)?){})?"
#: ISO 8601, without years and months, which have no fixed length. pandas signs the days.
_DURATION = re.compile(
    "-?P(?=.*[0-9])"
    + _PART.format("weeks", "W")
    + _PART.format("days", "D")
    + f"(?:T{_PART.format('hours', 'H')}{_PART.format('minutes', 'M')}"
    + f"{_PART.format('seconds', 'S')})?"
)


def are_records(X: Any) -> bool:
    """Whether `X` is a dict, or a list of them. One of SciPy's sparse formats is a dict too."""
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    return isinstance(X, Mapping) and not sparse.issparse(X)


def as_objects(X: Any) -> tuple[tuple[str, ...], np.ndarray]:
    """Every key, and a matrix of the cells."""
    columns = read_columns(X, None)
    cells = [np.fromiter(each, object, len(each)) for each in columns.values()]
    return tuple(columns), np.column_stack(cells) if cells else np.empty((0, 0))


def encode_records(X: Any, schema: Schema) -> np.ndarray:
    """float64 (rows, features): the records as a fit's table was encoded. Dates may be text."""
    names = schema.names or schema.keys or schema.labels
    columns = read_columns(X, names)
    if not columns[names[0]]:
        raise ValueError("X is empty: its columns have no rows.")
    encoded, unseen = [], list[Unseen]()
    for name, column in zip(names, schema.columns, strict=True):
        cells = columns[name]
        if column.is_time and not column.is_empty:
            cells = _read_times(cells, column.kind, repr(name))
        numbers = encode_cells(cells, column)
        if numbers is None:
            numbers = encode(read_objects(cells), column, repr(name), np.asarray, unseen)
        encoded.append(numbers)
    warn_of_unseen(unseen)
    return np.array(encoded, np.float64).T


def read_columns(X: Any, names: Sequence[str] | None) -> dict[str, list[Any]]:
    """The cells under each of `names`, or under every key. Keys are compared as text."""
    is_list = not isinstance(X, Mapping)
    rows = [_by_text(row, number) for number, row in enumerate(X if is_list else [X])]
    names = names or list(dict.fromkeys(name for row in rows for name in row))
    try:
        columns = {name: [row[name] for row in rows] for name in names}
    except KeyError:
        number = next(number for number, row in enumerate(rows) if set(names) - set(row))
        absent = [name for name in names if name not in rows[number]]
        raise ValueError(
            f"{f'Row {number} of X' if is_list else 'X'} lacks the keys {absent}. "
            "Use None for a value that is missing."
        ) from None
    others = (cell for (cell,) in columns.values() if type(cell) not in _SCALARS)
    if is_list or not any(map(_is_column, others)):
        return columns
    return _aligned({name: cell for name, (cell,) in columns.items()})


def with_columns(X: Any, columns: dict[str, list[Any]]) -> Any:
    """A copy of the records `X`, in the same form, with new cells under some keys."""
    if not isinstance(X, Mapping):
        rows = zip(X, *columns.values(), strict=True)
        return [_updated(row, dict(zip(columns, cells, strict=True))) for row, *cells in rows]
    given = _by_text(X, 0)
    return _updated(X, {name: _shaped_as(given[name], columns[name]) for name in columns})


def read_cells(cells: list[Any], kind: str, label: str) -> RawColumn:
    """A column of some kind. If that is dates or durations, it takes them as ISO 8601 text."""
    return read_objects(_read_times(cells, kind, label) if kind in ("date", "duration") else cells)


def _read_times(cells: list[Any], kind: str, label: str) -> list[Any]:
    read = datetime.datetime.fromisoformat if kind == "date" else _read_duration
    times = []
    for cell in cells:
        try:
            times.append(read(cell) if isinstance(cell, str) else cell)
        except (ValueError, OverflowError):
            example = "2024-03-09T14:30:00" if kind == "date" else "P2DT1H30M"
            raise ValueError(
                f"Column {label} held {kind} values in fit, but {cell!r} is not one in ISO 8601, "
                f"as {example!r} is."
            ) from None
    return times


def write_time(time: Any, column: Column) -> str:
    """One of a column's dates or durations in ISO 8601."""
    if column.kind == "date":
        return time.isoformat() + ("Z" if column.has_zone else "")
    seconds = time.total_seconds()
    return f"{'-' * (seconds < 0)}PT{np.format_float_positional(abs(seconds), trim='-')}S"


def _read_duration(text: str) -> datetime.timedelta:
    match = _DURATION.fullmatch(text)
    if match is None:
        raise ValueError(text)
    length = datetime.timedelta(**{unit: float(n) for unit, n in match.groupdict("0").items()})
    return -length if text.startswith("-") else length


def _by_text(row: Any, number: int) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise ValueError(f"X is a list of dicts, but its row {number} is {type(row).__name__}.")
    return {str(key): cell for key, cell in row.items()}


def _is_column(cell: Any) -> bool:
    is_sized = hasattr(cell, "__len__") and not isinstance(cell, str | bytes)
    return is_sized and getattr(cell, "ndim", 1) > 0


def _aligned(given: dict[str, Any]) -> dict[str, list[Any]]:
    """Columns as lists of one length. A column may be a dict from each row's name to its cell."""
    leader = next(name for name, cells in given.items() if _is_column(cells))
    for name, cells in given.items():
        if not _is_column(cells) or _row_names(cells) != _row_names(given[leader]):
            raise ValueError(
                f"X is a dict of columns, but {name!r} and {leader!r} do not have the same rows."
            )
    return {name: _listed(cells) for name, cells in given.items()}


def _row_names(cells: Any) -> Any:
    return list(cells) if isinstance(cells, Mapping) else len(cells)


def _listed(cells: Any) -> list[Any]:
    if hasattr(cells, "to_pylist"):  # Arrow's own scalars are neither numbers nor text
        return cells.to_pylist()
    return list(cells.values() if isinstance(cells, Mapping) else cells)


def _shaped_as(given: Any, cells: list[Any]) -> Any:
    if isinstance(given, Mapping):
        return dict(zip(given, cells, strict=True))
    return cells if _is_column(given) else cells[0]


def _updated(row: Mapping[Any, Any], cells: dict[str, Any]) -> dict[Any, Any]:
    return {key: cells.get(str(key), cell) for key, cell in row.items()}
