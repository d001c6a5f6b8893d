"""Boosting stumps in fused kernels equals the builder's loop over `grow`, round by round."""

from dataclasses import replace

import numpy as np
import pytest

from gputrees import AdaBoostClassifier, DecisionTreeClassifier
from gputrees.arithmetic import reweighting
from gputrees.arrays import to_host
from gputrees.backends.cuda import stage_times
from gputrees.backends.cuda.tuning import Tuning
from gputrees.model.forest import concatenate
from gputrees.model.layout import Layout
from tests.backends import SMALL_SIZES, cuda_backend
from tests.cuda_cases import REFERENCE, assert_same_forest, make_case, some_trees

CASES = {
    "two-classes": {},
    "five-classes": {"classes": (5,)},
    "entropy": {"logarithmic": True, "classes": (3,)},
    "missing-and-categories": {"columns": "categories", "missing": 0.3},
    "many-features": {"n_features": 70, "max_bins": 8, "n_rows": 100},
    "two-byte-cells": {"n_rows": 400, "max_bins": 400},
    "leaf-limits": {"min_leaf_rows": 60, "min_leaf_weight": 0.1},
    "ties": {"columns": "tied", "n_features": 3},
}
TUNINGS = {"small": SMALL_SIZES, "spilled": replace(SMALL_SIZES, spill_bytes=0), "usual": Tuning()}


def stump_case(n_rounds=6, n_features=6, **options):
    options |= {"max_depth": 1, "max_features": n_features, "weights": "real"}
    return make_case(n_trees=n_rounds, n_features=n_features, **options)


def boost_one_by_one(case, learning_rate):
    """The stumps, their missed and hit weights, and the final weights, by the reference."""
    weights, labels = case.batch.weights[0], case.targets.labels[:, 0]
    stumps, sums = [], []
    for number in range(len(case.batch.keys)):
        batch = replace(some_trees(case.batch, slice(number, number + 1)), weights=weights[None])
        stumps.append(REFERENCE.grow(case.data, case.targets, batch, case.params))
        leaves = REFERENCE.apply(Layout(stumps[-1]), case.data)[:, 0]
        is_hit = stumps[-1].leaf_weights.argmax(axis=1)[leaves] == labels
        sums.append([weights[~is_hit].sum(), weights[is_hit].sum()])
        missed, hit = map(float, sums[-1])
        if missed == 0 or not reweighting.beats_chance(missed, hit, case.targets.n_channels):
            break
        vote = reweighting.samme_vote(missed, hit, case.targets.n_channels, learning_rate)
        factors = np.where(is_hit, *reweighting.samme_factors(missed, hit, vote)[::-1])
        weights = reweighting.rescaled(weights, factors).astype(np.int64)
    return concatenate(stumps), np.array(sums), weights


def check(case, learning_rate=0.7, tuning=SMALL_SIZES):
    expected, expected_sums, expected_weights = boost_one_by_one(case, learning_rate)
    with cuda_backend(tuning) as cuda:
        data, targets, batch, params = case.arguments(cuda)
        stumps, sums = cuda.boost_stumps(data, targets, batch, params, learning_rate)
    assert_same_forest(stumps[: expected.n_trees], expected)
    np.testing.assert_array_equal(sums[: expected.n_trees], expected_sums)
    if expected.n_trees == len(batch.keys):
        np.testing.assert_array_equal(to_host(batch.weights)[0], expected_weights)
    return expected


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("tuning", TUNINGS)
def test_fused_rounds_equal_single_rounds(tuning, name):
    stumps = check(stump_case(**CASES[name]), tuning=TUNINGS[tuning])
    assert len(stumps.splits) == 6


@pytest.mark.parametrize("n_rounds", [1, 2, 3])
@pytest.mark.parametrize("learning_rate", [0.01, 1.0, 5.0])
def test_weights_are_left_ready_for_another_round(n_rounds, learning_rate):
    assert check(stump_case(n_rounds), learning_rate).n_trees == n_rounds


@pytest.mark.parametrize("limit", [{"min_gain": 1.0}, {"min_split_rows": 10**6}])
def test_a_round_may_fail_to_split(limit):
    assert len(check(stump_case(**limit), learning_rate=0.5).splits) == 0


@pytest.mark.parametrize("n_splits", [0, 1])
def test_a_perfect_round_ends_the_boosting(n_splits):
    case = stump_case()
    case.targets.labels[:, 0] = (case.values[:, 2] > 0) * n_splits
    stumps = check(case)
    assert (stumps.n_trees, len(stumps.splits)) == (1, n_splits)


@pytest.mark.parametrize(("constraints", "is_fused"), [(None, True), ([1, 0, -1, 0, 0, 1], False)])
def test_the_estimator_fuses_plain_stumps_and_gets_the_reference_model(constraints, is_fused):
    case = make_case()
    X, y = case.values, case.targets.labels[:, 0]
    stump = DecisionTreeClassifier(max_depth=1, monotonic_cst=constraints)
    expected = AdaBoostClassifier(stump, random_state=0, backend="numpy").fit(X, y)
    with cuda_backend(), stage_times() as stages:
        found = AdaBoostClassifier(stump, random_state=0, backend="cuda").fit(X, y)
    assert ("count_rows" in stages, "init_roots" in stages) == (is_fused, not is_fused)
    assert found.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(found.estimator_errors_, expected.estimator_errors_)
