"""Binning sparse rows on the host, at a cost in proportion to their stored cells."""

from dataclasses import replace

import numpy as np

from gputrees.arrays import spans
from gputrees.data.bins import MISSING_BIN, BinnedRows, Bins, find_bounds, pack_bins
from gputrees.data.sparse import SparseColumns, SparseRows, first_not_below

#: One type for any number of bins: beside a cell's column number, a narrower one saves little.
SPARSE_CELL = np.dtype(np.uint16)


class CountedColumns:
    """`SortedColumns` that holds each distinct value of a column once, with its count."""

    def __init__(
        self, cells: SparseColumns, columns: slice, defaults: np.ndarray, counted: np.ndarray
    ) -> None:
        """A run of columns, in the rows where `counted` is set."""
        starts, defaults = cells.starts[columns.start : columns.stop + 1], defaults[columns]
        stored, numbers = slice(starts[0], starts[-1]), np.arange(len(defaults))
        is_counted = counted[cells.rows[stored]]
        column = np.repeat(numbers, np.diff(starts))[is_counted]
        n_defaults = np.count_nonzero(counted) - np.bincount(column, minlength=len(defaults))
        has_defaults = (n_defaults > 0) & ~np.isnan(defaults)

        # A key orders cells by column and then by value. One cell stands for a column's defaults.
        column = np.concatenate([numbers[has_defaults], column])
        value = np.concatenate([defaults[has_defaults], cells.stored[stored][is_counted]])
        column, value = column[~np.isnan(value)], value[~np.isnan(value)]
        distinct = np.unique(value)
        keys = column * len(distinct) + np.searchsorted(distinct, value)
        runs, counts = np.unique(keys, return_counts=True)
        counts[np.searchsorted(runs, keys[: has_defaults.sum()])] += n_defaults[has_defaults] - 1

        #: Each run's column and value, in the order of both.
        self.column, rank = np.divmod(runs, max(len(distinct), 1))
        self.value = distinct[rank] + 0.0  # −0 becomes +0
        self.sizes = np.bincount(self.column, counts, len(defaults)).astype(np.int64)
        # Ranks count on from column to column, so that one search serves them all.
        self._run_bounds = np.concatenate([[0], np.cumsum(counts)])
        self._first_ranks = (np.cumsum(self.sizes) - self.sizes)[:, None]

    def values_at(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return self.value[self._run_at(columns, ranks)]

    def runs_at(self, columns: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        run, first = self._run_at(columns, ranks), self._first_ranks[columns]
        return self._run_bounds[run] - first, self._run_bounds[run + 1] - first

    def _run_at(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._run_bounds, self._first_ranks[columns] + ranks, "right") - 1

    def bins(self, max_bins: int, levels: np.ndarray) -> Bins:
        """The bins that `find_bounds` would give, though only columns of many values ask it."""
        sizes = np.bincount(self.column, minlength=len(levels)) * (levels == 0)
        is_crowded = sizes >= max_bins
        lower, upper = find_bounds(self, max_bins, np.flatnonzero(is_crowded))
        is_own_bin = ((levels == 0) & ~is_crowded)[self.column]
        sizes = np.minimum(sizes, max_bins - 1)
        is_cut = np.repeat(is_crowded, sizes)
        bounds = np.empty((2, len(is_cut)))
        bounds[:, ~is_cut] = self.value[is_own_bin]
        bounds[:, is_cut] = lower.ravel(), upper.ravel()
        return pack_bins(bounds[0], bounds[1], sizes, levels)


def bin_sparse_rows(rows: SparseRows, bins: Bins, cells_per_pass: int) -> SparseRows:
    """The rows as bins. A cell in the same bin as its column's default is no longer stored."""
    stored = np.empty(len(rows.stored), SPARSE_CELL)
    for part in spans(len(stored), cells_per_pass):
        stored[part] = _bins_of(rows.stored[part], rows.features[part], bins)
    defaults = _bins_of(rows.defaults, np.arange(len(rows.defaults)), bins).astype(SPARSE_CELL)
    return replace(rows, stored=stored, defaults=defaults).storing(
        stored != defaults[rows.features]
    )


def without_rare_columns(
    data: BinnedRows, least_cells: int, sizes: np.ndarray | None = None
) -> BinnedRows:
    """Leave no bins and no cells to the columns that store fewer than `least_cells`.

    A split sends all the defaults one way, so such a column cannot fill a leaf of that many rows.
    `sizes` is each column's stored cells, if these are only some of the rows.
    """
    cells = data.cells
    sizes = np.bincount(cells.features, minlength=cells.shape[1]) if sizes is None else sizes
    bins = bins_of_common(data.bins, sizes, least_cells)
    return BinnedRows(cells.storing((bins.counts > 0)[cells.features]), bins)


def bins_of_common(bins: Bins, sizes: np.ndarray, least_cells: int) -> Bins:
    """The bins that `without_rare_columns` leaves."""
    is_kept = sizes >= min(least_cells, sizes.max())  # a histogram needs some bin
    if is_kept.all():
        return bins
    bounds = np.repeat(is_kept, bins.counts)
    return Bins(bins.lower[bounds], bins.upper[bounds], bins.counts * is_kept, bins.categorical)


def _bins_of(values: np.ndarray, features: np.ndarray, bins: Bins) -> np.ndarray:
    """As in `Backend.bin`: the first bin whose largest value is not below, or else the last."""
    missing = bins.starts[features]
    last = missing + bins.counts[features] - 1
    found = np.minimum(first_not_below(bins.upper, missing + 1, last, values), last)
    return np.where(np.isnan(values), MISSING_BIN, found - missing)
