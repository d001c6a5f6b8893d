"""From sums of leaf values to predictions. See kernels/predict/finish.cuh.

As array operations, a link takes some fifty launches, and CuPy compiles a kernel for each kind.
"""

import numpy as np

from gputrees.arrays import Array
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.device import Device
from gputrees.model import combining
from gputrees.model.record import Model, Record

_LINKS = ("exp", "logistic", "softmax")


def scores_of_sums(device: Device, model: Model, sums: Array) -> Array:
    """See `Backend.scores`. They take the place of the sums."""
    base = None
    if model.base.any():
        key = "base", device.driver.number, model.base.tobytes()
        padding = 0, sums.shape[1] - len(model.base)
        base = model.trees.cached(key, lambda: device.persist(np.pad(model.base, padding)))
    arguments = _matrix(sums), combining.divisor(model), base
    device.kernels("predict").spread("scale_sums", sums.size, *arguments)
    return sums


def link(device: Device, model: Record, scores: Array) -> Array:
    """See `Backend.link`."""
    if model.link not in _LINKS:
        return combining.linked(model, scores)
    n_columns = 2 if model.link == "logistic" else scores.shape[1]
    predictions = device.xp.empty((len(scores), n_columns), np.float64)
    arguments = _matrix(scores), _LINKS.index(model.link), model.temperature, _matrix(predictions)
    device.kernels("predict").spread("link_scores", len(scores), *arguments)
    return predictions


def best_classes(device: Device, model: Record, scores: Array) -> Array:
    """See `Backend.best_classes`."""
    if model.n_outputs > 1:
        return combining.predicted(model, scores)
    classes = device.xp.empty((len(scores), 1), np.int64)
    arguments = _matrix(scores), int(model.link == "logistic"), classes
    device.kernels("predict").spread("choose_classes", len(scores), *arguments)
    return classes


def _matrix(array: Array) -> Struct:
    return Struct(items=array, n_rows=Int64(len(array)), n_columns=array.shape[1])
