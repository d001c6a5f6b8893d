"""The estimators that fit and predict on a cluster."""

from functools import partial
from itertools import repeat
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Future, get_client

import gputrees
from gputrees.arrays import to_host
from gputrees.backends import select_backend
from gputrees.backends.protocol import Backend
from gputrees.builder.trainer import Recipe
from gputrees.dask import tasks, training
from gputrees.dask.table import gathered, in_whole_rows, read_collection, spread
from gputrees.data.table import Table, read_table
from gputrees.estimators.averaging import AveragingEnsemble
from gputrees.estimators.base import Target
from gputrees.explain.leaves import leaf_matrix
from gputrees.model.forest import Forest
from gputrees.model.trees import Trees

#: Fitted attributes that grow with the training rows, and that predicting does not need.
_PER_ROW = ("_rows", "_kept_targets", "oob_decision_function_", "oob_prediction_")


class OnCluster(AveragingEnsemble):
    """Fits on the current `distributed.Client`, and answers Dask collections lazily."""

    def to_local(self) -> Any:
        """The same estimator as its class in `gputrees`, whose pickle opens without Dask."""
        local = next(kind for kind in type(self).__mro__ if not issubclass(kind, OnCluster))()
        vars(local).update(vars(self))
        return local

    def predict(self, X: Any) -> Any:
        """Each row's class or value: a lazy Dask array if `X` is a Dask array or frame."""
        return self._answer("predict", X)

    def _answer(self, method: str, X: Any) -> Any:
        """What the local `method` gives or, for a Dask collection, that partition by partition."""
        if not dask.is_dask_collection(X):
            return getattr(self.to_local(), method)(X)
        X, model = in_whole_rows(X), self._sent_model()

        def lazily(no_rows: np.ndarray, output: int | None = None) -> da.Array:
            task = partial(answer_part, method, output, no_rows)
            if not isinstance(X, da.Array):
                return X.map_partitions(task, model, meta=no_rows, token=method)
            chunks, dropped = (X.chunks[0], *no_rows.shape[1:]), [1] if no_rows.ndim == 1 else []
            return X.map_blocks(task, model, chunks=chunks, drop_axis=dropped, meta=no_rows)

        classes = self._classes_by_output()
        if method == "predict":
            shape = (0, self.n_outputs_) if self.n_outputs_ > 1 else (0,)
            return lazily(np.empty(shape, np.result_type(*classes) if classes else np.float64))
        if self.n_outputs_ == 1:
            return lazily(np.empty((0, len(classes[0]))))
        return [lazily(np.empty((0, len(each))), output) for output, each in enumerate(classes)]

    def _sent_model(self) -> Future:
        """A copy for the workers to predict with. It is sent once, and stays while this lives."""
        model, client, settings = self._fitted_model(), get_client(), self._settings()
        copies: dict[Any, Future] = model.cached("on clusters", dict)
        key = client.id, settings, self._counts_votes()
        if key not in copies or copies[key].cancelled():  # as a restart of the cluster leaves it
            local = self.to_local().set_params(n_jobs=settings.n_jobs)
            for name in _PER_ROW:
                vars(local).pop(name, None)
            copies[key] = tasks.send(client, local)
        return copies[key]

    def _settings(self) -> training.Settings:
        """Dask runs a task on each of a worker's threads, so by default a task takes just one."""
        tree = self._tree_settings()
        n_jobs = getattr(self, "n_jobs", None) or tree.n_jobs or 1
        return training.Settings(self.backend or tree.backend or "auto", n_jobs, tree.memory_limit)

    def _read(self, X: Any) -> tuple[Backend, Table]:
        if dask.is_dask_collection(X):
            raise TypeError(
                "Only fit, score and the predict methods for classes and values take Dask "
                "collections. Compute X first, or use `map_partitions` with `to_local()`."
            )
        return super()._read(X)

    def _score_predictions(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        return self.to_local()._score_predictions(*map(gathered, (y, predicted, sample_weight)))

    def _fit_foreign(self, *_: Any) -> None:
        raise ValueError(
            f"On a cluster, estimator must be one of gputrees' trees: {self.estimator_!r} would "
            "need all the raw rows on one worker. For data that fits there, use "
            f'gputrees.{type(self).__name__} under joblib\'s "dask" backend.'
        )

    def _training_table(self, X: Any, *, is_resumed: bool) -> Any:
        client, owner = get_client(), type(self).__name__
        if dask.is_dask_collection(X):
            schema = self._schema if is_resumed else None
            table = read_collection(client, X, self._categorical_marks(), schema, owner)
            self._set_schema(table.schema)
            return table
        if is_resumed:
            return spread(client, read_table(X, self._schema, to_host, owner))
        return spread(client, self._learn_table(X, select_backend("numpy")))

    def _learn_target(self, y: Any, sample_weight: Any, n_rows: int) -> Target:
        return super()._learn_target(gathered(y), gathered(sample_weight), n_rows)

    def _grow(self, recipe: Recipe, table: Any, members: range) -> tuple[Forest, str]:
        with self._progress(len(members)) as bar:
            return training.grow(table, recipe, members, self._settings(), bar.update)

    def _sum_out_of_bag(self, table: Any) -> tuple[np.ndarray, np.ndarray]:
        samples = self._rows, self._seed, range(len(self))
        return training.sum_out_of_bag(table, self._sent_model(), *samples, self._settings())

    def _training_leaves(self, trees: Trees, table: Any) -> np.ndarray:
        sent = tasks.send(table.client, trees)
        leaves = table.map(leaves_of_part, repeat(sent), repeat(self._settings()))
        return np.concatenate(table.client.gather(leaves))


class ClassifierOnCluster(OnCluster):
    """Adds lazy probabilities."""

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability: a lazy Dask array if `X` is a Dask array or frame."""
        return self._answer("predict_proba", X)

    def predict_log_proba(self, X: Any) -> Any:
        """The natural logarithm of `predict_proba`."""
        return self._answer("predict_log_proba", X)


def answer_part(method: str, output: int | None, no_rows: np.ndarray, X: Any, model: Any) -> Any:
    """One partition's predictions, or those of one `output` where they come as a list."""
    if not X.shape[0]:
        return no_rows
    answer = getattr(model, method)(X)
    return to_host(answer if output is None else answer[output])


def leaves_of_part(part: Table, trees: Trees, settings: training.Settings) -> np.ndarray:
    """(rows, trees): the leaves that one part's rows reach."""
    return leaf_matrix(select_backend(settings.backend, settings.n_jobs), trees, part)


class RandomForestClassifier(ClassifierOnCluster, gputrees.RandomForestClassifier):
    """`gputrees.RandomForestClassifier` on a Dask cluster, with the same parameters and result."""


class RandomForestRegressor(OnCluster, gputrees.RandomForestRegressor):
    """`gputrees.RandomForestRegressor` on a Dask cluster, with the same parameters and result."""


class ExtraTreesClassifier(ClassifierOnCluster, gputrees.ExtraTreesClassifier):
    """`gputrees.ExtraTreesClassifier` on a Dask cluster, with the same parameters and result."""


class ExtraTreesRegressor(OnCluster, gputrees.ExtraTreesRegressor):
    """`gputrees.ExtraTreesRegressor` on a Dask cluster, with the same parameters and result."""


class BaggingClassifier(ClassifierOnCluster, gputrees.BaggingClassifier):
    """`gputrees.BaggingClassifier` on a Dask cluster. `estimator` must be one of our trees."""


class BaggingRegressor(OnCluster, gputrees.BaggingRegressor):
    """`gputrees.BaggingRegressor` on a Dask cluster. `estimator` must be one of our trees."""
