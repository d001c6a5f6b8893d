"""Sorting columns, and turning values into bins."""

import numpy as np

from gputrees.arithmetic.elementary import select
from gputrees.backends.numba import lanes
from gputrees.backends.numba.compiler import kernel
from gputrees.backends.numba.forest.state import constant
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.memory import advance, on_stack, pointers
from gputrees.backends.numba.sorting import sort_rows
from gputrees.backends.numba.threads import Threads
from gputrees.backends.numpy.binning import HostColumns
from gputrees.data.bins import MISSING_BIN, Bins

_CELLS_PER_THREAD = 2**16  # less than this is not worth a thread
_TILE_ROWS = 256  # a tile's rows stay in cache while its columns are visited


def sort(block: np.ndarray, threads: Threads) -> HostColumns:
    """Sort each column of a (rows, columns) block."""
    n_rows, n_columns = block.shape
    values = transposed(block, threads)
    chunks = threads.chunks(n_columns, _CELLS_PER_THREAD // n_rows)
    threads.map(lambda columns: sort_rows(values[columns]), chunks)
    return HostColumns(values)


def transposed(block: np.ndarray, threads: Threads) -> np.ndarray:
    """A (rows, columns) block as (columns, rows), in C order."""
    n_rows, n_columns = block.shape
    values = np.empty((n_columns, n_rows), block.dtype)
    chunks = threads.chunks(n_rows, _CELLS_PER_THREAD // n_columns)
    threads.map(lambda rows: _transpose(*_strided(block[rows]), values, rows.start), chunks)
    return values


def bin_block(block: np.ndarray, bins: Bins, out: np.ndarray, threads: Threads) -> None:
    """Write each cell's bin to `out`."""
    upper = np.append(bins.upper, np.zeros(WIDTH))  # the last feature's vectors run over its end
    tables = constant(upper), constant(bins.starts), constant(bins.counts)
    chunks = threads.chunks(len(block), _CELLS_PER_THREAD // block.shape[1])
    threads.map(lambda rows: _bin(*_strided(block[rows]), *tables, out[rows]), chunks)


def _strided(block: np.ndarray) -> tuple[np.ndarray, tuple[int, int], tuple[int, int]]:
    """A block's first item, shape and steps, so that one kernel serves every memory order."""
    block = np.require(block, requirements="A")
    row_step, column_step = (stride // block.itemsize for stride in block.strides)
    return constant(block[:1, :1]), block.shape, (row_step, column_step)


@kernel
def _transpose(
    first: np.ndarray, shape: tuple[int, int], steps: tuple[int, int], out: np.ndarray, offset: int
) -> None:
    for start in range(0, shape[0], _TILE_ROWS):
        for column in range(shape[1]):
            source = advance(pointers(first), column * steps[1])
            target = advance(pointers(out), column * out.shape[1] + offset)
            for row in range(start, min(start + _TILE_ROWS, shape[0])):
                target[row] = source[row * steps[0]]


@kernel
def _bin(
    first: np.ndarray,
    shape: tuple[int, int],
    steps: tuple[int, int],
    upper: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Find each cell's first bound that is not below it.

    One vector of bounds picks a sixteenth of the bins, and another picks the bin. With more than
    256 bins, binary steps come between, and a tile's rows take them together so that none waits.
    """
    n_rows, n_columns = shape
    values, found = on_stack(_TILE_ROWS, np.float64), on_stack(_TILE_ROWS, np.int64)
    landmarks, cells = on_stack(WIDTH, np.float64), pointers(out)
    for start in range(0, n_rows, _TILE_ROWS):
        size = min(_TILE_ROWS, n_rows - start)
        for column in range(n_columns):
            source = advance(pointers(first), start * steps[0] + column * steps[1])
            bounds, last = advance(pointers(upper), starts[column]), np.int64(counts[column]) - 1
            span = (last + WIDTH - 1) // WIDTH
            for lane in range(WIDTH):
                landmarks[lane] = bounds[min((lane + 1) * span, last)]
            coarse = lanes.load(landmarks, 0)
            for row in range(size):
                values[row] = source[row * steps[0]]
                found[row] = min(1 + span * lanes.first_set(coarse >= values[row]), last)
            while span > WIDTH:
                half = span >> 1
                for row in range(size):
                    is_above = bounds[min(found[row] + half - 1, last)] < values[row]
                    found[row] = min(found[row] + half * is_above, last)
                span -= half
            for row in range(size):
                lane = lanes.first_set(lanes.load(bounds, found[row]) >= values[row])
                cell = select(np.isnan(values[row]), MISSING_BIN, min(found[row] + lane, last))
                cells[(start + row) * n_columns + column] = cell
