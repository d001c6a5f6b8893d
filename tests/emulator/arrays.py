"""Device arrays as strict as CuPy's, so that mixing host and device data fails here too."""

import ctypes
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tests.emulator.card import CARD, POISON, Allocation, Device
from tests.emulator.errors import KernelError
from tests.emulator.habits import compute, flushed, scatter, workspace_bytes

_DLPACK_CPU, _DLPACK_CUDA = (1, 0), 2
_MOST_CUB_BINS = 2**20  # CUB keeps every bin in every block, and indexes them in 32 bits

# NumPy's functions that CuPy 14 lacks.
NOT_IN_CUPY = frozenset(
    """asmatrix block bmat busday_count busday_offset datetime_as_string einsum_path errstate
    frompyfunc fromregex geomspace histogram_bin_edges insert is_busday isnat matvec memmap
    nanpercentile nanquantile ndenumerate nditer polyder polydiv polyint seterr spacing unstack
    vecdot vecmat""".split()  # noqa: SIM905
)
# The size of what these return depends on the data, so the host waits for them.
_WAITS = {"argwhere": 1, "bincount": 2, "flatnonzero": 1, "nonzero": 1, "unique": 1}
# These launch nothing where they can return a view.
_ALIASING = frozenset(
    """asarray ascontiguousarray astype broadcast_to ravel reshape squeeze swapaxes transpose
    view""".split()  # noqa: SIM905
)
# These do not touch the data, and so work from any device or stream.
_VIEWING = frozenset(("broadcast_to", "squeeze", "swapaxes", "transpose", "view"))
_UFUNC_METHODS = {
    "reduce": ("add", "multiply", "maximum", "minimum"),
    "accumulate": ("add", "multiply"),
    "reduceat": ("add",),
    "at": ("add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"),
}
_ATTRIBUTES = ("T", "dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides")
_METHODS = """
    all any argmax argmin argsort astype clip cumprod cumsum diagonal dot fill flatten max
    mean min nonzero prod ravel repeat reshape round searchsorted sort squeeze std sum swapaxes
    take transpose var view
""".split()  # noqa: SIM905
_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul"
_OTHER_OPERATORS = "lt le eq ne gt ge neg pos abs invert"


class DeviceArray:
    """Stands in for `cupy.ndarray`."""

    __array_priority__ = 100
    __hash__ = None

    def __init__(self, memory: np.ndarray) -> None:
        if memory.dtype.kind not in "biufc" or not memory.dtype.isnative:
            raise ValueError(f"Unsupported dtype {memory.dtype}")
        self._allocation = CARD.track(memory)
        self._memory = memory

    @property
    def device(self) -> Device:
        return Device(self._allocation.device)

    @property
    def data(self) -> "MemoryPointer":
        self._allocation.require_usable()
        return MemoryPointer(self._memory.ctypes.data, self._allocation)

    def copy(self, order: str = "C") -> "DeviceArray":
        """On the current device, wherever the original is."""
        self._allocation.require_ready()
        if self._allocation.device != CARD.device and order == "K" and not self.flags.forc:
            raise NotImplementedError("CuPy cannot copy non-contiguous array between devices.")
        CARD.count_call("copy", self)
        return DeviceArray(self._memory.copy(order))

    def get(self) -> np.ndarray:
        self._allocation.require_ready()
        CARD.stream.synchronize()
        CARD.bytes_out += self._memory.nbytes
        return self._memory.copy(order="A")

    def item(self) -> Any:
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())

    def __len__(self) -> int:
        return len(self._memory)

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"DeviceArray({self._memory!r})"

    def __reduce__(self) -> Any:
        return DeviceArray, (self.get(),)

    def __getitem__(self, index: Any) -> "DeviceArray":
        result = self._memory[_index(index)]
        if isinstance(result, np.ndarray) and not _is_view(result, self):
            self._allocation.require_usable()
            CARD.count_call("take", self, index)
        return wrap(result)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value, list | tuple):
            raise TypeError("A device array cannot be filled from a host sequence.")
        CARD.count_call("put", self, index)
        given = unwrap(value)
        is_converted = getattr(given, "dtype", self.dtype) != self.dtype
        unwrap(self)[_index(index)] = flushed(given) if is_converted else given

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # NumPy turns the scalar of `scalar < array` into an array with no dimensions.
        inputs = tuple(x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs)
        return call_ufunc(ufunc, method, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ in NOT_IN_CUPY or not all(t is DeviceArray for t in types):
            return NotImplemented
        if function is np.asarray:  # with `like=`, which moves a host array to the device
            return sys.modules["tests.emulator.cupy"].CUPY.asarray(*args, **kwargs)
        return call(function, *args, **kwargs)

    def __dlpack_device__(self) -> tuple[int, int]:
        CARD.start()  # CuPy asks CUDA whether the memory is managed
        return _DLPACK_CUDA, self._allocation.device

    def __dlpack__(self, *, dl_device: Any = None, copy: Any = None, **kwargs: Any) -> Any:
        if dl_device != _DLPACK_CPU or copy is False:
            raise BufferError("Device memory can reach the host only as a copy.")
        return self.get().__dlpack__(max_version=kwargs.get("max_version"))


class MemoryPointer:
    """Stands in for `cupy.cuda.MemoryPointer`."""

    def __init__(self, ptr: int, allocation: Allocation) -> None:
        self.ptr, self.mem, self._allocation = ptr, allocation.mem, allocation

    def __add__(self, offset: int) -> "MemoryPointer":
        return MemoryPointer(self.ptr + offset, self._allocation)

    def copy_from_host_async(self, mem: int, size: int) -> None:
        pinned = _pinned_bytes(mem, size)
        sent = pinned.tobytes()
        CARD.bytes_in += size
        ctypes.memmove(self.ptr, sent, size)

        def finish() -> None:
            if pinned.tobytes() != sent:
                raise KernelError("Pinned memory was reused while it was being copied.")

        self._allocation.stream, self._allocation.time = CARD.stream, CARD.stream.enqueue(finish)

    def copy_to_host_async(self, mem: int, size: int) -> None:
        pinned = _pinned_bytes(mem, size)
        sent = np.frombuffer(ctypes.string_at(self.ptr, size), np.uint8)
        pinned[:] = POISON
        CARD.bytes_out += size
        CARD.stream.enqueue(lambda: np.copyto(pinned, sent))


def _pinned_bytes(address: int, size: int) -> np.ndarray:
    buffer = CARD.pinned.get(address)
    if buffer is None or len(buffer) < size:
        raise KernelError("An asynchronous copy needs pinned memory.")
    return buffer[:size]


def wrap(result: Any) -> Any:
    """NumPy's result as CuPy gives it: even a scalar stays on the device."""
    if isinstance(result, np.ndarray | np.generic):
        return DeviceArray(np.asarray(result))
    if isinstance(result, list | tuple):
        return (list if isinstance(result, list) else tuple)(map(wrap, result))
    return result


def unwrap(value: Any) -> Any:
    """An operand for NumPy. Host arrays are refused."""
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap, value))
    if not isinstance(value, DeviceArray):
        return value
    value._allocation.require_usable()
    return value._memory


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A NumPy function or method, on device arrays."""
    name = function.__name__
    if name in ("sort", "argsort") and kwargs.get("kind") not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    if name == "repeat" and isinstance([*args, kwargs.get("repeats")][1], DeviceArray):
        CARD.stream.synchronize()
    for _ in range(_WAITS.get(name, 0)):
        CARD.stream.synchronize()
    if "initial" in kwargs or "where" in kwargs:
        raise TypeError(f"CuPy's {name} takes neither `initial` nor `where`.")
    if name in _VIEWING and isinstance(args[0], DeviceArray):
        return wrap(function(args[0]._memory, *args[1:], **kwargs))
    operands = unwrap(args)
    with np.errstate(all="ignore"):  # a GPU gives no warnings
        result = compute(function, operands, {key: unwrap(value) for key, value in kwargs.items()})
    if name == "bincount" and result.dtype.kind == "i" and len(result) > _MOST_CUB_BINS:
        raise KernelError("Without weights, CuPy's bincount is unsafe with so many bins.")
    if name == "count_nonzero":
        result = np.asarray(result)
    may_alias = name in _ALIASING and isinstance(result, np.ndarray)
    if not (may_alias and _is_view(result, args[0])):
        CARD.count_call(name, *operands, result)
    for argument in args:  # what is changed in place comes back as the same object
        if isinstance(argument, DeviceArray) and result is argument._memory:
            return argument
    wrapped = wrap(result)
    if operands and (n_bytes := workspace_bytes(name, operands[0])):
        CARD.borrow(n_bytes)
    return wrapped


def call_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """One of a ufunc's methods, if CuPy has it."""
    name = ufunc.__name__
    if name in NOT_IN_CUPY or name not in _UFUNC_METHODS.get(method, (name,)):
        raise NotImplementedError(f"`cupy.{name}.{method}` is not supported")
    if method == "at":
        CARD.count_call(f"{name}.at", inputs[0])
        return scatter(ufunc, unwrap(inputs[0]), _index(inputs[1]), unwrap(inputs[2]))
    if method == "__call__" and any(isinstance(operand, list | tuple) for operand in inputs):
        raise TypeError("Unsupported type <class 'list'>")
    return call(getattr(ufunc, method), *inputs, **kwargs)


def _index(index: Any) -> Any:
    """CuPy copies host arrays in an index to the device, and waits to count a mask."""
    if isinstance(index, tuple):
        return tuple(map(_index, index))
    if isinstance(index, DeviceArray) and index.dtype == bool:
        CARD.stream.synchronize()
    if isinstance(index, np.ndarray | list):
        CARD.bytes_in += np.asarray(index).nbytes
    return index._memory if isinstance(index, DeviceArray) else index


def _is_view(result: np.ndarray, array: Any) -> bool:
    is_empty = not result.size
    return is_empty or (
        isinstance(array, DeviceArray) and np.may_share_memory(result, array._memory)
    )


def _forward(name: str, function: Callable[..., Any]) -> None:
    setattr(DeviceArray, name, lambda *args, **kwargs: call(function, *args, **kwargs))


def _forward_arithmetic(name: str) -> None:
    function = getattr(operator, f"__{name}__")
    _forward(f"__{name}__", function)
    _forward(f"__i{name}__", getattr(operator, f"__i{name}__"))
    _forward(f"__r{name}__", lambda right, left: function(left, right))


for _name in _ATTRIBUTES:
    setattr(DeviceArray, _name, property(lambda self, n=_name: wrap(getattr(self._memory, n))))
for _name in _METHODS:
    _forward(_name, getattr(np.ndarray, _name))
for _name in _ARITHMETIC.split():
    _forward_arithmetic(_name)
for _name in _OTHER_OPERATORS.split():
    _forward(f"__{_name}__", getattr(operator, _name))
