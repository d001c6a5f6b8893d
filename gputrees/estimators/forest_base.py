"""What random forests and extra trees share."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags

from gputrees.builder.sampling import RowSampler
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.labels import Target
from gputrees.estimators.averaging import Averaging
from gputrees.estimators.ensemble import tree_like
from gputrees.estimators.fitting import fitting
from gputrees.estimators.growth import class_factors, combined_weights, draw_count
from gputrees.estimators.parameters import OPTIONS, warn_of_old_criterion, words
from gputrees.estimators.supervised import Classifier
from gputrees.estimators.tree import (
    DecisionTree,
    with_multi_label,
)
from gputrees.explain import paths


@dataclass(repr=False, eq=False)
class BaseForest(MultiOutputMixin, Averaging):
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
            self._choose_estimator()
            dataset = self._read_ordered(X, y, sample_weight, start)
            rows, balance_samples = self._sampling(dataset.target)
            model = self._train(dataset, start, rows, balance_samples=balance_samples)
            self._store(model, dataset, start, rows)
        return self

    def apply(self, X: Any) -> Any:
        """(rows, trees): the number, in each member's `tree_`, of each row's leaf."""
        return self._ask(paths.leaf_nodes, X)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """A sparse (rows, nodes) indicator of the nodes passed, and each tree's first column."""
        return self._ask(paths.decision_paths, X)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the fall in impurity on the training rows."""
        return self._importances()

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


@dataclass(kw_only=True, repr=False, eq=False)
class ForestClassifier(Classifier, BaseForest):
    """What the two forests of classes share."""

    class_weight: Any = None
    chi2_alpha: float | None = None
    voting: str = "soft"

    def __sklearn_tags__(self) -> Tags:
        return with_multi_label(super().__sklearn_tags__())
