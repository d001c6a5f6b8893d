"""Reading a chunk's cells where they are sparse."""

import numpy as np

from gputrees.backends.numba.boosting.intrinsics import add_pair
from gputrees.backends.numba.boosting.state import ROW_BITS, Cells
from gputrees.backends.numba.compiler import inlined
from gputrees.backends.numba.memory import Pointer, advance, prefetch
from gputrees.backends.numba.sparse import first_not_below, spread_column

_AHEAD = 4  # rows between a prefetch and its use


@inlined
def column_of(cells: Cells, feature: int, rows: Pointer, n_rows: int) -> Pointer:
    """A dense column with a feature's bins in some ascending rows.

    Nothing is written outside their span, so the chunks can use one column together.
    """
    sparse = cells.sparse
    if n_rows:
        start, end = sparse.column_starts[feature], sparse.column_starts[feature + 1]
        start = first_not_below(sparse.rows, start, end, rows[0])
        end = first_not_below(sparse.rows, start, end, rows[n_rows - 1] + 1)
        spread_column(sparse, feature, (start, end), rows, 1, n_rows, cells.by_column)
    return cells.by_column


@inlined
def build_histogram(
    cells: Cells, rows: Pointer, n_rows: int, gpairs: Pointer, table: Pointer
) -> None:
    """Add some rows' stored cells to a table of zeros. A default bin is the total less the rest."""
    sparse, gradient, hessian_and_rows = cells.sparse, np.int64(0), np.int64(0)
    for index in range(n_rows):
        coming = sparse.row_starts[rows[min(index + _AHEAD, n_rows - 1)]]
        prefetch(advance(sparse.features, coming))
        prefetch(advance(sparse.row_bins, coming))
        row = np.int64(rows[index])
        if gpairs[2 * row + 1]:
            pair = np.int64(gpairs[2 * row]), np.int64(gpairs[2 * row + 1]) << ROW_BITS | 1
            gradient, hessian_and_rows = gradient + pair[0], hessian_and_rows + pair[1]
            for cell in range(sparse.row_starts[row], sparse.row_starts[row + 1]):
                place = cells.bin_starts[sparse.features[cell]] + np.int64(sparse.row_bins[cell])
                add_pair(advance(table, 2 * place), pair[0], pair[1])

    for index in range(cells.n_searched):
        feature, first, second = cells.searched[index], gradient, hessian_and_rows
        for place in range(cells.bin_starts[feature], cells.bin_starts[feature + 1]):
            first, second = first - table[2 * place], second - table[2 * place + 1]
        default_value = cells.bin_starts[feature] + np.int64(sparse.defaults[feature])
        table[2 * default_value], table[2 * default_value + 1] = first, second
