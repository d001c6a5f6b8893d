"""Labels and target values, in the integer form that histograms add up."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gputrees.arrays import Array
from gputrees.data.fixed_point import TOTAL_BITS, Weights, round_weights, scale_exponent

_FEWEST_UNITS = 2**7  # a target that is rounded to fewer units than this has lost its detail


class DrawLimits(NamedTuple):
    """How many rows a tree's sample draws, and (if known) how often at most it draws each."""

    total: int
    #: A (rows, 1) array, or one number for every row.
    per_row: Array | int | None = None


@dataclass(frozen=True)
class Targets:
    """What trees are fitted to. The arrays of the task that is not in use have no columns."""

    #: The number of classes in each output; empty for regression.
    n_classes: tuple[int, ...]
    #: int32 (rows, outputs): each label's channel. The outputs' classes follow one another.
    labels: Array
    #: float64 (rows, outputs): the targets as given, which decide purity.
    values: Array
    #: int64 (rows, outputs): (value − centre) / unit, which a tree multiplies by the row's weight.
    quantised: Array
    #: float64 (outputs,), on the host.
    centres: np.ndarray
    unit: float = 1.0
    #: Real weights are multiplied in before rounding; a tree then adds `quantised` as they are.
    is_premultiplied: bool = False

    @property
    def n_outputs(self) -> int:
        """How many columns the target has."""
        return len(self.n_classes) or len(self.centres)

    @property
    def n_channels(self) -> int:
        """How many class weights or target sums describe a set of rows."""
        return sum(self.n_classes) or len(self.centres)

    def placed(self, place: Callable[[Array], Array]) -> "Targets":
        """The same targets, with `place` applied to each per-row array."""
        return replace(
            self,
            labels=place(self.labels),
            values=place(self.values),
            quantised=place(self.quantised),
        )


def class_targets(codes: Array, n_classes: tuple[int, ...]) -> Targets:
    """Targets from (rows, outputs) class numbers, in the same memory as those."""
    labels = codes.astype(np.int32, order="C", copy=len(n_classes) > 1)
    for output in range(1, len(n_classes)):
        labels[:, output] += sum(n_classes[:output])
    nothing = labels[:, :0]
    return Targets(
        n_classes, labels, nothing.astype(np.float64), nothing.astype(np.int64), np.empty(0)
    )


def value_targets(
    values: Array, weights: Weights, limits: DrawLimits | None, *, centred: bool
) -> Targets:
    """Targets from finite float64 (rows, outputs) values, in the same memory as those.

    Trees take the rows with their `weights` or, given `limits`, with the counts of a sample.
    Poisson's criterion needs the values themselves, and so is not `centred`.
    """
    values = (values + 0.0).astype(np.float64, order="C", copy=False)  # −0 becomes +0
    multiples = 1 if weights.multiples is None else weights.multiples[:, None]
    premultiply = limits is None and not weights.are_counts
    centres = [_median(column, weights) if centred else 0.0 for column in values.T]
    with np.errstate(over="ignore"):
        plain = np.column_stack([values[:, at] - centre for at, centre in enumerate(centres)])
        if weights.counted is not None:
            plain = np.where(multiples > 0, plain, 0.0)
        offsets = plain * multiples if premultiply else plain
    if not np.isfinite(offsets).all():
        raise ValueError("The values in y span too wide a range for float64; rescale them.")

    sizes = abs(offsets)
    if limits is None:
        exponent = scale_exponent(sizes, 1 if premultiply else multiples)
    else:  # either limit keeps a tree's total in range, so take the one that leaves more bits
        exponent = scale_exponent(sizes.max(keepdims=True), limits.total)
        if limits.per_row is not None:
            exponent = max(exponent, scale_exponent(sizes, limits.per_row))
    quantised = np.sign(offsets).astype(np.int64) * round_weights(sizes, exponent)
    mean_multiple = 2.0**TOTAL_BITS / len(values) if premultiply else 1.0
    _warn_of_lost_detail(values, plain, 2.0**-exponent / mean_multiple)
    labels = values[:, :0].astype(np.int32)
    return Targets((), labels, values, quantised, np.array(centres), 2.0**-exponent, premultiply)


def _warn_of_lost_detail(values: Array, offsets: Array, unit: float) -> None:
    """A few huge targets set the unit, and can leave the usual ones too few digits."""
    n_varying = np.count_nonzero(offsets, axis=0)
    n_coarse = n_varying - np.count_nonzero(abs(offsets) >= _FEWEST_UNITS * unit, axis=0)
    if (2 * n_coarse > n_varying).any():
        warnings.warn(
            f"y ranges from {float(values.min()):.6g} to {float(values.max()):.6g}, so widely "
            f"that splits cannot see differences under {unit:.2g}, and most of its values differ "
            "by little more. Remove or clip the extreme values, or fit to a logarithm of y.",
            UserWarning,
            stacklevel=2,
        )


def _median(values: Array, weights: Weights) -> float:
    """The lower weighted median: one of the values, so that centring adds no rounding."""
    if (multiples := weights.uneven) is None:
        return float(np.sort(values)[(len(values) - 1) // 2])
    order = np.argsort(values)
    cumulative = np.cumsum(multiples[order], dtype=np.int64)
    return float(values[order[np.searchsorted(cumulative, (cumulative[-1:] + 1) // 2)]][0])
