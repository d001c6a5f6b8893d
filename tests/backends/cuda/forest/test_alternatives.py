"""Kernels that tuning or a table's size chooses give the same results."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import gputrees as gt
from gputrees.arrays import spans
from gputrees.backends.cuda import stage_times
from gputrees.backends.cuda.forest.plan import ForestPlan
from gputrees.backends.cuda.predict import traverse
from tests.backends import ON_REAL_GPU, SMALL_SIZES, cuda_backend
from tests.cuda_cases import REFERENCE, assert_same_forest, make_case
from tests.emulator.card import CARD
from tests.support import fit_everywhere, noisy, seeded

BANKED = replace(SMALL_SIZES, banked_counts=True)
emulated = pytest.mark.skipif(ON_REAL_GPU, reason="reads the emulator's counters")


@pytest.mark.parametrize(
    "options",
    [
        {"n_features": 28},
        {"n_features": 5, "weights": "real"},
        {"n_features": 40, "n_values": 1},
        {"n_features": 6, "classes": (3, 2), "min_leaf_rows": 2},
    ],
)
def test_banked_counts_grow_the_same_trees(options):
    case = make_case(max_features=options["n_features"], max_bins=16, max_depth=3, **options)
    with cuda_backend(BANKED) as cuda, stage_times() as stages:
        assert_same_forest(case.grow(cuda), case.grow(REFERENCE))
    assert "count_chunks_banked" in stages


def test_a_banked_table_that_is_too_large_is_not_used():
    case = make_case(n_rows=300, classes=(9,), max_features=6)
    with cuda_backend(BANKED) as cuda:
        plan = ForestPlan(cuda.device, case.data.bins, case.targets, case.params, weight_bytes=8)
    assert plan.chunk_counter(searches_all=True)[0].suffix == ""


@emulated
@pytest.mark.parametrize("n_features", [5, 28, 40])
def test_banked_counts_have_no_bank_conflicts(n_features):
    X, y = noisy(200, features=n_features, classes=2)
    model = gt.AdaBoostClassifier(
        gt.DecisionTreeClassifier(max_depth=1, max_bins=32), n_estimators=2
    )
    conflicts = []
    for tuning in (SMALL_SIZES, BANKED):
        with cuda_backend(tuning), CARD.counting() as traffic:
            fit_everywhere(seeded(model), ["numpy", "cuda"], X, y)
        conflicts.append(traffic.bank_conflicts)
    assert conflicts[0] > X.size / 2
    assert conflicts[1] == 0


def test_other_launch_bounds_grow_the_same_trees():
    case = make_case()
    with cuda_backend(replace(SMALL_SIZES, search_blocks=2)) as cuda:
        assert_same_forest(case.grow(cuda), case.grow(REFERENCE))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("piece_rows", [3, 40])
def test_sorted_pieces_answer_as_one_column(dtype, piece_rows):
    table = np.random.default_rng(0).standard_normal((95, 5)).astype(dtype)
    table[:, 1], table[:, 2], table[:, 3] = table[:, 1].round(), np.arange(95), np.nan
    table[::3, 4] = np.nan
    expected = REFERENCE.sort(table)
    with cuda_backend() as cuda:
        pieces = cuda.stream(table[rows] for rows in spans(len(table), piece_rows))
        found = cuda.sort_pieces(pieces, table.shape)
        np.testing.assert_array_equal(found.sizes, expected.sizes)
        columns = np.flatnonzero(expected.sizes)
        asked = columns, np.arange(0, 95, 2) % expected.sizes[columns, None]
        np.testing.assert_array_equal(found.values_at(*asked), expected.values_at(*asked))
        np.testing.assert_array_equal(found.runs_at(*asked), expected.runs_at(*asked))


@pytest.mark.parametrize("convert", [np.asfortranarray, np.float32, np.int32])
def test_a_table_binned_on_arrival_gives_the_same_model(convert):
    X, y = noisy(700, classes=2)
    model = seeded(gt.DecisionTreeClassifier(max_depth=3, max_bins=8))
    with cuda_backend(replace(SMALL_SIZES, transit_bytes=6000)), stage_times() as stages:
        fit_everywhere(model, ["numpy", "cuda"], convert(X * 4), y)
    assert "find_runs_in_pieces" in stages


@emulated
def test_the_upload_overlaps_the_sorts():
    """A piece's copy is queued before the sort of the one ahead of it, and does not follow it."""
    X, y = noisy(2000, classes=2)
    sorted_when_sent = []
    with cuda_backend(replace(SMALL_SIZES, transit_bytes=X.nbytes // 4)) as cuda:
        send = cuda.device._send

        def watched_send(*arguments):
            sorted_when_sent.append(CARD.launches["make_sort_keys"] - sorted_before)
            return send(*arguments)

        sorted_before = CARD.launches["make_sort_keys"]
        with mock.patch.object(cuda.device, "_send", watched_send), CARD.counting() as traffic:
            gt.DecisionTreeClassifier(max_depth=1, max_bins=4, backend="cuda").fit(X, y)
    assert sorted_when_sent == [0, 0, 1, 2]
    assert traffic.bytes_in < 1.3 * X.nbytes


@emulated
def test_a_result_is_awaited_only_after_the_next_blocks_kernels_are_queued():
    X, y = noisy(1000, classes=2)
    model = gt.DecisionTreeClassifier(max_depth=2, backend="numpy").fit(X, y)
    expected, queued = model.predict_proba(X), []
    with cuda_backend(replace(SMALL_SIZES, transit_bytes=X.nbytes // 4)) as cuda:
        fetch = type(cuda).fetch

        def watched(backend, results):
            for part in fetch(backend, results):
                queued.append(accumulate.call_count)
                yield part

        with (
            mock.patch.object(type(cuda), "fetch", watched),
            mock.patch.object(traverse, "accumulate", wraps=traverse.accumulate) as accumulate,
        ):
            found = model.set_params(backend="cuda").predict_proba(X)
    np.testing.assert_array_equal(found, expected)
    assert queued == [2, 3, 4, 4]
