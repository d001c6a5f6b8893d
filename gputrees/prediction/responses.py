"""What each predicting method makes of a model's scores.

A `method` is the name of an estimator's method, or "encoded" for `predict` with class numbers in
place of labels.
"""

from typing import Any

import numpy as np

from gputrees.arrays import Array, beside, to_host
from gputrees.backends.numpy.backend import NumpyBackend
from gputrees.backends.protocol import Backend
from gputrees.model import combining
from gputrees.model.record import Record

_ARRAY_CODE = NumpyBackend()  # its links leave scores where they are, on the host or a device


def finish_block(backend: Backend, model: Record, method: str, scores: Array) -> Array:
    """A method's numbers, from the scores of a block of rows in the backend's memory."""
    if method == "decision_function":
        return combining.decision(model, scores)
    if method == "predict_log_proba":
        with np.errstate(divide="ignore"):
            return np.log(backend.link(model, scores))
    if method == "predict_proba" or not model.classes:
        return backend.link(model, scores)
    return backend.best_classes(model, scores)


def present(model: Record, method: str, finished: Array) -> Any:
    """All the rows' numbers, in the form that the method returns."""
    if method == "predict":
        return labelled(model, finished)
    if method in ("predict_proba", "predict_log_proba"):
        return _by_output(model, finished)
    return finished


def respond(model: Record, method: str, scores: Array) -> Any:
    """Both steps at once, where the scores are."""
    return present(model, method, finish_block(_ARRAY_CODE, model, method, scores))


def labelled(model: Record, predicted: Array) -> Array:
    """Values as they are, or the labels of class numbers. Only numbers stay on a device."""
    if not model.classes:
        return predicted if predicted.shape[1] > 1 else predicted[:, 0]
    if any(classes.dtype.kind not in "biuf" for classes in model.classes):
        predicted = to_host(predicted)
    columns = [beside(c, predicted)[predicted[:, at]] for at, c in enumerate(model.classes)]
    return np.column_stack(columns) if model.n_outputs > 1 else columns[0]


def _by_output(model: Record, columns: Array) -> Any:
    """An array with a column for every class, or a list of them for several outputs.

    A booster's labels have a column each, for their second class.
    """
    if model.link == "labels":
        return columns[:, 1::2].copy()
    return [columns[:, span] for span in model.class_spans] if model.n_outputs > 1 else columns
