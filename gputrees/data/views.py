"""The features that a booster trains on, which are *views* of the table's columns.

Most columns are their own view. What a category means changes as the other columns are learnt, so
no one order serves a column of many. It has a view whose categories each node splits into sets.
Its codes in target order are a second view, which alone can use the rare categories.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gputrees.data.columns import Column
from gputrees.data.ordering import NO_CODE, Each, Ordering, level_rows, orderable
from gputrees.data.schema import Schema

MOST_SET_LEVELS = 2**16 - 1  # with the missing bin, all that a two-byte cell can number
_COMMON_ROWS = 10  # a category with fewer (and fewer than a leaf needs) is rare
#: The share of the rows that rare categories must have for the order to be a view. Beside sets, it
#: lets a tree tell a category's folds apart, which is fitting noise.
_LEAST_RARE_SHARE = 0.02


class _SetColumn(Column):
    """A column that is split into sets, however many categories it has."""

    @property
    def subset_levels(self) -> int:
        return len(self.categories or ())


@dataclass(frozen=True)
class Views:
    """Feature f is a view of column f, and any further views come after the last column."""

    #: The fitted schema's order. Its fold codes are those of the views that are in target order.
    ordering: Ordering
    #: int64 (features,): the column that each feature is a view of.
    columns: np.ndarray
    #: For each set view, the ascending codes that have bins. Other codes are missing values in it.
    sets: dict[int, np.ndarray]

    @classmethod
    def of(cls, schema: Schema) -> "Views":
        """Each column as it is."""
        return cls(Ordering(schema, 0, {}, {}), np.arange(len(schema)), {})

    @cached_property
    def categorical(self) -> np.ndarray:
        """bool (features,): those that are split into sets, and not by a threshold."""
        schema, categorical = self.for_training.schema, np.zeros(len(self.columns), bool)
        for feature in schema.recoded:
            categorical[feature] = schema.columns[feature].subset_levels > 0
        return categorical

    @property
    def for_prediction(self) -> Ordering:
        """What gives the table as it was read the fitted schema's codes. The next two take that."""
        return replace(self.ordering, fold_codes={})

    @cached_property
    def for_training(self) -> Ordering:
        """What makes the table that is binned."""
        found = self._with_copies(self.columns[len(self.ordering.schema) :].tolist())
        if not self.sets:
            return found
        columns, new_codes = list(found.schema.columns), dict(found.new_codes)
        for feature, codes in self.sets.items():
            new_codes[feature] = np.full(len(columns[feature].levels), NO_CODE)
            new_codes[feature][codes] = np.arange(len(codes))
            columns[feature] = _SetColumn(categories=tuple(range(len(codes))))
        schema = replace(found.schema, columns=tuple(columns))
        return replace(found, schema=schema, new_codes=new_codes)

    @cached_property
    def for_replay(self) -> Ordering:
        """What makes the table on which finished trees route the rows as they did in training.

        Thresholds need the fold codes, so sets have a plain copy of each column that has any.
        """
        return self._with_copies(list(self.ordering.fold_codes))

    def _with_copies(self, copied: Sequence[int]) -> Ordering:
        """The columns with their fold codes, and then plain copies of some."""
        schema, fold_codes = self.ordering.schema, self.ordering.fold_codes
        columns = schema.columns + tuple(schema.columns[column] for column in copied)
        names = schema.names and schema.names + tuple(schema.names[column] for column in copied)
        sources = dict(enumerate(copied, len(schema)))
        new_codes = {each: np.arange(len(columns[each].levels)) for each in (*fold_codes, *sources)}
        schema = replace(schema, columns=columns, names=names) if copied else schema
        return Ordering(schema, self.ordering.seed, new_codes, fold_codes, sources)


def learn_views(each: Each, ordering: Ordering, min_leaf_rows: int) -> Views:
    """The views of a table as it was read, whose `ordering` is known."""
    schema, sets = ordering.schema, {}
    columns, fold_codes = list(range(len(schema))), {}
    for column in orderable(schema):
        rows = np.sum(each(level_rows, column), axis=0)
        is_common = rows >= min(_COMMON_ROWS, min_leaf_rows)
        codes = np.sort(ordering.new_codes.get(column, np.arange(len(rows)))[is_common])
        n_views = -(-len(codes) // MOST_SET_LEVELS)
        runs = [codes[first::n_views] for first in range(n_views)]
        needs_order = rows[rows < _COMMON_ROWS].sum() >= _LEAST_RARE_SHARE * rows.sum()
        if needs_order and schema.columns[column].by_target:
            fold_codes[column] = ordering.fold_codes[column]
        else:
            sets[column] = runs.pop() if runs else codes
        for run in runs:
            sets[len(columns)] = run
            columns.append(column)
    moved = [column for column in ordering.new_codes if schema.columns[column].by_target]
    new_codes = {column: ordering.new_codes[column] for column in moved}
    return Views(Ordering(schema, ordering.seed, new_codes, fold_codes), np.array(columns), sets)
