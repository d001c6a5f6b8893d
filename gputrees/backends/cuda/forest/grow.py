"""Growing a batch of trees, a level at a time. kernels/forest/level.cuh explains the data.

Nodes stay in queues on the device. The host reads only the queues' lengths, once a level, and
launches a kernel for each size of node.
"""

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.device import Device, groups_of
from gputrees.backends.cuda.forest import plan as sizes
from gputrees.backends.cuda.forest.assemble import assemble, keep_best_first
from gputrees.backends.cuda.forest.plan import ForestPlan, NodeCounts, queue_capacities
from gputrees.backends.cuda.problem import DeviceBatch, Searchers, problem_struct
from gputrees.backends.cuda.transfer import start_download
from gputrees.backends.cuda.tuning import WARP_SIZE
from gputrees.backends.protocol import TreeBatch, TreeParams
from gputrees.data.bins import BinnedRows
from gputrees.data.targets import Targets
from gputrees.model.forest import Forest

_STRIP_ROWS = 512  # as in kernels/forest/roots.cuh
_SUBTREE_THREADS = 64  # as in kernels/forest/tiny_nodes.cuh


def grow(
    device: Device, data: BinnedRows, targets: Targets, batch: TreeBatch, params: TreeParams
) -> Forest:
    """Grow whole trees, and leave them on the device."""
    is_best_first = params.is_best_first(batch.weights.shape[1])
    if is_best_first:
        params = params._replace(max_depth=min(params.max_depth, params.max_leaves - 1))
    plan = ForestPlan(
        device, data.bins, targets, params, batch.weights.dtype.itemsize, data.is_sparse
    )
    root_weights = device.xp.zeros(len(batch.keys), np.int64)
    problem = problem_struct(device, plan, data, targets, params, batch.features, root_weights)
    trees = _gather_entries(device, plan, problem, batch, with_gains=is_best_first)
    _Levels(trees).grow(batch.keys)
    if is_best_first:
        keep_best_first(trees, params.max_leaves)
    return assemble(trees, targets, batch)


def _gather_entries(
    device: Device, plan: ForestPlan, problem: Struct, batch: TreeBatch, with_gains: bool
) -> DeviceBatch:
    """The batch before any split: an entry for each row of each tree."""
    kernels = device.kernels("grow", plan.variant.defines)
    xp, weights = device.xp, device.contiguous(batch.weights)
    n_trees, n_rows = len(batch.keys), weights.shape[1]
    rows = Struct(
        weights=weights,
        tree_stride=Int64(n_rows if len(weights) > 1 else 0),
        are_64_bit=weights.dtype == np.int64,
        n_trees=n_trees,
        n_rows=n_rows,
    )
    strips_per_tree = groups_of(n_rows, _STRIP_ROWS)
    n_threads = n_trees * strips_per_tree * WARP_SIZE
    strip_sizes = xp.empty(n_trees * strips_per_tree, np.int32)
    kernels.spread("count_entries", n_threads, rows, strip_sizes, problem["root_weights"])
    strip_ends = xp.cumsum(strip_sizes, dtype=np.int64)
    tree_ends = xp.ascontiguousarray(strip_ends[strips_per_tree - 1 :: strips_per_tree])
    tree_starts = np.concatenate([[0], to_host(tree_ends)])

    n_entries = int(tree_starts[-1])
    growth = Struct(
        even_entries=device.records(n_entries, plan.variant.entry_bytes),
        odd_entries=device.records(n_entries, plan.variant.entry_bytes),
        splits=device.records(n_entries, sizes.SPLIT_BYTES),
        ancestry=xp.empty(n_entries, np.int32),
        leaf_marks=xp.zeros(n_entries, np.uint8),
        gains=xp.empty(n_entries, np.float64) if with_gains else None,
    )
    kernels.spread("gather_entries", n_threads, rows, problem["targets"], strip_ends, growth)
    return DeviceBatch(kernels, plan, problem, growth, tree_starts)


class _Levels:
    """The queues and the working memory of a batch's levels."""

    def __init__(self, trees: DeviceBatch) -> None:
        kernels, plan, problem, growth, tree_starts = trees
        device = kernels.device
        self._device, self._kernels, self._plan = device, kernels, plan
        self._problem, self._growth, self._tree_starts = problem, growth, tree_starts
        xp, tuning = device.xp, device.tuning
        limits = plan.row_limits(int(tree_starts[-1]))
        room = queue_capacities(limits, np.diff(tree_starts))
        self._level, self._next = (_make_queues(device, limits, room) for _ in range(2))

        spilled = xp.empty(plan.spill_bytes(room.small), np.uint8)
        self._small, self._medium, self._large = (
            Searchers(kernels, plan.block_shape(threads), spilled)
            for threads in (tuning.small_threads, tuning.medium_threads, tuning.threads)
        )

        # Huge nodes' histograms: this level's and, to subtract from, the last one's.
        self._n_drawn = problem["params"]["max_features"]
        self._subtracts = self._n_drawn == problem["n_allowed"]
        shape = (room.huge, self._n_drawn * plan.histogram_sums)
        self._stored = xp.empty(shape, plan.variant.sum_dtype)
        self._parents = xp.empty(shape, plan.variant.sum_dtype) if self._subtracts else self._stored
        self._choices = device.records(room.huge, sizes.CHOICE_BYTES)

    def grow(self, keys: np.ndarray) -> None:
        """Start a root for each key, and split nodes until none is left."""
        device, n_trees = self._device, len(keys)
        roots = device.contiguous(keys, np.uint64), device.contiguous(self._tree_starts), n_trees
        params = self._problem["params"]
        self._kernels.spread("init_roots", n_trees, params, self._growth, self._level, *roots)

        lengths = NodeCounts(*to_host(self._level["lengths"]).tolist())
        for depth in range(1, params["max_depth"] + 1):
            if not any(lengths):
                return
            self._next["lengths"].fill(0)
            self._split_huge(lengths.huge, lengths.chunks)
            self._split(self._large, self._level["large"], lengths.large)
            self._split(self._medium, self._level["medium"], lengths.medium)
            self._split(self._small, self._level["small"], lengths.small)
            if depth == params["max_depth"]:  # all the children are leaves, so no wait is needed
                self._finish_tiny(lengths.tiny)
                return
            # Tiny nodes queue nothing, so they keep the device busy while the host plans ahead.
            next_lengths = start_download(device.driver, self._next["lengths"])
            self._finish_tiny(lengths.tiny)
            lengths = NodeCounts(*next_lengths().tolist())
            self._level, self._next = self._next, self._level
            self._stored, self._parents = self._parents, self._stored

    def _split_huge(self, n_nodes: int, n_chunks: int) -> None:
        if not n_nodes:
            return
        kernels, plan, problem, growth = self._kernels, self._plan, self._problem, self._growth
        nodes, chunks = (self._level["huge"], n_nodes), (self._level, n_chunks)
        stored = self._stored[:n_nodes]
        stored.fill(0)

        counter, threads = plan.chunk_counter(searches_all=self._subtracts)
        kernels.launch(
            f"count_chunks{counter.suffix}",
            n_chunks * groups_of(self._n_drawn, counter.n_slots),
            *(problem, growth, *chunks, counter.n_slots, stored),
            threads=threads,
            shared_bytes=counter.shared_bytes,
        )
        if self._subtracts:
            kernels.spread("subtract_siblings", stored.size, problem, *nodes, self._parents, stored)
        searching = problem, growth, self._large.scratch, *nodes
        self._large.launch("choose_splits", n_nodes, *searching, stored, self._choices)
        kernels.launch("partition_chunks", n_chunks, problem, growth, *chunks, self._choices)
        kernels.spread(
            "queue_children", n_nodes, problem, growth, *nodes, self._choices, self._next
        )

    def _split(self, searchers: Searchers, nodes: Array, n_nodes: int) -> None:
        searching = self._problem, self._growth, searchers.scratch, nodes, n_nodes
        searchers.launch("split_nodes", n_nodes, *searching, self._next)

    def _finish_tiny(self, n_nodes: int) -> None:
        self._kernels.launch(
            "grow_subtrees",
            groups_of(n_nodes * WARP_SIZE, _SUBTREE_THREADS),
            *(self._problem, self._growth, self._level["tiny"], n_nodes),
            threads=_SUBTREE_THREADS,
        )


def _make_queues(device: Device, limits: NodeCounts, room: NodeCounts) -> Struct:
    if max(room) >= 2**31:
        raise MemoryError("This batch has too many nodes for one GPU. Set a memory_limit.")
    return Struct(
        tiny=device.records(room.tiny, sizes.NODE_BYTES),
        small=device.records(room.small, sizes.NODE_BYTES),
        medium=device.records(room.medium, sizes.NODE_BYTES),
        large=device.records(room.large, sizes.NODE_BYTES),
        huge=device.records(room.huge, sizes.HUGE_NODE_BYTES),
        chunks=device.records(room.chunks, sizes.CHUNK_BYTES),
        lengths=device.xp.zeros(len(room), np.int32),
        tiny_rows=limits.tiny,
        small_rows=limits.small,
        medium_rows=limits.medium,
        large_rows=limits.large,
        chunk_rows=limits.chunks,
    )
