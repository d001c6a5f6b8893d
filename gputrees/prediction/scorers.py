"""scikit-learn's scorers, on scores that are already worked out."""

from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from gputrees.arrays import Array, to_host
from gputrees.model.record import Record
from gputrees.prediction.responses import labelled, respond

_scorer = cache(get_scorer)


def score_by_name(
    scoring: str, model: Record, scores: Array, encoded: Array, sample_weight: Array | None = None
) -> float:
    """The scorer of this name, on some rows' scores and encoded targets.

    Only the model's classes and link matter, so it need not have the members that gave the scores.
    """
    weights = {} if sample_weight is None else {"sample_weight": to_host(sample_weight)}
    y = labelled(model, to_host(encoded))
    return _scorer(scoring)(_Precomputed(model), to_host(scores), y, **weights)


class _Precomputed(BaseEstimator):
    """Stands in for a fitted estimator. The `X` that it is asked about is already its scores."""

    def __init__(self, model: Record) -> None:
        self.model = model
        if model.classes:
            self.classes_ = list(model.classes) if model.n_outputs > 1 else model.classes[0]

    def predict(self, X: np.ndarray) -> np.ndarray:
        return respond(self.model, "predict", X)

    def predict_proba(self, X: np.ndarray) -> Any:
        return respond(self.model, "predict_proba", X)

    @available_if(lambda self: self.model.combination == "sum")
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        """A booster's, which scorers of rank prefer to its probabilities."""
        return respond(self.model, "decision_function", X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.model.classes else "regressor"
        return tags
