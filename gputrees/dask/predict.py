"""Predictions for a Dask collection, which workers compute a partition at a time."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Future, get_client

from gputrees.arrays import to_host
from gputrees.backends import Resources, device_of, select_backend
from gputrees.dask import tasks
from gputrees.dask.table import in_whole_rows, partitions
from gputrees.data.table import Table, read_table
from gputrees.model.record import Model
from gputrees.prediction.leaves import combination_key
from gputrees.prediction.predict import predict


def predict_lazily(
    model: Model, X: Any, method: str, resources: Resources, owner: str, offset: Any = None
) -> Any:
    """`predict` as a Dask array, or a list of them for several outputs."""
    X, sent = in_whole_rows(X), _sent(model)
    offsets = _offsets_beside(X, offset)

    def lazily(one_row: np.ndarray, output: int | None = None) -> da.Array:
        no_rows = one_row[:0]
        task = partial(_predict_part, method, resources, owner, output, no_rows)
        if offsets is not None:
            return _with_offsets(task, X, sent, offsets, no_rows)
        if not isinstance(X, da.Array):
            return X.map_partitions(task, sent, meta=no_rows, token="predict")
        chunks, dropped = (X.chunks[0], *no_rows.shape[1:]), [1] if no_rows.ndim == 1 else []
        return X.map_blocks(task, sent, chunks=chunks, drop_axis=dropped, meta=no_rows)

    # The answer for one row of gaps shows the type and the shape of all the others.
    gaps = Table(np.full((1, len(model.schema)), np.nan), model.schema)
    example = predict(select_backend("numpy"), model, gaps, method, None if offset is None else 0.0)
    if isinstance(example, list):
        return [lazily(part, output) for output, part in enumerate(example)]
    return lazily(example)


def _offsets_beside(X: Any, offset: Any) -> list[Any] | None:
    """The offsets of each partition's rows, which are matched by position."""
    if offset is None:
        return None
    parts = partitions(X)
    if not dask.is_dask_collection(offset) and np.ndim(offset) == 0:
        return [offset] * len(parts)
    sizes = dask.compute(*(part.shape[0] for part in parts))
    if not dask.is_dask_collection(offset):
        offset = da.from_array(np.asarray(to_host(offset)))
    elif isinstance(offset, da.Array):
        offset = offset.copy().compute_chunk_sizes() if np.isnan(offset.shape[0]) else offset
    else:
        offset = offset.to_dask_array(lengths=True)
    if len(offset) != sum(sizes):
        raise ValueError(f"X has {sum(sizes)} rows, but offset has {len(offset)}.")
    return partitions(offset.rechunk({0: sizes}))


def _with_offsets(task: Any, X: Any, sent: Future, offsets: list[Any], no_rows: np.ndarray) -> Any:
    answers = [
        dask.delayed(task)(part, sent, own)
        for part, own in zip(partitions(X), offsets, strict=True)
    ]
    sizes = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(answers)
    shapes = [(size, *no_rows.shape[1:]) for size in sizes]
    blocks = [da.from_delayed(*each, meta=no_rows) for each in zip(answers, shapes, strict=True)]
    return da.concatenate(blocks)


def _sent(model: Model) -> Future:
    """A copy for the workers to predict with. It is sent once, and stays while the trees live."""
    client, labels = get_client(), [classes.tolist() for classes in model.classes]
    copies: dict[Any, Future] = model.trees.cached("on clusters", dict)
    key = client.id, combination_key(model), repr(labels)
    if key not in copies or copies[key].cancelled():  # as a restart of the cluster leaves it
        copies[key] = tasks.send(client, model)
    return copies[key]


def _predict_part(
    method: str,
    resources: Resources,
    owner: str,
    output: int | None,
    no_rows: np.ndarray,
    X: Any,
    model: Model,
    offset: Any = None,
) -> Any:
    """One partition's answers, or those of one `output` where they come as a list."""
    if not X.shape[0]:
        return no_rows
    with device_of(X):
        backend = resources.select(default_jobs=1)  # Dask runs a task on each thread
        table = read_table(X, model.schema, backend.asarray, owner)
        answer = predict(backend, model, table, method, offset)
        return to_host(answer if output is None else answer[output])
