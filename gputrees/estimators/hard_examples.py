"""Hard-example boosting, which needs no sample weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from gputrees.builder.adaboost.hard_examples import boost_hard_examples
from gputrees.builder.sampling import draw_count
from gputrees.estimators.boosted import AdaptiveBoosting
from gputrees.estimators.supervised import Classifier, Regressor
from gputrees.glossary import documented
from gputrees.loading import loadable


@dataclass(kw_only=True, repr=False, eq=False)
class HardExampleBoosting(AdaptiveBoosting):
    """What the two hard-example ensembles share."""

    hard_fraction: float = 0.25
    max_samples: int | float | None = None

    _default_depth = 8
    _sklearn_family = "Bagging"  # which also predicts its members' mean

    def fit(self, X: Any, y: Any) -> Self:
        """Fit each member to the last one's hardest rows, and to a random selection."""
        with self._fitting(X) as start:
            self._choose_estimator()
            dataset = self._read_ordered(X, y, None, start)
            size = draw_count(self.max_samples, dataset.n_rows, None)
            learner = self._learner(dataset, start.training.seed, size)
            boosting = boost_hard_examples(learner, self.n_estimators, size, self.hard_fraction)
            members = list(self._progress_bar(self.n_estimators, boosting))
            self._store(learner.model(members), start.training)
        return self


@documented
@loadable
class HardExampleBoostingClassifier(Classifier, HardExampleBoosting):
    """The mean probabilities of classifiers that each saw the last one's hardest rows.

    A row's error is one minus the probability that the latest member gave its true class.
    """

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """What `predict_proba` would give after each round."""
        return self._staged(X, "predict_proba")


@documented
@loadable
class HardExampleBoostingRegressor(Regressor, HardExampleBoosting):
    """The mean of regressors that each saw the rows with the last one's largest residuals."""
