"""Arrays that may live on the host or on a device, and moves between the two."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

#: A NumPy array, or a backend's device array with the same methods.
Array: TypeAlias = Any
#: Moves an array into a backend's memory.
Place: TypeAlias = Callable[[Array], Array]

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_DLPACK_CUDA_DEVICES = (_DLPACK_CUDA, _DLPACK_MANAGED)
_FLOAT32_EXPONENT, _FLOAT32_FRACTION = 0x7F800000, 0x007FFFFF
_LEAST_FLOAT32 = 2.0**-149
_WIDENED_AT_ONCE = 2**22  # values; it bounds the temporary arrays


def on_device(data: object) -> bool:
    """Whether `data` is an array in GPU memory, from any library that speaks DLPack."""
    if isinstance(data, np.ndarray):  # a view of managed memory would claim to be on the device
        return False
    is_matrix_like = hasattr(data, "__dlpack_device__") and hasattr(data, "ndim")
    return is_matrix_like and data.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES  # type: ignore[attr-defined]


def gpu_number(data: Any) -> int | None:
    """Which GPU holds `data`; None for the host, and for managed memory, which all GPUs share."""
    data = data.data if is_device_sparse(data) else data
    if not on_device(data):
        return None
    kind, number = data.__dlpack_device__()
    return int(number) if kind == _DLPACK_CUDA else None


@functools.singledispatch
def working_on(array: Array) -> AbstractContextManager[object]:
    """Inside, array functions run where a backend's array is, whichever GPU was current."""
    return nullcontext() if isinstance(array, np.ndarray) else array.device


def as_float64(array: Array, *, copy: bool = False) -> Array:
    """A backend's array as float64, exactly; the same array if it already is, unless `copy`.

    A GPU reads float32 subnormals as zero, so there those are widened from their bits.
    """
    wide = array.astype(np.float64, copy=copy)
    if array.dtype == np.float32 and array.ndim and array.size and on_device(array):
        for rows in spans(len(array), _WIDENED_AT_ONCE * len(array) // array.size):
            bits = array[rows].view(np.int32)
            subnormal = np.copysign((bits & _FLOAT32_FRACTION) * _LEAST_FLOAT32, bits)
            wide[rows] = np.where(bits & _FLOAT32_EXPONENT == 0, subnormal, wide[rows])
    return wide


def is_device_sparse(data: object) -> bool:
    """Whether `data` is one of CuPy's sparse matrices or arrays, judged without importing that."""
    issparse = getattr(sys.modules.get("cupyx.scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(data)


def detached(array: Array) -> Array:
    """An array that DLPack will export: PyTorch refuses a tensor that records gradients."""
    return array.detach() if getattr(array, "requires_grad", False) else array


@functools.singledispatch
def to_host(data: Any) -> Any:
    """Copy a device array to the host; return anything else as it is.

    A backend may register a faster way for its own arrays.
    """
    if not on_device(data):
        return data.get() if is_device_sparse(data) else data
    if _is_tensor(data):  # DLPack reaches the host only from PyTorch 2.9 on
        return detached(data).cpu().numpy()
    return np.from_dlpack(data, device="cpu", copy=True)


to_host.register(np.ndarray, lambda array: array)  # asked several times for each predicted row


def beside(array: np.ndarray, other: Array) -> Array:
    """A small host array, in the same memory as `other`."""
    return np.asarray(array, like=other) if on_device(other) else array


def in_kind(result: Array, question: Any) -> Any:
    """A device result in the library that `question` came from, or on the host if that did.

    It stays CuPy's if that library is neither PyTorch nor one with an array API namespace.
    """
    if isinstance(result, list):  # of an array for each output
        return [in_kind(part, question) for part in result]
    if (
        is_device_sparse(question)
        and isinstance(result, np.ndarray)
        and result.dtype.kind in "biuf"
    ):
        return sys.modules["cupy"].asarray(result)
    if not (on_device(question) and on_device(result)):
        return to_host(result)
    if _is_tensor(question):
        return sys.modules["torch"].from_dlpack(result)
    if isinstance(question, type(result)) or not hasattr(question, "__array_namespace__"):
        return result
    return question.__array_namespace__().from_dlpack(result.copy())  # JAX takes no strided view


def _is_tensor(data: object) -> bool:
    """Whether it is PyTorch's, judged without importing that."""
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def spans(total: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` (and at least one) that cover `range(total)`."""
    size = max(size, 1)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def runs_within(sizes: np.ndarray, most: int) -> Iterator[slice]:
    """Consecutive runs of items whose sizes add up to at most `most`. A lone one may overstep."""
    ends, start = np.cumsum(sizes), 0
    while start < len(sizes):
        stop = int(np.searchsorted(ends, ends[start] - sizes[start] + most, "right"))
        yield slice(start, max(stop, start + 1))
        start = max(stop, start + 1)
