"""A booster's rows on a cluster. Workers do the row side of a session, and the client the rest.

Each partition is a shard with a session of its own. A worker adds up its shards' answers before it
sends them. A step that has no answer travels with the next one that has, so a tree takes one round
trip for its root and one for each batch of splits.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gputrees.arrays import spans
from gputrees.backends import select_scan
from gputrees.backends.numpy.boosting.session import boost_in_steps, grow_in_steps
from gputrees.backends.session import (
    N_ROOT_SUMS,
    N_SUMS,
    BoosterParams,
    GradientScale,
    GrownTree,
    GrowthSchedule,
    histogram_bytes,
)
from gputrees.builder.boosting import features
from gputrees.builder.boosting.assembly import assemble
from gputrees.builder.boosting.session import (
    CANDIDATE_BYTES,
    STEP_BYTES,
    add_trees,
    session_bytes,
    start_session,
)
from gputrees.dask.bins import find_bins
from gputrees.dask.pool import FAN_IN, WorkerPool
from gputrees.dask.sparse import bin_partitions, stored_by_column
from gputrees.dask.worker import WorkerState, reserve_cells
from gputrees.data.bins import BinnedRows, BinnedShape, Bins
from gputrees.data.table import Table
from gputrees.data.views import Views
from gputrees.machine import free_host_bytes
from gputrees.model.forest import Forest, concatenate

_WIDEST_BATCH, _NARROWEST_BATCH, _LEAVES_PER_GUESS = 256, 4, 8
_HISTOGRAM_COPIES = 3  # a shard's answer, the worker's sum, and that on its way out
_MOST_ANSWER_BYTES = 2**26
_CLIENT_DIVISOR = 4  # the client's histograms take one part in this many of its free memory
_SUMMED_COPIES = 4  # of a run of rows and their sums, as earlier trees are added up


class ClusterSession:
    """`Updater`, and the `RowSide` that it grows on."""

    rounds_at_once, refits_leaves = 1, False

    def __init__(
        self, pool: WorkerPool, views: Views, params: BoosterParams, earlier: Forest | None
    ) -> None:
        """Bin the workers' rows, and take up after any `earlier` trees."""
        self.pool, self.params = pool, params
        pool.tell(_choose_rows, views)
        schema = views.for_training.schema
        if (stored := stored_by_column(pool)) is None:
            pool.tell(reserve_cells, schema, params.max_bins)
            bins = find_bins(pool, schema, params.max_bins)
        else:
            bins = bin_partitions(pool, schema, params.max_bins, stored, params.min_leaf_rows)
        self.bins = bins
        self._most_nodes = min(pool.ask(_open, bins, params, changes_state=True))
        if len(suspects := features.suspect_features(bins, params)):
            sizes = pool.ask(_bin_sizes, suspects, combine=_summed)
            params = features.without_idle_features(params, bins, sizes)
        self._n_opening_calls, self._resumed = len(pool.history), (views, earlier)
        self._finished: list[tuple[GrownTree, np.ndarray]] = []  # each with its outputs
        pool.tell(_catch_up, views, earlier, [])

        most_leaves = params.most_leaves(len(pool.table))
        n_bytes = free_host_bytes() // _CLIENT_DIVISOR
        schedule = GrowthSchedule.within(n_bytes, bins, most_leaves, _batch_width(params))
        params = params.for_growth
        self._growth = params, schedule, select_scan(pool.resources.backend, bins, params)
        self._root = np.empty(0)

    def grow(self, tree: int) -> GrownTree:
        self._latest = grow_in_steps(self, tree, *self._growth)
        return self._latest

    def set_learning_rate(self, learning_rate: float) -> None:
        """Workers are sent finished outputs, so only the tree side needs it."""
        self.params = self.params._replace(learning_rate=learning_rate)
        self._growth = self._growth[0]._replace(learning_rate=learning_rate), *self._growth[1:]

    def boost(self, rounds: range, with_losses: bool) -> tuple[list[GrownTree], None]:
        return boost_in_steps(self, rounds, self.params), None

    def largest_derivatives(self, tree: int) -> tuple[float, float]:
        gradient, hessian = self.pool.ask(_largest_derivatives, tree, combine=_largest)
        return float(gradient), float(hessian)

    def init_root(self, tree: int, scale: GradientScale) -> np.ndarray:
        """The root's histogram comes along, in the same array as its sums."""
        answer = self.pool.ask(_init_root, tree, scale, combine=_summed, changes_state=True)
        self._root = answer[:-N_ROOT_SUMS].reshape(1, -1, N_SUMS)
        return answer[-N_ROOT_SUMS:]

    def build_histograms(self, nodes: np.ndarray) -> np.ndarray:
        if nodes[0] == 0:
            return self._root
        runs = spans(len(nodes), self._most_nodes)
        found = [
            self.pool.ask(_build_histograms, nodes[run].tolist(), combine=_summed) for run in runs
        ]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def partition(self, parents: np.ndarray, sets: np.ndarray) -> None:
        self.pool.tell(_partition, parents, sets)

    def add(self, tree: int, outputs: np.ndarray) -> None:
        self.pool.tell(_add, tree, outputs)
        self._finished.append((self._latest, outputs))
        if (tree + 1) % self.params.n_groups == 0:  # the trees so far now stand for all the calls
            finished = list(self._finished)
            self.pool.history[self._n_opening_calls :] = [(_catch_up, (*self._resumed, finished))]


def _batch_width(params: BoosterParams) -> int:
    """In a best-first tree, wider batches save no round trip, and count nodes that go unused."""
    return min(max(params.max_leaves // _LEAVES_PER_GUESS, _NARROWEST_BATCH), _WIDEST_BATCH)


def _summed(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """The int64 sum, in the first array if that can hold it."""
    arrays = iter(arrays)
    total = np.require(next(arrays), np.int64, ["WRITEABLE", "ALIGNED"])
    for array in arrays:
        total += array
    return total


def _narrowed(sums: np.ndarray) -> np.ndarray:
    """The sums as int32 if they fit, which halves the traffic."""
    limits = np.iinfo(np.int32)
    return sums.astype(np.int32) if limits.min <= sums.min() and sums.max() <= limits.max else sums


def _largest(pairs: Iterable[Any]) -> np.ndarray:
    return np.max(list(pairs), axis=0)


def _choose_rows(worker: WorkerState, views: Views) -> None:
    for partition in worker.partitions:
        partition.features = partition.recoded(views.for_training)
        partition.counted = partition.examples.counted


def _open(worker: WorkerState, bins: Bins, params: BoosterParams) -> int:
    """Start every shard's session. Returns how many nodes the worker can count at a time."""
    backend, worker.bins = worker.backend, bins
    sizes = [len(partition.table) for partition in worker.partitions]
    is_sparse = worker.n_stored is not None
    stored = [len(each.cells.stored) if is_sparse else None for each in worker.partitions]
    shapes = [BinnedShape(size, bins, own) for size, own in zip(sizes, stored, strict=True)]
    n_bytes = sum(session_bytes(backend, shape, params) for shape in shapes)
    n_bytes += sum(partition.examples.nbytes for partition in worker.partitions)
    n_bytes += max(sizes) * STEP_BYTES  # shards take turns
    if params.objective.leaf_quantiles():  # other selections end before a session starts
        n_bytes += sum(sizes) * CANDIDATE_BYTES
    n_followers = min(-(-len(worker.peers) // FAN_IN) - 1, FAN_IN)
    node_bytes = (_HISTOGRAM_COPIES + n_followers) * histogram_bytes(bins)
    worker.budget = worker.budget.after(n_bytes + node_bytes, "growing one tree")

    # A session is faster with room for a second copy of its cells.
    cell_bytes = 0 if is_sparse else len(bins.counts) * bins.cell_dtype.itemsize
    extra_bytes = cell_bytes if sum(sizes) * cell_bytes <= worker.budget.spare // 2 else 0
    for partition, size in zip(worker.partitions, sizes, strict=True):
        partition.cells = worker.binned(partition)
        partition.features, partition.counted = partition.table, None
        worker.budget = worker.budget.after(size * extra_bytes, "growing one tree")
        start_session(partition, BinnedRows(partition.cells, bins), params, size * extra_bytes)
    return 1 + min(worker.budget.spare, _MOST_ANSWER_BYTES) // node_bytes


def _bin_sizes(worker: WorkerState, suspects: np.ndarray) -> np.ndarray:
    return _summed(
        features.bin_sizes(BinnedRows(partition.cells, worker.bins), partition.examples, suspects)
        for partition in worker.partitions
    )


def _catch_up(
    worker: WorkerState,
    views: Views,
    earlier: Forest | None,
    finished: list[tuple[GrownTree, np.ndarray]],
) -> None:
    """Give new sessions the sums of the trees so far."""
    forests = [] if earlier is None else [earlier]
    if finished:
        trees, outputs = map(list, zip(*finished, strict=True))
        forests.append(assemble(trees, views, outputs)[0])
    if not forests:
        return
    forest = features.for_replay(concatenate(forests), views)
    for partition in worker.partitions:
        sums, table = partition.session.raw_predictions, partition.recoded(views.for_replay)
        row_cells = table.matrix.nnz // len(table) if table.stays_sparse else len(table.schema)
        row_bytes = _SUMMED_COPIES * 8 * (row_cells + len(sums))
        for rows in spans(len(table), (worker.budget.spare + len(table) * STEP_BYTES) // row_bytes):
            cells = table.matrix[rows] if table.stays_sparse else table.block(rows)
            add_trees(partition, forest, Table(cells, table.schema), rows)


def _sessions(worker: WorkerState) -> list[Any]:
    return [partition.session for partition in worker.partitions]


def _largest_derivatives(worker: WorkerState, tree: int) -> np.ndarray:
    return _largest(session.largest_derivatives(tree) for session in _sessions(worker))


def _init_root(worker: WorkerState, tree: int, scale: GradientScale) -> np.ndarray:
    sums = _summed(session.init_root(tree, scale) for session in _sessions(worker))
    return np.append(_build_histograms(worker, [0]), sums)


def _build_histograms(worker: WorkerState, nodes: list[int]) -> np.ndarray:
    first, *others = _sessions(worker)
    total = first.build_histograms(np.array(nodes))
    for session in others:
        session.build_histograms(np.array(nodes), onto=total)
    return _narrowed(total)


def _partition(worker: WorkerState, parents: np.ndarray, sets: np.ndarray) -> None:
    for session in _sessions(worker):
        session.partition(parents, sets)


def _add(worker: WorkerState, tree: int, outputs: np.ndarray) -> None:
    for session in _sessions(worker):
        session.add(tree, outputs)
