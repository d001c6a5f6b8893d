"""The table with its added columns, binned once for all the folds and members.

Only a column of mean targets differs by fold. It is learnt from the fold's training rows, each of
which gets what the other inner folds say. The finished model looks up the means of all the rows,
which are on the same scale and less noisy.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gputrees.arrays import Array, beside, to_host
from gputrees.builder import binning
from gputrees.builder.auto.folds import N_INNER_FOLDS, Fold
from gputrees.builder.dataset import LocalDataset
from gputrees.builder.memory import Budget
from gputrees.data.added import CALENDAR_PARTS, COUNT, TARGET, AddedColumn, level_keys
from gputrees.data.bins import BinnedRows, Bins, join_bins
from gputrees.data.columns import Column
from gputrees.data.fixed_point import fixed_point_sum
from gputrees.data.schema import Schema
from gputrees.data.table import Table

MAX_BINS = 256
_MEAN_BINS = 32  # with more, trees could tell a level's inner folds apart, and so its rows' targets
_PRIOR_ROWS = 2.0  # a level's mean is mixed with so many rows at the overall mean
_MOST_CHANNELS = 4  # of many classes, only the largest get columns of their shares
_MOST_PAIR_LEVELS = 2**15  # the most common; it bounds the size of the model


class ColumnSpec(NamedTuple):
    """An added column before anything is learnt for it."""

    operation: str
    sources: tuple[int, ...]
    #: For `TARGET` in a classifier, the class whose share it is.
    label: int = 0


class FoldTable(NamedTuple):
    """What one fold's members train on."""

    data: BinnedRows
    #: For each feature, a given column's number or an added column's spec.
    features: list[int | ColumnSpec]
    #: The held-out rows, with the same features.
    held_out: Table


class FeatureGenerator:
    """The given columns of a dataset whose target is on the host, and any that are made of them."""

    def __init__(
        self, dataset: LocalDataset, monotonic: np.ndarray, groups: np.ndarray | None
    ) -> None:
        self.dataset, self.schema, self.monotonic = dataset, dataset.schema, monotonic
        examples, self._groups = dataset.shard.examples, groups
        self._counted, self._targets = examples.counted, examples.targets
        weights = examples.weighted(np.ones(len(examples)))
        weights = weights / weights.max()
        self._weights = weights * (np.count_nonzero(weights) / fixed_point_sum(weights))
        #: The classes that get columns of their shares. Values have one column too.
        self.labels = [1] if dataset.n_classes == 2 else [0]
        if dataset.n_classes > 2:
            largest = np.argsort(-dataset.class_sizes(), kind="stable")[:_MOST_CHANNELS]
            self.labels = sorted(largest.tolist())
        self._levels = cache(self._find_levels)
        self._binned: dict[ColumnSpec, BinnedRows] = {}

        table = dataset.table
        #: The columns that others may be made of. Full columns would swamp a sparse table.
        self.usable = [] if table.stays_sparse else np.flatnonzero(monotonic == 0).tolist()
        replaced = {index for index in self.usable if self.schema.columns[index].has_many_levels}
        #: The given columns that trees test. Means and counts stand for those of many categories.
        self.shown = [index for index in range(len(self.schema)) if index not in replaced]
        data = self._bin(table, self._counted)
        self._given = [_selected(data, self.shown) if replaced else data] if self.shown else []

    def first_specs(self) -> list[ColumnSpec]:
        """The columns that need no screening: those of many categories, and of dates."""
        specs = []
        for index in self.usable:
            column = self.schema.columns[index]
            if column.has_many_levels:
                specs += self.specs_of_levels((index,))
            elif column.kind == "date" and column.categories is None:
                parts = [ColumnSpec(part, (index,)) for part in CALENDAR_PARTS]
                specs += [part for part in parts if _varies(self._training_cells(part))]
        return specs

    def specs_of_levels(self, sources: tuple[int, ...]) -> list[ColumnSpec]:
        """The count and the mean targets of one column's categories, or of two columns' pairs."""
        return [
            ColumnSpec(COUNT, sources),
            *(ColumnSpec(TARGET, sources, each) for each in self.labels),
        ]

    def bin_shared(self, specs: Sequence[ColumnSpec]) -> None:
        """Bin those that are the same in every fold, if that is not done yet."""
        for spec in specs:
            if spec.operation != TARGET and spec not in self._binned:
                cells = self._training_cells(spec)
                self._binned[spec] = self._bin(_plain_table([cells]), self._counted)

    def fold_table(self, fold: Fold, specs: Sequence[ColumnSpec]) -> FoldTable:
        """The given columns and some added ones, of which the shared ones are already binned."""
        shared = [spec for spec in specs if spec.operation != TARGET]
        means = [spec for spec in specs if spec.operation == TARGET]
        parts = self._given + [self._binned[spec] for spec in shared]
        if means:
            inner = fold.inner_folds()
            table = _plain_table([self._fold_means(spec, fold, inner) for spec in means])
            parts.append(self._bin(table, fold.is_training, _MEAN_BINS))
        features: list[int | ColumnSpec] = [*self.shown, *shared, *means]
        data = self._side_by_side(parts)
        if data.is_sparse:
            return FoldTable(data, features, self.dataset.table.take(fold.held_out))
        cells = to_host(data.cells[self.dataset.backend.asarray(fold.held_out)])
        values = data.bins.upper[data.bins.starts + cells]
        columns = [self.schema.columns[f] if isinstance(f, int) else Column() for f in features]
        return FoldTable(data, features, Table(values, Schema(tuple(columns), None, False)))

    def learnt(self, spec: ColumnSpec) -> AddedColumn:
        """The column as the finished model has it, learnt from all the rows."""
        column = AddedColumn(spec.operation, spec.sources)
        if spec.operation not in (COUNT, TARGET):
            return column
        keys, levels = self._levels(spec.sources)
        if spec.operation == COUNT:
            values = np.bincount(levels, self._weights > 0)
        else:
            excess = self._excess(spec, self._weights)
            values = np.bincount(levels, excess) / (
                np.bincount(levels, self._weights) + _PRIOR_ROWS
            )
        return replace(column, keys=keys, values=values[: len(keys)])

    def _training_cells(self, spec: ColumnSpec) -> np.ndarray:
        cells = self.learnt(spec).compute(
            {each: self.dataset.table.column(each) for each in spec.sources}
        )
        if spec.operation != COUNT:
            return cells
        # A later row was not counted, and nor was its group, so a training row leaves out its own.
        own: np.ndarray | float = 1.0
        if self._groups is not None:
            keys, levels = self._levels(spec.sources)
            alike = np.unique(self._groups * (len(keys) + 1) + levels, return_inverse=True)[1]
            own = np.bincount(alike, self._weights > 0)[alike]
        return np.maximum(cells - own, 0.0)

    def _find_levels(self, sources: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The keys that the model keeps, and each row's place among them, or else their number."""
        of_rows = level_keys([self.dataset.table.column(source) for source in sources])
        keys, levels = np.unique(of_rows, return_inverse=True)
        if len(sources) == 1 or len(keys) <= _MOST_PAIR_LEVELS:
            return keys, levels.astype(np.int32)
        kept = np.sort(np.argsort(-np.bincount(levels), kind="stable")[:_MOST_PAIR_LEVELS])
        places = np.full(len(keys), len(kept), np.int32)
        places[kept] = np.arange(len(kept))
        return keys[kept], places[levels]

    def _excess(self, spec: ColumnSpec, weights: np.ndarray) -> np.ndarray:
        """How far each row's target is above the mean, times its weight."""
        targets = self._targets == spec.label if self.dataset.classes else self._targets
        mean = fixed_point_sum(weights * targets) / fixed_point_sum(weights)
        return weights * (targets - mean)

    def _fold_means(self, spec: ColumnSpec, fold: Fold, inner: np.ndarray) -> np.ndarray:
        keys, levels = self._levels(spec.sources)
        weights, size = self._weights * fold.is_training, len(keys) + 1
        places = inner * size + levels

        def of_other_rows(values: np.ndarray) -> np.ndarray:
            # `bincount` adds in the order of the rows, so its sums are the same on any machine.
            own = np.bincount(places, values, N_INNER_FOLDS * size)[places]
            return np.bincount(levels, values, size)[levels] - own * fold.is_training

        means = of_other_rows(self._excess(spec, weights)) / (of_other_rows(weights) + _PRIOR_ROWS)
        return np.where(levels < len(keys), means, 0.0)

    def _side_by_side(self, parts: list[BinnedRows]) -> BinnedRows:
        if len(parts) == 1:
            return parts[0]
        xp = self.dataset.backend.xp
        cells = xp.ascontiguousarray(xp.concatenate([part.cells for part in parts], axis=1))
        return BinnedRows(cells, join_bins([part.bins for part in parts]))

    def _bin(self, table: Table, counted: Array | None, max_bins: int = MAX_BINS) -> BinnedRows:
        backend, limit = self.dataset.backend, self.dataset.resources.memory_limit
        with backend.device_lock():
            budget = binning.reserve_table(Budget.of(backend, limit), table, max_bins)
            return binning.bin_table(backend, table, max_bins, counted, budget)


def _plain_table(columns: list[np.ndarray]) -> Table:
    return Table(np.array(columns).T, Schema((Column(),) * len(columns), None, False))


def _selected(data: BinnedRows, features: list[int]) -> BinnedRows:
    bins, cells = data.bins, data.cells.take(beside(np.array(features), data.cells), axis=1)
    kept = np.isin(np.arange(len(bins.counts)), features)
    own = kept.repeat(bins.counts)
    return BinnedRows(
        cells, Bins(bins.lower[own], bins.upper[own], bins.counts[kept], bins.categorical[kept])
    )


def _varies(cells: np.ndarray) -> bool:
    return bool(np.fmin.reduce(cells) < np.fmax.reduce(cells))
