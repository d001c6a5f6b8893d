"""Training and predicting on the current `distributed.Client`."""

import traceback
from collections.abc import Callable
from functools import partial
from itertools import repeat
from types import TracebackType
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Future, get_client

from gputrees.arrays import to_host
from gputrees.backends import select_backend
from gputrees.builder.scores import combination_key
from gputrees.builder.trainer import Recipe
from gputrees.builder.training import Training
from gputrees.dask import samples, tasks, training
from gputrees.dask.holding import Settings
from gputrees.dask.ordering import order_on_cluster
from gputrees.dask.table import gathered, in_whole_rows, read_collection, spread
from gputrees.data.ordering import Ordering, Part
from gputrees.data.schema import Schema
from gputrees.data.table import Table
from gputrees.estimators.engine import TrainingSet, TreeEngine, categorical_marks
from gputrees.estimators.fitting import Start
from gputrees.estimators.foreign import ForeignEngine
from gputrees.model.forest import Forest
from gputrees.model.record import Model
from gputrees.model.trees import Trees


class ClusterEngine(TreeEngine):
    """Workers grow the trees, and answer Dask collections lazily. Other input is answered here."""

    @property
    def settings(self) -> Settings:
        return Settings(self.backend_name, self.n_jobs, self.tree.memory_limit)

    def read_training(self, X: Any, y: Any, sample_weight: Any, start: Start) -> TrainingSet:
        self._begin(start)
        return super().read_training(X, gathered(y), gathered(sample_weight), start)

    def _begin(self, start: Start) -> None:
        self.backend = select_backend("numpy")  # what the client holds is sent to the workers
        self._at_end = start.at_end
        self._at_end.push(_let_go_after_ctrl_c)

    def read_training_table(self, X: Any, schema: Schema | None) -> Any:
        client, marks = get_client(), categorical_marks(self.tree)
        if dask.is_dask_collection(X):
            table = read_collection(client, X, marks, schema, type(self.owner).__name__)
        else:
            table = spread(client, super().read_training_table(X, schema))
        self._at_end.callback(tasks.release, table.parts)
        return table

    def learn_order(
        self, whole: Part, n_classes: tuple[int, ...], seed: int, *, keep_order: bool
    ) -> tuple[Any, Ordering]:
        table, found = order_on_cluster(whole, n_classes, seed, keep_order=keep_order)
        self._at_end.callback(tasks.release, table.parts)
        return table, found

    def gathered(self, values: Any) -> Any:
        return to_host(gathered(values))

    def grow(
        self, recipe: Recipe, table: Any, members: range, progress: Callable[[int], object]
    ) -> tuple[Forest, str]:
        grow = samples.grow if samples.draws_fewer(recipe.rows) else training.grow
        forest, backends = grow(table, recipe, members, self.settings, progress)
        return forest, "+".join(sorted(set(backends)))

    def out_of_bag_sums(self, model: Model, record: Training, table: Any) -> tuple[Any, Any]:
        if samples.draws_fewer(record.rows):
            return samples.out_of_bag_sums(table, model, record, self.settings)
        return training.out_of_bag_sums(table, _sent(model), record, self.settings)

    def training_leaves(self, trees: Trees, table: Any) -> np.ndarray:
        if isinstance(table, Table):  # the out-of-bag tools take local rows
            return super().training_leaves(trees, table)
        sent = tasks.send(table.client, trees)
        leaves = table.map(training.leaves_of_part, repeat(sent), repeat(self.settings))
        return np.concatenate(table.client.gather(leaves))

    def read(self, model: Model, X: Any) -> Table:
        if dask.is_dask_collection(X):
            raise TypeError(
                "Only fit, score and the predict methods for classes and values take Dask "
                "collections. Compute X first, or use `map_partitions` with `to_local()`."
            )
        return super().read(model, X)

    def answer(self, question: Callable[..., Any], model: Model, X: Any) -> Any:
        if not dask.is_dask_collection(X):
            return super().answer(question, model, X)
        X, sent = in_whole_rows(X), _sent(model)
        asker = type(self.owner.to_local())(backend=self.settings.backend)
        asker.n_jobs = self.n_jobs or 1

        def lazily(one_row: np.ndarray, output: int | None = None) -> da.Array:
            no_rows = one_row[:0]
            task = partial(_answer_part, asker, question, output, no_rows)
            if not isinstance(X, da.Array):
                return X.map_partitions(task, sent, meta=no_rows, token="predict")
            chunks, dropped = (X.chunks[0], *no_rows.shape[1:]), [1] if no_rows.ndim == 1 else []
            return X.map_blocks(task, sent, chunks=chunks, drop_axis=dropped, meta=no_rows)

        # The answer for one row of gaps shows the type and the shape of all the others.
        self.backend = select_backend("numpy")
        example = question(
            self, model, Table(np.full((1, len(model.schema)), np.nan), model.schema)
        )
        if isinstance(example, list):
            return [lazily(part, output) for output, part in enumerate(example)]
        return lazily(example)


class NoForeignEngine(ForeignEngine):
    """Other libraries' estimators cannot be fitted on a cluster."""

    def read_training(self, X: Any, y: Any, sample_weight: Any, start: Start) -> TrainingSet:
        raise ValueError(
            f"On a cluster, estimator must be one of gputrees' trees: {self.estimator!r} would "
            "need all the raw rows on one worker. For data that fits there, use "
            f'gputrees.{type(self.owner).__name__} under joblib\'s "dask" backend.'
        )


def _let_go_after_ctrl_c(kind: Any, _: Any, trace: TracebackType | None) -> None:
    """A notebook keeps the traceback, and workers keep the data of every future in its frames."""
    if kind is KeyboardInterrupt:
        traceback.clear_frames(trace)


def _sent(model: Model) -> Future:
    """A copy for the workers to predict with. It is sent once, and stays while the trees live."""
    client, labels = get_client(), [classes.tolist() for classes in model.classes]
    copies: dict[Any, Future] = model.trees.cached("on clusters", dict)
    key = client.id, combination_key(model), repr(labels)
    if key not in copies or copies[key].cancelled():  # as a restart of the cluster leaves it
        copies[key] = tasks.send(client, model)
    return copies[key]


def _answer_part(
    asker: Any, question: Any, output: int | None, no_rows: np.ndarray, X: Any, model: Model
) -> Any:
    """One partition's answers, or those of one `output` where they come as a list."""
    if not X.shape[0]:
        return no_rows
    answer = asker._engine().answer(question, model, X)
    return to_host(answer if output is None else answer[output])
