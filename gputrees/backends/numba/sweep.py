"""Sending a tile of rows through small trees, such as a booster's, one split at a time.

Every split is tested on all the rows, and moves those that are at it. That is more work than a
walk down one path, but its loads are in order, so each instruction serves many rows.
"""

import numpy as np

from gputrees.arithmetic.elementary import select
from gputrees.backends.numba.compiler import Pointer, advance, inlined, kernel, on_stack, pointers
from gputrees.backends.numba.lanes import WIDTH, load, store
from gputrees.backends.numba.layout import LaidOut
from gputrees.backends.numba.walk import TILE_ROWS, LaidOutTree, Rows, tree_of
from gputrees.model.forest import FLAG_BITS, MISSING_LEFT
from gputrees.model.layout import LINK_WORD, NODE_WORDS, THRESHOLD_WORD, Layout

_MOST_MEAN_SPLITS = 80  # larger trees are walked faster, unless the processor has AVX-512
_LEAST_ROWS = TILE_ROWS // 2  # a sweep costs the same however empty its tile is


def is_worth_sweeping(layout: Layout, nodes: LaidOut, rows: Rows) -> bool:
    """Whether the trees are small, and test enough columns to pay for transposing the rows."""
    n_splits = int(layout.forest.split_offsets[-1])
    is_small = 2 * rows.n_features <= n_splits <= _MOST_MEAN_SPLITS * layout.n_trees
    return is_small and rows.n_rows >= _LEAST_ROWS and not nodes.has_categories


@kernel
def sweep(
    nodes: LaidOut, first_tree: int, n_trees: int, rows: Rows, values: np.ndarray, sums: np.ndarray
) -> bool:
    """Add each tree's leaf values to `sums`, and return whether any cell is infinite."""
    columns = np.zeros((rows.n_features, TILE_ROWS), nodes.floats.dtype)
    places, cells = on_stack(TILE_ROWS, np.int32), pointers(rows.cells)
    width, stride = sums.shape[2], sums.shape[1] * sums.shape[2]
    offsets, has_infinity = advance(pointers(nodes.split_offsets), first_tree), False
    for top in range(0, rows.n_rows, TILE_ROWS):
        size = min(TILE_ROWS, rows.n_rows - top)
        for row in range(size):
            for feature in range(rows.n_features):
                cell = cells[(top + row) * rows.n_features + feature]
                columns[feature, row] = cell
                has_infinity |= np.isinf(cell)
        for number in range(n_trees):
            tree = tree_of(pointers(nodes), first_tree + number)
            n_nodes = 2 * (offsets[number + 1] - offsets[number]) + 1
            _find_places(tree, n_nodes, pointers(columns), places)
            own_values = advance(pointers(values), (offsets[number] - offsets[0] + number) * width)
            own_sums = advance(pointers(sums), top * stride + number * width % stride)
            for column in range(width):
                for row in range(size):
                    word = np.int64(tree.words[places[row] * NODE_WORDS + THRESHOLD_WORD])
                    leaf = word & nodes.leaf_mask
                    own_sums[row * stride + column] += own_values[leaf * width + column]
    return has_infinity


@inlined
def _find_places(tree: LaidOutTree, n_nodes: int, columns: Pointer, places: Pointer) -> None:
    """Write the place of each row's leaf. One pass does it, as parents come before children."""
    for row in range(TILE_ROWS):
        places[row] = 0
    for place in range(n_nodes):
        link = np.int64(tree.words[place * NODE_WORDS + LINK_WORD])
        here, left = np.int32(place), np.int32(link >> (tree.feature_bits + FLAG_BITS))
        if left == here:
            continue
        right = np.int32(left + 1)
        threshold = tree.floats[place * NODE_WORDS + THRESHOLD_WORD]
        column = advance(columns, (link & ((1 << tree.feature_bits) - 1)) * TILE_ROWS)
        is_missing_left = link >> tree.feature_bits & MISSING_LEFT
        for row in range(0, TILE_ROWS, WIDTH):
            cells, before = load(column, row), load(places, row)
            if is_missing_left:  # either comparison with NaN is false
                child = select(cells > threshold, right, left)
            else:
                child = select(cells <= threshold, left, right)
            store(places, row, select(before == here, child, before))
