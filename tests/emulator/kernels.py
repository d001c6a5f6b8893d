"""Stand-ins for CuPy's `RawModule` and `RawKernel`, which check each launch before running it."""

import ctypes
import json
from functools import partial
from typing import Any

import numpy as np

from tests.emulator.arrays import DeviceArray
from tests.emulator.build import build
from tests.emulator.card import CARD
from tests.emulator.errors import KernelError

_WARP_SIZE, _MAX_THREADS = 32, 1024
_DEFAULT_SHARED_BYTES = 48 * 2**10
_POINTERS = ("*", "&")  # to numbers, and to structs


class RawModule:
    """CUDA source, compiled by g++."""

    def __init__(self, *, code: str, options: tuple[str, ...] = ()) -> None:
        self._code = code
        self._defines = tuple(option for option in options if option.startswith("-D"))

    def compile(self) -> None:
        build(self._code, self._defines)

    def get_function(self, name: str) -> "RawKernel":
        return RawKernel(build(self._code, self._defines), name)


class RawKernel:
    """One kernel of a module."""

    shared_size_bytes = 0

    def __init__(self, library: ctypes.PyDLL, name: str) -> None:
        self.name = name
        self.max_dynamic_shared_size_bytes = _DEFAULT_SHARED_BYTES
        describe, self._launch = library[f"describe_{name}"], library[f"launch_{name}"]
        describe.restype = self._launch.restype = ctypes.c_char_p
        self._launch.argtypes = (*[ctypes.c_uint] * 3, ctypes.c_uint64, ctypes.c_void_p)
        self._conflicts = library["take_bank_conflicts"]
        self._conflicts.restype = ctypes.c_uint64
        self._parameters = json.loads(describe())[:-1]
        self._checked: set[tuple[int, np.dtype]] = set()

    def __call__(
        self, grid: tuple[int], block: tuple[int], args: tuple[Any, ...], *, shared_mem: int = 0
    ) -> None:
        if CARD.stream.captured is not None:
            CARD.stream.captured.append(partial(self, grid, block, args, shared_mem=shared_mem))
            return
        (blocks,), (threads,) = grid, block
        self._require(0 < blocks <= CARD.attributes["MaxGridDimX"], f"a grid of {blocks}")
        self._require(0 < threads <= _MAX_THREADS and threads % _WARP_SIZE == 0, "a bad block")
        self._require(shared_mem <= self.max_dynamic_shared_size_bytes, "too much shared memory")
        self._require(len(args) == len(self._parameters), f"{len(args)} arguments")
        values = [self._bytes_of(index, argument) for index, argument in enumerate(args)]
        addresses = (ctypes.c_char_p * len(values))(*values)

        CARD.launches[self.name] += 1
        failure = self._launch(blocks, threads, shared_mem, CARD.stream.enqueue(), addresses)
        CARD.bank_conflicts += self._conflicts()
        self._require(not failure, failure and failure.decode())

    def _bytes_of(self, index: int, argument: Any) -> bytes:
        parameter = self._parameters[index]
        if isinstance(argument, DeviceArray):
            kind, item_bytes = parameter[:2]
            row_bytes = argument.itemsize * (argument.shape[-1] if kind == "&" else 1)
            fits = kind in _POINTERS and item_bytes in (0, row_bytes)
            self._require(fits, f"an array of {argument.dtype} for parameter {index}, {parameter}")
            return np.uint64(argument.data.ptr).tobytes()

        is_value = isinstance(argument, np.ndarray | np.generic) and argument.size == 1
        self._require(is_value, f"{type(argument)} for parameter {index}")
        self._require(not argument.dtype.names, "a struct with fields makes CuPy's launch slow")
        dtype = argument.base.dtype if argument.dtype.kind == "V" else argument.dtype
        if (index, dtype) not in self._checked:
            self._require(_matches(dtype, parameter), f"{dtype} for parameter {index}, {parameter}")
            self._checked.add((index, dtype))
        return argument.tobytes()

    def _require(self, condition: bool, fault: str) -> None:
        if not condition:
            raise KernelError(f"{self.name}: {fault}")


def _matches(dtype: np.dtype, description: list[Any]) -> bool:
    """Whether a value is laid out as `signatures.h` describes a parameter, field by field."""
    kind, n_bytes = description[:2]
    if kind in _POINTERS:
        return dtype == np.uint64
    if kind != "{":
        return (dtype.kind, dtype.itemsize) == (kind, n_bytes)
    fields = description[2][:-1]
    if dtype.itemsize != n_bytes or dtype.names != tuple(name for name, _, _ in fields):
        return False
    return all(
        dtype.fields[name][1] == offset and _matches(dtype[name], field)
        for name, offset, field in fields
    )
