"""Fixtures that run a test on each backend. `cuda` is emulated, unless a real card is asked for."""

import os
import signal

os.environ["SCIPY_ARRAY_API"] = "1"  # before SciPy loads, or scikit-learn skips a check

import pytest
from hypothesis import HealthCheck, settings

from tests.backends import cuda_backend
from tests.backends.numba import compiled_return_types, is_only_numbers

BACKENDS = ("numpy", "numba", "cuda")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
os.environ.pop("GPUTREES_BACKEND", None)


@pytest.fixture
def backends():
    """The names of all three backends, each of which can run during the test."""
    with cuda_backend():
        yield BACKENDS


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Each backend's name in turn."""
    if request.param == "cuda":
        request.getfixturevalue("backends")
    return request.param


@pytest.fixture(scope="session", autouse=True)
def every_kernel_returned_only_numbers():
    """`test_kernels_return_only_numbers`, for whatever else the tests have compiled."""
    yield
    assert not [found for found in compiled_return_types() if not is_only_numbers(found[1])]


@pytest.fixture
def ctrl_c():
    """SIGINT interrupts this process and its children. A script's background job ignores it."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.fixture
def always_sparse(monkeypatch):
    """Sparse matrices of any size and density stay sparse."""
    for limit in ("_SMALL_CELLS", "_CELLS_PER_STORED", "_NARROW_COLUMNS"):
        monkeypatch.setattr(f"gputrees.data.sparse.{limit}", 0)
