"""What a fit learnt about the columns of its table."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gputrees.data.added import AddedColumn
from gputrees.data.columns import Column


@dataclass(frozen=True)
class Schema:
    """The columns in the order that trees number them."""

    columns: tuple[Column, ...]
    #: None unless the table was a frame with text among its column names.
    names: tuple[str, ...] | None
    #: Whether every column was float32.
    is_float32: bool
    #: A frame's other column labels, such as years, as text. They only undo a change of order.
    keys: tuple[str, ...] | None = field(default=None, compare=False)
    #: The last columns, if a model works them out itself; and then the schema of those before them.
    added: tuple[AddedColumn, ...] = ()
    added_to: "Schema | None" = None
    #: As in XGBoost, a cell that a sparse matrix does not store is missing, rather than zero.
    absent_is_missing: bool = False
    #: As in LightGBM, `names` has underscores where a table's names may have spaces.
    is_underscored: bool = False

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def given(self) -> "Schema":
        """The columns that a user's table has."""
        return self.added_to or self

    def widened(self, added: Sequence[AddedColumn]) -> "Schema":
        """These columns, followed by any that are made of them, which are plain float64."""
        if not added:
            return self
        names = self.names and self.names + tuple(column.name for column in added)
        columns = self.columns + (Column(),) * len(added)
        return Schema(columns, names, is_float32=False, added=tuple(added), added_to=self)

    @cached_property
    def recoded(self) -> tuple[int, ...]:
        """The columns whose values trees do not see as they are."""
        return tuple(index for index, column in enumerate(self.columns) if not column.is_plain)

    @cached_property
    def plain(self) -> tuple[int, ...]:
        """The columns that had numbers, which trees see as they are."""
        columns = enumerate(self.columns)
        return tuple(index for index, column in columns if column.is_plain and not column.is_empty)

    @cached_property
    def has_empty_columns(self) -> bool:
        """Whether some column had no value, and so may later hold anything."""
        return any(column.is_empty for column in self.columns)

    @cached_property
    def encoded_zeros(self) -> np.ndarray:
        """float64 (columns,): what trees see for a zero, and so for a cell that is not stored."""
        if self.absent_is_missing:
            return np.full(len(self), np.nan)
        zeros = np.zeros(len(self))
        for index in self.recoded:
            column = self.columns[index]
            if column.categories is None:
                zeros[index] = -column.origin
            elif column.categories:
                code = column.levels.code(0, column_label(self.names, index))
                zeros[index] = column.new_code if np.isnan(code) else code
            else:
                zeros[index] = np.nan
            low, high = column.missing_range or (np.inf, -np.inf)
            if low <= (0 if column.holds_codes else zeros[index]) <= high:
                zeros[index] = np.nan
        return zeros

    @property
    def labels(self) -> tuple[str, ...]:
        """What the columns are called in anything that is shown."""
        return self.names or default_names(len(self.given)) + tuple(c.name for c in self.added)

    def select(self, features: Sequence[int]) -> "Schema":
        """The schema of some of the columns. One that repeats keeps its name each time."""
        names = self.names and tuple(self.names[feature] for feature in features)
        return Schema(
            tuple(self.columns[feature] for feature in features),
            names,
            self.is_float32,
            absent_is_missing=self.absent_is_missing,
            is_underscored=self.is_underscored,
        )


def default_names(n_columns: int) -> tuple[str, ...]:
    """scikit-learn's names for columns that have none."""
    return tuple(f"x{index}" for index in range(n_columns))


def underscored(name: str) -> str:
    """A column's name as LightGBM stores it."""
    return name.replace(" ", "_")


def column_label(names: Sequence[str] | None, index: int) -> str:
    """How a message refers to a column."""
    return str(index) if names is None else repr(names[index])


def matching_positions(
    schema: Schema, names: Sequence[str] | None, keys: Sequence[str] | None, owner: str
) -> list[int] | None:
    """Where a frame with these names, or other labels, has each column. None: go by position."""
    wanted, given = schema.names or schema.keys, names or keys
    if wanted is None or given is None:
        return None
    if names and names == schema.names:
        return list(range(len(wanted)))
    if not (schema.names and names):
        # A file turns the name 2021 into "2021", and a pivot table with a gap into 2021.0.
        wanted, given = (tuple(key.removesuffix(".0") for key in keys) for keys in (wanted, given))
        if sorted(wanted) != sorted(given) or len(set(given)) < len(given):
            return None
    position = {name: index for index, name in enumerate(given)}
    if schema.is_underscored:
        position = {underscored(name): index for name, index in position.items()} | position
    if absent := [name for name in wanted if name not in position]:
        alike = [name for name in given if name.strip().lower() == absent[0].strip().lower()]
        hint = f" It has {alike[0]!r}, which differs in spaces or case." if alike else ""
        raise ValueError(f"X lacks columns that {owner} was fitted with: {absent}.{hint}")
    return [position[name] for name in wanted]


def warn_of_moved_labels(schema: Schema, given: Sequence[str] | None, owner: str) -> None:
    """Warn if columns go by position, although one of `fit`'s labels is now in another place."""
    if schema.keys is None or given is None:
        return
    known = set(schema.keys)
    for old, new in zip(schema.keys, given, strict=True):
        if new != old and new in known:
            warnings.warn(
                f"X has column {new} where {owner} was fitted with column {old}, and is read as "
                "that one: labels that are not text go by position. To match them by name, use "
                "`X.rename(columns=str)` in fit and here.",
                UserWarning,
                stacklevel=2,
            )
            return


def marked_columns(
    marks: Any, names: Sequence[str] | None, n_columns: int, parameter: str
) -> set[int]:
    """The columns that a parameter marks, by name, by index or with a mask."""
    marks = [] if marks is None else list(marks)
    if marks and all(isinstance(mark, bool | np.bool_) for mark in marks):
        if len(marks) != n_columns:
            raise ValueError(
                f"{parameter} is a mask of {len(marks)} columns, but X has {n_columns}."
            )
        return set(np.flatnonzero(marks).tolist())
    marked = set()
    for mark in marks:
        if isinstance(mark, str) and mark in (names or ()):
            marked.add((names or ()).index(mark))
        elif isinstance(mark, int | np.integer) and -n_columns <= mark < n_columns:
            marked.add(int(mark) % n_columns)
        else:
            raise ValueError(f"{parameter} has {mark!r}, which is not a column of X.")
    if len(marks) == n_columns > len(marked) and set(marks) <= {0, 1}:
        warnings.warn(
            f"{parameter} holds only zeros and ones, which are read as column indices. If it is a "
            "mask, pass booleans.",
            UserWarning,
            stacklevel=2,
        )
    return marked
