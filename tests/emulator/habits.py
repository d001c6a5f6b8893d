"""Where CuPy's array functions differ from NumPy's: float32 subnormals, atomics and workspace."""

from collections.abc import Callable
from typing import Any

import numpy as np

_LEAST_NORMAL = np.finfo(np.float32).smallest_normal
# These move float32 values without computing on them, as long as their type stays the same.
_MOVING = frozenset(
    """argsort asarray ascontiguousarray astype broadcast_to column_stack concatenate copy flatten
    hstack ravel repeat reshape sort squeeze stack swapaxes take tile transpose view vstack
    where""".split()  # noqa: SIM905
)
_NEVER_CONVERTING = frozenset(("argsort", "sort", "view"))
_INDEX_BYTES = 8
_MOST_MERGED = 2**22  # CuPy sorts the rows of a matrix about so many values at a time
_SCAN_BLOCK = 256


def flushed(value: Any) -> Any:
    """Operands as a kernel compiled with -ftz=true sees them; the same object if no different."""
    if isinstance(value, list | tuple):
        return type(value)(map(flushed, value))
    if getattr(value, "dtype", None) != np.float32 or isinstance(value, type):
        return value
    is_subnormal = (np.abs(value) < _LEAST_NORMAL) & (value != 0)
    return np.where(is_subnormal, np.copysign(0, value), value) if is_subnormal.any() else value


def compute(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NumPy's function, with float32 subnormals flushed to zero wherever CuPy's would do that."""
    name = function.__name__
    if name in _MOVING:
        result = function(*args, **kwargs)
        is_same_type = getattr(result, "dtype", None) == getattr(args[0], "dtype", np.float32)
        if name in _NEVER_CONVERTING or is_same_type or _selects_float32(name, result):
            return result
        if all(new is old for new, old in zip(flushed(args), args, strict=True)):
            return flushed(result)
    seen = flushed(args)
    result = function(*seen, **kwargs)
    if args and result is seen[0] and result is not args[0]:  # it worked in place
        args[0][...] = result
        return args[0]
    return flushed(result) if isinstance(result, np.ndarray | np.generic) else result


def _selects_float32(name: str, result: Any) -> bool:
    return name == "where" and getattr(result, "dtype", None) == np.float32


def scatter(ufunc: np.ufunc, array: np.ndarray, index: Any, values: Any) -> None:
    """`ufunc.at`. CuPy's atomic maximum and minimum of float64 go through float32."""
    ufunc.at(array, index, values)
    if array.dtype == np.float64 and ufunc in (np.maximum, np.minimum):
        with np.errstate(over="ignore", under="ignore"):
            array[index] = flushed(array[index].astype(np.float32))


def workspace_bytes(name: str, array: Any) -> int:
    """What a function takes beside its operand and its result, while it runs."""
    if not isinstance(array, np.ndarray) or not array.size:
        return 0
    size, item_bytes = array.size, array.itemsize
    if name == "cumsum":  # each block's total
        return size // _SCAN_BLOCK * _INDEX_BYTES
    if name in ("sort", "unique") and array.ndim == 1:  # a radix sort's second buffer
        return size * item_bytes
    if name == "sort":  # each value's row number, and a merge's second buffer for both
        return min(size, max(_MOST_MERGED, array.shape[-1])) * (2 * _INDEX_BYTES + item_bytes)
    if name == "argsort":  # a copy and its row numbers, and second buffers for all
        return size * (2 * item_bytes + _INDEX_BYTES + 2 * _INDEX_BYTES * (array.ndim > 1))
    return 0
