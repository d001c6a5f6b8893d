"""Encoded values in the user's own terms, for results and pictures."""

import numpy as np

from gputrees.data.columns import Column
from gputrees.data.filling import decoded

MISSING = "missing"
NEW_CATEGORY = "(new)"


def as_given(column: Column, values: np.ndarray) -> np.ndarray:
    """Numbers, levels, dates in UTC or durations. A missing one is NaN, None or NaT."""
    if column.is_plain:
        return values
    is_new = values == column.new_code
    is_known = ~np.isnan(values) & ~is_new
    known = decoded(column, values[is_known])
    dtype = known.dtype if column.is_time else object
    given = np.full(len(values), None, dtype)
    given[is_known] = known
    if not column.is_time:
        given[is_new] = NEW_CATEGORY
    return given


def as_text(given: np.ndarray) -> list[str]:
    """What `as_given` returned, as short labels."""
    if given.dtype.kind == "M":
        texts = np.datetime_as_string(given, "auto").tolist()
        return [MISSING if text == "NaT" else text for text in texts]
    return [MISSING if value is None or value != value else str(value) for value in given.tolist()]
