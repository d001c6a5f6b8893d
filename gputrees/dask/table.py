"""A training table whose rows are spread over the workers."""

from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any

import dask
import dask.array as da
import narwhals.stable.v2 as nw
import numpy as np
from dask.sizeof import sizeof
from distributed import Client, Future
from scipy import sparse
from sklearn.utils import _safe_indexing

from gputrees.arrays import spans, to_host
from gputrees.dask import tasks
from gputrees.data.reading import Reader
from gputrees.data.schema import Schema
from gputrees.data.sketch import learn_schema, sketch
from gputrees.data.table import Table, read_table
from gputrees.model.forest import offsets_of


@sizeof.register(Table)
def _table_bytes(table: Table) -> int:
    """The scheduler weighs moving a value by its size, and workers spill by it."""
    return sizeof(table.matrix)


@dataclass(frozen=True)
class ClusterTable:
    """A future `Table` for each run of rows, none of them empty."""

    client: Client
    parts: list[Future]
    #: Which of the table's rows each part holds.
    rows: list[slice]
    schema: Schema

    def __len__(self) -> int:
        return self.rows[-1].stop


def send_table(client: Client, table: Table) -> ClusterTable:
    """A table from the client, in a part for each worker thread."""
    client.wait_for_workers(1)
    rows = list(spans(len(table), -(-len(table) // sum(client.nthreads().values()))))
    parts = [tasks.send(client, Table(table.matrix[each], table.schema)) for each in rows]
    return ClusterTable(client, parts, rows, table.schema)


def read_collection(client: Client, X: Any, reader: Reader) -> ClusterTable:
    """Encode a Dask array or frame where it lies. Its schema is learnt, unless one is given."""
    raw = client.compute(partitions(in_whole_rows(X)))
    sketches = client.gather(
        tasks.map_in_place(client, sketch, raw, repeat(reader.categorical_features))
    )
    raw = [part for part, found in zip(raw, sketches, strict=True) if found.n_rows]
    sketches = [found for found in sketches if found.n_rows]
    if not raw:
        raise ValueError("X is empty: none of its partitions has a row.")
    schema = reader.schema or learn_schema(sketches, reader.categorical_features)
    parts = tasks.map_in_place(client, encode, raw, repeat(schema), repeat(reader.owner))
    ends = offsets_of(np.array([found.n_rows for found in sketches])).tolist()
    return ClusterTable(client, parts, [slice(*pair) for pair in pairwise(ends)], schema)


def encode(part: Any, schema: Schema, owner: str) -> Table:
    """One partition as numbers, in host memory."""
    return read_table(part, schema, to_host, owner)


def in_whole_rows(X: Any) -> Any:
    """A Dask array or frame, with every column in each partition."""
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"X must be a Dask frame or a 2-D Dask array, not {X!r}.")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) else X


def partitions(values: Any) -> list[Any]:
    """A delayed value for each run of the rows of a Dask array, frame or series."""
    if not isinstance(values, da.Array):
        return list(values.to_delayed())
    return list(values.rechunk(dict.fromkeys(range(1, values.ndim), -1)).to_delayed().ravel())


def gathered(values: Any) -> Any:
    """A Dask collection's value; anything else as it is."""
    return values.compute() if dask.is_dask_collection(values) else values


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Some ascending rows of a Dask collection, on the client and in the form of a partition."""
    parts = partitions(X)
    ends = offsets_of(np.array(dask.compute(*(part.shape[0] for part in parts))))
    wanted = [rows[(first <= rows) & (rows < end)] - first for first, end in pairwise(ends)]
    runs = dask.compute(*map(dask.delayed(_safe_indexing), parts, wanted))
    if isinstance(runs[0], np.ndarray):
        return np.concatenate(runs)
    if sparse.issparse(runs[0]):
        return sparse.vstack(runs)
    return nw.concat(map(nw.from_native, runs)).to_native()
