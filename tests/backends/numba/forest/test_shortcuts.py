"""Each quicker path of the numba backend gives the plain answer, on both sides of its limits."""

import numpy as np
import pytest

import gputrees as gt
from gputrees.backends import select_backend
from gputrees.backends.numba import sorting
from gputrees.data.bins import pack_bins


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_radix_sort_agrees_with_numpy(monkeypatch, dtype):
    monkeypatch.setattr(sorting, "NUMPY_IS_SLOW", True)
    generator, limits = np.random.default_rng(0), np.finfo(dtype)
    any_bits = generator.integers(0, 256, 5000 * limits.bits // 8, np.uint8).view(dtype)
    any_bits[:7] = np.nan, -np.nan, np.inf, -np.inf, -0.0, limits.smallest_subnormal, limits.min
    others = [
        generator.integers(*span, 5000).astype(dtype) for span in [(256, 512), (-9, 99), (0, 2)]
    ]
    values = np.array([any_bits, *others])
    expected = np.sort(values)
    sorting.sort_rows(values)
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize("sizes", [(0, 1, 2, 15, 16, 17, 33, 240, 255), (256, 257, 1000, 5000, 3)])
def test_every_value_finds_its_bin(sizes):
    upper = np.concatenate([np.arange(size, dtype=float) for size in sizes])
    bins = pack_bins(upper, upper, np.array(sizes), np.zeros(len(sizes), np.int32))
    values = np.append(np.arange(-1, max(sizes) + 2, 0.5, np.float32), np.float32(np.nan))
    block = np.tile(values[:, None], len(sizes))
    cells = np.empty((2, *block.shape), bins.cell_dtype)
    select_backend("numpy").bin(block, bins, cells[0])
    select_backend("numba").bin(block, bins, cells[1])
    np.testing.assert_array_equal(*cells)


@pytest.mark.parametrize(("n_rows", "n_classes"), [(128, 9), (129, 9), (4096, 2), (4097, 12)])
def test_small_and_light_nodes_split_as_numpy_does(n_rows, n_classes):
    generator = np.random.default_rng(n_rows)
    X = generator.random((n_rows, 3), np.float32)
    y = (X[:, 0] + generator.random(n_rows)) * n_classes // 2
    X[::7, 1] = np.nan
    tree = gt.DecisionTreeClassifier(max_depth=9, random_state=0)
    fits = [tree.set_params(backend=name).fit(X, y).fingerprint() for name in ("numpy", "numba")]
    assert fits[0] == fits[1]
