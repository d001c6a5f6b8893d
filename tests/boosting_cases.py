"""Small boosting problems, for comparing sessions below the estimators."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from gputrees.arithmetic import losses
from gputrees.backends import select_backend, select_scan
from gputrees.backends.numpy.boosting.session import boost_in_steps, grow_in_steps
from gputrees.backends.protocol import UNLIMITED_DEPTH
from gputrees.backends.session import UNLIMITED_LEAVES, BoostRules
from gputrees.builder.boosting import rounds, start
from gputrees.builder.boosting.shards import Shard
from gputrees.data.bins import BinnedRows, find_bounds, make_bins
from gputrees.data.columns import Column
from gputrees.data.examples import Examples
from gputrees.data.schema import Schema
from gputrees.data.sparse import SparseRows
from gputrees.data.sparse_bins import without_rare_columns
from gputrees.data.views import Views
from gputrees.model.forest import concatenate, sets_of

N_FEATURES = 6
_RISING = np.array([1, -1, 0, 0, 0, 0], np.int8)
_TWO_SETS = np.array([[1], [3], [1], [2], [2], [2]], np.uint64)

#: Between them, these reach every loss and every rule.
CASES = {
    "logistic": {"loss": losses.LOGISTIC, "largest_step": 1.5},
    "softmax": {"loss": losses.SOFTMAX, "weighted": True, "max_leaves": 6, "l2": 2.0},
    "squared": {
        "loss": losses.SQUARED,
        "max_leaves": UNLIMITED_LEAVES,
        "max_depth": 4,
        "subsample": 0.6,
    },
    "pinball": {"loss": losses.PINBALL, "quantile": 0.8, "weighted": True, "monotonic": _RISING},
    "poisson": {
        "loss": losses.POISSON,
        "feature_share": 0.5,
        "interactions": _TWO_SETS,
        "max_depth": 4,
    },
    "gamma": {
        "loss": losses.GAMMA,
        "weighted": True,
        "monotonic": _RISING,
        "l2": 0.5,
        "max_bins": 400,
    },
    "unlimited": {"loss": losses.SQUARED, "max_leaves": UNLIMITED_LEAVES, "min_leaf_rows": 12},
    "long sets": {"loss": losses.LOGISTIC, "n_levels": 150, "n_rows": 1200, "subsample": 0.9},
    "light rows": {"loss": losses.POISSON, "weighted": True, "light": 1e-9, "max_leaves": 16},
    "empty sample": {"loss": losses.SQUARED, "subsample": 1e-9},
}


def problem(
    loss, n_rows=600, weighted=False, max_bins=256, quantile=0.5, n_levels=30, light=1.0, **changes
):
    """The raw rows, their bins on the host, their prepared examples, and the rules."""
    rng = np.random.default_rng(loss)
    X = rng.normal(size=(n_rows, N_FEATURES))
    X[:, 3], X[:, 4] = X[:, 3].round(), X[:, 2]  # few values, and a twin that ties
    X[:, 5] = np.minimum(rng.geometric(4.5 / n_levels, n_rows) - 1, n_levels - 1)
    signal = X[:, 0] - X[:, 1] * X[:, 2] + np.sin(X[:, 5]) + rng.normal(size=n_rows) / 2
    X[signal + rng.normal(size=n_rows) > 2, 1] = X[::17, 5] = np.nan
    y, n_classes = {
        losses.LOGISTIC: (signal > 0, 2),
        losses.SOFTMAX: (np.digitize(signal, [-1, 1]), 3),
        losses.POISSON: (rng.poisson(np.exp(signal / 3)), 0),
        losses.GAMMA: (np.exp(signal / 3), 0),
    }.get(loss, (signal, 0))
    weights = rng.uniform(0, 3, n_rows) * (rng.random(n_rows) > 0.1) if weighted else None
    if weighted:
        weights[X[:, 0] > 0] *= light

    reference = select_backend("numpy")
    bins = make_bins(*find_bounds(reference.sort(X), max_bins), [0] * 5 + [n_levels])
    cells = np.empty(X.shape, bins.cell_dtype)
    reference.bin(X, bins, cells)
    shard = Shard(Examples.of(y, weights))
    start.prepare(shard, n_classes, held_out=0.2, seed=7)
    found = start.find_start(shard, loss, quantile, n_classes, min_leaf_rows=4)
    rules = BoostRules(
        seed=7,
        loss=loss,
        quantile=quantile,
        base=found.base,
        learning_rate=0.3,
        subsample=1.0,
        max_leaves=11,
        max_depth=UNLIMITED_DEPTH,
        min_leaf_rows=4,
        min_leaf_hessian=found.min_leaf_hessian,
        l2=0.0,
        feature_share=1.0,
        monotonic=np.zeros(N_FEATURES, np.int8),
        interactions=np.zeros((N_FEATURES, 0), np.uint64),
        extra_bits=found.extra_bits,
    )
    return X, BinnedRows(cells, bins), shard.examples, rules._replace(**changes)


def sparse_problem(**case):
    """`problem`, with most cells in one bin of their column: dense bins, then sparse ones."""
    _, data, examples, rules = problem(**case)
    counts, rng = data.bins.counts, np.random.default_rng(0)
    blanks = (counts * [0.5, 0.1, 0.9, 0.5, 0, 0.1]).astype(np.uint16)
    shares = [0.5, 0.5, 0.2, rules.min_leaf_rows / len(examples) / 3, 0.1, 0.5]
    cells = np.where(rng.random(data.cells.shape) < shares, data.cells, blanks)
    stored = np.nonzero(cells != blanks)
    rows = SparseRows.of(sparse.csr_array((cells[stored], stored), cells.shape), blanks)
    narrowed = without_rare_columns(BinnedRows(rows, data.bins), rules.min_leaf_rows)
    return BinnedRows(cells.astype(data.cells.dtype), data.bins), narrowed, examples, rules


def opened(backend, data, examples, rules, spare_bytes=2**28):
    """A shard with a session that has `spare_bytes` for histograms."""
    shard = Shard(examples.placed(backend.asarray), backend.xp)
    placed = data.placed(backend.asarray)
    shard.session = backend.open_session(placed, shard.examples, rules, spare_bytes)
    return shard


def views_of(bins):
    """Each feature as a column of its own."""
    levels = np.maximum(bins.counts - 1, 0) * bins.categorical
    columns = tuple(Column(categories=tuple(range(count)) or None) for count in levels)
    sets = {index: np.arange(count) for index, count in enumerate(levels) if count > 64}
    return replace(Views.of(Schema(columns, None, is_float32=False)), sets=sets)


def outcome(grower, shards, data, rules, n_rounds=3):
    """The forest of a few rounds, and every array that they yield."""
    found = list(rounds.boost(grower, shards, rules, views_of(data.bins), range(n_rounds), True))
    forest = concatenate([each.forest for each in found])
    arrays = [forest.split_offsets, forest.splits, forest.leaf_rows, forest.leaf_moments]
    arrays += sets_of(forest).values()
    return forest, arrays + [array for each in found for array in (each.gains, each.tallies)]


def assert_same_arrays(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


class Pieces:
    """Several shards in one process, joined as a cluster joins them."""

    rounds_at_once = 2
    boost_refitted = None  # no shard can refit a leaf by itself

    def __init__(self, shards, bins=None, rules=None, waves=None, scan="numpy"):
        self.shards, self.rules = shards, rules
        self.pace = rules, waves, bins and select_scan(scan, bins, rules)

    def each(self, step, *arguments):
        return [step(shard, *arguments) for shard in self.shards]

    def _ask(self, name, *arguments):
        return [getattr(shard.session, name)(*arguments) for shard in self.shards]

    def __getattr__(self, name):
        combine = np.max if name == "largest_derivatives" else np.sum
        if name in ("partition", "add"):
            return lambda *arguments: self._ask(name, *arguments)
        return lambda *arguments: combine(self._ask(name, *arguments), axis=0)

    def count(self, nodes):
        total = None
        for shard in self.shards:
            total = shard.session.count(nodes, onto=total)
        return total

    def grow(self, tree):
        return grow_in_steps(self, tree, *self.pace)

    def boost(self, rounds, with_losses):
        return boost_in_steps(self, self.grow, rounds, with_losses, self.rules)


def cut(examples, rows):
    return replace(examples.placed(lambda array: array[rows]), first_row=rows.start)
