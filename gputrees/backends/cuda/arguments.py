"""Python values as kernel arguments.

| Python                      | CUDA C++                         |
| --------------------------- | -------------------------------- |
| integer or bool             | `int`, or an `OverflowError`     |
| `Int64(integer)`            | `i64`                            |
| float                       | `double`                         |
| C-contiguous device array   | pointer                          |
| `Strided(array)`, or `None` | pointer to the first item, null  |
| `Struct(**fields)`          | a struct with the same fields    |
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.arrays import Array


class Int64(NamedTuple):
    """An integer that may pass 2³¹."""

    value: int


class Strided(NamedTuple):
    """A device array of any layout, for a kernel that is also given its strides."""

    array: Array


class Struct:
    """A struct passed by value, with its fields in their C++ order. It keeps their arrays alive."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields
        values = [_by_value(value) for value in fields.values()]
        layout = [(name, value.dtype) for name, value in zip(fields, values, strict=True)]
        self.record = np.zeros((), np.dtype(layout, align=True))
        for name, value in zip(fields, values, strict=True):
            self.record[name] = value

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]


def to_argument(value: Any) -> object:
    """What CuPy takes for a value: it passes an array's address, and a one-item record whole."""
    if isinstance(value, Struct):
        # As plain bytes, or CuPy would have NumPy describe every field again at each launch.
        return value.record.reshape(1).view(f"V{value.record.itemsize}")
    by_value = _by_value(value)
    return value if hasattr(value, "__dlpack_device__") else by_value


def _by_value(value: Any) -> Any:
    if isinstance(value, Struct):
        return value.record
    if isinstance(value, int | np.integer | np.bool_):
        return np.int32(int(value))
    if isinstance(value, float):
        return np.float64(value)
    if isinstance(value, Int64):
        return np.int64(value.value)
    if value is None:
        return np.uint64(0)
    if isinstance(value, Strided):
        return np.uint64(value.array.data.ptr)
    if isinstance(value, np.ndarray) or not value.flags.c_contiguous:
        raise TypeError("A kernel takes only device arrays in C order.")
    return np.uint64(value.data.ptr)
