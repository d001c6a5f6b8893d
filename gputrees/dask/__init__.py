"""Forests and bagging on a Dask cluster. A fit gives the same model as it does on one machine."""

from gputrees.optional import require

require("distributed", extra="dask")

from gputrees.dask.estimators import (  # noqa: E402
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

__all__ = [
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
