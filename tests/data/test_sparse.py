"""Reading and binning sparse matrices."""

import pickle

import numpy as np
import pytest
from scipy import sparse

from gputrees.backends.numpy import NumpyBackend
from gputrees.builder.binning import bin_table
from gputrees.builder.memory import Budget
from gputrees.data.sparse import canonical, is_better_sparse
from gputrees.data.table import read_table, read_training_table
from tests.sparse_data import awkward

pytestmark = pytest.mark.usefixtures("always_sparse")


def scrambled(kind, index_type=np.int32, dtype=np.float32):
    """Long lines of unsorted duplicates, whose sums depend on their order."""
    random = np.random.default_rng(0)
    values = (random.normal(size=600) * 10 ** random.uniform(-2, 1.5, 600)).astype(dtype)
    indices, starts = random.integers(7, size=600), np.array([0, 0, 200, 201, 201, 450, 600, 600])
    if kind is sparse.coo_array:
        return kind((values, (indices, random.integers(7, size=600))), (7, 7))
    matrix = kind((values, indices, starts), (7, 7))
    matrix.indices, matrix.indptr = indices.astype(index_type), starts.astype(index_type)
    return matrix


def binned(X, max_bins=256, counted=None, marked=None, limit=2**30):
    table = read_training_table(X, marked, np.asarray)
    return bin_table(NumpyBackend(), table, max_bins, counted, Budget(limit, True))


def assert_same_bins(X, **options):
    found, expected = binned(X, **options), binned(X.toarray(), **options)
    for field in ("lower", "upper", "counts", "categorical"):
        ours, theirs = getattr(found.bins, field), getattr(expected.bins, field)
        assert (ours.dtype, ours.tobytes()) == (theirs.dtype, theirs.tobytes()), field
    np.testing.assert_array_equal(found.cells.toarray(), expected.cells)
    assert (found.cells.stored != found.cells.defaults[found.cells.features]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_duplicates_add_up_as_toarray_adds_them_and_the_matrix_is_left_alone(
    kind, index_type, dtype
):
    X = scrambled(kind, index_type, dtype)
    before = pickle.dumps(X)
    assert canonical(X).has_canonical_format
    np.testing.assert_array_equal(canonical(X).toarray(), X.toarray())
    assert_same_bins(X)
    assert pickle.dumps(X) == before


@pytest.mark.parametrize("form", ["csc", "lil", "dok", "bsr"])
def test_other_formats_are_read(form):
    assert_same_bins(awkward(40, 20)[0].asformat(form))


@pytest.mark.parametrize("max_bins", [2, 5, 256, 1000])
@pytest.mark.parametrize("counted", [None, np.arange(400) % 3 > 0])
@pytest.mark.parametrize("marked", [None, [1, 2, 3, 59]])
def test_bins_are_those_of_the_dense_table(max_bins, counted, marked):
    X = awkward(400)[0]
    assert_same_bins(X, max_bins=max_bins, counted=counted, marked=marked, limit=X.nnz * 200)


def test_negative_zeros_empty_matrices_and_huge_integers_are_binned_as_if_dense():
    assert_same_bins(sparse.csr_array(([-0.0, np.nan, np.nan], ([0, 0, 1], [0, 1, 1])), (2, 3)))
    assert_same_bins(sparse.csr_array((3, 4)))
    assert_same_bins(sparse.csr_array(np.array([[2**60, 2**60, 0], [2**60 + 1, 0, 1]])))


def test_a_category_of_zeros_is_not_stored_whatever_its_code():
    X = sparse.csr_array(np.array([[-2, 1], [0, 2], [0, 1], [3, 2]]))
    table = read_training_table(X, [0, 1], np.asarray)
    assert table.matrix.nnz == X.nnz
    np.testing.assert_array_equal(table.block(), [[0, 0], [1, 1], [1, 0], [2, 1]])
    with pytest.warns(UserWarning, match="Column 1 has categories that fit did not see"):
        later = read_table(sparse.csr_array([[0, 0], [-2, 2]]), table.schema, np.asarray, "it")
    np.testing.assert_array_equal(later.sparse_rows().toarray(), [[1, np.nan], [0, 1]])


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(("part", "number"), [("indices", 7), ("indices", -1), ("indptr", 300)])
def test_indices_out_of_place_are_refused(kind, part, number):
    X = scrambled(kind)
    getattr(X, part)[2] = number
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        binned(X)


def test_only_large_and_empty_matrices_stay_sparse(monkeypatch):
    monkeypatch.undo()

    def stays(shape, density):
        return is_better_sparse(sparse.random_array(shape, density=density, rng=0))

    assert stays((2000, 1000), 0.02)
    assert not stays((2000, 1000), 0.1)
    assert not stays((200, 1000), 0.02)
    assert not stays((200_000, 10), 0.001)
