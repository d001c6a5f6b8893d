"""The CUDA sources, as NVRTC gets them. Each `kernels/<folder>/<name>.cu` is one module."""

import functools
import re
from pathlib import Path

# Fused multiply-adds would round differently from the other backends.
OPTIONS = ("--std=c++17", "--fmad=false")

_PACKAGE = Path(__file__).parents[2]
_INCLUDE = re.compile(r'^#include "([^"]+)".*$', re.MULTILINE)


def kernels_folder() -> Path:
    """`kernels/` inside the package, where a wheel installs it, or else beside it."""
    places = (_PACKAGE / "kernels", _PACKAGE.parent / "kernels")
    for folder in places:
        if (folder / "common" / "common.cuh").is_file():
            return folder
    raise FileNotFoundError(f"The CUDA sources are in neither {places[0]} nor {places[1]}.")


@functools.cache
def source_of(module: str) -> str:
    """A module with its includes pasted in: CuPy's cache would not notice a change to one."""
    folder, pasted = kernels_folder(), set()

    def paste(name: str) -> str:
        if name in pasted:
            return ""
        pasted.add(name)
        text = (folder / name).read_text(encoding="utf-8").replace("#pragma once\n", "")
        return _INCLUDE.sub(lambda include: paste(include[1]), text)

    # CuPy writes the source out in the locale's encoding; only comments are not ASCII.
    (path,) = folder.glob(f"*/{module}.cu")
    return paste(f"{path.parent.name}/{path.name}").encode("ascii", "replace").decode()
