"""Exact bin edges from columns that no machine holds whole.

The binning policy asks only for order statistics. Each partition is sorted where it lies, and the
client searches: it names pivots, and learns how many values are at most each one and which two
values lie either side of it. That cuts the sorted column at a known rank. Pieces that hold a
wanted rank are cut again, evenly in the bits of their values, so any data needs few rounds.
"""

from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gputrees.dask import tasks
from gputrees.dask.table import SpreadTable
from gputrees.data.bins import Bins, find_bounds, make_bins
from gputrees.data.table import Table, refuse_infinity
from gputrees.model.forest import offsets_of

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

    def merged(self, other: "Cuts") -> "Cuts":
        """The cuts at the same pivots, in the rows of both together."""
        below, above = np.fmax(self.below, other.below), np.fmin(self.above, other.above)
        return Cuts(self.ranks + other.ranks, below, above)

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
        """One round. Columns share a few flat arrays, since each array costs time to send."""
        offsets = offsets_of(np.array([len(own) for own in pivots.values()]))
        question = np.array(list(pivots)), offsets, np.concatenate(list(pivots.values()))
        answers = tasks.ask_workers(self._client, cut_columns, self._parts, *question)
        cuts = reduce(Cuts.merged, answers)
        return {
            column: Cuts(*(values[start:end] for values in cuts))
            for column, (start, end) in zip(pivots, pairwise(offsets), strict=True)
        }


def sort_columns(part: Table, kept: np.ndarray | None) -> np.ndarray:
    """(columns, rows + 1): each column sorted, with NaN last. There is always one NaN."""
    block = part.block() if kept is None else part.block()[kept]
    values = np.full((block.shape[1], len(block) + 1), np.nan, block.dtype)
    values[:, :-1] = block.T
    values.sort()
    return values


def cut_columns(
    parts: list[np.ndarray], columns: np.ndarray, offsets: np.ndarray, pivots: np.ndarray
) -> Cuts:
    """The cut after each pivot in these sorted partitions. `offsets` parts the columns' pivots."""
    return reduce(Cuts.merged, (_cut(part, columns, offsets, pivots) for part in parts))


def _cut(part: np.ndarray, columns: np.ndarray, offsets: np.ndarray, pivots: np.ndarray) -> Cuts:
    with np.errstate(over="ignore"):  # round the pivots down, or each search would convert a column
        nearest = pivots.astype(part.dtype)
        pivots = np.where(nearest > pivots, np.nextafter(nearest, -np.inf), nearest)
    searches = zip(columns, np.split(pivots, offsets[1:-1]), strict=True)
    ranks = np.concatenate([part[column].searchsorted(own, "right") for column, own in searches])
    column = np.repeat(columns, np.diff(offsets))
    return Cuts(ranks, part[column, ranks - 1], part[column, ranks])  # both ends meet the last NaN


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
