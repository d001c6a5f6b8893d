"""Where columns are cut, on each backend."""

import numpy as np
import pytest

from gputrees.arrays import to_host
from gputrees.backends import select_backend
from gputrees.data.bins import MISSING_BIN, find_bounds, make_bins


def binned(name, X, max_bins=256):
    backend = select_backend(name)
    block = backend.asarray(X)
    bins = make_bins(*find_bounds(backend.sort(block), max_bins), [0] * X.shape[1])
    cells = backend.xp.empty(X.shape, bins.cell_dtype)
    backend.bin(block, bins, cells)
    return bins, to_host(cells)


def awkward_columns(dtype):
    generator = np.random.default_rng(0)
    normal = generator.normal(size=3000)
    tiny = np.finfo(dtype).smallest_subnormal
    columns = [
        normal,
        np.where(normal < 1, 0, normal),
        np.where(normal < 0, np.nan, normal.round(1)),
        generator.choice([-tiny, -0.0, 0.0, tiny, np.finfo(dtype).max], 3000),
        np.full(3000, np.nan),
        np.ones(3000),
    ]
    return np.column_stack(columns).astype(dtype)


@pytest.mark.parametrize("max_bins", [3, 16, 256, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bins_hold_their_values_and_equal_the_reference(backend, dtype, max_bins):
    X = awkward_columns(dtype)
    bins, cells = binned(backend, X, max_bins)
    expected_bins, expected_cells = binned("numpy", X, max_bins)
    assert bins.lower.tobytes() == expected_bins.lower.tobytes()
    assert bins.upper.tobytes() == expected_bins.upper.tobytes()
    np.testing.assert_array_equal(cells, expected_cells)

    np.testing.assert_array_equal(cells == MISSING_BIN, np.isnan(X))
    inside = (bins.lower[bins.starts + cells] <= X) & (bins.upper[bins.starts + cells] >= X)
    assert (inside | np.isnan(X)).all()


@pytest.mark.parametrize("max_bins", [3, 16, 256, 1000])
def test_ties_waste_no_bins(max_bins):
    X = awkward_columns(np.float64)
    distinct = [len(np.unique(column[~np.isnan(column)])) for column in X.T]
    assert binned("numpy", X, max_bins)[0].counts.tolist() == [
        min(count + 1, max_bins) for count in distinct
    ]


def test_rare_values_among_heavy_ties_get_their_own_bins():
    column = np.concatenate([np.repeat([0.0, 300.0], 50_000), np.arange(1.0, 254.0)])
    bins, _ = binned("numpy", column[:, None])
    np.testing.assert_array_equal(bins.lower[1:], np.unique(column))
    np.testing.assert_array_equal(bins.upper[1:], np.unique(column))


def test_bins_are_finer_in_the_tails():
    _, cells = binned("numpy", np.arange(100_000.0)[:, None])
    sizes = np.bincount(cells[:, 0])[1:]
    assert max(sizes[0], sizes[-1]) < 10
    assert sizes.max() < 1.5 * sizes.mean()
