"""A training table whose rows are spread over the workers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.sizeof import sizeof
from distributed import Client, Future

from gputrees.arrays import spans, to_host
from gputrees.dask import tasks
from gputrees.dask.schema import learn_schema, sketch
from gputrees.data.schema import Schema
from gputrees.data.table import Table, read_table
from gputrees.model.forest import offsets_of


@sizeof.register(Table)
def _table_bytes(table: Table) -> int:
    """The scheduler weighs moving a value by its size, and workers spill by it."""
    return sizeof(table.matrix)


@dataclass(frozen=True)
class SpreadTable:
    """A future `Table` for each run of rows, none of them empty."""

    client: Client
    parts: list[Future]
    #: Which of the table's rows each part holds.
    rows: list[slice]
    schema: Schema

    def __len__(self) -> int:
        return self.rows[-1].stop

    def take(self, rows: np.ndarray) -> Table:
        """Some rows, which must be ascending, on the client."""
        ends = np.searchsorted(rows, [each.stop for each in self.rows[:-1]])
        wanted = (
            own - each.start for own, each in zip(np.split(rows, ends), self.rows, strict=True)
        )
        return Table(np.concatenate(self.client.gather(self.map(rows_of, wanted))), self.schema)

    def map(self, task: Callable[..., Any], *others: Iterable[Any]) -> list[Future]:
        """Like `map` over the parts, each task on the worker that holds its part."""
        return tasks.map_in_place(self.client, task, self.parts, *others)


def rows_of(part: Table, rows: np.ndarray) -> np.ndarray:
    """Some of a part's rows, as floats."""
    return part.take(rows).block()


def spread(client: Client, table: Table) -> SpreadTable:
    """A table from the client, in a part for each worker thread."""
    rows = list(spans(len(table), -(-len(table) // len(tasks.slots(client)))))
    parts = [tasks.send(client, Table(table.matrix[each], table.schema)) for each in rows]
    return SpreadTable(client, parts, rows, table.schema)


def read_collection(
    client: Client, X: Any, categorical_features: Any, schema: Schema | None, owner: str
) -> SpreadTable:
    """Encode a Dask array or frame where it lies. Its schema is learnt, unless one is given."""
    raw = client.compute(partitions(in_whole_rows(X)))
    sketches = client.gather(tasks.map_in_place(client, sketch, raw, repeat(categorical_features)))
    raw = [part for part, found in zip(raw, sketches, strict=True) if found.n_rows]
    sketches = [found for found in sketches if found.n_rows]
    if not raw:
        raise ValueError("X is empty: none of its partitions has a row.")
    schema = schema or learn_schema(sketches, categorical_features)
    parts = tasks.map_in_place(client, encode, raw, repeat(schema), repeat(owner))
    ends = offsets_of(np.array([found.n_rows for found in sketches])).tolist()
    return SpreadTable(client, parts, [slice(*pair) for pair in pairwise(ends)], schema)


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
