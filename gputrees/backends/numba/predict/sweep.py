"""Sending a tile of rows through small trees, such as a booster's, one split at a time.

Every split is tested on all the rows, and moves those that are at it. That is more work than a
walk down one path, but its loads are in order, so each instruction serves many rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.arithmetic.elementary import select
from gputrees.backends.numba.compiler import inlined, kernel
from gputrees.backends.numba.forest.state import aligned
from gputrees.backends.numba.lanes import WIDTH, load, repeated, store, transpose
from gputrees.backends.numba.memory import Pointer, advance, on_stack, pointers
from gputrees.backends.numba.predict.layout import LaidOut
from gputrees.backends.numba.predict.walk import LaidOutTree, RowBlock, tree_of
from gputrees.model.forest import FLAG_BITS, MISSING_LEFT
from gputrees.model.layout import LINK_WORD, NODE_WORDS, THRESHOLD_WORD, Layout

_MOST_MEAN_SPLITS = 100  # larger trees are walked faster, unless the processor has AVX-512
_HELD_ROWS = 4 * WIDTH  # whose places are in registers together
_LEAST_ROWS = 2 * _HELD_ROWS  # to pay for unpacking the splits
_N_COPIES = 2  # of a column: NaN goes right, so splits that send it left read one with −∞ for it


class _Splits(NamedTuple):
    """The trees' splits, parents before children."""

    places: Pointer  # int32
    rights: Pointer  # int32: the right child's place. The left child's is one less.
    #: int32: where the split's column starts; and the same for rows that have missing values.
    starts: Pointer
    odd_starts: Pointer
    thresholds: Pointer


def is_worth_sweeping(layout: Layout, nodes: LaidOut, rows: RowBlock) -> bool:
    """Whether the trees are small, and test enough columns to pay for transposing the rows."""
    if rows.n_rows < _LEAST_ROWS or nodes.has_categories:
        return False
    n_splits = int(layout.forest.split_offsets[-1])
    return rows.n_features <= n_splits <= _MOST_MEAN_SPLITS * layout.n_trees


def sweep(
    layout: Layout, nodes: LaidOut, rows: RowBlock, values: np.ndarray, sums: np.ndarray
) -> None:
    """Add each tree's leaf values to `sums`."""
    room, dtype = int(layout.forest.split_offsets[-1]) + 1, nodes.floats.dtype
    splits = _Splits._make([*np.empty((4, room), np.int32), np.empty(room, dtype)])
    copies = aligned(_N_COPIES * rows.n_features * _HELD_ROWS, dtype)
    _sweep(nodes, layout.trees.start, layout.n_trees, rows, splits, copies, values, sums)


@kernel
def _sweep(
    nodes: LaidOut,
    first_tree: int,
    n_trees: int,
    rows: RowBlock,
    unpacked: _Splits,
    copies: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> None:
    width, stride = sums.shape[2], sums.shape[1] * sums.shape[2]
    offsets = advance(pointers(nodes.split_offsets), first_tree)
    splits, columns, places = pointers(unpacked), pointers(copies), on_stack(_HELD_ROWS, np.int32)
    for number in range(n_trees):
        tree = tree_of(pointers(nodes), first_tree + number)
        first, end = offsets[number] - offsets[0], offsets[number + 1] - offsets[0]
        _unpack(tree, first, end, rows.n_features, splits)
    for top in range(0, rows.n_rows, _HELD_ROWS):
        size = min(_HELD_ROWS, rows.n_rows - top)
        _transpose(pointers(rows), top, size, columns)
        is_odd = _copy_if_odd(columns, rows.n_features * _HELD_ROWS)
        starts, first_column = splits.odd_starts if is_odd else splits.starts, 0
        for number in range(n_trees):
            tree = tree_of(pointers(nodes), first_tree + number)
            first, end = offsets[number] - offsets[0], offsets[number + 1] - offsets[0]
            _find_places(splits, starts, first, end, columns, places)
            own_values = advance(pointers(values), (first + number) * width)
            own_sums = advance(pointers(sums), top * stride + first_column)
            for column in range(width):
                for row in range(size):
                    word = np.int64(tree.words[places[row] * NODE_WORDS + THRESHOLD_WORD])
                    leaf = word & nodes.leaf_mask
                    own_sums[row * stride + column] += own_values[leaf * width + column]
            first_column = first_column + width if first_column + width < stride else 0


@inlined
def _transpose(rows: RowBlock, top: int, size: int, columns: Pointer) -> None:
    """Fill the first copy of the (copies, features, held rows) columns."""
    n_features, cells = rows.n_features, advance(rows.cells, top * rows.n_features)
    in_squares = size & -WIDTH if n_features >= WIDTH else 0
    for row in range(0, in_squares, WIDTH):
        for start in range(0, n_features, WIDTH):
            feature = min(start, n_features - WIDTH)  # the last square overlaps the one before
            square = advance(cells, row * n_features + feature)
            transpose(square, n_features, advance(columns, feature * _HELD_ROWS + row), _HELD_ROWS)
    for row in range(in_squares, size):
        for feature in range(n_features):
            columns[feature * _HELD_ROWS + row] = cells[row * n_features + feature]


@inlined
def _copy_if_odd(columns: Pointer, n_cells: int) -> bool:
    """Whether any value is missing. If so, fill the second copy."""
    n_missing = 0
    for cell in range(n_cells):
        n_missing += columns[cell] != columns[cell]
    for cell in range(0, n_cells if n_missing else 0, WIDTH):
        cells = load(columns, cell)
        store(columns, n_cells + cell, select(cells == cells, cells, -np.inf))
    return n_missing > 0


@inlined
def _unpack(tree: LaidOutTree, first: int, end: int, n_features: int, splits: _Splits) -> None:
    """List a tree's splits. A leaf is written too, to save a branch, and then overwritten."""
    split = first
    for place in range(2 * (end - first) + 1):
        link = np.int64(tree.words[place * NODE_WORDS + LINK_WORD])
        feature = link & ((1 << tree.feature_bits) - 1)
        is_missing_left = link >> tree.feature_bits & MISSING_LEFT != 0
        left = link >> (tree.feature_bits + FLAG_BITS)
        splits.places[split], splits.rights[split] = place, left + 1
        splits.starts[split] = feature * _HELD_ROWS
        splits.odd_starts[split] = (feature + is_missing_left * n_features) * _HELD_ROWS
        splits.thresholds[split] = tree.floats[place * NODE_WORDS + THRESHOLD_WORD]
        split += left != place


@inlined
def _find_places(
    splits: _Splits, starts: Pointer, start: int, end: int, columns: Pointer, places: Pointer
) -> None:
    """Write the place of each held row's leaf, in the tree of these splits."""
    first = second = third = fourth = repeated(0, places)
    for split in range(start, end):
        column = advance(columns, starts[split])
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
