"""Walking rows down trees. See kernels/predict.cu."""

from itertools import pairwise

import numpy as np

from gputrees.arrays import Array
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.device import Device, groups_of
from gputrees.backends.cuda.plan import SPLIT_BYTES
from gputrees.backends.cuda.tuning import WARP_SIZE
from gputrees.data.bins import BinnedRows
from gputrees.model.forest import Forest

_TILE_ROWS = WARP_SIZE  # as in kernels/predict.cu
_CACHE_SHARE = 2  # a group of trees takes about one part in this many of the cache


def apply(device: Device, forest: Forest, rows: Array | BinnedRows) -> Array:
    """int32 (rows, trees): the leaf that each row reaches, counted within its tree."""
    walked = _rows_struct(device, rows)
    leaves = device.xp.empty((forest.n_trees, walked["count"].value), np.int32)
    arguments = _trees_struct(device, forest), forest.n_trees, walked, leaves
    device.kernels("predict").spread("find_leaves", leaves.size, *arguments)
    return leaves.T


def accumulate(
    device: Device, forest: Forest, leaf_values: Array, rows: Array, n_groups: int
) -> Array:
    """The sum of the leaf values that each row reaches, added in tree order."""
    trees, walked = _trees_struct(device, forest), _rows_struct(device, rows)
    values, width = device.contiguous(leaf_values, np.float64), leaf_values.shape[1]
    totals = device.xp.zeros((len(rows), n_groups * width), np.float64)
    for first, end in pairwise(_group_bounds(device, forest, len(rows))):
        device.kernels("predict").launch(
            "add_leaf_values",
            groups_of(len(rows), _TILE_ROWS),
            *(trees, first, end, walked, values, width, n_groups, totals),
        )
    return totals


def _group_bounds(device: Device, forest: Forest, n_rows: int) -> list[int]:
    """Where to cut the trees into groups, each of which stays cached while all rows walk it."""
    if n_rows < device.tuning.many_rows:
        return [0, forest.n_trees]
    splits_per_group = max(device.properties.cache_bytes // _CACHE_SHARE // SPLIT_BYTES, 1)
    group = forest.split_offsets[:-1] // splits_per_group
    return [*np.flatnonzero(np.diff(group, prepend=-1)).tolist(), forest.n_trees]


def _trees_struct(device: Device, forest: Forest) -> Struct:
    return Struct(
        splits=device.contiguous(forest.splits),
        split_offsets=device.contiguous(forest.split_offsets, np.int64),
    )


def _rows_struct(device: Device, rows: Array | BinnedRows) -> Struct:
    is_binned = isinstance(rows, BinnedRows)
    data = device.contiguous(rows.cells if is_binned else rows)
    return Struct(
        data=data,
        bin_values=device.contiguous(rows.bins.upper) if is_binned else None,
        bin_starts=device.contiguous(rows.bins.starts) if is_binned else None,
        count=Int64(len(data)),
        n_features=data.shape[1],
        item_bytes=data.dtype.itemsize,
    )
