"""Forests, bagging and boosting on a Dask cluster. A fit gives the same model as on one machine."""

from gputrees.optional import require

require("distributed", extra="dask")

from gputrees.dask.estimators import (  # noqa: E402
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRanker,
    HistGradientBoostingRegressor,
    HistGradientBoostingSurvival,
    RandomForestClassifier,
    RandomForestRegressor,
)

__all__ = [
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRanker",
    "HistGradientBoostingRegressor",
    "HistGradientBoostingSurvival",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
