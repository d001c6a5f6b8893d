"""Sparse matrices: a user's in canonical form, and the rows that backends read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gputrees.arrays import Array

_CELLS_PER_STORED = 10  # a matrix with fewer cells than this for each stored one is better dense
_NARROW_COLUMNS = 16  # and so is one this narrow, whatever it stores,
_SMALL_CELLS = 2**20  # or this small


@dataclass(frozen=True)
class SparseRows:
    """Compressed rows of floats or of bins. A cell that is not stored holds its column's *default*.

    The default is zero, or what became of zero: its category code, or its bin.
    """

    #: int64 (rows + 1,): row r's cells are [starts[r], starts[r + 1]) of the next two.
    starts: Array
    #: int32 (stored,): ascending within each row.
    features: Array
    stored: Array
    #: (features,), of the same type as `stored`.
    defaults: Array

    @classmethod
    def of(cls, matrix: sparse.csr_array, defaults: np.ndarray) -> "SparseRows":
        """A canonical matrix, with its values in the type of `defaults`."""
        return cls(
            matrix.indptr.astype(np.int64, copy=False),
            matrix.indices.astype(np.int32, copy=False),
            matrix.data.astype(defaults.dtype, copy=False),
            defaults,
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.defaults)

    @property
    def dtype(self) -> np.dtype:
        return self.stored.dtype

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.features.nbytes + self.stored.nbytes + self.defaults.nbytes

    def placed(self, place: Callable[[Array], Array]) -> "SparseRows":
        """The same rows, with each array moved by `place`."""
        return SparseRows(*map(place, (self.starts, self.features, self.stored, self.defaults)))

    # The rest is for rows on the host.

    def __getitem__(self, index: slice | tuple[np.ndarray, np.ndarray]) -> Any:
        """A run of rows, or the cells at arrays of rows and features, as NumPy would give them."""
        if isinstance(index, slice):
            first, end, _ = index.indices(len(self))
            cells = slice(self.starts[first], self.starts[end])
            starts = self.starts[first : end + 1] - cells.start
            return SparseRows(starts, self.features[cells], self.stored[cells], self.defaults)
        rows, features = np.broadcast_arrays(*index)
        ends = self.starts[rows + 1]
        places = first_not_below(self.features, self.starts[rows], ends, features)
        is_stored = places < ends
        is_stored[is_stored] = self.features[places[is_stored]] == features[is_stored]
        found = self.defaults[features]
        found[is_stored] = self.stored[places[is_stored]]
        return found

    def cells_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each stored cell of some rows: its row's index in `rows`, and its own place."""
        sizes = self.starts[rows + 1] - self.starts[rows]
        owner = np.repeat(np.arange(len(rows)), sizes)
        return owner, np.arange(len(owner)) + (self.starts[rows + 1] - np.cumsum(sizes))[owner]

    def toarray(self) -> np.ndarray:
        """Every cell, in C order."""
        cells = np.tile(self.defaults, (len(self), 1))
        cells[np.repeat(np.arange(len(self)), np.diff(self.starts)), self.features] = self.stored
        return cells

    def storing(self, is_kept: np.ndarray) -> "SparseRows":
        """The rows with only some of their stored cells."""
        kept = np.flatnonzero(is_kept)
        starts = np.searchsorted(kept, self.starts)
        return replace(self, starts=starts, features=self.features[kept], stored=self.stored[kept])

    @property
    def matrix(self) -> sparse.csr_array:
        """The stored cells, in the same memory."""
        return sparse.csr_array((self.stored, self.features, self.starts), self.shape)

    @cached_property
    def by_column(self) -> "SparseColumns":
        """The stored cells, column by column."""
        matrix = self.matrix.tocsc()
        rows = matrix.indices.astype(np.int32, copy=False)
        return SparseColumns(matrix.indptr.astype(np.int64, copy=False), rows, matrix.data)


@dataclass(frozen=True)
class SparseColumns:
    """`SparseRows`, with the parts of rows and columns exchanged."""

    starts: np.ndarray
    rows: np.ndarray
    stored: np.ndarray


def is_better_sparse(matrix: Any) -> bool:
    """Whether a matrix is sparse, and so empty that it is smaller and faster left that way."""
    return sparse.issparse(matrix) and is_empty_enough(matrix.shape, int(matrix.nnz))


def is_empty_enough(shape: tuple[int, int], n_stored: int) -> bool:
    """`is_better_sparse`, for a sparse matrix of this size."""
    n_rows, n_columns = map(int, shape)
    dense_enough = _CELLS_PER_STORED * n_stored + _NARROW_COLUMNS * n_rows
    return n_rows * n_columns > max(dense_enough, _SMALL_CELLS)


def canonical(matrix: Any) -> sparse.csr_array:
    """A 2-D SciPy matrix as CSR with ascending columns and no duplicates; copied only if need be.

    Duplicates add up in the order in which they are stored, as in `toarray`. SciPy's own sort
    would shuffle them, and so round their sums differently, but its transposition is stable.
    """
    if matrix.format in ("csr", "csc"):
        kind = sparse.csr_array if matrix.format == "csr" else sparse.csc_array
        matrix = kind((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
        try:
            matrix.check_format(full_check=True)  # kernels trust the indices
        except ValueError as error:
            raise ValueError(f"X is not a valid sparse matrix: {error}.") from None
        if matrix.format == "csr" and matrix.has_canonical_format:
            return matrix
    else:
        cells = matrix.tocoo()
        order = np.argsort(cells.col, kind="stable")
        starts = np.searchsorted(cells.col[order], np.arange(cells.shape[1] + 1))
        matrix = sparse.csc_array((cells.data[order], cells.row[order], starts), cells.shape)
    matrix = matrix.tocsc().tocsr()
    matrix.sum_duplicates()
    return matrix


def with_full_columns(matrix: Any, columns: dict[int, np.ndarray]) -> sparse.csr_array:
    """A copy of a matrix, with some columns replaced or added, which store every cell."""
    cells, n_rows = matrix.tocoo(), matrix.shape[0]
    kept = ~np.isin(cells.col, list(columns))
    values = np.concatenate([cells.data[kept], *columns.values()])
    rows = np.concatenate([cells.row[kept], np.tile(np.arange(n_rows), len(columns))])
    features = np.concatenate([cells.col[kept], np.repeat(list(columns), n_rows)])
    shape = n_rows, max(matrix.shape[1], max(columns) + 1)
    return sparse.csr_array((values, (rows, features)), shape)


def first_not_below(
    table: np.ndarray, low: np.ndarray, high: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """`np.searchsorted`, with each search confined to its own ascending [low, high) of `table`."""
    found = low.astype(np.int64).ravel()
    going = np.flatnonzero(low < high)
    spans, wanted = (high - low).ravel()[going], wanted.ravel()[going]
    while len(going):
        half, start = spans >> 1, found[going]
        is_below = table[start + half] < wanted
        found[going] = start + is_below * (half + 1)
        spans = np.where(is_below, spans - half - 1, half)
        is_open = spans > 0
        going, spans, wanted = going[is_open], spans[is_open], wanted[is_open]
    return found.reshape(low.shape)
