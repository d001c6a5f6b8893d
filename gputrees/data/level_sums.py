"""Sums of the target by fold and category, and what they say about each category.

The sums are integers, so the parts of a table add up to the same wherever it is cut.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gputrees.data.fixed_point import TOTAL_BITS

N_FOLDS = 5
#: How many rows at the overall mean a category's own may be mixed with. The folds choose.
_SMOOTHINGS = (1.0, 4.0, 16.0, 64.0, 256.0)
#: Each tail of the target is a hundredth of the rows, up to this many.
_TAIL_ROWS = 1000
_WILD_RANGE = 4  # tails are wild if they make the range this many times as wide
#: Means that agree with the other folds' by z standard errors save at most 2z² rows' variance. So
#: under one column of noise in a hundred saves as much as this.
_CHANCE_ROWS = 12


class Extent(NamedTuple):
    """What sets the units of the sums. Only rows of positive weight count."""

    n_rows: int
    largest_weight: float
    #: float64 (a few rows, outputs): each output's least values, rising, and its greatest, falling.
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, targets: np.ndarray, largest_weight: float) -> "Extent":
        """The extent of some float64 (rows, outputs) targets."""
        return cls(len(targets), largest_weight, _least(targets), -_least(-targets))

    @classmethod
    def joined(cls, parts: list["Extent"]) -> "Extent":
        """The extent of all the parts' rows."""
        sizes, weights, lows, highs = zip(*parts, strict=True)
        return cls(sum(sizes), max(weights), _least(np.vstack(lows)), -_least(-np.vstack(highs)))

    def without_wild_tails(self) -> list["Extent"]:
        """A narrower extent, if a few values of some output lie far beyond the rest."""
        tail = min(self.n_rows // 100, _TAIL_ROWS)
        whole, rest = (self.high[row] / 2 - self.low[row] / 2 for row in (0, tail))
        if not ((rest > 0) & (rest < whole / _WILD_RANGE)).any():
            return []
        return [self._replace(low=self.low[tail:], high=self.high[tail:])]

    def shares(self, values: np.ndarray, output: int) -> np.ndarray:
        """One output's values, clipped to a scale from 0 at the least to 1 at the greatest."""
        low, high = self.low[0, output] / 2, self.high[0, output] / 2  # halves cannot overflow
        return (np.clip(values / 2, low, high) - low) / ((high - low) or 1.0)

    def units(self, weights: np.ndarray) -> np.ndarray:
        """`weights`, on a scale where no total passes 2⁶¹."""
        return np.ldexp(weights / self.largest_weight, TOTAL_BITS - self.n_rows.bit_length())


@dataclass(frozen=True)
class LevelSums:
    """One output's sums over one column. A *stratum* is fold × levels + the category's code."""

    n_rows: int
    #: int64 (strata,).
    weights: np.ndarray
    #: int64 (strata, channels): weighted values, or each class's weight if there are over two.
    totals: sparse.csr_array
    #: The weighted sum of the squares of all that `totals` adds up.
    squares: int

    @classmethod
    def of(
        cls,
        strata: np.ndarray,
        n_levels: int,
        target: np.ndarray,
        units: np.ndarray,
        n_classes: int,
    ) -> "LevelSums":
        """The sums of rows that weigh `units`. `target` is class numbers, or values from 0 to 1."""
        shape = (N_FOLDS * n_levels, n_classes if n_classes > 2 else 1)
        channels, values = (target, 1.0) if n_classes > 2 else (np.zeros_like(strata), target)
        weights = np.zeros(shape[0], np.int64)
        np.add.at(weights, strata, _whole(units))
        totals = sparse.csr_array((_whole(units * values), (strata, channels.astype(int))), shape)
        return cls(len(strata), weights, totals, int(_whole(units * values * values).sum()))

    def __add__(self, other: "LevelSums") -> "LevelSums":
        return LevelSums(*(own + vars(other)[name] for name, own in vars(self).items()))


class Statistics(NamedTuple):
    """A number for each category, which is close for categories whose targets are alike."""

    #: The share of the target's variance that the other folds' means explain in each fold.
    explained: float
    #: float64 (levels,), from all rows; and (folds, levels), from all rows but a fold's.
    overall: np.ndarray
    out_of_fold: np.ndarray
    #: bool (folds, levels): whether the other folds have the category.
    is_known: np.ndarray

    def beats_chance(self, n_rows: int) -> bool:
        """Whether categories with no effect would seldom explain as much of so many rows."""
        return self.explained * n_rows > _CHANCE_ROWS


class _Sample(NamedTuple):
    """Each category's sums over some folds, in units of the mean row's weight."""

    weights: np.ndarray
    totals: sparse.csr_array


def statistics_of(sums: LevelSums) -> Statistics:
    """Each category's smoothed statistic, with the smoothing that predicts other folds best."""
    weights = sums.weights.reshape(N_FOLDS, -1)
    n_levels, total_weight = weights.shape[1], int(weights.sum())
    is_known = weights.sum(axis=0) > weights
    if not total_weight:
        return Statistics(0.0, np.zeros(n_levels), np.zeros(weights.shape), is_known)
    by_fold = [sums.totals[fold * n_levels : (fold + 1) * n_levels] for fold in range(N_FOLDS)]
    totals = sum(by_fold[1:], by_fold[0])
    mean, per_unit = totals.sum(axis=0) / total_weight, sums.n_rows / total_weight

    def sample(weights: np.ndarray, totals: sparse.csr_array) -> _Sample:
        return _Sample(weights * per_unit, (totals * per_unit).sorted_indices())

    everything = sample(weights.sum(axis=0), totals)
    own = [sample(*each) for each in zip(weights, by_fold, strict=True)]
    others = [
        sample(weights.sum(axis=0) - weights[fold], totals - by_fold[fold])
        for fold in range(N_FOLDS)
    ]
    gains = sum(_gains(*pair, mean) for pair in zip(own, others, strict=True))
    best = int(np.argmax(gains))
    variation = sums.squares * per_unit - sums.n_rows * math.fsum(mean * mean)
    return Statistics(
        float(np.max(gains)) / variation if variation > 0 else 0.0,
        _statistic(everything, mean, _SMOOTHINGS[best]),
        np.array([_statistic(each, mean, _SMOOTHINGS[best]) for each in others]),
        is_known,
    )


def _gains(own: _Sample, others: _Sample, mean: np.ndarray) -> np.ndarray:
    """For each smoothing: how much the others' means lower a fold's squared error."""
    agreement, size = _excess_product(own, others, mean), _excess_product(others, others, mean)
    shrunk = (1 / (others.weights + smoothing) for smoothing in _SMOOTHINGS)
    # `fsum` gives the same whatever the order of the categories.
    return np.array(
        [math.fsum(each * (2 * agreement - each * own.weights * size)) for each in shrunk]
    )


def _excess_product(a: _Sample, b: _Sample, mean: np.ndarray) -> np.ndarray:
    """For each category, (a's totals − its weight × mean) · (the same of b), kept sparse."""
    both = a.totals.multiply(b.totals).tocsr()
    on_mean = [_row_sums(each.totals, mean[each.totals.indices]) for each in (a, b)]
    crossed = a.weights * on_mean[1] + b.weights * on_mean[0]
    return _row_sums(both, 1.0) - crossed + a.weights * b.weights * math.fsum(mean * mean)


def _statistic(sample: _Sample, mean: np.ndarray, smoothing: float) -> np.ndarray:
    """The excess over the mean; or, among many classes, the one most in excess and by how much."""
    weights, totals = sample
    if len(mean) == 1:
        return (totals.toarray()[:, 0] - weights * mean[0]) / (weights + smoothing)
    levels = _rows_of(totals)
    excess = (totals.data - weights[levels] * mean[totals.indices]) / (weights[levels] + smoothing)
    seen = np.flatnonzero(np.diff(totals.indptr))
    leading = np.lexsort((-excess, levels))[totals.indptr[seen]]
    statistic = np.zeros(len(weights))
    statistic[seen] = 2.0 * totals.indices[leading] + excess[leading]  # an excess is under one
    return statistic


def _rows_of(matrix: sparse.csr_array) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _row_sums(matrix: sparse.csr_array, factors: np.ndarray | float) -> np.ndarray:
    """Unlike a matrix product, which may fuse its operations, this is the same on any machine."""
    return np.bincount(_rows_of(matrix), matrix.data * factors, matrix.shape[0])


def _least(values: np.ndarray) -> np.ndarray:
    if len(values) > _TAIL_ROWS:
        values = np.partition(values, _TAIL_ROWS, axis=0)[: _TAIL_ROWS + 1]
    return np.sort(values, axis=0)


def _whole(values: np.ndarray) -> np.ndarray:
    return np.rint(values).astype(np.int64)
