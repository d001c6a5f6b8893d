"""Sparse cells as kernels read them, and the working memory that goes with them."""

from typing import NamedTuple

import numpy as np

from gputrees.backends.numba.compiler import inlined, subroutine
from gputrees.backends.numba.memory import Pointer
from gputrees.data.sparse import SparseRows

END = -1  # of a linked list
_BISECTION_COST = 16  # finding one cell of a row is as slow as copying this many of a column
LISTED_CELLS = 2**18  # a node with more stored cells than this is read by column


class SparseCells(NamedTuple):
    """`SparseRows` of bins, and the same cells by column."""

    row_starts: Pointer
    features: Pointer
    row_bins: Pointer
    column_starts: Pointer
    rows: Pointer
    column_bins: Pointer
    defaults: Pointer
    n_rows: int
    mean_row_cells: float
    mean_column_cells: float

    @classmethod
    def of(cls, cells: SparseRows) -> "SparseCells":
        """Gather the arrays."""
        columns, (n_rows, n_features) = cells.by_column, cells.shape
        by_row = cells.starts, cells.features, cells.stored
        arrays = *by_row, columns.starts, columns.rows, columns.stored, cells.defaults
        n_stored = len(cells.stored)
        return cls(*arrays, n_rows, n_stored / n_rows, n_stored / n_features)


class Lists(NamedTuple):
    """One thread's notes on the node being searched."""

    # By row: each wanted feature's stored cells, as a linked list.
    is_drawn: Pointer  # (n_features,): zero between nodes
    heads: Pointer  # (n_features,): `END` between nodes
    links: Pointer  # (LISTED_CELLS,): the next cell of the same feature
    cell_entries: Pointer
    cell_bins: Pointer
    # By column: where each row is among the node's entries. Other rows keep stale numbers.
    positions: Pointer  # (n_rows,)
    column: Pointer  # (n_rows,): the bins of the feature that splits the node

    @classmethod
    def of(cls, cells: SparseCells) -> "Lists":
        """Allocate them."""
        n_features, n_listed = len(cells.defaults), min(len(cells.features), LISTED_CELLS)
        return cls(
            is_drawn=np.zeros(n_features, np.uint8),
            heads=np.full(n_features, END, np.int32),
            links=np.empty(n_listed, np.int32),
            cell_entries=np.empty(n_listed, np.int32),
            cell_bins=np.empty(n_listed, cells.defaults.dtype),
            positions=np.zeros(cells.n_rows, np.int32),
            column=np.empty(cells.n_rows, cells.defaults.dtype),
        )


def lists_bytes(n_rows: int, n_features: int, n_stored: int) -> int:
    """The size of `Lists`."""
    return 6 * n_rows + 5 * n_features + 10 * min(n_stored, LISTED_CELLS)


@inlined
def first_not_below(table: Pointer, low: int, high: int, wanted: int) -> int:
    """The first index in the ascending [low, high) whose item is not below `wanted`, or `high`."""
    while low < high:
        middle = (low + high) >> 1
        if table[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def bin_at(cells: SparseCells, row: int, feature: int) -> int:
    """One cell, by bisection of its row."""
    end = cells.row_starts[row + 1]
    place = first_not_below(cells.features, cells.row_starts[row], end, feature)
    if place < end and cells.features[place] == feature:
        return cells.row_bins[place]
    return cells.defaults[feature]


@subroutine
def spread_column(
    cells: SparseCells,
    feature: int,
    stored: tuple[int, int],
    rows: Pointer,
    step: int,
    n_rows: int,
    column: Pointer,
) -> None:
    """Write a feature's bins to a dense `column`, for some rows at least, listed `step` apart.

    `stored` is a range of the feature's cells that has all those of these rows.
    """
    if stored[1] - stored[0] > n_rows * _BISECTION_COST:
        for index in range(n_rows):
            column[rows[index * step]] = bin_at(cells, rows[index * step], feature)
        return
    default_bin = cells.defaults[feature]
    for index in range(n_rows):
        column[rows[index * step]] = default_bin
    for place in range(stored[0], stored[1]):
        column[cells.rows[place]] = cells.column_bins[place]
