"""Predictions for a Dask collection, which workers compute a partition at a time."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from distributed import Future, get_client

from gputrees.arrays import to_host
from gputrees.backends import Resources, device_of, select_backend
from gputrees.dask import tasks
from gputrees.dask.table import in_whole_rows
from gputrees.data.table import Table, read_table
from gputrees.model.record import Model
from gputrees.prediction.leaves import combination_key
from gputrees.prediction.predict import predict


def predict_lazily(model: Model, X: Any, method: str, resources: Resources, owner: str) -> Any:
    """`predict` as a Dask array, or a list of them for several outputs."""
    X, sent = in_whole_rows(X), _sent(model)

    def lazily(one_row: np.ndarray, output: int | None = None) -> da.Array:
        no_rows = one_row[:0]
        task = partial(_predict_part, method, resources, owner, output, no_rows)
        if not isinstance(X, da.Array):
            return X.map_partitions(task, sent, meta=no_rows, token="predict")
        chunks, dropped = (X.chunks[0], *no_rows.shape[1:]), [1] if no_rows.ndim == 1 else []
        return X.map_blocks(task, sent, chunks=chunks, drop_axis=dropped, meta=no_rows)

    # The answer for one row of gaps shows the type and the shape of all the others.
    gaps = Table(np.full((1, len(model.schema)), np.nan), model.schema)
    example = predict(select_backend("numpy"), model, gaps, method)
    if isinstance(example, list):
        return [lazily(part, output) for output, part in enumerate(example)]
    return lazily(example)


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
) -> Any:
    """One partition's answers, or those of one `output` where they come as a list."""
    if not X.shape[0]:
        return no_rows
    with device_of(X):
        backend = resources.select(default_jobs=1)  # Dask runs a task on each thread
        answer = predict(
            backend, model, read_table(X, model.schema, backend.asarray, owner), method
        )
        return to_host(answer if output is None else answer[output])
