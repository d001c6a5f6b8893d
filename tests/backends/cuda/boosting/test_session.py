"""The CUDA session gives the reference's trees, whole or a step at a time."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.workloads import make_texts
from gputrees.arrays import to_host
from gputrees.backends import select_backend
from gputrees.backends.session import GrowthSchedule, histogram_bytes
from gputrees.builder.boosting.selection import select_quantiles
from gputrees.data.bins import BinnedRows
from gputrees.data.examples import Examples
from tests.backends import ON_REAL_GPU, SMALL_SIZES, cuda_backend
from tests.boosting_cases import (
    CASES,
    Pieces,
    assert_same_arrays,
    opened,
    outcome,
    problem,
    shard_of,
    sparse_problem,
)
from tests.emulator.card import CARD
from tests.support import BOOSTERS, fit_everywhere, noisy, seeded

CLASSIFIER, REGRESSOR = BOOSTERS
emulated = pytest.mark.skipif(ON_REAL_GPU, reason="reads the emulator's counters")


def results(backend, data, examples, params, spare_bytes=2**28, n_rounds=3):
    shard = opened(backend, data, examples, params, spare_bytes)
    return [
        *outcome(shard.session, shard, data, params, n_rounds)[1],
        to_host(shard.session.raw_predictions),
    ]


def check(data, examples, params, tuning=None, spare_bytes=2**28, n_rounds=3):
    expected = results(select_backend("numpy"), data, examples, params, n_rounds=n_rounds)
    with cuda_backend(tuning) as backend:
        found = results(backend, data, examples, params, spare_bytes, n_rounds)
    assert_same_arrays(found, expected)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("n_histograms", [1000, 16, 0])
def test_memory_does_not_change_the_trees(case, n_histograms):
    _, data, examples, params = problem(**CASES[case])
    check(data, examples, params, spare_bytes=n_histograms * histogram_bytes(data.bins))


@pytest.mark.parametrize("case", CASES)
def test_sparse_cells_give_the_same_trees(case):
    check(*sparse_problem(**CASES[case])[1:], n_rounds=2)


@pytest.mark.parametrize(
    "case", ["softmax", "squared", "pinball", "poisson", "long sets", "light rows"]
)
def test_steps_on_gpu_and_cpu_shards_give_the_same_trees(case):
    _, data, examples, params = problem(**CASES[case])
    reference = select_backend("numpy")
    expected = results(reference, data, examples, params)[:-1]
    with cuda_backend() as cuda:
        runs = slice(0, 1), slice(1, 1), slice(1, 200), slice(200, None)
        shards = [
            opened(backend, BinnedRows(data.cells[rows], data.bins), examples[rows], params)
            for backend, rows in zip([cuda, cuda, reference, cuda], runs, strict=True)
        ]
        pieces = Pieces(shards, data.bins, params, GrowthSchedule(64, subtracts=True), scan="numba")
        assert_same_arrays(outcome(pieces, pieces, data, params)[1], expected)


@pytest.mark.parametrize(
    "sizes",
    [
        {"graphs": True},
        {"batch_nodes": 1, "scan_runs": 1},
        {"rounds_at_once": 1, "table_rows": 999},
    ],
    ids=str,
)
@pytest.mark.parametrize("case", ["softmax", "pinball"])
def test_tuning_does_not_change_the_trees(case, sizes):
    check(*problem(**CASES[case])[1:], replace(SMALL_SIZES, **sizes), n_rounds=2)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((100, 70), {"max_bins": 16}),  # several runs of features
        ((6000, 2), {"max_bins": 6000, "max_depth": 1}),  # no table fits in shared memory
        ((500, 2), {"max_leaf_nodes": 150, "min_samples_leaf": 1}),  # more parents than lanes
        ((500, 2), {"max_leaf_nodes": None, "min_samples_leaf": 1, "max_bins": 32}),
        ((3, 2), {}),  # a root that cannot be split
    ],
)
def test_extreme_shapes_give_the_same_trees(backends, shape, options):
    model = seeded(REGRESSOR, max_iter=1, **options)
    fit_everywhere(model, ["numpy", "cuda"], *noisy(*shape, classes=0), must_split=shape[0] > 3)


@pytest.mark.parametrize(
    "options",
    [
        {"max_leaf_nodes": 100, "min_samples_leaf": 1},  # more leaves than a block's table holds
        {"max_leaf_nodes": None, "subsample": 0.5, "monotonic_cst": [1, -1]},
        {"quantile": 0.01, "max_leaf_nodes": 20, "min_samples_leaf": 2, "monotonic_cst": [-1, 0]},
        {"subsample": 1e-9},  # an empty root
    ],
    ids=str,
)
def test_leaves_that_are_refitted_on_the_device_are_the_hosts(backends, options):
    X, y = noisy(300, 2, classes=0)
    model = seeded(REGRESSOR, loss="quantile", max_bins=32, **{"quantile": 0.9} | options)
    weights = np.where(np.arange(300) % 99, np.arange(300) % 7 / 3, 1e-9)
    must_split, y = options != {"subsample": 1e-9}, y.round(1)
    fit_everywhere(model, ["numpy", "cuda"], X, y, must_split=must_split, sample_weight=weights)


def test_sums_that_overflow_a_tables_words_are_carried(backends):
    X = np.arange(3000)[:, None] % 2  # the largest gradients, of both signs, in two bins
    fit_everywhere(seeded(REGRESSOR), ["numpy", "cuda"], X, X[:, 0] * 2.0)


@pytest.mark.parametrize("scoring", ["loss", "roc_auc"])
def test_validation_rows_and_a_warm_start_stop_at_the_same_round(backends, scoring):
    (X, y), (X_val, y_val) = noisy(120), noisy(60, seed=1)
    model = seeded(CLASSIFIER, warm_start=True, scoring=scoring, learning_rate=1.0)

    def fitted(name, place):
        found = seeded(model, backend=name, n_iter_no_change=2)
        for n_rounds in (2, 50):
            found.set_params(max_iter=n_rounds)
            found.fit(place(X), place(y), X_val=place(X_val), y_val=place(y_val))
        return found

    expected = fitted("numpy", np.asarray)
    assert 2 < expected.n_iter_ < 50
    for place in (np.asarray, select_backend("cuda").asarray):
        found = fitted("cuda", place)
        assert found.fingerprint() == expected.fingerprint()
        np.testing.assert_array_equal(found.validation_score_, expected.validation_score_)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_a_fit_that_diverges_between_two_waits_is_reported(backends, loss):
    model = seeded(REGRESSOR, loss=loss, learning_rate=1e200, max_iter=9, backend="cuda")
    with pytest.raises(ValueError, match="diverged in round 1:"):
        model.set_params(early_stopping=True).fit(*noisy(60, classes=0))


def test_quantiles_of_thousands_of_groups_are_counted(backends):
    values, groups = np.arange(5000.0), np.arange(5000)
    xp = select_backend("cuda").xp
    shard = shard_of(Examples.of(values, None), select_backend("cuda"))
    source = xp.asarray(values), xp.asarray(groups), xp.ones(5000, bool)
    found = select_quantiles(shard, 5000, 0.5, 24, lambda _: source)
    np.testing.assert_array_equal(found, values)


def peak_bytes_of(model, X, y):
    CARD.peak_bytes = before = CARD.used_bytes
    model.fit(X, y)
    return CARD.peak_bytes - before


@emulated
@pytest.mark.parametrize(("loss", "limit"), [("poisson", 500_000), ("absolute_error", 900_000)])
def test_a_fit_keeps_to_its_memory_limit(backends, loss, limit):
    X, y = noisy(2000, classes=0)
    model = seeded(REGRESSOR, loss=loss, max_iter=1, early_stopping=True, backend="cuda")
    assert peak_bytes_of(model, X, abs(y)) > limit
    expected = model.fingerprint()
    assert peak_bytes_of(model.set_params(memory_limit=limit), X, abs(y)) <= limit
    assert model.fingerprint() == expected


@emulated
def test_memory_follows_the_stored_cells_rather_than_the_shape(backends):
    X, y = make_texts(300, 200_000, 2)  # 60 MB as dense bins
    model = seeded(CLASSIFIER, max_iter=1, max_leaf_nodes=3, backend="cuda")
    assert peak_bytes_of(model, X, y) < 20 * X.nnz + 30 * X.shape[1]
    assert model.fingerprint() == seeded(model, backend="numpy").fit(X, y).fingerprint()
