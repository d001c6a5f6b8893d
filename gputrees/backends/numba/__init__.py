"""The compiled CPU backend: depth first, a tree a thread, sixteen candidate cuts at a time."""

import functools
from collections.abc import Callable

from gputrees.backends.numba.threads import sheltered
from gputrees.backends.protocol import Backend, BackendUnavailableError


@functools.cache
def load(n_threads: int) -> Backend:
    """The backend, on `n_threads` threads."""
    return sheltered(_import_backend)(n_threads)


def _import_backend() -> Callable[[int], Backend]:
    try:
        import numba
    except Exception as error:  # a broken install raises OSError, SystemError and others too
        raise BackendUnavailableError(
            f"The numba backend needs Numba, which cannot be imported ({error!r}). "
            "Install it with `pip install numba`."
        ) from error
    if numba.config.DISABLE_JIT:
        raise BackendUnavailableError("The numba backend cannot run with NUMBA_DISABLE_JIT set.")
    try:
        from gputrees.backends.numba.backend import NumbaBackend
    except Exception as error:
        raise BackendUnavailableError(
            f"Numba {numba.__version__} is installed, but the numba backend does not load with it "
            f"({error!r}). Upgrade gputrees, or install an earlier Numba."
        ) from error
    return NumbaBackend
