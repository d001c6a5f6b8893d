"""The GPU backend: CUDA C++ from `kernels/`, compiled and launched by CuPy."""

from contextlib import suppress

from gputrees.backends.cuda import allocation, probe
from gputrees.backends.cuda.backend import CudaBackend
from gputrees.backends.cuda.device import stage_times
from gputrees.backends.cuda.probe import selecting
from gputrees.backends.protocol import BackendUnavailableError

__all__ = ["explain_memory", "load", "selecting", "stage_times"]


def load(n_threads: int) -> CudaBackend:
    """The backend on CuPy's current device. `n_threads` host threads may help to copy input."""
    return CudaBackend(probe.current_device(), n_threads)


def explain_memory(error: MemoryError) -> None:
    """If it is the current GPU's memory that ran out, raise an error that says what to do."""
    with suppress(BackendUnavailableError):
        allocation.explain_if_out_of_memory(probe.current_device().driver, error)
