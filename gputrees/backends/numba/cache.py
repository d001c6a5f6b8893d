"""Keeping compiled kernels on disk."""

import functools
import hashlib
import re
from pathlib import Path

_ROOT = Path(__file__).parents[3]
_IMPORT = re.compile(r"^from (gputrees[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
#: The modules whose functions and constants may be compiled into a kernel.
_COMPILED = re.compile(
    r"gputrees\.(backends\.numba\.(?!cache|threads)|arithmetic|model|data\.bins)"
)


@functools.cache
def source_digest(module: str) -> str:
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
        names |= {parent} | {f"{parent}.{member}" for member in re.findall(r"\b[a-z_]+\b", members)}
    return {name for name in names if _COMPILED.match(name) and _source(name)}


@functools.cache
def _source(module: str) -> str:
    """Empty for a package, or for a name that is not a module's."""
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""
