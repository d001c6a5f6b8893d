"""Choosing a backend. Nothing outside this package imports CuPy or Numba."""

import functools
import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import NamedTuple

from gputrees.arrays import gpu_number
from gputrees.backends.protocol import Backend, BackendUnavailableError
from gputrees.backends.session import BoosterParams, Scan
from gputrees.data.bins import Bins
from gputrees.machine import thread_count

BACKEND_NAMES = ("cuda", "numba", "numpy")  # in the order that "auto" tries them
ENVIRONMENT_VARIABLE = "GPUTREES_BACKEND"


class Resources(NamedTuple):
    """What a user lets a fit or a prediction run on."""

    backend: str = "auto"
    n_jobs: int | None = None
    memory_limit: float | None = None

    def select(self, default_jobs: int | None = None) -> Backend:
        return select_backend(self.backend, self.n_jobs or default_jobs)

    @property
    def is_automatic(self) -> bool:
        """Whether neither the parameter nor the environment names a backend."""
        return self.backend == "auto" == (os.environ.get(ENVIRONMENT_VARIABLE) or "auto")

    def on_host(self) -> "Resources":
        """The same on a CPU, for a cluster's client. It takes Numba, unless that is not wanted."""
        has_numba = self.backend != "numpy" and not why_unavailable("numba")
        return self._replace(backend="numba" if has_numba else "numpy")


def select_backend(name: str = "auto", n_jobs: int | None = None) -> Backend:
    """The backend that a `backend=` parameter asks for, on the threads that `n_jobs` asks for."""
    source = "backend"
    if name == "auto":
        name, source = os.environ.get(ENVIRONMENT_VARIABLE) or "auto", ENVIRONMENT_VARIABLE
    if name == "auto":
        name = _first_available(os.getpid())
    if name not in BACKEND_NAMES:
        raise ValueError(f"{source} must be 'auto' or one of {BACKEND_NAMES}, not {name!r}.")
    return _package(name).load(thread_count(n_jobs))


def select_scan(name: str, bins: Bins, params: BoosterParams) -> Scan:
    """A booster's search for splits on the host: Numba's, unless it is absent or not wanted."""
    if Resources(name).on_host().backend == "numpy":
        return importlib.import_module(f"{__name__}.numpy.boosting.scan").Scanner(bins, params)
    return importlib.import_module(f"{__name__}.numba.boosting.scanner").Scanner(bins, params)


@contextmanager
def device_of(data: object) -> Iterator[None]:
    """Inside, the GPU that holds `data` is the one that `select_backend` gives, if any does.

    Any array function may exhaust a GPU's memory, so this also gives that error its advice.
    """
    number, cuda = gpu_number(data), f"{__name__}.cuda"
    with nullcontext() if number is None else importlib.import_module(cuda).selecting(number):
        try:
            yield
        except MemoryError as error:
            if cuda in sys.modules:
                sys.modules[cuda].explain_memory(error)
            raise


def why_unavailable(name: str) -> BackendUnavailableError | None:
    """What keeps a backend from running here, or None if it can."""
    try:
        _package(name).load(1)
    except BackendUnavailableError as error:
        return error
    return None


@functools.cache
def _package(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


@functools.cache
def _first_available(process: int) -> str:
    """Asked again in a forked process, which cannot use a GPU that its parent did."""
    for name in BACKEND_NAMES[:-1]:
        error = why_unavailable(name)
        if error is None:
            return name
        if error.hardware_present:
            message = f"A GPU is present, but gputrees will run on the CPU. {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    message = f"gputrees will run on NumPy, which gives the same results far more slowly. {error}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return BACKEND_NAMES[-1]
