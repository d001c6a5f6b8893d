"""Encoding a few rows cell by cell, where `columns.encode` would spend its time on overhead.

Only the commonest cells are known here. Any other sends its column to `columns.encode`, which
defines the answers, and has the errors and the warnings.
"""

import datetime
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gputrees.data.columns import Column

_FLOATS = frozenset({float, bool, np.float64, np.float32, np.int64, np.bool_})
_LARGEST_INTEGER = 2**63
_EPOCH = datetime.datetime(1970, 1, 1)


def encode_cells(cells: Sequence[Any], column: Column) -> Sequence[float] | None:
    """A column's cells as numbers, or None if any of them is unusual."""
    if column.is_empty:
        return [math.nan] * len(cells)
    if column.holds_codes or column.missing_range:
        return None
    if column.is_plain:
        if _FLOATS.issuperset(map(type, cells)):
            return cells
        encode_cell = _number
    elif column.categories is not None:
        encode_cell = _code
    else:
        encode_cell = _seconds
    numbers = []
    for cell in cells:
        number = encode_cell(cell, column)
        if number is None and not _is_null(cell):
            return None
        numbers.append(math.nan if number is None else number)
    return numbers


def _number(cell: Any, column: Column) -> float | None:
    is_usual = type(cell) in _FLOATS or (type(cell) is int and abs(cell) < _LARGEST_INTEGER)
    return cell if is_usual else None


def _code(cell: Any, column: Column) -> float | None:
    is_usual = type(cell) in (str, int, float, bool) and not column.is_time
    return column.levels.exact_code(cell) if is_usual else None


def _seconds(cell: Any, column: Column) -> float | None:
    """Only whole seconds, which no order of operations rounds."""
    if column.kind != "date" or not isinstance(cell, datetime.datetime):
        return None
    has_zone = cell.tzinfo is not None
    fraction = cell.microsecond, getattr(cell, "nanosecond", 0)
    if fraction != (0, 0) or has_zone != column.has_zone:
        return None
    return cell.timestamp() if has_zone else (cell - _EPOCH).total_seconds()


def _is_null(cell: Any) -> bool:
    if type(cell) is float:
        return math.isnan(cell)
    return cell is None or cell is getattr(sys.modules.get("pandas"), "NA", None)
