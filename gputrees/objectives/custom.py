"""A user's loss, as an objective whose answers are checked."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gputrees.arrays import Array, beside, on_device, to_host
from gputrees.model.record import Link
from gputrees.objectives.base import Objective, TargetSummary


class CustomLossError(ValueError):
    """A user's loss gave something that no tree can be grown on."""


@contextmanager
def naming_round(number: int) -> Iterator[None]:
    """Inside, a `CustomLossError` says which round it came in, counting from one."""
    try:
        yield
    except CustomLossError as error:
        raise ValueError(f"In round {number}, {error}") from None


class Custom(Objective):
    """A function of `(y, raw)`, or an `Objective` of which only the documented members are read.

    So a user's own attribute, such as `kernel`, is never taken for one of ours.
    """

    is_robust = True

    def __init__(self, given: Objective | Callable[..., Any], link: Link, n_outputs: int) -> None:
        self.given, self.link, self.n_outputs = given, link, n_outputs
        self.has_start = isinstance(given, Objective)
        self.has_loss = isinstance(given, Objective) and type(given).loss is not Objective.loss
        self._gradients = given.gradients if isinstance(given, Objective) else given

    def gradients(self, y: Array, raw: Array) -> tuple[Array, Array]:
        answer = self._gradients(_read_only(y), raw)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise CustomLossError(
                f"the loss must return (gradient, hessian), but it gave a {type(answer).__name__}."
            )
        gradient = _checked(answer[0], "gradient", raw, [raw.shape])
        hessian = _checked(answer[1], "hessian", raw, [raw.shape])
        if (least := float(hessian.min())) < 0:
            raise CustomLossError(
                f"the loss gave a negative hessian, {least:g}. Where the loss is not convex, "
                "return a positive stand-in, such as 1."
            )
        return gradient, hessian

    def loss(self, y: Array, raw: Array) -> Array:
        assert isinstance(self.given, Objective)
        shapes = list(dict.fromkeys([raw.shape[:1], raw.shape]))
        losses = _checked(self.given.loss(_read_only(y), raw), "value", raw, shapes)
        return losses if losses.ndim == 1 else sum(losses.T) / self.n_outputs

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        if not isinstance(self.given, Objective):
            return np.zeros(self.n_outputs)
        is_inherited = type(self.given).base_score is Objective.base_score
        start = super().base_score if is_inherited else self.given.base_score
        n_summaries = 1 if self.link == "softmax" else self.n_outputs
        base = np.hstack([start(targets.of_output(output)) for output in range(n_summaries)])
        if base.shape not in ((1,), (self.n_outputs,)) or not np.isfinite(base).all():
            raise ValueError(f"base_score must give a finite number for each output, not {base}.")
        return np.resize(base.astype(np.float64), self.n_outputs)

    def typical_hessian(self, targets: TargetSummary) -> float:
        """It is measured, since a user's hessians may be in any unit.

        It is at most one, since a hessian may be far larger at the start than in later rounds.
        """
        hessians = targets.mean_hessians()
        if not hessians.any():
            raise ValueError(
                "In round 1, the loss gave a hessian of zero for every row. Where the loss has no "
                "curvature, return a positive stand-in, such as 1."
            )
        if self.link not in ("identity", "exp"):  # log odds have no unit
            return 1.0
        return min(float(hessians[hessians > 0].min()), 1.0)


def _read_only(y: Array) -> Array:
    """The targets, which every round shares. CuPy's arrays have no such flag."""
    return np.broadcast_to(y, y.shape)


def _checked(values: Any, name: str, raw: Array, shapes: list[tuple[int, ...]]) -> Array:
    """Finite float64 values of one of some shapes, in the memory that `raw` is in."""
    if not (on_device(values) and isinstance(values, type(raw))):
        values = beside(np.asarray(to_host(values), np.float64), raw)
    if values.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise CustomLossError(f"the loss gave a {name} of shape {values.shape}, not {expected}.")
    values = values.astype(np.float64, copy=False)
    if not np.isfinite(values).all():
        raise CustomLossError(f"the loss gave a {name} that is NaN or infinite.")
    return values
