"""Single decision trees."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, clone
from sklearn.utils import Bunch, metadata_routing

from gputrees.arithmetic.criteria import CRITERIA, SYNONYMS
from gputrees.backends.protocol import TreeParams
from gputrees.backends.session import UNLIMITED_DEPTH, UNLIMITED_LEAVES
from gputrees.builder.class_weights import class_factors, combined_weights
from gputrees.builder.dataset import Dataset
from gputrees.builder.forest.pruning import ROUNDING_SLACK, Pruning, weakest_links
from gputrees.builder.forest.train import fixed_targets, train_forest
from gputrees.builder.forest.trainer import ForestConfig
from gputrees.builder.sampling import ColumnSampler, RowSampler, feature_count
from gputrees.checks import expect
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.table import MAX_ROWS
from gputrees.data.targets import DrawLimits, Targets
from gputrees.estimators.constraints import monotonic_directions
from gputrees.estimators.parameters import warn_of_old_criterion
from gputrees.estimators.predictor import Predictor
from gputrees.estimators.supervised import Classifier, Regressor
from gputrees.explain import paths
from gputrees.glossary import documented
from gputrees.loading import loadable
from gputrees.model.nodes import Nodes
from gputrees.model.task import Task
from gputrees.model.tree import Tree

_NOT_METADATA = {"check_input": metadata_routing.UNUSED}


@dataclass(kw_only=True, repr=False, eq=False)
class TreeParameters(MultiOutputMixin):
    """The parameters that single trees and forests have in common."""

    criterion: str = "gini"
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: int | float | str | None = None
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

    def __post_init__(self) -> None:
        warn_of_old_criterion(self.criterion)


@dataclass(kw_only=True, repr=False, eq=False)
class DecisionTree(TreeParameters, Predictor):
    """What the single trees share. `check_input` is accepted as in scikit-learn, and ignored."""

    splitter: str = "best"

    _sklearn_family = "DecisionTree"
    __metadata_request__fit = __metadata_request__predict = _NOT_METADATA

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grow the tree on a table `X` and a target `y`, which may have several columns."""
        with self._fitting(X) as start:
            dataset = self._read_ordered(X, y, sample_weight, start)
            config = self._forest_config(dataset, start.training.seed, self._sampler(dataset))
            config = replace(config, row_factors=None)  # the class weights are among the rows' own
            self._store(train_forest(dataset, config), start.training)
            self.max_features_ = config.params.max_features
        return self

    def predict(self, X: Any, check_input: bool = True) -> Any:
        """The class, or the value, of each row's leaf."""
        return self._predict(X, "predict")

    def apply(self, X: Any, check_input: bool = True) -> Any:
        """The number in `tree_` of each row's leaf."""
        return self._ask(lambda *arguments: paths.leaf_nodes(*arguments)[:, 0], X)

    def decision_path(self, X: Any, check_input: bool = True) -> sparse.csr_matrix:
        """A sparse (rows, nodes) indicator of the nodes that each row passes through."""
        return self._ask(paths.decision_paths, X)[0]

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the fall in impurity on the training rows."""
        return self._importances()

    @property
    def tree_(self) -> Tree:
        """The tree as scikit-learn's per-node arrays."""
        trees = self._fitted_model().trees
        return trees.cached("tree", lambda: Tree(Nodes(trees.forest, trees.task)))

    def get_depth(self) -> int:
        """The greatest number of splits between the root and a leaf."""
        trees = self._fitted_model().trees
        return len(Nodes(trees.forest, trees.task).levels)

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return int(self._fitted_model().trees.grown.leaf_offsets[-1])

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which pruning removes a subtree, and the `impurities` it leaves."""
        whole = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)._fitted_model().trees
        alphas, impurities = weakest_links(Nodes(whole.forest, whole.task))
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def _sampler(self, dataset: Dataset) -> RowSampler:
        factors = class_factors(getattr(self, "class_weight", None), dataset.target)
        return RowSampler(fixed_weights(combined_weights(dataset.target, factors), dataset.n_rows))

    def _forest_config(
        self,
        dataset: Dataset,
        seed: int,
        rows: RowSampler,
        columns: ColumnSampler | None = None,
        limits: DrawLimits | None = None,
    ) -> ForestConfig:
        """Trees with these parameters. `limits` is for samples that `rows` does not draw."""
        columns = columns or ColumnSampler(len(dataset.schema))
        criterion = SYNONYMS.get(self.criterion, self.criterion)
        targets = fixed_targets(dataset.target, criterion, rows, limits)
        monotonic = monotonic_directions(self.monotonic_cst, dataset)
        task = Task(targets.n_classes, targets.n_outputs, criterion, monotonic)
        params = self._tree_params(task, targets, rows.n_rows, columns.size)
        pruning = Pruning(getattr(self, "chi2_alpha", None), self.ccp_alpha)
        factors = class_factors(getattr(self, "class_weight", None), dataset.target)
        return ForestConfig(
            seed, task, targets, params, pruning, rows, columns, int(self.max_bins), factors
        )

    def _tree_params(self, task: Task, targets: Targets, n_rows: int, n_columns: int) -> TreeParams:
        """Where and how far trees with these parameters may split."""
        criterion = CRITERIA[task.criterion]
        min_leaf_rows = _row_count(self.min_samples_leaf, n_rows)
        min_split_rows = max(_row_count(self.min_samples_split, n_rows), 2 * min_leaf_rows)
        min_gain = float(self.min_impurity_decrease) * targets.n_outputs / targets.unit
        min_gain *= criterion.impurity_unit / targets.unit ** (criterion.degree - 1)
        return TreeParams(
            criterion=criterion,
            max_features=feature_count(self.max_features, n_columns),
            max_depth=int(min(self.max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH)),
            min_split_rows=min(min_split_rows, n_rows + 1, MAX_ROWS),
            min_leaf_rows=min(min_leaf_rows, n_rows),
            min_leaf_weight=float(self.min_weight_fraction_leaf),
            min_gain=float(min_gain * (1 - ROUNDING_SLACK)),
            random_cuts=self.splitter == "random",
            monotonic=task.monotonic,
            max_leaves=int(min(self.max_leaf_nodes or UNLIMITED_LEAVES, UNLIMITED_LEAVES)),
        )

    def _check_loaded(self) -> None:
        super()._check_loaded()
        expect(self._model.n_members == 1, "a single tree holds several")


def _row_count(wanted: Any, n_rows: int) -> int:
    return int(wanted) if isinstance(wanted, Integral) else math.ceil(wanted * n_rows)


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class DecisionTreeClassifier(DecisionTree, Classifier):
    """A classification tree. It takes text, categories, dates and missing values as they are."""

    class_weight: Any = None
    chi2_alpha: float | None = None

    __metadata_request__predict_proba = _NOT_METADATA

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        """The share of each class in each row's leaf."""
        return self._predict(X, "predict_proba")


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class DecisionTreeRegressor(DecisionTree, Regressor):
    """A regression tree. It takes text, categories, dates and missing values as they are."""

    criterion: str = "squared_error"


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTreeClassifier(DecisionTreeClassifier):
    """A classification tree that tries one random cut for each feature."""

    splitter: str = "random"
    max_features: int | float | str | None = "sqrt"

    _sklearn_family = "ExtraTree"


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class ExtraTreeRegressor(DecisionTreeRegressor):
    """A regression tree that tries one random cut for each feature."""

    splitter: str = "random"
    max_features: int | float | str | None = 1.0

    _sklearn_family = "ExtraTree"
