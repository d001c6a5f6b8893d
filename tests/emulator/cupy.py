"""`CUPY` stands in for the `cupy` module: its array functions, and the backend's calls."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tests.emulator.arrays import NOT_IN_CUPY, DeviceArray, call, call_ufunc, wrap
from tests.emulator.card import CARD, N_DEVICES, POISON, Device, Stream
from tests.emulator.errors import CUDARuntimeError, OutOfMemoryError
from tests.emulator.kernels import RawModule
from tests.emulator.memory import Allocator, Pool, PooledMemory

_SECONDS_PER_OPERATION = 1e-6


class Event:
    """As `cupy.cuda.Event`."""

    def __init__(self, *, disable_timing: bool = False) -> None:
        self.is_timed = not disable_timing

    def record(self) -> None:
        self.stream, self.time = CARD.stream, CARD.stream.enqueue()

    def synchronize(self) -> None:
        self.stream.synchronize(self.time)


class Ufunc:
    """As `cupy.ufunc`."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc = ufunc

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        return call_ufunc(self._ufunc, "__call__", *inputs, **kwargs)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(call_ufunc, self._ufunc, method)


def _milliseconds_between(start: Event, end: Event) -> float:
    if not (start.is_timed and end.is_timed):
        raise CUDARuntimeError(400)
    return (end.time - start.time) * _SECONDS_PER_OPERATION * 1000


def _alloc_pinned_memory(size: int) -> np.ndarray:
    buffer = np.full(size, POISON, np.uint8)
    CARD.pinned[buffer.ctypes.data] = buffer
    return buffer


@contextmanager
def _using_allocator(allocator: Allocator | None = None) -> Iterator[None]:
    before = getattr(CARD.chosen, "allocator", None)
    CARD.chosen.allocator = allocator or CARD.heap.malloc
    try:
        yield
    finally:
        CARD.chosen.allocator = before


def _count_devices() -> int:
    CARD.start()
    return N_DEVICES


def _allocate(shape: Any, dtype: Any, *, poisoned: bool) -> DeviceArray:
    sizes = tuple(map(int, shape)) if isinstance(shape, tuple | list) else (int(shape),)
    return DeviceArray(CARD.allocate(sizes, np.dtype(dtype), poisoned=poisoned))


class Cupy(ModuleType):
    """The module. Functions that are not listed here are NumPy's, where CuPy has them too."""

    __version__ = "14.1.1"
    ndarray = DeviceArray
    RawModule = RawModule
    cuda = SimpleNamespace(
        Device=Device,
        Event=Event,
        Stream=Stream,
        alloc=lambda n_bytes: CARD.allocator(n_bytes),
        alloc_pinned_memory=_alloc_pinned_memory,
        get_allocator=lambda: CARD.allocator,
        get_current_stream=lambda: CARD.stream,
        get_elapsed_time=_milliseconds_between,
        using_allocator=_using_allocator,
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError, PooledMemory=PooledMemory),
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            getDevice=lambda: CARD.device,
            getDeviceCount=_count_devices,
        ),
    )

    def get_default_memory_pool(self) -> Pool:
        return CARD.pool

    def empty(self, shape: Any, dtype: Any = float) -> DeviceArray:
        return _allocate(shape, dtype, poisoned=True)

    def zeros(self, shape: Any, dtype: Any = float) -> DeviceArray:
        return _allocate(shape, dtype, poisoned=False)

    def empty_like(self, array: DeviceArray, dtype: Any = None) -> DeviceArray:
        return self.empty(array.shape, dtype or array.dtype)

    def asarray(self, array: Any, dtype: Any = None) -> DeviceArray:
        if isinstance(array, DeviceArray):
            is_here = array.device.id == CARD.device
            return call(np.asarray, array if is_here else array.copy("K"), dtype)
        host = np.asarray(array, dtype)
        if host.flags.f_contiguous and not host.flags.c_contiguous:
            return self.asarray(host.T).T
        memory = CARD.allocate(host.shape, host.dtype, poisoned=False)
        memory[...] = host
        CARD.bytes_in += host.nbytes
        return DeviceArray(memory)

    def array(self, array: Any, dtype: Any = None) -> DeviceArray:
        return self.asarray(array, dtype).copy()

    def asnumpy(self, array: Any) -> np.ndarray:
        return array.get() if isinstance(array, DeviceArray) else np.asarray(array)

    def from_dlpack(self, array: Any) -> DeviceArray:
        """Another library's array is emulated by any object that holds one of ours as `inner`."""
        if getattr(array, "requires_grad", False):
            raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
        shared = getattr(array, "inner", array)
        if not isinstance(shared, DeviceArray):
            raise TypeError("CPU arrays cannot be directly imported to CuPy.")
        return wrap(shared._memory.view())

    def __getattr__(self, name: str) -> Any:
        if name in NOT_IN_CUPY or name.startswith("_"):
            raise AttributeError(f"module 'cupy' has no attribute {name!r}")
        found = getattr(np, name)
        if isinstance(found, np.ufunc):
            return Ufunc(found)
        is_function = callable(found) and not isinstance(found, type)
        return functools.partial(call, found) if is_function else found


CUPY = Cupy("emulated_cupy")
