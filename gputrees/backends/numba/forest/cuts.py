"""Where a threshold goes among a feature's bins."""

from gputrees.arithmetic import thresholds
from gputrees.arithmetic.elementary import select
from gputrees.backends.numba.compiler import inlined
from gputrees.backends.numba.memory import Pointer


@inlined
def snap(lower: Pointer, upper: Pointer, point: float, first: int, last: int) -> tuple[int, float]:
    """The cut between bins `first` and `last` nearest to `point`: its left bin and threshold."""
    low, span = first, last - first
    while span > 1:
        probe = low + (span >> 1)
        low = select(thresholds.midpoint(lower[probe], upper[probe]) <= point, probe, low)
        span -= span >> 1
    return low, thresholds.within_gap(point, upper[low], lower[low + 1])
