"""Exact bin edges from columns that no machine holds whole.

The binning policy asks only for order statistics. Each partition is sorted where it lies, and the
client searches: it names pivots, and learns how many values are at most each one and which two
values lie either side of it. That cuts the sorted column at a known rank. Pieces that hold a
wanted rank are cut again, evenly in the bits of their values, so any data needs few rounds.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gputrees.dask import tasks
from gputrees.dask.table import SpreadTable
from gputrees.data.bins import Bins, find_bounds, make_bins
from gputrees.data.table import Table, refuse_infinity

_PIVOTS_PER_COLUMN = 1024  # in one round, shared among the column's pieces that need cutting
_FEWEST_PIECES = 4  # that one piece is cut into
_SIGN_BIT = np.int64(-(2**63))


class Cuts(NamedTuple):
    """Places in one sorted column, each between two different values."""

    ranks: np.ndarray  #: int64: how many values lie before each cut
    below: np.ndarray  #: the largest of them, or NaN
    above: np.ndarray  #: the smallest of the rest, or NaN

    def pieces_of(self, ranks: np.ndarray) -> np.ndarray:
        """The cut before each rank."""
        return self.ranks.searchsorted(ranks, "right") - 1

    def refined(self, more: "Cuts") -> "Cuts":
        """These cuts and `more`, ascending and without repeats."""
        both = Cuts(*map(np.concatenate, zip(self, more, strict=True)))
        _, distinct = np.unique(both.ranks, return_index=True)
        return Cuts(*(values[distinct] for values in both))


def find_bins(table: SpreadTable, max_bins: int, counted: np.ndarray | None) -> Bins:
    """Every column's bins, from the rows where `counted` is set (None: all of them)."""
    columns = SpreadColumns(table, counted)
    lower, upper = find_bounds(columns, min(max_bins, len(table) + 1))
    return make_bins(lower, upper, [column.subset_levels for column in table.schema.columns])


class SpreadColumns:
    """`SortedColumns` over a cluster. It remembers every cut, so later questions cost less."""

    def __init__(self, table: SpreadTable, counted: np.ndarray | None) -> None:
        self._client = table.client
        kept = (None if counted is None else counted[rows] for rows in table.rows)
        self._parts = table.map(sort_columns, kept)
        self._cuts = self._ask(dict.fromkeys(range(len(table.schema)), np.array([-np.inf, np.inf])))
        extremes = np.array([cuts.below for cuts in self._cuts.values()])
        refuse_infinity(table.schema, np.isinf(extremes).any(axis=1))
        self.sizes = np.array([cuts.ranks[-1] for cuts in self._cuts.values()])

    def values_at(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        values = np.empty(ranks.shape)
        for row, cuts in enumerate(self._settle(columns, ranks, whole_runs=False)):
            piece = cuts.pieces_of(ranks[row])
            is_first = ranks[row] == cuts.ranks[piece]
            values[row] = np.where(is_first, cuts.above[piece], cuts.below[piece + 1])
        return values + 0.0  # −0 becomes +0

    def runs_at(self, columns: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts, ends = np.empty((2, *ranks.shape), np.int64)
        for row, cuts in enumerate(self._settle(columns, ranks, whole_runs=True)):
            piece = cuts.pieces_of(ranks[row])
            starts[row], ends[row] = cuts.ranks[piece], cuts.ranks[piece + 1]
        return starts, ends

    def _settle(self, columns: np.ndarray, ranks: np.ndarray, *, whole_runs: bool) -> list[Cuts]:
        """The columns' cuts, once they tell the value at each rank or, if asked, its whole run."""
        wanted = dict(zip(columns.tolist(), ranks, strict=True))
        while wanted:
            pivots = {c: _next_pivots(self._cuts[c], wanted[c], whole_runs) for c in wanted}
            wanted = {column: wanted[column] for column in wanted if len(pivots[column])}
            if wanted:
                for column, more in self._ask({c: pivots[c] for c in wanted}).items():
                    self._cuts[column] = self._cuts[column].refined(more)
        return [self._cuts[column] for column in columns.tolist()]

    def _ask(self, pivots: dict[int, np.ndarray]) -> dict[int, Cuts]:
        answers = tasks.ask_workers(self._client, cut_columns, self._parts, pivots)
        return {column: _merged(answer[column] for answer in answers) for column in pivots}


def sort_columns(part: Table, kept: np.ndarray | None) -> np.ndarray:
    """(columns, rows + 1): each column sorted, with NaN last. There is always one NaN."""
    block = part.block() if kept is None else part.block()[kept]
    values = np.full((block.shape[1], len(block) + 1), np.nan, block.dtype)
    values[:, :-1] = block.T
    values.sort()
    return values


def cut_columns(parts: list[np.ndarray], pivots: dict[int, np.ndarray]) -> dict[int, Cuts]:
    """For each column asked about, the cut after each pivot among these sorted partitions."""
    return {c: _merged(_cut(part[c], pivots[c]) for part in parts) for c in pivots}


def _cut(values: np.ndarray, pivots: np.ndarray) -> Cuts:
    with np.errstate(over="ignore"):  # round the pivots down, or the search would convert `values`
        nearest = pivots.astype(values.dtype)
        pivots = np.where(nearest > pivots, np.nextafter(nearest, -np.inf), nearest)
    ranks = values.searchsorted(pivots, "right")
    return Cuts(ranks, values[ranks - 1], values[ranks])  # both ends meet the last NaN


def _merged(of_parts: Iterable[Cuts]) -> Cuts:
    ranks, below, above = zip(*of_parts, strict=True)
    return Cuts(np.sum(ranks, axis=0), np.fmax.reduce(below), np.fmin.reduce(above))


def _next_pivots(cuts: Cuts, ranks: np.ndarray, whole_runs: bool) -> np.ndarray:
    """Pivots inside each piece that still hides something about one of the `ranks`."""
    piece = cuts.pieces_of(ranks)
    is_open = cuts.above[piece] < cuts.below[piece + 1]
    if not whole_runs:
        is_open &= (cuts.ranks[piece] < ranks) & (ranks < cuts.ranks[piece + 1] - 1)
    piece = np.unique(piece[is_open])[:, None]
    n_pieces = max(_PIVOTS_PER_COLUMN // max(len(piece), 1), _FEWEST_PIECES)
    low, high = _as_integers(cuts.above[piece]), _as_integers(cuts.below[piece + 1])
    step = high // n_pieces - low // n_pieces
    keys = np.unique(np.minimum(low + step * np.arange(1, n_pieces), high - 1))
    return np.where(keys < 0, _SIGN_BIT - keys, keys).view(np.float64)


def _as_integers(values: np.ndarray) -> np.ndarray:
    """int64 in the same order as the floats, with neighbours one apart and both zeros at 0."""
    bits = values.astype(np.float64).view(np.int64)
    return np.where(bits < 0, _SIGN_BIT - bits, bits)
