"""The reference session and the builder: right answers, and the same on any shards."""

from fractions import Fraction

import numpy as np
import pytest

from gputrees.arithmetic.exact_sums import exact_sum, total_of
from gputrees.backends import select_backend
from gputrees.backends.session import GrowthSchedule
from gputrees.builder.boosting import start
from gputrees.builder.boosting.selection import select_quantiles
from gputrees.builder.shards import total
from gputrees.data.bins import BinnedRows
from gputrees.data.examples import HELD_OUT, TRAINING, Examples
from gputrees.model.forest import LEFT_SIZE_WORD, features_of, goes_left
from tests.boosting_cases import (
    CASES,
    Pieces,
    assert_same_arrays,
    opened,
    outcome,
    problem,
    shard_of,
)

NUMPY = select_backend("numpy")


def leaf_reached(forest, tree, row):
    split, leaf = forest.split_offsets[tree], forest.leaf_offsets[tree]
    size = forest.split_offsets[tree + 1] - split
    while size:
        record = forest.splits[split : split + 1]
        skipped = 1 + record[0, LEFT_SIZE_WORD]
        if goes_left(record, row[features_of(record)])[0]:
            split, size = split + 1, skipped - 1
        else:
            split, leaf, size = split + skipped, leaf + skipped, size - skipped
    return leaf


@pytest.mark.parametrize("case", CASES)
def test_shards_and_schedules_do_not_change_the_trees(case):
    _, data, examples, params = problem(**CASES[case])
    whole = opened(NUMPY, data, examples, params)
    _, expected = outcome(whole.session, whole, data, params)
    for growth in [
        (GrowthSchedule(64, subtracts=True), "numba"),
        (GrowthSchedule(3, subtracts=False), "numpy"),
    ]:
        shards = [
            opened(NUMPY, BinnedRows(data.cells[rows], data.bins), examples[rows], params)
            for rows in (slice(0, 1), slice(1, 1), slice(1, 250), slice(250, len(examples)))
        ]
        pieces = Pieces(shards, data.bins, params, *growth)
        assert_same_arrays(outcome(pieces, pieces, data, params)[1], expected)


@pytest.mark.parametrize("case", ["softmax", "squared", "pinball"])
def test_every_rows_sum_is_what_its_raw_values_reach(case):
    X, data, examples, params = problem(n_rows=200, **CASES[case])
    shard = opened(NUMPY, data, examples, params)
    forest, _ = outcome(shard.session, shard, data, params, n_rounds=2)
    sums = np.zeros_like(shard.session.raw_predictions)
    for tree in range(forest.n_trees):
        leaves = [leaf_reached(forest, tree, row) for row in X]
        sums[tree % len(sums)] += forest.leaf_moments[leaves, 0]
    np.testing.assert_array_equal(shard.session.raw_predictions, sums)


def test_a_huge_value_takes_nothing_from_a_exact_sum():
    values = np.array([2.0**200, 0.0, 3.0, 2.0**-300, 0.25])
    assert total_of(exact_sum(np, values, np.zeros(5), 1)[0]) == sum(map(Fraction, values))


@pytest.mark.parametrize("quantile", [0.01, 0.5, 0.9])
def test_selection_finds_each_groups_weighted_quantile(quantile):
    rng = np.random.default_rng(0)
    values, groups = rng.normal(size=300) * 1e-9, rng.integers(0, 3, 300)
    weights = rng.integers(1, 9, 300) / 8
    shard = shard_of(Examples.of(values, weights))
    found = select_quantiles(shard, 4, quantile, 64, lambda _: (values, groups, groups >= 0))
    expected = [
        np.quantile(values[own], quantile, weights=weights[own], method="inverted_cdf")
        for own in groups == np.arange(3)[:, None]
    ]
    assert found.tolist() == [*expected, 0.0]


def test_each_class_gives_its_share_of_held_out_rows_on_any_shards_and_keeps_one():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [1, 2, 97, 900]))
    whole = shard_of(Examples.of(labels, None))
    pieces = Pieces([shard_of(whole.examples[rows]) for rows in (slice(0, 9), slice(9, 1000))])
    for shards in (whole, pieces):
        start.prepare_rows(shards, 4, held_out=0.9, seed=1)
    roles = whole.examples.roles
    assert np.bincount(labels[roles == HELD_OUT]).tolist() == [0, 1, 88, 811]
    assert np.concatenate([each.examples.roles for each in pieces.shards]).tolist() == list(roles)
    assert total(pieces, lambda shard: np.sum(shard.examples.roles == TRAINING)) == 100


def test_the_base_score_keeps_the_digits_of_a_shifted_target():
    targets = 1e9 + np.random.default_rng(0).normal(size=1000)
    base = start.TrainingTargets(shard_of(Examples.of(targets, None)), 0).mean()
    assert base - 1e9 == pytest.approx(np.mean(targets - 1e9), abs=1e-6)
