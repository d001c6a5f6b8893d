"""Bagging of any estimator."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed

from gputrees.arithmetic.hashing import tree_keys
from gputrees.backends import select_backend
from gputrees.builder.predict import out_of_bag_masks, out_of_bag_sums
from gputrees.builder.sampling import ColumnSampler, RowSampler
from gputrees.builder.trainer import Recipe
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.table import Table
from gputrees.estimators import foreign
from gputrees.estimators.averaging import AveragingEnsemble
from gputrees.estimators.base import Target
from gputrees.estimators.growth import class_factors, draw_count, feature_count
from gputrees.estimators.meta import MetaEnsemble
from gputrees.estimators.outputs import Classifier, Regressor


@dataclass(repr=False, eq=False)
class Bagging(MetaEnsemble, AveragingEnsemble):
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

    _sklearn_family = "Bagging"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each member to its own sample. Weights are the rows' chances of being drawn."""
        with self._fitting(resume=self._is_resuming()):
            members, had_own_trees = self._new_members(), self._has_own_trees()
            self._set_base_estimator()
            if self._has_own_trees() != had_own_trees:
                raise ValueError("warm_start cannot mix gputrees' trees with other estimators.")
            if not members.start:
                self.estimators_features_: list[np.ndarray] = []
            fit = self._fit_trees if self._has_own_trees() else self._fit_foreign
            fit(X, y, sample_weight, members)
        return self

    def _member_features(self, number: int) -> np.ndarray | None:
        features = self.estimators_features_[number]
        return None if np.array_equal(features, np.arange(self.n_features_in_)) else features

    def _samplers(self, target: Target) -> tuple[RowSampler, ColumnSampler]:
        """How rows and columns are drawn. It also lists the columns of any new members."""
        n_rows, n_features, weights = len(target.y), self.n_features_in_, target.sample_weight
        n_draws = draw_count(self.max_samples, n_rows, weights)
        if not self.bootstrap:
            if n_draws > n_rows:
                raise ValueError(
                    f"max_samples asks for {n_draws} of {n_rows} rows, without bootstrap."
                )
            n_draws = min(n_draws, n_rows if weights is None else int(np.count_nonzero(weights)))
            if weights is not None and np.ptp(weights[weights > 0]):
                message = (
                    "With bootstrap=False, sample_weight only sets which rows are drawn first."
                )
                warnings.warn(message, UserWarning, stacklevel=5)
        if isinstance(self.max_features, Integral) and self.max_features > n_features:
            raise ValueError(
                f"max_features is {self.max_features}, but X has {n_features} features."
            )

        size = feature_count(self.max_features, n_features)
        is_drawn = self.bootstrap_features or size < n_features
        columns = ColumnSampler(n_features, size if is_drawn else None, self.bootstrap_features)
        keys = tree_keys(self._seed, range(len(self.estimators_features_), self.n_estimators))
        self.estimators_features_ = [*self.estimators_features_, *columns.indices(keys)]
        return RowSampler(fixed_weights(weights, n_rows), n_draws, self.bootstrap), columns

    def _recipe_for(self, table: Table, target: Target) -> Recipe:
        tree = self.estimator_
        recipe = tree._recipe(self._seed, table.schema, target, *self._samplers(target))
        return replace(
            recipe, row_factors=class_factors(getattr(tree, "class_weight", None), target)
        )

    def _fit_foreign(self, X: Any, y: Any, sample_weight: Any, members: range) -> None:
        X = self._host_input(X, reset=not members.start)
        target = self._resumed_target(y, sample_weight, X.shape[0], members)
        self._rows, _ = self._samplers(target)
        y, keys = foreign.member_target(target), tree_keys(self._seed, members)[:, None]
        jobs = (
            delayed(_fit_one)(self.estimator_, key, self._rows, X, self._member_features(number), y)
            for number, key in zip(members, keys, strict=True)
        )
        fitted = list(self._foreign_members) if members.start else []
        with self._progress(len(members)) as bar:
            for member in Parallel(n_jobs=self.n_jobs, return_as="generator")(jobs):
                fitted.append(member)
                bar.update()
        self._foreign_members = fitted
        masks = out_of_bag_masks(select_backend("numpy"), self._rows, self._seed, range(len(self)))
        self._score_out_of_bag(partial(out_of_bag_sums, self._foreign_scores(X), masks), target)


def _fit_one(
    estimator: Any, key: np.ndarray, rows: RowSampler, X: Any, columns: Any, y: np.ndarray
) -> Any:
    """One foreign member. As in scikit-learn, one that takes weights gets its counts as weights."""
    X, counts = foreign.take(X, columns=columns), rows.counts(select_backend("numpy"), key)[0]
    if foreign.takes_weights(estimator):
        return foreign.fit_member(estimator, key, X, y, sample_weight=counts)
    return foreign.fit_member_to_sample(estimator, key, X, y, counts)


@dataclass(kw_only=True, repr=False, eq=False)
class BaggingClassifier(Bagging, Classifier):
    """Classifiers fitted to random samples of rows and columns, with scikit-learn's parameters.

    `estimator` is by default a `DecisionTreeClassifier`. Such trees grow in batches, as a
    forest's do; any other estimator is fitted through joblib, on `n_jobs` processes.

    Parameters
    ----------
    voting : {"soft", "hard"}, default="soft"
        Average the members' probabilities, or count their votes.
    backend : {"auto", "cuda", "numba", "numpy"} or None, default=None
        Overrides the base tree's backend.
    """

    voting: str = "soft"

    @available_if(lambda self: hasattr(self._tree_settings(), "decision_function"))
    def decision_function(self, X: Any) -> Any:
        """The mean of the members' decision functions, where they have one."""
        self._check_fitted()
        X = self._host_input(X, reset=False)
        total = sum(
            member.decision_function(foreign.take(X, columns=self._member_features(number)))
            for number, member in enumerate(self._foreign_members)
        )
        return total / len(self)


class BaggingRegressor(Bagging, Regressor):
    """The mean of regressors fitted to random samples, with scikit-learn's parameters.

    `estimator` is by default a `DecisionTreeRegressor`; `backend` overrides that tree's.
    """

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), self._base_estimator()
        if hasattr(base, "__sklearn_tags__"):
            tags.target_tags.multi_output = get_tags(base).target_tags.multi_output
        return tags
