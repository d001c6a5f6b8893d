"""Checking a user's target and weights, and numbering classes."""

from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.multiclass import check_classification_targets

from gputrees.arrays import to_host
from gputrees.data.frames import as_frame, is_missing

_COUNTABLE_RANGE = 2**16  # integer labels this close together are counted rather than sorted


def read_target(y: Any, n_rows: int, owner: str) -> np.ndarray:
    """The target as a host array with one or two axes, and nothing missing."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise TypeError("y is sparse; make it dense with `y.toarray()`.")
    frame = as_frame(y)
    series = nw.from_native(y, series_only=True, pass_through=True) if frame is None else frame
    y = series.to_numpy() if isinstance(series, nw.Series | nw.DataFrame) else to_host(y)
    y = check_array(_complete(y), ensure_2d=False, dtype=None, input_name="y")
    if y.dtype.kind in "mM" and np.isnat(y).any():
        raise ValueError("Input y contains NaT, a missing value.")
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"and y has {len(y)}."
        )
    return y


def read_values(y: np.ndarray) -> np.ndarray:
    """A regression target as finite float64 (rows, outputs)."""
    try:
        values = y.reshape(len(y), -1).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A regressor needs numbers in y: {error}") from error
    assert_all_finite(values, input_name="y")
    return values


def number_classes(y: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Each output's sorted classes, and int32 (rows, outputs) indices into them."""
    if y.dtype.kind == "f":
        check_classification_targets(y)  # refuses a continuous target
    elif y.dtype.kind == "O" and all(isinstance(label, float) for label in y.flat):
        check_classification_targets(y.astype(np.float64))
    classes, codes = zip(*map(_number_labels, y.reshape(len(y), -1).T), strict=True)
    return list(classes), np.column_stack(codes).astype(np.int32, copy=False)


def read_weights(weights: Any, n_rows: int) -> np.ndarray | None:
    """`sample_weight` as non-negative float64 (rows,), not all zero; None stays None."""
    if weights is None:
        return None
    weights = np.asarray(to_host(weights))
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows.")
    if (weights < 0).any():
        raise ValueError("Negative values in data passed to `sample_weight`.")
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def _complete(y: Any) -> Any:
    """`y`, if nothing in it is missing. NumPy's strings of any length become objects."""
    kind = np.asarray(y).dtype.kind
    hides_gaps = kind in "OT" or (kind == "U" and not isinstance(y, np.ndarray))  # NaN as "nan"
    objects = np.asarray(y if hides_gaps else [], object)
    if np.ma.is_masked(y) or any(map(is_missing, objects.flat)):
        raise ValueError("Input y contains NaN or another missing value.")
    return objects if kind == "T" else y


def _number_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if labels.dtype.kind == "i" and int(labels.max()) - int(labels.min()) < _COUNTABLE_RANGE:
        offsets = labels - labels.min().astype(np.int64)
        is_seen = np.bincount(offsets) > 0
        classes = (np.flatnonzero(is_seen) + labels.min()).astype(labels.dtype)
        return classes, (np.cumsum(is_seen, dtype=np.int32) - 1)[offsets]
    if labels.dtype.kind != "O":
        return np.unique(labels, return_inverse=True)
    try:
        classes = np.fromiter(sorted(set(labels)), object)
    except TypeError as error:
        raise ValueError(f"The labels in y cannot be sorted into classes: {error}") from error
    code_of = {label: code for code, label in enumerate(classes)}
    return classes, np.array([code_of[label] for label in labels])
