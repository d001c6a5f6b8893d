"""The reference backend: plain NumPy, vectorised over all the nodes of a level."""

from gputrees.backends.numpy.backend import NumpyBackend


def load(n_threads: int) -> NumpyBackend:
    """The backend. It runs anywhere, on one thread."""
    return NumpyBackend()
