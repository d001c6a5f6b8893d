"""Sending a tile of rows through small trees, such as a booster's, one split at a time.

Every split is tested on all the rows, and moves those that are at it. That is more work than a
walk down one path, but its loads are in order, so each instruction serves many rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic.elementary import select
from gputrees.backends.numba.compiler import Pointer, advance, inlined, kernel, on_stack, pointers
from gputrees.backends.numba.lanes import WIDTH, load, repeated, store
from gputrees.backends.numba.predict.layout import LaidOut
from gputrees.backends.numba.predict.walk import TILE_ROWS, LaidOutTree, Rows, tree_of
from gputrees.model.forest import FLAG_BITS, MISSING_LEFT
from gputrees.model.layout import LINK_WORD, NODE_WORDS, THRESHOLD_WORD, Layout

_MOST_MEAN_SPLITS = 100  # larger trees are walked faster, unless the processor has AVX-512
_HELD_ROWS = 4 * WIDTH  # whose places are in registers together
_LEAST_ROWS = 2 * _HELD_ROWS  # to pay for unpacking the splits
_N_COPIES = 2  # of a column: NaN goes right, so splits that send it left read one with −∞ for it


class _Splits(NamedTuple):
    """One tree's splits, parents before children."""

    places: Pointer  # int32
    rights: Pointer  # int32: the right child's place. The left child's is one less.
    starts: Pointer  # int32: where the split's column starts, in a group of held rows
    thresholds: Pointer


def is_worth_sweeping(layout: Layout, nodes: LaidOut, rows: Rows) -> bool:
    """Whether the trees are small, and test enough columns to pay for transposing the rows."""
    if rows.n_rows < _LEAST_ROWS or nodes.has_categories:
        return False
    n_splits = int(layout.forest.split_offsets[-1])
    return 2 * _N_COPIES * rows.n_features <= n_splits <= _MOST_MEAN_SPLITS * layout.n_trees


@kernel
def sweep(
    nodes: LaidOut, first_tree: int, n_trees: int, rows: Rows, values: np.ndarray, sums: np.ndarray
) -> None:
    """Add each tree's leaf values to `sums`."""
    width, stride = sums.shape[2], sums.shape[1] * sums.shape[2]
    offsets = advance(pointers(nodes.split_offsets), first_tree)
    room = 1
    for number in range(n_trees):
        room = max(room, offsets[number + 1] - offsets[number] + 1)
    words = np.empty((3, room), np.int32)
    splits = _Splits(words[0], words[1], words[2], np.empty(room, nodes.floats.dtype))
    shape = TILE_ROWS // _HELD_ROWS, _N_COPIES, rows.n_features, _HELD_ROWS
    columns, places = np.zeros(shape, nodes.floats.dtype), on_stack(TILE_ROWS, np.int32)
    for top in range(0, rows.n_rows, TILE_ROWS):
        size = min(TILE_ROWS, rows.n_rows - top)
        _transpose(pointers(rows), top, size, pointers(columns))
        for number in range(n_trees):
            tree = tree_of(pointers(nodes), first_tree + number)
            n_splits = offsets[number + 1] - offsets[number]
            _unpack(tree, 2 * n_splits + 1, rows.n_features, pointers(splits))
            for first in range(0, size, _HELD_ROWS):
                held = advance(pointers(columns), first * _N_COPIES * rows.n_features)
                _find_places(pointers(splits), n_splits, held, advance(places, first))
            own_values = advance(pointers(values), (offsets[number] - offsets[0] + number) * width)
            own_sums = advance(pointers(sums), top * stride + number * width % stride)
            for column in range(width):
                for row in range(size):
                    word = np.int64(tree.words[places[row] * NODE_WORDS + THRESHOLD_WORD])
                    leaf = word & nodes.leaf_mask
                    own_sums[row * stride + column] += own_values[leaf * width + column]


@inlined
def _transpose(rows: Rows, top: int, size: int, columns: Pointer) -> None:
    """Fill the (groups, copies, features, held rows) columns."""
    copy_size = rows.n_features * _HELD_ROWS
    for row in range(size):
        own = advance(columns, row // _HELD_ROWS * _N_COPIES * copy_size + row % _HELD_ROWS)
        for feature in range(rows.n_features):
            cell = rows.cells[(top + row) * rows.n_features + feature]
            own[feature * _HELD_ROWS] = cell
            own[feature * _HELD_ROWS + copy_size] = -np.inf if np.isnan(cell) else cell


@inlined
def _unpack(tree: LaidOutTree, n_nodes: int, n_features: int, splits: _Splits) -> None:
    """List a tree's splits. A leaf is written too, to save a branch, and then overwritten."""
    n_listed = 0
    for place in range(n_nodes):
        link = np.int64(tree.words[place * NODE_WORDS + LINK_WORD])
        feature = link & ((1 << tree.feature_bits) - 1)
        is_missing_left = link >> tree.feature_bits & MISSING_LEFT != 0
        left = link >> (tree.feature_bits + FLAG_BITS)
        splits.places[n_listed], splits.rights[n_listed] = place, left + 1
        splits.starts[n_listed] = (feature + is_missing_left * n_features) * _HELD_ROWS
        splits.thresholds[n_listed] = tree.floats[place * NODE_WORDS + THRESHOLD_WORD]
        n_listed += left != place


@inlined
def _find_places(splits: _Splits, n_splits: int, columns: Pointer, places: Pointer) -> None:
    """Write the place of each held row's leaf."""
    first = second = third = fourth = repeated(0, places)
    for split in range(n_splits):
        column = advance(columns, splits.starts[split])
        first = _moved(first, load(column, 0), splits, split)
        second = _moved(second, load(column, WIDTH), splits, split)
        third = _moved(third, load(column, 2 * WIDTH), splits, split)
        fourth = _moved(fourth, load(column, 3 * WIDTH), splits, split)
    store(places, 0, first)
    store(places, WIDTH, second)
    store(places, 2 * WIDTH, third)
    store(places, 3 * WIDTH, fourth)


@inlined
def _moved(places: Any, cells: Any, splits: _Splits, split: int) -> Any:
    """The places, with those that are at a split moved to its children."""
    goes_left = select(cells <= splits.thresholds[split], np.int32(1), np.int32(0))
    return select(places == splits.places[split], splits.rights[split] - goes_left, places)
