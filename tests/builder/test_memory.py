"""`memory_limit` bounds the work, and never changes the model."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from scipy import sparse

import gputrees as gt
from gputrees.builder import binning
from tests.support import noisy, seeded


def peak_bytes(job):
    job()  # so that compiling is not counted
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_model_does_not_depend_on_the_limit(backend):
    X, y = noisy(500, 12)
    forest = gt.RandomForestClassifier(12, max_depth=4, random_state=0, backend=backend)
    expected, limit, n_fits = forest.fit(X, y).fingerprint(), 2**29, 0
    with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes.* free under memory_limit"):  # noqa: PT012
        while True:
            assert forest.set_params(memory_limit=limit).fit(X, y).fingerprint() == expected
            limit, n_fits = limit // 2, n_fits + 1
    assert n_fits > 2
    assert forest.set_params(memory_limit=None).fit(X, y).fingerprint() == expected


@pytest.mark.parametrize(("backend", "limit"), [("numba", 16 * 2**20), ("numpy", 100 * 2**20)])
def test_a_memmap_larger_than_the_limit_is_binned_in_pieces(tmp_path, backend, limit):
    X, y = noisy(30_000, 40 + limit // 240_000)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    forest = gt.RandomForestClassifier(6, max_depth=4, random_state=0, backend=backend)
    limited = seeded(forest, memory_limit=limit)
    assert peak_bytes(lambda: limited.fit(mapped, y)) < limit < X.nbytes
    assert limited.fingerprint() == forest.fit(X, y).fingerprint()


def test_a_sparse_matrix_is_never_dense_as_floats():
    X = sparse.random_array((20_000, 2000), density=0.002, format="csr", rng=0)
    forest = gt.RandomForestClassifier(2, max_depth=3, backend="numba")
    y = np.arange(20_000) % 2
    assert peak_bytes(lambda: forest.fit(X, y).predict(X)) < 20_000 * 2000 * 4


def test_a_sparse_matrix_that_cannot_fit_is_refused_with_its_sizes():
    X = sparse.eye_array(2_000_000, 1_000_000, format="csr")
    with pytest.raises(MemoryError, match=r"for the bins of 1,000,000 stored cells"):
        gt.RandomForestClassifier(memory_limit=10**6).fit(X, np.arange(2_000_000) % 2)


def test_a_dense_table_that_cannot_fit_is_refused_with_its_sizes():
    with pytest.raises(MemoryError, match=r"2,000,000 of them .* 20,000 × 100 cells"):
        gt.RandomForestClassifier(memory_limit=10**6).fit(*noisy(20_000, 100))


def test_out_of_bag_memory_does_not_grow_with_the_trees():
    X, y = noisy(50_000)

    def peak(n_trees):
        forest = gt.RandomForestClassifier(n_trees, max_depth=1, oob_score=True, backend="numba")
        return peak_bytes(lambda: forest.set_params(n_jobs=2).fit(X, y))

    assert peak(800) < 1.2 * peak(200)


@pytest.mark.parametrize("family", [gt.AdaBoostClassifier, gt.HardExampleBoostingClassifier])
def test_boosting_thousands_of_classes_needs_no_cell_for_each_row_and_class(family):
    X = np.random.default_rng(0).random((40_000, 3))
    y = (X[:, 0] * 2000).astype(int)
    model = family(gt.DecisionTreeClassifier(max_depth=2), n_estimators=2, backend="numpy")
    assert peak_bytes(lambda: model.fit(X, y)) < len(X) * 2000


def test_a_model_that_outgrows_the_host_is_stopped_after_its_first_trees(monkeypatch):
    X, y = noisy(400, classes=100)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**27))
    with pytest.raises(MemoryError, match=r"100,000 trees like the first \d+ take .* max_depth"):
        gt.RandomForestClassifier(100_000, backend="numba").fit(X, y)


def test_a_tree_that_cannot_fit_is_refused_before_binning(monkeypatch, backend):
    monkeypatch.setattr(binning, "bin_table", lambda *_: pytest.fail("the work started"))
    with pytest.raises(MemoryError, match="for growing one tree"):
        gt.DecisionTreeClassifier(memory_limit=10**6, backend=backend).fit(*noisy(20_000))
