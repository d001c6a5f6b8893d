"""Hard-example boosting, which needs no sample weights."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from gputrees.arrays import in_kind
from gputrees.builder.hard_examples import boost_hard_examples
from gputrees.estimators.boosting import Boosting
from gputrees.estimators.growth import draw_count
from gputrees.estimators.outputs import Classifier, Regressor


@dataclass(repr=False, eq=False)
class HardExampleBoosting(Boosting):
    """What the two hard-example ensembles share."""

    estimator: Any = None
    _: KW_ONLY
    n_estimators: int = 50
    hard_fraction: float = 0.25
    max_samples: int | float | None = None
    random_state: Any = None
    verbose: int = 0
    backend: str | None = None

    _default_depth = 8
    _sklearn_family = "Bagging"  # which also predicts its members' mean

    def fit(self, X: Any, y: Any) -> Self:
        """Fit each member to the last one's hardest rows, and to a random selection."""
        with self._fitting():
            learner, target = self._learner(X, y, None)
            size = self._sample_size(len(target.y))
            members = boost_hard_examples(learner, self.n_estimators, size, self.hard_fraction)
            self._keep(learner, self._run(members))
        return self

    def _sample_size(self, n_rows: int) -> int:
        return draw_count(self.max_samples, n_rows, None)


class HardExampleBoostingClassifier(HardExampleBoosting, Classifier):
    """The mean probabilities of classifiers that each saw the last one's hardest rows.

    A row's error is one minus the probability that the latest member gave its true class.

    Parameters
    ----------
    estimator : classifier or None, default=None
        Any classifier; by default a `DecisionTreeClassifier` of depth 8.
    n_estimators : int, default=50
        The number of members.
    hard_fraction : float, default=0.25
        The share of each sample, after the first, that is the hardest rows. The rest is drawn
        from all rows, with replacement. Zero is plain bagging.
    max_samples : int, float or None, default=None
        The size of a sample, as a count or a share of the rows; None means as many as the rows.
    random_state : int, RandomState or None, default=None
        Seeds the samples, the ties and the members.
    verbose : int, default=0
        Show a progress bar.
    backend : {"auto", "cuda", "numba", "numpy"} or None, default=None
        Overrides the base tree's backend.
    """

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """What `predict_proba` would give after each round."""
        return (in_kind(scores, X) for scores in self._staged_scores(X))


class HardExampleBoostingRegressor(HardExampleBoosting, Regressor):
    """The mean of regressors that each saw the rows with the last one's largest residuals.

    Its parameters are `HardExampleBoostingClassifier`'s, with a `DecisionTreeRegressor` as base.
    """
