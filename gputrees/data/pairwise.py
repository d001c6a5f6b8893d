"""A float64 sum in the order that NumPy's `sum` takes, which a device's own `sum` does not."""

import numpy as np

from gputrees.arrays import Array, beside

_LANES = 8  # running sums in a run
_LONGEST_RUN = 128


def pairwise_sum(values: Array) -> float:
    """The sum of a vector on the host or on a device, with the same bits on both.

    The vector is halved into runs. A run adds its values into eight lanes in turn, then the lanes
    in pairs, then any values left over. The runs' sums are added in pairs.
    """
    sizes = np.array([len(values)])
    while sizes.max() > _LONGEST_RUN:
        halves = np.where(sizes > _LONGEST_RUN, sizes // (2 * _LANES) * _LANES, sizes)
        sizes = np.column_stack([halves, sizes - halves]).ravel()
    n_rows = sizes // _LANES
    ends, counts = beside(n_rows.cumsum(), values), beside(n_rows, values)
    n_whole = len(values) // _LANES * _LANES
    rows, lanes = values[:n_whole].reshape(-1, _LANES), beside(np.zeros((1, _LANES)), values)
    for step in range(n_rows.max()):
        added = rows[np.minimum(ends - counts + step, len(rows) - 1)]
        lanes = lanes + np.where((step < counts)[:, None], added, 0.0)

    sums = _in_pairs(lanes.T)
    for value in values[n_whole:]:
        sums[int(np.flatnonzero(sizes)[-1])] += value
    return float(_in_pairs(sums))


def _in_pairs(terms: Array) -> Array:
    while len(terms) > 1:
        terms = terms[::2] + terms[1::2]
    return terms[0]
