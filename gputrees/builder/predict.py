"""Sending a table through a model, a block of rows at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from gputrees.arrays import Array, on_device, runs_within, spans, to_host
from gputrees.backends.protocol import Backend
from gputrees.data.table import Table
from gputrees.model.layout import Layout
from gputrees.model.trees import Trees

_LEAVES_PER_PASS = 2**22  # rows × trees
_STORED_BYTES = 12  # a sparse cell's value and column


def placed_forest(backend: Backend, trees: Trees) -> Layout:
    """The model's forest in the backend's memory, ready to be walked, where it then stays."""
    return trees.cached(
        ("layout", backend.place), lambda: Layout(trees.grown.placed(backend.keep), backend.keep)
    )


def map_rows(
    backend: Backend,
    table: Table,
    compute: Callable[[Array], Array],
    result_bytes: int = 0,
    *,
    dense: bool = False,
) -> Array:
    """`compute` on each block of rows, joined where the table is: on the host or the device.

    A block is in the backend's memory: float32 or float64 in C order or, unless `dense` is set,
    perhaps `SparseRows`. `result_bytes` is what `compute` needs for each row.
    """
    on_host = not on_device(table.matrix)
    return _map_blocks(
        backend, table, lambda _, block: compute(block), result_bytes, on_host=on_host, dense=dense
    )


def _map_blocks(
    backend: Backend,
    table: Table,
    compute: Callable[[slice, Array], Array],
    result_bytes: int,
    *,
    on_host: bool,
    dense: bool = False,
) -> Array:
    """Join `compute(rows, block)` of each run of rows."""
    place = to_host if on_host else backend.asarray
    if table.stays_sparse and not dense:
        n_stored = np.diff(table.matrix.indptr).astype(np.int64)
        sizes = n_stored * _STORED_BYTES + max(result_bytes, 8)
        return np.concatenate(
            [
                place(compute(rows, table.sparse_rows(rows).placed(backend.asarray)))
                for rows in runs_within(sizes, backend.block_bytes)
            ]
        )
    row_bytes = max(len(table.schema) * table.dtype.itemsize, result_bytes)
    block_bytes = (
        min(backend.block_bytes, backend.transit_bytes) if on_host else backend.block_bytes
    )
    runs = list(spans(len(table), block_bytes // row_bytes))
    blocks = map(backend.xp.ascontiguousarray, backend.stream(map(table.block, runs)))
    parts = (compute(runs[index], block) for index, block in enumerate(blocks))
    if len(runs) == 1:
        (result,) = map(to_host if on_host else backend.asarray, parts)
    elif on_host:
        result = _joined(backend.fetch(parts), runs)
    else:
        result = np.concatenate([backend.asarray(part) for part in parts])
    return result


def _joined(parts: Iterator[np.ndarray], runs: list[slice]) -> np.ndarray:
    """Each part copied to its rows as soon as it comes."""
    first = next(parts)
    joined = np.empty_like(first, shape=(runs[-1].stop, *first.shape[1:]))
    for rows, part in zip(runs, chain([first], parts), strict=True):
        joined[rows] = part
    return joined


def sum_over_trees(
    backend: Backend,
    trees: Trees,
    leaf_values: Array,
    table: Table,
    n_groups: int = 1,
    finish: Callable[[Array], Array] = lambda sums: sums,
) -> Array:
    """float64 (rows, n_groups × width): the sums of the (leaves, width) values that rows reach.

    Tree t adds to the columns of group t % n_groups, in tree order. `finish` turns each block's
    sums, in the backend's memory, into that block's result, so all the sums never exist at once.
    """
    forest = placed_forest(backend, trees)

    def compute(_: slice, block: Array) -> Array:
        return finish(backend.accumulate(forest, leaf_values, block, n_groups))

    sum_bytes = n_groups * leaf_values.shape[1] * leaf_values.itemsize
    return _map_blocks(backend, table, compute, sum_bytes, on_host=not on_device(table.matrix))


def sum_out_of_bag(
    backend: Backend,
    trees: Trees,
    leaf_values: Array,
    table: Table,
    batches: Iterable[tuple[range, Array]],
) -> tuple[Array, Array]:
    """Each row's summed leaf values in the trees that did not draw it, and how many those are.

    `batches` has runs of trees with their (trees, rows) draw counts. Those, and the results, are
    in the backend's memory. The counts shrink to a bit each, so that the table is read once.
    """
    forest, xp = placed_forest(backend, trees), backend.xp
    left_out = xp.zeros((-(-trees.n_trees // 8), len(table)), np.uint8)
    n_judges = xp.zeros(len(table), np.int32)
    for run, counts in batches:
        for tree, is_out in zip(run, counts == 0, strict=True):
            left_out[tree // 8] |= is_out * np.uint8(1 << tree % 8)
            n_judges += is_out

    def compute(rows: slice, block: Array) -> Array:
        return backend.accumulate(forest, leaf_values, block, 1, left_out[:, rows])

    sum_bytes = leaf_values.shape[1] * leaf_values.itemsize
    return _map_blocks(backend, table, compute, sum_bytes, on_host=False), n_judges


def find_leaves(backend: Backend, forest: Layout, rows: Array) -> Array:
    """int64 (rows, trees): each row's leaves, as indices into the forest's leaf arrays."""
    return backend.apply(forest, rows) + backend.asarray(forest.leaf_offsets[:-1])


def leaves_by_tree(backend: Backend, trees: Trees, table: Table) -> Iterator[Array]:
    """For each tree in turn, each row's leaf as an index into the model's leaf arrays.

    They are in the backend's memory, and take no more of it as the trees grow in number.
    """
    forest, first_leaves = placed_forest(backend, trees), trees.grown.leaf_offsets
    for run in spans(trees.n_trees, _LEAVES_PER_PASS // len(table)):
        leaves = map_rows(backend, table, partial(backend.apply, forest[run]))
        for first_leaf, column in zip(first_leaves[run], backend.asarray(leaves).T, strict=True):
            yield column.astype(np.int64) + int(first_leaf)
