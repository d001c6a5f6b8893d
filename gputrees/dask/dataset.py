"""A `Dataset` whose rows stay on the workers of the current `distributed.Client`."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from types import TracebackType
from typing import Any, Self

import dask
import numpy as np
from distributed import futures_of, get_client
from scipy import sparse

from gputrees.arrays import to_host
from gputrees.backends import Resources, select_backend
from gputrees.backends.session import BoosterParams
from gputrees.builder.boosting.session import STEP_BYTES
from gputrees.builder.dataset import Dataset, LocalDataset
from gputrees.builder.forest.trainer import ForestConfig
from gputrees.builder.shards import Answer, Shard
from gputrees.builder.training import Training
from gputrees.dask import forest, targets, tasks
from gputrees.dask.pool import WorkerPool
from gputrees.dask.session import ClusterSession
from gputrees.dask.table import read_collection, send_table
from gputrees.dask.worker import WorkerState, backend_name
from gputrees.data.labels import Target
from gputrees.data.reading import Reader, Rows
from gputrees.data.table import Table
from gputrees.data.views import Views
from gputrees.model.forest import Forest

_VALIDATION_DIVISOR = 8  # blocks of validation rows take one part in this many of a worker's limit


class ClusterDataset(Dataset):
    """Each partition is a shard. A booster's client holds nothing that is as long as the table."""

    def __init__(self, rows: Rows, reader: Reader, resources: Resources, at_end: ExitStack) -> None:
        """Encode `X` where it lies, and put `y`, the weights and the extras beside it."""
        X, client = rows.X, get_client()
        self.resources, self.backend, self._at_end = resources, select_backend("numpy"), at_end
        at_end.push(_let_go_after_ctrl_c)
        if dask.is_dask_collection(X):
            table = read_collection(client, X, reader)
        else:
            table = send_table(client, reader.table(X, to_host))
        at_end.callback(tasks.release, table.parts)
        beside = targets.aligned(table, rows, reader.owner)
        at_end.callback(tasks.release, futures_of(beside))
        self.schema, self.n_rows = table.schema, len(table)
        self.pool = WorkerPool(table, resources, beside)
        at_end.callback(self.pool.close)

    @classmethod
    def read(
        cls, rows: Rows, reader: Reader, resources: Resources, at_end: ExitStack, for_booster: bool
    ) -> Self:
        dataset = cls(rows, reader, resources, at_end)
        dataset.pool.uses_idle_workers = not for_booster  # they can grow a forest's trees
        found = dataset.each(targets.some_targets, reader)
        few = np.concatenate(found * 2)  # labels that never repeat would be taken for values
        dataset._encode_targets(reader.target(few, None, len(few), to_host), reader)
        return dataset

    def read_validation(self, rows: Rows, reader: Reader) -> "ClusterDataset":
        other = ClusterDataset(rows, reader, self.resources, self._at_end)
        other._encode_targets(self, reader)
        most_rows = max(
            sum(own.stop - own.start for own in each.rows) for each in other.pool.workers
        )
        self.pool.tell(_reserve, most_rows * STEP_BYTES * (1 + max(self.n_classes, 1)))
        return other

    def each(self, step: Callable[..., Answer], *arguments: Any) -> list[Answer]:
        return self.pool.each_partition(step, *arguments)

    @cached_property
    def target(self) -> Target:
        return Target.joined(self.each(_target))

    def take(self, rows: np.ndarray | None = None) -> LocalDataset:
        blocks, parts = zip(*self.each(_take, rows), strict=True)
        if all(map(sparse.issparse, blocks)):
            table = Table(sparse.vstack(blocks, "csr"), self.schema)
        else:
            dense = [Table(block, self.schema).block() for block in blocks]
            table = Table(np.concatenate(dense), self.schema)
        return LocalDataset(table, Target.joined(parts), self.resources.on_host())

    def grow_trees(
        self, config: ForestConfig, trees: range, progress: Callable[[int], object]
    ) -> Forest:
        return forest.grow(self.pool, self.schema, config, trees, progress)

    def out_of_bag_sums(self, model: Any, training: Training) -> tuple[np.ndarray, np.ndarray]:
        return forest.out_of_bag_sums(self.pool, model, training)

    def start_boosting(
        self, views: Views, params: BoosterParams, earlier: Forest | None
    ) -> ClusterSession:
        return ClusterSession(self.pool, views, params, earlier)

    @cached_property
    def backend_names(self) -> str:
        return "+".join(sorted(set(self.pool.ask(backend_name))))

    def _encode_targets(self, known: Target | Dataset, reader: Reader) -> None:
        self.classes, self.n_outputs = known.classes, known.n_outputs
        if not any(self.each(targets.encode, self.classes, self.n_outputs, reader.owner)):
            raise ValueError("Sample weights must contain at least one non-zero number.")


def _let_go_after_ctrl_c(kind: Any, _: Any, trace: TracebackType | None) -> None:
    """A notebook keeps the traceback, and workers keep the data of every future in its frames."""
    if kind is KeyboardInterrupt:
        traceback.clear_frames(trace)


def _target(shard: Shard) -> Target:
    return shard.target


def _take(shard: Shard, rows: np.ndarray | None) -> tuple[Any, Target]:
    own = np.arange(len(shard.table)) if rows is None else shard.own(rows)
    return shard.table.take(own).matrix, shard.target.take(own)


def _reserve(worker: WorkerState, n_bytes: int) -> None:
    blocks = min(worker.budget.limit // _VALIDATION_DIVISOR, 2 * worker.backend.block_bytes)
    worker.budget = worker.budget.after(n_bytes + blocks, "the scores of X_val")
