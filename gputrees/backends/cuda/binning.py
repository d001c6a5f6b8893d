"""Sorting columns, and turning values into bins. See kernels/common/binning.cu."""

from collections.abc import Iterable

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.backends.cuda.arguments import Int64, Strided, Struct
from gputrees.backends.cuda.device import Device, groups_of
from gputrees.backends.cuda.problem import bins_struct
from gputrees.backends.cuda.tuning import WARP_SIZE
from gputrees.data.bins import Bins

_VALUE, _START, _END = range(3)  # the words of a `Run`


class DeviceColumns:
    """`SortedColumns` over integer keys, which sort as the values do, NaN last."""

    def __init__(self, device: Device, keys: Struct) -> None:
        """`keys` is a `SortedKeys` of kernels/common/binning.cu."""
        self._device, self._keys = device, keys
        n_columns, n_rows = keys["n_columns"], keys["n_rows"].value
        self.sizes = np.zeros(n_columns, np.int64)
        if n_columns and n_rows:
            last = self._find_runs(np.arange(n_columns), np.array([[n_rows - 1]]))[:, 0]
            is_missing = np.isnan(last[:, _VALUE].view(np.float64))
            self.sizes = np.where(is_missing, last[:, _START], n_rows)

    def values_at(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return self._find_runs(columns, ranks)[..., _VALUE].view(np.float64)

    def runs_at(self, columns: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        runs = self._find_runs(columns, ranks)
        return runs[..., _START], runs[..., _END]

    def _find_runs(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        device, n_rows = self._device, self._keys["n_rows"].value
        places = device.contiguous(columns.astype(np.int64)[:, None] * n_rows + ranks)
        runs = device.xp.empty((*places.shape, 3), np.int64)
        kernels, arguments = device.kernels("binning"), (self._keys, places, Int64(places.size))
        if self._keys["piece_rows"].value == n_rows:
            kernels.spread("find_runs", places.size, *arguments, runs)
        else:
            kernels.spread("find_runs_in_pieces", places.size * WARP_SIZE, *arguments, runs)
        return to_host(runs)


def sort(device: Device, pieces: Iterable[Array], shape: tuple[int, int]) -> DeviceColumns:
    """Sort each column of each piece of a (rows, columns) table. Pieces are never merged."""
    n_rows, n_columns = shape
    keys = device.xp.empty(n_rows * n_columns, np.uint64)
    start, piece_rows, were_float32 = 0, 0, False
    for piece in pieces:
        _sort_piece(device, piece, keys[start : start + piece.size].reshape(n_columns, len(piece)))
        start += piece.size
        piece_rows, were_float32 = max(piece_rows, len(piece)), piece.dtype == np.float32
    sorted_keys = Struct(
        keys=keys,
        n_rows=Int64(n_rows),
        piece_rows=Int64(piece_rows),
        n_columns=n_columns,
        were_float32=were_float32,
    )
    return DeviceColumns(device, sorted_keys)


def _sort_piece(device: Device, block: Array, keys: Array) -> None:
    n_rows, n_columns = block.shape
    n_tiles = groups_of(n_rows, WARP_SIZE) * groups_of(n_columns, WARP_SIZE)
    device.kernels("binning").launch("make_sort_keys", n_tiles, _matrix(block), keys)

    # CuPy sorts a flat array by radix, and the rows of a matrix by a much slower merge.
    with device.stage("sort"):
        if block.dtype == np.float32:  # the keys start with their column's number
            keys.reshape(-1).sort()
        elif n_rows >= device.tuning.long_column_rows:
            for column in range(n_columns):
                keys[column].sort()
        else:
            keys.sort(axis=1)


def bin_block(device: Device, block: Array, bins: Bins, out: Array) -> None:
    """Write each cell's bin to `out`."""
    arguments = _matrix(block), bins_struct(device, bins), _matrix(out)
    device.kernels("binning").spread("bin_values", block.size, *arguments)


def _matrix(array: Array) -> Struct:
    item_bytes = array.dtype.itemsize
    return Struct(
        data=Strided(array),
        row_stride=Int64(array.strides[0] // item_bytes),
        column_stride=Int64(array.strides[1] // item_bytes),
        n_rows=array.shape[0],
        n_columns=array.shape[1],
        item_bytes=item_bytes,
    )
