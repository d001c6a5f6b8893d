"""What an imputer's fills must look like: flags, whole numbers, cents or days."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from gputrees.arrays import to_host
from gputrees.data.columns import Column
from gputrees.data.schema import Schema
from gputrees.data.table import Source, Table

_DAY = 86_400.0


def with_steps(schema: Schema, X: Any, cells: np.ndarray) -> Schema:
    """`schema`, with each column's `step` and `is_flag`. `cells` is the table `X`, encoded."""
    source = None if isinstance(X, Table) else Source(to_host(X), np.asarray, keep_objects=True)
    columns = list(schema.columns)
    for index, column in enumerate(columns):
        if column.categories is None:
            given = cells[:, index] if source is None else source.column(index).values
            columns[index] = _with_step(column, given, cells[:, index])
    return replace(schema, columns=tuple(columns))


def to_multiples(values: np.ndarray, step: float) -> np.ndarray:
    """The nearest multiples of a whole `step`, or of one that is a whole number's reciprocal."""
    if step >= 1:
        return np.rint(values / step) * step
    return np.rint(values / step) / np.rint(1 / step)  # 7 / 100 is 0.07, but 7 × 0.01 is not


def _with_step(column: Column, given: np.ndarray, encoded: np.ndarray) -> Column:
    types = set(map(type, given)) if given.dtype == object else {given.dtype.type}
    known = encoded[~np.isnan(encoded)]
    if not len(known):
        return replace(column, is_empty=True)
    steps: tuple[float, ...] = (_DAY, 1.0) if column.is_time else (1.0,)
    if types == {Decimal}:
        steps = (10.0 ** min(0, *(value.as_tuple().exponent for value in given)),)
    step = next((each for each in steps if (to_multiples(known, each) == known).all()), 0.0)
    return replace(column, step=step, is_flag=types <= {bool, np.bool_})
