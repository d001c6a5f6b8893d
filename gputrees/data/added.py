"""Columns that a model works out from those that it is given, such as `price / area`."""

import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

#: Rounds down. Formulas take it as an argument, so that they can also write an ONNX graph.
Floor = Callable[[Any], Any]

_HOUR, _DAY = 3600.0, 86400.0
_ERA_DAYS = 146097.0  # the calendar repeats after these 400 years
_DAYS_BEFORE_1970 = 719468.0  # since the first of March of the year 0


def _remainder(value: Any, divisor: float, floor: Floor) -> Any:
    return value - floor(value / divisor) * divisor


def _hour(seconds: Any, floor: Floor) -> Any:
    return _remainder(seconds, _DAY, floor) / _HOUR


def _weekday(seconds: Any, floor: Floor) -> Any:
    return _remainder(floor(seconds / _DAY) + 3.0, 7.0, floor)  # 1970 began on a Thursday


def _since_march(seconds: Any, floor: Floor) -> tuple[Any, Any]:
    """The days and the months since the first of March, which puts a leap day last."""
    day = _remainder(floor(seconds / _DAY) + _DAYS_BEFORE_1970, _ERA_DAYS, floor)
    leap_days = floor(day / 1460.0) - floor(day / 36524.0) + floor(day / (_ERA_DAYS - 1.0))
    year = floor((day - leap_days) / 365.0)
    days = day - (year * 365.0 + floor(year / 4.0) - floor(year / 100.0))
    return days, floor((days * 5.0 + 2.0) / 153.0)  # five months take 153 days


def _day(seconds: Any, floor: Floor) -> Any:
    days, months = _since_march(seconds, floor)
    return days - floor((months * 153.0 + 2.0) / 5.0) + 1.0


def _month(seconds: Any, floor: Floor) -> Any:
    return _remainder(_since_march(seconds, floor)[1] + 2.0, 12.0, floor) + 1.0


#: What can be made of a date, of two numbers, and of one or two columns of categories.
CALENDAR_PARTS = {"hour": _hour, "weekday": _weekday, "day": _day, "month": _month}
CROSSES = {"-": operator.sub, "+": operator.add, "*": operator.mul, "/": operator.truediv}
COUNT, TARGET = "count", "target"


@dataclass(frozen=True, eq=False)
class AddedColumn:
    """One number for each row, from one or two of the given columns."""

    #: A key of `CALENDAR_PARTS` or of `CROSSES`, or else `COUNT` or `TARGET`, which look it up.
    operation: str
    sources: tuple[int, ...]
    #: int64 (levels,), ascending: the `level_keys` that have values. Any other has zero.
    keys: np.ndarray | None = None
    #: float64 (levels,): how many rows a level had, or how far its mean target was above all rows'.
    values: np.ndarray | None = None
    name: str = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AddedColumn) and self.digest() == other.digest()

    def __hash__(self) -> int:
        return hash((self.operation, self.sources))

    def digest(self) -> bytes:
        """A mark of all that decides its numbers."""
        digest = hashlib.sha256(repr((self.operation, self.sources)).encode())
        for array in (self.keys, self.values):
            digest.update(b"" if array is None else array.tobytes())
        return digest.digest()

    def describe(self, labels: Sequence[str], target: str = TARGET) -> str:
        """A name for it, from the labels of the given columns."""
        names = [labels[source] for source in self.sources]
        if self.operation in CROSSES:
            return f" {self.operation} ".join(names)
        if self.operation == TARGET:
            return f"{target} by {' and '.join(names)}"
        return f"{self.operation} of {' and '.join(names)}"

    def formula(self, cells: Sequence[Any], floor: Floor) -> Any:
        """A cross or a calendar part, from the cells of its sources."""
        if self.operation in CROSSES:
            return CROSSES[self.operation](*cells)
        return CALENDAR_PARTS[self.operation](cells[0], floor)

    def compute(self, columns: Mapping[int, np.ndarray]) -> np.ndarray:
        """float64 (rows,), from the float64 cells of at least its sources, on the host."""
        cells = [columns[source] for source in self.sources]
        if self.keys is None or self.values is None:
            with np.errstate(all="ignore"):  # trees take infinities, and NaN is missing
                return self.formula(cells, np.floor)
        places, is_known = find_keys(self.keys, level_keys(cells))
        return np.where(is_known, self.values[places], 0.0)


KEY_BASE = 2**31  # above any category's code


def level_keys(codes: Sequence[np.ndarray]) -> np.ndarray:
    """int64 (rows,): a number for each category, or pair of them. A missing value is one too."""
    first, *second = (np.fmax(each + 1.0, 0.0).astype(np.int64) for each in codes)
    return first * KEY_BASE + second[0] if second else first


def find_keys(known: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's place among some ascending ones, and whether it is there."""
    places = known[:-1].searchsorted(keys)
    return places, known[places] == keys
