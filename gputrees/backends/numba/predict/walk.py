"""Walking a tile of rows down one tree of `gputrees.model.layout`.

A few rows at a time take a burst of steps, with their places in registers and no branch on the
way taken, so the processor overlaps their loads. Between bursts, rows at leaves drop out.
"""

from typing import NamedTuple

import numpy as np

from gputrees.backends.numba.compiler import as_mask, inlined, kernel
from gputrees.backends.numba.memory import Pointer, advance, on_stack, prefetch, reinterpret
from gputrees.backends.numba.predict.layout import LaidOut
from gputrees.backends.numba.predict.splits import goes_right
from gputrees.data.bins import MAX_SUBSET_LEVELS
from gputrees.model.forest import CATEGORICAL, FLAG_BITS, MISSING_LEFT, SPLIT_WORDS
from gputrees.model.layout import LINK_WORD, NODE_WORDS, THRESHOLD_WORD

TILE_ROWS = 256
_ABREAST = 12  # rows whose places are in registers together
_CELLS_PER_LINE = 16  # of float32
# A burst this long reads most cache lines of a row this short, so the next rows are fetched whole.
_LONG_BURST, _FETCHED_CELLS = 16, 64
_LIST_ROOM = TILE_ROWS + _ABREAST
_LATER_STEPS = 3  # in each burst after the first, which is as long as the tree's mean depth
# What a step allows for. Each is passed as a constant, and so compiles to a loop of its own.
PLAIN = 0  # raw rows, with no missing values or categories
MASKS = 1  # anything but sets
SETS = 2


class RowBlock(NamedTuple):
    """A block of raw or binned rows."""

    cells: Pointer  # (n_rows, n_features): floats like the nodes' or, if `is_binned`, bins
    n_rows: int
    n_features: int
    upper: Pointer  # the value that each bin stands for, as in `Bins`
    bin_starts: Pointer
    is_binned: bool


class LaidOutTree(NamedTuple):
    """One tree of `LaidOut`."""

    words: Pointer
    floats: Pointer
    splits: Pointer
    sets: Pointer
    feature_bits: int
    has_categories: bool


@inlined
def tree_of(nodes: LaidOut, number: int) -> LaidOutTree:
    """Where a numbered tree's nodes start."""
    first_split = nodes.split_offsets[number]
    root = (2 * first_split + number) * NODE_WORDS
    words, floats = advance(nodes.words, root), advance(nodes.floats, root)
    splits = advance(nodes.splits, SPLIT_WORDS * first_split)
    return LaidOutTree(words, floats, splits, nodes.sets, nodes.feature_bits, nodes.has_categories)


@kernel
def walk_tile(
    nodes: LaidOut,
    number: int,
    rows: RowBlock,
    tile: Pointer,
    size: int,
    may_be_missing: bool,
    leaves: Pointer,
) -> None:
    """Write the leaf of tree `number` that each of the `size` rows listed in `tile` reaches."""
    tree = tree_of(nodes, number)
    is_plain = not (may_be_missing or rows.is_binned or nodes.has_categories)
    place_shift = nodes.feature_bits + FLAG_BITS

    # For each row that is still walking: its index in the tile, its first cell and its place.
    indices = on_stack(_LIST_ROOM, np.int32)
    starts, places = on_stack(_LIST_ROOM, np.int64), on_stack(_LIST_ROOM, np.int64)
    for index in range(size):
        indices[index], starts[index], places[index] = index, tile[index] * rows.n_features, 0
    n_walking, n_steps = size, nodes.mean_depths[number]
    while n_walking:
        for spare in range(n_walking, n_walking + _ABREAST):
            starts[spare], places[spare] = starts[0], places[0]
        if is_plain:
            _burst(tree, rows, starts, places, n_walking, n_steps, PLAIN)
        elif nodes.has_sets:
            _burst(tree, rows, starts, places, n_walking, n_steps, SETS)
        else:
            _burst(tree, rows, starts, places, n_walking, n_steps, MASKS)
        n_before, n_walking, n_steps = n_walking, 0, _LATER_STEPS
        for walker in range(n_before):
            index, place = indices[walker], places[walker]
            node = advance(tree.words, place * NODE_WORDS)
            leaves[index] = np.int64(node[THRESHOLD_WORD]) & nodes.leaf_mask
            indices[n_walking], starts[n_walking], places[n_walking] = index, starts[walker], place
            n_walking += np.int64(node[LINK_WORD]) >> place_shift != place


@inlined
def _burst(
    tree: LaidOutTree,
    rows: RowBlock,
    starts: Pointer,
    places: Pointer,
    n_walking: int,
    n_steps: int,
    kind: int,
) -> None:
    held = on_stack(_ABREAST, np.int64)
    for first in range(0, n_walking, _ABREAST):
        for lane in range(_ABREAST):
            held[lane] = places[first + lane]
        if n_steps >= _LONG_BURST and rows.n_features <= _FETCHED_CELLS:
            for later in range(first + _ABREAST, min(first + 2 * _ABREAST, n_walking)):
                for cell in range(0, _FETCHED_CELLS + 1, _CELLS_PER_LINE):
                    prefetch(advance(rows.cells, starts[later] + min(cell, rows.n_features - 1)))
        for _ in range(n_steps):
            for lane in range(_ABREAST):
                cells = advance(rows.cells, starts[first + lane])
                held[lane] = step(tree, held[lane], rows, cells, kind)
        for lane in range(_ABREAST):
            places[first + lane] = held[lane]


@inlined
def step(tree: LaidOutTree, place: int, rows: RowBlock, cells: Pointer, kind: int) -> int:
    """A row's next place. `kind` is `PLAIN`, `MASKS` or `SETS`."""
    link = np.int64(tree.words[place * NODE_WORDS + LINK_WORD])
    threshold = tree.floats[place * NODE_WORDS + THRESHOLD_WORD]
    left = link >> (tree.feature_bits + FLAG_BITS)
    feature = link & ((1 << tree.feature_bits) - 1)
    cell = cells[feature]
    if kind == PLAIN:
        return left + (cell > threshold)

    value = rows.upper[rows.bin_starts[feature] + int(cell)] if rows.is_binned else np.float64(cell)
    flags, is_missing = link >> tree.feature_bits, np.isnan(value)
    is_right = (value > threshold) | (is_missing & (flags & MISSING_LEFT == 0))
    if kind == SETS:
        if flags & CATEGORICAL:
            is_right = goes_right(advance(tree.splits, left // 2 * SPLIT_WORDS), tree.sets, value)
    elif tree.has_categories:
        is_subset = (flags & CATEGORICAL != 0) & (not is_missing)
        is_code = (value >= 0) & (value < MAX_SUBSET_LEVELS)
        masks = reinterpret(tree.splits, np.int64)  # split s has its own at 2s, which is left − 1
        mask = masks[(left - 1) & as_mask(is_subset)] & as_mask(is_code)
        code = int(min(MAX_SUBSET_LEVELS - 1.0, max(0.0, value)))
        is_right |= is_subset & (mask >> code & 1 == 0)
    return left + is_right
