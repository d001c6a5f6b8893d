"""Exact bin edges from columns that no machine holds whole.

The binning policy asks only for order statistics. Each worker sorts its own rows of a run of
columns, and the client searches: it names pivots, and learns how many values are at most each one
and which two values lie either side of it. That cuts the sorted column at a known rank. A piece
that holds a wanted rank is cut again, on both sides of where that rank would be if its values
were evenly spread. So a smooth piece of m values shrinks to about √m in a round. Other pivots
divide the bits of its values evenly, which bounds the rounds for any data.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gputrees.arrays import spans
from gputrees.backends import select_backend
from gputrees.builder.memory import Budget
from gputrees.dask.pool import WorkerPool
from gputrees.dask.worker import WorkerState
from gputrees.data.bins import Bins, find_bounds, join_bins, make_bins
from gputrees.data.schema import Schema

_GUESSES_PER_COLUMN = 256  # in one round, shared among the ranks that are still hidden
_FEWEST_GUESSES, _MOST_GUESSES = 2, 32  # at one rank
_GUESS_DEVIATIONS = 1.5  # how far the outer guesses lie from the likeliest place of a rank
_PIVOT_BYTES = 96  # a pivot, its cut, and the temporary arrays of finding that
_MOST_RANKS = 2**17  # that are sought at a time, which bounds the client's memory
_MOST_SORTED_BYTES = 2**30
_TILE_CELLS = 2**14  # are transposed at a time, which keeps them in the cache
_SIGN_BIT = np.int64(-(2**63))
# NaN cuts before all values. Each infinity gets a piece to itself, so guesses lie between numbers.
_FIRST_PIVOTS = np.array([np.nan, -np.inf, np.finfo(np.float64).max, np.inf])


class Cuts(NamedTuple):
    """Places in sorted columns, each between two different values."""

    ranks: np.ndarray  #: int64: how many values lie before each cut
    below: np.ndarray  #: the largest of them, or NaN
    above: np.ndarray  #: the smallest of the rest, or NaN

    def refined(self, more: "Cuts") -> "Cuts":
        """These cuts and `more`, ascending and without repeats."""
        both = Cuts(*map(np.concatenate, zip(self, more, strict=True)))
        _, distinct = np.unique(both.ranks, return_index=True)
        return Cuts(*(values[distinct] for values in both))


def find_bins(pool: WorkerPool, schema: Schema, max_bins: int) -> Bins:
    """Every column's bins, from each partition's `counted` rows."""
    max_bins = min(max_bins, len(pool.table) + 1)
    levels, found = [column.subset_levels for column in schema.columns], []
    widest = min(*pool.ask(_widest_run, max_bins), _MOST_RANKS // max_bins)
    n_calls, n_runs = len(pool.history), -(-len(schema) // widest)
    for columns in spans(len(schema), -(-len(schema) // n_runs)):
        pool.tell(_sort, columns)
        in_order = ClusterColumns(pool, len(levels[columns]))
        found.append(make_bins(*find_bounds(in_order, max_bins), levels[columns]))
        pool.tell(_drop_sorted)
        del pool.history[n_calls:]
    return join_bins(found)


class ClusterColumns:
    """`SortedColumns` over a cluster. It remembers every cut, so later questions cost less.

    All the columns share one list of cuts, as if they were laid end to end with gaps between.
    """

    def __init__(self, pool: WorkerPool, n_columns: int) -> None:
        self._pool, self._stride = pool, len(pool.table) + 1
        self._cuts = self._ask(np.arange(n_columns), np.tile(_FIRST_PIVOTS, (n_columns, 1)))
        self.sizes = self._cuts.ranks.reshape(n_columns, -1)[:, -1] % self._stride

    def values_at(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        places = columns[:, None] * self._stride + ranks
        piece, cuts = self._settle(places, whole_runs=False), self._cuts
        values = np.where(places == cuts.ranks[piece], cuts.above[piece], cuts.below[piece + 1])
        return values.astype(np.float64) + 0.0  # −0 becomes +0

    def runs_at(self, columns: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = columns[:, None] * self._stride
        piece = self._settle(firsts + ranks, whole_runs=True)
        return self._cuts.ranks[piece] - firsts, self._cuts.ranks[piece + 1] - firsts

    def _settle(self, places: np.ndarray, *, whole_runs: bool) -> np.ndarray:
        """The cut before each place, once the cuts tell its value or, if asked, its whole run."""
        hidden = np.sort(places, axis=None)
        hidden = hidden[np.diff(hidden, prepend=-1) > 0]
        while True:
            cuts = self._cuts
            piece = cuts.ranks.searchsorted(hidden, "right") - 1
            is_open = cuts.above[piece] < cuts.below[piece + 1]
            if not whole_runs:
                is_open &= (cuts.ranks[piece] < hidden) & (hidden < cuts.ranks[piece + 1] - 1)
            hidden, piece = hidden[is_open], piece[is_open]
            if not len(hidden):
                return cuts.ranks.searchsorted(places, "right") - 1
            spare = _GUESSES_PER_COLUMN * len(self.sizes) // len(hidden)
            pivots = _pivots(cuts, piece, hidden, min(max(spare, _FEWEST_GUESSES), _MOST_GUESSES))
            self._cuts = cuts.refined(self._ask(hidden // self._stride, pivots))

    def _ask(self, columns: np.ndarray, pivots: np.ndarray) -> Cuts:
        """One round: the cuts after each row of `pivots`, in its column. Those are ascending."""
        starts = columns.searchsorted(np.arange(columns[-1] + 2)) * pivots.shape[1]
        cuts: Cuts = self._pool.ask(_cut, starts, pivots.ravel(), combine=_merged)
        return cuts._replace(ranks=cuts.ranks + columns.repeat(pivots.shape[1]) * self._stride)


def _pivots(cuts: Cuts, piece: np.ndarray, places: np.ndarray, n_guesses: int) -> np.ndarray:
    """float64 (places, pivots): each cuts the piece that holds its place."""
    low = cuts.above[piece].astype(np.float64)[:, None]
    high = cuts.below[piece + 1].astype(np.float64)[:, None]
    n_gaps = (cuts.ranks[piece + 1] - cuts.ranks[piece] - 1)[:, None]
    likeliest = (places - cuts.ranks[piece])[:, None] / n_gaps
    reach = _GUESS_DEVIATIONS * np.sqrt(likeliest * (1 - likeliest) / n_gaps) + 0.5 / n_gaps
    shares = np.clip(likeliest + reach * np.linspace(-1, 1, n_guesses), 0, 1)
    with np.errstate(over="ignore"):
        guesses = low * (1 - shares) + high * shares

    # Places in one piece shift their even pivots a little, so that they do not repeat each other.
    n_even, first = n_guesses // 2, _as_integers(low)
    shares = (np.arange(n_even) + 0.25 + likeliest / 2) / n_even
    steps = (_as_integers(high) - first).view(np.uint64) * shares
    keys = first + steps.astype(np.uint64).view(np.int64)
    even = np.where(keys < 0, _SIGN_BIT - keys, keys).view(np.float64)
    return np.clip(np.hstack([guesses, even]), low, np.nextafter(high, -np.inf))


def _as_integers(values: np.ndarray) -> np.ndarray:
    """int64 in the same order as the floats, with neighbours one apart and both zeros at 0."""
    bits = values.astype(np.float64).view(np.int64)
    return np.where(bits < 0, _SIGN_BIT - bits, bits)


def _merged(answers: list[Cuts]) -> Cuts:
    """The cuts at the same pivots, in the rows of all the workers together."""
    ranks, below, above = zip(*answers, strict=True)
    return Cuts(np.sum(ranks, axis=0), np.fmax.reduce(below), np.fmin.reduce(above))


def _sorted_dtype(worker: WorkerState) -> np.dtype:
    return np.result_type(
        np.float32, *{partition.features.dtype for partition in worker.partitions}
    )


def _widest_run(worker: WorkerState, max_bins: int) -> int:
    """How many columns this worker can sort at a time, in host memory."""
    budget = Budget.of(select_backend("numpy"), worker.resources.memory_limit)
    n_pivots = max(max_bins * _FEWEST_GUESSES, _GUESSES_PER_COLUMN) * 3 // 2
    column_bytes = worker.n_rows * _sorted_dtype(worker).itemsize + n_pivots * _PIVOT_BYTES
    budget.after(column_bytes, "sorting one column")
    return max(min(budget.spare // 2, _MOST_SORTED_BYTES) // column_bytes, 1)


def _sort(worker: WorkerState, columns: slice) -> None:
    """Sort the worker's counted rows of some columns, with NaN last. There is always one NaN."""
    n_columns, end = columns.stop - columns.start, 0
    values = np.empty((n_columns, worker.n_rows + 1), _sorted_dtype(worker))
    for partition in worker.partitions:
        for rows in spans(len(partition.features), _TILE_CELLS // n_columns):
            tile = partition.features.block(rows, columns)
            tile = tile if partition.counted is None else tile[partition.counted[rows]]
            values[:, end : end + len(tile)] = tile.T
            end += len(tile)
    values[:, end:] = np.nan
    values.sort()
    worker.sorted_columns = values


def _drop_sorted(worker: WorkerState) -> None:
    worker.sorted_columns = np.empty((0, 0))


def _cut(worker: WorkerState, starts: np.ndarray, pivots: np.ndarray) -> Cuts:
    """The cut after each pivot in the worker's rows. `starts` parts the columns' pivots."""
    values = worker.sorted_columns
    with np.errstate(over="ignore"):  # round the pivots down, or each search would convert a column
        nearest = pivots.astype(values.dtype)
        pivots = np.where(nearest > pivots, np.nextafter(nearest, -np.inf), nearest)
    searches = zip(values, pairwise(starts), strict=False)
    ranks = np.concatenate([own.searchsorted(pivots[a:b], "right") for own, (a, b) in searches])
    ranks[np.isnan(pivots)] = 0
    column = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return Cuts(ranks, values[column, ranks - 1], values[column, ranks])  # both ends meet a NaN
