"""Random forests and extra trees."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from gputrees.arrays import to_host
from gputrees.backends import device_of
from gputrees.backends.protocol import Backend
from gputrees.builder.class_weights import class_factors, combined_weights
from gputrees.builder.dataset import Dataset
from gputrees.builder.sampling import RowSampler, draw_count
from gputrees.builder.training import KeptTargets
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.labels import Target
from gputrees.data.table import Table
from gputrees.estimators import tree
from gputrees.estimators.averaging import Averaging
from gputrees.estimators.fitting import Start
from gputrees.estimators.independent import Independent
from gputrees.estimators.parameters import OPTIONS, check_parameters, real, words
from gputrees.estimators.supervised import Classifier, Regressor
from gputrees.estimators.tree import DecisionTree, TreeParameters
from gputrees.explain import paths
from gputrees.explain.intervals import held_out_errors, intervals, out_of_bag_errors
from gputrees.explain.out_of_bag import warn_of_unscored
from gputrees.explain.quantiles import keep_targets, leaf_quantiles
from gputrees.explain.truth import GroundTruth
from gputrees.glossary import documented
from gputrees.loading import loadable
from gputrees.model.record import Model
from gputrees.model.trees import Trees


class TreeEnsemble(Independent):
    """Independent members that are always our trees, and take the ensemble's own parameters."""

    _tree_kind: ClassVar[type[DecisionTree]]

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


@dataclass(repr=False, eq=False)
class BaseForest(TreeParameters, TreeEnsemble, Averaging):
    """What the four forests share."""

    n_estimators: int = 100
    _: KW_ONLY
    max_features: int | float | str | None = "sqrt"
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: Any = False
    warm_start: bool = False
    verbose: int = 0

    _sklearn_family = "RandomForest"
    _options = {  # noqa: RUF012
        "class_weight": (words("balanced_subsample"), *OPTIONS["class_weight"])
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest on a table `X` and a target `y`, which may have several columns.

        With `bootstrap`, weights are the rows' chances of being drawn.
        """
        with self._fitting(X) as start:
            self._choose_estimator()
            dataset = self._read_ordered(X, y, sample_weight, start)
            rows, balance_samples = self._sampling(dataset.target)
            model = self._train(dataset, start, rows, balance_samples=balance_samples)
            self._store_members(model, dataset, start, rows)
        return self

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
        return self._tree_like(self._tree_kind)


@dataclass(kw_only=True, repr=False, eq=False)
class ForestClassifier(Classifier, BaseForest):
    """What the two forests of classes share."""

    class_weight: Any = None
    chi2_alpha: float | None = None
    voting: str = "soft"


@dataclass(kw_only=True, repr=False, eq=False)
class ForestRegressor(Regressor, BaseForest):
    """A forest that can keep the targets in each of its leaves."""

    criterion: str = "squared_error"
    max_features: int | float | str | None = 1.0
    keep_targets: bool = False

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Any:
        """Quantiles of the training targets that share leaves with each row.

        The forest must have been fitted with `keep_targets=True`. Each answer is one of those
        targets. With small leaves, two quantiles cover less than they should: use
        `predict_interval`.

        Returns
        -------
        Array of shape (rows, quantiles), or (rows, outputs, quantiles) for several outputs. If
        `quantiles` is one number, the last axis is left out.
        """
        kept, levels = self._kept_targets("predict_quantiles"), np.asarray(quantiles)
        is_numeric = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size > 0
        if not (is_numeric and ((levels >= 0) & (levels <= 1)).all()):
            raise ValueError(f"quantiles must be one or more numbers in [0, 1], not {quantiles!r}.")
        return self._ask(leaf_quantiles, X, kept, levels.astype(np.float64))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """For each row, an interval that holds its target with a chance of `coverage`.

        The forest must have been fitted with `keep_targets=True`. The intervals are calibrated on
        its out-of-bag rows or, after `calibrate`, on the rows that were given to that.

        Returns
        -------
        Array of shape (rows, 2), or (rows, outputs, 2) for several outputs: each interval's ends.
        """
        kept = self._kept_targets("predict_interval")
        model, training = self._fitted_model(), self._training
        check_parameters(
            {"coverage": coverage}, {"coverage": (real("(0, 1)"),)}, "predict_interval"
        )
        errors = training.calibration
        if errors is None:
            with device_of(None):
                errors = model.trees.cached(
                    "errors", partial(out_of_bag_errors, model, training, kept)
                )
            if not len(errors):
                raise ValueError(
                    "predict_interval has no out-of-bag rows to calibrate on. Call calibrate(X, y) "
                    "with rows that fit did not see, or fit with bootstrap=True."
                )
            warn_of_unscored(
                training, training.rows.weights.n_counted - len(errors), "predict_interval"
            )
        return self._ask(intervals, X, kept, errors, float(coverage))

    def calibrate(self, X: Any, y: Any) -> Any:
        """Calibrate `predict_interval` on rows that `fit` did not see, and return the forest.

        It changes no tree, and lasts until the next `fit`. A few hundred rows are enough.
        """
        kept = self._kept_targets("calibrate")
        X, y = self._opened(X, y)

        def errors(backend: Backend, model: Model, table: Table) -> np.ndarray:
            values = GroundTruth.of(model, y, len(table), "calibrate").encoded
            return held_out_errors(backend, model, table, kept, values)

        self._training = replace(self._training, calibration=to_host(self._ask(errors, X)))
        return self

    def _store_members(self, model: Any, dataset: Dataset, start: Start, rows: RowSampler) -> None:
        """Earlier trees hold on to their own targets or, if they kept none, take these."""
        super()._store_members(model, dataset, start, rows)
        kept = start.training.kept if self.keep_targets else None
        first = 0 if kept is None else start.n_rounds
        if self.keep_targets and first < model.n_members:
            trees, target = Trees(model.trees.grown[first:], model.trees.task), dataset.target
            weights = to_host(fixed_weights(target.sample_weight, len(target)).multiples)
            leaves, first_leaves = dataset.leaves(trees), trees.grown.leaf_offsets
            kept = keep_targets(kept, leaves, first_leaves, to_host(target.encoded), weights)
            if not kept["leaf_sizes"].all():
                raise ValueError(
                    "keep_targets was off when the earlier trees were fitted, to other rows. "
                    "Fit again without warm_start."
                )
        self._training = replace(self._training, kept=kept)

    def _kept_targets(self, method: str) -> KeptTargets:
        self._check_fitted()
        if self._training.kept is None:
            raise ValueError(f"{method} needs a forest fitted with keep_targets=True.")
        return self._training.kept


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
