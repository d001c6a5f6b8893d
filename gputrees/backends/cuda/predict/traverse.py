"""Walking rows down trees. See kernels/predict/predict.cu."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from gputrees.arrays import Array
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.device import Device, groups_of
from gputrees.backends.cuda.problem import sparse_struct
from gputrees.backends.cuda.tuning import WARP_SIZE
from gputrees.data.bins import BinnedRows
from gputrees.data.sparse import SparseRows
from gputrees.model.forest import Forest
from gputrees.model.layout import NODE_WORDS, WIDE_FEATURE_BITS, Layout, count_nodes

_TILE_ROWS = WARP_SIZE  # as in kernels/predict/predict.cu
_CACHE_DIVISOR = 2  # a group of trees takes about one part in this many of the cache


def apply(device: Device, layout: Layout, rows: Array | BinnedRows) -> Array:
    """int32 (rows, trees): the leaf that each row reaches, counted within its tree."""
    nodes, walked = _nodes_for(device, layout, rows), _rows_struct(device, rows)
    leaves = device.xp.empty((layout.n_trees, walked["count"].value), np.int32)
    arguments = nodes, layout.trees.start, layout.n_trees, walked, leaves
    device.kernels("predict").spread("find_leaves", leaves.size, *arguments)
    return leaves.T


def accumulate(
    device: Device,
    layout: Layout,
    leaf_values: Array,
    rows: Array,
    n_groups: int,
    chosen: Array | None,
) -> Array:
    """The sum of the leaf values that each row reaches, added in tree order."""
    nodes, walked = _nodes_for(device, layout, rows), _rows_struct(device, rows)
    values, width = device.contiguous(leaf_values, np.float64), leaf_values.shape[1]
    bits = None if chosen is None else device.contiguous(chosen)
    totals = device.xp.zeros((len(rows), n_groups * width), np.float64)
    for first, end in pairwise(_group_bounds(device, layout.forest, nodes, len(rows))):
        device.kernels("predict").launch(
            "add_leaf_values",
            groups_of(len(rows), _TILE_ROWS),
            *(nodes, layout.trees.start, first, end, walked, bits, values, width, n_groups, totals),
        )
    return totals


def leaf_spans(device: Device, forest: Forest) -> Array:
    """int64 (3, splits): the first, middle and end leaf under each split."""
    splits, offsets = device.contiguous(forest.splits), device.contiguous(forest.split_offsets)
    found = device.xp.empty((3, len(splits)), np.int64)
    arguments = Struct(splits=splits, split_offsets=offsets), forest.n_trees, found
    device.kernels("predict").spread("span_leaves", len(splits), *arguments)
    return found


def _group_bounds(device: Device, forest: Forest, nodes: Struct, n_rows: int) -> list[int]:
    """Where to cut the trees into groups, each of which stays cached while all rows walk it."""
    if n_rows < device.tuning.many_rows:
        return [0, forest.n_trees]
    split_bytes = 2 * NODE_WORDS * nodes["word_bytes"]
    splits_per_group = max(device.properties.cache_bytes // _CACHE_DIVISOR // split_bytes, 1)
    group = forest.split_offsets[:-1] // splits_per_group
    return [*np.flatnonzero(np.diff(group, prepend=-1)).tolist(), forest.n_trees]


def _nodes_for(device: Device, layout: Layout, rows: Array | BinnedRows) -> Struct:
    """The narrow nodes for float32 rows, if the trees fit them, and otherwise the wide ones."""
    is_float32 = not isinstance(rows, BinnedRows) and rows.dtype == np.float32
    bits = layout.narrow_feature_bits(rows.shape[1]) if is_float32 else None  # type: ignore[union-attr]
    form = (8, WIDE_FEATURE_BITS) if bits is None else (4, bits)
    return layout.cached(form, lambda whole: _lay_out(device, whole, *form, layout.persist))


def _lay_out(
    device: Device,
    forest: Forest,
    word_bytes: int,
    feature_bits: int,
    keep: Callable[[Array], Array],
) -> Struct:
    splits, offsets = device.contiguous(forest.splits), device.contiguous(forest.split_offsets)
    sets = None if forest.sets is None else device.contiguous(forest.sets)
    words = device.xp.empty((count_nodes(forest), NODE_WORDS), f"u{word_bytes}")

    def nodes_in(words: Array, offsets: Array) -> Struct:
        trees = Struct(splits=splits, split_offsets=offsets)
        return Struct(
            trees=trees, sets=sets, words=words, word_bytes=word_bytes, feature_bits=feature_bits
        )

    n_leaves = len(forest.leaf_rows)
    arguments = nodes_in(words, offsets), forest.n_trees, Int64(n_leaves)
    device.kernels("predict").spread("lay_out", n_leaves, *arguments)
    return nodes_in(keep(words), keep(offsets))


def _rows_struct(device: Device, rows: Array | BinnedRows) -> Struct:
    is_binned = isinstance(rows, BinnedRows)
    data: Array = rows.cells if is_binned else rows
    return Struct(
        data=None if isinstance(data, SparseRows) else device.contiguous(data),
        sparse=sparse_struct(device, data),
        bin_values=device.contiguous(rows.bins.upper) if is_binned else None,
        bin_starts=device.contiguous(rows.bins.starts) if is_binned else None,
        count=Int64(len(data)),
        n_features=data.shape[1],
        item_bytes=data.dtype.itemsize,
    )
