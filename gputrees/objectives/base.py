"""What every objective has."""

import math
from fractions import Fraction
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from gputrees.arithmetic.elementary import log
from gputrees.arrays import Array
from gputrees.data.examples import Examples
from gputrees.model.record import Link

#: The fused kernels, as kernels/boosting/arithmetic.cuh numbers them. With `HANDED`, a session is
#: handed the gradients that the objective's own method gives.
SQUARED, PINBALL, POISSON, GAMMA, LOGISTIC, SOFTMAX, HUBER, TWEEDIE, HANDED = range(9)

LEAST_MEAN = 1e-100  # where every count left in training is zero, the score must still be finite
_LEAST_SHARE = 1e-15  # likewise, of a class with no weight
#: On a logarithmic scale. A rare class has almost no curvature, so its Newton steps can be in the
#: thousands, and a fit never recovers from the rows that such a step carries along.
_LARGEST_STEP = 10.0


class TargetSummary(Protocol):
    """Weighted statistics of the training rows' targets, wherever those rows are."""

    def mean(self) -> float: ...
    def quantile(self, share: float) -> float: ...
    def class_shares(self) -> np.ndarray: ...
    def of_output(self, output: int) -> "TargetSummary": ...

    def spread(self, centre: float) -> float:
        """The median distance from `centre` of the targets that differ from it, or else zero."""

    def mean_hessians(self) -> np.ndarray:
        """Each output's mean hessian at the base score. Only `typical_hessian` may ask for it."""


class KernelArguments(NamedTuple):
    """The losses' parameters, as the fused kernels take them. Each kernel reads only its own."""

    quantile: float = 0.0
    smoothing: float = 0.0
    delta: float = 0.0
    power: float = 0.0


class Objective:
    """A loss for gradient boosting. Pass an instance of a subclass as a booster's `loss`.

    A subclass needs only `gradients`. With `loss`, early stopping has something to watch. `link`
    says what a regressor predicts, and `base_score` where the fit starts.

    `y` and `raw` are float64 arrays in the backend's own memory: NumPy's on a CPU, and CuPy's on a
    GPU. `raw` holds the predictions before the link, with any offset, as (rows,) or else (rows,
    outputs). A classifier's `y` holds indices into `classes_`. The booster applies the weights.
    """

    #: How raw scores become a regressor's values: "identity" or "exp".
    link: Link = "identity"
    #: The fused kernel that gives the same bits as `gradients` and `loss`.
    kernel: ClassVar[int] = HANDED
    #: The largest |gradient| and hessian at a weight of one, if known. It saves a pass a tree.
    derivative_bounds: tuple[float, float] | None = None
    #: What `loss` is multiplied by when it is reported.
    loss_factor: int | Fraction = 1
    #: The most that one round may move a score. On a logarithmic scale, a Newton step can
    #: overshoot by orders of magnitude, and later rounds make up for it with wilder steps still.
    largest_change: ClassVar[float] = math.inf
    #: How many scores a row has.
    n_outputs: int = 1
    #: Whether a few wild targets leave the gradients of the others their digits.
    is_robust: bool = False
    #: Whether `gradients` may move `base_score` to suit offsets. A bare function starts from zero.
    has_start: bool = True

    @property
    def has_kernel(self) -> bool:
        """Whether a session works out the gradients itself, or must be handed them."""
        return self.kernel != HANDED

    def gradients(self, y: Array, raw: Array) -> tuple[Array, Array]:
        """The first and second derivatives of the loss by each raw score, in the shape of `raw`."""
        raise NotImplementedError

    def loss(self, y: Array, raw: Array) -> Array:
        """Each row's loss, of shape (rows,). Lower is better."""
        raise NotImplementedError

    def base_score(self, targets: TargetSummary) -> np.ndarray:
        """The raw score that every row starts from. By default, it predicts the mean target.

        `targets` has the methods `mean()` and `quantile(share)`, which heed the weights.
        """
        if self.link in ("identity", "exp"):
            mean = np.array([targets.mean()])
            return mean if self.link == "identity" else log(np.maximum(mean, LEAST_MEAN))
        logs = log(np.maximum(targets.class_shares(), _LEAST_SHARE))
        if self.link != "softmax":
            return np.diff(logs)
        return logs - float(sum(map(Fraction, logs)) / len(logs))

    def loss_of(self, examples: Examples, raw: Array) -> Array:
        """`loss` of one shard's rows. A loss that needs more than their `y` overrides it."""
        return self.loss(examples.y, raw)

    def check_targets(self, low: float, high: float, name: str) -> None:
        """Raise a ValueError if the loss is not defined from `low` to `high`."""

    def adapted(self, targets: TargetSummary) -> Self:
        """The same objective, with any parameters set that follow from the training rows."""
        return self

    def leaf_quantiles(self) -> list[float]:
        """By output, the quantile of its residuals that a leaf takes; none for Newton steps."""
        return []

    def kernel_arguments(self) -> KernelArguments:
        """What its `kernel` must know of its parameters."""
        return KernelArguments()

    def typical_hessian(self, targets: TargetSummary) -> float:
        """The order of size of a hessian, if that depends on the targets' unit."""
        return 1.0

    def least_typical_gradient(self, targets: TargetSummary) -> float:
        """Most rows' first |gradient| for the faintest output, as a share of its bound; or zero."""
        return 0.0

    def largest_step(self, learning_rate: float) -> float:
        """The bound on a leaf's value either way, before the learning rate."""
        step = math.inf if self.link == "identity" else _LARGEST_STEP
        return min(step, self.largest_change / learning_rate)
