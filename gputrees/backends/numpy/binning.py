"""Sorting columns, and turning values into bins."""

import numpy as np

from gputrees.data.bins import MISSING_BIN, Bins


class HostColumns:
    """`SortedColumns` over a (columns, rows) array whose rows are sorted, with NaN last."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values
        self.sizes = np.array([row.searchsorted(row.dtype.type(np.nan)) for row in values])

    def values_at(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return self._values[columns[:, None], ranks].astype(np.float64) + 0.0  # −0 becomes +0

    def runs_at(self, columns: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts, ends = np.empty((2, *ranks.shape), np.int64)
        for index, column in enumerate(columns):
            values = self._values[column]
            wanted = values[ranks[index]]
            starts[index] = values.searchsorted(wanted, "left")
            ends[index] = values.searchsorted(wanted, "right")
        return starts, ends


def sort(block: np.ndarray) -> HostColumns:
    """Sort each column of a (rows, columns) block."""
    values = block.T.copy()
    values.sort()
    return HostColumns(values)


def bin_block(block: np.ndarray, bins: Bins, out: np.ndarray) -> None:
    """Write each cell's bin to `out`."""
    for feature, values in enumerate(block.T):
        upper, last = bins.upper[bins.starts[feature] :], bins.counts[feature] - 1
        found = np.minimum(1 + np.searchsorted(upper[1:last], values), last)
        out[:, feature] = np.where(np.isnan(values), MISSING_BIN, found)
