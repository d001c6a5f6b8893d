"""The `Session` protocol, over the kernels of this package."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product

import numpy as np

from gputrees.arithmetic.exact_sums import BUCKETS
from gputrees.arrays import spans
from gputrees.backends.numba import binning
from gputrees.backends.numba.boosting import grow, steps
from gputrees.backends.numba.boosting.packing import N_EXTENTS
from gputrees.backends.numba.boosting.state import (
    ABANDONED,
    AHEAD,
    MOST_CHUNK_ROWS,
    N_SIGNALS,
    SPACING,
    TILE_FEATURES,
    Cells,
    Job,
    RowSets,
    Scores,
    Scratch,
    Search,
    Team,
)
from gputrees.backends.numba.forest.state import constant
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.sparse import SparseCells
from gputrees.backends.numba.threads import Threads
from gputrees.backends.session import (
    N_ROOT_SUMS,
    N_SUMS,
    NODE,
    UNLIMITED_LEAVES,
    BoosterParams,
    GradientScale,
    GrownTree,
    histogram_bytes,
    node_bytes_of,
)
from gputrees.data.bins import SET_WORD_BITS, BinnedRows, Bins
from gputrees.data.examples import Examples
from gputrees.objectives.base import SOFTMAX

_CELLS_PER_THREAD = 2**15  # less than this is not worth a thread
_CELLS_AT_ONCE = 2**24  # × trees: enough to hide the start of the threads, and little to drop
_MOST_ROUNDS_AT_ONCE = 16
_SUMMED_ROWS = 2**16  # by one thread at a time
_LEAST_SLOTS = 2
_DEPTH_FIRST_SLOTS = 34  # a waiting leaf has more rows than all those that are newer
_MOST_SLOT_BYTES = 2**30
_SPARSE_SLOT_BYTES, _SLOT_BYTES_A_CELL = 2**22, 32  # the most for sparse cells, and for each more
_ROW_BYTES = 24  # a row's gradient pairs, its two places and its normaliser
_WIDE_BYTES = 24  # what wide gradient pairs take beyond that
_LEVEL_BYTES = 56  # a thread's room to sort and evaluate one category


def session_bytes(
    n_threads: int, n_rows: int, bins: Bins, params: BoosterParams, n_stored: int | None
) -> int:
    """See `Backend.session_bytes`."""
    n_threads, n_chunks = _team_size(n_threads, n_rows, bins)
    n_groups, column_bytes = len(params.base), 0 if n_stored is None else 2
    row_bytes = (
        _ROW_BYTES
        + params.gradient_bytes
        + 8 * n_groups
        + column_bytes
        + _WIDE_BYTES * params.is_wide
    )
    n_trees = n_threads + 2 * n_groups * _rounds_at_once(n_rows, bins, params)
    node_bytes = 2 * params.most_leaves(n_rows) * (n_trees * node_bytes_of(bins) + 16 * n_chunks)
    n_histograms = n_chunks * (2 if params.is_wide else 1) + _LEAST_SLOTS
    level_bytes = n_threads * bins.set_words * SET_WORD_BITS * _LEVEL_BYTES
    if n_stored is None:
        node_bytes += n_chunks * min(TILE_FEATURES, len(bins.counts)) * SPACING * 8
    return n_rows * row_bytes + node_bytes + n_histograms * histogram_bytes(bins) + level_bytes


def sum_losses(
    n_threads: int, examples: Examples, params: BoosterParams, sums: np.ndarray
) -> np.ndarray:
    """See `Backend.sum_losses`."""
    stages = [make_scores(examples, params, np.ascontiguousarray(stage), False) for stage in sums]
    runs = list(spans(len(examples), _SUMMED_ROWS))
    exact_sums = np.zeros((len(stages), len(runs), 2, BUCKETS), np.int64)

    def add_run(job: tuple[int, int]) -> None:
        stage, run = job
        steps.sum_losses(stages[stage], runs[run].start, runs[run].stop, exact_sums[stage, run])

    with Threads(min(n_threads, len(runs))) as threads:
        threads.map(add_run, product(range(len(stages)), range(len(runs))))
    return exact_sums.sum(axis=1)


class NumbaSession:
    """See `gputrees.backends.session.Session`."""

    refits_leaves = False

    def __init__(
        self,
        n_threads: int,
        data: BinnedRows,
        examples: Examples,
        params: BoosterParams,
        spare_bytes: int,
    ) -> None:
        n_rows, bins = len(examples), data.bins
        self.examples, self.params = examples, params
        self.rounds_at_once = _rounds_at_once(n_rows, bins, params)
        self.raw_predictions = np.zeros((len(params.base), n_rows))
        self._team = make_team(n_threads, n_rows, bins)
        self._threads = Threads(self._team.size)  # they end when the session is dropped
        self._scores = make_scores(examples, params, self.raw_predictions, bins.set_words > 0)
        self.gradients = self._scores.handed
        copies = not data.is_sparse and data.cells.nbytes <= spare_bytes
        self._cells = make_cells(data, self._team, self._threads, params, copies=copies)
        spare_bytes -= data.cells.nbytes if copies else 0
        if data.n_stored is not None:  # continuous values can have nearly a bin each
            spare_bytes = min(spare_bytes, _SPARSE_SLOT_BYTES + _SLOT_BYTES_A_CELL * data.n_stored)
        self._search = make_search(self._team.size, bins, params, n_rows, spare_bytes)
        self._capacity = 2 * params.most_leaves(n_rows) - 1
        runs = np.empty((self._team.n_chunks, self._capacity, 2), np.int32)
        order, spare = np.zeros((2, n_rows + AHEAD), np.int32)
        self._row_sets = RowSets(order, spare, runs, self._capacity)
        self._scratch = [
            make_scratch(thread, bins, self._search, self._capacity)
            for thread in range(self._team.size)
        ]
        self._n_nodes = 0

    def set_learning_rate(self, learning_rate: float) -> None:
        self.params = self.params._replace(learning_rate=learning_rate)
        self._search = self._search._replace(largest_step=float(self.params.largest_step))

    def boost(self, rounds: range, with_losses: bool) -> tuple[list[GrownTree], np.ndarray]:
        n_groups = len(self.raw_predictions)
        trees = range(rounds.start * n_groups, rounds.stop * n_groups)
        return self._grow(trees, adds=True, with_losses=with_losses)

    def grow(self, tree: int) -> GrownTree:
        return self._grow(range(tree, tree + 1), adds=False, with_losses=False)[0][0]

    def largest_derivatives(self, tree: int) -> tuple[float, float]:
        largest = np.empty((self._team.n_chunks, 2))
        self._step(steps.largest_derivatives, self._scores, tree, largest)
        return float(largest[:, 0].max()), float(largest[:, 1].max())

    def init_root(self, tree: int, scale: GradientScale) -> np.ndarray:
        sums = np.empty((self._team.n_chunks, N_ROOT_SUMS), np.int64)
        self._step(
            steps.init_root, self._scores, self._row_sets, self._cells, tree, tuple(scale), sums
        )
        self._n_nodes = 1
        return sums.sum(axis=0)

    def build_histograms(self, nodes: np.ndarray, onto: np.ndarray | None = None) -> np.ndarray:
        shape = len(nodes), self._cells.bin_starts[-1], N_SUMS
        histograms = np.zeros(shape, np.int64) if onto is None else onto
        numbers = np.array(nodes, np.int64)
        self._step(
            steps.build_histograms, self._scores, self._row_sets, self._cells, numbers, histograms
        )
        return histograms

    def partition(self, parents: np.ndarray, sets: np.ndarray) -> None:
        self._n_nodes += 2 * len(parents)
        if self._n_nodes > self._row_sets.capacity:  # a tree on many shards outgrows this one
            runs = np.pad(self._row_sets.runs, ((0, 0), (0, self._n_nodes), (0, 0)))
            self._row_sets = self._row_sets._replace(runs=runs, capacity=runs.shape[1])
        records = np.array(parents, NODE).view(np.uint8)
        self._step(steps.partition, self._row_sets, self._cells, records, np.array(sets))

    def node_of_rows(self) -> np.ndarray:
        nodes = np.empty(len(self.examples), np.int32)
        self._step(steps.find_nodes, self._row_sets, self._n_nodes, nodes)
        return nodes

    def add(self, tree: int, outputs: np.ndarray) -> None:
        sums = self.raw_predictions[tree % len(self.raw_predictions)]
        self._step(steps.add, self._row_sets, np.array(outputs[: self._n_nodes]), sums)

    def _grow(
        self, trees: range, adds: bool, with_losses: bool
    ) -> tuple[list[GrownTree], np.ndarray]:
        team, params = self._team, self.params
        nodes = np.empty((len(trees), self._capacity), NODE)
        sets = np.empty((*nodes.shape, self._cells.set_words), np.uint32)
        drawn = params.drawn_features(trees) if params.tree_feature_share < 1 else np.empty((0, 0))
        job = Job(
            first_tree=trees.start,
            n_trees=len(trees),
            is_best_first=params.max_leaves != UNLIMITED_LEAVES,
            bounds=params.objective.derivative_bounds or (0.0, 0.0),
            adds=adds,
            with_losses=with_losses,
            learning_rate=float(params.learning_rate),
            drawn=drawn.astype(np.uint8),
            n_drawable=drawn.shape[1],
            largest=np.zeros((team.n_chunks, 2)),
            root_sums=np.zeros((len(trees), team.n_chunks, N_ROOT_SUMS), np.int64),
            proposals=np.zeros((team.size, 2), NODE).view(np.uint8),
            proposed_sets=np.zeros((team.size, 2, self._cells.set_words), np.uint32),
            nodes=nodes.view(np.uint8),
            sizes=np.empty(len(trees), np.int64),
            scale=np.empty((len(trees), 2)),
            sets=sets,
            exact_sums=np.zeros(
                (len(trees) // len(self.raw_predictions), team.size, 2, BUCKETS), np.int64
            ),
        )
        row_sets = self._row_sets._replace(capacity=self._capacity)
        shared = team, self._scores, row_sets, self._cells, self._search, job
        self._together(lambda thread: grow.boost(*shared, self._scratch[thread]))
        self._row_sets, self._n_nodes = row_sets, int(job.sizes[-1])
        found = zip(nodes, sets, job.sizes, job.scale.tolist(), strict=True)
        grown = [
            GrownTree(own[:n], GradientScale(*scale), words[:n]) for own, words, n, scale in found
        ]
        return grown, job.exact_sums.sum(axis=1)

    def _step(self, step: Callable[..., None], *arguments: object) -> None:
        self._together(lambda thread: step(thread, self._team, *arguments))

    def _together(self, part: Callable[[int], None]) -> None:
        """Run every thread's part at once."""

        def run(thread: int) -> None:
            with self._abandoning():
                part(thread)

        with self._abandoning():
            self._threads.map(run, range(self._team.size))

    @contextmanager
    def _abandoning(self) -> Iterator[None]:
        """After an error or Ctrl-C, no thread waits for one that may never come."""
        try:
            yield
        except BaseException:
            self._team.signals[ABANDONED] = True
            raise


def _team_size(n_threads: int, n_rows: int, bins: Bins) -> tuple[int, int]:
    """The threads that are worth having, and the number of chunks."""
    size = max(min(n_threads, n_rows * len(bins.counts) // _CELLS_PER_THREAD), 1)
    return size, size * max(-(-n_rows // (size * MOST_CHUNK_ROWS)), 1)


def _rounds_at_once(n_rows: int, bins: Bins, params: BoosterParams) -> int:
    tree_cells = n_rows * len(bins.counts) + params.most_leaves(n_rows) * len(bins.upper)
    return min(max(_CELLS_AT_ONCE // (tree_cells * len(params.base)), 1), _MOST_ROUNDS_AT_ONCE)


def make_team(n_threads: int, n_rows: int, bins: Bins) -> Team:
    size, n_chunks = _team_size(n_threads, n_rows, bins)
    chunk_starts = np.arange(n_chunks + 1) * n_rows // n_chunks
    even_bins = np.arange(size + 1) * len(bins.upper) / size
    feature_starts = np.searchsorted(bins.starts + bins.counts / 2, even_bins)
    return Team(size, np.zeros(N_SIGNALS, np.int64), chunk_starts, n_chunks, feature_starts)


def make_scores(
    examples: Examples, params: BoosterParams, sums: np.ndarray, has_sets: bool
) -> Scores:
    n_wide = len(examples) if params.is_wide else 0
    return Scores(
        n_rows=len(examples),
        n_groups=len(params.base),
        targets=constant(examples.targets),
        weights=constant(np.empty(0) if examples.weights is None else examples.weights),
        is_weighted=examples.weights is not None,
        roles=constant(examples.roles),
        first_row=int(examples.first_row),
        seed=np.uint64(params.seed),
        loss=params.objective.kernel,
        **params.objective.kernel_arguments()._asdict(),
        subsample=float(params.subsample),
        base=constant(params.base),
        raw_predictions=sums,
        handed=np.empty((2, len(sums), len(examples) if params.gradient_bytes else 0)),
        normalisers=np.empty(len(examples) if params.objective.kernel == SOFTMAX else 0),
        gpairs=np.empty((len(examples) - n_wide, 2), np.int32),
        extra_bits=int(params.extra_bits),
        wide_gpairs=np.empty((2, n_wide, 2), np.int64),
        has_sets=has_sets,
    )


def make_cells(
    data: BinnedRows, team: Team, threads: Threads, params: BoosterParams, *, copies: bool
) -> Cells:
    bins = data.bins
    table_size = 2 * (len(bins.upper) + WIDTH)  # the padding keeps chunks off each other's lines
    table_size *= 2 if params.is_wide else 1
    may_pack = not data.is_sparse and not params.is_wide and bins.width <= SPACING
    n_packed = min(TILE_FEATURES, len(bins.counts)) * may_pack
    if data.is_sparse:
        by_row, by_column = (np.empty(size, data.cells.dtype) for size in (0, len(data.cells)))
    elif copies:
        by_row, by_column = data.cells, binning.transposed(data.cells, threads).ravel()
    else:
        by_row, by_column = data.cells, data.cells.ravel()
    return Cells(
        n_rows=len(data.cells),
        n_features=len(bins.counts),
        by_row=constant(by_row),
        by_column=by_column,
        column_step=len(data.cells) if copies else 1,
        row_step=1 if copies or data.is_sparse else len(bins.counts),
        sparse=SparseCells.of(data.cells) if data.is_sparse else None,
        searched=constant(bins.searched),
        n_searched=len(bins.searched),
        bin_starts=np.append(bins.starts, len(bins.upper)),
        categorical=constant(bins.categorical.view(np.uint8)),
        set_words=bins.set_words,
        is_wide=params.is_wide,
        tables=np.zeros((team.n_chunks, table_size), np.int64),
        table_size=table_size,
        may_pack=bool(may_pack),
        extents=np.zeros((team.n_chunks, N_EXTENTS), np.int64),
        packed_sums=np.zeros((team.n_chunks, n_packed, SPACING), np.int64),
        most_rows_by_feature=-1 if data.is_sparse else min(len(bins.upper), MOST_CHUNK_ROWS),
    )


def make_search(
    n_threads: int, bins: Bins, params: BoosterParams, n_rows: int, spare_bytes: int
) -> Search:
    wanted = params.most_leaves(n_rows)
    if params.max_leaves == UNLIMITED_LEAVES:
        wanted = min(wanted, _DEPTH_FIRST_SLOTS)
    n_slots = _LEAST_SLOTS + min(
        wanted, min(spare_bytes, _MOST_SLOT_BYTES) // histogram_bytes(bins)
    )
    stride = len(bins.upper) + (n_threads + 1) * WIDTH
    return Search(
        lower=constant(bins.lower),
        upper=constant(bins.upper),
        max_depth=int(params.max_depth),
        min_leaf_rows=int(params.min_leaf_rows),
        min_leaf_hessian=float(params.min_leaf_hessian),
        min_gain=float(params.min_gain),
        l1=float(params.l1),
        l2=float(params.l2),
        largest_step=float(params.largest_step),
        feature_share=float(params.feature_share),
        monotonic=constant(params.monotonic),
        has_monotonic=bool(params.monotonic.any()),
        interactions=constant(params.interactions),
        n_words=params.interactions.shape[1],
        paired_columns=constant(params.paired_columns),
        is_pairwise=len(params.paired_columns) > 0,
        slots=np.zeros((n_slots, N_SUMS, stride), np.int64),
        n_slots=int(n_slots),
        stride=stride,
    )


def make_scratch(thread: int, bins: Bins, search: Search, capacity: int) -> Scratch:
    level_stride = 1 + bins.set_words * SET_WORD_BITS + WIDTH
    return Scratch(
        thread=thread,
        nodes=np.empty(capacity, NODE).view(np.uint8),
        sets=np.empty((capacity, bins.set_words), np.uint32),
        slot_of=np.empty(capacity, np.int32),
        waiting=np.empty(capacity, np.int32),
        free_slots=np.empty(search.n_slots, np.int32),
        gains=np.empty((2, bins.width + WIDTH)),
        level_keys=np.empty(level_stride),
        level_bins=np.empty((2, level_stride), np.int32),
        level_sums=np.zeros((N_SUMS, level_stride), np.int64),
        level_stride=level_stride,
        is_drawn=np.ones(len(bins.counts), np.uint8),
        priorities=np.empty(len(bins.counts), np.uint64),
        shared_sets=np.empty(search.n_words, np.uint64),
        pair=np.empty(2, np.int32),
    )
