"""Making `backend="cuda"` work in tests: by emulation or, if asked for, on a real card."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from unittest import mock

from gputrees import backends
from gputrees.backends.cuda import probe
from gputrees.backends.cuda.backend import CudaBackend
from gputrees.backends.cuda.device import Device
from gputrees.backends.cuda.driver import Driver
from gputrees.backends.cuda.tuning import Tuning
from tests.emulator.cupy import CUPY

ON_REAL_GPU = os.environ.get("GPUTREES_TEST_GPU") == "1"

#: With these sizes, a hundred rows reach every kernel.
SMALL_SIZES = Tuning(
    tiny_rows=20,
    small_rows=30,
    medium_rows=45,
    large_rows=(64, 64),
    chunk_rows=32,
    stored_bytes_per_row=2**14,
    medium_threads=64,
    stump_threads=64,
    threads=64,
    large_threads=64,
    histogram_rows=64,
    table_rows=40,
    rounds_at_once=4,
    scan_runs=4,
    long_column_rows=100,
    many_rows=64,
    piece_bytes=4096,
)

_open_real_device = probe._open_device


@contextmanager
def cuda_backend(tuning: Tuning | None = None) -> Iterator[CudaBackend]:
    """Inside, this machine has a GPU: the emulator or, with GPUTREES_TEST_GPU=1, a real one.

    The emulator defaults to `SMALL_SIZES`, and a real card to the sizes that users get.
    """
    tuning = tuning or (Tuning() if ON_REAL_GPU else SMALL_SIZES)
    find_cupy = probe._find_cupy if ON_REAL_GPU else lambda: CUPY
    backends._first_available.cache_clear()
    try:
        with (
            mock.patch.object(probe, "_find_cupy", find_cupy),
            mock.patch.object(probe, "_open_device", functools.partial(_device, tuning)),
        ):
            device = probe.current_device()
            device.serve_downloads()  # with this tuning, rather than that of the newest device
            yield CudaBackend(device, n_threads=2)
    finally:
        backends._first_available.cache_clear()


@functools.cache
def _device(tuning: Tuning, cupy: ModuleType, number: int) -> Device:
    return Device(_open_real_device(cupy, number).driver if ON_REAL_GPU else Driver(cupy), tuning)
