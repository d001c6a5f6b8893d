"""What each predicting method makes of a model's scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gputrees.arrays import Array, beside, to_host
from gputrees.model import combining
from gputrees.model.combining import Finish
from gputrees.model.record import Record


class Response(NamedTuple):
    """Two steps from scores to a result: one on each block of rows, and one on the whole."""

    finish: Finish
    present: Callable[[Record, Array], Any] = lambda _, result: result

    def of(self, model: Record, scores: Array) -> Any:
        """Both steps at once."""
        return self.present(model, self.finish(model, scores))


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


@np.errstate(divide="ignore")
def _log_probabilities(model: Record, scores: Array) -> Array:
    return np.log(combining.linked(model, scores))


RESPONSES = {
    "predict": Response(combining.predicted, labelled),
    "predict_proba": Response(combining.linked, _by_output),
    "predict_log_proba": Response(_log_probabilities, _by_output),
    "decision_function": Response(combining.decision),
    "encoded": Response(combining.predicted),  # class numbers in place of labels
}
