"""The methods that predict. Each estimator takes those that suit it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Bunch

from gputrees.arrays import Array, beside, in_kind, on_device, to_host
from gputrees.backends import device_of
from gputrees.data.labels import read_target
from gputrees.estimators.engine import Engine
from gputrees.estimators.fitting import fitted_record
from gputrees.explain.truth import Truth
from gputrees.model import combining
from gputrees.model.record import Record

#: A step from scores toward a method's result.
Step = Callable[[Record, Array], Any]


def predict(self: Any, X: Any) -> Any:
    """Each row's value, or its most probable class; ties go to the first in `classes_`."""
    return answer(self, X, combining.predicted, labelled)


def predict_proba(self: Any, X: Any) -> Any:
    """The probability of each class in `classes_`, for each row; a list for several outputs."""
    return answer(self, X, combining.linked, by_output)


def predict_log_proba(self: Any, X: Any) -> Any:
    """The natural logarithm of `predict_proba`."""
    return answer(self, X, _log_probabilities, by_output)


def decision_function(self: Any, X: Any) -> Any:
    """Each class's score or, for two classes, how far the second leads."""
    return answer(self, X, combining.decision)


def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The share of rows whose labels are all predicted right or, for a regressor, R²."""
    return _score(self, y, self.predict(X), sample_weight)


def staged_predict(self: Any, X: Any) -> Iterator[Any]:
    """What `predict` would give after each round."""
    return staged(self, X, combining.predicted, labelled)


def staged_predict_proba(self: Any, X: Any) -> Iterator[Any]:
    """What `predict_proba` would give after each round."""
    return staged(self, X, combining.linked)


def staged_decision_function(self: Any, X: Any) -> Iterator[Any]:
    """What `decision_function` would give after each round."""
    return staged(self, X, combining.decision)


def staged_score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
    """What `score` would give after each round."""
    return (_score(self, y, stage, sample_weight) for stage in staged_predict(self, X))


def error_curve(self: Any, X: Any, y: Any, *, out_of_bag: bool | None = None) -> Bunch:
    """The share of wrong classes, or the mean squared error, after each round.

    Returns
    -------
    Bunch of `errors`, of shape (rounds,), and `out_of_bag`, which cannot be true here.
    """
    model = fitted_record(self)
    if out_of_bag:
        raise ValueError("Boosting has no out-of-bag rows: each member depends on every row.")
    stages = map(to_host, staged(self, X, combining.predicted))
    first = next(stages)
    truth = Truth.of(model, y, len(first), type(self).__name__)
    errors = [truth.error_of(first), *map(truth.error_of, stages)]
    return Bunch(errors=np.array(errors), out_of_bag=False)


def answer(estimator: Any, X: Any, by_block: Step, at_end: Step | None = None) -> Any:
    """The scores of `X` after two steps: one on each block of rows, and one on the whole."""
    question = partial(_finished_scores, by_block, at_end)
    return estimator._engine().answer(question, fitted_record(estimator), X)


def staged(estimator: Any, X: Any, *steps: Step) -> Iterator[Any]:
    """The scores of `X` after each round, taken through the `steps`."""
    model = fitted_record(estimator)
    with device_of(X):
        engine = estimator._engine()
        table = engine.read(model, X)
        place = engine.backend.asarray if on_device(X) else to_host
        stages = combining.staged_scores(model, engine.member_answers(model, table), place)
    while True:
        with device_of(X):  # for each stage anew, since the caller's code runs between them
            if (stage := next(stages, None)) is None:
                return
            for step in steps:
                stage = step(model, stage)
        yield in_kind(stage, X)


def labelled(model: Record, predicted: Array) -> Array:
    """Values as they are, or the labels of class numbers. Only numbers stay on a device."""
    if not model.classes:
        return predicted if model.n_outputs > 1 else predicted[:, 0]
    if any(classes.dtype.kind not in "biuf" for classes in model.classes):
        predicted = to_host(predicted)
    columns = [beside(c, predicted)[predicted[:, at]] for at, c in enumerate(model.classes)]
    return np.column_stack(columns) if model.n_outputs > 1 else columns[0]


def by_output(model: Record, columns: Array) -> Any:
    """An array with a column for every class, or a list of them for several outputs."""
    return [columns[:, span] for span in model.class_spans] if model.n_outputs > 1 else columns


def _finished_scores(
    by_block: Step, at_end: Step | None, engine: Engine, model: Record, table: Any
) -> Any:
    result = engine.scores(model, table, by_block)
    return result if at_end is None else at_end(model, result)


@np.errstate(divide="ignore")
def _log_probabilities(model: Record, scores: Array) -> Array:
    return np.log(combining.linked(model, scores))


def _score(estimator: Any, y: Any, predicted: Any, sample_weight: Any) -> float:
    y, predicted, weights = map(estimator._engine().gathered, (y, predicted, sample_weight))
    model = fitted_record(estimator)
    if not model.classes:
        return r2_score(y, predicted, sample_weight=weights)
    y = read_target(y, len(predicted), type(estimator).__name__)
    if model.n_outputs == 1 and _suits_metrics(y) and _suits_metrics(predicted):
        return accuracy_score(y, predicted, sample_weight=weights)
    is_right = (y.reshape(predicted.shape) == predicted).reshape(len(y), -1).all(axis=1)
    return float(np.average(is_right, weights=weights))


def _suits_metrics(labels: np.ndarray) -> bool:
    """Whether labels are numbers or text: scikit-learn's metrics refuse any others."""
    return labels.dtype.kind in "biuf" or isinstance(labels.flat[0], str)
