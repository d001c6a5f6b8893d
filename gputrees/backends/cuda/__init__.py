"""The GPU backend: CUDA C++ from `kernels/`, compiled and launched by CuPy."""

from gputrees.backends.cuda import probe
from gputrees.backends.cuda.backend import CudaBackend
from gputrees.backends.cuda.device import stage_times
from gputrees.backends.cuda.probe import selecting

__all__ = ["load", "selecting", "stage_times"]


def load(n_threads: int) -> CudaBackend:
    """The backend on CuPy's current device. `n_threads` host threads may help to copy input."""
    return CudaBackend(probe.current_device(), n_threads)
