"""The methods that classifiers and regressors predict with."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from gputrees.data.labels import read_target
from gputrees.estimators.predictor import Predictor


class Classifier(ClassifierMixin, Predictor):
    """An estimator of classes."""

    def predict(self, X: Any) -> Any:
        """Each row's most probable class; ties go to the first in `classes_`."""
        return self._predict(X, "predict")

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class in `classes_`, for each row; a list for several outputs."""
        return self._predict(X, "predict_proba")

    def predict_log_proba(self, X: Any) -> Any:
        """The natural logarithm of `predict_proba`."""
        return self._predict(X, "predict_log_proba")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose labels are all predicted right."""
        X, y, sample_weight = self._opened(X, y, sample_weight)
        return self._score(y, self.predict(X), sample_weight)

    def _score(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        y, predicted, weights = map(self._gathered, (y, predicted, sample_weight))
        y = read_target(y, len(predicted), type(self).__name__)
        if predicted.ndim == 1 and _suits_metrics(y) and _suits_metrics(predicted):
            return accuracy_score(y, predicted, sample_weight=weights)
        is_right = (y.reshape(predicted.shape) == predicted).reshape(len(y), -1).all(axis=1)
        return float(np.average(is_right, weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = isinstance(self, MultiOutputMixin)
        return tags


class Regressor(RegressorMixin, Predictor):
    """An estimator of values."""

    def predict(self, X: Any) -> Any:
        """Each row's value."""
        return self._predict(X, "predict")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², which is the share of the variance of `y` that the predictions explain."""
        X, y, sample_weight = self._opened(X, y, sample_weight)
        return self._score(y, self.predict(X), sample_weight)

    def _score(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        y, predicted, weights = map(self._gathered, (y, predicted, sample_weight))
        return r2_score(y, predicted, sample_weight=weights)


def _suits_metrics(labels: np.ndarray) -> bool:
    """Whether labels are numbers or text: scikit-learn's metrics refuse any others."""
    return labels.dtype.kind in "biuf" or isinstance(labels.flat[0], str)
