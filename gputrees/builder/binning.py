"""Binning a table a block at a time: first groups of columns for the edges, then the rows."""

from contextlib import closing

import numpy as np
from scipy import sparse

from gputrees.arrays import spans
from gputrees.backends.protocol import Backend
from gputrees.builder.memory import Budget
from gputrees.data.bins import BinnedRows, Bins, cell_dtype, find_bounds, join_bins, make_bins
from gputrees.data.table import Table, refuse_infinity

_BLOCK_COPIES = 4  # a block, its transpose, its sort keys and the sort's scratch space
_BOUNDS_BYTES = 160  # a bin's two bounds, and the policy's temporary arrays


def reserve_cells(budget: Budget, shape: tuple[int, int], max_bins: int) -> Budget:
    """What is left of a budget beside the binned matrix."""
    n_bytes = shape[0] * shape[1] * cell_dtype(max_bins).itemsize
    return budget.after(n_bytes, f"the binned matrix of {shape[0]:,} × {shape[1]:,} cells")


def bin_table(
    backend: Backend, table: Table, max_bins: int, counted: np.ndarray | None, budget: Budget
) -> BinnedRows:
    """Bin every row, with edges from the rows where `counted` is set (None: all of them)."""
    budget.after(_BLOCK_COPIES * len(table) * table.dtype.itemsize, "sorting one column")
    if not sparse.issparse(table.matrix) and table.matrix.nbytes <= budget.spare // 2:
        is_float = table.matrix.dtype == table.dtype  # else each block is converted on its way
        table = Table(backend.asarray(table.matrix), table.schema) if is_float else table
    block_bytes = budget.spare // (2 * _BLOCK_COPIES)
    bins = find_bins(backend, table, max_bins, counted, block_bytes)
    return BinnedRows(bin_rows(backend, table, bins, block_bytes), bins)


def find_bins(
    backend: Backend, table: Table, max_bins: int, counted: np.ndarray | None, most_bytes: int
) -> Bins:
    """Every column's bins."""
    n_rows, n_features = table.matrix.shape
    max_bins = min(max_bins, n_rows + 1)
    # Each group is a pass over a row-major table, so a large table gets large groups.
    wanted = min(max(backend.block_bytes, n_rows * n_features), most_bytes)
    column_bytes = n_rows * table.dtype.itemsize + max_bins * _BOUNDS_BYTES // _BLOCK_COPIES
    kept = slice(None) if counted is None else backend.asarray(np.flatnonzero(counted))
    by_column = table.by_column()
    levels, found = [column.subset_levels for column in table.schema.columns], []
    has_infinity = np.zeros(n_features, bool)
    groups = list(spans(n_features, wanted // column_bytes))
    with closing(backend.stream(by_column.block(columns=each) for each in groups)) as blocks:
        for columns in groups:
            group = backend.sort(next(blocks)[kept])  # `zip` would hold on to the block
            filled = np.flatnonzero(group.sizes)
            if len(filled):
                extremes = group.values_at(filled, np.outer(group.sizes[filled] - 1, [0, 1]))
                has_infinity[columns.start + filled] = np.isinf(extremes).any(axis=1)
                refuse_infinity(table.schema, has_infinity)
            found.append(make_bins(*find_bounds(group, max_bins), levels[columns]))
            del group  # before the next one is sorted
    return join_bins(found)


def bin_rows(backend: Backend, table: Table, bins: Bins, most_bytes: int) -> np.ndarray:
    """The binned matrix, in the backend's memory."""
    cells = backend.xp.empty(table.matrix.shape, bins.cell_dtype)
    row_bytes = len(table.schema) * table.dtype.itemsize
    runs = list(spans(len(table), min(backend.block_bytes, most_bytes) // row_bytes))
    with closing(backend.stream(map(table.block, runs))) as blocks:
        for rows in runs:
            backend.bin(next(blocks), bins, cells[rows])
    return cells
