"""Random forests and extra trees."""

from dataclasses import dataclass

from gputrees.estimators import tree
from gputrees.estimators.forest_base import ForestClassifier
from gputrees.estimators.forest_regressor import ForestRegressor
from gputrees.glossary import documented
from gputrees.loading import loadable


@documented
@loadable
class RandomForestClassifier(ForestClassifier):
    """Classification trees on bootstrap samples, with their probabilities averaged."""

    _tree_kind = tree.DecisionTreeClassifier


@documented
@loadable
class RandomForestRegressor(ForestRegressor):
    """The mean of regression trees on bootstrap samples."""

    _tree_kind = tree.DecisionTreeRegressor


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTreesClassifier(ForestClassifier):
    """A forest of classification trees that try one random cut for each feature."""

    bootstrap: bool = False

    _tree_kind = tree.ExtraTreeClassifier
    _sklearn_family = "ExtraTrees"


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTreesRegressor(ForestRegressor):
    """A forest of regression trees that try one random cut for each feature."""

    bootstrap: bool = False

    _tree_kind = tree.ExtraTreeRegressor
    _sklearn_family = "ExtraTrees"
