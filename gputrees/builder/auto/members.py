"""Training one booster, or one forest, on one fold. Either becomes trees that add to a score."""

import math
from dataclasses import dataclass, replace
from threading import Event
from typing import Any

import numpy as np

from gputrees.arithmetic.criteria import CRITERIA
from gputrees.arithmetic.elementary import log
from gputrees.arithmetic.exact_sums import total_of
from gputrees.arrays import to_host
from gputrees.backends import Resources
from gputrees.backends.protocol import TreeParams
from gputrees.backends.session import UNLIMITED_DEPTH, BoosterParams, Updater
from gputrees.builder.auto.feature_generation import (
    MAX_BINS,
    ColumnSpec,
    FeatureGenerator,
    FoldTable,
)
from gputrees.builder.auto.folds import Fold
from gputrees.builder.auto.plan import SHAPES
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.callbacks import Callback
from gputrees.builder.boosting.session import open_on_bins
from gputrees.builder.boosting.train import train
from gputrees.builder.dataset import LocalDataset
from gputrees.builder.forest.importances import feature_importances
from gputrees.builder.forest.pruning import Pruning
from gputrees.builder.forest.train import train_forest
from gputrees.builder.forest.trainer import ForestConfig, Trainer
from gputrees.builder.memory import Budget
from gputrees.builder.sampling import ColumnSampler, RowSampler
from gputrees.data.examples import HELD_OUT
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.sparse_bins import without_rare_columns
from gputrees.data.table import Table
from gputrees.data.targets import class_targets, value_targets
from gputrees.data.views import Views
from gputrees.model.forest import Forest
from gputrees.model.record import Model
from gputrees.model.task import Task
from gputrees.objectives.base import Objective

_SUBSAMPLE = 0.8
#: A booster's most rounds, and those that it waits for a better one, times its learning rate.
_MOST_TRAVEL, _PATIENCE = 100.0, 1.5
_LEAST_GAIN = 1e-5  # of the first loss: a round that gains less is no better
_LEAVES_OF_FEW_ROWS = 10  # a leaf never needs more than one part in this many of the rows

_FOREST_BYTES = 50e6  # of all the folds' trees, in a file
_LEAF_BYTES, _SCORE_BYTES = 26, 8  # a leaf with its split, and each score that it holds
_FOREST_FEATURES = 0.4
_MOST_DRAWS = 100_000
_PRIOR_ROWS = 1.0
_LEAST_MEAN = 1e-15


@dataclass(frozen=True)
class FoldFit:
    """One member's trees on one fold."""

    #: Regression trees on the host, whose leaves add to the scores.
    forest: Forest
    features: list[int | ColumnSpec]
    #: float64 (features,): how useful each was.
    gains: np.ndarray
    #: The held-out rows, with those features.
    held_out: Table
    #: A booster's, as `train` completed them; and its held-out loss at first and after each round.
    params: BoosterParams | None = None
    losses: tuple[float, ...] = ()


class FoldDataset(LocalDataset):
    """One fold of rows that are already binned."""

    def __init__(
        self, generator: FeatureGenerator, fold: Fold, table: FoldTable, resources: Resources
    ):
        super().__init__(generator.dataset.table, generator.dataset.target, resources)
        self.fold, self.binned, self.schema = fold, table, table.held_out.schema
        self.shard.examples = replace(self.shard.examples, roles=fold.roles)
        directions = [generator.monotonic[f] if isinstance(f, int) else 0 for f in table.features]
        self.monotonic = np.array(directions, np.int8)
        self.n_training = int(fold.is_training.sum())

    def learn_ordering(self, *_: Any, **__: Any) -> None:
        return None

    def start_boosting(
        self, views: Views, params: BoosterParams, earlier: Forest | None
    ) -> Updater:
        data = self.binned.data
        if data.is_sparse:
            data = without_rare_columns(data.placed(to_host), params.min_leaf_rows)
        with self.backend.device_lock():
            return open_on_bins(
                self.shard, data.placed(self.backend.asarray), params, self._budget()
            )

    def trainer(self, config: ForestConfig) -> Trainer:
        with self.backend.device_lock():
            return Trainer(self.backend, config, self.binned.data, self._budget())

    def _budget(self) -> Budget:
        budget = Budget.of(self.backend, self.resources.memory_limit)
        return budget.after(2 * self.binned.data.cells.nbytes, "the binned table and a fold's copy")


class _HeldOutLoss(Callback):
    """Records the held-out rows' summed loss, and ends the fit when that has stopped falling."""

    needs_losses = True

    def __init__(self, patience: int, cancelled: Event) -> None:
        self.patience, self.cancelled = patience, cancelled
        self.losses, self._best = list[float](), 0

    def after_round(self, booster: Booster) -> bool:
        if self.cancelled.is_set():
            raise KeyboardInterrupt
        assert booster.batch.exact_sums is not None
        losses = self.losses
        losses.append(float(total_of(booster.batch.exact_sums[booster.index, HELD_OUT])))
        if losses[-1] < losses[self._best] - _LEAST_GAIN * losses[0]:
            self._best = booster.n_rounds
        return booster.weights[HELD_OUT] > 0 and booster.n_rounds >= self._best + self.patience


def fit_booster(
    rows: FoldDataset,
    objective: Objective,
    shape: str,
    learning_rate: float,
    n_rounds: int | None,
    cancelled: Event,
) -> FoldFit:
    """Boost until the held-out loss stalls, or for `n_rounds`, unless it is `cancelled`."""
    max_leaves, min_leaf_rows, feature_share, l2 = SHAPES[shape]
    weights = rows.shard.examples.weights
    mean_weight = 1.0 if weights is None else _mean(weights[rows.fold.is_training])
    params = BoosterParams(
        seed=rows.fold.seed ^ max_leaves,
        monotonic=rows.monotonic,
        interactions=np.zeros((len(rows.monotonic), 0), np.uint64),
        n_rounds=n_rounds or math.ceil(_MOST_TRAVEL / learning_rate),
        learning_rate=learning_rate,
        subsample=_SUBSAMPLE,
        max_leaves=max_leaves,
        min_leaf_rows=max(min(min_leaf_rows, rows.n_training // _LEAVES_OF_FEW_ROWS), 1),
        l2=l2 * mean_weight,
        feature_share=feature_share,
        shared_trees=objective.n_outputs > 1,
    )
    stopping = _HeldOutLoss(math.ceil(_PATIENCE / learning_rate), cancelled)
    booster = train(rows, objective, params, [stopping])
    model, table = booster.model(), rows.binned
    return FoldFit(
        model.trees.forest,
        table.features,
        booster.gains(),
        table.held_out,
        booster.params,
        tuple(stopping.losses),
    )


def fit_forest(rows: FoldDataset, link: str, n_trees: int, n_in_all: int) -> FoldFit:
    """Extra trees, which are this fold's part of `n_in_all`. They err otherwise than boosters."""
    target, n_features = rows.target, len(rows.monotonic)
    weights = rows.shard.examples.weighted(rows.fold.is_training.astype(np.float64))
    n_draws = _MOST_DRAWS if rows.n_training > _MOST_DRAWS else None
    sampler = RowSampler(fixed_weights(weights, rows.n_rows), n_draws)
    if rows.classes:
        criterion, targets = "gini", class_targets(target.encoded, (rows.n_classes,))
    else:
        criterion = "squared_error"
        targets = value_targets(target.encoded, sampler.weights, sampler.limits(), centred=True)
    n_scores = rows.n_classes if link == "softmax" else 1
    max_leaves = max(int(_FOREST_BYTES / n_in_all / (_LEAF_BYTES + _SCORE_BYTES * n_scores)), 2)
    min_leaf_rows = max(1 if rows.classes else 2, (n_draws or rows.n_training) // (4 * max_leaves))
    params = TreeParams(
        criterion=CRITERIA[criterion],
        max_features=math.ceil(_FOREST_FEATURES * n_features),
        max_depth=UNLIMITED_DEPTH,
        min_split_rows=2 * min_leaf_rows,
        min_leaf_rows=min_leaf_rows,
        min_leaf_weight=0.0,
        min_gain=0.0,
        random_cuts=True,
        monotonic=rows.monotonic,
        max_leaves=max_leaves,
    )
    task = Task(targets.n_classes, 1, criterion, rows.monotonic)
    columns, pruning = ColumnSampler(n_features), Pruning()
    config = ForestConfig(
        rows.fold.seed, task, targets, params, pruning, sampler, columns, MAX_BINS
    )
    model = train_forest(rows, config, range(n_trees))
    gains = feature_importances(rows.backend, model.trees)
    return FoldFit(_as_scores(model, link), rows.binned.features, gains, rows.binned.held_out)


def _mean(weights: np.ndarray) -> float:
    return math.fsum(weights / len(weights))


def _as_scores(model: Model, link: str) -> Forest:
    """Trees that add up to the forest's mean excess over the prior, on the link's scale."""
    forest, values = model.trees.forest, to_host(model.trees.leaf_values())
    n_first = int(forest.leaf_offsets[1])
    shares = forest.leaf_weights[:n_first].sum(axis=1) / forest.leaf_weights[:n_first].sum()
    prior = (values[:n_first] * shares[:, None]).cumsum(axis=0)[-1]
    if link == "identity":
        scores = values - prior
    else:
        # A leaf of few rows says less. Leaves that kept a constraint must all be shrunk alike.
        sizes = 1.0 if model.trees.task.monotonic.any() else forest.leaf_rows[:, None]
        prior = np.maximum(prior, _LEAST_MEAN)
        scores = log((sizes * values / prior + _PRIOR_ROWS) / (sizes + _PRIOR_ROWS))
        scores = np.diff(scores) if link == "logistic" else scores
    moments = np.column_stack([scores / forest.n_trees, np.zeros(len(scores))])
    weights, units = forest.leaf_rows[:, None], np.ones(forest.n_trees)
    return replace(forest, weight_units=units, leaf_weights=weights, leaf_moments=moments)
