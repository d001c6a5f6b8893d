"""Our ensembles under the names that `sklearn.ensemble` uses, so one changed import is enough."""

from gputrees.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from gputrees.estimators.bagging import BaggingClassifier, BaggingRegressor
from gputrees.estimators.ensemble import Ensemble as BaseEnsemble
from gputrees.estimators.forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gputrees.estimators.gradient_boosting import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from gputrees.estimators.unsupervised import IsolationForest, RandomTreesEmbedding

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "BaseEnsemble",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "IsolationForest",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomTreesEmbedding",
]
