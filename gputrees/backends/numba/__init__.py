"""The compiled CPU backend: depth first, a tree a thread, sixteen candidate cuts at a time."""

import functools

from gputrees.backends.protocol import Backend, BackendUnavailableError


@functools.cache
def load(n_threads: int) -> Backend:
    """The backend, on `n_threads` threads."""
    try:
        import numba
    except ImportError as error:
        raise BackendUnavailableError(
            f"The numba backend needs Numba, which cannot be imported ({error}). "
            "Install it with `pip install numba`."
        ) from error
    if numba.config.DISABLE_JIT:
        raise BackendUnavailableError("The numba backend cannot run with NUMBA_DISABLE_JIT set.")
    from gputrees.backends.numba.backend import NumbaBackend

    return NumbaBackend(n_threads)
