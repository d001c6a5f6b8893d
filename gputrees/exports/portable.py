"""What every export starts from: trees, what their leaves say, and how that becomes an answer."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gputrees.data.schema import Schema, column_label
from gputrees.model.forest import features_of
from gputrees.model.trees import Trees

#: "mean" divides the sum of the leaves by their number. "softmax" is AdaBoost's for classes: it
#: divides the sum by that of the votes, and by one less than the classes, before a softmax.
#: "median" is AdaBoost's for values: the median of the leaves, weighted by the votes.
Combination = Literal["mean", "softmax", "median"]


@dataclass(frozen=True)
class Portable:
    """A fitted predictor, on the host. Its input is a matrix of numbers and category codes."""

    model: Trees
    schema: Schema
    #: Each output's classes; empty for regression.
    classes: list[np.ndarray]
    #: float64 (leaves, classes or outputs).
    leaf_values: np.ndarray
    combination: Combination = "mean"
    #: (trees,): each tree's say, unless the combination is the mean. Integers for the median.
    votes: np.ndarray | None = None

    @property
    def divisor(self) -> float:
        """What the sum of the leaves is divided by, to give scores."""
        return float(self.model.n_trees if self.votes is None else self.votes.cumsum()[-1])

    @property
    def temperature(self) -> float:
        """What scores are divided by before a softmax."""
        return max(self.leaf_values.shape[1] - 1.0, 1.0)

    def refuse_splits(self, is_refused: np.ndarray, target: str, reason: str) -> None:
        """Raise an error that names the column of the first split that `is_refused`."""
        if is_refused.any():
            feature = features_of(self.model.forest.splits)[is_refused.argmax()]
            label = column_label(self.schema.names, int(feature))
            raise ValueError(f"Cannot export to {target}: column {label} {reason}")

    def refuse_large_integers(self, target: str) -> None:
        """Refuse a split between integers that a matrix of floats cannot tell apart."""
        has_origin = np.array([column.origin != 0 for column in self.schema.columns])
        self.refuse_splits(
            has_origin[features_of(self.model.forest.splits)],
            target,
            "holds integers beyond 2**53, which a float input cannot tell apart. Subtract an "
            "offset from it, and fit again.",
        )


def members_of(masks: np.ndarray) -> np.ndarray:
    """bool (masks, 64): the category codes in each uint64 mask."""
    octets = masks.astype("<u8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, bitorder="little").view(bool)
