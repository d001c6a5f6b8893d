"""Arrays that may live on the host or on a device, and moves between the two."""

import functools
import sys
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

#: A NumPy array, or a backend's device array with the same methods.
Array: TypeAlias = Any

_DLPACK_CUDA_DEVICES = (2, 13)  # device memory and managed memory


def on_device(data: object) -> bool:
    """Whether `data` is an array in GPU memory, from any library that speaks DLPack."""
    if isinstance(data, np.ndarray):  # a view of managed memory would claim to be on the device
        return False
    is_matrix_like = hasattr(data, "__dlpack_device__") and hasattr(data, "ndim")
    return is_matrix_like and data.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES  # type: ignore[attr-defined]


def detached(array: Array) -> Array:
    """An array that DLPack will export: PyTorch refuses a tensor that records gradients."""
    return array.detach() if getattr(array, "requires_grad", False) else array


@functools.singledispatch
def to_host(data: Any) -> Any:
    """Copy a device array to the host; return anything else as it is.

    A backend may register a faster way for its own arrays.
    """
    if not on_device(data):
        return data
    if _is_tensor(data):  # DLPack reaches the host only from PyTorch 2.9 on
        return detached(data).cpu().numpy()
    return np.from_dlpack(data, device="cpu", copy=True)


def in_kind(result: Array, question: Any) -> Any:
    """A device result in the library that `question` came from, or on the host if that did.

    It stays CuPy's if that library is neither PyTorch nor one with an array API namespace.
    """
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
