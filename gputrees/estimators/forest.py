"""Random forests and extra trees."""

import warnings
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, is_classifier
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags

from gputrees.arrays import in_kind
from gputrees.builder.sampling import RowSampler
from gputrees.builder.trainer import Recipe
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.table import Table
from gputrees.estimators.averaging import AveragingEnsemble
from gputrees.estimators.base import Target
from gputrees.estimators.growth import TreeParameters, class_factors, combined_weights, draw_count
from gputrees.estimators.outputs import Classifier, Regressor
from gputrees.estimators.parameters import OPTIONS, words
from gputrees.estimators.quantiles import QuantileForest
from gputrees.estimators.structure import TreeStructure
from gputrees.estimators.tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor


@dataclass(repr=False, eq=False)
class BaseForest(TreeParameters, MultiOutputMixin, TreeStructure, AveragingEnsemble):
    """What the four forests share."""

    n_estimators: int = 100
    _: KW_ONLY
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: Any = False
    warm_start: bool = False
    verbose: int = 0

    _sklearn_family = "RandomForest"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest on a table `X` and a target `y`, which may have several columns.

        With `bootstrap`, weights are the rows' chances of being drawn.
        """
        with self._fitting(resume=self._is_resuming()):
            self.estimator_ = self._tree_template()
            self._fit_trees(X, y, sample_weight, self._new_members())
        return self

    def apply(self, X: Any) -> Any:
        """(rows, trees): the number, in each member's `tree_`, of each row's leaf."""
        return in_kind(self._leaf_nodes(X), X)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """A sparse (rows, nodes) indicator of the nodes passed, and each tree's first column."""
        return self._paths(X)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.max_samples is not None and not self.bootstrap:
            raise ValueError("max_samples cannot be set if bootstrap=False.")

    def _tree_template(self) -> DecisionTree:
        """An unfitted tree that grows as the members do. The forest applies the class weights."""
        kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        names = {field.name for field in fields(kind)} - {
            "splitter",
            "class_weight",
            "random_state",
        }
        splitter = "random" if self._has_random_cuts() else "best"
        return kind(splitter=splitter, **{name: getattr(self, name) for name in names})

    def _shaped_target(self, y: np.ndarray) -> np.ndarray:
        if y.shape[1:] == (1,):
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected. Please change the "
                "shape of y to (n_samples,), for example using ravel().",
                DataConversionWarning,
                stacklevel=5,
            )
        return y

    def _recipe_for(self, table: Table, target: Target) -> Recipe:
        class_weight = getattr(self, "class_weight", None)
        balance_samples = class_weight == "balanced_subsample" and self.bootstrap
        factors = (
            None if balance_samples else class_factors(class_weight, target, target.sample_weight)
        )
        weights = combined_weights(target, factors)
        n_draws = draw_count(self.max_samples, len(table), weights) if self.bootstrap else None
        rows = RowSampler(fixed_weights(weights, len(table)), n_draws)
        recipe = self._recipe(self._seed, table.schema, target, rows)
        return replace(recipe, balance_samples=bool(balance_samples))


@dataclass(kw_only=True, repr=False, eq=False)
class ForestClassifier(BaseForest, Classifier):
    """What the two classification forests share."""

    max_features: int | float | str | None = "sqrt"
    class_weight: Any = None
    chi2_alpha: float | None = None
    voting: str = "soft"

    _options = Classifier._options | {
        "class_weight": (words("balanced_subsample"), *OPTIONS["class_weight"])
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class ForestRegressor(BaseForest, QuantileForest, Regressor):
    """What the two regression forests share."""

    criterion: str = "squared_error"
    max_features: int | float | str | None = 1.0
    keep_targets: bool = False


class RandomForestClassifier(ForestClassifier):
    """Classification trees on bootstrap samples, with scikit-learn's parameters.

    It takes `chi2_alpha`, `categorical_features`, `max_bins`, `backend`, `n_jobs` and
    `memory_limit` as `DecisionTreeClassifier` does, and one more.

    Parameters
    ----------
    voting : {"soft", "hard"}, default="soft"
        Average the trees' probabilities, or count their votes. With "hard", `predict_proba`
        gives each class's share of the votes.
    """


class RandomForestRegressor(ForestRegressor):
    """Regression trees on bootstrap samples, with scikit-learn's parameters.

    It takes `categorical_features`, `max_bins`, `backend`, `n_jobs` and `memory_limit` as
    `DecisionTreeClassifier` does, and one more.

    Parameters
    ----------
    keep_targets : bool, default=False
        Record the training targets in each leaf, for `predict_quantiles`. That takes four bytes
        a row a tree.
    """


@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTreesClassifier(ForestClassifier):
    """A forest that tries one random cut a feature, with `RandomForestClassifier`'s parameters."""

    bootstrap: bool = False

    _sklearn_family = "ExtraTrees"

    def _has_random_cuts(self) -> bool:
        return True


@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTreesRegressor(ForestRegressor):
    """A forest that tries one random cut a feature, with `RandomForestRegressor`'s parameters."""

    bootstrap: bool = False

    _sklearn_family = "ExtraTrees"

    def _has_random_cuts(self) -> bool:
        return True
