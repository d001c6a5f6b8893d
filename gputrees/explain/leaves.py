"""Which rows share which leaves: the ground of proximities, outliers, quantiles and embeddings."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from gputrees.arrays import runs_within
from gputrees.backends.protocol import Backend
from gputrees.data.table import Table
from gputrees.model.forest import offsets_of
from gputrees.model.record import Model
from gputrees.prediction.leaves import leaf_matrix

_ENTRIES_PER_BLOCK = 2**22


def one_hot_leaves(backend: Backend, model: Model, table: Table) -> sparse.csr_matrix:
    """`memberships` of a table's rows, as float64."""
    leaves = leaf_matrix(backend, model.trees, table)
    return sparse.csr_matrix(memberships(leaves, model.trees.grown.leaf_offsets), dtype=np.float64)


def memberships(leaves: np.ndarray, first_leaves: np.ndarray | None = None) -> sparse.csr_array:
    """int32 (rows, leaves of all trees): one where the row is in the leaf.

    `first_leaves` is `Forest.leaf_offsets`, where the columns must be the forest's own leaves.
    """
    n_rows, n_trees = leaves.shape
    if first_leaves is None:
        first_leaves = offsets_of(leaves.max(axis=0) + 1)
    index_type = sparse.get_index_dtype(maxval=max(leaves.size, first_leaves[-1]))
    columns = (leaves + first_leaves[:-1].astype(index_type)).ravel()
    row_starts = np.arange(n_rows + 1, dtype=index_type) * n_trees
    ones = np.ones(leaves.size, np.int32)
    return sparse.csr_array((ones, columns, row_starts), (n_rows, first_leaves[-1]))


def count_meetings(members: sparse.csr_array) -> np.ndarray:
    """int64 (rows,): the total size of each row's leaves, which is the work of listing them."""
    return members @ members.sum(axis=0, dtype=np.int64)


def meetings_by_block(
    members: sparse.csr_array, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, sparse.csr_array]]:
    """Blocks of `rows`, each with its (block, all rows) counts of shared leaves."""
    by_leaf = members.T.tocsr()
    sizes = np.minimum(count_meetings(members)[rows], members.shape[0])
    for block in runs_within(sizes, _ENTRIES_PER_BLOCK):
        yield rows[block], members[rows[block]] @ by_leaf
