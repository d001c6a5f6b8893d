"""Keeping compiled kernels on disk. A cache that fails costs a compilation and one warning."""

import functools
import hashlib
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, NullCache

_ROOT = Path(__file__).parents[3]
_IMPORT = re.compile(r"^from (gputrees[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CONSTANT = re.compile(r"\b[A-Z][A-Z_\d]+\b")
#: The modules whose functions or records may be compiled into a kernel. Any constant may be.
_COMPILED = re.compile(
    r"gputrees\.(backends\.(numba\.(?!cache|threads)|protocol|session)"
    r"|arithmetic|model|data\.(bins|examples))"
)


_failures: list[Exception] = []


def cache_for(function: Callable[..., Any]) -> Any:
    """What `njit(cache=True)` gives a function, but it never raises, and it sees every edit."""
    # Numba sees edits only to the function's own file. The name puts the rest in its key.
    function.__qualname__ += f"_{_source_digest(function.__module__)}"
    try:
        return _TolerantCache(function)
    except (RuntimeError, OSError) as error:  # no folder can be written to
        return _NoCache(error)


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


@functools.cache
def _source_digest(module: str) -> str:
    """A hash of a module's source, and that of the compiled modules it imports, however far."""
    found, waiting = set(), {module}
    while waiting:
        found |= waiting
        waiting = {name for importer in waiting for name in _imports(importer)} - found
    return hashlib.sha256("".join(map(_source, sorted(found))).encode()).hexdigest()[:12]


@functools.cache
def _imports(module: str) -> set[str]:
    names = set()
    for parent, members in _IMPORT.findall(_source(module)):
        modules = [parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))]
        names |= set(filter(_COMPILED.match, modules))
        if _CONSTANT.search(members):
            names.add(parent)
    return set(filter(_source, names))


@functools.cache
def _source(module: str) -> str:
    """Empty for a package, or for a name that is not a module's."""
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""
