"""The CUDA session gives the reference's trees, whole or a step at a time."""

import pytest

from gputrees.arrays import to_host
from gputrees.backends import select_backend
from gputrees.backends.session import Waves, histogram_bytes
from gputrees.data.bins import BinnedRows
from tests.backends import cuda_backend
from tests.boosting_cases import (
    CASES,
    Pieces,
    assert_same_arrays,
    cut,
    opened,
    outcome,
    problem,
    sparse_problem,
)


def results(backend, data, examples, rules, spare_bytes=2**28, n_rounds=3):
    shard = opened(backend, data, examples, rules, spare_bytes)
    return [*outcome(shard.session, shard, data, rules, n_rounds)[1], to_host(shard.session.sums)]


def check(data, examples, rules, tuning=None, spare_bytes=2**28, n_rounds=3):
    expected = results(select_backend("numpy"), data, examples, rules, n_rounds=n_rounds)
    with cuda_backend(tuning) as backend:
        found = results(backend, data, examples, rules, spare_bytes, n_rounds)
    assert_same_arrays(found, expected)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("n_histograms", [1000, 16, 0])
def test_memory_does_not_change_the_trees(case, n_histograms):
    _, data, examples, rules = problem(**CASES[case])
    check(data, examples, rules, spare_bytes=n_histograms * histogram_bytes(data.bins))


@pytest.mark.parametrize("case", CASES)
def test_sparse_cells_give_the_same_trees(case):
    check(*sparse_problem(**CASES[case])[1:], n_rounds=2)


@pytest.mark.parametrize("case", ["softmax", "squared", "pinball", "poisson"])
def test_steps_on_shards_give_the_same_trees(case):
    _, data, examples, rules = problem(**CASES[case])
    expected = results(select_backend("numpy"), data, examples, rules)[:-1]
    with cuda_backend() as backend:
        shards = [
            opened(backend, BinnedRows(data.cells[rows], data.bins), cut(examples, rows), rules)
            for rows in (slice(0, 1), slice(1, 1), slice(1, 600))
        ]
        pieces = Pieces(shards, data.bins, rules, Waves(64, subtracts=True))
        assert_same_arrays(outcome(pieces, pieces, data, rules)[1], expected)
