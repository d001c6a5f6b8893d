"""Several outputs that each have a loss of their own: values, labels or quantiles."""

from fractions import Fraction
from typing import Self

import numpy as np

from gputrees.arrays import Array
from gputrees.model.record import Link
from gputrees.objectives.base import Objective, TargetSummary


class EachOutput(Objective):
    """The mean of some objectives of one kind. Each takes its own column of `y`, or the only one.

    A fit works through the `parts` one by one, so that each has its fused kernel.
    """

    def __init__(self, parts: tuple[Objective, ...], link: Link | None = None) -> None:
        self.parts, self.n_outputs, self.link = parts, len(parts), link or parts[0].link
        self.derivative_bounds, self.is_robust = parts[0].derivative_bounds, parts[0].is_robust
        self.loss_factor = Fraction(parts[0].loss_factor, len(parts))

    def loss(self, y: Array, raw: Array) -> Array:
        scores, targets = raw.reshape(len(raw), -1), y.reshape(len(y), -1)
        return sum(
            part.loss(targets[:, output % targets.shape[1]], scores[:, output])
            for output, part in enumerate(self.parts)
        )

    def check_targets(self, low: float, high: float, name: str) -> None:
        self.parts[0].check_targets(low, high, name)

    def adapted(self, targets: TargetSummary) -> Self:
        parts = tuple(part.adapted(own) for part, own in self._beside(targets))
        return type(self)(parts, self.link)

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        return np.concatenate([part.base_score(own) for part, own in self._beside(targets)])

    def leaf_quantiles(self) -> list[float]:
        return [quantile for part in self.parts for quantile in part.leaf_quantiles()]

    def typical_hessian(self, targets: TargetSummary) -> float:
        return min(part.typical_hessian(own) for part, own in self._beside(targets))

    def least_typical_gradient(self, targets: TargetSummary) -> float:
        return min(part.least_typical_gradient(own) for part, own in self._beside(targets))

    def largest_step(self, learning_rate: float) -> float:
        return self.parts[0].largest_step(learning_rate)

    def _beside(self, targets: TargetSummary) -> list[tuple[Objective, TargetSummary]]:
        return [(part, targets.of_output(output)) for output, part in enumerate(self.parts)]
