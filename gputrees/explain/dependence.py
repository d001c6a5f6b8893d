"""Partial dependence: the mean prediction with one or two columns set to each value of a grid."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from scipy.stats.mstats import mquantiles

from gputrees.arrays import Array, spans, to_host
from gputrees.backends.protocol import Backend
from gputrees.data.columns import Column
from gputrees.data.fixed_point import fixed_point_sum
from gputrees.data.sparse import with_full_columns
from gputrees.data.table import Table, with_added_columns
from gputrees.model import combining
from gputrees.model.record import Model
from gputrees.prediction.predict import scores_by_block

# The same on every backend, because each block's sum is rounded.
_CELLS_PER_BLOCK = 2**25


def grid_of(
    column: Column, values: np.ndarray, resolution: int, percentiles: Sequence[float]
) -> np.ndarray:
    """The encoded values to try for a column, with NaN last if it has gaps.

    A column with few values gets them all. Otherwise categories get the most common ones, and
    numbers an even grid between two percentiles of the finite ones.
    """
    known = values[~np.isnan(values)]
    grid, counts = np.unique(known, return_counts=True)
    if len(grid) >= resolution and column.categories is not None:
        grid = np.sort(grid[np.argsort(-counts, kind="stable")[:resolution]])
    elif np.isfinite(grid).sum() >= resolution:
        finite = known[np.isfinite(known)]
        low, high = mquantiles(finite, percentiles)
        low, high = (low, high) if low < high else (finite.min(), finite.max())
        grid = np.linspace(low, high, resolution)
    return np.append(grid, np.nan) if len(known) < len(values) else grid


def dependence(
    backend: Backend,
    model: Model,
    table: Table,
    grids: dict[int, np.ndarray],
    method: str,
    weights: Array | None,
    keeps_rows: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The (outputs, *grid sizes) mean response and, if asked, (outputs, rows, *grid sizes)."""
    offset = 0.0 if model.has_offset else None
    totals, curves, sizes = [], [], [len(grid) for grid in grids.values()]
    for rows in spans(len(table), _CELLS_PER_BLOCK // len(table.schema)):
        sums, kept = [], []
        for block in _at_each_point(backend, table, rows, grids):
            changed = Table(block, table.schema)
            if table.schema.added and max(grids) < len(table.schema.given):
                changed = with_added_columns(block, table.schema, backend.asarray)
            scores = np.concatenate(list(scores_by_block(backend, model, changed, offset)))
            predictions = _response(backend, model, method, scores)
            kept += [to_host(predictions).T] if keeps_rows else []
            weighted = predictions if weights is None else predictions * weights[rows, None]
            sums.append([fixed_point_sum(output) for output in weighted.T])
        totals.append(np.array(sums).T)
        curves += [np.stack(kept, axis=2)] if keeps_rows else []
    means = np.sum(totals, axis=0) / (len(table) if weights is None else fixed_point_sum(weights))
    individual = np.hstack(curves).reshape(-1, len(table), *sizes) if keeps_rows else None
    return means.reshape(-1, *sizes), individual


def _response(backend: Backend, model: Model, method: str, scores: Array) -> Array:
    """(rows, outputs): what `partial_dependence` averages under this `response_method`."""
    if method == "decision_function" and model.classes:
        return combining.decision(model, scores).reshape(len(scores), -1)
    linked = backend.link(model, scores)
    return linked[:, 1:] if [len(each) for each in model.classes] == [2] else linked


def _at_each_point(
    backend: Backend, table: Table, rows: slice, grids: dict[int, np.ndarray]
) -> Iterator[Array]:
    """A run of rows, with the grids' features set to each of their points in turn."""
    points = (dict(zip(grids, point, strict=True)) for point in product(*grids.values()))
    if table.stays_sparse:
        part = table.matrix[rows]
        for point in points:
            columns = {feature: np.full(part.shape[0], point[feature]) for feature in point}
            yield with_full_columns(part, columns).astype(table.dtype)
        return
    block = backend.asarray(table.block(rows)).copy(order="C")  # moved to the backend once
    for point in points:
        for feature, value in point.items():
            block[:, feature] = float(value)
        yield block
