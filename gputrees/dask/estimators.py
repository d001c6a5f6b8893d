"""The estimators that fit and predict on a cluster."""

from collections.abc import Callable
from typing import Any

import dask
import numpy as np

from gputrees.backends.protocol import Backend
from gputrees.builder.dataset import Dataset
from gputrees.dask.dataset import ClusterDataset
from gputrees.dask.predict import predict_lazily
from gputrees.dask.table import gathered, take_rows
from gputrees.data.given import GivenTable
from gputrees.data.table import Table
from gputrees.estimators import bagging, forest, gradient_boosting, ranker, survival
from gputrees.estimators.ensemble import Ensemble
from gputrees.estimators.fitting import Start
from gputrees.glossary import documented
from gputrees.model.record import Record


class OnCluster(Ensemble):
    """Workers hold the training rows, and answer Dask collections. Other input is answered here."""

    _dataset_kind = ClusterDataset

    def to_local(self) -> Any:
        """The same estimator as its class in `gputrees`, whose pickle opens without Dask."""
        kinds = type(self).__mro__
        local = kinds[kinds.index(OnCluster) + 1]()
        vars(local).update(vars(self))
        return local

    def _read_ordered(self, X: Any, y: Any, sample_weight: Any, start: Start) -> Dataset:
        if self._is_foreign():
            raise ValueError(
                f"On a cluster, estimator must be one of gputrees' trees: {self.estimator!r} would "
                "need all the raw rows on one worker. For data that fits there, use "
                f'gputrees.{type(self).__name__} under joblib\'s "dask" backend.'
            )
        return super()._read_ordered(X, y, sample_weight, start)

    def _predict(self, X: Any, method: str, offset: Any = None) -> Any:
        if not dask.is_dask_collection(X):
            return super()._predict(X, method, gathered(offset))
        return predict_lazily(
            self._fitted_model(), X, method, self._resources(), type(self).__name__, offset
        )

    def _read(self, X: Any) -> tuple[Backend, Record, Table | GivenTable]:
        if dask.is_dask_collection(X):
            raise TypeError(
                "Only fit, score and the predict methods for classes and values take Dask "
                "collections. Compute X first, or use `map_partitions` with `to_local()`."
            )
        return super()._read(X)

    def _gathered(self, values: Any, rows: Any = None) -> Any:
        if rows is not None and dask.is_dask_collection(values):
            return take_rows(values, rows)
        return super()._gathered(gathered(values), rows)


@documented
class RandomForestClassifier(OnCluster, forest.RandomForestClassifier):
    """`gputrees.RandomForestClassifier` on a Dask cluster, with the same parameters and result."""


@documented
class RandomForestRegressor(OnCluster, forest.RandomForestRegressor):
    """`gputrees.RandomForestRegressor` on a Dask cluster, with the same parameters and result."""


@documented
class ExtraTreesClassifier(OnCluster, forest.ExtraTreesClassifier):
    """`gputrees.ExtraTreesClassifier` on a Dask cluster, with the same parameters and result."""


@documented
class ExtraTreesRegressor(OnCluster, forest.ExtraTreesRegressor):
    """`gputrees.ExtraTreesRegressor` on a Dask cluster, with the same parameters and result."""


@documented
class BaggingClassifier(OnCluster, bagging.BaggingClassifier):
    """`gputrees.BaggingClassifier` on a Dask cluster. `estimator` must be one of our trees."""


@documented
class BaggingRegressor(OnCluster, bagging.BaggingRegressor):
    """`gputrees.BaggingRegressor` on a Dask cluster. `estimator` must be one of our trees."""


@documented
class HistGradientBoostingClassifier(OnCluster, gradient_boosting.HistGradientBoostingClassifier):
    """`gputrees.HistGradientBoostingClassifier` with its rows sharded over a Dask cluster."""


@documented
class HistGradientBoostingRegressor(OnCluster, gradient_boosting.HistGradientBoostingRegressor):
    """`gputrees.HistGradientBoostingRegressor` with its rows sharded over a Dask cluster."""


@documented
class HistGradientBoostingRanker(OnCluster, ranker.HistGradientBoostingRanker):
    """`gputrees.HistGradientBoostingRanker` with its rows sharded over a Dask cluster.

    The client works out the gradients of the queries whose rows lie in several partitions.
    """


@documented
class HistGradientBoostingSurvival(OnCluster, survival.HistGradientBoostingSurvival):
    """`gputrees.HistGradientBoostingSurvival` with its rows sharded over a Dask cluster.

    With `loss="cox"`, the client works out the gradients of all the rows.
    """

    def _map_scores(self, function: Callable[[Any], Any], scores: Any, width: int) -> Any:
        if not dask.is_dask_collection(scores):
            return super()._map_scores(function, scores, width)
        chunks, meta = (scores.chunks[0], (width,)), np.empty((0, width))
        return scores.map_blocks(function, chunks=chunks, new_axis=1, meta=meta)
