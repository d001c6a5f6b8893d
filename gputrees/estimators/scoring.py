"""scikit-learn's scorers, on scores that are already worked out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from gputrees.arrays import Array, to_host
from gputrees.estimators.answers import by_output, labelled
from gputrees.model import combining
from gputrees.model.record import Record


class _Answered(BaseEstimator):
    """Stands in for a fitted estimator. The `X` that it is asked about is already its scores."""

    def __init__(self, model: Record) -> None:
        self.model = model
        if model.classes:
            self.classes_ = list(model.classes) if model.n_outputs > 1 else model.classes[0]

    def predict(self, X: np.ndarray) -> np.ndarray:
        return labelled(self.model, combining.predicted(self.model, X))

    def predict_proba(self, X: np.ndarray) -> Any:
        return by_output(self.model, combining.linked(self.model, X))

    @available_if(lambda self: self.model.combination == "sum")
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        """A booster's, which scorers of rank prefer to its probabilities."""
        return combining.decision(self.model, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.model.classes else "regressor"
        return tags


def scorer_of_scores(scoring: str, model: Record) -> Callable[..., float]:
    """The scorer of this name, as a function of (scores, encoded target, any `sample_weight`).

    Only the model's classes and link matter, so it need not have the members that gave the scores.
    """
    scorer, stand_in = get_scorer(scoring), _Answered(model)

    def score(scores: Array, encoded: Array, sample_weight: Array | None = None) -> float:
        weights = {} if sample_weight is None else {"sample_weight": to_host(sample_weight)}
        return scorer(stand_in, to_host(scores), labelled(model, to_host(encoded)), **weights)

    return score
