"""Choosing the pairs and crosses that explain some of what a pilot got wrong.

Each fold chooses from its own training rows. A choice that had seen the held-out rows would find
their noise, and the out-of-fold score would count that as skill.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from gputrees.builder.auto.feature_generation import ColumnSpec, FeatureGenerator
from gputrees.builder.auto.folds import Fold
from gputrees.data.added import CROSSES, AddedColumn, level_keys

_MOST_SOURCES = 10  # of each kind: those on which the pilot gained most
_MOST_PAIRS, _MOST_CROSSES = 16, 12
_MOST_ROWS = 50_000
_FEW_VALUES = 10  # trees need no help to combine columns with no more values than this
_CROSS_LEVELS = 16
_SURVEYED_ROWS = 1024
_PRIOR_ROWS = 9.0
_LEAST_EVIDENCE = 1.5  # in standard errors


class Screen:
    """A pilot's out-of-fold residuals, (channels, rows), on some numbered rows."""

    def __init__(
        self, generator: FeatureGenerator, rows: np.ndarray, residuals: np.ndarray
    ) -> None:
        step = -(-len(rows) // _MOST_ROWS)
        self.generator, self.rows = generator, rows[::step]
        self.residuals = residuals[:, ::step] / (np.abs(residuals).max() or 1.0)
        self._cells = cache(lambda column: generator.dataset.table.column(column)[self.rows])
        self._levels = cache(self._find_levels)

    def choose(self, fold: Fold, gains: np.ndarray) -> list[ColumnSpec]:
        """One fold's further columns. `gains` is what its pilot gained on each given column."""
        is_training = fold.is_training[self.rows]
        if not is_training.any():
            return []
        residuals = self.residuals[:, is_training]
        squares = residuals * residuals

        def best(candidates: Sequence[ColumnSpec], most: int) -> list[ColumnSpec]:
            found = {
                each: _evidence(self._levels(each)[is_training], residuals, squares)
                for each in candidates
            }
            ranked = sorted(found, key=found.__getitem__, reverse=True)
            return [each for each in ranked[:most] if found[each] > self._bar(each)]

        usable = sorted(self.generator.usable, key=lambda column: -gains[column])
        pairs = best(list(self._pairs(usable)), _MOST_PAIRS // len(self.generator.labels))
        crosses = best(list(self._crosses(usable)), _MOST_CROSSES)
        return crosses + [
            spec for pair in pairs for spec in self.generator.specs_of_levels(pair.sources)
        ]

    def _bar(self, spec: ColumnSpec) -> float:
        """Trees see only the means of many categories, so they cannot find those pairs alone."""
        columns = self.generator.schema.columns
        is_hidden = any(columns[source].has_many_levels for source in spec.sources)
        return -math.inf if is_hidden else _LEAST_EVIDENCE

    def _pairs(self, usable: list[int]) -> Iterator[ColumnSpec]:
        columns = self.generator.schema.columns
        chosen = [index for index in usable if columns[index].categories][:_MOST_SOURCES]
        for pair in combinations(sorted(chosen), 2):
            yield self.generator.specs_of_levels(pair)[0]

    def _crosses(self, usable: list[int]) -> Iterator[ColumnSpec]:
        columns, chosen = self.generator.schema.columns, list[int]()
        for index in usable:
            is_amount = columns[index].categories is None and not columns[index].origin
            if is_amount and len(np.unique(_surveyed(self._cells(index)))) > _FEW_VALUES:
                chosen.append(index)
            if len(chosen) == _MOST_SOURCES:
                break
        for pair in combinations(sorted(chosen), 2):
            n_dates = sum(columns[index].kind == "date" for index in pair)
            operations = (CROSSES, (), ("-",))[n_dates]  # only the time between dates has a meaning
            yield from (ColumnSpec(operation, pair) for operation in operations)

    def _find_levels(self, spec: ColumnSpec) -> np.ndarray:
        """Each row's pair of categories, or the range that its cross is in, as a small number."""
        cells = {source: self._cells(source) for source in spec.sources}
        if spec.operation not in CROSSES:
            return np.unique(level_keys(list(cells.values())), return_inverse=True)[1]
        values = AddedColumn(spec.operation, spec.sources).compute(cells)
        known = np.sort(_surveyed(values))
        edges = known[np.arange(1, _CROSS_LEVELS) * len(known) // _CROSS_LEVELS]
        return edges.searchsorted(values).astype(np.uint8)


def _surveyed(values: np.ndarray) -> np.ndarray:
    return values[:: -(-len(values) // _SURVEYED_ROWS)]


def _evidence(levels: np.ndarray, residuals: np.ndarray, squares: np.ndarray) -> float:
    """By how many standard errors the residuals of rows that share a level agree.

    `bincount` and `cumsum` add in a fixed order, so the answer is the same on any machine.
    """
    levels = levels.astype(np.intp)
    sizes, agreement, variance = np.bincount(levels), 0.0, 0.0
    shrinkage = 1.0 / (sizes + _PRIOR_ROWS)
    for own, own_squares in zip(residuals, squares, strict=True):
        total, spread = np.bincount(levels, own), np.bincount(levels, own_squares)
        products = spread * spread - np.bincount(levels, own_squares * own_squares)
        agreement += ((total * total - spread) * shrinkage).cumsum()[-1]
        variance += 2.0 * (products * shrinkage * shrinkage).cumsum()[-1]
    return agreement / math.sqrt(variance) if variance > 0 else 0.0
