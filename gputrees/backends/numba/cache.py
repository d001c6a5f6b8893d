"""Keeping compiled kernels on disk, until the source that they were compiled from changes."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit

_PACKAGE = Path(__file__).parents[2]
#: The files whose functions, records or constants may be compiled into a kernel.
_SOURCES = (
    "arithmetic/*.py",
    "backends/*.py",
    "backends/numba/**/*.py",
    "data/bins.py",
    "data/examples.py",
    "data/queries.py",
    "data/sparse.py",
    "data/targets.py",
    "model/*.py",
    "objectives/*.py",
)


def cached_njit(function: Callable[..., Any], **options: Any) -> Any:
    """`njit(cache=True)`, but it sees edits to any of `_SOURCES`, and works without a cache."""
    # Numba sees edits only to the function's own file. The name puts the rest in its key.
    function.__qualname__ += f"_{_source_digest()}"
    dispatcher = njit(**options)(function)
    try:
        from gputrees.backends.numba import tolerant_cache

        tolerant_cache.install(dispatcher)
    except (ImportError, AttributeError, TypeError):  # a newer Numba has moved its private parts
        with suppress(RuntimeError, OSError):  # no folder can be written to
            return njit(cache=True, **options)(function)
    return dispatcher


@functools.cache
def _source_digest() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in _source_files())).hexdigest()[:12]


def _source_files() -> list[Path]:
    return sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern))
