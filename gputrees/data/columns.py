"""One column of a user's table: what kind it is, and how its values become numbers."""

import datetime
import decimal
import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.data.bins import MAX_SUBSET_LEVELS

Kind = Literal["number", "text", "date", "duration"]

_EXACT_INTEGERS = 2**53  # float64 tells neighbouring integers apart up to here
_KINDS: dict[str, Kind] = {
    **dict.fromkeys("biuf", "number"),
    **dict.fromkeys("OU", "text"),
    "M": "date",
    "m": "duration",
}


@dataclass(frozen=True)
class RawColumn:
    """A column as its frame library gave it."""

    #: The values that are not null, or all of them where only NaN marks a missing one.
    values: Array
    #: bool (rows,): which rows those are. None if they are all of them.
    present: np.ndarray | None = None
    is_categorical: bool = False
    #: An ordered categorical's levels, in their declared order.
    order: np.ndarray | None = None


@dataclass(frozen=True)
class Column:
    """What a fit learnt about a column. Dates and durations are counted in seconds."""

    kind: Kind = "number"
    #: The value that each code stands for, or None if the column is not categorical.
    categories: tuple[Any, ...] | None = None
    ordered: bool = False
    #: Subtracted from integers too large for float64, so that neighbours stay apart.
    origin: int = 0

    @property
    def subset_levels(self) -> int:
        """The number of categories if splits choose subsets of them, or else zero."""
        is_subset = not self.ordered and len(self.categories or ()) <= MAX_SUBSET_LEVELS
        return len(self.categories or ()) if is_subset else 0

    @property
    def is_plain(self) -> bool:
        """Whether trees see the column's values as they are."""
        return self.kind == "number" and self.categories is None and not self.origin


def describe(raw: RawColumn, label: str, *, marked_categorical: bool) -> Column:
    """Learn a column's kind, and its categories."""
    if raw.order is not None:
        kind, levels = _typed(raw.order, label, is_categorical=True)
        return Column(kind, tuple(levels.tolist()), ordered=True)
    kind, values = _typed(raw.values, label, is_categorical=raw.is_categorical)
    if kind == "text":
        return Column(kind, tuple(sorted(set(values.tolist()))))
    if raw.is_categorical or marked_categorical:
        levels = to_host(np.unique(values[values == values]))
        return Column(kind, tuple((levels + 0 if levels.dtype.kind == "f" else levels).tolist()))
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and len(values):
        smallest, largest = int(values.min()), int(values.max())
        if max(-smallest, largest) > _EXACT_INTEGERS > largest - smallest:
            return Column(kind, origin=smallest)
    return Column(kind)


def encode(raw: RawColumn, column: Column, label: str, place: Callable[[Array], Array]) -> Array:
    """The column as numbers, with NaN where it is missing. `place` moves arrays beside it."""
    kind, values = _typed(raw.values, label, is_categorical=raw.is_categorical)
    if kind != column.kind and column.categories != () and bool((values == values).any()):
        raise ValueError(f"Column {label} held {column.kind} values in fit, but now holds {kind}.")
    if column.categories is not None:
        values = _codes(values, column.categories, label, place)
    elif column.origin:
        values = _from_origin(values, column.origin)
    elif kind == "text":  # no value is present
        values = values.astype(np.float32)
    if raw.present is None:
        return values
    encoded = np.full(len(raw.present), np.nan, np.result_type(values.dtype, np.float32))
    encoded[raw.present] = values
    return encoded


def _typed(values: Array, label: str, *, is_categorical: bool) -> tuple[Kind, Array]:
    """The kind of some values, and the values as numbers or as text."""
    if values.dtype.kind == "O":
        values = _from_objects(values, label, is_categorical)
    kind = _KINDS.get(values.dtype.kind)
    if kind is None:
        raise ValueError(f"Column {label} cannot be used: it holds {values.dtype} values.")
    if values.ndim != 1:
        raise ValueError(f"Column {label} cannot be used: it holds lists or records.")
    if kind in ("date", "duration"):
        # Whole seconds and the rest apart, so that every time unit gives the same number.
        whole = values.astype(f"{values.dtype.kind}8[s]")
        values = whole.astype(np.int64) + (values - whole) / np.timedelta64(1, "s")
    return kind, values


def _from_objects(values: np.ndarray, label: str, is_categorical: bool) -> np.ndarray:
    """Python objects in the NumPy type that they share; text stays as it is."""
    types = set(map(type, values))

    def all_are(*wanted: type) -> bool:
        return all(issubclass(found, wanted) for found in types)

    if all_are(str):
        return values
    if all_are(datetime.timedelta, np.timedelta64):
        return values.astype("timedelta64[us]")
    if all_are(datetime.date, np.datetime64):
        return np.array([_without_zone(moment) for moment in values], "datetime64[us]")
    if all_are(numbers.Integral) and (integers := np.array(values.tolist())).dtype.kind != "O":
        return integers
    if all_are(numbers.Real, decimal.Decimal, np.bool_):
        return values.astype(np.float64)
    if is_categorical and len(types) == 1:  # intervals, say
        return np.array([str(value) for value in values], object)
    names = " and ".join(sorted(found.__name__ for found in types))
    raise ValueError(
        f"Column {label} cannot be used: it holds {names} values. "
        "A column must be all numbers, all text, all dates or all durations."
    )


def _without_zone(moment: Any) -> Any:
    is_zoned = getattr(moment, "tzinfo", None) is not None
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if is_zoned else moment


def _codes(
    values: Array, categories: tuple[Any, ...], label: str, place: Callable[[Array], Array]
) -> Array:
    """Each value's code, as float. An unseen value gives NaN, and the column one warning."""
    if values.dtype.kind in "OU" or not categories or isinstance(categories[0], str):
        code_of = {category: code for code, category in enumerate(categories)}
        codes = np.array([code_of.get(value, np.nan) for value in values.tolist()], np.float64)
    else:
        order = np.argsort(categories)
        levels = place(np.array(categories)[order])
        nearest = np.minimum(np.searchsorted(levels, values), len(levels) - 1)
        codes = np.where(levels[nearest] == values, place(order)[nearest], np.nan)
    unseen = values[np.isnan(codes) & (values == values)]
    if len(unseen):
        examples = list(dict.fromkeys(unseen[:100].tolist()))[:3]
        warnings.warn(
            f"Column {label} has categories that fit did not see, such as {examples}; "
            "they count as missing.",
            UserWarning,
            stacklevel=2,
        )
    return codes


def _from_origin(values: Array, origin: int) -> Array:
    """`values` − `origin` as float64. Integers are subtracted in two halves, which is exact."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return values.astype(np.float64) - float(origin)
    high, low = divmod(origin, 2**32)
    return ((values >> 32) - float(high)) * 2.0**32 + ((values & (2**32 - 1)) - float(low))
