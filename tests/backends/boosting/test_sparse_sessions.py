"""A session on sparse cells gives the trees of the same cells made dense."""

import pytest

from gputrees.backends import select_backend
from tests.boosting_cases import CASES, assert_same_arrays, opened, outcome, sparse_problem


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_sparse_cells_give_the_same_trees(case, backend, monkeypatch):
    monkeypatch.setattr("gputrees.backends.numba.boosting.session._CELLS_PER_THREAD", 1)
    dense, sparse, examples, params = sparse_problem(**CASES[case])
    assert sparse.bins.counts[3] == 0  # too rare to split

    def trees(name, data):
        shard = opened(select_backend(name, 3), data, examples, params)
        return outcome(shard.session, shard, data, params)[1]

    assert_same_arrays(trees(backend, sparse), trees("numpy", dense))
