"""A gradient booster's work on rows, done by the workers that hold them."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from operator import itemgetter
from typing import Any

import dask
import narwhals.stable.v2 as nw
import numpy as np
from distributed import futures_of
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing

from gputrees.arrays import spans, to_host
from gputrees.backends.session import BoostRules
from gputrees.builder.boosting.rounds import Grower
from gputrees.builder.boosting.shards import STEP_BYTES, Shard, total
from gputrees.builder.boosting.stopping import Watched, watched_score
from gputrees.dask import targets, tasks
from gputrees.dask.crew import Crew
from gputrees.dask.engine import ClusterEngine
from gputrees.dask.holding import Holding, Piece, backend_name
from gputrees.dask.ordering import recode
from gputrees.dask.shards import SpreadSession, SpreadShards
from gputrees.dask.table import gathered, partitions, rows_of
from gputrees.data import ordering
from gputrees.data.examples import IGNORED, Examples
from gputrees.data.labels import Target
from gputrees.data.table import Table
from gputrees.data.views import Views
from gputrees.estimators.boosting_engine import BoostEngine
from gputrees.estimators.engine import TrainingSet, read_target
from gputrees.estimators.fitting import Start
from gputrees.estimators.growth import class_factors
from gputrees.model.forest import Forest, offsets_of
from gputrees.model.record import Record

_WATCHED_SHARE = 16  # a run of validation rows, as floats, takes one part in this many of the limit


class ClusterBoostEngine(ClusterEngine, BoostEngine):
    """The client holds the trees, and nothing that is as long as the table."""

    def read_training(self, X: Any, y: Any, sample_weight: Any, start: Start) -> TrainingSet:
        """The target that it gives has only a few rows, among which are all the classes."""
        self._begin(start)
        self._crew = crew = self._hire(X, y, sample_weight, start.model)
        found = crew.each_piece(targets.some_targets, self._name, is_classifier(self.owner))
        few = np.concatenate(found * 2)  # labels that never repeat would be taken for values
        target = read_target(self.owner, few, None, len(few), self.backend, start.model)
        return TrainingSet(crew.table, target, start)

    def shards(self, data: TrainingSet) -> SpreadShards:
        shards = self._read_examples(self._crew, Record(**data.outputs))
        if (class_weight := getattr(self.owner, "class_weight", None)) is not None:
            n_classes = len(data.target.classes[0])
            one_each = Target(np.arange(n_classes)[:, None], data.target.classes, None)
            factors = class_factors(class_weight, one_each, total(shards, _class_sizes, n_classes))
            if not any(shards.each(_weigh_classes, factors)):
                raise ValueError(
                    "class_weight and sample_weight leave no row with a non-zero weight."
                )
        return shards

    def parts(self, shards: SpreadShards, data: TrainingSet) -> ordering.Each:
        def each(step: Callable[..., Any], *arguments: Any) -> list[Any]:
            return shards.crew.each_piece(_on_part, step, arguments)

        return each

    def recoded(self, shards: SpreadShards, data: TrainingSet, found: ordering.Ordering) -> Any:
        shards.crew.each_piece(_reorder, found)
        return replace(data.table, schema=found.schema)

    def open(
        self,
        shards: SpreadShards,
        data: TrainingSet,
        views: Views,
        rules: BoostRules,
        earlier: Forest | None,
    ) -> Grower:
        session = SpreadSession(shards.crew, views, rules, int(self.tree.max_bins), earlier)
        self._backends = "+".join(sorted(set(shards.crew.ask(backend_name))))
        return session

    def grown_on(self) -> str:
        return self._backends

    def take(self, shards: Any, data: TrainingSet, rows: np.ndarray) -> tuple[Table, Examples]:
        found = [taken for _, taken in sorted(shards.crew.each_piece(_take, rows))]
        matrix, values, weights, roles = (
            None if runs[0] is None else np.concatenate(runs) for runs in zip(*found, strict=True)
        )
        return Table(matrix, data.table.schema), Examples(values, weights, roles)

    def take_as_given(self, X: Any, rows: np.ndarray) -> Any:
        if not dask.is_dask_collection(X):
            return super().take_as_given(X, rows)
        parts = partitions(X)
        ends = offsets_of(np.array(dask.compute(*(part.shape[0] for part in parts))))
        wanted = [rows[(first <= rows) & (rows < end)] - first for first, end in pairwise(ends)]
        runs = dask.compute(*map(dask.delayed(_safe_indexing), parts, wanted))
        if isinstance(runs[0], np.ndarray):
            return np.concatenate(runs)
        if sparse.issparse(runs[0]):
            return sparse.vstack(runs)
        return nw.concat(map(nw.from_native, runs)).to_native()

    def read_validation(
        self, model: Record, X: Any, y: Any, sample_weight: Any, *, is_for_scorer: bool
    ) -> tuple[Any, Any, Any]:
        """A scorer needs all its rows in one place. For a loss, they stay on the workers."""
        if is_for_scorer:
            given = map(gathered, (X, y, sample_weight))
            return super().read_validation(model, *given, is_for_scorer=True)
        crew = self._hire(X, y, sample_weight, model)
        shards, row_bytes = self._read_examples(crew, model), STEP_BYTES * (1 + model.n_groups)
        most_rows = max(sum(own.stop - own.start for own in hand.rows) for hand in crew.hands)
        self._crew.tell(_reserve_watched, most_rows * row_bytes)
        return X, crew.table, shards

    def watch(self, table: Any, shards: Any, n_groups: int) -> Any:
        return SpreadWatched(shards.crew, n_groups)

    @property
    def _name(self) -> str:
        return type(self.owner).__name__

    def _hire(self, X: Any, y: Any, sample_weight: Any, model: Record | None) -> Crew:
        """Workers that hold `X` with its targets, until the fit ends."""
        table = self.read_training_table(X, model.schema if model else None)
        given = list(targets.aligned(table, y, sample_weight, self._name))
        self._at_end.callback(tasks.release, futures_of([list(each) for each in given]))
        crew = Crew(table, self.settings, given)
        self._at_end.callback(crew.close)
        return crew

    def _read_examples(self, crew: Crew, model: Record) -> SpreadShards:
        if not any(crew.each_piece(_make_shard, model, self._name)):
            raise ValueError("Sample weights must contain at least one non-zero number.")
        return SpreadShards(crew)


class SpreadWatched:
    """`Watched`, for rows on the workers."""

    def __init__(self, crew: Crew, n_groups: int) -> None:
        self.crew = crew
        crew.tell(_watch, n_groups)

    def add(self, forest: Forest) -> None:
        self.crew.tell(_add_watched, forest)

    def loss_score(self, rules: BoostRules) -> Fraction:
        return watched_score(np.sum(self.crew.ask(_watched_tallies, rules), axis=0))


def _make_shard(piece: Piece, model: Record, owner: str) -> bool:
    """Returns whether any of its rows has weight."""
    piece.shard = Shard(targets.examples_of(piece, model, owner))
    return bool((piece.shard.examples.roles != IGNORED).any())


def _class_sizes(shard: Shard, n_classes: int) -> np.ndarray:
    return np.bincount(shard.examples.targets.astype(np.int32), minlength=n_classes)


def _weigh_classes(shard: Shard, factors: np.ndarray) -> bool:
    """Returns whether any of its rows still has weight."""
    examples = shard.examples
    weights = examples.weighted(factors[examples.targets.astype(np.int32)])
    shard.examples = Examples.of(examples.targets, weights, examples.first_row)
    return bool(weights.any())


def _on_part(piece: Piece, step: Callable[..., Any], arguments: tuple) -> Any:
    return step(piece.part, *arguments)


def _reorder(piece: Piece, found: ordering.Ordering) -> None:
    piece.table = recode(piece.part, found)


def _take(piece: Piece, rows: np.ndarray) -> tuple[int, tuple]:
    own = piece.own(rows)
    placed = piece.shard.xp.asarray(own)
    taken = piece.shard.examples.placed(lambda array: to_host(array[placed]))
    matrix = rows_of(piece.table, own)
    return piece.first_row, (matrix, taken.targets, taken.weights, taken.roles)


def _run_bytes(holding: Holding) -> int:
    return min(holding.budget.limit // _WATCHED_SHARE, holding.backend.block_bytes)


def _reserve_watched(holding: Holding, n_bytes: int) -> None:
    holding.budget = holding.budget.after(n_bytes + 2 * _run_bytes(holding), "the scores of X_val")


def _watch(holding: Holding, n_groups: int) -> None:
    for piece in holding.pieces:
        table, examples = piece.table, piece.shard.examples
        for rows in spans(len(table), _run_bytes(holding) // (8 * len(table.schema))):
            run = Table(table.matrix[rows], table.schema), examples.placed(itemgetter(rows))
            holding.watched.append(Watched(holding.backend, *run, n_groups))


def _add_watched(holding: Holding, forest: Forest) -> None:
    for run in holding.watched:
        run.add(forest)


def _watched_tallies(holding: Holding, rules: BoostRules) -> Any:
    return sum(run.tallies(rules) for run in holding.watched)
