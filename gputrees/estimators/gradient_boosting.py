"""Gradient boosting on histograms."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Bunch, Tags

from gputrees.backends.session import UNLIMITED_DEPTH, UNLIMITED_LEAVES, BoosterParams
from gputrees.builder.dataset import VALIDATION, Dataset
from gputrees.checks import check_finite, expect
from gputrees.data.reading import Reader
from gputrees.data.schema import Schema
from gputrees.estimators.base import Estimator
from gputrees.estimators.boosted_answers import (
    GradientBoosted,
    GradientBoostedClassifier,
    GradientBoostedRegressor,
)
from gputrees.estimators.boosting_fit import fit_rounds
from gputrees.estimators.constraints import interaction_sets, monotonic_directions, paired_columns
from gputrees.estimators.fitting import Start
from gputrees.estimators.growth import class_weights
from gputrees.estimators.losses import (
    CLASSIFIER_OPTIONS,
    LEFT_OUT,
    REGRESSOR_OPTIONS,
    can_be_watched,
    classifier_objective,
    is_custom,
    regressor_objective,
)
from gputrees.estimators.monitor import Monitor
from gputrees.estimators.parameters import BOOSTER_OPTIONS, NONE, Option, words
from gputrees.estimators.tree import DecisionTree, DecisionTreeRegressor
from gputrees.glossary import documented
from gputrees.loading import loadable
from gputrees.objectives import Objective

_AUTO_STOPPING_ROWS = 10_000
#: Shared trees need more rounds than the default, and so are often behind. Beyond this many
#: outputs, though, a tree for each would make a default fit over 100,000 trees.
_AUTO_SHARING_OUTPUTS = 1000


@dataclass(repr=False, eq=False)
class HistGradientBoosting(GradientBoosted):
    """What the gradient boosters share."""

    loss: Any = "log_loss"
    _: KW_ONLY
    learning_rate: float = 0.1
    max_iter: int = 100
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    min_hessian_leaf: float = 0.0
    min_split_gain: float = 0.0
    l1_regularization: float = 0.0
    l2_regularization: float = 0.0
    max_features: float = 1.0
    max_features_per_tree: float = 1.0
    subsample: float = 1.0
    max_bins: int = 256
    categorical_features: Any = "from_dtype"
    many_categories: str = "by_target"
    monotonic_cst: Any = None
    interaction_cst: Any = None
    warm_start: bool = False
    early_stopping: str | bool = "auto"
    scoring: Any = "loss"
    validation_fraction: int | float | None = 0.1
    n_iter_no_change: int = 10
    tol: float = 1e-7
    verbose: int = 0
    random_state: Any = None
    n_jobs: int | None = None
    backend: str | None = "auto"
    memory_limit: float | None = None

    #: What the dict of a set in `eval_set` may hold beside `sample_weight`.
    _set_extras: ClassVar[tuple[str, ...]] = ("offset",)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        eval_set: Any = None,
        metrics: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Boost for up to `max_iter` rounds. With early stopping, the model ends at its best one.

        With `X_val` and `y_val`, early stopping scores those rows, and none of `X` is held out.

        Parameters
        ----------
        offset, offset_val : array of shape (rows,) or (rows, outputs), default=None
            Added to each row's score before the link, as the logarithm of an exposure or another
            model's score would be. The model then needs an `offset` to predict.
        eval_set : list of (X, y), or dict of them by name, default=None
            More sets to score in `history_`, which never change the model. A set may have a
            third item, which is a dict of its other arguments, such as `sample_weight`.
        metrics : list of str, or dict of scorers by name, default=None
            What `history_` records: "loss", or the names of scikit-learn's scorers. None stands
            for `scoring`.
        callbacks : list of callables, default=None
            Each is called with a `gputrees.Round` after every round. It may set that round's
            `learning_rate` for the following ones, or return True to end the fit.
        """
        with self._fitting(X) as start:
            self._check_fit(
                start, X_val, y_val, sample_weight_val if offset_val is None else offset_val
            )
            monitor = Monitor(self, start, X, eval_set, metrics, callbacks)
            dataset = self._read_dataset(
                X, y, sample_weight, start, for_booster=True, extras={"offset": offset}
            )
            if X_val is not None:
                monitor.read_set(
                    dataset,
                    VALIDATION,
                    X_val,
                    y_val,
                    sample_weight=sample_weight_val,
                    offset=offset_val,
                )
            self._boost(dataset, start, monitor)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to exactly `path`, for `gputrees.load`. The file has no pickle.

        An earlier file at `path` is replaced only once the new one is whole. A loss of your own is
        left out, since predictions do not need it.
        """
        Estimator.save(self._copy_with(loss=LEFT_OUT) if is_custom(self.loss) else self, path)

    @property
    def n_iter_(self) -> int:
        """How many rounds the model has."""
        return self._fitted_record().n_members // self.n_trees_per_iteration_

    @property
    def n_trees_per_iteration_(self) -> int:
        """One for each score of a row, or one with shared trees. `estimators_` goes by round."""
        return self._fitted_record().n_groups

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """Which columns hold categories, or None if none does."""
        flags = np.array(
            [each.categories is not None for each in self._fitted_record().schema.columns]
        )
        return flags if flags.any() else None

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of `feature_gains_`; all zero if there is no split."""
        self._fitted_record()
        return self.feature_gains_ / (self.feature_gains_.sum() or 1.0)

    @property
    def estimator_(self) -> DecisionTree:
        """An unfitted tree of the kind that `estimators_` holds."""
        self._fitted_record()
        return self._tree_like(DecisionTreeRegressor, monotonic_cst=None)

    def _objective(self, dataset: Dataset) -> Objective:
        raise NotImplementedError

    def _weigh_classes(self, dataset: Dataset) -> None:
        """A classifier multiplies the rows' weights by its `class_weight`."""

    def _check_fit(self, start: Start, X_val: Any, y_val: Any, sample_weight_val: Any) -> None:
        """Refuse parameters and arguments that do not agree."""
        if self.max_iter < start.n_rounds:
            raise ValueError(
                f"max_iter={self.max_iter} must be larger than or equal to "
                f"n_iter_={start.n_rounds} when warm_start==True"
            )
        if self.early_stopping != "auto" and self.early_stopping and not self._can_stop():
            raise ValueError(
                "early_stopping=True has nothing to watch, since this loss gives only gradients. "
                "Pass a scoring, or a gputrees.Objective that has a loss method."
            )
        if X_val is None and y_val is None and sample_weight_val is None:
            return
        if X_val is None or y_val is None:
            absent = "X_val" if X_val is None else "y_val"
            raise ValueError(
                f"Validation needs both X_val and y_val, but {absent} was not provided."
            )
        if not self.early_stopping:
            raise ValueError(
                "X_val and y_val are passed to fit while early_stopping is False. Set it to True "
                "or 'auto', or leave them out."
            )

    def _boost(self, dataset: Dataset, start: Start, monitor: Monitor) -> None:
        """The rest of a fit, once its own rows and those of `X_val` are read."""
        for name, given in monitor.sets.items():
            self._read_set(monitor, dataset, name, **given)
        self._weigh_classes(dataset)
        objective, params = self._objective(dataset), self._params(dataset, start)
        params = params._replace(shared_trees=self._shares_trees(objective, params, start))
        fit_rounds(self, dataset, objective, params, monitor)

    def _read_set(self, monitor: Monitor, dataset: Dataset, name: str, **given: Any) -> None:
        """Read one set of `eval_set`, from its `X`, its `y` and the items of its dict."""
        monitor.read_set(dataset, name, **given)

    def _stops_early(self, dataset: Dataset) -> bool:
        if self.early_stopping != "auto":
            return bool(self.early_stopping)
        has_rows = dataset.validation is not None or dataset.n_rows > _AUTO_STOPPING_ROWS
        return has_rows and self._can_stop()

    def _can_stop(self) -> bool:
        return self.scoring != "loss" or can_be_watched(self.loss)

    def _shares_trees(self, objective: Objective, params: BoosterParams, start: Start) -> bool:
        """Whether a round is one tree for all the outputs."""
        asked = getattr(self, "shared_trees", False)
        if asked == "auto" and start.model is not None:
            return bool(start.model.shared_trees)
        if asked == "auto":
            return objective.n_outputs > _AUTO_SHARING_OUTPUTS and not params.monotonic.any()
        shares = bool(asked) and objective.n_outputs > 1
        if shares and params.monotonic.any():
            raise ValueError("Shared trees cannot keep to monotonic_cst. Set shared_trees=False.")
        if start.model is not None and start.model.shared_trees != shares:
            raise ValueError("With warm_start, shared_trees must stay as it was in the first fit.")
        return shares

    def _params(self, dataset: Dataset, start: Start) -> BoosterParams:
        max_depth = int(min(self.max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH))
        max_leaves = int(self.max_leaf_nodes or UNLIMITED_LEAVES)
        holds_out = self._stops_early(dataset) and dataset.validation is None
        return BoosterParams(
            seed=start.training.seed,
            n_rounds=int(self.max_iter),
            held_out=(self.validation_fraction or 0) if holds_out else 0,
            max_bins=int(self.max_bins),
            many_categories=self.many_categories,
            learning_rate=float(self.learning_rate),
            subsample=float(self.subsample),
            max_leaves=max_leaves if max_leaves < 2 ** min(max_depth, 30) else UNLIMITED_LEAVES,
            max_depth=max_depth,
            min_leaf_rows=int(min(self.min_samples_leaf, dataset.n_rows)),
            min_leaf_hessian=float(self.min_hessian_leaf),
            min_gain=float(self.min_split_gain),
            l1=float(self.l1_regularization),
            l2=float(self.l2_regularization),
            tree_feature_share=float(self.max_features_per_tree),
            feature_share=float(self.max_features),
            monotonic=monotonic_directions(self.monotonic_cst, dataset),
            interactions=interaction_sets(self.interaction_cst, dataset.schema),
            paired_columns=paired_columns(self.interaction_cst, dataset.schema),
        )

    def _stopping_rule(self) -> tuple[int, float]:
        return int(self.n_iter_no_change), float(self.tol)

    def _metric_name(self, name: str | None) -> str:
        """The metric that a name in `scoring` or `metrics` stands for. None is that of `score`."""
        if name is None or (name == "loss" and not can_be_watched(self.loss)):
            return "accuracy" if is_classifier(self) else "r2"
        return name

    def _check_loaded(self) -> None:
        super()._check_loaded()
        expect(self._model.combination == "sum", "combination does not suit the estimator")
        check_finite(self.feature_gains_, "feature_gains_", (self.n_features_in_,), least=0.0)


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class HistGradientBoostingClassifier(GradientBoostedClassifier, HistGradientBoosting):
    """Gradient boosting for classes: each round adds small trees that lower the log loss."""

    class_weight: Any = None
    shared_trees: str | bool = "auto"

    _options = {  # noqa: RUF012
        **BOOSTER_OPTIONS,
        **CLASSIFIER_OPTIONS,
        "class_weight": (Option("a dict", lambda x: isinstance(x, dict)), words("balanced"), NONE),
    }

    def _objective(self, dataset: Dataset) -> Objective:
        return classifier_objective(self.loss, dataset)

    def _reader(self, schema: Schema | None = None) -> Reader:
        return replace(super()._reader(schema), takes_many_outputs=True, takes_labels=True)

    def _weigh_classes(self, dataset: Dataset) -> None:
        if self.class_weight is not None and dataset.n_outputs > 1:
            raise ValueError("class_weight needs a y of one column. Weigh rows by sample_weight.")
        if self.class_weight is not None:
            factors = class_weights(self.class_weight, dataset.classes[0], dataset.class_sizes())
            for rows in (dataset, *dataset.watched.values()):
                rows.weigh_classes(factors)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True  # but its outputs cannot have more classes
        return tags


@documented
@loadable
@dataclass(repr=False, eq=False)
class HistGradientBoostingRegressor(GradientBoostedRegressor, HistGradientBoosting):
    """Gradient boosting for values: each round adds a small tree that lowers the loss."""

    loss: Any = "squared_error"
    _: KW_ONLY
    quantile: Any = None
    delta: float | None = None
    power: float = 1.5
    shared_trees: str | bool = "auto"

    _options = {**BOOSTER_OPTIONS, **REGRESSOR_OPTIONS}  # noqa: RUF012

    def _objective(self, dataset: Dataset) -> Objective:
        return regressor_objective(vars(self), dataset)

    def _check_fit(self, start: Start, *validation: Any) -> None:
        super()._check_fit(start, *validation)
        if start.model is not None and self._has_quantiles(start.model):
            start.model = replace(start.model, link="sorted")

    def _has_quantiles(self, model: Any) -> bool:
        """Whether the outputs are several quantiles. Those from XGBoost are not yet sorted."""
        is_converted = model.backend == "xgboost" and self.loss == "quantile"
        return model.link == "sorted" or (is_converted and np.size(self.quantile) > 1)

    def _metric_name(self, name: str | None) -> str:
        has_no_r2 = self.loss == "quantile" and np.ndim(self.quantile) > 0
        return super()._metric_name("loss" if name is None and has_no_r2 else name)

    def _error_curve(self, X: Any, y: Any, out_of_bag: bool | None, offset: Any = None) -> Bunch:
        if self._has_quantiles(self._fitted_record()):
            raise ValueError(
                "Several quantiles have no one squared error. Use staged_score, or fit with "
                "eval_set and read history_."
            )
        return super()._error_curve(X, y, out_of_bag, offset)

    def _score(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        if not self._has_quantiles(self._fitted_record()):
            return super()._score(y, predicted, sample_weight)
        y, predicted, weights = map(self._gathered, (y, predicted, sample_weight))
        shares = [
            d2_pinball_score(y, own, sample_weight=weights, alpha=quantile)
            for quantile, own in zip(self.quantile, predicted.T, strict=True)
        ]
        return float(np.mean(shares))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
