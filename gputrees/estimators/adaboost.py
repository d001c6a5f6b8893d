"""AdaBoost: SAMME for classes, and AdaBoost.R2 for values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import has_fit_parameter

from gputrees.arrays import Array
from gputrees.builder.adaboost import Round, adaboost_r2, samme
from gputrees.builder.learners import Learner
from gputrees.checks import check_finite, expect
from gputrees.estimators import answers
from gputrees.estimators.ensemble import Boosting
from gputrees.estimators.fitting import fitting, progress_bar, store
from gputrees.glossary import documented
from gputrees.loading import loadable
from gputrees.model.record import with_votes


@dataclass(kw_only=True, repr=False, eq=False)
class AdaBoost(Boosting):
    """What the two AdaBoost ensembles share."""

    learning_rate: float = 1.0

    _sklearn_family = "AdaBoost"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost for `n_estimators` rounds, or until a member is perfect or only guesses."""
        with fitting(self, X) as start:
            engine = self._start_members()
            data = engine.read_training(X, y, sample_weight, start)
            learner = engine.learner(data, len(data.table))
            boosting = self._rounds(learner, data.target.sample_weight)
            rounds = list(progress_bar(self, self.n_estimators, boosting))
            if not rounds:
                raise ValueError(
                    "The first member is no better than chance (worse than random), so the "
                    "ensemble can not be fit. Try a stronger estimator."
                )
            members, votes, errors = zip(*rounds, strict=True)
            model = engine.boosted(learner, data, list(members))
            store(self, with_votes(model, np.array(votes)), data.start.training)
            unused = (0, int(self.n_estimators) - len(rounds))
            self.estimator_weights_ = np.pad(votes, unused)
            self.estimator_errors_ = np.pad(errors, unused, constant_values=1.0)
        return self

    def _rounds(self, learner: Learner, sample_weight: Array | None) -> Iterator[Round]:
        raise NotImplementedError

    def _check_loaded(self) -> None:
        super()._check_loaded()
        votes = check_finite(self.estimator_weights_, "estimator_weights_", (None,), least=0.0)
        expect(len(votes) >= self._model.n_members, "estimator_weights_ lacks a member's vote")


@documented
@loadable
class AdaBoostClassifier(ClassifierMixin, AdaBoost):
    """SAMME: each member weighs the last one's mistakes more, and votes by its accuracy."""

    _default_depth = 1

    predict_proba = answers.predict_proba
    predict_log_proba = answers.predict_log_proba
    decision_function = answers.decision_function
    staged_predict_proba = answers.staged_predict_proba
    staged_decision_function = answers.staged_decision_function
    score = answers.score

    def _rounds(self, learner: Learner, sample_weight: Array | None) -> Iterator[Round]:
        if not has_fit_parameter(self.estimator_, "sample_weight"):
            raise ValueError(
                f"{type(self.estimator_).__name__} doesn't support sample_weight. "
                "HardExampleBoostingClassifier boosts estimators that take no weights."
            )
        return samme(learner, sample_weight, self.n_estimators, float(self.learning_rate))


@documented
@loadable
@dataclass(kw_only=True, repr=False, eq=False)
class AdaBoostRegressor(RegressorMixin, AdaBoost):
    """AdaBoost.R2: the weighted median of members that each dwell on the last one's errors."""

    loss: str = "linear"

    _default_depth = 3
    _adds_up = False

    score = answers.score

    def _rounds(self, learner: Learner, sample_weight: Array | None) -> Iterator[Round]:
        rate = float(self.learning_rate)
        return adaboost_r2(learner, sample_weight, self.n_estimators, rate, self.loss)
