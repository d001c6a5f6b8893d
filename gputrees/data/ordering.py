"""Ordering the codes of a column with many categories by the target.

Subsets of so many categories overfit, and codes in sorted order mean nothing. So a category's
code becomes the rank of its statistic, which is a smoothed mean of the target. A training row
must not see its own target in its code. It gets a *fold code* instead: the code whose statistic
is nearest to what the other folds say of its category. The fitted model is an ordinary one.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gputrees.arithmetic.hashing import FOLD, FOLD_TIE, below, draw
from gputrees.arrays import Array, Place, to_host
from gputrees.data.level_sums import N_FOLDS, Extent, LevelSums, Statistics, statistics_of
from gputrees.data.schema import Schema, column_label
from gputrees.data.sparse import with_full_columns
from gputrees.data.table import Table

_LEAST_EXPLAINED = 0.015  # below this share of the variance, sorted codes predict as well

#: For each column in target order, int32 (folds, levels): the code that training rows get.
FoldCodes = dict[int, np.ndarray]


class Part(NamedTuple):
    """A run of the training rows: all of them, or one worker's. Arrays are on the host."""

    table: Table
    #: (rows, outputs): values, or class numbers.
    targets: np.ndarray
    #: (rows,), or None if all are one. Rows of weight zero play no part, and keep plain codes.
    weights: np.ndarray | None = None
    #: The first row's number in the whole table.
    first_row: int = 0

    @property
    def counted(self) -> np.ndarray | None:
        """Which rows have weight, or None if all are one."""
        return None if self.weights is None else self.weights > 0

    def each(self, step: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`Each`, for a table that has no other part."""
        return [step(self, *arguments)]


#: Gives every part's `step(part, *arguments)`. Arguments and answers grow only with the levels.
Each = Callable[..., list[Any]]


@dataclass(frozen=True)
class Ordering:
    """What turns a table as it was read into the one that trees are grown on."""

    schema: Schema
    seed: int
    #: For each column in target order, (levels,): the new code of each old one.
    new_codes: dict[int, np.ndarray]
    fold_codes: FoldCodes

    def training_table(self, part: Part, place: Place = np.asarray) -> Table:
        """A part's table with fold codes. `place` moves an array beside its matrix."""
        counted, rows = part.counted, part.first_row + np.arange(len(part.table))
        columns = {
            feature: self.training_codes(feature, _codes(part.table, feature), rows, counted)
            for feature in self.new_codes
        }
        return _with_codes(Table(part.table.matrix, self.schema), columns, place)

    def training_codes(
        self, feature: int, codes: np.ndarray, rows: np.ndarray, counted: np.ndarray | None
    ) -> np.ndarray:
        """The fold codes of some numbered rows, from their codes as they were read."""
        plain = _looked_up(self.new_codes[feature][None], 0, codes)
        return _folded(plain, self.fold_codes[feature], self.seed, rows, counted)


def orderable(schema: Schema, *, keep_order: bool) -> list[int]:
    """The columns that `learn_ordering` looks at."""
    columns = ((feature, schema.columns[feature]) for feature in schema.recoded)
    return [
        feature
        for feature, column in columns
        if (column.by_target if keep_order else column.has_many_levels)
    ]


def learn_ordering(
    each: Each, schema: Schema, n_classes: tuple[int, ...], seed: int, *, keep_order: bool = False
) -> Ordering:
    """Order a table's columns of many categories. `n_classes` is empty for values.

    With `keep_order`, as in a warm start, the schema stays and only the fold codes are learnt.
    """
    columns, new_codes, fold_codes = list(schema.columns), {}, {}
    features = orderable(schema, keep_order=keep_order)
    extents = [Extent.joined(each(_extent))] if features else []
    if features and not n_classes:  # a few wild values would hide what a column says of the rest
        extents += extents[0].without_wild_tails()
    for feature in features:
        candidates = (
            statistics_of(sum(rest, first))
            for extent in extents
            for first, *rest in zip(*each(_sums, feature, extent, n_classes, seed), strict=True)
        )
        found = max(candidates, key=lambda found: found.explained)
        categories = columns[feature].categories or ()
        if keep_order:
            order = np.arange(len(categories))
        elif found.explained >= _LEAST_EXPLAINED:
            order = np.argsort(found.overall, kind="stable")
            categories = tuple(categories[code] for code in order)
            columns[feature] = replace(columns[feature], categories=categories, by_target=True)
        else:
            continue
        found = Statistics(found.explained, found.overall[order], found.out_of_fold[:, order])
        new_codes[feature], fold_codes[feature] = np.argsort(order), _nearest_codes(found, seed)
    schema = replace(schema, columns=tuple(columns)) if new_codes else schema
    return Ordering(schema, seed, new_codes, fold_codes)


def with_fold_codes(
    table: Table, fold_codes: FoldCodes, seed: int, counted: np.ndarray | None, place: Place
) -> Table:
    """The training rows as the trees saw them, from the same rows as read for a prediction."""
    columns = {
        feature: _folded(_codes(table, feature), by_fold, seed, np.arange(len(table)), counted)
        for feature, by_fold in fold_codes.items()
    }
    return _with_codes(table, columns, place)


def warn_of_shared_bins(schema: Schema, max_bins: int) -> None:
    """Warn of each column whose categories, in sorted order, outnumber the bins."""
    for feature in orderable(schema, keep_order=False):
        column = schema.columns[feature]
        if not column.by_target and (n_levels := len(column.categories or ())) >= max_bins:
            warnings.warn(
                f"Column {column_label(schema.names, feature)} has {n_levels:,} categories for "
                f"{max_bins - 1:,} bins. With many_categories='sorted', those that share a bin are "
                "unrelated, and no split can part them. Use 'by_target', or raise max_bins.",
                UserWarning,
                stacklevel=2,
            )


def _extent(part: Part) -> Extent:
    weights = np.ones(1) if part.weights is None else part.weights
    targets = (part.targets if part.weights is None else part.targets[weights > 0]).astype(float)
    return Extent.of(targets, float(weights.max()))


def _sums(
    part: Part, feature: int, extent: Extent, n_classes: tuple[int, ...], seed: int
) -> list[LevelSums]:
    """Each output's sums over one column."""
    codes, n_levels = _codes(part.table, feature), len(part.table.schema.columns[feature].levels)
    weights = np.ones(len(codes)) if part.weights is None else part.weights
    rows = np.flatnonzero((weights > 0) & ~np.isnan(codes))
    cells = _folds(seed, rows + part.first_row) * n_levels + codes[rows].astype(np.int64)
    units, found = extent.units(weights[rows]), []
    for output, target in enumerate(part.targets[rows].T):
        count = n_classes[output] if n_classes else 0
        target = target if count else extent.shares(target, output)
        found.append(LevelSums.of(cells, n_levels, target, units, count))
    return found


def _folds(seed: int, rows: np.ndarray) -> np.ndarray:
    bits = draw(np.uint64(seed), FOLD + rows.astype(np.uint64))
    return below(bits, np.uint64(N_FOLDS)).astype(np.int64)


def _nearest_codes(found: Statistics, seed: int) -> np.ndarray:
    """(folds, levels): the code whose overall statistic is nearest to each out-of-fold one.

    Among codes that tie, one is drawn. If training rows all took the same, thresholds would fall
    among the others, and part categories that are alike.
    """
    order = np.argsort(found.overall, kind="stable")
    values, starts, sizes = np.unique(found.overall[order], return_index=True, return_counts=True)
    nearest = np.searchsorted((values[:-1] + values[1:]) / 2, found.out_of_fold)
    cells = np.arange(nearest.size, dtype=np.uint64).reshape(nearest.shape)
    drawn = below(draw(np.uint64(seed), FOLD_TIE + cells), sizes[nearest].astype(np.uint64))
    return order[starts[nearest] + drawn.astype(np.int64)].astype(np.int32)


def _folded(
    codes: np.ndarray, by_fold: np.ndarray, seed: int, rows: np.ndarray, counted: np.ndarray | None
) -> np.ndarray:
    """Some numbered rows' plain codes, with fold codes in the `counted` ones (None: all)."""
    found = _looked_up(by_fold, _folds(seed, rows), codes)
    return found if counted is None else np.where(counted, found, codes)


def _looked_up(table: np.ndarray, rows: np.ndarray | int, codes: np.ndarray) -> np.ndarray:
    """`table[rows, codes]`, with NaN where a code is."""
    is_missing = np.isnan(codes)
    return np.where(is_missing, np.nan, table[rows, np.where(is_missing, 0, codes).astype(int)])


def _codes(table: Table, feature: int) -> np.ndarray:
    return to_host(table.block(columns=slice(feature, feature + 1)))[:, 0]


def _with_codes(table: Table, columns: dict[int, np.ndarray], place: Place) -> Table:
    """A copy of a table, with some columns replaced; the table itself if none is."""
    if not columns:
        return table
    if sparse.issparse(table.matrix):
        # Every cell of these columns is stored, since the blank rows differ in their folds.
        return Table(with_full_columns(table.matrix, columns), table.schema)
    matrix: Array = table.matrix.copy(order="K")
    for feature, codes in columns.items():
        matrix[:, feature] = codes if isinstance(matrix, np.ndarray) else place(codes)
    return Table(matrix, table.schema)
