"""What scores one set of rows after each round of a booster's fit. A higher score is better."""

from collections.abc import Callable, Iterator

import numpy as np

from gputrees.arithmetic.exact_sums import total_of
from gputrees.arrays import Array, to_host
from gputrees.backends.scores import row_losses, sum_losses
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting import start
from gputrees.builder.boosting.assembly import as_trees
from gputrees.builder.boosting.booster import Booster, Score
from gputrees.builder.boosting.rounds import shard_losses
from gputrees.builder.boosting.selection import select_quantiles
from gputrees.builder.dataset import Dataset, LocalDataset
from gputrees.builder.shards import Shard, total
from gputrees.data.examples import HELD_OUT, TRAINING
from gputrees.data.table import Table
from gputrees.model.forest import Forest
from gputrees.model.layout import Layout
from gputrees.model.record import Record
from gputrees.prediction.blocks import row_blocks
from gputrees.prediction.leaves import find_leaves

#: Beside the roles `TRAINING` and `HELD_OUT`, a metric can score the rows of `Dataset.validation`.
VALIDATION = -1

_SCORED_ROWS = {TRAINING: 10_000, HELD_OUT: 100_000}  # about the most that a scorer is given
_TYPICAL_SHARE = 0.99
_MOST_TYPICAL_LOSSES = 1000
_LEAF_BYTES = 32  # a row's leaf in one tree, its index and its value
_BLOCK_SHARE = 16  # a block of validation rows takes one part in this many of a `memory_limit`


class Metric:
    """The score of the rows in one `role`."""

    #: See `Callback`.
    needs_losses = False

    def __init__(self, role: int) -> None:
        self.role = role

    def prepare(self, booster: Booster) -> None:
        """Called before the rows are binned."""

    def scores(self, booster: Booster) -> Iterator[Score]:
        """The score after each round of `booster.batch`, which is asked for as that is added."""
        raise NotImplementedError

    def unit(self, booster: Booster) -> float:
        """What `tol` is a share of."""
        return 1.0


class Loss(Metric):
    """Minus the objective's mean loss. Exact sums add up over shards, so no row has to move."""

    def __init__(self, role: int) -> None:
        self.role, self.needs_losses = role, role != VALIDATION

    def prepare(self, booster: Booster) -> None:
        if self.role == VALIDATION:
            rows = _validation_rows(booster)
            start.prepare_rows(rows, n_classes=0, held_out=0, seed=0)
            self._weight = start.TrainingTargets(rows, 0).weights[TRAINING]
            rows.each(_start_sums, booster.record.n_groups)
        else:
            self._weight = booster.weights[self.role]

    def scores(self, booster: Booster) -> Iterator[Score]:
        params, batch = booster.params, booster.batch
        if self.role == VALIDATION:
            arguments = batch.forest, batch.n_rounds, params, booster.dataset.resources.memory_limit
            exact_sums = total(_validation_rows(booster), _validation_losses, *arguments)
        else:
            assert batch.exact_sums is not None
            exact_sums = batch.exact_sums[:, self.role]
        return (
            -total_of(each) / self._weight * params.objective.loss_factor for each in exact_sums
        )

    def unit(self, booster: Booster) -> float:
        """For a regression, the first loss on the training rows, unless a few rows make it up."""
        dataset, params = booster.dataset, booster.params
        if dataset.classes:
            return 1.0
        first = total_of(total(dataset, _first_sum, params)) / booster.weights[TRAINING]
        (typical,) = select_quantiles(dataset, 1, _TYPICAL_SHARE, 32, _first_losses, params)
        return min(float(first), _MOST_TYPICAL_LOSSES * typical) * params.objective.loss_factor


class HostMetric(Metric):
    """A metric that needs its rows in this process. Of the fit's own, it takes a sample."""

    rows: LocalDataset
    #: The rows' numbers in the fit's table, or None for the validation rows.
    numbers: np.ndarray | None = None

    def prepare(self, booster: Booster) -> None:
        dataset, seed = booster.dataset, booster.params.seed
        if self.role == VALIDATION:
            self.rows = _validation_rows(booster).take()
        else:
            size = _SCORED_ROWS[self.role]
            self.numbers = start.sample_rows(dataset, self.role, size, dataset.n_classes, seed)
            self.rows = dataset.take(self.numbers)


class ScoreMetric(HostMetric):
    """`function(record, scores, targets, weights)`, of (rows, outputs) arrays on the host."""

    def __init__(
        self, role: int, function: Callable[[Record, np.ndarray, np.ndarray, Array], float]
    ) -> None:
        self.role, self.function = role, function

    def prepare(self, booster: Booster) -> None:
        super().prepare(booster)
        self.rows.each(_start_sums, booster.record.n_groups)

    def scores(self, booster: Booster) -> Iterator[Score]:
        batch, record, target = booster.batch, booster.record, self.rows.target
        blocks = _add_rounds(self.rows.shard, batch.forest, batch.n_rounds)
        stages = np.concatenate([to_host(sums) for _, sums in blocks], axis=2)
        given = to_host(target.encoded), to_host(target.sample_weight)
        return (float(self.function(record, sums.T + record.base, *given)) for sums in stages)


def _validation_rows(booster: Booster) -> Dataset:
    assert booster.dataset.validation is not None
    return booster.dataset.validation


def _start_sums(shard: Shard, n_groups: int) -> None:
    """Rows that fit in one block move to the backend, so that they cross only once."""
    backend, table = shard.backend, shard.table
    n_bytes = len(table) * len(table.schema) * table.dtype.itemsize
    if n_bytes <= backend.block_bytes and not table.stays_sparse:
        shard.table = Table(backend.asarray(table.block()), table.schema)
    shard.raw_predictions = backend.xp.zeros((n_groups, len(table)))


def _add_rounds(
    shard: Shard, forest: Forest, n_rounds: int, limit: float | None = None
) -> Iterator[tuple[slice, Array]]:
    """Runs of a shard's rows, each with its (rounds, groups, rows) sums after a batch's rounds.

    The rows walk the trees as in a prediction. Their bins would not do, since a threshold can lie
    between two bins, where rows that the fit has not seen have values too.
    """
    backend, n_groups, n_features = (
        shard.backend,
        len(shard.raw_predictions),
        len(shard.table.schema),
    )
    layout = Layout(forest.placed(backend.asarray))
    values = backend.asarray(as_trees(forest, n_features).leaf_values())
    row_bytes = _LEAF_BYTES * (n_rounds * n_groups + 1) + 8 * n_features
    if limit is not None:
        row_bytes *= max(int(backend.block_bytes * _BLOCK_SHARE // limit), 1)
    for rows, block in row_blocks(backend, shard.table, row_bytes):
        if n_rounds == 1:
            stages = backend.accumulate(layout, values, block, n_groups).T[None]
        else:
            leaves = find_leaves(backend, layout, block).T
            stages = values[:, 0][leaves].reshape(n_rounds, n_groups, -1)
        before = shard.raw_predictions[:, rows]
        for stage in stages:  # in the order of a prediction's additions
            stage += before
            before = stage
        shard.raw_predictions[:, rows] = before
        yield rows, stages


def _validation_losses(
    shard: Shard, forest: Forest, n_rounds: int, params: BoosterParams, limit: float | None
) -> np.ndarray:
    shard.examples = examples = shard.examples.placed(shard.backend.asarray)
    exact_sums = (
        shard_losses(shard.backend, examples[rows], params, stages)
        for rows, stages in _add_rounds(shard, forest, n_rounds, limit)
    )
    return to_host(sum(exact_sums, next(exact_sums)))[:, TRAINING]


def _first_sum(shard: Shard, params: BoosterParams) -> np.ndarray:
    return to_host(sum_losses(shard.xp, shard.examples, params, _no_sums(shard)[None]))[0, TRAINING]


def _first_losses(shard: Shard, params: BoosterParams) -> tuple[Array, Array, Array]:
    losses = row_losses(shard.examples, params, _no_sums(shard))
    return losses, shard.xp.zeros(len(losses), np.int8), shard.examples.roles == TRAINING


def _no_sums(shard: Shard) -> Array:
    return shard.xp.zeros((1, len(shard.examples)))
