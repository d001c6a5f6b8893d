"""The structs of state.cuh, grower.cuh and refit.cuh in kernels/boosting, on the host."""

import numpy as np

from gputrees.arrays import Array, to_host
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.device import Device
from gputrees.backends.session import N_ROOT_SUMS, N_SUMS, BoosterParams

MAX_LISTS = 1024
NO_LIST = -1
WAITING, GROWING, GROWN = range(3)
CHOICE_BYTES, SEARCH_BYTES, LEVEL_BYTES = 56, 16, 16
RESIDUAL_BYTES, QUANTILE_BYTES = 8, 16
KEY_BITS, DIGIT_BITS = 32, 8
DIGIT_COUNTS_BYTES = 8 * 2**DIGIT_BITS  # of one leaf


def _struct(wide_fields: list[tuple], int_fields: str) -> np.dtype:
    return np.dtype(wide_fields + [(name, np.int32) for name in int_fields.split()], align=True)


PROGRESS = _struct(
    [("bounds", np.float64, 2), ("root", np.int64, N_ROOT_SUMS)],
    "phase tree n_finished n_batches most_batches n_nodes first_new first_waiting splits_left "
    "n_leaves n_histograms n_lists lists_every_row has_routes extra_bits",
)
LIST = _struct([("total", np.int64, N_SUMS)], "start size histogram")
ROUTE = _struct([("set", np.uint64)], "feature cut missing_left child left_list right_list")
SUMMARY = _struct([("scale", np.float64, 2)], "n_nodes")


def send(device: Device, records: np.ndarray) -> Array:
    """A copy of some records on the device, as `Device.records` holds them."""
    return device.asarray(records.view(np.uint8).reshape(len(records), records.itemsize))


def fetch(records: Array, dtype: np.dtype) -> np.ndarray:
    """The reverse of `send`, for any number of leading axes."""
    return np.ascontiguousarray(to_host(records)).view(dtype)[..., 0]


def params_struct(device: Device, params: BoosterParams) -> Struct:
    """`BoosterParams`."""
    paired = params.paired_columns
    return Struct(
        seed=Int64(int(np.uint64(params.seed).view(np.int64))),
        base=device.contiguous(params.base, np.float64),
        monotonic=device.contiguous(params.monotonic, np.int8) if params.monotonic.any() else None,
        interactions=device.contiguous(params.interactions, np.uint64),
        paired_columns=device.contiguous(paired, np.int32) if len(paired) else None,
        **params.objective.kernel_arguments()._asdict(),
        learning_rate=float(params.learning_rate),
        subsample=float(params.subsample),
        min_leaf_hessian=float(params.min_leaf_hessian),
        min_gain=float(params.min_gain),
        l1=float(params.l1),
        l2=float(params.l2),
        feature_share=float(params.feature_share),
        largest_step=float(params.largest_step),
        loss=params.objective.kernel,
        n_groups=len(params.base),
        max_depth=min(params.max_depth, 2**31 - 1),
        min_leaf_rows=min(params.min_leaf_rows, 2**31 - 1),
        n_words=params.interactions.shape[1],
    )
