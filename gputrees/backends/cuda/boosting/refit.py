"""Setting a tree's leaves to quantiles of their residuals. See kernels/boosting/refit.cuh."""

import numpy as np

from gputrees.backends.cuda.arguments import Struct
from gputrees.backends.cuda.boosting import records
from gputrees.backends.cuda.boosting.rows import CudaRows
from gputrees.backends.cuda.device import Launch, groups_of


def refitting(rows: CudaRows, grower: Struct) -> list[Launch]:
    """The launches that come between a tree's last batch and the adding of its outputs."""
    device, prepare, n_rows = rows.device, rows.kernels.prepare, len(rows.examples)
    most_leaves = rows.params.most_leaves(n_rows)
    fitting_leaves = device.properties.shared_bytes_per_block // records.DIGIT_COUNTS_BYTES
    refit = Struct(
        residuals=device.records(n_rows, records.RESIDUAL_BYTES),
        leaf_of_node=device.xp.empty(rows.plan.most_nodes, np.int32),
        quantiles=device.records(most_leaves, records.QUANTILE_BYTES),
        counts=device.xp.zeros((most_leaves, 2**records.DIGIT_BITS), np.int64),
        most_leaves=most_leaves,
        shared_leaves=min(most_leaves, fitting_leaves),
    )
    threads = device.tuning.large_threads
    blocks = min(groups_of(n_rows, threads), device.properties.multiprocessors)
    shape = {
        "threads": threads,
        "shared_bytes": refit["shared_leaves"] * records.DIGIT_COUNTS_BYTES,
    }
    structs = rows.params_struct, rows.batch_struct, grower, refit

    launches = [prepare("number_leaves", 1, rows.batch_struct, grower, refit)]
    for shift in reversed(range(0, records.KEY_BITS, records.DIGIT_BITS)):
        launches.append(prepare("count_digits", blocks, rows.rows_struct, *structs, shift, **shape))
        launches.append(prepare("pick_digits", 1, *structs, shift, threads=threads))
    return launches
