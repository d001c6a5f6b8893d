"""Hard-example boosting, which needs no sample weights."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import ClassifierMixin, RegressorMixin

from gputrees.builder.hard_examples import boost_hard_examples
from gputrees.estimators import answers
from gputrees.estimators.ensemble import Boosting
from gputrees.estimators.fitting import fitting, progress_bar, store
from gputrees.estimators.growth import draw_count
from gputrees.glossary import documented
from gputrees.loading import loadable


@dataclass(kw_only=True, repr=False, eq=False)
class HardExampleBoosting(Boosting):
    """What the two hard-example ensembles share."""

    hard_fraction: float = 0.25
    max_samples: int | float | None = None

    _default_depth = 8
    _sklearn_family = "Bagging"  # which also predicts its members' mean

    def fit(self, X: Any, y: Any) -> Self:
        """Fit each member to the last one's hardest rows, and to a random selection."""
        with fitting(self, X) as start:
            engine = self._start_members()
            data = engine.read_training(X, y, None, start)
            size = draw_count(self.max_samples, len(data.table), None)
            learner = engine.learner(data, size)
            boosting = boost_hard_examples(learner, self.n_estimators, size, self.hard_fraction)
            members = list(progress_bar(self, self.n_estimators, boosting))
            store(self, engine.boosted(learner, data, members), data.start.training)
        return self


@documented
@loadable
class HardExampleBoostingClassifier(ClassifierMixin, HardExampleBoosting):
    """The mean probabilities of classifiers that each saw the last one's hardest rows.

    A row's error is one minus the probability that the latest member gave its true class.
    """

    predict_proba = answers.predict_proba
    predict_log_proba = answers.predict_log_proba
    staged_predict_proba = answers.staged_predict_proba
    score = answers.score


@documented
@loadable
class HardExampleBoostingRegressor(RegressorMixin, HardExampleBoosting):
    """The mean of regressors that each saw the rows with the last one's largest residuals."""

    score = answers.score
