"""Many rounds of SAMME on stumps, queued without waiting. See kernels/forest/stumps.cu."""

import numpy as np

from gputrees.arrays import to_host
from gputrees.backends.cuda.arguments import Struct
from gputrees.backends.cuda.device import Device, groups_of
from gputrees.backends.cuda.forest import plan as sizes
from gputrees.backends.cuda.forest.plan import ForestPlan
from gputrees.backends.cuda.problem import Searchers, problem_struct
from gputrees.backends.cuda.tuning import WARP_SIZE
from gputrees.backends.protocol import TreeBatch, TreeParams
from gputrees.data.bins import BinnedRows
from gputrees.data.targets import Targets
from gputrees.model.forest import SPLIT_WORDS, Forest, offsets_of


def boost_stumps(
    device: Device,
    data: BinnedRows,
    targets: Targets,
    batch: TreeBatch,
    params: TreeParams,
    learning_rate: float,
) -> tuple[Forest, np.ndarray]:
    """See `gputrees.backends.protocol.BoostsStumps`. The stumps come back on the host."""
    xp, n_rounds, (n_rows, n_features) = device.xp, len(batch.keys), data.cells.shape
    threads, properties = device.tuning.stump_threads, device.properties
    plan = ForestPlan(device, data.bins, targets, params, weight_bytes=8)
    kernels = device.kernels("stumps", plan.variant.defines)
    rounds = _rounds_struct(device, batch, n_rows, targets.n_channels)
    totals = rounds["total_weights"]
    problem = problem_struct(device, plan, data, targets, params, batch.features[:1], totals)

    # One large block to a multiprocessor: it holds the most features, and flushes the least.
    tile_bytes = threads * plan.variant.entry_bytes
    counter = plan.stump_counter(properties.shared_bytes_per_block - tile_bytes)
    n_passes = groups_of(n_features, counter.n_slots)
    n_parts = min(groups_of(n_rows, threads), max(properties.multiprocessors // n_passes, 1))

    spilled = xp.empty(plan.spill_bytes(n_features), np.uint8)
    scanners = Searchers(kernels, plan.layout(WARP_SIZE, n_slots=1), spilled)
    stored = xp.empty((n_features, plan.histogram_sums), np.int64)
    choices = device.records(n_features, sizes.CHOICE_BYTES)
    old_weights, weights = batch.weights, xp.empty(n_rows, np.int64)
    for number in range(n_rounds):
        stored.fill(0)
        kernels.launch(
            f"count_rows{counter.suffix}",
            n_parts * n_passes,
            *(problem, rounds, number, old_weights, weights),
            *(counter.n_slots, n_parts, stored),
            threads=threads,
            shared_bytes=tile_bytes + counter.shared_bytes,
        )
        scanners.launch(
            "scan_features", n_features, problem, rounds, number, scanners.scratch, stored, choices
        )
        kernels.launch(
            "finish_round", 1, problem, rounds, number, choices, float(learning_rate), stored
        )
        old_weights, weights = weights, old_weights
    kernels.spread("reweight_rows", n_rows, problem, rounds, n_rounds, old_weights, batch.weights)
    return _results(rounds, batch)


def _rounds_struct(device: Device, batch: TreeBatch, n_rows: int, n_classes: int) -> Struct:
    xp, n_rounds = device.xp, len(batch.keys)
    return Struct(
        keys=device.contiguous(batch.keys),
        total_weights=xp.zeros(n_rounds, np.int64),
        total_rows=xp.zeros(n_rounds, np.int32),
        right_rows=xp.zeros(n_rounds, np.int32),
        are_split=xp.zeros(n_rounds, np.int32),
        splits=xp.zeros((n_rounds, SPLIT_WORDS), np.int32),
        leaf_weights=xp.zeros((n_rounds, 2, n_classes), np.int64),
        outcome=device.records(1, sizes.OUTCOME_BYTES),
        n_rows=n_rows,
    )


def _results(rounds: Struct, batch: TreeBatch) -> tuple[Forest, np.ndarray]:
    is_split = to_host(rounds["are_split"]) > 0
    weights, right_rows = to_host(rounds["leaf_weights"]), to_host(rounds["right_rows"])
    rows = np.column_stack([to_host(rounds["total_rows"]) - right_rows, right_rows])
    is_leaf = np.column_stack([np.ones_like(is_split), is_split])
    stumps = Forest(
        offsets_of(is_split),
        batch.weight_units,
        to_host(rounds["splits"])[is_split],
        rows[is_leaf],
        weights[is_leaf],
        np.empty((is_leaf.sum(), 0)),
    )
    hit = weights.max(axis=2).sum(axis=1)
    return stumps, np.column_stack([weights.sum(axis=(1, 2)) - hit, hit])
