"""A target to score a model against. Every backend gets the same figures."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gputrees.arrays import Array
from gputrees.data import labels
from gputrees.data.fixed_point import fixed_point_sum
from gputrees.model import combining
from gputrees.model.record import Record
from gputrees.prediction.scorers import score_by_name


@dataclass(frozen=True)
class GroundTruth:
    """The true targets of some rows."""

    #: (rows, outputs): class numbers, or values.
    encoded: Array
    model: Record
    #: The name of a scikit-learn scorer to measure the error by.
    scoring: str | None = None

    @classmethod
    def of(cls, model: Record, y: Any, n_rows: int, owner: str) -> "GroundTruth":
        """A user's `y`, on the host. A class that `fit` did not see is never predicted."""
        return cls(labels.encode_like(model.classes, model.n_outputs, y, n_rows, owner), model)

    def __getitem__(self, rows: Array) -> "GroundTruth":
        return replace(self, encoded=self.encoded[rows])

    def error(self, scores: Array) -> float:
        """The share of wrong classes, or the mean squared error; or else minus the `scoring`."""
        if self.scoring is not None:
            return -score_by_name(self.scoring, self.model, scores, self.encoded)
        return self.error_of(combining.predicted(self.model, scores))

    def error_of(self, predicted: Array) -> float:
        """The default `error`, from (rows, outputs) class numbers or values."""
        if self.model.classes:
            return int((predicted != self.encoded).sum()) / predicted.size
        return _mean_square(predicted - self.encoded)

    def score(self, scores: Array) -> float:
        """The share of rows whose classes are all right, or the mean of the outputs' R²."""
        predicted = combining.predicted(self.model, scores)
        if self.model.classes:
            return int((predicted == self.encoded).all(axis=1).sum()) / len(predicted)
        return float(np.mean(list(map(_r2, self.encoded.T, predicted.T))))


def _mean_square(values: Array) -> float:
    squares = values * values
    unit = float(squares.max()) * 2.0 ** (squares.size.bit_length() - 62) or 1.0
    return int((squares / unit).astype(np.int64).sum()) * unit / squares.size


def _r2(truth: Array, predicted: Array) -> float:
    offsets = truth - truth[0]  # so that a constant has no variance at all
    variance = _mean_square(offsets - fixed_point_sum(offsets) / len(truth))
    error = _mean_square(predicted - truth)
    return 1.0 - error / variance if variance else float(error == 0)
