"""The binning policy: where each column is cut.

A bin is a run of a column's sorted values. Bin 0 holds missing values, and the rest are in
ascending order. The policy only asks for order statistics, so a backend answers from wherever
the sorted columns are: host memory, a device or a cluster.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from gputrees.arrays import Array
from gputrees.data.sparse import SparseRows

MISSING_BIN = 0
MAX_SUBSET_LEVELS = 64  # the bits of a split's category mask
SET_WORD_BITS = 32
_TAIL_DIVISOR = 6  # one bin in this many lies in each tail, where bins narrow


@dataclass(frozen=True)
class Bins:
    """Every column's bins, on the host."""

    #: float64 (bins of all features,): the smallest and the largest training value in each bin,
    #: and NaN in a missing bin. Bin b of feature f is at `starts[f] + b`.
    lower: np.ndarray
    upper: np.ndarray
    #: int32 (features,): how many bins a feature has, the missing bin included. For a booster, a
    #: sparse column that can never be split has none.
    counts: np.ndarray
    #: bool (features,): split into subsets. Category code c is then bin c + 1.
    categorical: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        """int64 (features,): where each feature's bins start in `lower` and `upper`."""
        return np.cumsum(self.counts, dtype=np.int64) - self.counts

    @cached_property
    def searched(self) -> np.ndarray:
        """int32: the features that have bins, ascending."""
        return np.flatnonzero(self.counts).astype(np.int32)

    @cached_property
    def width(self) -> int:
        """How many bins a histogram needs, to suit any feature."""
        return max(2, int(self.counts.max()))

    @cached_property
    def set_words(self) -> int:
        """How many words a booster's set of bins takes, to suit any categorical feature."""
        return -(-int(self.counts.max(initial=0, where=self.categorical)) // SET_WORD_BITS)

    @property
    def cell_dtype(self) -> np.dtype:
        """The type of a cell of the binned matrix."""
        return cell_dtype(self.width)


class BinnedShape(NamedTuple):
    """All that a plan for memory needs to know of some `BinnedRows`, which need not exist yet."""

    n_rows: int
    bins: Bins
    n_stored: int | None = None


@dataclass(frozen=True)
class BinnedRows:
    """The training rows as bin numbers."""

    #: In the backend's memory: uint8 or uint16 (rows, features) in C order, or else `SparseRows`
    #: of uint16, none of whose stored cells equals its default.
    cells: Array
    bins: Bins

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.cells, SparseRows)

    @property
    def n_stored(self) -> int | None:
        """How many cells are stored if they are sparse, or else None."""
        return len(self.cells.stored) if self.is_sparse else None

    @property
    def binned_shape(self) -> BinnedShape:
        return BinnedShape(self.cells.shape[0], self.bins, self.n_stored)

    def placed(self, place: Callable[[Array], Array]) -> "BinnedRows":
        """The same rows, with their cells moved by `place`."""
        cells = self.cells.placed(place) if self.is_sparse else place(self.cells)
        return BinnedRows(cells, self.bins)

    def values_at(self, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        """What some cells on the host stand for: the largest values of their bins."""
        return self.bins.upper[self.bins.starts[features] + self.cells[rows, features]]


class SortedColumns(Protocol):
    """A run of columns, each sorted, with NaN set aside and −0 counted as +0.

    Questions and answers are host arrays, with a row for each of the `columns` asked about.
    """

    #: int64 (columns,): how many values in each column are not missing.
    sizes: np.ndarray

    def values_at(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """The float64 values at int64 `ranks`, each under its column's size."""

    def runs_at(self, columns: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each rank, where the run of equal values around it starts and ends (exclusive)."""


def cell_dtype(n_bins: int) -> np.dtype:
    """The narrowest type that numbers `n_bins` bins."""
    return np.dtype(np.uint8 if n_bins <= 256 else np.uint16)


def find_bounds(
    in_order: SortedColumns, max_bins: int, wanted: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's smallest and largest value: (columns, max_bins − 1), padded with NaN.

    Columns are first cut at fixed quantiles. Ties merge some of those cuts, and the bins so
    saved go to halving the fullest ones. A column with few values ends with a bin for each.
    `wanted` picks some of the columns, in ascending order.
    """
    wanted = np.arange(len(in_order.sizes)) if wanted is None else wanted
    lower, upper = np.full((2, len(wanted), max_bins - 1), np.nan)
    columns = wanted[in_order.sizes[wanted] > 0]
    if not len(columns):
        return lower, upper
    _, ends = in_order.runs_at(columns, _quantile_ranks(in_order.sizes[columns], max_bins - 1))
    while len(columns):
        ends = _without_repeats(ends)[:, : max_bins - 1]
        starts = np.pad(ends[:, :-1], ((0, 0), (1, 0)))
        used = starts < ends
        starts = np.minimum(starts, ends - 1)
        places = np.searchsorted(wanted, columns)
        lower[places] = np.where(used, in_order.values_at(columns, starts), np.nan)
        upper[places] = np.where(used, in_order.values_at(columns, ends - 1), np.nan)

        divisible = lower[places] < upper[places]
        unfinished = divisible.any(axis=1) & ~used.all(axis=1)
        columns = columns[unfinished]
        if len(columns):
            spare = (~used[unfinished]).sum(axis=1, keepdims=True)
            bins = starts[unfinished], ends[unfinished], divisible[unfinished]
            ends = _halve_fullest(in_order, columns, *bins, spare)
    return lower, upper


def make_bins(lower: np.ndarray, upper: np.ndarray, subset_levels: Sequence[int]) -> Bins:
    """Complete `find_bounds`' result. `subset_levels` is zero for a column split as a number."""
    levels = np.asarray(subset_levels, dtype=np.int32)
    is_used = ~np.isnan(upper) & (levels == 0)[:, None]
    return pack_bins(lower[is_used], upper[is_used], is_used.sum(axis=1), levels)


def pack_bins(lower: np.ndarray, upper: np.ndarray, sizes: np.ndarray, levels: np.ndarray) -> Bins:
    """Bins from the bounds of each column in turn: `sizes` of them, or none if it has `levels`."""
    counts = (1 + sizes + levels).astype(np.int32)
    number = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    tables = np.tile(np.where(number == MISSING_BIN, np.nan, number - 1.0), (2, 1))
    is_numeric = (number != MISSING_BIN) & np.repeat(levels == 0, counts)
    tables[0, is_numeric], tables[1, is_numeric] = lower, upper
    return Bins(tables[0], tables[1], counts, levels > 0)


def coarsest_bins(n_features: int) -> Bins:
    """One bin for each feature, with which a fit needs the least memory that it could."""
    return make_bins(np.zeros((n_features, 1)), np.zeros((n_features, 1)), [0] * n_features)


def join_bins(parts: Sequence[Bins]) -> Bins:
    """The bins of several runs of columns, side by side."""
    names = (field.name for field in fields(Bins))
    return Bins(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def _quantile_ranks(sizes: np.ndarray, n_bins: int) -> np.ndarray:
    """The rank of each bin's last row. Bins narrow toward both tails, where rare cases live."""
    from_nearer_end = np.minimum(np.arange(n_bins), np.arange(n_bins)[::-1])
    widths = 2 * np.minimum(from_nearer_end, n_bins // _TAIL_DIVISOR) + 1
    return (sizes[:, None] * np.cumsum(widths) - 1) // widths.sum()


def _without_repeats(ends: np.ndarray) -> np.ndarray:
    """Each row's distinct values in order, padded with its largest."""
    ends = np.sort(ends, axis=1)
    ends[:, 1:] = np.where(ends[:, 1:] == ends[:, :-1], ends[:, -1:], ends[:, 1:])
    return np.sort(ends, axis=1)


def _halve_fullest(
    in_order: SortedColumns,
    columns: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    divisible: np.ndarray,
    spare: np.ndarray,
) -> np.ndarray:
    """`ends`, and a cut beside the median of each column's `spare` fullest divisible bins."""
    fullest_first = np.argsort(np.where(divisible, starts - ends, 0), axis=1, kind="stable")
    chosen = divisible & (np.argsort(fullest_first, axis=1) < spare)
    run_starts, run_ends = in_order.runs_at(columns, (starts + ends - 1) // 2)
    cuts = np.where(run_ends < ends, run_ends, run_starts)
    return np.hstack([ends, np.where(chosen, cuts, ends)])
