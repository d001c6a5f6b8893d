"""Bagging of any estimator."""

import warnings
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from gputrees.builder.sampling import ColumnSampler, RowSampler, feature_count
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.labels import Target
from gputrees.estimators import answers, foreign, out_of_bag
from gputrees.estimators.averaging import new_members, store_members
from gputrees.estimators.ensemble import Ensemble
from gputrees.estimators.fitting import fitted_record, fitting
from gputrees.estimators.growth import draw_count
from gputrees.estimators.predictor import has_own_trees
from gputrees.glossary import documented
from gputrees.loading import loadable


def estimators_features(self: Any) -> list[np.ndarray]:
    """The ascending columns that each member takes."""
    model = fitted_record(self)
    return model.member_features or [np.arange(len(model.schema), dtype=np.int32)] * len(self)


def column_sampler(ensemble: Any, n_features: int, *, replace: bool = False) -> ColumnSampler:
    """How the members of an ensemble with `max_features` draw their columns."""
    if isinstance(ensemble.max_features, Integral) and int(ensemble.max_features) > n_features:
        raise ValueError(
            f"max_features is {ensemble.max_features}, but X has {n_features} features: "
            "max_features must be <= n_features."
        )
    size = feature_count(ensemble.max_features, n_features)
    return ColumnSampler(n_features, size if replace or size < n_features else None, replace)


@dataclass(repr=False, eq=False)
class Bagging(Ensemble):
    """What the two bagging ensembles share."""

    estimator: Any = None
    n_estimators: int = 10
    _: KW_ONLY
    max_samples: int | float | None = None
    max_features: int | float = 1.0
    bootstrap: bool = True
    bootstrap_features: bool = False
    oob_score: Any = False
    warm_start: bool = False
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0
    backend: str | None = None
    many_categories: str = "by_target"

    _sklearn_family = "Bagging"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each member to its own sample. Weights are the rows' chances of being drawn."""
        with fitting(self, X) as start:
            members, engine = new_members(self, start), self._start_members()
            data = engine.read_training(X, y, sample_weight, start)
            rows = self._row_sampler(data.target)
            columns = column_sampler(self, len(data.table.schema), replace=self.bootstrap_features)
            model = engine.train(engine.recipe(data, rows, columns), data, members)
            store_members(self, engine, model, data, rows)
        return self

    predict = answers.predict
    error_curve = out_of_bag.error_curve
    oob_permutation_importance = available_if(has_own_trees)(out_of_bag.oob_permutation_importance)
    estimators_samples_ = property(out_of_bag.estimators_samples)
    estimators_features_ = property(estimators_features)

    def _row_sampler(self, target: Target) -> RowSampler:
        n_rows, weights = len(target), target.sample_weight
        n_draws = draw_count(self.max_samples, n_rows, weights)
        if not self.bootstrap and n_draws > n_rows:
            raise ValueError(
                f"max_samples asks for {n_draws} of {n_rows} rows, without bootstrap: "
                "max_samples must be <= n_samples."
            )
        if not self.bootstrap and weights is not None:
            positive = weights[weights > 0]
            n_draws = min(n_draws, len(positive))
            if positive.min() < positive.max():
                message = (
                    "With bootstrap=False, sample_weight only sets which rows are drawn first."
                )
                warnings.warn(message, UserWarning, stacklevel=3)
        return RowSampler(fixed_weights(weights, n_rows), n_draws, self.bootstrap)


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class BaggingClassifier(ClassifierMixin, Bagging):
    """Classifiers fitted to random samples of the rows and the columns.

    gputrees' trees grow in batches, as a forest's do. Any other estimator is fitted through joblib.
    """

    voting: str = "soft"

    predict_proba = answers.predict_proba
    predict_log_proba = answers.predict_log_proba
    score = answers.score

    @available_if(lambda self: self._base().decision_function)
    def decision_function(self, X: Any) -> Any:
        """The mean of the members' decision functions, where they have one."""
        model = fitted_record(self)
        X = self._engine().read(model, X).X
        total = sum(
            member.decision_function(foreign.take(X, columns=model.features_of(number)))
            for number, member in enumerate(self.estimators_)
        )
        return total / len(self)


@documented
@loadable
class BaggingRegressor(RegressorMixin, Bagging):
    """The mean of regressors fitted to random samples of the rows and the columns.

    gputrees' trees grow in batches, as a forest's do. Any other estimator is fitted through joblib.
    """

    score = answers.score

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), self._template()
        if hasattr(base, "__sklearn_tags__"):
            tags.target_tags.multi_output = get_tags(base).target_tags.multi_output
        return tags
