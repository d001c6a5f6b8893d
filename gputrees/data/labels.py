"""Checking a user's target and weights, and numbering classes.

Numbers are moved to a backend's memory by its `place` first, so that the work is done there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.multiclass import check_classification_targets

from gputrees.arrays import Array, Place, as_float64, beside, on_device, to_host
from gputrees.data.extras import EXTRA_READERS
from gputrees.data.frames import as_frame, is_missing

_COUNTABLE_RANGE = 2**16  # integer labels this close together are counted rather than sorted

#: Arguments of `fit` that have a value for each row, by name.
Extras = Mapping[str, Any]


class SparseTargetError(TypeError, ValueError):
    """scikit-learn's trees raise the first for a sparse target, and its forests the second."""


@dataclass(frozen=True)
class Target:
    """A checked target and its weights. The per-row arrays are in a backend's memory."""

    #: (rows, outputs): int32 class numbers, or float64 values.
    encoded: Array
    #: Each output's sorted classes, on the host; empty for regression.
    classes: tuple[np.ndarray, ...]
    #: float64 (rows,), or None.
    sample_weight: Array | None
    #: Other numbers that each row has, by their argument's name, as in "offset". See `read_extras`.
    extras: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.encoded)

    @property
    def n_outputs(self) -> int:
        """How many columns the target has."""
        return int(self.encoded.shape[1])

    @classmethod
    def joined(cls, parts: Sequence["Target"]) -> "Target":
        """Consecutive runs of rows on the host, as one."""
        weights: list[Any] = [part.sample_weight for part in parts]
        encoded = np.concatenate([part.encoded for part in parts])
        extras = {
            name: np.concatenate([part.extras[name] for part in parts]) for name in parts[0].extras
        }
        joined = None if weights[0] is None else np.concatenate(weights)
        return cls(encoded, parts[0].classes, joined, extras)

    def take(self, rows: np.ndarray) -> "Target":
        """A copy of some rows."""
        rows, weights = beside(rows, self.encoded), self.sample_weight
        weights = None if weights is None else weights[rows]
        extras = {name: values[rows] for name, values in self.extras.items()}
        return Target(self.encoded[rows], self.classes, weights, extras)


def read_target(y: Any, n_rows: int, owner: str, place: Place = to_host) -> Array:
    """The target with one or two axes, and nothing missing. Only numbers leave the host."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise SparseTargetError(
            "y is sparse, and a sparse multilabel-indicator for y is not supported. Make it dense "
            "with `y.toarray()`."
        )
    frame = as_frame(y)
    series = nw.from_native(y, series_only=True, pass_through=True) if frame is None else frame
    y = series.to_numpy() if isinstance(series, nw.Series | nw.DataFrame) else y
    y = _placed(y if on_device(y) else _complete(y), "y", place)
    if y.dtype.kind in "mM" and np.isnat(y).any():
        raise ValueError("Input y contains NaT, a missing value.")
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"and y has {len(y)}. Number of labels={len(y)} does not match number of "
            f"samples={n_rows}."
        )
    return y


def read_values(y: Array) -> Array:
    """A regression target as finite float64 (rows, outputs)."""
    try:
        values = as_float64(y.reshape(len(y), -1))
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"A regressor needs numbers in y: {error}") from error
    return values if y.dtype.kind in "biuf" else _finite(values, "y")


def number_classes(y: Array) -> tuple[tuple[np.ndarray, ...], Array]:
    """Each output's sorted classes, and int32 (rows, outputs) indices into them."""
    if y.dtype.kind == "f" and (y != np.rint(y)).any():
        check_classification_targets(to_host(y))  # refuses a continuous target
    elif y.dtype.kind == "O" and all(isinstance(label, float) for label in y.flat):
        check_classification_targets(y.astype(np.float64))
    classes, codes = zip(*map(_number_labels, y.reshape(len(y), -1).T), strict=True)
    if y.dtype.kind == "f" and 2 * len(classes[0]) > len(y):
        check_classification_targets(to_host(y))  # warns that these may be values
    columns = [each.astype(np.int32, copy=False)[:, None] for each in codes]
    return classes, np.hstack(columns) if len(columns) > 1 else columns[0]


def encode_like(
    classes: tuple[np.ndarray, ...], n_outputs: int, y: Any, n_rows: int, owner: str
) -> np.ndarray:
    """`y` on the host, as a fit's target was encoded. A class that the fit did not see is −1."""
    y = read_target(y, n_rows, owner).reshape(n_rows, -1)
    if y.shape[1] != n_outputs:
        raise ValueError(f"y has {y.shape[1]} outputs, but the model has {n_outputs}.")
    if not classes:
        return read_values(y)
    found, codes = number_classes(y)
    for output, known in enumerate(classes):
        number_of = {label: number for number, label in enumerate(known.tolist())}
        numbers = np.array([number_of.get(label, -1) for label in found[output].tolist()])
        if numbers.max() < 0:
            raise ValueError(f"y holds none of the model's classes, {known.tolist()}.")
        codes[:, output] = numbers[codes[:, output]]
    return codes


def read_weights(weights: Any, n_rows: int, place: Place = to_host) -> Array | None:
    """`sample_weight` as non-negative float64 (rows,), not all zero; None stays None."""
    if weights is None:
        return None
    if not on_device(weights):
        weights = _numbers(weights, "sample_weight", n_rows)
    weights = as_float64(_placed(weights, "sample_weight", place))
    if weights.ndim != 1:
        raise ValueError(f"Sample weights must be 1D array or scalar, not {weights.shape}.")
    if len(weights) != n_rows:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}!")
    if (weights < 0).any():
        raise ValueError("Negative values in data passed to `sample_weight`.")
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def read_extras(extras: Extras, n_rows: int, place: Place = to_host) -> dict[str, Array]:
    """Those that are not None, as finite numbers of their own type: (rows,) or (rows, columns)."""
    given = {name: values for name, values in extras.items() if values is not None}
    return {name: _read_extra(values, name, n_rows, place) for name, values in given.items()}


def _read_extra(values: Any, name: str, n_rows: int, place: Place) -> Array:
    if name in EXTRA_READERS:
        values = EXTRA_READERS[name](values)
    if not on_device(values) or not values.ndim:
        values = _numbers(to_host(values), name, n_rows)
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {len(values)}.")
    return _placed(values, name, place)


def _numbers(values: Any, name: str, n_rows: int) -> np.ndarray:
    """An argument as an array of numbers. A single one stands for every row."""
    values = np.asarray(values)
    values = np.full(n_rows, values) if values.ndim == 0 else values
    try:
        return values if values.dtype.kind in "biuf" else values.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error


def _placed(values: Any, name: str, place: Place) -> Array:
    """A vector or a matrix, with no NaN or infinity."""
    if not on_device(values) or values.ndim not in (1, 2):
        checks = {"ensure_2d": False, "dtype": None, "ensure_all_finite": False}
        values = check_array(to_host(values), input_name=name, **checks)
        if values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
            return values
    values = place(values)
    return _finite(values, name) if values.dtype.kind == "f" else values


def _finite(values: Array, name: str) -> Array:
    if not np.isfinite(values).all():
        assert_all_finite(to_host(values), input_name=name)
        raise ValueError(f"Input {name} contains NaN or infinity.")  # despite `assume_finite`
    return values


def _complete(y: Any) -> Any:
    """`y`, if nothing in it is missing. NumPy's strings of any length become objects."""
    kind = np.asarray(y).dtype.kind
    hides_gaps = kind in "OT" or (kind == "U" and not isinstance(y, np.ndarray))  # NaN as "nan"
    objects = np.asarray(y if hides_gaps else [], object)
    if np.ma.is_masked(y) or any(map(is_missing, objects.flat)):
        raise ValueError("Input y contains NaN or another missing value.")
    return objects if kind == "T" else y


def _number_labels(labels: Array) -> tuple[np.ndarray, Array]:
    if labels.dtype.kind in "bi":
        least, most = int(labels.min()), int(labels.max())
        if most - least < _COUNTABLE_RANGE:
            return _count_labels(labels, least, most)
    if labels.dtype.kind != "O":
        classes = np.unique(labels)
        return to_host(classes), np.searchsorted(classes, labels)
    try:
        classes = np.fromiter(sorted(set(labels)), object)
    except TypeError as error:
        raise ValueError(f"The labels in y cannot be sorted into classes: {error}") from error
    code_of = {label: code for code, label in enumerate(classes)}
    return classes, np.array([code_of[label] for label in labels])


def _count_labels(labels: Array, least: int, most: int) -> tuple[np.ndarray, Array]:
    offsets = labels.astype(np.int32) if least == 0 else labels.astype(np.int64) - least
    if most - least <= 1:  # both ends are classes, and nothing lies between them
        return np.array(sorted({least, most}), labels.dtype), offsets
    is_seen = np.zeros_like(offsets, bool, shape=most - least + 1)
    is_seen[offsets] = True
    classes = (np.flatnonzero(to_host(is_seen)) + least).astype(labels.dtype)
    return classes, (np.cumsum(is_seen, dtype=np.int32) - 1)[offsets]
