"""The numba session gives the reference's trees, whole or a step at a time."""

import numpy as np
import pytest

from gputrees.backends import select_backend
from gputrees.backends.numba.boosting import session
from gputrees.backends.session import GrowthSchedule, histogram_bytes
from gputrees.data.bins import BinnedRows, join_bins
from tests.boosting_cases import (
    CASES,
    Pieces,
    assert_same_arrays,
    opened,
    outcome,
    problem,
)


def reference(data, examples, params):
    shard = opened(select_backend("numpy"), data, examples, params)
    return [*outcome(shard.session, shard, data, params)[1], shard.session.raw_predictions]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("n_threads", "n_histograms"), [(1, 100), (3, 2), (2, 0)])
def test_threads_and_memory_do_not_change_the_trees(case, n_threads, n_histograms, monkeypatch):
    monkeypatch.setattr(session, "_CELLS_PER_THREAD", 1)
    monkeypatch.setattr(session, "MOST_CHUNK_ROWS", 170)
    _, data, examples, params = problem(**CASES[case])
    spare_bytes = n_histograms * histogram_bytes(data.bins)
    shard = opened(select_backend("numba", n_threads), data, examples, params, spare_bytes)
    # Threads then divide some leaves by rows, and some by features.
    shard.session._cells = shard.session._cells._replace(most_rows_by_feature=100)
    found = [*outcome(shard.session, shard, data, params)[1], shard.session.raw_predictions]
    assert_same_arrays(found, reference(data, examples, params))


@pytest.mark.parametrize(
    "case",
    ["softmax", "squared", "pinball", "poisson", "long sets", "light rows", "narrow", "handed"],
)
def test_steps_on_shards_give_the_same_trees(case, monkeypatch):
    monkeypatch.setattr(session, "_CELLS_PER_THREAD", 1)
    _, data, examples, params = problem(**CASES[case])
    backend = select_backend("numba", 2)
    shards = [
        opened(backend, BinnedRows(data.cells[rows], data.bins), examples[rows], params)
        for rows in (slice(0, 1), slice(1, 1), slice(1, None))
    ]
    pieces = Pieces(shards, data.bins, params, GrowthSchedule(64, subtracts=True))
    expected = reference(data, examples, params)[:-1]
    assert_same_arrays(outcome(pieces, pieces, data, params)[1], expected)


@pytest.mark.parametrize("case", ["light rows", "narrow"])
def test_several_tiles_of_features_give_the_same_trees(case):
    _, data, examples, params = problem(**CASES[case], max_bins=20)
    n_copies = 25
    cells = np.hstack([np.roll(data.cells, n_copies - 1 - n, axis=0) for n in range(n_copies)])
    data = BinnedRows(cells, join_bins([data.bins] * n_copies))
    params = params._replace(
        monotonic=np.tile(params.monotonic, n_copies),
        interactions=np.tile(params.interactions, (n_copies, 1)),
    )
    shard = opened(select_backend("numba", 2), data, examples, params)
    found = [*outcome(shard.session, shard, data, params)[1], shard.session.raw_predictions]
    assert_same_arrays(found, reference(data, examples, params))


def test_a_thread_that_fails_leaves_no_other_waiting(monkeypatch):
    monkeypatch.setattr(session, "_CELLS_PER_THREAD", 1)
    _, data, examples, params = problem(**CASES["logistic"])
    shard, boost = opened(select_backend("numba", 2), data, examples, params), session.grow.boost

    def fail_on_the_second_thread(*arguments):
        if arguments[-1].thread:
            raise MemoryError
        boost(*arguments)

    monkeypatch.setattr(session.grow, "boost", fail_on_the_second_thread)
    with pytest.raises(MemoryError):
        shard.session.boost(range(2), with_losses=True)
