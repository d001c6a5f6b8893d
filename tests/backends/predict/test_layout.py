"""Every form of the prediction layout gives the answers of the stored splits."""

from dataclasses import replace

import numpy as np
import pytest

from gputrees import ExtraTreesRegressor
from gputrees.arrays import to_host
from gputrees.backends import select_backend
from gputrees.data.bins import BinnedRows
from gputrees.model.forest import Forest, offsets_of, pack_splits
from gputrees.model.layout import Layout
from tests.cuda_cases import REFERENCE, make_case

TINY, LARGEST = float(np.finfo(np.float32).smallest_subnormal), float(np.finfo(np.float32).max)


def stumps(thresholds):
    n, no = len(thresholds), np.zeros(len(thresholds), bool)
    splits = pack_splits(np.zeros(n, int), thresholds, np.zeros(n, np.uint64), no, np.arange(n) % 2)
    ones = np.ones((2 * n, 1), np.int32)
    return Forest(offsets_of(np.ones(n, int)), np.ones(n), splits, ones[:, 0], ones, ones[:, :0])


def assert_same_leaves(backend, forest, rows):
    layout = Layout(forest.placed(backend.asarray))
    found = backend.apply(layout, backend.asarray(rows))
    np.testing.assert_array_equal(to_host(found), REFERENCE.apply(Layout(forest), rows))


def with_neighbours(values):
    with np.errstate(over="ignore"):
        near = np.r_[values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)]
    return np.r_[near, np.full(1, np.nan, values.dtype)][:, None]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_thresholds_between_and_beyond_float32s(backend, dtype):
    sizes = np.array([0, 1e-320, TINY / 2, TINY, 1.5 * TINY, 2.0**-126, 0.1, 1, LARGEST, 1e39])
    thresholds = np.r_[sizes, -sizes, np.inf]
    with np.errstate(over="ignore"):
        rows = with_neighbours(thresholds.astype(dtype))
    assert_same_leaves(select_backend(backend), stumps(thresholds), rows)


def test_float64_rows_beside_thresholds_that_end_a_float32(backend):
    odd = np.array([1 + 2.0**-23, -1 - 2.0**-23, TINY, -TINY], np.float32)
    halfway = (odd.astype(float) + np.nextafter(odd, np.inf)) / 2  # rounds up, to the even one
    thresholds = np.r_[np.nextafter(halfway, -np.inf), np.inf]
    rows = with_neighbours(np.r_[thresholds, odd, 1e300, -1e300, 0.0])
    assert_same_leaves(select_backend(backend), stumps(thresholds), rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_narrow", [True, False])
@pytest.mark.parametrize("kinds", [{}, {"missing": 0.2}, {"missing": 0.2, "columns": "categories"}])
def test_runs_of_trees_sum_their_chosen_rows(backend, kinds, is_narrow, dtype, monkeypatch):
    backend, forest = select_backend(backend), make_case(n_trees=13, **kinds).grow(REFERENCE)
    if not is_narrow:
        monkeypatch.setattr("gputrees.model.layout.NARROW_LEAF_BITS", 0)
    rows = make_case(1, n_rows=270, **kinds).values.astype(dtype)
    run, expected = Layout(forest.placed(backend.asarray))[1:][1:12], Layout(forest[2:13])
    leaves = REFERENCE.apply(expected, rows)
    np.testing.assert_array_equal(to_host(backend.apply(run, backend.asarray(rows))), leaves)

    random = np.random.default_rng(0)
    values = random.lognormal(0, 9, (expected.leaf_offsets[-1], 3))
    is_chosen, sums = random.random((11, len(rows))) < 0.4, np.zeros((len(rows), 3))
    for tree, first in enumerate(expected.leaf_offsets[:-1]):
        sums += values[first + leaves[:, tree]] * is_chosen[tree, :, None]
    bits = backend.asarray(np.packbits(is_chosen, axis=0, bitorder="little"))
    found = backend.accumulate(run, backend.asarray(values), backend.asarray(rows), 1, bits)
    np.testing.assert_array_equal(to_host(found), sums)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_groups", "width"), [(1, 1), (3, 1), (1, 3)])
def test_small_trees_sum_many_rows(backend, n_groups, width, dtype):
    """`numba` sweeps such trees, and these rows end in a part of a tile."""
    backend = select_backend(backend)
    forest = make_case(n_trees=13, max_depth=4, missing=0.2).grow(REFERENCE)
    rows = make_case(1, n_rows=700, missing=0.2).values.astype(dtype)
    run, expected = Layout(forest.placed(backend.asarray))[1:], Layout(forest[1:])
    values = np.random.default_rng(0).lognormal(0, 9, (expected.leaf_offsets[-1], width))
    found = backend.accumulate(run, backend.asarray(values), backend.asarray(rows), n_groups)
    sums = REFERENCE.accumulate(expected, values, rows, n_groups)
    np.testing.assert_array_equal(to_host(found), sums)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_rows_are_swept_alike_with_and_without_gaps(backend, dtype):
    """`numba` transposes them in squares, of which neither side is a multiple."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 37)).astype(dtype)
    X[70:100][rng.random((30, 37)) < 0.3] = np.nan
    model = ExtraTreesRegressor(12, max_depth=4, max_features=1, backend="numpy", random_state=0)
    expected = model.fit(X, rng.normal(size=300)).predict(X)
    np.testing.assert_array_equal(model.set_params(backend=backend).predict(X), expected)


def test_binned_rows_and_lone_leaves(backend):
    backend, case = select_backend(backend), make_case(missing=0.2, columns="categories")
    rows = BinnedRows(backend.asarray(case.data.cells), case.data.bins)
    for forest in case.grow(REFERENCE), make_case(max_depth=0).grow(REFERENCE):
        found = backend.apply(Layout(forest.placed(backend.asarray)), rows)
        np.testing.assert_array_equal(to_host(found), REFERENCE.apply(Layout(forest), case.data))


@pytest.mark.parametrize(
    ("n_splits", "n_features", "bits"),
    [(1, 1, 0), (2**19 - 1, 1024, 10), (2**19, 1024, None), (9, 2**26, None), (2**22, 2, None)],
)
def test_the_narrow_form_is_used_only_where_it_has_room(n_splits, n_features, bits):
    forest = replace(stumps(np.zeros(1)), split_offsets=np.array([0, n_splits]))
    assert Layout(forest).narrow_feature_bits(n_features) == bits
