"""A forest on a cluster: each worker grows a few whole trees at a time, on rows that it fetches.

Where a tree's sample is smaller than the table, the client draws it, and a worker fetches only the
binned rows that its trees drew. A row that a tree did not draw has no effect on it, so the trees
are those of a fit on one machine. Otherwise each worker fetches all the binned rows, once.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arrays import Array, spans, to_host
from gputrees.backends import select_backend
from gputrees.builder import binning
from gputrees.builder.forest.trainer import ForestConfig, Trainer, room_to_grow
from gputrees.builder.memory import Budget, check_model_fits
from gputrees.builder.training import Training
from gputrees.dask.bins import find_bins
from gputrees.dask.pool import Call, Reply, WorkerPool
from gputrees.dask.sparse import bin_partitions, stored_by_column
from gputrees.dask.worker import Partition, WorkerState, reserve_cells
from gputrees.data.bins import BinnedRows, BinnedShape, Bins
from gputrees.data.fixed_point import Weights
from gputrees.data.schema import Schema
from gputrees.data.sparse import SparseRows
from gputrees.model.forest import Forest, concatenate
from gputrees.model.record import Model
from gputrees.model.trees import Trees
from gputrees.prediction.leaves import leaves_by_tree, member_leaves

_JOBS_PER_WORKER = 4  # so that a fast worker takes over from a slow one, and a loss is small
_MOST_TREES = 16  # in a sample's job: each of them has a count for every row that any of them drew
_FETCH_DIVISOR = 32  # rows in transit take one part in this many of the spare memory
_MOST_FETCH_BYTES = 2**22
_STORED_BYTES = 24  # a sparse cell's bin and place: as it arrives, by row and by column
_MODEL_COPIES = 6  # a forest's bytes, in the forms that it takes on its way to a prediction
_MOST_SCORED_BYTES = 2**28  # of the trees, the rows or the masks, in one step of out-of-bag scoring
_WAYS_OUT = (
    "Without max_samples, every worker holds the whole binned table. For a table that is larger "
    "than a worker, set max_samples, or use gputrees.dask.HistGradientBoostingClassifier or "
    "HistGradientBoostingRegressor: then each worker keeps only its own rows."
)


def grow(
    pool: WorkerPool,
    schema: Schema,
    config: ForestConfig,
    trees: range,
    progress: Callable[[int], object],
) -> Forest:
    """See `Dataset.grow_trees`."""
    is_sampled = (config.rows.n_draws or config.rows.n_rows) < config.rows.n_rows
    pool.tell(_choose_rows, config.counted_rows)
    stored = stored_by_column(pool)
    n_stored = None if stored is None else int(stored.sum())
    if not is_sampled:
        pool.tell(_check_room, (config.rows.n_rows, len(schema)), config.max_bins, n_stored)
    if stored is None:
        pool.tell(reserve_cells, schema, config.max_bins)
        pool.tell(_bin, find_bins(pool, schema, config.max_bins))
    else:
        bin_partitions(pool, schema, config.max_bins, stored)
    size = -(-len(trees) // (_JOBS_PER_WORKER * len(pool.workers)))
    if is_sampled:
        size = min(size, *pool.ask(_most_trees, _for_rows(config, np.zeros(1, np.int32))))
    else:
        pool.tell(_keep_config, config)

    def call_for(job: range) -> Call:
        return _sample_call(config, job) if is_sampled else (_grow_whole, (job,))

    jobs, grown = [trees[run] for run in spans(len(trees), size)], {}
    for job, forest in pool.distribute(jobs, call_for):
        grown[job] = forest
        n_bytes = sum(each.nbytes for each in grown.values())
        check_model_fits(n_bytes, sum(map(len, grown)), len(trees))
        progress(len(job))
    pool.tell(_drop_cells)
    return concatenate([grown[job] for job in jobs])


def out_of_bag_sums(
    pool: WorkerPool, model: Model, training: Training
) -> tuple[np.ndarray, np.ndarray]:
    """`sum_out_of_bag`, for a run of trees and a run of rows at a time. The client has the sums."""
    n_rows, width = len(pool.table), sum(map(len, model.classes)) or model.n_outputs
    sums, n_trees = np.zeros((n_rows, width)), np.zeros(n_rows, np.int32)
    room = min(min(pool.ask(_spare_bytes)) // 3, _MOST_SCORED_BYTES)
    pool.tell(_choose_rows, None)
    stored = stored_by_column(pool)
    row_cells = len(model.schema) if stored is None else int(stored.sum()) // n_rows
    for trees in _scoring_trees(model, training, room):
        forest = Trees(model.trees.grown[trees.start : trees.stop], model.trees.task)
        masks = training.masks(pool.resources.on_host().select(), trees, weightless=True)
        call_for = partial(
            _scoring_call,
            replace(model, trees=forest, member_features=None),
            np.array(list(masks)),
            sums,
        )
        row_bytes = 8 * (2 * row_cells + 4 * width + len(trees) + 4)
        runs = [
            slice(part.start + run.start, part.start + run.stop)
            for part in pool.table.rows
            for run in spans(part.stop - part.start, room // row_bytes)
        ]
        for rows, (own_sums, counts) in pool.distribute(runs, call_for, lambda rows: rows.start):
            sums[rows] = own_sums
            n_trees[rows] += counts
    return sums, n_trees


def _sample_call(config: ForestConfig, trees: range) -> Call:
    """Draw the samples of a few trees, for a worker to grow them on."""
    host, keys = select_backend("numpy"), tree_keys(config.seed, trees)
    drawn = [config.rows.indices(host, key)[0].astype(np.int32) for key in keys[:, None]]
    rows, places = np.unique(drawn, return_inverse=True)
    counts = np.empty((len(trees), len(rows)), np.int32)
    for own, sample in zip(counts, places.reshape(len(trees), -1), strict=True):
        own[:] = np.bincount(sample, minlength=len(rows))
    return _grow_sample, (keys, rows, counts, _for_rows(config, rows))


def _for_rows(config: ForestConfig, rows: np.ndarray) -> ForestConfig:
    """The same with some rows' targets. Its sampler only tells the whole table's size."""
    return replace(
        config,
        targets=config.targets.placed(lambda values: values[rows]),
        rows=replace(config.rows, weights=Weights(config.rows.n_rows), replace=True),
        row_factors=None if config.row_factors is None else config.row_factors[rows],
    )


def _scoring_trees(model: Model, training: Training, room: int) -> Iterator[range]:
    """Runs of the trees that have out-of-bag rows, each small enough for a worker."""
    forest, trees = model.trees.grown, range(training.first_scored, model.n_members)
    largest = max(forest[tree : tree + 1].nbytes for tree in range(forest.n_trees))
    size = min(room // (_MODEL_COPIES * largest), _MOST_SCORED_BYTES // training.rows.n_rows)
    return (trees[run] for run in spans(len(trees), size))


def _scoring_call(model: Model, masks: np.ndarray, sums: np.ndarray, rows: slice) -> Call:
    return _score, (model, rows, np.packbits(masks[:, rows], axis=1), sums[rows])


def _check_room(
    worker: WorkerState, shape: tuple[int, int], max_bins: int, n_stored: int | None
) -> Budget:
    try:
        if n_stored is not None:
            return binning.reserve_stored(worker.budget, shape, n_stored, max_bins)
        return binning.reserve_cells(worker.budget, shape, max_bins)
    except MemoryError as error:
        raise MemoryError(f"{error} {_WAYS_OUT}") from None


def _choose_rows(worker: WorkerState, counted: np.ndarray | None) -> None:
    for partition in worker.partitions:
        own = slice(partition.first_row, partition.first_row + len(partition.table))
        partition.features = partition.table
        partition.counted = None if counted is None else counted[own].copy()


def _bin(worker: WorkerState, bins: Bins) -> None:
    """Keep the worker's own cells on the host, where peers can fetch them."""
    worker.bins = bins
    for partition in worker.partitions:
        partition.cells = to_host(worker.binned(partition))


def _keep_config(worker: WorkerState, config: ForestConfig) -> None:
    worker.config = config


def _drop_cells(worker: WorkerState) -> None:
    worker.trainer, worker.budget = None, replace(worker.budget, taken=0)
    for partition in worker.partitions:
        partition.cells = None


def _sample_bytes(worker: WorkerState, config: ForestConfig, n_trees: int, n_rows: int) -> int:
    """What a sample takes beside the trainer's own memory: its cells, row numbers and counts."""
    row_bytes = _row_bytes(worker) + 4 * (1 + n_trees)
    return n_rows * (row_bytes + 8 * (config.row_factors is not None))


def _row_bytes(worker: WorkerState) -> int:
    """The size of a binned row; for sparse ones, the mean."""
    if worker.n_stored is None:
        return len(worker.bins.counts) * worker.bins.cell_dtype.itemsize
    n_rows = max(own.stop for peer in worker.peers for own in peer.rows)
    return _STORED_BYTES * (1 + worker.n_stored // n_rows)


def _most_trees(worker: WorkerState, config: ForestConfig) -> int:
    """The largest sample's job that this worker has room for."""
    for n_trees in range(_MOST_TREES, 1, -1):
        n_rows = min(n_trees * (config.rows.n_draws or 0), config.rows.n_rows)
        n_bytes = _sample_bytes(worker, config, n_trees, n_rows) + worker.budget.spare // 2
        try:
            budget = worker.budget.after(n_bytes, "a few trees")
            n_stored = worker.n_stored and worker.n_stored * n_rows // config.rows.n_rows
            room_to_grow(worker.backend, config, BinnedShape(n_rows, worker.bins, n_stored), budget)
        except MemoryError:
            continue
        return n_trees
    return 1


def _grow_sample(
    worker: WorkerState, keys: Array, rows: Array, counts: Array, config: ForestConfig
) -> Forest:
    """Trees with (trees, rows) `counts` of some ascending rows, whose targets `config` has."""
    backend = worker.backend
    n_bytes = _sample_bytes(worker, config, len(keys), len(rows))
    budget = worker.budget.after(n_bytes, f"a sample of {len(rows):,} rows")
    trainer = Trainer(backend, config, _fetch(worker, rows, budget), budget)
    forests = (
        trainer.grow_weighted(keys[batch], backend.asarray(counts[batch]), config.rows.weight_unit)
        for batch in spans(len(keys), trainer.batch_size)
    )
    return concatenate([forest.placed(to_host) for forest in forests])


def _grow_whole(worker: WorkerState, trees: range) -> Forest:
    if worker.trainer is None:  # only now are all the peers sure to have binned their rows
        config, rows = worker.config, np.arange(worker.config.rows.n_rows, dtype=np.int32)
        shape = len(rows), len(worker.bins.counts)
        budget = _check_room(worker, shape, config.max_bins, worker.n_stored)
        worker.trainer = Trainer(worker.backend, config, _fetch(worker, rows, budget), budget)
    return worker.trainer.grow(trees).placed(to_host)


def _fetch(worker: WorkerState, rows: np.ndarray, budget: Budget) -> BinnedRows:
    """Some ascending rows, fetched from the workers that hold them a few at a time."""
    most_rows = min(budget.spare // _FETCH_DIVISOR, _MOST_FETCH_BYTES) // _row_bytes(worker)
    if worker.n_stored is not None:
        parts = [part for _, part in _fetched_runs(worker, rows, most_rows)]
        matrix = sparse.vstack([part.matrix for part in parts], "csr")
        joined = SparseRows.of(matrix, parts[0].defaults)
        return BinnedRows(joined, worker.bins).placed(worker.backend.asarray)
    cells = np.empty((len(rows), len(worker.bins.counts)), worker.bins.cell_dtype)
    for places, part in _fetched_runs(worker, rows, most_rows):
        cells[places] = part
    return BinnedRows(worker.backend.asarray(cells), worker.bins)


def _fetched_runs(
    worker: WorkerState, rows: np.ndarray, most_rows: int
) -> Iterator[tuple[slice, Any]]:
    """In order, runs of `rows` that one partition holds, each with its cells."""
    holders = {(own.start, own.stop): peer for peer in worker.peers for own in peer.rows}
    for span, peer in sorted(holders.items()):
        first, end = rows.searchsorted(np.array(span, np.int32)).tolist()
        for run in spans(end - first, most_rows):
            places = slice(first + run.start, first + run.stop)
            if peer.address == worker.address:
                yield places, _cells_of(worker, rows[places])
            else:
                yield places, Reply(peer, "serve", _cells_of, rows[places]).result()


def _cells_of(worker: WorkerState, rows: np.ndarray) -> Any:
    """The cells of some ascending rows, all of which one of this worker's partitions holds."""
    partition = _holder(worker, rows[0])
    cells, own = partition.cells, partition.own(rows)
    if isinstance(cells, SparseRows):
        return SparseRows.of(cells.matrix[own], cells.defaults)
    return cells[own]


def _holder(worker: WorkerState, row: int) -> Partition:
    return [each for each in worker.partitions if each.first_row <= row][-1]


def _spare_bytes(worker: WorkerState) -> int:
    return worker.budget.spare


def _score(
    worker: WorkerState, model: Model, rows: slice, left_out: np.ndarray, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`sums` plus the answers of the trees that left each row out, and how many those are."""
    backend = worker.backend
    partition = _holder(worker, rows.start)
    own = np.arange(rows.start, rows.stop) - partition.first_row
    table, values = partition.table.take(own), member_leaves(backend, model)
    is_out, sums = np.unpackbits(left_out, axis=1, count=len(table)), backend.asarray(sums).copy()
    for leaves, is_scored in zip(leaves_by_tree(backend, model.trees, table), is_out, strict=True):
        sums += values.take(leaves, axis=0) * backend.asarray(is_scored)[:, None]
    return to_host(sums), is_out.sum(axis=0, dtype=np.int32)
