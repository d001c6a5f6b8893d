"""Numba's cache, changed so that a failure costs a compilation and one warning.

It builds on private parts of Numba. `cache.py` does without it if those have moved.
"""

import warnings
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, NullCache

_failures: list[Exception] = []


def install(dispatcher: Any) -> None:
    """What `cache=True` does for a compiled function, but its cache never raises."""
    if not isinstance(dispatcher._cache, NullCache):
        raise TypeError("The dispatcher's cache is not where it used to be.")
    try:
        dispatcher._cache = _TolerantCache(dispatcher.py_func)
    except (RuntimeError, OSError) as error:  # no folder can be written to
        dispatcher._cache = _NoCache(error)


class _TolerantCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compiled = super().load_overload(signature, context)
        except Exception as error:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()  # so that the next process finds a sound one
            return _warn_once(error)
        # Two processes that compile at once can give one file's name to different variants.
        return compiled if compiled and compiled.signature.args == signature else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:
            _warn_once(error)


class _NoCache(NullCache):
    def __init__(self, reason: Exception) -> None:
        self._reason = reason

    def load_overload(self, signature: Any, context: Any) -> None:
        _warn_once(self._reason)


def _warn_once(error: Exception) -> None:
    if not _failures:
        _failures.append(error)
        message = (
            f"gputrees cannot use Numba's cache ({error!r}), so it compiles its kernels afresh. "
            "If this happens again, set NUMBA_CACHE_DIR to a writable folder with free space."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
