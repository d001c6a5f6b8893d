"""Gradient boosting on histograms."""

import os
import warnings
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Bunch, Tags

from gputrees.backends.session import UNLIMITED_DEPTH, UNLIMITED_LEAVES, BoosterParams
from gputrees.builder.boosting.booster import Booster
from gputrees.builder.boosting.callbacks import (
    Callback,
    EarlyStopping,
    History,
    ProgressBar,
    StoppingRule,
    UserCallbacks,
)
from gputrees.builder.boosting.cross_validation import CrossValidation
from gputrees.builder.boosting.evaluation import LOSS, TRAIN
from gputrees.builder.boosting.train import train
from gputrees.builder.class_weights import weigh_classes
from gputrees.builder.dataset import VALIDATION, Dataset
from gputrees.builder.training import Training
from gputrees.callers import caller_level
from gputrees.checks import check_finite, expect
from gputrees.data.examples import HELD_OUT
from gputrees.data.reading import Reader, Rows
from gputrees.data.schema import Schema
from gputrees.estimators.base import Estimator
from gputrees.estimators.boosted_prediction import (
    GradientBoosted,
    GradientBoostedClassifier,
    GradientBoostedRegressor,
)
from gputrees.estimators.constraints import interaction_sets, monotonic_directions, paired_columns
from gputrees.estimators.fitting import Start
from gputrees.estimators.losses import (
    CLASSIFIER_OPTIONS,
    LEFT_OUT,
    REGRESSOR_OPTIONS,
    can_be_evaluated,
    classifier_objective,
    is_custom,
    regressor_objective,
    warn_of_unused,
)
from gputrees.estimators.monitor import (
    Monitor,
    ScorerFunction,
    checked_callbacks,
    history_by_set,
    named_metrics,
    named_sets,
    read_set,
)
from gputrees.estimators.parameters import BOOSTER_OPTIONS
from gputrees.estimators.tree import DecisionTree, DecisionTreeRegressor
from gputrees.glossary import documented
from gputrees.loading import loadable
from gputrees.model.record import Model
from gputrees.objectives.base import Objective
from gputrees.objectives.regression import arguments_of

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
        rows = Rows(X, y, sample_weight, {"offset": offset})
        validation = Rows(X_val, y_val, sample_weight_val, {"offset": offset_val})
        return self._fit(rows, validation, eval_set, metrics, callbacks)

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

    def _fit(
        self, rows: Rows, validation: Rows, eval_set: Any, metrics: Any, functions: Any
    ) -> Self:
        """Turn the parameters and arguments into those of `train`, and keep what it returns."""
        with self._fitting(rows.X) as start:
            self._check_fit(start, validation)
            sets = {TRAIN: rows} if validation.X is None else {TRAIN: rows, VALIDATION: validation}
            sets |= named_sets(eval_set, rows.extras)
            monitor = self._monitor(start, sets, metrics, functions)

            dataset = self._read_sets(sets, start)
            objective = self._objective(dataset)
            params = self._params(dataset, objective, start)
            callbacks = self._callbacks(monitor, dataset, params, start)
            booster = train(dataset, objective, params, callbacks, start.tree_model)

            training = replace(start.training, digest=_held_out_digest(booster, start))
            self._store_rounds(booster, training, monitor.rule.name)
        return self

    def _check_fit(self, start: Start, validation: Rows) -> None:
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
        X_val, y_val, weights, extras = validation
        if all(each is None for each in (X_val, y_val, weights, *extras.values())):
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

    def _monitor(
        self, start: Start, sets: dict[str, Rows], metrics: Any, functions: Any
    ) -> Monitor:
        of_function = partial(ScorerFunction, self, start.training, sets)
        named = partial(named_metrics, full_name=self._metric_name, of_function=of_function)
        scoring = {"score": self.scoring} if callable(self.scoring) else [self.scoring]
        ((name, metric),) = named(scoring).items()
        return Monitor(
            rule=StoppingRule(name, metric, int(self.n_iter_no_change), float(self.tol)),
            metrics=named([] if metrics is None else metrics),
            for_bar=named([LOSS] if self.verbose else []),
            functions=checked_callbacks(functions),
        )

    def _read_sets(self, sets: dict[str, Rows], start: Start) -> Dataset:
        """The training rows, with the others as their `eval_sets`."""
        others = {name: self._with_plain_y(rows, name) for name, rows in sets.items()}
        dataset = self._read_dataset(others.pop(TRAIN), start, for_booster=True)
        for name, rows in others.items():
            read_set(dataset, name, rows, self._reader(dataset.schema))
        weigh_classes(dataset, getattr(self, "class_weight", None))
        return dataset

    def _with_plain_y(self, rows: Rows, name: str) -> Rows:
        """The set of this name. Where `y` can also hold an extra, the two are parted."""
        return rows

    def _objective(self, dataset: Dataset) -> Objective:
        raise NotImplementedError

    def _callbacks(
        self, monitor: Monitor, dataset: Dataset, params: BoosterParams, start: Start
    ) -> list[Callback]:
        """It also sets `do_early_stopping_`. With too few rows to stop on, folds choose."""
        stops, rule = self._stops_early(dataset), monitor.rule
        may_choose = self.early_stopping == "auto" and not self.warm_start and self._can_stop()
        folds = CrossValidation(dataset, params, rule) if may_choose and not stops else None
        self.do_early_stopping_ = stops or (folds is not None and folds.can_score(params))

        earlier = {
            (TRAIN, rule.name): getattr(self, "train_score_", ()),
            (VALIDATION, rule.name): getattr(self, "validation_score_", ()),
        }
        history = History(
            monitor.evaluators(dataset, params, stops=self.do_early_stopping_), earlier
        )
        callbacks: list[Callback] = [history]
        if self.do_early_stopping_:
            callbacks.append(folds or EarlyStopping(history, rule))
        if monitor.functions:
            callbacks.append(UserCallbacks(monitor.functions))
        if self.verbose:
            bar = start.at_end.enter_context(self._progress_bar(None, unit="round"))
            callbacks.append(ProgressBar(bar))
        return callbacks

    def _stops_early(self, dataset: Dataset) -> bool:
        if self.early_stopping != "auto":
            return bool(self.early_stopping)
        has_rows = dataset.validation is not None or dataset.n_rows > _AUTO_STOPPING_ROWS
        return has_rows and self._can_stop()

    def _can_stop(self) -> bool:
        return self.scoring != "loss" or can_be_evaluated(self.loss)

    def _shares_trees(self, objective: Objective, monotonic: np.ndarray, start: Start) -> bool:
        """Whether a round is one tree for all the outputs."""
        asked = getattr(self, "shared_trees", False)
        if asked == "auto" and start.model is not None:
            return bool(start.model.shared_trees)
        if asked == "auto":
            return objective.n_outputs > _AUTO_SHARING_OUTPUTS and not monotonic.any()
        shares = bool(asked) and objective.n_outputs > 1
        if shares and monotonic.any():
            raise ValueError("Shared trees cannot keep to monotonic_cst. Set shared_trees=False.")
        if start.model is not None and start.model.shared_trees != shares:
            raise ValueError("With warm_start, shared_trees must stay as it was in the first fit.")
        return shares

    def _params(self, dataset: Dataset, objective: Objective, start: Start) -> BoosterParams:
        max_depth = int(min(self.max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH))
        max_leaves = int(self.max_leaf_nodes or UNLIMITED_LEAVES)
        holds_out = self._stops_early(dataset) and dataset.validation is None
        monotonic = monotonic_directions(self.monotonic_cst, dataset)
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
            monotonic=monotonic,
            interactions=interaction_sets(self.interaction_cst, dataset.schema),
            paired_columns=paired_columns(self.interaction_cst, dataset.schema),
            shared_trees=self._shares_trees(objective, monotonic, start),
        )

    def _metric_name(self, name: str | None) -> str:
        """The metric that a name in `scoring` or `metrics` stands for. None is that of `score`."""
        if name is None or (name == "loss" and not can_be_evaluated(self.loss)):
            return "accuracy" if is_classifier(self) else "r2"
        return name

    def _store_rounds(self, booster: Booster, training: Training, scoring: str) -> None:
        """Keep the model, its gains, and its scores. `scoring` names that of early stopping."""
        self._store(booster.model(), training)
        self.feature_gains_ = getattr(self, "feature_gains_", 0.0) + booster.gains()
        self.history_ = history_by_set(booster, getattr(self, "history_", {}))
        curves = booster.history if self.do_early_stopping_ else {}
        self.train_score_, self.validation_score_ = (
            np.array(curves.get((rows, scoring), [])[: booster.n_rounds + 1], np.float64)
            for rows in (TRAIN, VALIDATION)
        )

    def _check_loaded(self) -> None:
        super()._check_loaded()
        expect(self._model.combination == "sum", "combination does not suit the estimator")
        check_finite(self.feature_gains_, "feature_gains_", (self.n_features_in_,), least=0.0)


def _held_out_digest(booster: Booster, start: Start) -> str | None:
    """A mark of the rows that every round has held out, if any. It warns if they change."""
    if not booster.weights[HELD_OUT]:
        return None
    digest = f"{booster.dataset.digest()} {booster.dataset.n_rows} {booster.params.held_out}"
    if start.model is None or start.training.digest == digest:
        return digest
    warnings.warn(
        "The earlier rounds did not hold out these rows. If they were trained on some of them, "
        "validation_score_ is too good, and early stopping is misled. Pass new rows as X_val "
        "and y_val, or fit again without warm_start.",
        UserWarning,
        stacklevel=caller_level(),
    )
    return None


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class HistGradientBoostingClassifier(GradientBoostedClassifier, HistGradientBoosting):
    """Gradient boosting for classes: each round adds small trees that lower the log loss."""

    class_weight: Any = None
    shared_trees: str | bool = "auto"

    _options = {**BOOSTER_OPTIONS, **CLASSIFIER_OPTIONS}  # noqa: RUF012

    def _objective(self, dataset: Dataset) -> Objective:
        return classifier_objective(self.loss, dataset)

    def _reader(self, schema: Schema | None = None) -> Reader:
        return replace(super()._reader(schema), takes_many_outputs=True, takes_labels=True)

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
        objective = regressor_objective(vars(self), dataset)
        warn_of_unused(self)
        return objective

    def _check_fit(self, start: Start, validation: Rows) -> None:
        super()._check_fit(start, validation)
        if start.model is not None and self._has_quantiles(self._fitted_model()):
            start.model = replace(start.model, link="sorted")

    def _has_quantiles(self, model: Model) -> bool:
        """Whether the outputs are several quantiles. Those from XGBoost are not yet sorted."""
        is_converted = model.backend == "xgboost" and self._lists_quantiles()
        return model.link == "sorted" or (is_converted and len(self.quantile) > 1)

    def _lists_quantiles(self) -> bool:
        return np.ndim(self.quantile) > 0 and "quantile" in arguments_of(self.loss)

    def _metric_name(self, name: str | None) -> str:
        """Several quantiles have no R², so None stands for their loss."""
        return super()._metric_name("loss" if name is None and self._lists_quantiles() else name)

    def _error_curve(self, X: Any, y: Any, out_of_bag: bool | None, offset: Any = None) -> Bunch:
        if self._has_quantiles(self._fitted_model()):
            raise ValueError(
                "Several quantiles have no one squared error. Use staged_score, or fit with "
                "eval_set and read history_."
            )
        return super()._error_curve(X, y, out_of_bag, offset)

    def _score(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        if not self._has_quantiles(self._fitted_model()):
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
