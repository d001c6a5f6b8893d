"""One set of rows that a booster scores after each round, by its loss and by any metrics."""

from typing import Any

import numpy as np

from gputrees.arithmetic.exact_sums import exact_sum, total_of
from gputrees.arrays import Array, to_host
from gputrees.backends.scores import row_losses, starting_predictions
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting import prediction_cache, start
from gputrees.builder.boosting.booster import Booster, Score
from gputrees.builder.boosting.metrics import Metric, MetricKind, ScoredRows
from gputrees.builder.boosting.rounds import shard_losses
from gputrees.builder.boosting.selection import select_quantiles
from gputrees.builder.dataset import Dataset, LocalDataset
from gputrees.builder.shards import Shard, total
from gputrees.data.examples import HELD_OUT, N_ROLES, TRAINING
from gputrees.model.forest import Forest

#: The name of minus the objective's own mean loss.
LOSS = "loss"
#: The name of the training rows in a history.
TRAIN = "train"
#: What makes the metric of each name, with None for `LOSS`.
Metrics = dict[str, MetricKind | None]

_SCORED_ROWS = {TRAINING: 10_000, HELD_OUT: 100_000}  # about the most that a metric is given
_TYPICAL_SHARE = 0.99
_MOST_TYPICAL_LOSSES = 1000


class Evaluator:
    """The fit's own rows in a role, or the set of some name in `Dataset.eval_sets`.

    The loss adds up over shards, so it moves no row. Any other metric needs its rows in this
    process, and takes a sample of the fit's own.
    """

    def __init__(self, source: int | str, kinds: Metrics) -> None:
        self.source, self.kinds = source, kinds
        #: See `Callback`.
        self.needs_losses = LOSS in kinds and isinstance(source, int)
        self._sums_losses = LOSS in kinds and not self.needs_losses
        self._metrics: dict[str, Metric] = {}

    def prepare(self, booster: Booster) -> None:
        """Called before the rows are binned."""
        dataset, numbers = booster.dataset, None
        kinds = {name: kind for name, kind in self.kinds.items() if kind is not None}
        if isinstance(self.source, str):
            self._rows: Dataset = dataset.eval_sets[self.source]
            self._rows = self._rows.take() if kinds else self._rows
            start.prepare_rows(self._rows, n_classes=0, held_out=0, seed=0)
            self._weight = start.TrainingTargets(self._rows, 0).weights[TRAINING]
        else:
            self._weight = booster.weights[self.source]
            if kinds:
                size, seed = _SCORED_ROWS[self.source], booster.params.seed
                numbers = start.sample_rows(dataset, self.source, size, dataset.n_classes, seed)
                self._rows = dataset.take(numbers)
                start.prepare_rows(self._rows, n_classes=0, held_out=0, seed=0)
        if kinds:
            shard = self._shard()
            rows = ScoredRows(
                shard.backend, shard.table, shard.target, shard.examples, self.source, numbers
            )
            self._metrics = {name: kind(rows, booster) for name, kind in kinds.items()}
        self._keeps_stages = any(metric.reads_scores for metric in self._metrics.values())
        if self._keeps_stages or self._sums_losses:
            self._rows.each(prediction_cache.start_cache, len(booster.record.base))
            booster.track(self._rows, self._most_at_once(booster) if self._keeps_stages else None)

    def measure(self, booster: Booster) -> dict[str, Array]:
        """For each name, what `score` needs of each round of `booster.batch`.

        It waits for nothing, so the arrays may be on a device.
        """
        batch, params, found = booster.batch, booster.params, dict[str, Any]()
        walk = batch.forest, batch.n_rounds, params, booster.dataset.resources.memory_limit
        stages = np.empty((batch.n_rounds, 0, 0))
        if self._keeps_stages:
            found[LOSS], raw = _advance(self._shard(), *walk, self._sums_losses, True)
            stages = raw[0] if len(raw) == 1 else np.concatenate(raw, axis=2)
            stages = stages + self._shard().backend.asarray(params.base[:, None])
        elif self._sums_losses and isinstance(self._rows, LocalDataset):
            found[LOSS], _ = _advance(self._shard(), *walk, True, False)
        elif self._sums_losses:
            found[LOSS] = total(self._rows, _host_losses, *walk)
        if self.needs_losses:
            assert batch.exact_sums is not None
            found[LOSS] = batch.exact_sums[:, int(self.source)]
        found |= {name: metric.measure(stages) for name, metric in self._metrics.items()}
        return {name: found[name] for name in self.kinds}

    def score(self, booster: Booster, name: str, measured: np.ndarray) -> Score:
        """The score of the latest round, from its item of `measure` on the host."""
        if name == LOSS:
            return -total_of(measured) / self._weight * booster.params.objective.loss_factor
        return float(self._metrics[name].score(measured))

    def _shard(self) -> Shard:
        assert isinstance(self._rows, LocalDataset)
        return self._rows.shard

    def _most_at_once(self, booster: Booster) -> int:
        """Metrics get all the scores of a batch at once, so a large set takes short batches."""
        shard, limit = self._shard(), booster.dataset.resources.memory_limit
        room = prediction_cache.block_bytes(shard.backend.block_bytes, limit)
        return max(room // shard.raw_predictions.nbytes, 1)


def tolerance_unit(booster: Booster, name: str) -> float:
    """What `tol` is a share of.

    For a regression's loss, that is the first on the training rows, unless a few rows make it up.
    """
    dataset, params = booster.dataset, booster.params
    if name != LOSS or dataset.classes:
        return 1.0
    first = total_of(total(dataset, _first_sum, params)) / booster.weights[TRAINING]
    (typical,) = select_quantiles(dataset, 1, _TYPICAL_SHARE, 32, _first_losses, params)
    return min(float(first), _MOST_TYPICAL_LOSSES * typical) * params.objective.loss_factor


def _advance(
    shard: Shard,
    forest: Forest,
    n_rounds: int,
    params: BoosterParams,
    limit: float | None,
    with_losses: bool,
    with_blocks: bool,
) -> tuple[Array, list[Array]]:
    """Add a batch to the raw predictions. Returns each round's summed losses, and the blocks."""
    losses, blocks = None, []
    if with_losses:
        shard.examples = shard.examples.placed(shard.backend.asarray)
    for rows, raw in prediction_cache.add_rounds(shard, forest, n_rounds, limit):
        if with_losses:
            own = shard_losses(shard.backend, shard.examples[rows], params, raw)[:, TRAINING]
            losses = own if losses is None else losses + own
        if with_blocks:
            blocks.append(raw)
    return losses, blocks


def _host_losses(
    shard: Shard, forest: Forest, n_rounds: int, params: BoosterParams, limit: float | None
) -> np.ndarray:
    return to_host(_advance(shard, forest, n_rounds, params, limit, True, False)[0])


def _first_sum(shard: Shard, params: BoosterParams) -> np.ndarray:
    losses, examples = _first_losses(shard, params)[0], shard.examples
    sums = exact_sum(shard.xp, examples.weighted(losses), examples.roles, N_ROLES)
    return to_host(sums)[TRAINING]


def _first_losses(shard: Shard, params: BoosterParams) -> tuple[Array, Array, Array]:
    raw = starting_predictions(shard.xp, shard.examples, len(params.base))
    losses = np.abs(row_losses(shard.examples, params, raw))
    return losses, shard.xp.zeros(len(losses), np.int8), shard.examples.roles == TRAINING
