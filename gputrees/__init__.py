"""Decision trees, forests, bagging and boosting that grow the same model on a GPU and a CPU."""

from gputrees import ensemble as ensemble
from gputrees import tree as tree
from gputrees.backends.protocol import BackendUnavailableError
from gputrees.bootstrap import bootstrap_counts, bootstrap_indices
from gputrees.builder.boosting.callbacks import Round
from gputrees.converters.lightgbm import from_lightgbm
from gputrees.converters.xgboost import from_xgboost
from gputrees.data.files import Files
from gputrees.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from gputrees.estimators.auto import AutoTreesClassifier, AutoTreesRegressor
from gputrees.estimators.bagging import BaggingClassifier, BaggingRegressor
from gputrees.estimators.embedding import ForestEmbedding
from gputrees.estimators.exploring import outlier_scores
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
from gputrees.estimators.hard_examples import (
    HardExampleBoostingClassifier,
    HardExampleBoostingRegressor,
)
from gputrees.estimators.imputer import ForestImputer
from gputrees.estimators.ranker import HistGradientBoostingRanker
from gputrees.estimators.survival import HistGradientBoostingSurvival
from gputrees.estimators.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from gputrees.estimators.unsupervised import IsolationForest, RandomTreesEmbedding
from gputrees.explain.plots import plot_importances, plot_learning_curve, plot_tree
from gputrees.explain.text import export_graphviz, export_text
from gputrees.inspection import partial_dependence, plot_partial_dependence
from gputrees.loading import load
from gputrees.objectives.base import Objective

__version__ = "0.1.0"

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "AutoTreesClassifier",
    "AutoTreesRegressor",
    "BackendUnavailableError",
    "BaggingClassifier",
    "BaggingRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "Files",
    "ForestEmbedding",
    "ForestImputer",
    "HardExampleBoostingClassifier",
    "HardExampleBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRanker",
    "HistGradientBoostingRegressor",
    "HistGradientBoostingSurvival",
    "IsolationForest",
    "Objective",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomTreesEmbedding",
    "Round",
    "bootstrap_counts",
    "bootstrap_indices",
    "export_graphviz",
    "export_text",
    "from_lightgbm",
    "from_xgboost",
    "load",
    "outlier_scores",
    "partial_dependence",
    "plot_importances",
    "plot_learning_curve",
    "plot_partial_dependence",
    "plot_tree",
]
