"""From grown entries to a `Forest`. See assemble.cuh and leaves.cuh in kernels/forest."""

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.device import Kernels, groups_of
from gputrees.backends.cuda.forest.plan import OPEN_LEAF_BYTES, OPTION_BYTES, SUM_BYTES
from gputrees.backends.cuda.problem import DeviceBatch
from gputrees.backends.cuda.tuning import WARP_SIZE
from gputrees.backends.protocol import TreeBatch
from gputrees.data.targets import Targets
from gputrees.model.forest import SPLIT_WORDS, Forest


def assemble(trees: DeviceBatch, targets: Targets, batch: TreeBatch) -> Forest:
    """Put splits in pre-order, and describe the leaves from left to right."""
    kernels, plan, problem, growth, tree_starts = trees
    xp, n_trees, n_entries = kernels.device.xp, len(batch.keys), int(tree_starts[-1])
    index = _index_leaves(kernels, growth["leaf_marks"])
    split_offsets = to_host(_offset_trees(kernels, index, kernels.device.contiguous(tree_starts)))
    n_leaves = int(split_offsets[-1]) + n_trees

    splits = xp.empty((n_leaves - n_trees, SPLIT_WORDS), np.int32)
    leaves = Struct(
        index=index,
        even_entries=growth["even_entries"],
        odd_entries=growth["odd_entries"],
        buffers=xp.empty(n_leaves, np.uint8),
    )
    kernels.spread("place_splits", n_entries, growth, index, splits, leaves["buffers"])

    rows = xp.zeros(n_leaves, np.int32)
    weights = xp.zeros((n_leaves, sum(targets.n_classes) or 1), plan.variant.sum_dtype)
    kernels.spread("weigh_leaves", n_entries, problem["targets"], leaves, rows, weights)
    moments = xp.empty((n_leaves, 0), np.float64)
    if not targets.n_classes:
        moments = _moments(trees, leaves, weights, targets)
    weights = weights.astype(batch.weights.dtype, copy=False)
    return Forest(split_offsets, batch.weight_units, splits, rows, weights, moments)


def keep_best_first(trees: DeviceBatch, max_leaves: int) -> None:
    """Leave only the leaf marks of the splits that best-first growth makes. See best_first.cuh."""
    kernels, _, _, growth, tree_starts = trees
    device, n_trees, n_entries = kernels.device, len(tree_starts) - 1, int(tree_starts[-1])
    index = _index_leaves(kernels, growth["leaf_marks"])
    starts = device.contiguous(tree_starts)
    offsets = _offset_trees(kernels, index, starts)
    # Room for a leaf an entry spares a wait for their number.
    options, buffers = device.records(n_entries, OPTION_BYTES), device.xp.empty(n_entries, np.uint8)
    kernels.spread("list_options", n_entries, growth, index, options, buffers)
    kernels.spread("unite_buffers", n_entries, growth, index, buffers)
    growth["leaf_marks"].fill(0)
    heaps = device.records(n_trees * max_leaves, OPEN_LEAF_BYTES)
    bounds = starts, offsets, n_trees
    kernels.launch(
        "mark_best_first", n_trees, growth, *bounds, options, max_leaves, heaps, threads=WARP_SIZE
    )


def _offset_trees(kernels: Kernels, index: Struct, tree_starts: Array) -> Array:
    offsets, n_trees = kernels.device.xp.empty(len(tree_starts), np.int64), len(tree_starts) - 1
    kernels.spread("offset_trees", n_trees + 1, index, tree_starts, n_trees, offsets)
    return offsets


def _index_leaves(kernels: Kernels, marks: Array) -> Struct:
    xp, n_entries = kernels.device.xp, len(marks)
    n_words = groups_of(n_entries, WARP_SIZE)
    starts, counts = xp.empty(n_words, np.uint32), xp.empty(n_words, np.int32)
    kernels.spread("pack_leaf_marks", n_entries, marks, Int64(n_entries), starts, counts)
    through = xp.cumsum(counts, dtype=np.int64)
    return Struct(starts=starts, through=through, n_entries=Int64(n_entries))


def _moments(trees: DeviceBatch, leaves: Struct, weights: Array, targets: Targets) -> Array:
    """float64 (leaves, outputs + 1): the means, then the impurity."""
    kernels, device, problem = trees.kernels, trees.kernels.device, trees.problem
    n_leaves, n_entries = len(weights), leaves["index"]["n_entries"].value
    moments = device.xp.empty((n_leaves, targets.n_outputs + 1), np.float64)
    exact_sums = device.records(n_leaves, SUM_BYTES)
    for number, centre in enumerate(targets.centres):
        exact_sums.fill(0)
        output = Struct(
            exact_sums=exact_sums,
            leaf_weights=weights,
            centre=float(centre),
            unit=float(targets.unit),
            number=number,
        )
        kernels.spread("sum_values", n_entries, problem["targets"], leaves, output)
        kernels.spread("sum_losses", n_entries, problem["targets"], leaves, output)
        kernels.spread(
            "record_moments", n_leaves, output, Int64(n_leaves), targets.n_outputs, moments
        )
    return moments
