"""A table a block of rows at a time, so that no step needs memory for all the rows."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from gputrees.arrays import Array, on_device, runs_within, spans, to_host
from gputrees.backends.protocol import Backend
from gputrees.data.table import Table

_STORED_BYTES = 12  # a sparse cell's value and column


def row_blocks(
    backend: Backend, table: Table, result_bytes: int = 0, *, dense: bool = False
) -> Iterator[tuple[slice, Array]]:
    """Runs of rows, each with its block. `result_bytes` is what the caller needs for a row.

    A block is in the backend's memory: float32 or float64 in C order or, unless `dense` is set,
    perhaps `SparseRows`.
    """
    if table.stays_sparse and not dense:
        n_stored = np.diff(table.matrix.indptr).astype(np.int64)
        sparse_runs = runs_within(
            n_stored * _STORED_BYTES + max(result_bytes, 8), backend.block_bytes
        )
        return ((rows, table.sparse_rows(rows).placed(backend.asarray)) for rows in sparse_runs)
    row_bytes = max(len(table.schema) * table.dtype.itemsize, result_bytes)
    block_bytes = backend.block_bytes
    if not on_device(table.matrix):
        block_bytes = min(block_bytes, backend.transit_bytes)
    if len(table) == 1:  # a stream would take longer than the prediction
        block = backend.xp.ascontiguousarray(backend.asarray(table.block()))
        return iter([(slice(0, len(table)), block)])
    runs = list(spans(len(table), block_bytes // row_bytes))
    blocks = map(backend.xp.ascontiguousarray, backend.stream(map(table.block, runs)))
    return zip(runs, blocks, strict=True)


def join_blocks(backend: Backend, table: Table, results: Iterator[Array]) -> Array:
    """The results of a table's blocks, joined where the table is: on the host or the device."""
    first, place = next(results), backend.asarray if on_device(table.matrix) else to_host
    if len(first) == len(table):
        return place(first)
    results = chain([first], results)
    if on_device(table.matrix):
        return np.concatenate(list(map(place, results)))
    joined, end = np.empty((len(table), *first.shape[1:]), first.dtype), 0
    for result in backend.fetch(results):
        joined[end : end + len(result)] = result
        end += len(result)
    return joined


def map_rows(
    backend: Backend,
    table: Table,
    compute: Callable[[Array], Array],
    result_bytes: int = 0,
    *,
    dense: bool = False,
) -> Array:
    """`compute` of each of the `row_blocks`, joined."""
    blocks = row_blocks(backend, table, result_bytes, dense=dense)
    return join_blocks(backend, table, (compute(block) for _, block in blocks))
