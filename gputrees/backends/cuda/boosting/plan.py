"""A boosting session's sizes: what it keeps in memory, and how its blocks count."""

from typing import NamedTuple

import numpy as np

from gputrees.arithmetic.exact_sums import BUCKETS
from gputrees.backends.cuda.arguments import Struct
from gputrees.backends.cuda.boosting import records
from gputrees.backends.cuda.device import Device, groups_of
from gputrees.backends.cuda.tuning import WARP_SIZE, Tuning
from gputrees.backends.session import (
    N_SUMS,
    UNLIMITED_LEAVES,
    BoosterParams,
    GrowthSchedule,
    histogram_bytes,
    node_bytes_of,
)
from gputrees.data.bins import MAX_SUBSET_LEVELS, Bins

_ROW_BYTES = 24  # a row's gradient pairs, node, place in a list and normaliser
_WIDE_BYTES = 8  # what wide gradient pairs take beyond that
_BIN_BYTES, _FEATURE_BYTES = 16, 18  # of `Bins` and the parameters, on the device
_ROUNDING_BYTES = 32 * 512  # the pool rounds up each of the session's arrays
_LEAST_HISTOGRAMS = 2
_MOST_HISTOGRAM_BYTES = 4 * 2**30  # a tree that could need more does not subtract
_MOST_FINISHED_BYTES = 64 * 2**20  # of trees that wait to be fetched
_MOST_SORTERS = 256
_MOST_TABLE_LEVELS = 512
_WORK_AHEAD = 4  # best first, a tree may try this many times the splits that it can keep


class SessionPlan(NamedTuple):
    """How much of each thing a session has room for. None of it changes a tree."""

    schedule: GrowthSchedule
    n_histograms: int
    most_nodes: int
    #: The limit on a tree that grows best first; or zero, if every node with a gain is split.
    max_splits: int
    #: Of a node's features, which are scanned side by side.
    n_runs: int
    trees_at_once: int
    #: The blocks that sort the categories of `long_features`.
    n_sorters: int

    @classmethod
    def within(
        cls, spare_bytes: int, tuning: Tuning, n_rows: int, bins: Bins, params: BoosterParams
    ) -> "SessionPlan":
        """The fastest plan that takes at most `spare_bytes` more than the one for none."""
        most_splits = params.most_leaves(n_rows) - 1
        possible_splits = params._replace(max_leaves=UNLIMITED_LEAVES).most_leaves(n_rows) - 1
        tried_splits = min(possible_splits, _WORK_AHEAD * most_splits)
        n_runs = groups_of(len(bins.searched), groups_of(len(bins.searched), tuning.scan_runs))

        tree_bytes = _tree_bytes(2 * tried_splits + 1, bins)
        more_trees = min(spare_bytes // 4, _MOST_FINISHED_BYTES) // tree_bytes
        more_trees = min(more_trees, tuning.rounds_at_once * len(params.base) - 1)
        spare_bytes -= more_trees * tree_bytes
        more_sorters = min(spare_bytes // 4 // max(_sorter_bytes(bins), 1), _MOST_SORTERS - 1)
        spare_bytes = min(spare_bytes - more_sorters * _sorter_bytes(bins), _MOST_HISTOGRAM_BYTES)
        n_histograms = _LEAST_HISTOGRAMS + spare_bytes // _slot_bytes(bins, n_runs)

        widest = min(tuning.batch_nodes, records.MAX_LISTS // 2, max(most_splits, 1))
        if n_histograms > most_splits:
            tried_splits = min(tried_splits, n_histograms - 1)  # a histogram to each leaf
            schedule, n_histograms = GrowthSchedule(widest, subtracts=True), tried_splits + 1
        else:
            schedule = GrowthSchedule(min(widest, n_histograms // 2), subtracts=False)
            n_histograms = 2 * schedule.width
        max_splits = most_splits if most_splits < possible_splits else 0
        sizes = 2 * tried_splits + 1, max_splits, n_runs, 1 + more_trees, 1 + more_sorters
        return cls(schedule, n_histograms, *sizes)

    @property
    def n_lists(self) -> int:
        """The most nodes that are counted at once."""
        return min(self.n_histograms, records.MAX_LISTS)


def session_bytes(tuning: Tuning, n_rows: int, bins: Bins, params: BoosterParams) -> int:
    """See `Backend.session_bytes`."""
    most_splits = params.most_leaves(n_rows) - 1
    most_nodes = 2 * min(_WORK_AHEAD * most_splits, n_rows // params.min_leaf_rows) + 1
    n_runs = min(len(bins.searched), tuning.scan_runs)
    word_bytes = 8 * params.interactions.shape[1]
    node_bytes = 2 * records.ROUTE.itemsize + records.SEARCH_BYTES + 20 + word_bytes
    row_bytes = _ROW_BYTES + params.gradient_bytes + 8 * len(params.base)
    row_bytes += _WIDE_BYTES * params.is_wide
    refits = bool(params.objective.leaf_quantiles())
    return (
        n_rows * row_bytes
        + len(bins.upper) * _BIN_BYTES
        + len(bins.counts) * (_FEATURE_BYTES + word_bytes)
        + most_nodes * node_bytes
        + _tree_bytes(most_nodes, bins)
        + _sorter_bytes(bins)
        + _LEAST_HISTOGRAMS * _slot_bytes(bins, n_runs)
        + refits * _refit_bytes(most_splits + 1, most_nodes)
        + _ROUNDING_BYTES
    )


def _refit_bytes(most_leaves: int, most_nodes: int) -> int:
    """Without the rows' residuals, which take the room that the builder leaves for a selection."""
    return most_leaves * (records.QUANTILE_BYTES + records.DIGIT_COUNTS_BYTES) + 4 * most_nodes


def long_features(bins: Bins) -> np.ndarray:
    """The features whose categories a block sorts. See `is_long` in kernels/boosting/levels.cuh."""
    return np.flatnonzero(bins.categorical & (bins.counts > 1 + MAX_SUBSET_LEVELS))


def _sorter_bytes(bins: Bins) -> int:
    return int(bins.counts[long_features(bins)].max(initial=0)) * records.LEVEL_BYTES


def _tree_bytes(most_nodes: int, bins: Bins) -> int:
    """A finished tree's nodes, the copy that is fetched, its summary, sums and features."""
    own_bytes = records.SUMMARY.itemsize + 2 * BUCKETS * 8 + 2 * len(bins.counts)
    return 2 * most_nodes * node_bytes_of(bins) + own_bytes


def _slot_bytes(bins: Bins, n_runs: int) -> int:
    """A histogram, with the list, the choices and the place in a batch that come with one."""
    choice_bytes = (n_runs + len(long_features(bins))) * records.CHOICE_BYTES
    return histogram_bytes(bins) + 2 * records.LIST.itemsize + 2 * choice_bytes + 4


def dense_counting(device: Device, n_rows: int, bins: Bins) -> tuple[Struct, int, int]:
    """The `Counting`, the blocks and the shared bytes of a launch that counts dense cells.

    One large block to a multiprocessor holds the most features, and flushes least.
    """
    # Rows seldom meet in a bin of a feature that has very many, so it needs no table.
    is_tabled = ~bins.categorical | (bins.counts <= _MOST_TABLE_LEVELS)
    n_bins = int(bins.counts.max(initial=2, where=is_tabled))
    column_bytes, n_features = n_bins * N_SUMS * 4, len(bins.counts)
    fitting = min(device.properties.shared_bytes_per_block // column_bytes, WARP_SIZE)
    n_columns = 2 ** fitting.bit_length() // 2  # a power of two keeps columns in their banks
    n_runs = groups_of(n_features, n_columns or WARP_SIZE)
    n_slots = groups_of(n_features, n_runs)
    n_runs, n_blocks = groups_of(n_features, n_slots), device.properties.multiprocessors
    n_chunks = _even_chunks(n_runs, n_blocks, groups_of(n_rows, device.tuning.histogram_rows))
    struct = counting_struct(device.tuning, n_chunks, n_slots, n_columns, n_bins)
    return struct, min(n_runs * n_chunks, n_blocks), n_columns * column_bytes


def counting_struct(
    tuning: Tuning, n_chunks: int, n_slots: int = 0, n_columns: int = 0, n_bins: int = 0
) -> Struct:
    """`Counting`, in boosting/histogram.cuh. Sparse cells have no table, and small chunks."""
    return Struct(
        n_slots=n_slots,
        n_columns=n_columns,
        n_bins=n_bins,
        n_chunks=n_chunks,
        least_rows=tuning.histogram_rows if n_slots else tuning.threads // WARP_SIZE,
        table_rows=tuning.table_rows,
    )


def _even_chunks(n_runs: int, n_blocks: int, most_chunks: int) -> int:
    """The fewest chunks of rows whose jobs keep the blocks busy for most of their turns."""

    def busy_share(n_chunks: int) -> float:
        n_jobs = n_runs * n_chunks
        return min(n_jobs / (groups_of(n_jobs, n_blocks) * n_blocks), 0.95)

    if n_runs == 1:
        return max(min(n_blocks, most_chunks), 1)
    return max(range(1, max(min(n_blocks, most_chunks), 1) + 1), key=busy_share)
