"""One column of a user's table: what kind it is, and how its values become numbers."""

import datetime
import decimal
import math
import numbers
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from gputrees.arrays import Array, Place, as_float64, to_host
from gputrees.data.advice import how_to_read_numbers
from gputrees.data.bins import MAX_SUBSET_LEVELS
from gputrees.data.levels import Levels, as_number, expected_share, text_levels

Kind = Literal["number", "text", "date", "duration"]

OTHER_CODE = -1
_EXACT_INTEGERS = 2**53  # float64 tells neighbouring integers apart up to here
_KINDS: dict[str, Kind] = {
    **dict.fromkeys("biuf", "number"),
    **dict.fromkeys("OU", "text"),
    "M": "date",
    "m": "duration",
}
_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)
_KNOWN = (str, bytes, *_NUMBERS, datetime.date, datetime.timedelta, np.datetime64)
#: The words that a CSV reader turns into booleans, and that other sources leave as text.
_FLAGS = {"yes": 1.0, "true": 1.0, "t": 1.0, "no": 0.0, "false": 0.0, "f": 0.0}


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
    #: The time zone from which an array of NumPy's dates was converted to UTC.
    zone: str | None = None
    #: How many cells `values` stands for, if it lists no value more than twice.
    n_condensed: int | None = None

    @property
    def n_values(self) -> int:
        """How many cells are not null."""
        return self.n_condensed or len(self.values)


@dataclass(frozen=True)
class Column:
    """What a fit learnt about a column. Dates and durations are counted in seconds."""

    kind: Kind = "number"
    #: The value that each code stands for, or None if the column is not categorical.
    categories: tuple[Any, ...] | None = None
    ordered: bool = False
    #: Subtracted from integers too large for float64, so that neighbours stay apart.
    origin: int = 0
    #: Whether dates had a time zone. None for other kinds, and where it was not recorded.
    has_zone: bool | None = None
    #: Whether the column had no value. Whatever it holds later is then ignored.
    is_empty: bool = False
    #: Whether the categories were float32, so that later values are rounded to match them.
    is_float32: bool = False
    #: Whether the categories are in the order of their targets, rather than sorted or declared.
    by_target: bool = False
    #: For an imputer: every value was a multiple of this, or zero if of nothing. None: unknown.
    step: float | None = None
    #: For an imputer: the values were True and False.
    is_flag: bool = False
    #: For an imputer: every date was a midnight in this time zone, a name or an offset ("+0530").
    zone: str | None = None
    #: The share of later cells that are likely to hold new categories, as in a column of IDs.
    new_share: float = field(default=0.0, compare=False)
    #: For an isolation forest: a new category has the code after the last, and is not missing.
    keeps_new: bool = False
    #: For a converted model: the column holds whole numbers that another library took as codes.
    #: The first category is `OTHER_CODE`, which also stands for every number that is not listed.
    holds_codes: bool = False
    #: For a converted model: the least and the largest number, or category code, that is missing.
    missing_range: tuple[float, float] | None = None

    @cached_property
    def levels(self) -> Levels:
        """The categories, ready to be looked up."""
        return Levels(self.categories or (), are_float32=self.is_float32)

    @property
    def new_code(self) -> float:
        """What trees see for a category that `fit` did not."""
        if self.holds_codes:
            return 0
        return len(self.categories or ()) if self.keeps_new else math.nan

    @property
    def subset_levels(self) -> int:
        """The number of categories if splits choose subsets of them, or else zero."""
        is_subset = not self.ordered and len(self.categories or ()) <= MAX_SUBSET_LEVELS
        return len(self.categories or ()) if is_subset else 0

    @property
    def has_many_levels(self) -> bool:
        """Whether the categories have no order of their own, and are too many for subsets."""
        return not self.ordered and len(self.categories or ()) > MAX_SUBSET_LEVELS

    @cached_property
    def is_time(self) -> bool:
        """Whether it holds dates or durations."""
        return self.kind in ("date", "duration")

    @cached_property
    def is_plain(self) -> bool:
        """Whether trees see the column's values as they are."""
        is_recoded = self.categories is not None or self.origin or self.missing_range
        return self.kind == "number" and not is_recoded


class Unseen(NamedTuple):
    """The distinct values, among some cells of a column, that are none of its categories."""

    column: Column
    label: str
    values: list[Any]
    n_cells: int


class _Typed(NamedTuple):
    kind: Kind
    #: Numbers, with dates and durations as seconds; or objects, for text and vast categories.
    values: Array
    has_zone: bool | None


def describe(raw: RawColumn, label: str, *, marked_categorical: bool) -> Column:
    """Learn a column's kind, and its categories."""
    if raw.order is not None:
        kind, levels, has_zone = _typed(raw, raw.order, label, as_levels=True)
        if kind == "text":
            levels = np.array([text_levels([level])[0] for level in levels], object)
        categories, is_float32 = tuple(levels.tolist()), raw.values.dtype == np.float32
        return Column(kind, categories, ordered=True, has_zone=has_zone, is_float32=is_float32)
    as_levels = raw.is_categorical or marked_categorical
    kind, values, has_zone = _typed(raw, raw.values, label, as_levels=as_levels)
    if not _has_value(values):
        return Column(kind, () if as_levels or kind == "text" else None, is_empty=True)
    if kind == "text":
        counts = Counter(values.tolist())
        new_share = expected_share(np.fromiter(counts.values(), np.int64), raw.n_values)
        return Column(kind, text_levels(counts), new_share=new_share)
    if as_levels:
        known = _comparable(values[values == values])
        levels, repeats = map(to_host, np.unique(known, return_counts=True))
        levels = levels.astype(values.dtype)
        categories = tuple((levels + 0 if levels.dtype.kind == "f" else levels).tolist())
        return Column(
            kind,
            categories,
            has_zone=has_zone,
            is_float32=levels.dtype == np.float32,
            new_share=expected_share(repeats, raw.n_condensed or len(known)),
        )
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8:
        smallest, largest = int(values.min()), int(values.max())
        if max(-smallest, largest) > _EXACT_INTEGERS > largest - smallest:
            return Column(kind, origin=smallest)
    return Column(kind, has_zone=has_zone)


def encode(raw: RawColumn, column: Column, label: str, place: Place, unseen: list[Unseen]) -> Array:
    """The column as numbers, with NaN where it is missing.

    `place` moves arrays beside it, and any new categories are added to `unseen`.
    """
    n_rows = len(raw.values if raw.present is None else raw.present)
    if column.is_empty:
        return place(np.full(n_rows, np.nan, np.float32))
    as_levels, as_text = column.categories is not None, column.kind == "text"
    typed = _typed(raw, raw.values, label, as_levels=as_levels, as_text=as_text)
    typed = _with_flags_read(typed, column)
    values = typed.values
    if not _has_value(values):
        return place(np.full(n_rows, np.nan, np.float32))
    _check_kind(typed, column, label)
    if column.holds_codes:
        _check_codes(raw, typed, label)
        values = _codes(np.floor(_with_gaps(values, column)), column, label, place, unseen=[])
    elif column.categories is not None:
        values = _codes(values, column, label, place, unseen)
    elif column.origin:
        values = _from_origin(values, column.origin)
    if column.missing_range and not column.holds_codes:
        values = _with_gaps(values, column)
    if len(values) == n_rows:
        return values
    encoded = np.full(n_rows, np.nan, np.result_type(values.dtype, np.float32))
    encoded[raw.present] = values
    return encoded


def _has_value(values: Array) -> bool:
    if values.dtype.kind != "f" or not len(values):
        return len(values) > 0
    return bool(values[0] == values[0]) or bool((values == values).any())


def _with_flags_read(typed: _Typed, column: Column) -> _Typed:
    """Text that is all yes and no, as the numbers that a fit on a CSV file saw in its place."""
    if (column.kind, typed.kind) != ("number", "text"):
        return typed
    if any(not isinstance(category, bool) for category in column.categories or ()):
        return typed
    cells = typed.values.tolist()
    flags = {cell: _FLAGS.get(str(cell).lower()) for cell in set(cells)}
    if None in flags.values():
        return typed
    return _Typed("number", np.array([flags[cell] for cell in cells], np.float64), None)


def _check_kind(typed: _Typed, column: Column, label: str) -> None:
    """Refuse a change of type that leaves a value's meaning in doubt."""
    if column.categories == ():
        return
    are_levels = column.categories is not None and {typed.kind, column.kind} <= {"number", "text"}
    if typed.kind != column.kind and not are_levels:
        message = f"Column {label} held {column.kind} values in fit, but now holds {typed.kind}."
        if (column.kind, typed.kind) == ("number", "text"):
            message += f" {how_to_read_numbers(typed.values.tolist())}"
        elif typed.kind == "text":
            message += " Convert it first, with the reader's options or `pd.to_datetime`."
        raise ValueError(message)
    if column.has_zone is not None and typed.has_zone != column.has_zone:
        had, has = ("a", "none") if column.has_zone else ("no", "one")
        raise ValueError(
            f"Column {label} had {had} time zone in fit, but now has {has}, so it is unclear "
            "which moments it means. Add or remove the zone, as with pandas' `dt.tz_localize`."
        )


def _check_codes(raw: RawColumn, typed: _Typed, label: str) -> None:
    if raw.is_categorical or typed.kind != "number":
        raise ValueError(
            f"Column {label} holds categories, but the converted model knows only their codes. "
            "Convert it again, and pass some rows of its training frame as X."
        )


def _with_gaps(values: Array, column: Column) -> Array:
    """The values as float64, with NaN for those in the column's `missing_range`."""
    values = as_float64(values)
    if column.missing_range is None:
        return values
    low, high = column.missing_range
    return np.where((values >= low) & (values <= high), np.nan, values)


def _typed(
    raw: RawColumn, values: Array, label: str, *, as_levels: bool, as_text: bool = False
) -> _Typed:
    """What some of a column's values are. Categories may mix text with numbers.

    With `as_text`, objects such as periods are spelled, as `fit` spells those of a categorical.
    """
    has_zone = raw.zone is not None
    if values.dtype.kind == "O":
        types = set(map(type, values))
        if as_text and (odd := set(filter(_is_other_label, types))):
            values = np.fromiter((str(v) if type(v) in odd else v for v in values), object)
            types = types - odd | {str}
        if types and _all_are(types, datetime.date, np.datetime64):
            values, has_zone = _from_dates(values, label)
        elif as_levels and types and _all_are(types, *_NUMBERS) and _has_vast_integers(values):
            return _Typed("number", np.array(list(map(as_number, values)), object), None)
        else:
            values = _from_objects(values, types, label, raw.is_categorical, as_levels)
    kind = _KINDS.get(values.dtype.kind)
    if kind is None:
        raise ValueError(f"Column {label} cannot be used: it holds {values.dtype} values.")
    if values.ndim != 1:
        raise ValueError(f"Column {label} cannot be used: it holds lists or records.")
    if kind in ("date", "duration"):
        # Whole seconds and the rest apart, so that every time unit gives the same number.
        whole = values.astype(f"{values.dtype.kind}8[s]")
        values = whole.astype(np.int64) + (values - whole) / np.timedelta64(1, "s")
    return _Typed(kind, values, has_zone if kind == "date" else None)


def _is_other_label(found: type) -> bool:
    return issubclass(found, Hashable) and not issubclass(found, _KNOWN)


def _all_are(types: set[type], *wanted: type) -> bool:
    return all(issubclass(found, wanted) for found in types)


def _has_vast_integers(values: np.ndarray) -> bool:
    """Whether float64 might merge some of these numbers."""
    return any(
        not isinstance(value, np.timedelta64) and _EXACT_INTEGERS < abs(as_number(value)) < math.inf
        for value in set(values)
    )


def _from_objects(
    values: np.ndarray, types: set[type], label: str, is_categorical: bool, as_levels: bool
) -> np.ndarray:
    """Python objects in the NumPy type that they share; text stays as it is."""
    if _all_are(types, str):
        return values
    if _all_are(types, datetime.timedelta, np.timedelta64):
        return values.astype("timedelta64[us]")
    if _all_are(types, numbers.Integral) or types == {np.float32}:
        shared = np.array(values.tolist())
        if shared.dtype.kind != "O":
            return shared
    if _all_are(types, *_NUMBERS):
        try:
            return values.astype(np.float64)
        except OverflowError:
            raise ValueError(
                f"Column {label} cannot be used: it holds a number too large for float64."
            ) from None
    is_text_and_numbers = _all_are(types, str, *_NUMBERS)
    if is_text_and_numbers and as_levels:
        return values
    is_binned = all(found.__name__ == "Interval" for found in types)  # as `pd.cut` leaves it
    if is_binned or (is_categorical and len(types) == 1):
        return np.array([str(value) for value in values], object)
    names = " and ".join(sorted(found.__name__ for found in types))
    remedy = "A column must be all numbers, all text, all dates or all durations."
    if is_text_and_numbers:
        remedy = how_to_read_numbers(value for value in values if isinstance(value, str))
        remedy += " If they are categories, name the column in `categorical_features`."
    raise ValueError(f"Column {label} cannot be used: it holds {names} values. {remedy}")


def _from_dates(moments: np.ndarray, label: str) -> tuple[np.ndarray, bool]:
    """Date objects as NumPy's dates, in UTC if they have time zones; and whether they do."""
    zoned = {getattr(moment, "tzinfo", None) is not None for moment in moments}
    if len(zoned) > 1:
        raise ValueError(
            f"Column {label} cannot be used: some of its dates have a time zone, and some do not."
        )
    has_zone = zoned.pop()
    plain = [m.astimezone(datetime.UTC).replace(tzinfo=None) if has_zone else m for m in moments]
    return np.array(plain, "datetime64[us]"), has_zone


def _codes(values: Array, column: Column, label: str, place: Place, unseen: list[Unseen]) -> Array:
    """Each value's code, as float."""
    is_float32, are_objects = values.dtype == np.float32, values.dtype.kind in "OU"
    if are_objects:
        listed = values.tolist()
        distinct = list(dict.fromkeys(listed))
    else:
        values = _comparable(values)
        ascending = np.unique(values[values == values])
        distinct = to_host(ascending).tolist()
    code_of = dict.fromkeys(distinct, math.nan)
    if column.categories:
        find = column.levels.code
        code_of = {value: find(value, label, is_float32=is_float32) for value in distinct}
    if new := [value for value, code in code_of.items() if code != code]:
        unseen.append(Unseen(column, label, new, len(values)))
        code_of |= dict.fromkeys(new, column.new_code)
    if are_objects:
        return np.fromiter(map(code_of.__getitem__, listed), np.float64, len(listed))
    # NaN sorts after every value.
    return place(np.array([*code_of.values(), np.nan]))[np.searchsorted(ascending, values)]


def _comparable(values: Array) -> Array:
    """The same values in a type that tells them all apart, as float32 on a GPU does not."""
    return as_float64(values) if values.dtype == np.float32 else values


def _from_origin(values: Array, origin: int) -> Array:
    """`values` − `origin` as float64. Integers are subtracted in two halves, which is exact."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return values.astype(np.float64) - float(origin)
    high, low = divmod(origin, 2**32)
    return ((values >> 32) - float(high)) * 2.0**32 + ((values & (2**32 - 1)) - float(low))
