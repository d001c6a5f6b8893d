"""What an imputer's fills must look like: flags, whole numbers, cents or days."""

import datetime
import re
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from gputrees.arrays import to_host
from gputrees.data.columns import Column, RawColumn
from gputrees.data.schema import Schema
from gputrees.data.table import Source, Table

_DAY = 86_400.0
_GLANCE = 10  # how many dates rule out most columns
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def with_steps(schema: Schema, X: Any, cells: np.ndarray) -> Schema:
    """`schema`, with each column's `step`, `is_flag` and `zone`. `cells` is `X`, encoded."""
    source = None if isinstance(X, Table) else Source(to_host(X), np.asarray, keep_objects=True)
    columns = list(schema.columns)
    for index, column in enumerate(columns):
        if column.categories is None:
            given = cells[:, index] if source is None else source.column(index).values
            columns[index] = _with_step(column, given, cells[:, index])
        if source and column.has_zone and column.categories is None:
            zone = _zone_of_midnights(source.column(index), cells[:, index])
            columns[index] = replace(columns[index], zone=zone)
    return replace(schema, columns=tuple(columns))


def to_multiples(values: np.ndarray, step: float) -> np.ndarray:
    """The nearest multiples of a whole `step`, or of one that is a whole number's reciprocal."""
    if step >= 1:
        return np.rint(values / step) * step
    return np.rint(values / step) / np.rint(1 / step)  # 7 / 100 is 0.07, but 7 × 0.01 is not


def to_midnights(moments: np.ndarray, zone: datetime.tzinfo | None) -> np.ndarray:
    """The nearest start of a day in a time zone. Moments are seconds since 1970."""
    distinct, places = np.unique(moments, return_inverse=True)
    later = (_EPOCH + datetime.timedelta(seconds=each + _DAY / 2) for each in distinct.tolist())
    days = (each.astimezone(zone).date() for each in later)
    starts = [datetime.datetime.combine(day, datetime.time(), zone).timestamp() for day in days]
    return np.array(starts)[places]


def time_zone(name: str) -> datetime.tzinfo | None:
    """The zone of a name or of an offset such as "+0530", if it is known."""
    with suppress(ValueError):
        return datetime.datetime.strptime(name, "%z").tzinfo
    with suppress(ValueError, KeyError, OSError):
        return ZoneInfo(name)
    return None


def _zone_of_midnights(raw: RawColumn, encoded: np.ndarray) -> str | None:
    """The column's own zone, or else a fixed offset, if every date starts a day there."""
    known = encoded[~np.isnan(encoded)]
    if not len(known):
        return None
    own = raw.zone or str(getattr(raw.values[0], "tzinfo", ""))
    own = re.sub(r"^.*(zoneinfo|dateutil)/|'\)$", "", own)  # dateutil names a zone by its file
    offset = datetime.timedelta(seconds=round(_DAY / 2 - known[0]) % _DAY - _DAY / 2)
    few = known[:_GLANCE]
    for name in (own, _EPOCH.astimezone(datetime.timezone(offset)).strftime("%z")):
        zone = time_zone(name)
        with suppress(OverflowError):  # beyond the years that `datetime` has
            if zone and all((to_midnights(each, zone) == each).all() for each in (few, known)):
                return name
    return None


def _with_step(column: Column, given: np.ndarray, encoded: np.ndarray) -> Column:
    types = set(map(type, given)) if given.dtype == object else {given.dtype.type}
    known = encoded[~np.isnan(encoded)]
    if not len(known):
        return replace(column, is_empty=True)
    steps: tuple[float, ...] = (_DAY, 1.0) if column.is_time else (1.0,)
    if types == {Decimal}:
        exponents = [value.as_tuple().exponent for value in given if value.is_finite()]
        steps = (10.0 ** min([0, *exponents]),)
    step = next((each for each in steps if (to_multiples(known, each) == known).all()), 0.0)
    return replace(column, step=step, is_flag=types <= {bool, np.bool_})
