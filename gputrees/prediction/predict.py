"""A model's predictions for a table: leaves are summed into scores, which a link finishes."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gputrees.arrays import Array, Place, as_float64, on_device, to_host
from gputrees.backends.protocol import Backend
from gputrees.data.examples import check_offset_shape
from gputrees.data.labels import read_extras
from gputrees.data.table import Table
from gputrees.model import combining
from gputrees.model.record import Model, Record
from gputrees.model.trees import Trees
from gputrees.prediction import foreign, leaves
from gputrees.prediction.blocks import join_blocks, map_rows, row_blocks
from gputrees.prediction.responses import finish_block, present, respond

_MEDIAN_BYTES = 40  # what finding a weighted median takes for each prediction


def predict(backend: Backend, model: Record, table: Any, method: str, offset: Any = None) -> Any:
    """What the estimator's method of this name gives, where the table is."""
    if not isinstance(model, Model):
        scores = combining.final_scores(model, foreign.member_predictions(model, table))
        return respond(model, method, scores)
    blocks = scores_by_block(backend, model, table, offset)
    finished = map(partial(finish_block, backend, model, method), blocks)
    return present(model, method, join_blocks(backend, table, finished))


def scores_by_block(
    backend: Backend, model: Model, table: Table, offset: Any = None
) -> Iterator[Array]:
    """The scores of each block of rows in turn, in the backend's memory."""
    forest, values = leaves.placed_forest(backend, model.trees), leaves.leaf_addends(backend, model)
    if model.combination == "median":
        votes = backend.asarray(combining.integer_votes(model))
        for _, block in row_blocks(backend, table, _MEDIAN_BYTES * model.n_members):
            predictions = values[:, 0][leaves.find_leaves(backend, forest, block)]
            yield combining.weighted_median(predictions, votes)
        return
    blocks = row_blocks(backend, table, model.n_groups * values.shape[1] * values.itemsize)
    offset = read_offset(model, offset, len(table), backend.asarray)
    for rows, block in blocks:
        sums = backend.accumulate(forest, values, block, model.n_groups)
        yield backend.scores(model, sums if offset is None else sums + offset[rows])
        del sums  # before the next block's are made


def staged_predict(
    backend: Backend, model: Record, table: Any, method: str, offset: Any = None
) -> Iterator[Any]:
    """What `predict` would give after each round."""
    place = backend.asarray if isinstance(model, Model) and on_device(table.matrix) else to_host
    offset = read_offset(model, offset, len(table), place)
    predictions = member_predictions(backend, model, table)
    for scores in combining.staged_scores(model, predictions, place, offset=offset):
        yield respond(model, method, scores)


def read_offset(model: Record, offset: Any, n_rows: int, place: Place) -> Array | None:
    """What a user adds to the scores, as (rows, 1) or (rows, scores). None stays None."""
    if offset is None and model.has_offset:
        raise ValueError(
            "This model was fitted with an offset, so it needs one to predict. Pass each row's as "
            "offset=..., or offset=0 for predictions that leave it out."
        )
    if offset is None:
        return None
    offset = read_extras({"offset": offset}, n_rows, place)["offset"]
    check_offset_shape(offset.shape, len(model.base))
    return as_float64(offset.reshape(n_rows, -1))


def member_predictions(backend: Backend, model: Record, table: Any) -> Iterator[Array]:
    """Each member's (rows, classes or outputs) predictions in turn, where the table is."""
    if not isinstance(model, Model):
        yield from foreign.member_predictions(model, table)
        return
    values = leaves.member_leaves(backend, model)
    for reached in leaves.leaves_by_tree(backend, model.trees, table):
        predictions = values.take(reached, axis=0)
        yield predictions if on_device(table.matrix) else to_host(predictions)


def sum_over_trees(
    backend: Backend, trees: Trees, leaf_values: Array, table: Table, n_groups: int = 1
) -> Array:
    """float64 (rows, n_groups × width): the sums of any (leaves, width) values that rows reach."""
    forest = leaves.placed_forest(backend, trees)
    add_up = partial(backend.accumulate, forest, leaf_values, n_groups=n_groups)
    return map_rows(backend, table, add_up, n_groups * leaf_values.shape[1] * leaf_values.itemsize)


def sum_out_of_bag(
    backend: Backend,
    trees: Trees,
    leaf_values: Array,
    table: Table,
    batches: Iterable[tuple[range, Array]],
) -> tuple[Array, Array]:
    """Each row's summed leaf values in the trees that did not draw it, and how many those are.

    `batches` has runs of trees with their (trees, rows) draw counts. Those, and the results, are
    in the backend's memory. The counts shrink to a bit each, so that the table is read once.
    """
    forest, xp = leaves.placed_forest(backend, trees), backend.xp
    left_out = xp.zeros((-(-trees.n_trees // 8), len(table)), np.uint8)
    n_trees = xp.zeros(len(table), np.int32)
    for run, counts in batches:
        for tree, is_out in zip(run, counts == 0, strict=True):
            left_out[tree // 8] |= is_out * np.uint8(1 << tree % 8)
            n_trees += is_out
    sums = xp.empty((len(table), leaf_values.shape[1]))
    for rows, block in row_blocks(backend, table, sums[0].nbytes):
        sums[rows] = backend.accumulate(forest, leaf_values, block, 1, left_out[:, rows])
    return sums, n_trees
