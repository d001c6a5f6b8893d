"""The estimators that fit and predict on a cluster. They differ only in their trainer."""

from typing import Any

from gputrees.dask.boosting_engine import ClusterBoostEngine
from gputrees.dask.engine import ClusterEngine, NoForeignEngine
from gputrees.estimators import bagging, forest, gradient_boosting
from gputrees.glossary import documented


def to_local(self: Any) -> Any:
    """The same estimator as its class in `gputrees`, whose pickle opens without Dask."""
    local = next(kind for kind in type(self).__mro__ if not hasattr(kind, "to_local"))()
    vars(local).update(vars(self))
    return local


@documented
class RandomForestClassifier(forest.RandomForestClassifier):
    """`gputrees.RandomForestClassifier` on a Dask cluster, with the same parameters and result."""

    _trainer = ClusterEngine
    to_local = to_local


@documented
class RandomForestRegressor(forest.RandomForestRegressor):
    """`gputrees.RandomForestRegressor` on a Dask cluster, with the same parameters and result."""

    _trainer = ClusterEngine
    to_local = to_local


@documented
class ExtraTreesClassifier(forest.ExtraTreesClassifier):
    """`gputrees.ExtraTreesClassifier` on a Dask cluster, with the same parameters and result."""

    _trainer = ClusterEngine
    to_local = to_local


@documented
class ExtraTreesRegressor(forest.ExtraTreesRegressor):
    """`gputrees.ExtraTreesRegressor` on a Dask cluster, with the same parameters and result."""

    _trainer = ClusterEngine
    to_local = to_local


@documented
class BaggingClassifier(bagging.BaggingClassifier):
    """`gputrees.BaggingClassifier` on a Dask cluster. `estimator` must be one of our trees."""

    _trainer, _foreign_trainer = ClusterEngine, NoForeignEngine
    to_local = to_local


@documented
class BaggingRegressor(bagging.BaggingRegressor):
    """`gputrees.BaggingRegressor` on a Dask cluster. `estimator` must be one of our trees."""

    _trainer, _foreign_trainer = ClusterEngine, NoForeignEngine
    to_local = to_local


@documented
class HistGradientBoostingClassifier(gradient_boosting.HistGradientBoostingClassifier):
    """`gputrees.HistGradientBoostingClassifier` with its rows sharded over a Dask cluster."""

    _trainer = ClusterBoostEngine
    to_local = to_local


@documented
class HistGradientBoostingRegressor(gradient_boosting.HistGradientBoostingRegressor):
    """`gputrees.HistGradientBoostingRegressor` with its rows sharded over a Dask cluster."""

    _trainer = ClusterBoostEngine
    to_local = to_local
