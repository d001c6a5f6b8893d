"""Small boosting problems, for comparing sessions below the estimators."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from gputrees.arrays import spans
from gputrees.backends import select_backend, select_scan
from gputrees.backends.numpy.boosting.session import boost_in_steps, grow_in_steps
from gputrees.backends.session import UNLIMITED_LEAVES, BoosterParams
from gputrees.builder.boosting import rounds, start
from gputrees.builder.shards import Shard
from gputrees.data.bins import BinnedRows, find_bounds, make_bins
from gputrees.data.columns import Column
from gputrees.data.examples import Examples
from gputrees.data.schema import Schema
from gputrees.data.sparse import SparseRows
from gputrees.data.sparse_bins import without_rare_columns
from gputrees.data.views import Views
from gputrees.model.forest import concatenate, sets_of
from gputrees.objectives.base import (
    GAMMA,
    HANDED,
    HUBER,
    LOGISTIC,
    PINBALL,
    POISSON,
    SOFTMAX,
    SQUARED,
    TWEEDIE,
)
from gputrees.objectives.classification import Logistic, Softmax
from gputrees.objectives.regression import Gamma, Huber, Poisson, Quantile, SquaredError, Tweedie

N_FEATURES = 6
_RISING = np.array([1, -1, 0, 0, 0, 0], np.int8)
_TWO_SETS = np.array([[1], [3], [1], [2], [2], [2]], np.uint64)


class ShortSteps(Logistic):
    def largest_step(self, learning_rate):
        return 1.5


class HandedSoftmax(Softmax):
    kernel, derivative_bounds = HANDED, None


OBJECTIVES = {
    each.kernel: each
    for each in (
        *(SquaredError(), Quantile(0.8), Poisson()),
        *(Gamma(), Logistic(), Softmax(3)),
        *(Huber(), Tweedie(1.3)),
    )
}

#: Between them, these reach every loss and every rule.
CASES = {
    "logistic": {"loss": LOGISTIC, "objective": ShortSteps()},
    "softmax": {"loss": SOFTMAX, "weighted": True, "max_leaves": 6, "l2": 2.0},
    "squared": {
        "loss": SQUARED,
        "max_leaves": UNLIMITED_LEAVES,
        "max_depth": 4,
        "subsample": 0.6,
    },
    "pinball": {"loss": PINBALL, "weighted": True, "monotonic": _RISING},
    "poisson": {
        "loss": POISSON,
        "feature_share": 0.5,
        "interactions": _TWO_SETS,
        "max_depth": 4,
    },
    "gamma": {
        "loss": GAMMA,
        "weighted": True,
        "monotonic": _RISING,
        "l2": 0.5,
        "max_bins": 400,
    },
    "huber": {"loss": HUBER, "weighted": True},
    "tweedie": {"loss": TWEEDIE, "weighted": True},
    "unlimited": {"loss": SQUARED, "max_leaves": UNLIMITED_LEAVES, "min_leaf_rows": 12},
    "long sets": {"loss": LOGISTIC, "n_levels": 150, "n_rows": 1200, "subsample": 0.9},
    "light rows": {"loss": POISSON, "weighted": True, "light": 1e-9, "max_leaves": 16},
    "narrow": {"loss": SOFTMAX, "extra_bits": -10, "subsample": 0.9},
    "handed": {"loss": SOFTMAX, "weighted": True, "objective": HandedSoftmax(3)},
    "penalised": {
        "loss": SOFTMAX,
        "monotonic": _RISING,
        "l1": 1.5,
        "min_gain": 1.0,
        "min_leaf_hessian": 3.0,
        "tree_feature_share": 0.6,
        "feature_share": 0.7,
    },
    "empty sample": {"loss": SQUARED, "subsample": 1e-9},
}


def problem(loss, n_rows=600, weighted=False, max_bins=256, n_levels=30, light=1.0, **changes):
    """The raw rows, their bins on the host, their prepared examples, and the parameters."""
    rng = np.random.default_rng(loss)
    X = rng.normal(size=(n_rows, N_FEATURES))
    X[:, 3], X[:, 4] = X[:, 3].round(), X[:, 2]  # few values, and a twin that ties
    X[:, 5] = np.minimum(rng.geometric(4.5 / n_levels, n_rows) - 1, n_levels - 1)
    signal = X[:, 0] - X[:, 1] * X[:, 2] + np.sin(X[:, 5]) + rng.normal(size=n_rows) / 2
    X[signal + rng.normal(size=n_rows) > 2, 1] = X[::17, 5] = np.nan
    y, n_classes = {
        LOGISTIC: (signal > 0, 2),
        SOFTMAX: (np.digitize(signal, [-1, 1]), 3),
        POISSON: (rng.poisson(np.exp(signal / 3)), 0),
        TWEEDIE: (np.maximum(signal, 0), 0),
        GAMMA: (np.exp(signal / 3), 0),
    }.get(loss, (signal, 0))
    weights = rng.uniform(0, 3, n_rows) * (rng.random(n_rows) > 0.1) if weighted else None
    if weighted:
        weights[X[:, 0] > 0] *= light

    reference = select_backend("numpy")
    bins = make_bins(*find_bounds(reference.sort(X), max_bins), [0] * 5 + [n_levels])
    cells = np.empty(X.shape, bins.cell_dtype)
    reference.bin(X, bins, cells)
    shards, objective = shard_of(Examples.of(y, weights)), OBJECTIVES[loss]
    start.prepare_rows(shards, n_classes, held_out=0.2, seed=7)
    targets = start.TrainingTargets(shards, n_classes)
    objective = objective.adapted(targets)
    params = BoosterParams(
        seed=7,
        monotonic=np.zeros(N_FEATURES, np.int8),
        interactions=np.zeros((N_FEATURES, 0), np.uint64),
        learning_rate=0.3,
        max_leaves=11,
        min_leaf_rows=4,
        objective=objective,
        base=objective.base_score(targets),
    )
    params = start.with_precision(params, targets, objective.typical_hessian(targets))
    return X, BinnedRows(cells, bins), shards.examples, params._replace(**changes)


class OneShard(Shard):
    """A shard that is all the rows of a fit."""

    def each(self, step, *arguments):
        return [step(self, *arguments)]


def shard_of(examples, backend=None):
    shard = OneShard(backend or select_backend("numpy"), table=None)
    shard.examples = examples.placed(shard.backend.asarray)
    return shard


def sparse_problem(**case):
    """`problem`, with most cells in one bin of their column: dense bins, then sparse ones."""
    _, data, examples, params = problem(**case)
    counts, rng = data.bins.counts, np.random.default_rng(0)
    defaults = (counts * [0.5, 0.1, 0.9, 0.5, 0, 0.1]).astype(np.uint16)
    shares = [0.5, 0.5, 0.2, params.min_leaf_rows / len(examples) / 3, 0.1, 0.5]
    cells = np.where(rng.random(data.cells.shape) < shares, data.cells, defaults)
    stored = np.nonzero(cells != defaults)
    rows = SparseRows.of(sparse.csr_array((cells[stored], stored), cells.shape), defaults)
    narrowed = without_rare_columns(BinnedRows(rows, data.bins), params.min_leaf_rows)
    return BinnedRows(cells.astype(data.cells.dtype), data.bins), narrowed, examples, params


def opened(backend, data, examples, params, spare_bytes=2**28):
    """A shard with a session that has `spare_bytes` for histograms."""
    shard = shard_of(examples, backend)
    placed = data.placed(backend.asarray)
    shard.session = backend.open_session(placed, shard.examples, params, spare_bytes)
    return shard


def views_of(bins):
    """Each feature as a column of its own."""
    levels = np.maximum(bins.counts - 1, 0) * bins.categorical
    columns = tuple(Column(categories=tuple(range(count)) or None) for count in levels)
    sets = {index: np.arange(count) for index, count in enumerate(levels) if count > 64}
    return replace(Views.of(Schema(columns, None, is_float32=False)), sets=sets)


def outcome(session, shards, data, params, n_rounds=3):
    """The forest of a few rounds, and every array that they yield."""
    grower = rounds.RoundGrower(session, shards, params, views_of(data.bins))
    runs = spans(n_rounds, grower.rounds_at_once)
    found = [grower.grow(range(n_rounds)[run], with_losses=True) for run in runs]
    forest = concatenate([each.forest for each in found])
    arrays = [forest.split_offsets, forest.splits, forest.leaf_rows, forest.leaf_moments]
    arrays += sets_of(forest).values()
    arrays.append(np.concatenate([each.gains for each in found]))
    return forest, [*arrays, np.concatenate([each.exact_sums for each in found])]


def assert_same_arrays(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


class Pieces:
    """Several shards in one process, joined as a cluster joins them."""

    rounds_at_once, refits_leaves = 1, False

    def __init__(self, shards, bins=None, params=None, schedule=None, scan="numpy"):
        self.shards, self.params = shards, params
        self.growth = params, schedule, bins and select_scan(scan, bins, params)

    def each(self, step, *arguments):
        return [step(shard, *arguments) for shard in self.shards]

    def _ask(self, name, *arguments):
        return [getattr(shard.session, name)(*arguments) for shard in self.shards]

    def __getattr__(self, name):
        combine = np.max if name == "largest_derivatives" else np.sum
        if name in ("partition", "add"):
            return lambda *arguments: self._ask(name, *arguments)
        return lambda *arguments: combine(self._ask(name, *arguments), axis=0)

    def build_histograms(self, nodes):
        total = None
        for shard in self.shards:
            total = shard.session.build_histograms(nodes, onto=total)
        return total

    def grow(self, tree):
        return grow_in_steps(self, tree, *self.growth)

    def boost(self, rounds, with_losses):
        return boost_in_steps(self, rounds, self.params), None
