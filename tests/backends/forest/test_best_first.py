"""A limit on leaves, as each backend applies it while growing."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import gputrees as gt
from gputrees.arrays import to_host
from gputrees.backends import select_backend
from tests.cuda_cases import REFERENCE, make_case

CASES = {
    "two leaves": {"max_leaves": 2},
    "tied gains": {"max_leaves": 40, "weights": "ones"},
    "more than can be had": {"max_leaves": 140},
    "and a depth": {"max_leaves": 11, "max_depth": 4},
    "no split pays": {"max_leaves": 5, "min_gain": 1e30},
    "values": {"max_leaves": 17, "n_values": 1, "missing": 0.2},
    "walls": {"max_leaves": 9, "n_values": 1, "monotonic": True, "min_leaf_rows": 3},
}


@pytest.mark.parametrize("name", CASES)
def test_backends_choose_the_same_leaves(backend, name, monkeypatch):
    monkeypatch.setattr("gputrees.backends.numba.forest.grow._CELLS_PER_CALL", 500)
    case = make_case(**CASES[name])
    found, expected = case.grow(select_backend(backend)), case.grow(REFERENCE)
    for field, array in vars(expected).items():
        np.testing.assert_array_equal(to_host(getattr(found, field)), array, strict=True)
    whole = replace(case, params=case.params._replace(max_leaves=10**6)).grow(REFERENCE)
    sizes = np.minimum(np.diff(whole.leaf_offsets), case.params.max_leaves)
    np.testing.assert_array_equal(np.diff(found.leaf_offsets), sizes)


def test_of_equal_gains_the_leftmost_is_first(backend):
    X, y = np.arange(8.0)[:, None], [0, 1, 10, 11, 100, 101, 110, 111]
    tree = gt.DecisionTreeRegressor(max_leaf_nodes=3, backend=backend).fit(X, y)
    np.testing.assert_allclose(tree.predict(X), [0.5, 0.5, 10.5, 10.5] + [105.5] * 4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_many_classes_in_few_leaves_take_little_memory(backend):
    X = np.random.default_rng(0).random((2000, 1))
    y, limit = np.arange(2000) % 500, 3 * 2**20  # a weight for each row and class takes 4 MB
    tree = gt.DecisionTreeClassifier(max_leaf_nodes=5, max_bins=8, backend=backend)
    tree.set_params(memory_limit=limit if backend != "cuda" else None, n_jobs=1).fit(X, y)
    tracemalloc.start()
    tree.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tree.get_n_leaves() == 5
    assert peak < limit
