"""AdaBoost.R2's work on rows, with one wait a round. See kernels/forest/reweighting.cu."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.device import Device

_LOSSES = ("linear", "square", "exponential")
_TOTALS_BYTES = 40
_MISSED_WEIGHT, _WEIGHT = 2, 3  # words of `Totals`


def weigh_errors(
    device: Device, predicted: Array, truth: Array, weights: Array, loss: str
) -> tuple[float, Callable[[float], Array]]:
    """See `WeighsErrors`."""
    xp, n_rows = device.xp, len(weights)
    blocks = device.resident_blocks(n_rows)
    totals = xp.zeros((1, _TOTALS_BYTES), np.uint8)
    rows = Struct(weights=weights, losses=xp.empty(n_rows), totals=totals, n_rows=Int64(n_rows))

    def launch(name: str, *arguments: Any) -> None:
        device.kernels("reweighting").launch(name, blocks, rows, *arguments)

    def next_weights(vote: float) -> Array:
        found = xp.empty(n_rows, np.int64)
        launch("total_next_weights", vote)
        launch("write_next_weights", vote, found)
        return found

    launch("find_residuals", device.contiguous(predicted), device.contiguous(truth))
    launch("weigh_losses", _LOSSES.index(loss))
    words = to_host(totals).view(np.int64)[0]
    return float(words[_MISSED_WEIGHT]) / float(words[_WEIGHT]), next_weights
