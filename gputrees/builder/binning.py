"""Binning a table a block at a time: first runs of columns for the edges, then the rows."""

from contextlib import closing
from functools import partial
from itertools import tee

import numpy as np
from scipy import sparse

from gputrees.arrays import on_device, runs_within, spans, to_host
from gputrees.backends.protocol import MOST_SORTED_PIECES, Backend, SortsPieces
from gputrees.builder.memory import Budget, shrinking
from gputrees.data.bins import (
    BinnedRows,
    Bins,
    SortedColumns,
    cell_dtype,
    find_bounds,
    join_bins,
    make_bins,
)
from gputrees.data.schema import Schema
from gputrees.data.sparse_bins import CountedColumns, bin_sparse_rows, without_rare_columns
from gputrees.data.spill import SpilledMatrix
from gputrees.data.table import Table
from gputrees.machine import release_freed_memory

# Sorting a block takes about this many times its size, and at worst twice that: the block, the next
# one, its counted rows, its sort keys, and workspace of up to three times the keys.
_BLOCK_COPIES = 4
_KEY_BYTES = 8
_BOUNDS_BYTES = 160  # a bin's two bounds, and the policy's temporary arrays
_SORTED_CELLS = 2**17  # stored cells that are sorted at a time, which keeps them in the cache
_RAW_CELL_BYTES = 48  # a stored value and its place, in the copies that binning makes
_SORTED_CELL_BYTES = 200  # the temporary arrays for one stored cell, as its column is sorted
_SPARSE_CELL_BYTES = 12  # a stored cell's bin and place, by row and by column
_SPARSE_BINS_BYTES = 64  # the starts and default of a sparse column, and its first two bins


def reserve_table(budget: Budget, table: Table, max_bins: int) -> Budget:
    """What is left of a budget beside what `bin_table` makes of a table."""
    if not table.stays_sparse:
        return reserve_cells(budget, table.matrix.shape, most_bins(table.schema, max_bins))
    return reserve_stored(budget, table.matrix.shape, int(table.matrix.nnz), max_bins)


def reserve_stored(budget: Budget, shape: tuple[int, int], n_stored: int, max_bins: int) -> Budget:
    """What is left of a budget beside sparse binned rows."""
    n_rows, n_features = shape
    n_bounds = 2 * min(n_stored, n_features * max_bins)
    n_bytes = n_stored * _SPARSE_CELL_BYTES + n_features * _SPARSE_BINS_BYTES
    n_bytes += 8 * (n_bounds + n_rows)
    return budget.after(n_bytes, f"the bins of {n_stored:,} stored cells")


def most_bins(schema: Schema, max_bins: int) -> int:
    """The most bins that a column can get. One that is split into sets has one a category."""
    return max([max_bins, *(schema.columns[index].subset_levels + 1 for index in schema.recoded)])


def reserve_cells(budget: Budget, shape: tuple[int, int], max_bins: int) -> Budget:
    """What is left of a budget beside the binned matrix."""
    n_bytes = shape[0] * shape[1] * cell_dtype(max_bins).itemsize
    return budget.after(n_bytes, f"the binned matrix of {shape[0]:,} × {shape[1]:,} cells")


def bin_table(
    backend: Backend,
    table: Table,
    max_bins: int,
    counted: np.ndarray | None,
    budget: Budget,
    min_leaf_rows: int = 0,
) -> BinnedRows:
    """Bin every row, with edges from the rows where `counted` is set (None: all of them).

    A booster gives its `min_leaf_rows`, and so gets no bins for sparse columns that are too rare.
    """
    if table.stays_sparse:
        data = _bin_sparse(table, max_bins, counted, budget)
        data = without_rare_columns(data, min_leaf_rows) if min_leaf_rows else data
        return data.placed(backend.asarray)
    least = _BLOCK_COPIES * len(table) * table.dtype.itemsize
    budget.after(least, "sorting one column")
    return shrinking(partial(_bin_within, backend, table, max_bins, counted), budget.spare, least)


def _bin_within(
    backend: Backend, table: Table, max_bins: int, counted: np.ndarray | None, spare: int
) -> BinnedRows:
    is_dense = not sparse.issparse(table.matrix)
    if is_dense and counted is None and (runs := _pieces(backend, table, max_bins, spare)):
        return _bin_on_arrival(backend, table, max_bins, runs)
    # A table that is not of floats stays where it is, and each block is converted on its way.
    is_spilled = isinstance(table.matrix, SpilledMatrix)
    is_array = is_dense and not is_spilled
    if is_array and table.matrix.nbytes <= spare // 2 and table.matrix.dtype == table.dtype:
        placed = backend.asarray(table.matrix)
        spare -= placed.nbytes * (on_device(placed) and not on_device(table.matrix))
        table = Table(placed, table.schema)
    block_bytes = spare // (2 * _BLOCK_COPIES)
    bins = find_bins(backend, table, max_bins, counted, block_bytes)
    cells = bin_rows(backend, table, bins, block_bytes)
    if is_spilled:  # or the blocks that were read would add to the peak of the training
        release_freed_memory()
    return BinnedRows(cells, bins)


def _pieces(backend: Backend, table: Table, max_bins: int, spare: int) -> list[slice]:
    """The rows in which to sort a table as it arrives; none if it is small, there, or too large."""
    (n_rows, n_features), item_bytes = table.matrix.shape, table.dtype.itemsize
    rows = max(backend.transit_bytes // (n_features * item_bytes), -(-n_rows // MOST_SORTED_PIECES))
    column_bytes = n_rows * (item_bytes + _KEY_BYTES) + 3 * rows * _KEY_BYTES
    fits = n_features * (column_bytes + min(max_bins, n_rows + 1) * _BOUNDS_BYTES) <= spare
    gains = rows < n_rows and not on_device(table.matrix) and isinstance(backend, SortsPieces)
    return list(spans(n_rows, rows)) if fits and gains else []


def _bin_on_arrival(backend: Backend, table: Table, max_bins: int, runs: list[slice]) -> BinnedRows:
    """Send the table once. Each piece is sorted while the next crosses, and kept to be binned."""
    assert isinstance(backend, SortsPieces)
    with closing(backend.stream(map(table.block, runs))) as pieces:
        to_sort, to_bin = tee(pieces)
        in_order = backend.sort_pieces(to_sort, table.matrix.shape)
    bins = _bins_of(in_order, table.schema, slice(0, None), min(max_bins, len(table) + 1))
    del in_order
    cells = backend.xp.empty(table.matrix.shape, bins.cell_dtype)
    for rows, piece in zip(runs, to_bin, strict=True):
        backend.bin(piece, bins, cells[rows])
    return BinnedRows(cells, bins)


def find_bins(
    backend: Backend, table: Table, max_bins: int, counted: np.ndarray | None, most_bytes: int
) -> Bins:
    """Every column's bins."""
    n_rows, n_features = table.matrix.shape
    max_bins = min(max_bins, n_rows + 1)
    # Each run is a pass over a row-major table, so a large table gets long runs.
    wanted = min(max(backend.block_bytes, n_rows * n_features), most_bytes)
    column_bytes = n_rows * table.dtype.itemsize + max_bins * _BOUNDS_BYTES // _BLOCK_COPIES
    kept = slice(None) if counted is None else backend.asarray(np.flatnonzero(counted))
    by_column = table.by_column()
    runs, found = list(spans(n_features, wanted // column_bytes)), []
    with closing(backend.stream(by_column.block(columns=each) for each in runs)) as blocks:
        for columns in runs:
            in_order = backend.sort(next(blocks)[kept])  # `zip` would hold on to the block
            found.append(_bins_of(in_order, table.schema, columns, max_bins))
            del in_order  # before the next one is sorted
    return join_bins(found)


def _bins_of(in_order: SortedColumns, schema: Schema, columns: slice, max_bins: int) -> Bins:
    levels = [column.subset_levels for column in schema.columns[columns]]
    return make_bins(*find_bounds(in_order, max_bins), levels)


def bin_rows(backend: Backend, table: Table, bins: Bins, most_bytes: int) -> np.ndarray:
    """The binned matrix, in the backend's memory."""
    cells = backend.xp.empty((len(table), len(table.schema)), bins.cell_dtype)
    row_bytes = len(table.schema) * table.dtype.itemsize
    runs = list(spans(len(table), min(backend.block_bytes, most_bytes) // row_bytes))
    with closing(backend.stream(map(table.block, runs))) as blocks:
        for rows in runs:
            backend.bin(next(blocks), bins, cells[rows])
    return cells


def _bin_sparse(
    table: Table, max_bins: int, counted: np.ndarray | None, budget: Budget
) -> BinnedRows:
    """`bin_table` on the host, for a table that stays sparse."""
    budget = budget.after(_RAW_CELL_BYTES * int(table.matrix.nnz), "the stored values by column")
    rows = table.sparse_rows()
    cells_per_pass = min(_SORTED_CELLS, budget.spare // _SORTED_CELL_BYTES)
    sizes = np.diff(rows.by_column.starts) + 1  # with the default
    budget.after(int(sizes.max()) * _SORTED_CELL_BYTES, "sorting one column")

    counted = np.ones(len(table), bool) if counted is None else to_host(counted)
    levels, found = np.zeros(len(sizes), np.int32), []
    for index in table.schema.recoded:
        levels[index] = table.schema.columns[index].subset_levels
    for columns in runs_within(sizes, cells_per_pass):
        in_order = CountedColumns(rows.by_column, columns, rows.defaults, counted)
        found.append(in_order.bins(max_bins, levels[columns]))
    bins = join_bins(found)
    return BinnedRows(bin_sparse_rows(rows, bins, cells_per_pass), bins)
