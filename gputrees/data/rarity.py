"""How rare each category of a column is, and its gaps, over all the training rows."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gputrees.arrays import spans, to_host
from gputrees.data.table import Table

NEW, GAP = -2, -1  # the places after the categories' own
_BLOCK_CELLS = 2**22


class Rarity(NamedTuple):
    """Both arrays have an item for each category, then one for `NEW`, and then one for `GAP`.

    The numbers of a column that is not categorical count as one category.
    """

    #: Each value's share of the weight.
    share: np.ndarray
    #: The share that would be left if no value were more common than this one. It is near one
    #: where all are equally common, however many they are, and near 1/k for a value k times rarer.
    usualness: np.ndarray


def codes_of(table: Table, feature: int) -> np.ndarray:
    """int64 (rows,), on the host: each cell's place in its categorical column's `Rarity`."""
    codes = table.column(feature)
    gap = len(table.schema.columns[feature].levels) + 1
    return np.where(np.isnan(codes), gap, codes).astype(np.int64)


def of_categories(codes: np.ndarray, n_levels: int, weights: np.ndarray) -> Rarity:
    """The rarity of a column's `codes_of`, whose rows have these integer weights."""
    rarity = _of_totals(np.bincount(codes, weights, n_levels + 2))
    # As many later cells will be new as are now alone in their category (Good, 1953).
    n_rows = np.bincount(codes[weights > 0], minlength=n_levels + 2)
    rarity.usualness[NEW] = rarity.share[:NEW][n_rows[:NEW] == 1].sum()
    return rarity


def of_numbers(gap_weight: float, weights: np.ndarray) -> Rarity:
    """The rarity of a column of numbers."""
    return _of_totals(np.array([weights.sum() - gap_weight, 0, gap_weight], np.float64))


def gap_weights(table: Table, weights: np.ndarray) -> np.ndarray:
    """(columns,): the weight of the rows in which each column of numbers is missing."""
    n_columns = len(table.schema)
    if sparse.issparse(table.matrix):
        cells = table.matrix.tocoo()
        is_gap = np.isnan(cells.data)
        return np.bincount(cells.col[is_gap], weights[cells.row[is_gap]], n_columns)
    totals = np.zeros(n_columns, np.int64)
    for rows in spans(len(table), _BLOCK_CELLS // n_columns):
        if (is_gap := np.isnan(table.block(rows))).any():
            totals += weights[rows] @ to_host(is_gap)
    return totals


def _of_totals(totals: np.ndarray) -> Rarity:
    ascending = np.sort(totals)
    n_rarer = np.searchsorted(ascending, totals)
    of_rarer = np.append(0.0, ascending.cumsum())
    levelled = of_rarer[n_rarer] + (len(totals) - n_rarer) * totals
    return Rarity(totals / of_rarer[-1], levelled / of_rarer[-1])
