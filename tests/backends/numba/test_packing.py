"""Packed gradient pairs give exact sums, even at the limits of their bits."""

import numpy as np
import pytest

from gputrees.backends import select_backend
from gputrees.backends.numba.boosting.packing import RUN_BITS, packing_of
from gputrees.backends.numba.compiler import kernel
from gputrees.backends.numba.memory import pointers
from gputrees.backends.session import BoosterParams, GradientScale
from gputrees.data.bins import BinnedRows, find_bounds, make_bins
from gputrees.data.examples import Examples
from tests.boosting_cases import opened

N_ROWS, N_FEATURES = 5 * 2**RUN_BITS, 35


@kernel
def are_pairs_packed(team, cells):
    return packing_of(pointers(team), pointers(cells)).is_packed


def session_with(backend_name, gradients, hessians):
    """Of handed derivatives. Every row is in the same bin of feature 0, the worst case."""
    backend, X = select_backend(backend_name, 2), np.zeros((N_ROWS, N_FEATURES))
    X[:, 1:] = np.random.default_rng(0).integers(300, size=(N_ROWS, N_FEATURES - 1))
    bins = make_bins(*find_bounds(backend.sort(X), 256), [0] * N_FEATURES)
    cells = np.empty(X.shape, bins.cell_dtype)
    backend.bin(X, bins, cells)
    params = BoosterParams(0, np.zeros(N_FEATURES, np.int8), np.zeros((N_FEATURES, 0), np.uint64))
    examples = Examples.of(np.zeros(N_ROWS), None)
    session = opened(backend, BinnedRows(cells, bins), examples, params).session
    session.gradients[0], session.gradients[1] = gradients, hessians
    return session


def root_histogram(backend_name, gradients, hessians):
    session = session_with(backend_name, gradients, hessians)
    session.init_root(0, GradientScale(1.0, 1.0))
    return session, session.build_histograms(np.array([0]))[0]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("gradient", "hessian", "last_hessian", "is_packed"),
    [
        (2**16, 2**14, 1, True),  # narrow derivatives
        (2**16 + 32, 2**14 + 8, 1, True),  # the largest that fit the same fields
        (2**16 + 33, 2**14, 1, False),
        (2**16, 2**14 + 9, 1, False),
        (2**26, 2**24, 2**24, True),  # squared error with no weights
        (2**26, 2**24, 2**23 + 1, False),
        (0, 1, 1, True),
    ],
)
def test_sums_are_exact(gradient, hessian, last_hessian, is_packed, sign):
    hessians = np.append(np.full(N_ROWS - 1, hessian), last_hessian)
    session, found = root_histogram("numba", sign * gradient, hessians)
    assert are_pairs_packed(session._team, session._cells) == is_packed
    assert found[1].tolist() == [N_ROWS * sign * gradient, hessians.sum(), N_ROWS]
    np.testing.assert_array_equal(found, root_histogram("numpy", sign * gradient, hessians)[1])


@pytest.mark.parametrize("most_rows_by_feature", [-1, N_ROWS])
def test_runs_that_span_chunks_give_the_same_tree(most_rows_by_feature):
    gradients = np.random.default_rng(1).normal(size=N_ROWS)
    own, reference = (session_with(name, gradients, 1.0) for name in ("numba", "numpy"))
    own._cells = own._cells._replace(most_rows_by_feature=most_rows_by_feature)
    found, expected = own.grow(0).nodes, reference.grow(0).nodes
    assert own._team.n_chunks == 2
    assert are_pairs_packed(own._team, own._cells)
    assert len(found) > 1
    for field in ("key", "gradient", "hessian", "rows"):
        np.testing.assert_array_equal(found[field], expected[field])
