"""Random trees as an isolation forest (Liu, Ting and Zhou, 2008).

A tree is grown on a small sample, which lacks most rare categories and gaps, so its cuts cannot
set those apart. Two things make up for that, from counts over the whole table:

- At a cut, a value that the sample is unlikely to hold takes the lighter branch.
- A tree starts with a few *checks*, each of which ends the path of one column's rare values. The
  trees take turns at the columns, and at what counts as rare, so the rarer a value is, the more
  trees set it apart at once.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gputrees.arithmetic.elementary import LN2, log
from gputrees.arrays import Array, Place, to_host
from gputrees.backends.protocol import Backend
from gputrees.builder.dataset import LocalDataset
from gputrees.builder.sampling import RowSampler
from gputrees.data import rarity
from gputrees.data.bins import MAX_SUBSET_LEVELS
from gputrees.data.columns import Column
from gputrees.data.rarity import GAP, NEW
from gputrees.data.table import Table
from gputrees.model import forest as forests
from gputrees.model.forest import CATEGORICAL, LEFT_SIZE_WORD, MISSING_LEFT, TEST_WORD, Forest
from gputrees.model.nodes import Nodes
from gputrees.model.record import Model, Record
from gputrees.model.trees import Trees
from gputrees.prediction.predict import predict

#: A check sets apart the values whose usualness is under one of these. The last spares them all,
#: so that the other columns still rank such rows.
_BOUNDS = (1 / 8, 1 / 32, 1 / 16, 1 / 256, 1 / 8, 1 / 128, 1 / 64, 0.0)
#: How many columns are a tree's turn. Each check costs every row a step.
_CATEGORY_TURNS, _NUMBER_TURNS = 4, 2
#: Rounding must not lift the score of a row that nothing sets apart above a half.
_ABOVE_ONE = 1.0 + 2.0**-32


def train_isolation_forest(
    dataset: LocalDataset, rows: RowSampler, n_earlier: int, grow: Callable[[LocalDataset], Model]
) -> Model:
    """`grow` gives the `n_earlier` finished trees, and then random ones that draw these `rows`."""
    table = dataset.table if n_earlier else _keeping_new_categories(dataset.table)
    counts = ValueCounts(table, to_host(rows.weights.multiples), dataset.backend.asarray)
    grown = grow(LocalDataset(counts.table, dataset.target, dataset.resources))
    members = range(n_earlier, grown.n_members)
    return _as_isolation_forest(grown, members, counts, rows.n_draws or rows.n_rows)


def normality(backend: Backend, model: Record, table: Table) -> Array:
    """Minus each row's anomaly score."""
    return -predict(backend, model, table, "predict")


def outlier_offset(dataset: LocalDataset, model: Model, contamination: float) -> float:
    """The `normality` that has this share of the training rows' weight below it."""
    scores = to_host(normality(dataset.backend, model, Table(dataset.table.matrix, model.schema)))
    weights, percent = to_host(dataset.target.sample_weight), 100.0 * contamination
    if weights is not None:
        scores, weights = scores[weights > 0], weights[weights > 0]
        if weights.min() < weights.max():
            return float(np.percentile(scores, percent, weights=weights, method="inverted_cdf"))
    return float(np.percentile(scores, percent))


class ValueCounts:
    """What a fit counts over all its rows, and the table that its trees are grown on."""

    def __init__(self, table: Table, weights: np.ndarray | None, place: Place) -> None:
        weights = np.ones(len(table), np.int64) if weights is None else weights.astype(np.int64)
        of_numbers = cache(lambda gap_weight: rarity.of_numbers(gap_weight, weights))
        self.schema, columns = table.schema, list(table.schema.columns)
        self.rarities = list(map(of_numbers, rarity.gap_weights(table, weights).tolist()))
        #: For each column of subsets: the codes, in the order in which trees number them.
        self.orders: dict[int, np.ndarray] = {}
        cells, by_column = {}, table.by_column() if table.schema.recoded else table
        for feature, column in enumerate(table.schema.columns):
            if not column.categories:
                continue
            codes, n_levels = rarity.codes_of(by_column, feature), len(column.categories)
            self.rarities[feature] = rarity.of_categories(codes, n_levels, weights)
            if not column.ordered:
                self.orders[feature] = order = _cutting_order(codes, n_levels)
                numbers = np.full(n_levels + 2, np.nan)
                numbers[order] = np.arange(len(order))
                cells[feature] = numbers[codes]
                columns[feature] = Column(categories=tuple(range(len(order))))
        self.table = table.with_columns(cells, replace(table.schema, columns=tuple(columns)), place)


def _cutting_order(codes: np.ndarray, n_levels: int) -> np.ndarray:
    """The categories in the order of their first rows, so that their names play no part.

    Many categories are left to the checks. A sample has so few rows of each that a cut would set
    them apart by chance.
    """
    if n_levels >= MAX_SUBSET_LEVELS:  # a mask also needs a bit for new categories
        return np.empty(0, np.int64)
    first_rows = np.full(n_levels + 2, len(codes))
    np.minimum.at(first_rows, codes, np.arange(len(codes)))
    return np.argsort(first_rows[:NEW], kind="stable")


def _keeping_new_categories(table: Table) -> Table:
    """The same cells. Later, a new category will be told from a gap, which may be common."""
    columns = tuple(
        replace(column, keeps_new=True) if column.categories else column
        for column in table.schema.columns
    )
    return Table(table.matrix, replace(table.schema, columns=columns))


def _as_isolation_forest(
    model: Model, members: range, counts: ValueCounts, sample_size: int
) -> Model:
    """The model whose leaves hold path lengths, and whose output is 2^(−mean length / the usual).

    The numbered trees have just been grown on `counts.table`. Any others are finished.
    """
    usual = float(_usual_depth(np.array(sample_size))) or 1.0  # a sample of one row says nothing
    forest, task = model.trees.forest, model.trees.task
    finished = [forest[: members.start]] if members.start else []
    for run, nodes in Trees(forest[members.start :], task).nodes_by_run() if members else ():
        grown = replace(_with_lengths(nodes, usual), splits=_rerouted(nodes, counts, sample_size))
        for tree, number in enumerate(members[run]):
            checks = list(_checks(counts, model.features_of(number), number))
            finished.append(_with_checks(grown[tree : tree + 1], checks))
    trees = Trees(forests.concatenate(finished), task)
    return replace(model, schema=counts.schema, trees=trees, link="exp", temperature=-usual / LN2)


def _with_lengths(nodes: Nodes, usual: float) -> Forest:
    """A path's length is the leaf's depth, plus what parting its rows would have added."""
    depths = nodes.depth[nodes.leaf_nodes]
    lengths = depths + _usual_depth(nodes.forest.leaf_rows)
    lengths[depths == 0] = usual * _ABOVE_ONE
    return replace(nodes.forest, leaf_moments=np.column_stack([lengths, np.zeros_like(lengths)]))


def _usual_depth(n_rows: np.ndarray) -> np.ndarray:
    """The mean depth at which a random tree parts one row from `n_rows`."""
    others = np.maximum(n_rows - 1.0, 1.0)
    depth = 2.0 * (log(others) + np.euler_gamma) - 2.0 * others / (others + 1.0)
    return np.where(n_rows > 2, depth, n_rows - 1.0)


def _rerouted(nodes: Nodes, counts: ValueCounts, sample_size: int) -> np.ndarray:
    """The splits with the schema's own codes, and with scarce values on their lighter sides."""
    splits, at = nodes.forest.splits.copy(), nodes.split_nodes
    left_is_lighter = nodes.weight[at + 1] < nodes.weight[nodes.right[at]]
    missing_left, features = forests.has_flag(splits, MISSING_LEFT), forests.features_of(splits)
    order = np.argsort(features, kind="stable")
    tested, starts = np.unique(features[order], return_index=True)
    for feature, own in zip(tested.tolist(), np.split(order, starts[1:]), strict=False):
        share, usualness = counts.rarities[feature]
        is_scarce = (usualness < _BOUNDS[0]) & (share * sample_size < 1)
        if feature in counts.orders:
            codes, masks = counts.orders[feature], forests.categories_of(splits)
            goes_left = np.repeat(missing_left[own, None], len(share) - 1, axis=1)
            goes_left[:, codes] = masks[own, None] >> np.arange(len(codes), dtype=np.uint64) & 1
            goes_left[:, is_scarce[:GAP]] = left_is_lighter[own, None]
            masks[own] = goes_left @ (np.uint64(1) << np.arange(len(share) - 1, dtype=np.uint64))
        if is_scarce[GAP]:
            parts_gaps = forests.thresholds_of(splits)[own] == np.inf
            others = own[~parts_gaps | forests.has_flag(splits[own], CATEGORICAL)]
            missing_left[others] = left_is_lighter[others]
    splits[:, TEST_WORD] = splits[:, TEST_WORD] & ~MISSING_LEFT | missing_left * MISSING_LEFT
    return splits


class _Check(NamedTuple):
    """A split that sends a column's rare values right, to a leaf."""

    feature: int
    are_gaps_rare: bool
    #: The categories that do not go with the gaps. None for a column of numbers.
    codes: np.ndarray | None


def _checks(counts: ValueCounts, features: np.ndarray | None, tree: int) -> Iterator[_Check]:
    """The checks of the numbered tree, which takes these columns or all of them."""
    n_features = len(counts.schema) if features is None else len(features)
    for of_categories, most in ((True, _CATEGORY_TURNS), (False, _NUMBER_TURNS)):
        n_turns = min(most, n_features)
        for turn in range(tree * n_turns, (tree + 1) * n_turns):
            visit, place = divmod(turn, n_features)
            feature = place if features is None else int(features[place])
            column = counts.schema.columns[feature]
            is_rare = counts.rarities[feature].usualness < _BOUNDS[visit % len(_BOUNDS)]
            if column.is_empty or bool(column.categories) != of_categories:
                continue
            if of_categories and is_rare.any():
                coded = is_rare[: GAP if column.keeps_new else NEW]
                yield _Check(feature, is_rare[GAP], np.flatnonzero(coded != is_rare[GAP]))
            elif is_rare[GAP]:
                yield _Check(feature, True, None)


def _with_checks(tree: Forest, checks: list[_Check]) -> Forest:
    """One tree under a chain of checks. Each has a leaf of one row, and of no length."""
    n_checks = len(checks)
    tops = forests.pack_splits(
        feature=np.array([check.feature for check in checks], np.int32),
        threshold=np.full(n_checks, np.inf),
        categories=np.zeros(n_checks, np.uint64),
        is_categorical=np.zeros(n_checks, bool),
        missing_left=np.array([not check.are_gaps_rare for check in checks], bool),
    )
    tops[:, LEFT_SIZE_WORD] = len(tree.splits) + np.arange(n_checks)[::-1]
    checked = Forest(
        np.array([0, n_checks + len(tree.splits)]),
        tree.weight_units,
        np.concatenate([tops, tree.splits]),
        np.append(tree.leaf_rows, np.ones(n_checks, np.int32)),
        np.vstack([tree.leaf_weights, np.ones((n_checks, 1), tree.leaf_weights.dtype)]),
        np.vstack([tree.leaf_moments, np.zeros((n_checks, 2))]),
    )
    sets = {split: check.codes for split, check in enumerate(checks) if check.codes is not None}
    return forests.with_sets(checked, sets)
