"""The prediction methods of classifiers and regressors, over one array of scores."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from gputrees.arrays import Array, in_kind, on_device, to_host
from gputrees.builder.predict import sum_over_trees
from gputrees.data.labels import read_target
from gputrees.estimators.explaining import Explainable
from gputrees.estimators.exporting import Exportable
from gputrees.estimators.parameters import CLASS_CRITERIA, OPTIONS, VALUE_CRITERIA, words


class Predictor(Explainable, Exportable):
    """An estimator whose answer is, unless it says otherwise, the mean over its trees."""

    def _scores(self, X: Any) -> Array:
        """float64 (rows, classes or outputs), on the device if `X` is."""
        backend, table = self._read(X)
        total = sum_over_trees(backend, self._model, self._leaf_values(backend), table)
        return total / self._model.n_trees


class Classifier(ClassifierMixin, Predictor):
    """Labels and probabilities. With several outputs, probabilities come as a list."""

    _options = {**OPTIONS, "criterion": (words(*CLASS_CRITERIA),)}  # noqa: RUF012

    def predict(self, X: Any) -> Any:
        """The most probable class of each row; ties go to the first in `classes_`."""
        return self._predictions(self._scores(X), X)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class in `classes_`, for each row."""
        return self._by_output(self._probabilities(X), X)

    def predict_log_proba(self, X: Any) -> Any:
        """The natural logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return self._by_output(np.log(self._probabilities(X)), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose labels are all predicted right."""
        return self._score_predictions(y, self.predict(X), sample_weight)

    def _probabilities(self, X: Any) -> Array:
        return self._scores(X)

    def _split_outputs(self, scores: Array) -> list[Array]:
        ends = np.cumsum([0, *map(len, self._classes_by_output())]).tolist()
        return [scores[:, ends[output] : ends[output + 1]] for output in range(self.n_outputs_)]

    def _by_output(self, scores: Array, X: Any) -> Any:
        parts = [in_kind(part, X) for part in self._split_outputs(scores)]
        return parts if self.n_outputs_ > 1 else parts[0]

    def _predictions(self, scores: Array, X: Any) -> Any:
        """Each output's best class. Labels stay on a device only if they are numbers."""
        columns = []
        for classes, part in zip(
            self._classes_by_output(), self._split_outputs(scores), strict=True
        ):
            stays = on_device(scores) and classes.dtype.kind in "biuf"
            best = part.argmax(axis=1)
            placed = self._select_backend().asarray(classes) if stays else classes
            columns.append(placed[best if stays else to_host(best)])
        return in_kind(np.column_stack(columns) if self.n_outputs_ > 1 else columns[0], X)

    def _score_predictions(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        predicted = np.asarray(to_host(predicted))
        y = read_target(y, len(predicted), type(self).__name__)
        if self.n_outputs_ == 1 and _suits_metrics(y) and _suits_metrics(predicted):
            return accuracy_score(y, predicted, sample_weight=to_host(sample_weight))
        is_right = (y.reshape(predicted.shape) == predicted).reshape(len(y), -1).all(axis=1)
        return float(np.average(is_right, weights=to_host(sample_weight)))


class Regressor(RegressorMixin, Predictor):
    """Values: a vector for one output, and a matrix for several."""

    _options = {**OPTIONS, "criterion": (words(*VALUE_CRITERIA),)}  # noqa: RUF012

    def predict(self, X: Any) -> Any:
        """The predicted value of each row."""
        return self._predictions(self._scores(X), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        return self._score_predictions(y, self.predict(X), sample_weight)

    def _predictions(self, scores: Array, X: Any) -> Any:
        return in_kind(scores if self.n_outputs_ > 1 else scores[:, 0], X)

    def _score_predictions(self, y: Any, predicted: Any, sample_weight: Any) -> float:
        return r2_score(to_host(y), to_host(predicted), sample_weight=to_host(sample_weight))


def _suits_metrics(labels: np.ndarray) -> bool:
    """Whether labels are numbers or text: scikit-learn's metrics refuse any others."""
    return labels.dtype.kind in "biuf" or isinstance(labels.flat[0], str)
