"""The leaves that rows reach, and what a backend caches of a model to find and value them."""

from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

from gputrees.arrays import Array, spans, to_host
from gputrees.backends.protocol import Backend
from gputrees.data.table import Table
from gputrees.model import combining
from gputrees.model.layout import Layout
from gputrees.model.record import Model
from gputrees.model.trees import Trees
from gputrees.prediction.blocks import map_rows

_LEAVES_PER_PASS = 2**22  # rows × trees


def placed_forest(backend: Backend, trees: Trees) -> Layout:
    """The model's forest in the backend's memory, ready to be walked, where it then stays."""
    return trees.cached(
        ("layout", backend.place),
        lambda: Layout(trees.grown.placed(backend.persist), backend.persist),
    )


def member_leaves(backend: Backend, model: Model) -> Array:
    """`combining.member_leaves` in the backend's memory, where it then stays."""
    key = "predictions", backend.place, model.counts_votes
    return model.trees.cached(
        key, lambda: backend.persist(backend.asarray(combining.member_leaves(model)))
    )


def leaf_addends(backend: Backend, model: Model) -> Array:
    """`combining.leaf_addends` in the backend's memory, where it then stays."""
    if model.combination != "weighted_vote":
        return member_leaves(backend, model)
    key = "addends", backend.place, combination_key(model)
    return model.trees.cached(
        key, lambda: backend.persist(combining.leaf_addends(model, backend.asarray))
    )


def combination_key(model: Model) -> Hashable:
    """All that the leaves' addends depend on beside the trees. A user can change it after `fit`."""
    return model.combination, None if model.votes is None else model.votes.tobytes()


def find_leaves(backend: Backend, forest: Layout, rows: Array) -> Array:
    """int64 (rows, trees): each row's leaves, as indices into the forest's leaf arrays."""
    return backend.apply(forest, rows) + backend.asarray(forest.leaf_offsets[:-1])


def leaf_matrix(backend: Backend, trees: Trees, table: Table) -> np.ndarray:
    """int32 (rows, trees), on the host: each row's leaf, counted within its tree."""
    forest, row_bytes = placed_forest(backend, trees), np.dtype(np.int32).itemsize * trees.n_trees
    leaves = map_rows(backend, table, partial(backend.apply, forest), row_bytes)
    return np.ascontiguousarray(to_host(leaves))


def leaves_by_tree(backend: Backend, trees: Trees, table: Table) -> Iterator[Array]:
    """For each tree in turn, each row's leaf as an index into the model's leaf arrays.

    They are in the backend's memory, and take no more of it as the trees grow in number.
    """
    forest, first_leaves = placed_forest(backend, trees), trees.grown.leaf_offsets
    for run in spans(trees.n_trees, _LEAVES_PER_PASS // len(table)):
        leaves = map_rows(backend, table, partial(backend.apply, forest[run]))
        for first_leaf, column in zip(first_leaves[run], backend.asarray(leaves).T, strict=True):
            yield column.astype(np.int64) + int(first_leaf)
