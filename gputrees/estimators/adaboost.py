"""AdaBoost: SAMME for classes, and AdaBoost.R2 for values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from gputrees.arrays import Array
from gputrees.builder.adaboost.learners import Learner
from gputrees.builder.adaboost.rounds import WeightedMember, adaboost_r2, samme
from gputrees.checks import check_finite, expect
from gputrees.estimators.boosted import AdaptiveBoosting
from gputrees.estimators.supervised import Classifier, Regressor
from gputrees.glossary import documented
from gputrees.loading import loadable
from gputrees.model.record import with_votes


@dataclass(kw_only=True, repr=False, eq=False)
class AdaBoost(AdaptiveBoosting):
    """What the two AdaBoost ensembles share."""

    learning_rate: float = 1.0

    _sklearn_family = "AdaBoost"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost for `n_estimators` rounds, or until a member is perfect or only guesses."""
        with self._fitting(X) as start:
            self._choose_estimator()
            dataset = self._read_ordered(X, y, sample_weight, start)
            learner = self._learner(dataset, start.training.seed, dataset.n_rows)
            boosting = self._rounds(learner, dataset.target.sample_weight)
            rounds = list(self._progress_bar(self.n_estimators, boosting))
            if not rounds:
                raise ValueError(
                    "The first member is no better than chance (worse than random), so the "
                    "ensemble can not be fit. Try a stronger estimator."
                )
            members, votes, errors = zip(*rounds, strict=True)
            model = learner.model(list(members))
            self._store(with_votes(model, np.array(votes)), start.training)
            unused = (0, int(self.n_estimators) - len(rounds))
            self.estimator_weights_ = np.pad(votes, unused)
            self.estimator_errors_ = np.pad(errors, unused, constant_values=1.0)
        return self

    def _rounds(self, learner: Learner, sample_weight: Array | None) -> Iterator[WeightedMember]:
        raise NotImplementedError

    def _check_loaded(self) -> None:
        super()._check_loaded()
        votes = check_finite(self.estimator_weights_, "estimator_weights_", (None,), least=0.0)
        expect(len(votes) >= self._model.n_members, "estimator_weights_ lacks a member's vote")


@documented
@loadable
class AdaBoostClassifier(Classifier, AdaBoost):
    """SAMME: each member weighs the last one's mistakes more, and votes by its accuracy."""

    _default_depth = 1

    def decision_function(self, X: Any) -> Any:
        """Each class's score or, for two classes, how far the second leads."""
        return self._predict(X, "decision_function")

    def staged_decision_function(self, X: Any) -> Iterator[Any]:
        """What `decision_function` would give after each round."""
        return self._staged(X, "decision_function")

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """What `predict_proba` would give after each round."""
        return self._staged(X, "predict_proba")

    def _rounds(self, learner: Learner, sample_weight: Array | None) -> Iterator[WeightedMember]:
        if not has_fit_parameter(self.estimator_, "sample_weight"):
            raise ValueError(
                f"{type(self.estimator_).__name__} doesn't support sample_weight. "
                "HardExampleBoostingClassifier boosts estimators that take no weights."
            )
        return samme(learner, sample_weight, self.n_estimators, float(self.learning_rate))


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class AdaBoostRegressor(Regressor, AdaBoost):
    """AdaBoost.R2: the weighted median of members that each dwell on the last one's errors."""

    loss: str = "linear"

    _default_depth = 3
    _adds_up = False

    def _rounds(self, learner: Learner, sample_weight: Array | None) -> Iterator[WeightedMember]:
        rate = float(self.learning_rate)
        return adaboost_r2(learner, sample_weight, self.n_estimators, rate, self.loss)
