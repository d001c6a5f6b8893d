"""Ordering the codes of a column with many categories by the target.

A forest's subsets of so many categories overfit, and codes in sorted order mean nothing. So a
category's code becomes the rank of its statistic, which is a smoothed mean of the target. A
training row must not see its own target in its code. It gets a *fold code* instead: the code whose
statistic is nearest to what the other folds say of its category. If they lack the category, it is
missing, as a new one is in a prediction. The fitted model is an ordinary one.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic.hashing import FOLD_TIE, below, draw, folds_of
from gputrees.arrays import Place
from gputrees.data.level_sums import N_FOLDS, Extent, LevelSums, statistics_of
from gputrees.data.schema import Schema, column_label
from gputrees.data.table import Table

NO_CODE = -1  # in a table of codes, it stands for a missing value

#: For columns of many categories, int32 (folds, levels): the code that training rows get.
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


#: Gives every part's `step(part, *arguments)`. Arguments and answers grow only with the levels.
Each = Callable[..., list[Any]]


@dataclass(frozen=True)
class Ordering:
    """What turns a table as it was read into the one that trees are grown on."""

    schema: Schema
    seed: int
    #: For each recoded column, (levels,): the new code of each old one.
    new_codes: dict[int, np.ndarray]
    fold_codes: FoldCodes
    #: For each column that is added after the last, the one whose codes it is made from.
    sources: dict[int, int] = field(default_factory=dict)

    def training_table(self, part: Part, place: Place = np.asarray) -> Table:
        """A part's table with fold codes. `place` moves an array beside its matrix."""
        columns = {feature: self.training_codes(part, feature) for feature in self.new_codes}
        return part.table.with_columns(columns, self.schema, place)

    def training_codes(self, part: Part, feature: int, rows: Any = slice(None)) -> np.ndarray:
        """One recoded column, in a run or a list of a part's rows."""
        codes = part.table.column(self.sources.get(feature, feature), rows)
        plain = _looked_up(self.new_codes[feature][None], 0, codes)
        if feature not in self.fold_codes:
            return plain
        own = np.arange(*rows.indices(len(part.table))) if isinstance(rows, slice) else rows
        counted = None if part.weights is None else part.weights[rows] > 0
        return _folded(plain, self.fold_codes[feature], self.seed, part.first_row + own, counted)


def orderable(schema: Schema) -> list[int]:
    """The columns that `learn_ordering` looks at."""
    return [feature for feature in schema.recoded if schema.columns[feature].has_many_levels]


def stays_sorted(schema: Schema, many_categories: str) -> bool:
    """Whether a fit has nothing to learn of its columns. A warm start keeps an earlier order."""
    columns = [schema.columns[feature] for feature in orderable(schema)]
    return not any(column.by_target or many_categories != "sorted" for column in columns)


def learn_ordering(
    each: Each, schema: Schema, n_classes: tuple[int, ...], seed: int, *, keep_order: bool = False
) -> Ordering:
    """Order a table's columns of many categories. `n_classes` is empty for values.

    With `keep_order`, as in a warm start, the schema stays and only the fold codes are learnt.
    """
    columns, new_codes, fold_codes = list(schema.columns), {}, {}
    features = orderable(schema)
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
        order = np.arange(len(categories))
        if not keep_order and found.beats_chance(extents[0].n_rows):
            order = np.argsort(found.overall, kind="stable")
            categories = tuple(categories[code] for code in order)
            columns[feature] = replace(columns[feature], categories=categories, by_target=True)
        codes = order
        if columns[feature].by_target:
            codes = _nearest_codes(found.overall[order], found.out_of_fold[:, order], seed)
        elif found.is_known.all():
            continue
        new_codes[feature] = np.argsort(order)
        fold_codes[feature] = np.where(found.is_known[:, order], codes, NO_CODE).astype(np.int32)
    schema = replace(schema, columns=tuple(columns)) if new_codes else schema
    return Ordering(schema, seed, new_codes, fold_codes)


def with_fold_codes(
    table: Table, fold_codes: FoldCodes, seed: int, counted: np.ndarray | None, place: Place
) -> Table:
    """The training rows as the trees saw them, from the same rows as read for a prediction."""
    columns = {
        feature: _folded(table.column(feature), by_fold, seed, np.arange(len(table)), counted)
        for feature, by_fold in fold_codes.items()
    }
    return table.with_columns(columns, table.schema, place)


def warn_of_shared_bins(schema: Schema, many_categories: str, max_bins: int) -> None:
    """Warn of each column whose categories, in sorted order, outnumber the bins."""
    for feature in orderable(schema) if many_categories == "sorted" else ():
        column = schema.columns[feature]
        if not column.by_target and (n_levels := len(column.categories or ())) >= max_bins:
            warnings.warn(
                f"Column {column_label(schema.names, feature)} has {n_levels:,} categories for "
                f"{max_bins - 1:,} bins. With many_categories='sorted', those that share a bin are "
                "unrelated, and no split can part them. Use 'by_target', or raise max_bins.",
                UserWarning,
                stacklevel=2,
            )


def level_rows(part: Part, feature: int) -> np.ndarray:
    """int64 (levels,): how many of a part's rows with weight each category has."""
    codes, n_levels = part.table.column(feature), len(part.table.schema.columns[feature].levels)
    codes = codes if part.weights is None else codes[part.weights > 0]
    return np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=n_levels)


def _extent(part: Part) -> Extent:
    weights = np.ones(1) if part.weights is None else part.weights
    targets = (part.targets if part.weights is None else part.targets[weights > 0]).astype(float)
    return Extent.of(targets, float(weights.max()))


def _sums(
    part: Part, feature: int, extent: Extent, n_classes: tuple[int, ...], seed: int
) -> list[LevelSums]:
    """Each output's sums over one column."""
    codes, n_levels = part.table.column(feature), len(part.table.schema.columns[feature].levels)
    weights = np.ones(len(codes)) if part.weights is None else part.weights
    rows = np.flatnonzero((weights > 0) & ~np.isnan(codes))
    folds = folds_of(seed, rows + part.first_row, N_FOLDS)
    strata = folds * n_levels + codes[rows].astype(np.int64)
    units, found = extent.units(weights[rows]), []
    for output, target in enumerate(part.targets[rows].T):
        count = n_classes[output] if n_classes else 0
        target = target if count else extent.shares(target, output)
        found.append(LevelSums.of(strata, n_levels, target, units, count))
    return found


def _nearest_codes(overall: np.ndarray, out_of_fold: np.ndarray, seed: int) -> np.ndarray:
    """(folds, levels): the code whose overall statistic is nearest to each out-of-fold one.

    Among codes that tie, one is drawn. If training rows all took the same, thresholds would fall
    among the others, and part categories that are alike.
    """
    order = np.argsort(overall, kind="stable")
    values, starts, sizes = np.unique(overall[order], return_index=True, return_counts=True)
    nearest = np.searchsorted((values[:-1] + values[1:]) / 2, out_of_fold)
    numbers = np.arange(nearest.size, dtype=np.uint64).reshape(nearest.shape)
    drawn = below(draw(np.uint64(seed), FOLD_TIE + numbers), sizes[nearest].astype(np.uint64))
    return order[starts[nearest] + drawn.astype(np.int64)]


def _folded(
    codes: np.ndarray, by_fold: np.ndarray, seed: int, rows: np.ndarray, counted: np.ndarray | None
) -> np.ndarray:
    """Some numbered rows' plain codes, with fold codes in the `counted` ones (None: all)."""
    found = _looked_up(by_fold, folds_of(seed, rows, N_FOLDS), codes)
    return found if counted is None else np.where(counted, found, codes)


def _looked_up(table: np.ndarray, rows: np.ndarray | int, codes: np.ndarray) -> np.ndarray:
    """`table[rows, codes]`, with NaN where a code is, and for `NO_CODE`."""
    is_missing = np.isnan(codes)
    found = table[rows, np.where(is_missing, 0, codes).astype(int)]
    return np.where(is_missing | (found == NO_CODE), np.nan, found)
