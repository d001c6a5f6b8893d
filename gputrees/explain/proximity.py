"""Each row's nearest rows, by the share of trees in which the two meet in a leaf.

A row's leaf-mates are all listed while that is affordable. In large leaves it would be quadratic,
so a *crowded* row is compared only with the rows beside it in some orders that keep similar rows
together. It may then miss a neighbour, but every proximity reported is exact.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from gputrees.arrays import Array, spans, to_host
from gputrees.backends.protocol import Backend
from gputrees.data.table import Table
from gputrees.explain.leaves import count_meetings, meetings_by_block, memberships
from gputrees.model.record import Model
from gputrees.prediction.leaves import leaf_matrix

#: A row is crowded when its leaves average more rows than this, and their total size is also
#: more than the row's share of `AFFORDABLE_MEETINGS`.
SMALL_LEAF = 128
AFFORDABLE_MEETINGS = 2**32

_MAX_ORDERS = 64
_MIN_WINDOW = 16  # rows on each side, in each order
_COMPARISONS_PER_BLOCK = 2**23  # rows × candidates × trees

#: Some rows, and a sparse (those rows, all rows) count of the leaves that they share.
Meetings = tuple[np.ndarray, sparse.csr_array]


def proximities(
    backend: Backend, model: Model, table: Table, n_neighbors: int
) -> sparse.csr_matrix:
    """float64 (rows, rows): each row's `n_neighbors` largest proximities to other rows."""
    leaves = leaf_matrix(backend, model.trees, table)
    n_neighbors = int(min(n_neighbors, len(table)))
    n_rows, n_trees = leaves.shape
    found = [
        _keep_nearest(rows, counts, n_neighbors, n_trees)
        for rows, counts in _candidates(backend, leaves, n_neighbors)
    ]
    row, neighbor, count = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_matrix((count / n_trees, (row, neighbor)), (n_rows, n_rows))


def _candidates(backend: Backend, leaves: np.ndarray, n_neighbors: int) -> Iterator[Meetings]:
    n_rows, n_trees = leaves.shape
    members = memberships(leaves)
    affordable = max(max(SMALL_LEAF, n_neighbors) * n_trees, AFFORDABLE_MEETINGS // n_rows)
    is_crowded = count_meetings(members) > affordable
    yield from meetings_by_block(members, np.flatnonzero(~is_crowded))
    del members
    if is_crowded.any():
        window = max(n_neighbors, _MIN_WINDOW)
        yield from _meetings_in_windows(backend, leaves, np.flatnonzero(is_crowded), window)


def _meetings_in_windows(
    backend: Backend, leaves: np.ndarray, rows: np.ndarray, window: int
) -> Iterator[Meetings]:
    """The meetings of `rows` with whatever lies within `window` places of them in any order."""
    xp, (n_rows, n_trees) = backend.xp, leaves.shape
    placed = backend.asarray(leaves.astype(np.min_scalar_type(leaves.max())))  # less to gather
    orders, places = _similarity_orders(backend, placed)
    which_order, steps = xp.arange(len(orders))[:, None], xp.arange(-window, window + 1)
    for block in spans(len(rows), _COMPARISONS_PER_BLOCK // (len(orders) * len(steps) * n_trees)):
        own = backend.asarray(rows[block])
        beside = xp.clip(places[own][:, :, None] + steps, 0, n_rows - 1)
        others = xp.sort(orders[which_order, beside].reshape(len(own), -1), axis=1)
        is_new = xp.ones(others.shape, bool)
        is_new[:, 1:] = others[:, 1:] != others[:, :-1]
        row, other = xp.nonzero(is_new)[0], others[is_new]
        is_met = placed.take(other, axis=0) == placed.take(own[row], axis=0)
        counts = to_host(is_met.sum(axis=1, dtype=np.min_scalar_type(n_trees)))
        entries = counts, (to_host(row), to_host(other))
        yield rows[block], sparse.csr_array(entries, (len(own), n_rows))


def _similarity_orders(backend: Backend, leaves: Array) -> tuple[Array, Array]:
    """int32 (orders, rows): the rows in each order; and (rows, orders): each row's place in it.

    The order for tree t sorts by the leaf in t, then in t − 1, and so on round the forest. As in
    a radix sort, each is one stable sort away from the one before.
    """
    xp, (n_rows, n_trees) = backend.xp, leaves.shape
    n_orders = min(n_trees, _MAX_ORDERS)
    kept = {n_trees * number // n_orders: number for number in range(n_orders)}
    orders = xp.empty((n_orders, n_rows), np.int32)
    places = xp.empty((n_rows, n_orders), np.int32)
    order = in_turn = xp.arange(n_rows, dtype=np.int32)
    for tree in range(-n_trees, n_trees):  # the first lap only settles the ties of the second
        order = order[xp.argsort(leaves[:, tree][order], kind="stable")]
        if tree in kept:
            orders[kept[tree]] = order
            places[order, kept[tree]] = in_turn
    return orders, places


def _keep_nearest(
    rows: np.ndarray, counts: sparse.csr_array, n_neighbors: int, n_trees: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, neighbour and count of each row's largest counts. Ties go to the earlier row."""
    sizes, shape = np.diff(counts.indptr), (len(rows), n_trees + 1, counts.shape[1])
    row = np.repeat(np.arange(len(rows)), sizes)
    misses = np.where(counts.indices == rows[row], n_trees, n_trees - counts.data)
    ranked = np.sort((row * shape[1] + misses) * shape[2] + counts.indices)
    is_near = np.arange(len(ranked)) < np.repeat(counts.indptr[:-1] + np.int64(n_neighbors), sizes)
    row, misses, neighbor = np.unravel_index(ranked[is_near], shape)
    is_met = misses < n_trees
    return rows[row[is_met]], neighbor[is_met], n_trees - misses[is_met]
