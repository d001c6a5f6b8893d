"""The links of `gputrees.model.combining`, each of which takes NumPy some fifty passes."""

import numpy as np

from gputrees.arithmetic.elementary import exp
from gputrees.backends.numba import lanes
from gputrees.backends.numba.compiler import kernel
from gputrees.backends.numba.lanes import WIDTH
from gputrees.backends.numba.memory import on_stack, pointers
from gputrees.model import combining
from gputrees.model.record import Record


def link(model: Record, scores: np.ndarray) -> np.ndarray:
    """See `Backend.link`."""
    if model.link == "exp":
        values = np.divide(scores, model.temperature, order="C")
        exponentiate(values)
        return values
    if model.link in ("logistic", "softmax"):
        shares = np.empty((len(scores), scores.shape[1] + (model.link == "logistic")))
        _softmax(scores, model.temperature, shares)
        return shares
    return combining.linked(model, scores)


@kernel
def _softmax(scores: np.ndarray, temperature: float, out: np.ndarray) -> None:
    """If `out` has one more column than `scores`, the first class scores zero."""
    n_rows, n_classes = out.shape
    first = n_classes - scores.shape[1]
    for row in range(n_rows):
        out[row, 0] = 0.0
        for column in range(first, n_classes):
            out[row, column] = scores[row, column - first]
        largest = out[row, 0]
        for column in range(1, n_classes):
            largest = out[row, column] if out[row, column] > largest else largest
        for column in range(n_classes):
            out[row, column] = (out[row, column] - largest) / temperature
    exponentiate(out)
    for row in range(n_rows):
        total = 0.0
        for column in range(n_classes):
            total += out[row, column]
        for column in range(n_classes):
            out[row, column] /= total


@kernel
def exponentiate(values: np.ndarray) -> None:
    """In place, through a buffer that lets the last few fill a vector too."""
    items, held = pointers(values), on_stack(WIDTH, np.float64)
    lanes.store(held, 0, 0.0)
    for first in range(0, values.size, WIDTH):
        if first + WIDTH <= values.size:
            lanes.store(items, first, exp(lanes.load(items, first)))
            continue
        for item in range(first, values.size):
            held[item - first] = items[item]
        lanes.store(held, 0, exp(lanes.load(held, 0)))
        for item in range(first, values.size):
            items[item] = held[item - first]
