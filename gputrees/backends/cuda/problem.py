"""The structs through which kernels read a fit. See common/forest.cuh and forest/level.cuh."""

from typing import NamedTuple

import numpy as np

from gputrees.arrays import Array
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.device import Device, Kernels
from gputrees.backends.cuda.forest.plan import MAX_ROWS, BlockShape, ForestPlan
from gputrees.backends.protocol import TreeParams
from gputrees.data.bins import BinnedRows, Bins
from gputrees.data.sparse import SparseRows
from gputrees.data.targets import Targets


def bins_struct(device: Device, bins: Bins) -> Struct:
    """`Bins`, copied to the device."""
    return Struct(
        lower=device.contiguous(bins.lower, np.float64),
        upper=device.contiguous(bins.upper, np.float64),
        starts=device.contiguous(bins.starts, np.int64),
        counts=device.contiguous(bins.counts, np.int32),
        categorical=device.contiguous(bins.categorical, np.bool_),
        n_features=len(bins.counts),
        width=bins.width,
    )


def sparse_struct(device: Device, rows: Array) -> Struct:
    """`SparseRows`, in kernels/common/sparse.cuh: null pointers for rows that are dense."""
    if not isinstance(rows, SparseRows):
        return Struct(starts=None, features=None, stored=None, defaults=None)
    return Struct(**vars(rows.placed(device.contiguous)))  # its fields are in the same order


def targets_struct(device: Device, targets: Targets) -> Struct:
    """`Targets`."""
    return Struct(
        labels=device.contiguous(targets.labels, np.int32),
        values=device.contiguous(targets.values, np.float64),
        quantised=device.contiguous(targets.quantised, np.int64),
        output_count=targets.n_outputs,
        channel_count=targets.n_channels,
        first_output_classes=targets.n_classes[0] if targets.n_classes else 0,
        is_premultiplied=targets.is_premultiplied,
    )


def params_struct(device: Device, params: TreeParams) -> Struct:
    """`TreeParams`. No node has more rows or levels than `int` can count, so limits are cut."""
    return Struct(
        monotonic=device.contiguous(params.monotonic, np.int8) if params.monotonic.any() else None,
        min_leaf_weight=float(params.min_leaf_weight),
        min_gain=float(params.min_gain),
        max_features=params.max_features,
        max_depth=min(params.max_depth, MAX_ROWS),
        min_split_rows=min(params.min_split_rows, MAX_ROWS + 1),
        min_leaf_rows=min(params.min_leaf_rows, MAX_ROWS + 1),
        random_cuts=params.random_cuts,
        needs_positive=params.criterion.needs_positive,
    )


def problem_struct(
    device: Device,
    plan: ForestPlan,
    data: BinnedRows,
    targets: Targets,
    params: TreeParams,
    allowed: np.ndarray,
    root_weights: Array,
) -> Struct:
    """`Problem`, for trees that may use the (trees, features) `allowed`."""
    if len(data.cells) > MAX_ROWS:
        raise ValueError(f"The cuda backend takes at most {MAX_ROWS:,} rows.")
    is_shared = allowed.strides[0] == 0
    return Struct(
        cells=None if data.is_sparse else device.contiguous(data.cells, data.bins.cell_dtype),
        sparse=sparse_struct(device, data.cells),
        allowed=device.contiguous(allowed[:1] if is_shared else allowed, np.int32),
        root_weights=root_weights,
        bins=bins_struct(device, data.bins),
        targets=targets_struct(device, targets),
        params=params_struct(device, params),
        n_allowed=allowed.shape[1],
        allowed_stride=0 if is_shared else allowed.shape[1],
        n_planes=plan.n_planes,
        plane_size=plan.plane_size,
    )


class DeviceBatch(NamedTuple):
    """A batch of trees as it grows, and the kernels that work on it."""

    kernels: Kernels
    plan: ForestPlan
    problem: Struct
    #: `Growth`: every tree's entries, and the splits that are made among them.
    growth: Struct
    #: int64 (trees + 1,), on the host: where each tree's entries start.
    tree_starts: np.ndarray


class Searchers:
    """Blocks of one shape that search nodes, and their `Scratch` in kernels/forest/search.cuh."""

    def __init__(self, kernels: Kernels, shape: BlockShape, spilled: Array) -> None:
        """`spilled` is the blocks' bytes of global memory; empty if they use shared memory."""
        self._kernels, self._threads = kernels, shape.threads
        self._shared_bytes = 0 if len(spilled) else shape.n_bytes
        self._most_blocks = len(spilled) // shape.n_bytes
        self.scratch = Struct(
            spilled=spilled if len(spilled) else None,
            block_bytes=Int64(shape.n_bytes),
            occupied_offset=Int64(shape.occupied_offset),
            channels_offset=Int64(shape.channels_offset),
            n_slots=shape.n_slots,
        )

    def launch(self, name: str, n_nodes: int, *arguments: object) -> None:
        """Queue a kernel with a block for each node, as far as their memory goes."""
        blocks = min(n_nodes, self._most_blocks or n_nodes)
        self._kernels.launch(
            name, blocks, *arguments, threads=self._threads, shared_bytes=self._shared_bytes
        )
