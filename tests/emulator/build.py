"""Compiling CUDA source into a library of emulated kernels, cached on disk by its hash."""

import ctypes
import fcntl
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

_HEADERS = Path(__file__).parent
_CACHE = _HEADERS.parents[1] / "build" / "emulator"
_COMPILER = os.environ.get("CXX", "g++")
_FLAGS = (
    *("-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", "-w"),
    "-ffp-contract=off",  # as --fmad=false
    "-fno-strict-aliasing",
    "-fno-gnu-unique",  # one process loads many builds
    "-fno-extern-tls-init",
    "-fcf-protection=none" if os.uname().machine == "x86_64" else "-fno-omit-frame-pointer",
    "-U_FORTIFY_SOURCE",  # which would refuse a jump from one stack to another
    "-fsanitize=alignment,signed-integer-overflow,shift-exponent,integer-divide-by-zero",
    "-fno-sanitize-recover=all",
)
#: With this among a module's options, a race in shared memory fails the launch. See `races.h`.
FIND_RACES = "-DFIND_RACES"
_RACE_FLAGS = (
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",  # these two leave only the calls that it defines
    "-fno-threadsafe-statics",
)

_KERNEL = re.compile(
    r"^KERNEL void\s+(?:[A-Z_]+\s+|__launch_bounds__\(.*?\)\s+)?(\w+)\((.*?)\)", re.M | re.S
)
_STRUCT = re.compile(r"^struct (\w+) \{\n(.*?)^\};", re.M | re.S)
_FIELD = re.compile(r"^  ((?:const )?\w[\w ]*\*?) (\w+);", re.M)


class CompileError(RuntimeError):
    """g++ refused the source."""


def kernel_names(source: str) -> list[str]:
    """The kernels that a module defines."""
    return [name for name, _ in _KERNEL.findall(source)]


@functools.cache
def build(source: str, defines: tuple[str, ...]) -> ctypes.PyDLL:
    """The library, whose calls hold the interpreter lock: it runs one launch at a time."""
    text = f'#include "builtins.h"\n#include "signatures.h"\n#line 1\n{source}\n{_exports(source)}'
    headers = [path.read_text() for path in sorted(_HEADERS.glob("*.h"))]
    flags = (*_FLAGS, *defines, *(_RACE_FLAGS if FIND_RACES in defines else ()))
    digest = hashlib.sha256(repr((text, headers, _COMPILER, flags)).encode()).hexdigest()
    library = _CACHE / f"{digest[:24]}.so"
    _CACHE.mkdir(parents=True, exist_ok=True)
    with open(library.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # parallel test processes build each library once
        if not library.exists():
            _compile(text, flags, library)
    return ctypes.PyDLL(str(library))


def _compile(text: str, flags: tuple[str, ...], library: Path) -> None:
    # Linked apart, so that the sanitizer's own library is left out: `threads.h` reports for it.
    compiled, linked = library.with_suffix(".o"), library.with_suffix(".partial")
    for command in (
        [_COMPILER, *flags, f"-I{_HEADERS}", "-xc++", "-c", "-", "-o", compiled],
        [_COMPILER, "-shared", compiled, "-o", linked],
    ):
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        if result.returncode:
            raise CompileError(result.stderr)
    compiled.unlink()
    linked.rename(library)


def _exports(source: str) -> str:
    """C++ that exports each kernel, and describes the structs that kernels take by value."""
    fields = {name: _FIELD.findall(body) for name, body in _STRUCT.findall(source)}
    lines: dict[str, str] = {}

    def describe(name: str) -> None:
        if name in fields and name not in lines:
            for field_type, _ in fields[name]:
                describe(field_type)
            listed = " ".join(f"FIELD({field})" for _, field in fields[name])
            lines[name] = f"BEGIN_STRUCT({name}) {listed} END_STRUCT"

    for _, parameters in _KERNEL.findall(source):
        for parameter in filter(None, parameters.split(",")):
            describe(parameter.split()[0])
    return "\n".join([*lines.values(), *(f"EXPORT_KERNEL({k})" for k in kernel_names(source))])
