"""Labels and target values, in the integer form that histograms add up."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gputrees.arrays import Array
from gputrees.data.fixed_point import Weights, round_weights, scale_exponent


class DrawLimits(NamedTuple):
    """How many rows a tree's sample draws, and (if known) how often at most it draws each."""

    total: int
    per_row: np.ndarray | None = None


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
    amounts: Array
    #: float64 (outputs,), on the host.
    centres: np.ndarray
    unit: float = 1.0
    #: Real weights are multiplied in before rounding; a tree then adds `amounts` as they are.
    amounts_are_weighted: bool = False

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
            self, labels=place(self.labels), values=place(self.values), amounts=place(self.amounts)
        )


def class_targets(codes: np.ndarray, n_classes: tuple[int, ...]) -> Targets:
    """Targets from (rows, outputs) class numbers."""
    first_channels = np.cumsum((0, *n_classes[:-1]), dtype=np.int32)
    labels = np.ascontiguousarray(codes + first_channels, dtype=np.int32)
    nothing = np.empty((len(codes), 0))
    return Targets(n_classes, labels, nothing, nothing.astype(np.int64), np.empty(0))


def value_targets(
    values: np.ndarray, weights: Weights, limits: DrawLimits | None, *, centred: bool
) -> Targets:
    """Targets from finite float64 (rows, outputs) values.

    Trees take the rows with their `weights` or, given `limits`, with the counts of a sample.
    Poisson's criterion needs the values themselves, and so is not `centred`.
    """
    values = np.ascontiguousarray(values + 0.0)  # adding zero turns −0 into +0
    multiples = weights.multiples[:, None]
    premultiply = limits is None and not weights.are_counts
    centres = np.zeros(values.shape[1])
    if centred:
        centres = np.array([_median(column, weights.multiples) for column in values.T])
    with np.errstate(over="ignore"):
        offsets = np.where(multiples > 0, values - centres, 0.0) * (multiples if premultiply else 1)
    if not np.isfinite(offsets).all():
        raise ValueError("The values in y span too wide a range for float64; rescale them.")

    sizes = np.abs(offsets)
    if limits is None:
        exponent = scale_exponent(sizes, None if premultiply else multiples)
    else:  # either limit keeps a tree's total in range, so take the one that leaves more bits
        exponent = scale_exponent(sizes.max(keepdims=True), np.array(limits.total))
        if limits.per_row is not None:
            exponent = max(exponent, scale_exponent(sizes, limits.per_row[:, None]))
    amounts = np.sign(offsets).astype(np.int64) * round_weights(sizes, exponent)
    labels = np.empty((len(values), 0), np.int32)
    return Targets((), labels, values, amounts, centres, 2.0**-exponent, premultiply)


def _median(values: np.ndarray, multiples: np.ndarray) -> float:
    """The lower weighted median: one of the values, so that centring adds no rounding."""
    if multiples.min() == multiples.max():
        middle = (len(values) - 1) // 2
        return np.partition(values, middle)[middle]
    order = np.argsort(values)
    cumulative = np.cumsum(multiples[order], dtype=np.int64)
    return values[order[np.searchsorted(cumulative, (cumulative[-1] + 1) // 2)]]
