"""Tables as the user gave them, which is how other libraries' estimators and scorers take them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import joblib
import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from gputrees.arrays import on_device, to_host
from gputrees.data import records
from gputrees.data.columns import Column
from gputrees.data.frames import as_frame
from gputrees.data.schema import Schema, matching_positions, warn_of_moved_labels
from gputrees.data.table import Table, digest_rows

_DIGEST_CELLS = 2**18


@dataclass(frozen=True)
class GivenTable:
    """A frame or a matrix on the host, with no column encoded."""

    X: Any
    schema: Schema

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def digest(self) -> str:
        """A mark that tells these rows, in this order, from others."""
        few = take(self.X, digest_rows(len(self), _DIGEST_CELLS // len(self.schema)))
        return joblib.hash(few if as_frame(few) is None else repr(nw.from_native(few).rows()))


def read_given(X: Any, schema: Schema | None, estimator: Any) -> GivenTable:
    """A frame with its columns in their order at fit, or a matrix. No schema: it is the fit."""
    frame, names = as_frame(X), list((schema and schema.names) or ())
    owner, keys = type(estimator).__name__, None
    checks: dict[str, Any] = {"skip_check_array": True}
    if frame is None:
        X = to_host(X)
        checks = {"accept_sparse": ("csr", "csc"), "dtype": None, "allow_nd": True}
        checks["ensure_all_finite"] = False
    elif names and set(names) <= set(frame.columns):
        X = nw.to_native(frame.select(names))
    else:
        keys = tuple(map(str, frame.columns))
        if schema and (positions := matching_positions(schema, None, keys, owner)):
            X, keys = take(X, columns=np.array(positions)), None
    X = validate_data(estimator, X, reset=schema is None, **checks)
    if schema is None:
        seen = tuple(getattr(estimator, "feature_names_in_", ())) or None
        columns = (Column(),) * estimator.n_features_in_
        return GivenTable(X, Schema(columns, seen, is_float32=False, keys=None if seen else keys))
    warn_of_moved_labels(schema, keys, owner)
    return GivenTable(X, schema)


def take(X: Any, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> Any:
    """Some rows and columns of a frame or a matrix; None means all. Columns may repeat."""
    frame = as_frame(X)
    if frame is None:
        X = X if rows is None else X[rows]
        return X if columns is None else X[:, columns]
    frame = frame if rows is None else frame[rows]
    if columns is None:
        return frame.to_native()
    if len(set(columns)) < len(columns):  # a frame cannot hold a column twice
        return frame.to_numpy()[:, columns]
    return nw.to_native(frame[:, columns.tolist()])


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Some rows of anything that `fit` takes, in the same form."""
    if isinstance(X, Table):
        return X.take(rows)
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if isinstance(X, Mapping):
        columns = records.read_columns(X, None)
        return {name: _safe_indexing(cells, rows) for name, cells in columns.items()}
    return X[rows] if on_device(X) else _safe_indexing(X, rows)
