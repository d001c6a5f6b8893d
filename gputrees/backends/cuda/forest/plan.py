"""How a fit is laid out on a device: its kernel variant, launch shapes and memory."""

from typing import NamedTuple

import numpy as np

from gputrees.backends.cuda.device import Device, groups_of
from gputrees.backends.cuda.tuning import MAX_THREADS, WARP_SIZE, Tuning
from gputrees.backends.protocol import TreeParams, Workspace
from gputrees.data.bins import Bins
from gputrees.data.sparse_bins import SPARSE_CELL
from gputrees.data.targets import Targets

# The sizes of the kernels' structs. They are passed to the compiler, which checks them.
NODE_BYTES = 48
HUGE_NODE_BYTES = 80
CHOICE_BYTES = 56
CHUNK_BYTES = 8
SUM_BYTES = 32
OPTION_BYTES = 16
OPEN_LEAF_BYTES = 12
OUTCOME_BYTES = 88
SPLIT_BYTES = 16

ANY_TASK, ONE_VALUE, TWO_CLASSES = range(3)  # the values of CHANNELS in kernels/forest/level.cuh
MAX_ROWS = 2**31 - 2**16  # loops over a node's rows count in `int`, and may step past its end
MAX_SLOTS = WARP_SIZE
STATIC_SHARED_BYTES = 2048  # at least what a searching kernel declares, and what CUDA reserves

_ALIGNMENT = 16
_STUMP_TILE_BYTES = 1024 * 16  # entries that share memory with histograms, in forest/stumps.cu
_BLOCKS_TO_FILL = 4  # how many blocks keep a multiprocessor busy
_SPILL_DIVISOR = 64  # spilled working memory takes one part in this many of the device's
_USEFUL_ENTRIES = 2**27
_SMALL_ARRAYS_BYTES = 2**15  # counters, and CuPy's rounding of each array up to 512 bytes


class Variant(NamedTuple):
    """What the growing kernels are compiled for. The data's shape is no part of it."""

    cell_bytes: int
    sum_bytes: int
    channels: int
    formula: int
    is_sparse: bool = False
    search_blocks: int = Tuning.search_blocks

    @property
    def sum_dtype(self) -> np.dtype:
        return np.dtype(f"i{self.sum_bytes}")

    @property
    def entry_bytes(self) -> int:
        return 16 if self.sum_bytes == 8 else 8 if self.channels == TWO_CLASSES else 12

    @property
    def defines(self) -> tuple[str, ...]:
        values = {
            "CELL_TYPE": "u8" if self.cell_bytes == 1 else "u16",
            "SUM_TYPE": "int" if self.sum_bytes == 4 else "i64",
            "CHANNELS": self.channels,
            "FORMULA": self.formula,
            "SPARSE": int(self.is_sparse),
            "SEARCH_BLOCKS": self.search_blocks,
            "ENTRY_BYTES": self.entry_bytes,
            "NODE_BYTES": NODE_BYTES,
            "HUGE_NODE_BYTES": HUGE_NODE_BYTES,
            "CHOICE_BYTES": CHOICE_BYTES,
            "CHUNK_BYTES": CHUNK_BYTES,
            "SUM_BYTES": SUM_BYTES,
            "OPTION_BYTES": OPTION_BYTES,
            "OPEN_LEAF_BYTES": OPEN_LEAF_BYTES,
            "OUTCOME_BYTES": OUTCOME_BYTES,
        }
        return tuple(f"-D{name}={value}" for name, value in values.items())


class BlockShape(NamedTuple):
    """A block that searches nodes, and the layout of its `Scratch` in kernels/forest/search.cuh."""

    threads: int
    n_slots: int
    occupied_offset: int
    channels_offset: int
    n_bytes: int


class Counter(NamedTuple):
    """How blocks count into stored histograms. See kernels/common/counters.cuh."""

    #: Ends the names of the kernels that count this way.
    suffix: str
    n_slots: int
    shared_bytes: int


class NodeCounts(NamedTuple):
    """A number for each queue, in the order of `Queue` in kernels/forest/level.cuh."""

    tiny: int
    small: int
    medium: int
    large: int
    huge: int
    chunks: int


class ForestPlan:
    """The layout of one kind of problem, whatever its rows."""

    def __init__(
        self,
        device: Device,
        bins: Bins,
        targets: Targets,
        params: TreeParams,
        weight_bytes: int,
        is_sparse: bool = False,
    ) -> None:
        self._properties, self._tuning = device.properties, device.tuning
        self._n_channels, self._n_drawn = targets.n_channels, params.max_features
        self._width = bins.width
        self._cell_bytes = (SPARSE_CELL if is_sparse else bins.cell_dtype).itemsize
        sum_bytes = weight_bytes if targets.n_classes else 8

        # See kernels/forest/histogram.cuh.
        self.n_planes = targets.n_channels + (not targets.n_classes) + (params.min_leaf_rows > 1)
        self.plane_size = _aligned((self._width + 1) * sum_bytes) // sum_bytes
        self.histogram_sums = self.n_planes * self.plane_size
        self.histogram_bytes = self.histogram_sums * sum_bytes
        if self.histogram_sums >= 2**31:
            raise MemoryError(
                f"A histogram of {targets.n_channels:,} channels × {self._width:,} bins is too "
                "large for the cuda backend. Lower max_bins."
            )
        least_bytes = self.layout(self._tuning.threads, 1).n_bytes
        room = self._properties.shared_bytes_per_block - STATIC_SHARED_BYTES - _STUMP_TILE_BYTES
        self.is_spilled = least_bytes > min(self._tuning.spill_bytes, room)

        channels = ANY_TASK
        if targets.n_outputs == 1 and self._cell_bytes == 1 and not self.is_spilled:
            channels = {(): ONE_VALUE, (2,): TWO_CLASSES}.get(tuple(targets.n_classes), ANY_TASK)
        formula, blocks = params.criterion.formula, self._tuning.search_blocks
        self.variant = Variant(self._cell_bytes, sum_bytes, channels, formula, is_sparse, blocks)

    def block_shape(self, threads: int) -> BlockShape:
        """A searching block, with as many histograms as leave room for the other blocks."""
        if self.is_spilled:
            return self.layout(threads, min(threads // WARP_SIZE, self._n_drawn))
        resident_threads = self._tuning.search_blocks * MAX_THREADS
        room = self._properties.shared_bytes_per_multiprocessor * threads // resident_threads
        room = min(room, self._properties.shared_bytes_per_block)
        return self.layout(threads, self.slots_in(room - self.layout(threads, 0).n_bytes))

    def chunk_counter(self, searches_all: bool) -> tuple[Counter, int]:
        """How a block counts a chunk of a huge node, and its threads."""
        properties, tuning = self._properties, self._tuning
        if searches_all and (banked := self._banked_counter(properties.shared_bytes_per_block)):
            return banked, tuning.large_threads
        room = properties.shared_bytes_per_multiprocessor // _BLOCKS_TO_FILL
        return self._compact_counter(room), tuning.threads

    def stump_counter(self, shared_bytes: int) -> Counter:
        """How a block that has so much shared memory to spare counts rows for a stump."""
        return self._banked_counter(shared_bytes) or self._compact_counter(shared_bytes)

    def _compact_counter(self, shared_bytes: int) -> Counter:
        n_slots = self.slots_in(shared_bytes)
        if self.is_spilled:
            return Counter("_spilled", n_slots, 0)
        return Counter("", n_slots, n_slots * self.histogram_bytes)

    def _banked_counter(self, shared_bytes: int) -> Counter | None:
        n_bytes = WARP_SIZE * self.histogram_bytes
        if not self._tuning.banked_counts or n_bytes > shared_bytes - STATIC_SHARED_BYTES:
            return None
        return Counter("_banked", self._even_slots(MAX_SLOTS), n_bytes)

    def slots_in(self, shared_bytes: int) -> int:
        """The histograms in each of the fewest even passes that fit. A lone one may overstep."""
        fitting = (shared_bytes - STATIC_SHARED_BYTES) // self.histogram_bytes
        return self._even_slots(MAX_SLOTS if self.is_spilled else min(max(fitting, 1), MAX_SLOTS))

    def _even_slots(self, most: int) -> int:
        return groups_of(self._n_drawn, groups_of(self._n_drawn, most))

    def spill_bytes(self, n_nodes: int) -> int:
        """The global memory for the blocks that search `n_nodes` nodes; zero unless spilled."""
        if not self.is_spilled:
            return 0
        block_bytes = self.block_shape(self._tuning.threads).n_bytes
        affordable = self._properties.memory_bytes // _SPILL_DIVISOR // block_bytes
        useful = self._properties.multiprocessors * _BLOCKS_TO_FILL
        return block_bytes * max(min(affordable, useful, n_nodes), 1)

    def row_limits(self, n_entries: int) -> NodeCounts:
        """The most rows of a node of each kind, and of a chunk, in a batch of `n_entries`."""
        tuning = self._tuning
        fewest, most = tuning.large_rows
        even_rows = n_entries // (self._properties.multiprocessors * _BLOCKS_TO_FILL)
        worth_storing = self._n_drawn * self.histogram_bytes // tuning.stored_bytes_per_row
        large = min(max(min(even_rows, most), fewest, worth_storing), MAX_ROWS)
        chunk = min(tuning.chunk_rows, large // 2)
        return NodeCounts(
            tuning.tiny_rows, tuning.small_rows, tuning.medium_rows, large, MAX_ROWS, chunk
        )

    def layout(self, threads: int, n_slots: int) -> BlockShape:
        """A searching block with room for `n_slots` histograms."""
        occupied_offset = n_slots * self.histogram_bytes
        occupied_bytes = _aligned(threads // WARP_SIZE * self._width * self._cell_bytes)
        channels_offset = occupied_offset + occupied_bytes
        n_bytes = channels_offset + _aligned(4 * self._n_channels)
        return BlockShape(threads, n_slots, occupied_offset, channels_offset, n_bytes)


def queue_capacities(limits: NodeCounts, tree_rows: np.ndarray) -> NodeCounts:
    """The most that each queue can hold in one level, for trees with these numbers of rows.

    A level's nodes are disjoint, so a tree has at most rows // (n + 1) nodes of more than n rows.
    A tiny node is a root, or one of the two children of a node that is not tiny. A huge node has
    at most one chunk that is not full.
    """
    small, medium, large, huge = (int((tree_rows // (limit + 1)).sum()) for limit in limits[:4])
    chunks = huge + int((tree_rows // limits.chunks).sum())
    return NodeCounts(len(tree_rows) + 2 * small, small, medium, large, huge, chunks)


def workspace(
    device: Device, n_rows: int, bins: Bins, targets: Targets, params: TreeParams, is_sparse: bool
) -> Workspace:
    """An upper bound on `grow` with its forest, or on `boost_stumps`, for any weights."""
    plans = [ForestPlan(device, bins, targets, params, size, is_sparse) for size in (4, 8)]
    useful_trees = max(1, _USEFUL_ENTRIES // n_rows)
    n_features = len(bins.counts)
    tables_bytes = bins.lower.nbytes + bins.upper.nbytes + 14 * n_features
    spill_bytes = max(plan.spill_bytes(n_rows * useful_trees) for plan in plans)
    tree_bytes = max(_tree_bytes(plan, n_rows, targets, params) for plan in plans)
    is_stump = (params.max_depth, params.max_features) == (1, n_features)
    may_boost = targets.n_classes and is_stump and not is_sparse
    boosting_bytes = n_features * (plans[-1].histogram_bytes + CHOICE_BYTES) if may_boost else 0
    return Workspace(
        fixed_bytes=tables_bytes + spill_bytes + boosting_bytes + _SMALL_ARRAYS_BYTES,
        bytes_per_tree=tree_bytes + 4 * max(n_features, params.max_features) + 64,
        useful_trees=useful_trees,
    )


def _tree_bytes(plan: ForestPlan, n_rows: int, targets: Targets, params: TreeParams) -> int:
    """Entries last throughout. The queues are freed before the forest is assembled."""
    entries = n_rows * (2 * plan.variant.entry_bytes + SPLIT_BYTES + 4 + 1)  # ancestry, and marks

    room = queue_capacities(plan.row_limits(0), np.array([n_rows]))
    stored = params.max_features * plan.histogram_bytes
    queues = sum(room[:4]) * NODE_BYTES + room.chunks * CHUNK_BYTES
    queues += room.huge * (HUGE_NODE_BYTES + CHOICE_BYTES + stored)

    n_leaves, selection = params.most_leaves(n_rows), 0
    if params.is_best_first(n_rows):
        entries += 8 * n_rows  # the gains
        selection = n_rows * (OPTION_BYTES + 1) + n_leaves * OPEN_LEAF_BYTES
    leaf_bytes = SPLIT_BYTES + 4 + 1  # its rows, and its buffer's number
    if targets.n_classes:
        leaf_bytes += plan.variant.sum_bytes * targets.n_channels
    else:  # its weight in both widths, and its moments
        leaf_bytes += 8 + 4 + SUM_BYTES + 8 * (targets.n_outputs + 1)
    leaf_index = groups_of(n_rows, WARP_SIZE) * (4 + 4 + 2 * 8)
    return entries + max(2 * queues, max(selection, n_leaves * leaf_bytes) + leaf_index)


def _aligned(n_bytes: int) -> int:
    return groups_of(n_bytes, _ALIGNMENT) * _ALIGNMENT
