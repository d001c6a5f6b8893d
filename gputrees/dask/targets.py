"""Targets and weights, cut to match the partitions of `X` without being gathered."""

from itertools import pairwise
from typing import Any

import dask
import numpy as np

from gputrees.arrays import to_host
from gputrees.dask import tasks
from gputrees.dask.table import ClusterTable, partitions
from gputrees.dask.worker import Partition
from gputrees.data import labels
from gputrees.data.reading import Reader, Rows
from gputrees.model.forest import offsets_of

#: One partition's rows of `y`, `sample_weight` and the extras, by name. Each is in runs of rows.
Given = dict[str, list[Any]]


def aligned(table: ClusterTable, rows: Rows, owner: str) -> list[Given]:
    """For each of a table's parts, arrays or their futures. Rows are matched by position."""
    _, y, weights, extras = rows
    if not dask.is_dask_collection(y):
        y = labels.read_target(y, len(table), owner)
    if not dask.is_dask_collection(weights):
        weights = labels.read_weights(weights, len(table))
    lazy = {name: each for name, each in extras.items() if dask.is_dask_collection(each)}
    at_hand = {name: each for name, each in extras.items() if name not in lazy}
    given = {"y": y, "sample_weight": weights} | lazy | labels.read_extras(at_hand, len(table))
    runs = {name: _runs(table, each, name) for name, each in given.items() if each is not None}
    return [{name: runs[name][part] for name in runs} for part in range(len(table.parts))]


def some_targets(partition: Partition, reader: Reader) -> np.ndarray:
    """Enough of a partition's `y` to show its shape and every class."""
    y = _joined(partition.given["y"], reader.owner)
    if not reader.of_classes:
        return y[:1]
    firsts = [np.unique(codes, return_index=True)[1] for codes in labels.number_classes(y)[1].T]
    return y[np.concatenate(firsts)]


def encode(partition: Partition, classes: tuple, n_outputs: int, owner: str) -> bool:
    """Give a partition its checked `Target`. Returns whether any of its rows has weight."""
    given, n_rows = partition.given, len(partition.table)
    extras = {name: _concatenated(runs) for name, runs in given.items() if name != "y"}
    if (weights := extras.pop("sample_weight", None)) is not None:
        weights = labels.read_weights(weights, n_rows) if weights.any() else np.zeros(n_rows)
    encoded = labels.encode_like(classes, n_outputs, _joined(given["y"], owner), n_rows, owner)
    partition.target = labels.Target(encoded, classes, weights, labels.read_extras(extras, n_rows))
    return weights is None or bool(weights.any())


def _concatenated(runs: list[Any]) -> np.ndarray:
    return np.concatenate([np.asarray(to_host(run)) for run in runs])


def _joined(runs: list[Any], owner: str) -> np.ndarray:
    arrays = [labels.read_target(run, len(run), owner) for run in runs]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _runs(table: ClusterTable, values: Any, name: str) -> list[list[Any]]:
    """For each of a table's parts, the runs of `values` that lie beside it."""
    if not dask.is_dask_collection(values):
        return [[values[rows]] for rows in table.rows]
    if not getattr(values, "ndim", 0):
        raise ValueError(f"{name} must have a value for each row, but it is {values!r}.")
    client = table.client
    parts = client.compute(partitions(values))
    ends = offsets_of(np.array(client.gather(tasks.map_in_place(client, len, parts)))).tolist()
    if ends[-1] != len(table):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {len(table)} "
            f"rows, and {name} has {ends[-1]}."
        )
    cuts = sorted({*ends, *(rows.stop for rows in table.rows)})
    sources = np.searchsorted(ends, cuts[:-1], "right") - 1
    slices = (
        slice(a - ends[at], b - ends[at])
        for at, (a, b) in zip(sources, pairwise(cuts), strict=True)
    )
    runs = tasks.map_in_place(client, cut_run, [parts[at] for at in sources], slices)
    place = {row: index for index, row in enumerate(cuts)}
    return [runs[place[rows.start] : place[rows.stop]] for rows in table.rows]


def cut_run(part: Any, rows: slice) -> Any:
    """Some rows of an array or a series."""
    return getattr(part, "iloc", part)[rows]
