"""A matrix in a temporary file, for a table that is too large to keep in memory."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

#: A temporary file stays in memory up to this size, and so does a table.
SMALL_BYTES = 2**24


class SpilledMatrix:
    """Floats, stored column after column. Indexing reads them into a NumPy array.

    The file is not mapped, since pages that had been read would count as the process's memory.
    """

    def __init__(self, shape: tuple[int, int], dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.nbytes = shape[0] * shape[1] * self.dtype.itemsize
        self._file = tempfile.SpooledTemporaryFile(SMALL_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    @classmethod
    def of(cls, shape: tuple[int, int], dtype: Any, column: Callable[[int], np.ndarray]) -> Any:
        """The `settled` matrix whose column i is `column(i)`."""
        matrix = cls(shape, dtype)
        for index in range(shape[1]):
            matrix.write(0, index, column(index))
        return matrix.settled()

    def settled(self) -> Any:
        """The finished matrix, as an array if it is small."""
        return self[:] if self.nbytes <= SMALL_BYTES else self

    def write(self, first_row: int, column: int, values: np.ndarray) -> None:
        """Fill a run of one column's cells."""
        with self._lock:
            self._seek(first_row, column)
            self._file.write(np.ascontiguousarray(values, self.dtype).data)

    def with_columns(self, columns: dict[int, np.ndarray], n_columns: int) -> Any:
        """A copy that has `n_columns`, of which these are replaced or added."""
        return self.of(
            (len(self), n_columns),
            self.dtype,
            lambda index: columns[index] if index in columns else self[:, index],
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Rows, and then any columns. An array of row numbers alone gives a `settled` copy."""
        if isinstance(key, np.ndarray) and key.dtype != bool:
            return self.of((len(key), self.shape[1]), self.dtype, lambda index: self[key, index])
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        wanted = np.arange(self.shape[1])[columns]
        if isinstance(rows, slice) and rows.step is None:
            first, end, _ = rows.indices(len(self))
            cells = np.empty((wanted.size, end - first), self.dtype)
            for column, out in zip(wanted.flat, cells, strict=True):
                self._read(first, column, out)
        else:
            whole = np.empty(len(self), self.dtype)
            cells = np.array([self._read(0, column, whole)[rows].copy() for column in wanted.flat])
        return cells.T if wanted.ndim else cells[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def _read(self, first_row: int, column: Any, out: np.ndarray) -> np.ndarray:
        with self._lock:
            self._seek(first_row, column)
            self._file.readinto(out.data)
        return out

    def _seek(self, row: int, column: int) -> None:
        self._file.seek((int(column) * len(self) + row) * self.dtype.itemsize)
