"""The columns of another library's model, from what it stores and what a training frame adds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gputrees.converters.trees import Tree, splits_in
from gputrees.data import frames
from gputrees.data.columns import OTHER_CODE, Column, RawColumn, describe
from gputrees.data.table import Source


class TrainingTable:
    """The `X` that a user may pass beside a model. Any rows of the training table will do."""

    def __init__(self, X: Any, n_features: int) -> None:
        self._source = Source(X, np.asarray, keep_objects=False)
        self._frame = frames.as_frame(X)
        self.names = self._source.names
        if self._source.shape[1] != n_features:
            raise ValueError(
                f"X has {self._source.shape[1]} columns, but the model has {n_features}."
            )

    def check_names(self, stored: Sequence[str] | None, rewrite: Callable[[Any], str]) -> None:
        """Refuse other columns than those whose names the library stored, or another order."""
        if self._frame is None or stored is None:
            return
        for given, name in zip(self._frame.columns, stored, strict=True):
            if rewrite(given) != name:
                raise ValueError(
                    f"X has the column {given!r} where the model has {name!r}. Pass the columns "
                    "that it was trained on, in their order."
                )

    def categories(self, index: int) -> list[Any] | None:
        """A categorical column's categories, in the order of their codes."""
        if self._frame is None:
            return None
        series = self._frame.get_column(self._frame.columns[index])
        if isinstance(series.dtype, nw.Enum):
            return list(series.dtype.categories)
        return series.cat.get_categories().to_list() if series.dtype == nw.Categorical else None

    def codes(self, index: int) -> list[int]:
        """The codes in a column of numbers."""
        column = describe(self._source.column(index), str(index), marked_categorical=True)
        if column.kind != "number" and not column.is_empty:
            raise ValueError(
                f"Column {index} of X holds {column.kind}, which does not say what code each "
                "category had. Give it the categorical type that it had in training."
            )
        return [int(code) for code in column.categories or () if 0 <= code < np.inf]


def named_column(categories: Sequence[Any], label: str, *, ordered: bool) -> Column:
    """A column that was a frame's categorical. Code c stands for `categories[c]`."""
    if not categories:
        return Column(categories=(), is_empty=True)
    levels = np.fromiter(categories, object, len(categories))
    raw = RawColumn(levels, is_categorical=True, order=levels)
    return replace(describe(raw, label, marked_categorical=True), ordered=ordered)


def coded_column(codes: Iterable[int], table: TrainingTable | None, index: int) -> Column:
    """A column that holds its categories' codes as numbers."""
    known = {OTHER_CODE, *codes, *(() if table is None else table.codes(index))}
    return Column(categories=tuple(sorted(known)), holds_codes=True)


def tested_codes(trees: Sequence[Tree]) -> dict[int, set[int]]:
    """For each column that is split into subsets, the codes that those splits name."""
    codes: dict[int, set[int]] = {}
    for node in splits_in(trees):
        if node.codes is not None:
            codes.setdefault(node.feature, set()).update(node.codes)
    return codes


def with_missing_range(column: Column, low: float, high: float) -> Column:
    """The column, in which some numbers are missing. Both libraries apply that to codes too."""
    is_named = column.categories is not None and not column.holds_codes
    if is_named and (high < 0 or low > len(column.levels) - 1):
        return column
    return replace(column, missing_range=(low, high))
