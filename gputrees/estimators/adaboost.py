"""AdaBoost: SAMME for classes, and AdaBoost.R2 for values."""

import operator
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from itertools import accumulate
from typing import Any, Self

import numpy as np

from gputrees.arithmetic.elementary import exp
from gputrees.arrays import Array, in_kind, on_device, to_host
from gputrees.backends.protocol import Backend
from gputrees.builder.adaboost import Round, adaboost_r2, samme, weighted_median
from gputrees.builder.learners import Learner
from gputrees.builder.predict import find_leaves, map_rows, placed_forest, sum_over_trees
from gputrees.data.fixed_point import fixed_weights
from gputrees.estimators.boosting import Boosting
from gputrees.estimators.foreign import takes_weights
from gputrees.estimators.outputs import Classifier, Regressor
from gputrees.exports.portable import Portable

_MEDIAN_BYTES = 40  # what finding a weighted median takes for each prediction


@dataclass(repr=False, eq=False)
class AdaBoost(Boosting):
    """What the two AdaBoost ensembles share."""

    estimator: Any = None
    _: KW_ONLY
    n_estimators: int = 50
    learning_rate: float = 1.0
    random_state: Any = None
    verbose: int = 0
    backend: str | None = None

    _sklearn_family = "AdaBoost"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost for `n_estimators` rounds, or until a member is perfect or only guesses."""
        with self._fitting():
            learner, target = self._learner(X, y, sample_weight)
            rounds = self._run(self._rounds(learner, target.sample_weight))
            if not rounds:
                raise ValueError(
                    "The first member is no better than chance (worse than random), so the "
                    "ensemble can not be fit. Try a stronger estimator."
                )
            members, votes, errors = zip(*rounds, strict=True)
            self._keep(learner, list(members))
            unused = (0, int(self.n_estimators) - len(rounds))
            self.estimator_weights_ = np.pad(votes, unused)
            self.estimator_errors_ = np.pad(errors, unused, constant_values=1.0)
        return self

    def _rounds(self, learner: Learner, sample_weight: np.ndarray | None) -> Iterator[Round]:
        raise NotImplementedError

    def _votes(self) -> np.ndarray:
        votes = self.estimator_weights_[: len(self)]
        return votes if votes.any() else np.ones(len(votes))

    def _fingerprint_extras(self) -> tuple[np.ndarray, ...]:
        return (self._votes(),)


class AdaBoostClassifier(AdaBoost, Classifier):
    """SAMME, with scikit-learn's parameters: members vote, weighted by their accuracy.

    `estimator` is by default a `DecisionTreeClassifier` of depth 1. Any other classifier must take
    `sample_weight`. `backend` overrides the base tree's, and `verbose` shows a progress bar.
    """

    _default_depth = 1

    def decision_function(self, X: Any) -> Any:
        """Each class's weighted vote; for two classes, the second's less the first's."""
        return self._decision(self._scores(X), X)

    def staged_decision_function(self, X: Any) -> Iterator[Any]:
        """What `decision_function` would give after each round."""
        return (self._decision(scores, X) for scores in self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """What `predict_proba` would give after each round."""
        return (in_kind(self._softmax(scores), X) for scores in self._staged_scores(X))

    def _rounds(self, learner: Learner, sample_weight: np.ndarray | None) -> Iterator[Round]:
        if not takes_weights(self.estimator_):
            raise ValueError(
                f"{type(self.estimator_).__name__} doesn't support sample_weight. "
                "HardExampleBoostingClassifier boosts estimators that take no weights."
            )
        return samme(learner, sample_weight, self.n_estimators, float(self.learning_rate))

    def _counts_votes(self) -> bool:
        return True

    def _ballots(self, chosen: Array, votes: Array) -> Array:
        """A member's say for the class that it chose, and an equal share against the others."""
        against = -1 / (self.n_classes_ - 1) if self.n_classes_ > 1 else 0.0
        return np.where(chosen > 0, votes * (self.n_classes_ > 1), votes * against)

    def _leaf_ballots(self, backend: Backend) -> Array:
        """float64 (leaves, classes): over a row's leaves, they add up to its unscaled scores."""

        def compute() -> Array:
            votes = np.repeat(self._votes(), np.diff(self._model.grown.leaf_offsets))
            return self._ballots(self._leaf_values(backend), backend.asarray(votes)[:, None])

        return self._model.cached(("ballots", backend.name, self._votes().tobytes()), compute)

    def _additive_leaves(self, backend: Backend) -> np.ndarray:
        ballots = to_host(self._leaf_ballots(backend)) / self._votes().sum()
        return np.diff(ballots) if self.n_classes_ == 2 else ballots

    def _scores(self, X: Any) -> Array:
        if not self._has_own_trees():
            *_, scores = self._staged_scores(X)
            return scores
        backend, table = self._read(X)
        total = sum_over_trees(backend, self._model, self._leaf_ballots(backend), table)
        return total / float(self._votes().cumsum()[-1])

    def _portable(self) -> Portable:
        portable, votes = super()._portable(), self._votes()
        of_leaves = np.repeat(votes, np.diff(self._model.grown.leaf_offsets))
        ballots = self._ballots(portable.leaf_values, of_leaves[:, None])
        return replace(portable, leaf_values=ballots, combination="softmax", votes=votes)

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        self._check_fitted()
        votes = self._votes().tolist()
        totals = accumulate(map(self._ballots, self._member_scores(X), votes))
        return (total / say for total, say in zip(totals, accumulate(votes), strict=True))

    def _decision(self, scores: Array, X: Any) -> Any:
        return in_kind(scores[:, 1] - scores[:, 0] if self.n_classes_ == 2 else scores, X)

    def _probabilities(self, X: Any) -> Array:
        return self._softmax(self._scores(X))

    def _softmax(self, scores: Array) -> Array:
        """With the project's own `exp`, and sums in class order, so that every backend agrees."""
        powers = exp((scores - scores.max(axis=1, keepdims=True)) / max(self.n_classes_ - 1, 1))
        return powers / reduce(operator.add, powers.T)[:, None]


@dataclass(kw_only=True, repr=False, eq=False)
class AdaBoostRegressor(AdaBoost, Regressor):
    """AdaBoost.R2, with scikit-learn's parameters: the weighted median of the members.

    `estimator` is by default a `DecisionTreeRegressor` of depth 3, and needs no `sample_weight`.
    `backend` overrides the base tree's, and `verbose` shows a progress bar.
    """

    loss: str = "linear"

    _default_depth = 3

    def _rounds(self, learner: Learner, sample_weight: np.ndarray | None) -> Iterator[Round]:
        rate = float(self.learning_rate)
        return adaboost_r2(learner, sample_weight, self.n_estimators, rate, self.loss)

    def _check_additive(self) -> bool:
        raise AttributeError(
            "SHAP values need a sum of trees, but AdaBoostRegressor predicts a weighted median."
        )

    def _portable(self) -> Portable:
        return replace(super()._portable(), combination="median", votes=self._integer_votes())

    def _integer_votes(self) -> np.ndarray:
        return fixed_weights(self._votes(), len(self)).multiples

    def _scores(self, X: Any) -> Array:
        if not self._has_own_trees():
            predictions = np.hstack(list(self._member_scores(X)))
            return weighted_median(predictions, self._integer_votes())[:, None]
        backend, table = self._read(X)
        forest, values = placed_forest(backend, self._model), self._leaf_values(backend)[:, 0]
        votes = backend.asarray(self._integer_votes())

        def median(block: Array) -> Array:
            return weighted_median(values[find_leaves(backend, forest, block)], votes)[:, None]

        return map_rows(backend, table, median, _MEDIAN_BYTES * len(self))

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        predictions, votes = np.hstack(list(self._member_scores(X))), self._integer_votes()
        votes = self._select_backend().asarray(votes) if on_device(predictions) else votes
        for count in range(1, len(self) + 1):
            yield weighted_median(predictions[:, :count], votes[:count])[:, None]
