"""Arrays that may live on the host or on a device, and moves between the two."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace

#: A NumPy array, or a backend's device array with the same methods.
Array: TypeAlias = Any

_DLPACK_CUDA_DEVICES = (2, 13)  # device memory and managed memory


def on_device(data: object) -> bool:
    """Whether `data` is an array in GPU memory, from any library that speaks DLPack."""
    is_matrix_like = hasattr(data, "__dlpack_device__") and hasattr(data, "ndim")
    return is_matrix_like and data.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES  # type: ignore[attr-defined]


def to_host(data: Any) -> Any:
    """Copy a device array to the host; return anything else as it is."""
    return np.from_dlpack(data, device="cpu") if on_device(data) else data


def in_kind(result: Array, question: object) -> Any:
    """A device result in the library that `question` came from, or on the host if that did."""
    if on_device(question) and on_device(result):
        return array_namespace(question).from_dlpack(result)
    return to_host(result)


def spans(total: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` (and at least one) that cover `range(total)`."""
    size = max(size, 1)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))
