"""Single decision trees."""

from dataclasses import dataclass
from typing import Any, Self

from scipy import sparse
from sklearn.base import MultiOutputMixin, clone
from sklearn.utils import Bunch, Tags, metadata_routing

from gputrees.arrays import in_kind
from gputrees.builder.pruning import weakest_links
from gputrees.builder.sampling import RowSampler
from gputrees.builder.trainer import Trainer
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.schema import Schema
from gputrees.estimators.base import Estimator
from gputrees.estimators.growth import (
    TreeParameters,
    class_factors,
    combined_weights,
    feature_count,
)
from gputrees.estimators.outputs import Classifier, Regressor
from gputrees.estimators.structure import TreeStructure
from gputrees.model.nodes import Nodes
from gputrees.model.tree import Tree
from gputrees.model.trees import Trees

_NOT_METADATA = {"check_input": metadata_routing.UNUSED}


@dataclass(kw_only=True, repr=False, eq=False)
class DecisionTree(TreeParameters, MultiOutputMixin, TreeStructure):
    """What the two trees share. `check_input` is accepted as in scikit-learn, and ignored."""

    splitter: str = "best"

    _sklearn_family = "DecisionTree"
    __metadata_request__fit = __metadata_request__predict = _NOT_METADATA

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grow the tree on a table `X` and a target `y`, which may have several columns."""
        with self._fitting():
            backend = self._select_backend()
            table = self._learn_table(X, backend)
            target = self._learn_target(y, sample_weight, len(table))
            weights = combined_weights(
                target, class_factors(getattr(self, "class_weight", None), target)
            )
            rows = RowSampler(fixed_weights(weights, len(table)))
            recipe = self._recipe(self._seed, table.schema, target, rows)
            trainer = Trainer.from_table(backend, recipe, table, self.memory_limit)
            self._model = Trees(trainer.grow(range(1)), recipe.task)
            self.max_features_, self.backend_ = recipe.rules.max_features, backend.name
        return self

    def predict(self, X: Any, check_input: bool = True) -> Any:
        """The class, or the value, of each row's leaf."""
        return super().predict(X)

    def apply(self, X: Any, check_input: bool = True) -> Any:
        """The number in `tree_` of each row's leaf."""
        return in_kind(self._leaf_nodes(X)[:, 0], X)

    def decision_path(self, X: Any, check_input: bool = True) -> sparse.csr_matrix:
        """A sparse (rows, nodes) indicator of the nodes that each row passes through."""
        return self._paths(X)[0]

    @property
    def tree_(self) -> Tree:
        """The tree as scikit-learn's per-node arrays."""
        return self._fitted_model().cached("tree", lambda: Tree(self._nodes()))

    def get_depth(self) -> int:
        """The greatest number of splits between the root and a leaf."""
        return len(self._nodes().levels)

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return int(self._fitted_model().grown.leaf_offsets[-1])

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which pruning removes a subtree, and the `impurities` it leaves."""
        whole = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = weakest_links(whole._nodes())
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def _adopt(self, model: Trees, schema: Schema, ensemble: Estimator) -> None:
        """Become one fitted member of an ensemble."""
        self._model, self._seed, self.backend_ = model, ensemble._seed, ensemble.backend_
        self._set_schema(schema)
        self._set_outputs(ensemble._classes_by_output(), ensemble.n_outputs_)
        self.max_features_ = feature_count(self.max_features, len(schema))

    def _nodes(self) -> Nodes:
        model = self._fitted_model()
        return Nodes(model.forest, model.task)

    def _has_random_cuts(self) -> bool:
        return self.splitter == "random"


@dataclass(kw_only=True, repr=False, eq=False)
class DecisionTreeClassifier(DecisionTree, Classifier):
    """A classification tree, with scikit-learn's parameters and these beside them.

    Parameters
    ----------
    chi2_alpha : float or None, default=None
        Remove, from the bottom up, each split whose χ² test has a larger p-value.
    categorical_features : list of names or indices, or a mask, default=None
        Numeric columns to read as categories. Text and categorical columns always are.
    max_bins : int, default=256
        Bins a column, one of them for missing values. A column with fewer values is cut exactly.
    backend : {"auto", "cuda", "numba", "numpy"}, default="auto"
        Where to fit and predict. Every backend gives the same model.
    n_jobs : int or None, default=None
        Threads of the `numba` backend; None means all cores.
    memory_limit : number of bytes or None, default=None
        A bound on working memory; None means most of what is free. It never changes the model.
    """

    class_weight: Any = None
    chi2_alpha: float | None = None

    __metadata_request__predict_proba = _NOT_METADATA

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        """The share of each class in each row's leaf."""
        return super().predict_proba(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class DecisionTreeRegressor(DecisionTree, Regressor):
    """A regression tree, with scikit-learn's parameters.

    `criterion` is "squared_error" or "poisson". `categorical_features`, `max_bins`, `backend`,
    `n_jobs` and `memory_limit` are as in `DecisionTreeClassifier`.
    """

    criterion: str = "squared_error"
