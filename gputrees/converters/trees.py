"""Another library's trees as a `Forest`."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gputrees.data.columns import Column
from gputrees.data.schema import Schema, column_label
from gputrees.data.table import MAX_ROWS
from gputrees.model.forest import LEFT_SIZE_WORD, Forest, offsets_of, pack_splits, with_sets

_COVER_BITS = 48  # a tree's covers become integers that add up to about 2 ** this


class Split(NamedTuple):
    """Values up to `threshold` go left. If there are `codes`, those go left instead."""

    feature: int
    threshold: float
    codes: list[int] | None
    missing_left: bool
    #: Twice the fall in the summed loss.
    gain: float


class Leaf(NamedTuple):
    value: float
    #: What the library's own SHAP values weigh the leaf by.
    cover: float


#: The nodes in pre-order.
Tree = list[Split | Leaf]


def splits_in(trees: Sequence[Tree]) -> Iterator[Split]:
    return (node for tree in trees for node in tree if isinstance(node, Split))


def scaled(tree: Tree, factor: float) -> Tree:
    """The tree with its values multiplied."""
    return [Leaf(n.value * factor, n.cover) if isinstance(n, Leaf) else n for n in tree]


def as_forest(trees: Sequence[Tree], schema: Schema) -> Forest:
    """The trees, with their category codes changed to those of `schema`."""
    nodes = list(splits_in(trees))
    masks, is_mask, sets = np.zeros(len(nodes), np.uint64), np.zeros(len(nodes), bool), {}
    for number, node in enumerate(nodes):
        if node.codes is None:
            continue
        column = schema.columns[node.feature]
        codes = _own_codes(node.codes, column, column_label(schema.names, node.feature))
        if column.subset_levels:
            masks[number], is_mask[number] = sum(1 << code for code in codes.tolist()), True
        elif node.missing_left:
            sets[number] = np.setdiff1d(np.arange(len(column.levels)), codes, assume_unique=True)
        else:
            sets[number] = codes
    splits = pack_splits(
        np.array([node.feature for node in nodes], np.int64),
        np.array([node.threshold for node in nodes], np.float64),
        masks,
        is_mask,
        np.array([node.missing_left for node in nodes], bool),
    )
    splits[:, LEFT_SIZE_WORD] = [size for tree in trees for size in _left_sizes(tree)]

    sizes = np.array([len(tree) // 2 for tree in trees])
    values, covers = np.array([n for tree in trees for n in tree if isinstance(n, Leaf)], float).T
    if not np.isfinite([values, covers]).all():
        raise ValueError("Cannot convert the model: its fit diverged, and left infinities or NaN.")
    totals = np.add.reduceat(covers, offsets_of(sizes + 1)[:-1])
    units = np.ldexp(1.0, np.frexp(totals)[1] - _COVER_BITS)
    weights = np.maximum(np.rint(covers / units.repeat(sizes + 1)), 1).astype(np.int64)
    rows = np.clip(np.rint(covers), 1, MAX_ROWS).astype(np.int32)
    moments = np.column_stack([values + 0.0, np.zeros(len(values))])
    forest = Forest(offsets_of(sizes), units, splits, rows, weights[:, None], moments)
    return with_sets(forest, sets)


def feature_gains(trees: Sequence[Tree], n_features: int) -> np.ndarray:
    """`feature_gains_`. The first tree's cover stands in for the weight of the training rows."""
    gains = np.zeros(n_features)
    for node in splits_in(trees):
        gains[node.feature] += node.gain if 0 < node.gain < math.inf else 0.0
    return gains / (2 * sum(node.cover for node in trees[0] if isinstance(node, Leaf)) or 1.0)


def _own_codes(theirs: list[int], column: Column, label: str) -> np.ndarray:
    if column.holds_codes:
        return np.array(sorted(column.levels.code(code, label) for code in theirs), np.int64)
    if max(theirs, default=-1) >= len(column.levels):
        raise ValueError(
            f"Column {label} has {len(column.levels)} categories in X, but the model was trained "
            "with more. Pass a frame whose categories are those of the training frame."
        )
    return np.array(sorted(theirs), np.int64)


def _left_sizes(tree: Tree) -> list[int]:
    """For each split, how many splits its left subtree has."""
    sizes, subtrees = [], []
    for node in reversed(tree):
        if isinstance(node, Leaf):
            subtrees.append(0)
        else:
            left, right = subtrees.pop(), subtrees.pop()
            subtrees.append(1 + left + right)
            sizes.append(left)
    return sizes[::-1]
