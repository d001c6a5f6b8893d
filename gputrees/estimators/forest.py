"""Random forests and extra trees."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags

from gputrees.builder.sampling import ColumnSampler, RowSampler
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.labels import Target
from gputrees.estimators import answers, out_of_bag, quantiles
from gputrees.estimators.averaging import new_members, store_members
from gputrees.estimators.ensemble import Ensemble, tree_like
from gputrees.estimators.fitting import fitting
from gputrees.estimators.growth import class_factors, combined_weights, draw_count
from gputrees.estimators.parameters import OPTIONS, warn_of_old_criterion, words
from gputrees.estimators.predictor import ask_trees, feature_importances
from gputrees.estimators.tree import (
    DecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    with_multi_label,
)
from gputrees.explain import paths
from gputrees.glossary import documented
from gputrees.loading import loadable


@dataclass(repr=False, eq=False)
class BaseForest(MultiOutputMixin, Ensemble):
    """What the four forests share."""

    n_estimators: int = 100
    _: KW_ONLY
    criterion: str = "gini"
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: int | float | str | None = "sqrt"
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    categorical_features: Any = None
    many_categories: str = "by_target"
    max_bins: int = 256
    random_state: Any = None
    n_jobs: int | None = None
    backend: str | None = "auto"
    memory_limit: float | None = None
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: Any = False
    warm_start: bool = False
    verbose: int = 0

    _tree_kind: ClassVar[type[DecisionTree]]
    _sklearn_family = "RandomForest"
    _options = {  # noqa: RUF012
        "class_weight": (words("balanced_subsample"), *OPTIONS["class_weight"])
    }

    def __post_init__(self) -> None:
        warn_of_old_criterion(self.criterion)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest on a table `X` and a target `y`, which may have several columns.

        With `bootstrap`, weights are the rows' chances of being drawn.
        """
        with fitting(self, X) as start:
            members, engine = new_members(self, start), self._start_members()
            data = engine.read_training(X, y, sample_weight, start)
            rows, balance_samples = self._sampling(data.target)
            recipe = engine.recipe(data, rows, ColumnSampler(len(data.table.schema)))
            model = engine.train(replace(recipe, balance_samples=balance_samples), data, members)
            store_members(self, engine, model, data, rows)
            quantiles.store_targets(self, engine, data, members)
        return self

    def apply(self, X: Any) -> Any:
        """(rows, trees): the number, in each member's `tree_`, of each row's leaf."""
        return ask_trees(self, paths.leaf_nodes, X)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """A sparse (rows, nodes) indicator of the nodes passed, and each tree's first column."""
        return ask_trees(self, paths.decision_paths, X)

    predict = answers.predict
    error_curve = out_of_bag.error_curve
    oob_permutation_importance = out_of_bag.oob_permutation_importance
    estimators_samples_ = property(out_of_bag.estimators_samples)
    feature_importances_ = property(feature_importances)

    @property
    def estimator(self) -> DecisionTree:
        """An unfitted tree of the members' class."""
        return self._tree_kind()

    def _sampling(self, target: Target) -> tuple[RowSampler, bool]:
        """How trees draw their rows, and whether each then balances the classes in its sample."""
        if self.max_samples is not None and not self.bootstrap:
            raise ValueError(
                "`max_sample` cannot be set if `bootstrap=False`. Either switch to "
                "`bootstrap=True` or set `max_samples=None`."
            )
        class_weight = getattr(self, "class_weight", None)
        balance_samples = bool(class_weight == "balanced_subsample" and self.bootstrap)
        class_weight = None if balance_samples else class_weight
        factors = class_factors(class_weight, target, target.sample_weight)
        weights = combined_weights(target, factors)
        n_draws = draw_count(self.max_samples, len(target), weights) if self.bootstrap else None
        return RowSampler(fixed_weights(weights, len(target)), n_draws), balance_samples

    def _template(self) -> DecisionTree:
        return tree_like(self, self._tree_kind)

    def _base(self) -> DecisionTree:
        return self._template()  # so that `backend` and `n_jobs` take effect when they are set


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class RandomForestClassifier(ClassifierMixin, BaseForest):
    """Classification trees on bootstrap samples, with their probabilities averaged."""

    class_weight: Any = None
    chi2_alpha: float | None = None
    voting: str = "soft"

    _tree_kind = DecisionTreeClassifier

    predict_proba = answers.predict_proba
    predict_log_proba = answers.predict_log_proba
    score = answers.score

    def __sklearn_tags__(self) -> Tags:
        return with_multi_label(super().__sklearn_tags__())


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class RandomForestRegressor(RegressorMixin, BaseForest):
    """The mean of regression trees on bootstrap samples."""

    criterion: str = "squared_error"
    max_features: int | float | str | None = 1.0
    keep_targets: bool = False

    _tree_kind = DecisionTreeRegressor

    predict_quantiles = quantiles.predict_quantiles
    predict_interval = quantiles.predict_interval
    calibrate = quantiles.calibrate
    score = answers.score


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTreesClassifier(ClassifierMixin, BaseForest):
    """A forest of classification trees that try one random cut for each feature."""

    bootstrap: bool = False
    class_weight: Any = None
    chi2_alpha: float | None = None
    voting: str = "soft"

    _tree_kind = ExtraTreeClassifier
    _sklearn_family = "ExtraTrees"

    predict_proba = answers.predict_proba
    predict_log_proba = answers.predict_log_proba
    score = answers.score

    def __sklearn_tags__(self) -> Tags:
        return with_multi_label(super().__sklearn_tags__())


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTreesRegressor(RegressorMixin, BaseForest):
    """A forest of regression trees that try one random cut for each feature."""

    criterion: str = "squared_error"
    max_features: int | float | str | None = 1.0
    bootstrap: bool = False
    keep_targets: bool = False

    _tree_kind = ExtraTreeRegressor
    _sklearn_family = "ExtraTrees"

    predict_quantiles = quantiles.predict_quantiles
    predict_interval = quantiles.predict_interval
    calibrate = quantiles.calibrate
    score = answers.score
