"""Device memory: how much can be had, and where long-lived arrays go.

CuPy's pool keeps freed blocks and splits them for smaller arrays. It can release a block only
when no part of it is in use, so one small array may tie up gigabytes.
"""

import re
import traceback
from contextlib import suppress

from gputrees.arrays import Array
from gputrees.backends.cuda.driver import Driver

_CUDA_OUT_OF_MEMORY = 2
_BAD_ALLOC = re.compile("bad.alloc")  # C++'s words for it, from Thrust or RMM
_CACHED_DIVISOR = 4  # cached blocks are left alone up to one part in this many of the other room
_PROBE_GROWTH = 1.25
_LEAST_PROBED_DIVISOR = 1024  # the first trial is at least one part in this many of the device


class DeviceMemoryError(MemoryError):
    """The GPU ran out of memory."""


def free_bytes(driver: Driver) -> int:
    """How much the current allocator could surely provide."""
    pool = driver.xp.get_default_memory_pool()
    # Which cached blocks are split shows only on releasing the others, and getting them back from
    # CUDA takes time. So where there is plenty of room without them, they are just not counted.
    if pool.free_bytes() > _room_for_new_blocks(driver) // _CACHED_DIVISOR:
        pool.free_all_blocks()
    room = _room_for_new_blocks(driver)
    is_default = getattr(driver.xp.cuda.get_allocator(), "__self__", None) is pool
    return room if is_default else max(room, _largest_in_other_pool(driver))


def outside_pool(driver: Driver, array: Array) -> Array:
    """A copy in memory of its own, if the array is in a CuPy pool and there is room for one."""
    cuda = driver.xp.cuda
    if not isinstance(array.data.mem, cuda.memory.PooledMemory):
        return array
    if array.nbytes > driver.unclaimed_bytes() // 2:
        driver.xp.get_default_memory_pool().free_all_blocks()
    try:
        with cuda.using_allocator(None):
            return array.copy("A")
    except cuda.runtime.CUDARuntimeError as error:
        if error.status != _CUDA_OUT_OF_MEMORY:
            raise
    return array


def explain_if_out_of_memory(driver: Driver, error: MemoryError) -> None:
    """If the device's memory ran out, rather than the host's, raise an error with advice."""
    is_from_cpp = type(error) is MemoryError and _BAD_ALLOC.search(str(error)) is not None
    if not (is_from_cpp or isinstance(error, driver.xp.cuda.memory.OutOfMemoryError)):
        return
    # A kept traceback, as in a notebook, would otherwise hold the stage's arrays.
    traceback.clear_frames(error.__traceback__)
    raise DeviceMemoryError(
        f"The GPU ran out of memory ({error}); {free_bytes(driver):,} bytes are free now. "
        "Set a lower memory_limit, lower max_depth or max_samples, free other arrays on "
        "the GPU, or use backend='numba'."
    ) from None


def _room_for_new_blocks(driver: Driver) -> int:
    pool, unclaimed = driver.xp.get_default_memory_pool(), driver.unclaimed_bytes()
    limit = pool.get_limit()
    return min(unclaimed, max(limit - pool.total_bytes(), 0)) if limit else unclaimed


def _largest_in_other_pool(driver: Driver) -> int:
    """About the largest array that another allocator, such as RMM's, has room for in its pool.

    Each trial is larger than the unclaimed memory, so it cannot make that pool grow.
    """
    unclaimed, total = driver.unclaimed_bytes(), driver.properties.memory_bytes
    largest, trial = 0, max(unclaimed, total // _LEAST_PROBED_DIVISOR)
    with suppress(MemoryError, driver.xp.cuda.runtime.CUDARuntimeError):
        while (trial := int(trial * _PROBE_GROWTH)) <= total - unclaimed:
            driver.xp.cuda.alloc(trial)
            largest = trial
    return largest
