"""Gradient boosting on histograms."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from gputrees.builder.boosting.stopping import Score, loss_scale, should_stop
from gputrees.checks import check_finite, expect
from gputrees.data.examples import TRAINING
from gputrees.estimators import answers, early_stopping
from gputrees.estimators.boosting_engine import BoostEngine
from gputrees.estimators.boosting_fit import Fit
from gputrees.estimators.boosting_rules import VALUE_LOSS_NAMES
from gputrees.estimators.early_stopping import Scored
from gputrees.estimators.ensemble import Ensemble, tree_like
from gputrees.estimators.fitting import fitted_record, fitting, progress_bar
from gputrees.estimators.parameters import FLAG, NONE, Option, Options, count, real, words
from gputrees.estimators.tree import DecisionTree, DecisionTreeRegressor
from gputrees.glossary import documented
from gputrees.loading import loadable

_AUTO_STOPPING_ROWS = 10_000

_OPTIONS: Options = {
    "early_stopping": (words("auto"), FLAG),
    "interaction_cst": (
        Option("a list or a tuple", lambda x: isinstance(x, list | tuple)),
        words("pairwise", "no_interactions"),
        NONE,
    ),
    "l2_regularization": (real("[0, inf)"),),
    "max_features": (real("(0, 1]", or_int=False),),
    "max_iter": (count(1),),
    "min_samples_leaf": (count(1),),
    "n_iter_no_change": (count(1),),
    "quantile": (real("(0, 1)"), NONE),
    "scoring": (
        Option("a name", lambda x: isinstance(x, str)),
        Option("a callable", callable),
        NONE,
    ),
    "subsample": (real("(0, 1]"),),
    "tol": (real("[0, inf)"),),
    "validation_fraction": (real("(0, 1)", or_int=False), count(1), NONE),
}


@dataclass(repr=False, eq=False)
class HistGradientBoosting(Ensemble):
    """What the two gradient boosters share."""

    loss: str = "log_loss"
    _: KW_ONLY
    learning_rate: float = 0.1
    max_iter: int = 100
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    max_features: float = 1.0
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

    _trainer = BoostEngine

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Boost for `max_iter` rounds, or until the score stops rising.

        With `X_val` and `y_val`, early stopping scores those rows, and none of `X` is held out.
        """
        with fitting(self, X) as start:
            has_validation = self._check_validation(X_val, y_val, sample_weight_val)
            n_earlier = 0 if start.model is None else self.n_iter_
            if self.max_iter < n_earlier:
                raise ValueError(
                    f"max_iter={self.max_iter} must be larger than or equal to "
                    f"n_iter_={n_earlier} when warm_start==True"
                )
            self.estimator_ = self._template()
            engine = self._trainer(self, self.estimator_)
            data = engine.read_training(X, y, sample_weight, start)
            self.do_early_stopping_ = bool(self.early_stopping)
            if self.early_stopping == "auto":
                self.do_early_stopping_ = has_validation or len(data.table) > _AUTO_STOPPING_ROWS
            holds_out = self.do_early_stopping_ and not has_validation
            fit = Fit(self, engine, data, (self.validation_fraction or 0) if holds_out else 0)
            validation = None
            if has_validation:
                validation = early_stopping.read_validation(fit, X_val, y_val, sample_weight_val)
            self._boost(fit, range(n_earlier, self.max_iter), X, validation)
            fit.store()
            self._add_gains(fit.gains())
        return self

    predict = answers.predict
    staged_predict = answers.staged_predict
    staged_score = answers.staged_score
    error_curve = answers.error_curve

    @property
    def n_iter_(self) -> int:
        """How many rounds the model has."""
        return fitted_record(self).n_members // self.n_trees_per_iteration_

    @property
    def n_trees_per_iteration_(self) -> int:
        """One, or the number of classes if that is not two. `estimators_` goes round by round."""
        return fitted_record(self).n_groups

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """Which columns hold categories, or None if none does."""
        flags = np.array(
            [each.categories is not None for each in fitted_record(self).schema.columns]
        )
        return flags if flags.any() else None

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of `feature_gains_`; all zero if there is no split."""
        fitted_record(self)
        return self.feature_gains_ / (self.feature_gains_.sum() or 1.0)

    def _check_validation(self, X_val: Any, y_val: Any, sample_weight_val: Any) -> bool:
        """Whether there are rows for validation, if the arguments and the parameters agree."""
        if isinstance(self.scoring, str) and not early_stopping.scores_by_loss(self):
            get_scorer(self.scoring)
        if X_val is None and y_val is None and sample_weight_val is None:
            return False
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
        return True

    def _boost(self, fit: Fit, numbers: range, X: Any, validation: Scored | None) -> None:
        """Add rounds to a fit until it should stop, and set the two lists of scores."""
        stops, by_loss = self.do_early_stopping_, early_stopping.scores_by_loss(self)
        with_losses = by_loss if stops else bool(self.verbose)
        tolerance = float(self.tol)
        if stops and by_loss and not fit.record.classes:
            tolerance *= loss_scale(fit.shards, fit.rules, fit.weights[TRAINING]) * fit.loss.factor
        first = fit.open(with_losses)  # from here on, the targets are on the backend
        if stops:
            judges = early_stopping.make_judges(fit, X, validation)
        else:
            judges = [early_stopping.tallied_loss(fit, TRAINING)] if with_losses else []

        # An earlier fit's last score is worked out anew. If it differs, so do the rows or the
        # scorer, and the scores before it are no measure of progress. Nor are they if a wild
        # target left them too few digits.
        scores: list[list[Score]] = []
        for judge, name in zip(judges, ("train_score_", "validation_score_"), strict=False):
            *old, last = getattr(self, name, np.zeros(0)).tolist() or [np.nan] * (numbers.start + 1)
            scores.append([*old, judge(first)])
            carries_on = float(scores[-1][-1]) == last and not 0 < tolerance < math.ulp(last)
            since = 0 if carries_on else len(old)
        patience = int(self.n_iter_no_change)
        with progress_bar(self, len(numbers), unit="round") as bar:
            for latest in fit.boost(numbers, with_losses):
                for judge, own in zip(judges, scores, strict=True):
                    own.append(judge(latest))
                if self.verbose:
                    bar.set_postfix(score=f"{float(scores[-1][-1]):.5g}", refresh=False)
                bar.update()
                if stops and should_stop(scores[-1], since, patience, tolerance):
                    break
        shown = [np.array(own, np.float64) for own in (*(scores if stops else []), [], [])]
        self.train_score_, self.validation_score_ = shown[:2]

    def _add_gains(self, gains: np.ndarray) -> None:
        self.feature_gains_: np.ndarray = getattr(self, "feature_gains_", 0.0) + gains

    def _template(self) -> DecisionTree:
        return tree_like(self, DecisionTreeRegressor, monotonic_cst=None)

    def _base(self) -> DecisionTree:
        return self._template()  # so that `backend` and `n_jobs` take effect when they are set

    def _check_loaded(self) -> None:
        super()._check_loaded()
        expect(self._model.combination == "sum", "combination does not suit the estimator")
        check_finite(self.feature_gains_, "feature_gains_", (self.n_features_in_,), least=0.0)


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class HistGradientBoostingClassifier(ClassifierMixin, HistGradientBoosting):
    """Gradient boosting for classes: each round adds small trees that lower the log loss."""

    class_weight: Any = None

    _options = {  # noqa: RUF012
        **_OPTIONS,
        "loss": (words("log_loss"),),
        "class_weight": (Option("a dict", lambda x: isinstance(x, dict)), words("balanced"), NONE),
    }

    predict_proba = answers.predict_proba
    predict_log_proba = answers.predict_log_proba
    decision_function = answers.decision_function
    staged_predict_proba = answers.staged_predict_proba
    staged_decision_function = answers.staged_decision_function
    score = answers.score


@documented
@loadable
@dataclass(repr=False, eq=False)
class HistGradientBoostingRegressor(RegressorMixin, HistGradientBoosting):
    """Gradient boosting for values: each round adds a small tree that lowers the loss."""

    loss: str = "squared_error"
    _: KW_ONLY
    quantile: float | None = None

    _options = {**_OPTIONS, "loss": (words(*VALUE_LOSS_NAMES),)}  # noqa: RUF012

    score = answers.score
