"""Sorting columns, and turning values into bins. See kernels/binning.cu."""

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.backends.cuda.arguments import Int64, Strided, Struct
from gputrees.backends.cuda.device import Device, groups_of
from gputrees.backends.cuda.problem import bins_struct
from gputrees.backends.cuda.tuning import WARP_SIZE
from gputrees.data.bins import Bins

_VALUE, _START, _END = range(3)  # the words of a `Run`


class DeviceColumns:
    """`SortedColumns` over (columns, rows) integer keys, which sort as the values do, NaN last."""

    def __init__(self, device: Device, keys: Array, were_float32: bool) -> None:
        self._device, self._keys, self._were_float32 = device, keys, were_float32
        n_columns, n_rows = keys.shape
        self.sizes = np.zeros(n_columns, np.int64)
        if keys.size:
            last = self._find_runs(np.arange(n_columns), np.array([[n_rows - 1]]))[:, 0]
            is_missing = np.isnan(last[:, _VALUE].view(np.float64))
            self.sizes = np.where(is_missing, last[:, _START], n_rows)

    def values_at(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return self._find_runs(columns, ranks)[..., _VALUE].view(np.float64)

    def runs_at(self, columns: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        runs = self._find_runs(columns, ranks)
        return runs[..., _START], runs[..., _END]

    def _find_runs(self, columns: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        device, n_rows = self._device, self._keys.shape[1]
        places = device.contiguous(columns.astype(np.int64)[:, None] * n_rows + ranks)
        runs = device.xp.empty((*places.shape, 3), np.int64)
        device.kernels("binning").spread(
            "find_runs",
            places.size,
            *(self._keys, Int64(n_rows), self._were_float32, places, Int64(places.size), runs),
        )
        return to_host(runs)


def sort(device: Device, block: Array) -> DeviceColumns:
    """Sort each column of a (rows, columns) block."""
    n_rows, n_columns = block.shape
    keys = device.xp.empty((n_columns, n_rows), np.uint64)
    n_tiles = groups_of(n_rows, WARP_SIZE) * groups_of(n_columns, WARP_SIZE)
    device.kernels("binning").launch("make_sort_keys", n_tiles, _matrix(block), keys)

    # CuPy sorts a flat array by radix, and the rows of a matrix by a much slower merge.
    is_float32 = block.dtype == np.float32
    with device.stage("sort"):
        if is_float32:  # the keys start with their column's number
            keys.reshape(-1).sort()
        elif n_rows >= device.tuning.long_column_rows:
            for column in range(n_columns):
                keys[column].sort()
        else:
            keys.sort(axis=1)
    return DeviceColumns(device, keys, is_float32)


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
