"""Copying, sorting, binning, sampling and predicting on `cuda` equal the reference."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pytest

from gputrees.arithmetic.hashing import tree_keys
from gputrees.arrays import on_device, to_host
from gputrees.backends.cuda import stage_times
from gputrees.data.bins import BinnedRows, find_bounds, make_bins
from gputrees.model.layout import Layout
from tests.backends import SMALL_SIZES, cuda_backend
from tests.cuda_cases import REFERENCE, make_case

LAYOUTS = {
    "C": lambda array: array,
    "F": lambda array: array.T.copy().T,
    "strided": lambda array: array[::2, 1::2],
    "reversed": lambda array: array[::-1, ::-1],
}


@pytest.fixture
def cuda():
    with cuda_backend(SMALL_SIZES) as backend:
        yield backend


def assert_same_bits(found, expected):
    found = to_host(found)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found, expected)
    assert found.tobytes() == expected.tobytes()


def awkward_columns(n_rows, n_columns, dtype):
    """Subnormals, both zeros, extremes, NaN of either sign, ties and an all-missing column."""
    random, limits = np.random.default_rng(n_rows), np.finfo(dtype)
    tiny = limits.smallest_subnormal
    special = np.array([0.0, tiny, 3 * tiny, limits.tiny, limits.max, np.nan, 1, 1], dtype)
    values = random.normal(size=(n_rows, n_columns)).astype(dtype)
    chosen = random.choice(np.concatenate([special, -special]), values.shape)
    values = np.where(random.random(values.shape) < 0.5, chosen, values)
    values[:, 1] = np.nan
    return values


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(0, 4), (3, 4), (512, 2), (513, 2), (4000, 7), (4, 3000)])
def test_arrays_reach_the_device_unchanged(cuda, shape, layout):
    host = LAYOUTS[layout](np.random.default_rng(0).random(shape, np.float32))
    copy = cuda.asarray(host)
    assert on_device(copy)
    assert_same_bits(copy, host)
    assert cuda.asarray(copy) is copy


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(0, 4), (3, 4), (512, 2), (513, 2), (4000, 7), (4, 3000)])
def test_arrays_reach_the_host_unchanged(cuda, shape, layout):
    host = np.random.default_rng(0).random(shape, np.float32)
    assert_same_bits(LAYOUTS[layout](cuda.asarray(host)), LAYOUTS[layout](host))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sizes", [(), (4000,), (4000, 3, 900, 900, 1)])
def test_streamed_blocks_arrive_whole_and_in_order(cuda, sizes, layout):
    random = np.random.default_rng(0)
    blocks = [LAYOUTS[layout](random.random((size, 6))) for size in sizes]
    for found, block in zip(cuda.stream(blocks), blocks, strict=True):
        assert_same_bits(found + 0, block)


@pytest.mark.parametrize("size", [10, 10_000])
def test_foreign_byte_order_is_converted(cuda, size):
    assert_same_bits(cuda.asarray(np.arange(size, dtype=">i4")), np.arange(size, dtype=np.int32))


def test_threads_can_share_the_pinned_buffers(cuda):
    arrays = [np.full(20_000, number) for number in range(12)]
    with ThreadPoolExecutor(4) as threads:
        copies = list(threads.map(cuda.asarray, arrays))
        streams = list(
            threads.map(lambda third: list(cuda.stream(third)), np.split(np.array(arrays), 3))
        )
    for copy, array in zip(chain(copies, *streams), arrays * 2, strict=True):
        assert_same_bits(copy, array)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_rows", "n_columns"), [(1, 4), (31, 33), (64, 64), (333, 5)])
def test_sorted_columns_answer_as_the_reference(cuda, n_rows, n_columns, dtype, layout):
    values = awkward_columns(n_rows, n_columns, dtype)
    values[0, -1] = -np.inf
    ours = cuda.sort(LAYOUTS[layout](cuda.asarray(values)))
    theirs = REFERENCE.sort(LAYOUTS[layout](values))
    np.testing.assert_array_equal(ours.sizes, theirs.sizes)

    columns = np.flatnonzero(theirs.sizes)
    ranks = np.arange(n_rows) % theirs.sizes[columns, None]
    assert_same_bits(ours.values_at(columns, ranks), theirs.values_at(columns, ranks))
    np.testing.assert_array_equal(ours.runs_at(columns, ranks), theirs.runs_at(columns, ranks))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_bins", [2, 16, 256, 700])
def test_values_fall_in_the_reference_bins(cuda, max_bins, dtype, layout):
    values = awkward_columns(1500, 6, dtype)
    block = LAYOUTS[layout](values)
    bounds = find_bounds(REFERENCE.sort(block[10:]), max_bins)  # some values were never seen
    bins = make_bins(*bounds, [0] * block.shape[1])
    expected = np.zeros((len(block), block.shape[1] + 2), bins.cell_dtype)
    found = cuda.asarray(expected)
    REFERENCE.bin(block, bins, expected[:, 1:-1])
    cuda.bin(LAYOUTS[layout](cuda.asarray(values)), bins, found[:, 1:-1])
    assert_same_bits(found, expected)
    assert expected.max() >= min(max_bins - 1, 300)


@pytest.mark.parametrize("weights", [None, "small", "huge"])
@pytest.mark.parametrize(("n_rows", "n_draws"), [(1, 5), (33, 0), (100, 63), (257, 1000)])
def test_bootstrap_counts_equal_the_reference(cuda, n_rows, n_draws, weights):
    keys, cumulative = tree_keys(5, range(3)), None
    if weights:
        scale = 1 if weights == "small" else 2**51 + 1
        cumulative = np.cumsum((np.arange(n_rows) + 1) % 4 * scale)
    found = cuda.draw_counts(keys, n_rows, n_draws, weights and cuda.asarray(cumulative))
    assert_same_bits(found, REFERENCE.draw_counts(keys, n_rows, n_draws, cumulative))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [0, 1, 31, 32, 33, 250])
@pytest.mark.parametrize(("n_trees", "max_depth"), [(5, 100), (70, 3), (2, 0)])
def test_raw_rows_reach_the_reference_leaves(cuda, n_trees, max_depth, n_rows, dtype):
    case = make_case(n_trees=n_trees, max_depth=max_depth, columns="categories", missing=0.2)
    forest = case.grow(REFERENCE)
    rows = make_case(1, columns="categories", missing=0.2).values[:n_rows].astype(dtype)
    values = np.random.default_rng(0).lognormal(0, 9, (len(forest.leaf_rows), 3))
    placed = Layout(forest.placed(cuda.asarray))
    assert_same_bits(cuda.apply(placed, cuda.asarray(rows)), REFERENCE.apply(Layout(forest), rows))
    totals = cuda.accumulate(placed, cuda.asarray(values), cuda.asarray(rows))
    assert_same_bits(totals, REFERENCE.accumulate(Layout(forest), values, rows))


@pytest.mark.parametrize("max_bins", [32, 500])
def test_binned_rows_reach_the_leaves_that_they_trained(cuda, max_bins):
    case = make_case(n_rows=500, max_bins=max_bins, missing=0.2, weights="ones")
    forest = case.grow(REFERENCE)[1:3]
    rows = BinnedRows(cuda.asarray(case.data.cells), case.data.bins)
    leaves = cuda.apply(Layout(forest.placed(cuda.asarray)), rows)
    assert_same_bits(leaves, REFERENCE.apply(Layout(forest), case.data))
    reached = np.bincount((to_host(leaves) + forest.leaf_offsets[:-1]).ravel())
    np.testing.assert_array_equal(reached, forest.leaf_rows)


def test_float32_subnormals_are_told_apart_in_prediction(cuda):
    case = make_case(n_trees=1, max_depth=1)
    stump = case.grow(REFERENCE)
    tiny = np.finfo(np.float32).smallest_subnormal
    stump.splits.view(np.float64)[0, 0] = 1.5 * float(tiny)
    rows = np.repeat(np.array([[-2], [0], [1], [2]], np.float32) * tiny, 6, axis=1)
    leaves = cuda.apply(Layout(stump.placed(cuda.asarray)), cuda.asarray(rows))
    assert to_host(leaves).ravel().tolist() == [0, 0, 0, 1]


def test_stages_are_timed_only_on_request(cuda):
    keys = tree_keys(0, range(2))
    with stage_times() as seconds:
        cuda.draw_counts(keys, 10, 10, None)
    cuda.sort(cuda.asarray(np.ones((4, 4))))
    assert set(seconds) == {"upload", "draw_counts"}
    assert seconds["draw_counts"] > 0
