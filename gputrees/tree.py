"""Our trees under the names that `sklearn.tree` uses, so that one changed import is enough."""

from gputrees.estimators.tree import DecisionTree as BaseDecisionTree
from gputrees.estimators.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from gputrees.explain.plots import plot_tree
from gputrees.explain.text import export_graphviz, export_text

__all__ = [
    "BaseDecisionTree",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "export_graphviz",
    "export_text",
    "plot_tree",
]
