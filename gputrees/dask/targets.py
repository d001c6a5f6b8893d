"""A booster's targets and weights, cut to match the partitions of `X` without being gathered."""

from collections.abc import Iterator
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import dask
import numpy as np

from gputrees.arrays import to_host
from gputrees.dask import tasks
from gputrees.dask.holding import Piece
from gputrees.dask.table import SpreadTable, partitions
from gputrees.data import labels
from gputrees.data.examples import Examples
from gputrees.explain.truth import Truth
from gputrees.model.forest import offsets_of
from gputrees.model.record import Record


class Given(NamedTuple):
    """One partition's rows of `y` and of the weights. Each is in consecutive runs."""

    y: list[Any]
    weights: list[Any] | None


def aligned(table: SpreadTable, y: Any, weights: Any, owner: str) -> Iterator[Given]:
    """For each of a table's parts, arrays or their futures. Rows are matched by position."""
    if not dask.is_dask_collection(y):
        y = labels.read_target(y, len(table), owner)
    if not dask.is_dask_collection(weights):
        weights = labels.read_weights(weights, len(table))
    by_part = repeat(None) if weights is None else _runs(table, weights, "sample_weight")
    return map(Given, _runs(table, y, "y"), by_part)


def some_targets(piece: Piece, owner: str, of_classes: bool) -> np.ndarray:
    """Enough of a piece's `y` to show its shape and every class."""
    y = _joined(piece.given.y, owner)
    if not of_classes:
        return y[:1]
    _, codes = labels.number_classes(y)
    return y[np.unique(codes[:, 0], return_index=True)[1]]


def examples_of(piece: Piece, model: Record, owner: str) -> Examples:
    """A piece's checked targets and weights. A class that is not the model's gets −1."""
    n_rows, weights = len(piece.table), None
    targets = Truth.of(model, _joined(piece.given.y, owner), n_rows, owner).encoded[:, 0]
    if piece.given.weights is not None:
        weights = np.concatenate([np.asarray(to_host(run)) for run in piece.given.weights])
        weights = labels.read_weights(weights, n_rows) if weights.any() else np.zeros(n_rows)
    return Examples.of(targets, weights, piece.first_row)


def _joined(runs: list[Any], owner: str) -> np.ndarray:
    arrays = [labels.read_target(run, len(run), owner) for run in runs]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _runs(table: SpreadTable, values: Any, name: str) -> list[list[Any]]:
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
