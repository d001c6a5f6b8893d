"""SHAP values as the shap package's own object, which its plots draw."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gputrees.arrays import to_host
from gputrees.backends.protocol import Backend
from gputrees.data.columns import Column
from gputrees.data.table import Table
from gputrees.explain.display import as_given, as_text
from gputrees.explain.shap import expected_value, shap_values
from gputrees.model.record import Model
from gputrees.optional import require

EPOCH_YEAR, DAYS_A_YEAR = 1970, 365.2425


def explanation(backend: Backend, model: Model, table: Table) -> Any:
    """A `shap.Explanation`, or one for each output of a classifier that has several."""
    shap = require("shap", extra="shap")
    data = np.array(to_host(table.block()), np.float64)
    shown = np.empty(data.shape, object) if model.schema.recoded else data
    names = model.schema.labels
    for feature, column in enumerate(model.schema.columns if model.schema.recoded else ()):
        cells = data[:, feature]
        data[:, feature], shown[:, feature] = _plotted_and_shown(column, cells, names[feature])

    def explained(values: Any, base: Any, classes: np.ndarray | None) -> Any:
        has_classes = classes is not None and values.ndim == 3
        return shap.Explanation(
            to_host(values),
            base_values=np.repeat(np.array(base)[None], len(table), axis=0),
            data=data,
            display_data=shown,
            feature_names=list(map(_as_plain_text, names)),
            output_names=as_text(np.asarray(classes)) if has_classes else None,
        )

    values, base = shap_values(backend, model, table), expected_value(model)
    if isinstance(values, list):
        return list(map(explained, values, base, model.classes))
    return explained(values, base, model.classes[0] if model.classes else None)


@dataclass(frozen=True)
class _Time:
    """A date or a duration. shap's waterfall prints its text, and its bar plot its number."""

    text: str
    number: float  # The year with its fraction, or a duration's days.

    def __str__(self) -> str:
        return self.text

    def __float__(self) -> float:
        return self.number


def _as_plain_text(text: str, beside: str = "") -> str:
    """Escape dollar signs, if matplotlib would read a label with both texts as a formula."""
    is_markup = (text + beside).count("$") > 1 or r"\$" in text
    return text.replace("$", r"\$") if is_markup else text


def _plotted_and_shown(
    column: Column, values: np.ndarray, name: str
) -> tuple[np.ndarray, list[Any]]:
    """The numbers for axes and colour bars, and the values for labels.

    shap's scatter plot gives each text a tick of its own, so only categories are text.
    """
    given = as_given(column, values)
    if column.categories is not None:
        return values, [_as_plain_text(level, beside=name) for level in as_text(given)]
    if not column.is_time:
        return values, given.tolist()
    days = (given - np.zeros((), given.dtype)) / np.timedelta64(1, "D")
    numbers = EPOCH_YEAR + days / DAYS_A_YEAR if given.dtype.kind == "M" else days
    return numbers, list(map(_Time, as_text(given), numbers.tolist()))
