"""TreeSHAP, a thread to each row, quadrature point and output. See kernels/predict/shap.cu."""

import numpy as np

from gputrees.arrays import Array, spans
from gputrees.backends.cuda.allocation import free_bytes
from gputrees.backends.cuda.arguments import Int64, Struct
from gputrees.backends.cuda.device import Device
from gputrees.model.branches import Branches

_WALKS_PER_MULTIPROCESSOR = 2048  # as many threads as one can hold
_FREE_DIVISOR = 4  # the walks take at most one part in this many of the free memory
_ARRAYS_PER_LEVEL = 3  # reach, belief and below


def shap(device: Device, branches: Branches, rows: Array) -> Array:
    """float64 (rows, features, width): the Shapley values, summed over the trees."""
    xp, (n_rows, n_features) = device.xp, rows.shape
    trees, point_weights = _trees_struct(device, branches), device.asarray(branches.point_weights)
    row_walks = branches.width * len(branches.points)
    walk_bytes = 8 * (_ARRAYS_PER_LEVEL * branches.n_levels + n_features)
    most_walks = min(
        device.properties.multiprocessors * _WALKS_PER_MULTIPROCESSOR,
        free_bytes(device.driver) // _FREE_DIVISOR // walk_bytes,
    )

    result = xp.empty((n_rows, n_features, branches.width), np.float64)
    for part in spans(n_rows, most_walks // row_walks):
        block = device.contiguous(rows[part])
        n_groups = min(max(most_walks // (len(block) * row_walks), 1), branches.n_trees)
        count = n_groups * len(block) * row_walks
        reach, belief, below = xp.empty((_ARRAYS_PER_LEVEL, branches.n_levels, count), np.float64)
        covariance = xp.zeros((n_features, count), np.float64)
        walks = Struct(
            reach=reach, belief=belief, below=below, covariance=covariance, count=Int64(count)
        )
        arguments = trees, block, block.itemsize, len(block), n_features, n_groups, walks
        device.kernels("shap").spread("add_covariances", count, *arguments)
        by_point = covariance.reshape(n_features, n_groups, len(block), branches.width, -1)
        result[part] = (by_point.sum(axis=1) * point_weights).sum(axis=-1).swapaxes(0, 1)
    return result


def _trees_struct(device: Device, branches: Branches) -> Struct:
    return Struct(
        offsets=device.contiguous(branches.offsets, np.int64),
        links=device.contiguous(branches.links),
        shares=device.contiguous(branches.shares),
        splits=device.contiguous(branches.splits),
        sets=None if branches.sets is None else device.contiguous(branches.sets),
        leaf_values=device.contiguous(branches.leaf_values),
        points=device.contiguous(branches.points),
        n_trees=branches.n_trees,
        width=branches.width,
        n_points=len(branches.points),
    )
