"""The checks that show a file, and the records that are read from it, to be sound."""

from typing import Any

import numpy as np

#: The dtype kinds that are nothing but their bytes: numbers, fixed-width text, dates, durations.
PLAIN_KINDS = "biufSUMm"


def expect(condition: Any, fault: str) -> None:
    """Raise a ValueError that describes the `fault`, unless `condition` holds."""
    if not condition:
        raise ValueError(fault)


def check_array(array: Any, name: str, kinds: str, shape: tuple[int | None, ...]) -> np.ndarray:
    """`array`, if it has one of these dtype kinds and this shape. None allows any length."""
    expect(isinstance(array, np.ndarray) and array.dtype.kind in kinds, f"{name} has a wrong type")
    fits = array.ndim == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    )
    expect(fits, f"{name} has the wrong shape, {array.shape}")
    return array


def check_range(array: np.ndarray, name: str, least: float, most: float) -> np.ndarray:
    """`array`, if all its values lie in a closed range. NaN lies in none."""
    is_inside = not array.size or (least <= array.min() and array.max() <= most)
    expect(is_inside, f"{name} has a value that is out of range")
    return array


def check_integers(
    array: Any, name: str, shape: tuple[int | None, ...], most: int, least: int = 0
) -> np.ndarray:
    """`array`, if it holds integers from `least` to `most` in this shape."""
    return check_range(check_array(array, name, "iu", shape), name, least, most)


def check_finite(
    array: Any, name: str, shape: tuple[int | None, ...], least: float = -np.finfo(float).max
) -> np.ndarray:
    """`array`, if it holds finite floats of at least `least` in this shape."""
    return check_range(check_array(array, name, "f", shape), name, least, np.finfo(float).max)
