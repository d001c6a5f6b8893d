"""Prediction intervals that cover what they claim (split conformal prediction).

A row's *spread* is how far the training targets in its leaves lie from its prediction. The errors
on rows that the trees did not see, measured in spreads, are the *calibration*. An interval runs
between two of their quantiles, so it is wide where the leaves disagree, and may be lopsided.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gputrees.arrays import Array, to_host
from gputrees.backends import select_backend
from gputrees.backends.protocol import Backend
from gputrees.builder.training import KeptTargets, Training
from gputrees.data.table import Table
from gputrees.model.forest import offsets_of
from gputrees.model.record import Model
from gputrees.prediction.predict import sum_over_trees

_LEAST_SPREAD = 0.02  # of the targets' mean deviation; leaves that agree can still be wrong


class _Moments(NamedTuple):
    """The kept targets as deviations from their median, in units of the mean deviation."""

    centre: np.ndarray  # (outputs,)
    unit: np.ndarray  # (outputs,)
    of_rows: np.ndarray  # (rows, 1 + 2 × outputs): the weight, and it times deviation and square
    of_leaves: np.ndarray  # the same, added up over each leaf
    predictions: np.ndarray  # (leaves, outputs)

    def spreads(self, means: Array) -> tuple[Array, Array]:
        """Predictions and spreads, from the mean over the trees of `_leaf_terms`."""
        predicted, first, second = np.split(means, 3, axis=1)
        squares = second - 2.0 * predicted * first + predicted * predicted
        return predicted, np.sqrt(np.maximum(squares, 0.0)) + _LEAST_SPREAD


def intervals(
    backend: Backend,
    model: Model,
    table: Table,
    kept: KeptTargets,
    errors: np.ndarray,
    share: float,
) -> Array:
    """float64 (rows, outputs if several, 2): the ends of intervals that cover this `share`."""
    moments, (predicted, spread) = _moments(model, kept), _spreads(backend, model, table, kept)
    outside = math.floor((len(errors) + 1) * (1.0 - share) / 2.0 + 1e-9)
    if outside < 1:
        message = f"{len(errors):,} calibration rows are too few to promise a coverage of {share}."
        warnings.warn(message, UserWarning, stacklevel=4)
    ends = errors[[max(outside, 1) - 1, -max(outside, 1)]]
    columns = [
        (predicted[:, n] + spread[:, n] * float(end)) * float(unit) + float(centre)
        for n, (centre, unit) in enumerate(zip(moments.centre, moments.unit, strict=True))
        for end in ends[:, n]
    ]
    shape = (len(table), model.n_outputs, 2) if model.n_outputs > 1 else (len(table), 2)
    return np.column_stack(columns).reshape(shape)


def held_out_errors(
    backend: Backend, model: Model, table: Table, kept: KeptTargets, values: np.ndarray
) -> np.ndarray:
    """The calibration from rows that `fit` did not see: (rows, outputs), each column ascending."""
    moments = _moments(model, kept)
    predicted, spread = map(to_host, _spreads(backend, model, table, kept))
    return np.sort(((values - moments.centre) / moments.unit - predicted) / spread, axis=0)


def out_of_bag_errors(model: Model, training: Training, kept: KeptTargets) -> np.ndarray:
    """The calibration from the training rows, each predicted by the trees that left it out."""
    moments, counted = _moments(model, kept), to_host(training.rows.weights.counted)
    n_rows = training.rows.n_rows if counted is None else int(counted.sum())
    own = moments.of_rows[-n_rows:]
    first_leaves, first_members = model.trees.grown.leaf_offsets, offsets_of(kept["leaf_sizes"])
    total, n_trees = np.zeros((n_rows, 3 * model.n_outputs)), np.zeros(n_rows, np.int64)
    for tree, mask in enumerate(training.masks(select_backend("numpy"), range(model.n_members))):
        leaves = np.arange(first_leaves[tree], first_leaves[tree + 1])
        members = kept["members"][first_members[leaves[0]] : first_members[leaves[-1] + 1]]
        if len(members) != n_rows:  # an earlier fit gave other rows a weight of zero
            continue
        leaf_of = np.empty(n_rows, np.int64)
        leaf_of[members - members.min()] = np.repeat(leaves, kept["leaf_sizes"][leaves])
        rows = np.flatnonzero(mask if counted is None else mask[counted])
        others = moments.of_leaves[leaf_of[rows]] - own[rows]  # a new row is not in its own leaf
        total[rows] += _leaf_terms(moments.predictions[leaf_of[rows]], others)
        n_trees[rows] += 1
    scored = np.flatnonzero(n_trees)
    predicted, spread = moments.spreads(total[scored] / n_trees[scored, None])
    deviations = own[scored, 1 : 1 + model.n_outputs] / own[scored, :1]
    return np.sort((deviations - predicted) / spread, axis=0)


def _spreads(
    backend: Backend, model: Model, table: Table, kept: KeptTargets
) -> tuple[Array, Array]:
    moments = _moments(model, kept)
    terms = model.trees.cached(
        ("interval terms", backend.place),
        lambda: backend.persist(
            backend.asarray(_leaf_terms(moments.predictions, moments.of_leaves))
        ),
    )
    return moments.spreads(sum_over_trees(backend, model.trees, terms, table) / model.n_members)


def _leaf_terms(predictions: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """(leaves, 3 × outputs): the predictions, the mean deviations and their mean squares."""
    return np.hstack([predictions, sums[:, 1:] / np.maximum(sums[:, :1], 1.0)])


def _moments(model: Model, kept: KeptTargets) -> _Moments:
    def compute() -> _Moments:
        centre = np.median(kept["targets"], axis=0)
        unit = abs(kept["targets"] - centre).mean(axis=0)
        unit[unit == 0] = 1.0
        deviations = (kept["targets"] - centre) / unit
        powers = np.hstack([np.ones((len(deviations), 1)), deviations, deviations * deviations])
        of_rows = powers * kept["weights"][:, None]
        starts = offsets_of(kept["leaf_sizes"])
        in_leaves = sparse.csr_array((np.ones(starts[-1]), kept["members"], starts))
        predictions = (to_host(model.trees.leaf_values()) - centre) / unit
        return _Moments(centre, unit, of_rows, in_leaves @ of_rows, predictions)

    return model.trees.cached("moments", compute)
