"""Bagging of any estimator."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from gputrees.builder.sampling import RowSampler, column_sampler, draw_count
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.given import read_given, take
from gputrees.data.labels import Target
from gputrees.estimators.averaging import Averaging
from gputrees.estimators.independent import OnSampledColumns
from gputrees.estimators.supervised import Classifier, Regressor
from gputrees.glossary import documented
from gputrees.loading import loadable


@dataclass(repr=False, eq=False)
class Bagging(Averaging, OnSampledColumns):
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
        with self._fitting(X) as start:
            self._choose_estimator()
            dataset = self._read_ordered(X, y, sample_weight, start)
            rows, n_features = self._row_sampler(dataset.target), len(dataset.schema)
            columns = column_sampler(self.max_features, n_features, replace=self.bootstrap_features)
            self._store_members(self._train(dataset, start, rows, columns), dataset, start, rows)
        return self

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
class BaggingClassifier(Classifier, Bagging):
    """Classifiers fitted to random samples of the rows and the columns.

    gputrees' trees grow in batches, as a forest's do. Any other estimator is fitted through joblib.
    """

    voting: str = "soft"

    @available_if(lambda self: self._base().decision_function)
    def decision_function(self, X: Any) -> Any:
        """The mean of the members' decision functions, where they have one."""
        model = self._fitted_record()
        table = read_given(X, model.schema, self)
        total = sum(
            member.decision_function(take(table.X, columns=model.features_of(number)))
            for number, member in enumerate(self.estimators_)
        )
        return total / len(self)


@documented
@loadable
class BaggingRegressor(Regressor, Bagging):
    """The mean of regressors fitted to random samples of the rows and the columns.

    gputrees' trees grow in batches, as a forest's do. Any other estimator is fitted through joblib.
    """

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), self._template()
        if hasattr(base, "__sklearn_tags__"):
            tags.target_tags.multi_output = get_tags(base).target_tags.multi_output
        return tags
