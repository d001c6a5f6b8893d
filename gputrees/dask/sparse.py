"""Binning sparse partitions where they lie, at a cost in proportion to their stored cells.

The client finds the edges, from the stored values of a few columns at a time.
"""

import numpy as np
from scipy import sparse

from gputrees.arrays import runs_within
from gputrees.builder.binning import reserve_stored
from gputrees.dask.pool import WorkerPool
from gputrees.dask.worker import WorkerState
from gputrees.data.bins import BinnedRows, Bins, join_bins
from gputrees.data.schema import Schema
from gputrees.data.sparse import SparseColumns, is_empty_enough
from gputrees.data.sparse_bins import (
    CountedColumns,
    bin_sparse_rows,
    bins_of_common,
    without_rare_columns,
)

_CELLS_PER_PASS = 2**18


def stored_by_column(pool: WorkerPool) -> np.ndarray | None:
    """int64: each column's stored cells in the partitions' `features`. None: bin them densely."""
    found = pool.ask(_stored_by_column)
    if any(sizes is None for sizes in found):
        return None
    sizes = np.asarray(sum(found))
    return sizes if is_empty_enough((len(pool.table), len(sizes)), int(sizes.sum())) else None


def bin_partitions(
    pool: WorkerPool, schema: Schema, max_bins: int, sizes: np.ndarray, min_leaf_rows: int = 0
) -> Bins:
    """Give every partition its sparse `cells`, on the host. See `builder.binning.bin_table`."""
    pool.tell(_reserve, len(schema), max_bins)
    levels, found = np.array([column.subset_levels for column in schema.columns], np.int32), []
    for columns in runs_within(sizes + 1, _CELLS_PER_PASS):
        parts = [part for own in pool.ask(_counted_cells, columns) for part in own]
        matrix = sparse.vstack(parts, "csr", np.float64).tocsc()
        cells = SparseColumns(matrix.indptr, matrix.indices, matrix.data)
        everything = slice(0, matrix.shape[1])
        counted = np.broadcast_to(True, matrix.shape[0])
        in_order = CountedColumns(cells, everything, schema.encoded_zeros[columns], counted)
        found.append(in_order.bins(max_bins, levels[columns]))
    bins = join_bins(found)
    pool.tell(_bin, bins, sizes, min_leaf_rows)
    return bins_of_common(bins, sizes, min_leaf_rows)


def _stored_by_column(worker: WorkerState) -> np.ndarray | int | None:
    matrices = [partition.features.matrix for partition in worker.partitions]
    if not all(map(sparse.issparse, matrices)):
        return None
    return sum(np.bincount(matrix.indices, minlength=matrix.shape[1]) for matrix in matrices)


def _reserve(worker: WorkerState, n_features: int, max_bins: int) -> None:
    n_stored = sum(int(partition.features.matrix.nnz) for partition in worker.partitions)
    worker.budget = reserve_stored(worker.budget, (worker.n_rows, n_features), n_stored, max_bins)


def _counted_cells(worker: WorkerState, columns: slice) -> list[sparse.csr_array]:
    parts = ((each.features.matrix[:, columns], each.counted) for each in worker.partitions)
    return [part if counted is None else part[np.flatnonzero(counted)] for part, counted in parts]


def _bin(worker: WorkerState, bins: Bins, sizes: np.ndarray, min_leaf_rows: int) -> None:
    worker.bins, worker.n_stored = bins_of_common(bins, sizes, min_leaf_rows), int(sizes.sum())
    for partition in worker.partitions:
        cells = bin_sparse_rows(partition.features.sparse_rows(), bins, _CELLS_PER_PASS)
        partition.cells = without_rare_columns(BinnedRows(cells, bins), min_leaf_rows, sizes).cells
