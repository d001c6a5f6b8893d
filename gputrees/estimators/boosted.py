"""Ensembles whose members are fitted in rounds, so that they can predict after each."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from gputrees.arrays import in_kind, to_host
from gputrees.backends import device_of
from gputrees.builder.adaboost.learners import Learner, TreeLearner
from gputrees.builder.foreign import ForeignDataset, ForeignLearner
from gputrees.builder.sampling import RowSampler
from gputrees.data.fixed_point import fixed_weights
from gputrees.data.targets import DrawLimits
from gputrees.estimators.ensemble import Ensemble
from gputrees.explain.truth import GroundTruth
from gputrees.prediction.predict import staged_predict


class Boosted(Ensemble):
    """What every kind of boosting shares."""

    def staged_predict(self, X: Any) -> Iterator[Any]:
        """What `predict` would give after each round."""
        return self._staged(X, "predict")

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """What `score` would give after each round."""
        X, y, sample_weight = self._opened(X, y, sample_weight)
        return (self._score(y, stage, sample_weight) for stage in self.staged_predict(X))

    def error_curve(self, X: Any, y: Any, *, out_of_bag: bool | None = None) -> Bunch:
        """The share of wrong classes, or the mean squared error, after each round.

        Returns
        -------
        Bunch of `errors`, of shape (rounds,), and `out_of_bag`, which cannot be true here.
        """
        return self._error_curve(X, y, out_of_bag)

    def _error_curve(self, X: Any, y: Any, out_of_bag: bool | None, offset: Any = None) -> Bunch:
        model = self._fitted_record()
        if out_of_bag:
            raise ValueError("Boosting has no out-of-bag rows: each member depends on every row.")
        X, y, offset = self._opened(X, y, offset)
        stages = map(to_host, self._staged(X, "encoded", offset))
        first = next(stages)
        truth = GroundTruth.of(model, y, len(first), type(self).__name__)
        errors = [truth.error_of(first), *map(truth.error_of, stages)]
        return Bunch(errors=np.array(errors), out_of_bag=False)

    def _staged(self, X: Any, method: str, offset: Any = None) -> Iterator[Any]:
        X, _, offset = self._opened(X, None, offset)
        with device_of(X):
            stages = staged_predict(*self._read(X), method, offset)
        while True:
            with device_of(X):  # for each stage anew, since the caller's code runs between them
                if (stage := next(stages, None)) is None:
                    return
            yield in_kind(stage, X)


@dataclass(repr=False, eq=False)
class AdaptiveBoosting(Boosted):
    """Clones of an `estimator`, each fitted to the rows that the last one found hard."""

    estimator: Any = None
    _: KW_ONLY
    n_estimators: int = 50
    random_state: Any = None
    verbose: int = 0
    backend: str | None = None
    many_categories: str = "by_target"

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the fall in impurity, as a weighted mean over the members."""
        return self._importances()

    def _learner(self, dataset: Any, seed: int, sample_size: int) -> Learner:
        """The base estimator, ready to be boosted on samples of at most this size."""
        if isinstance(dataset, ForeignDataset):
            return ForeignLearner(dataset, self.estimator_, seed)
        rows = RowSampler(fixed_weights(dataset.target.sample_weight, dataset.n_rows))
        limits = DrawLimits(sample_size)
        return TreeLearner(
            dataset, self.estimator_._forest_config(dataset, seed, rows, limits=limits)
        )
