"""A user's table as a numeric matrix, which is handed out a block of floats at a time."""

import hashlib
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from gputrees.arrays import Array, Place, as_float64, is_device_sparse, on_device, to_host
from gputrees.data import advice, frames, records
from gputrees.data.cells import encode_cells
from gputrees.data.columns import Column, RawColumn, Unseen, describe, encode
from gputrees.data.schema import (
    Schema,
    column_label,
    marked_columns,
    matching_positions,
    warn_of_moved_labels,
)
from gputrees.data.sparse import SparseRows, canonical, is_better_sparse, with_full_columns
from gputrees.data.spill import SpilledMatrix
from gputrees.data.unseen import warn_of_unseen

MAX_ROWS = 2**31 - 1
_DIGEST_ROWS = 64
_FEW_ROWS = 32  # up to here, fetching a frame's column costs more than looking at each cell


@dataclass(frozen=True)
class Table:
    """Categories are codes here, and missing values NaN."""

    #: (rows, features) of any real type: dense with any strides, on the host or a device, or else
    #: canonical CSR on the host, where a cell that is not stored is one of `schema.encoded_zeros`.
    matrix: Array
    schema: Schema

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def dtype(self) -> np.dtype:
        """The type of the blocks: float32 where that holds every value exactly."""
        return _float_type(self.matrix.dtype)

    def block(self, rows: slice = slice(None), columns: slice = slice(None)) -> Array:
        """Part of the table as floats; a view of the matrix where it can be."""
        part = self.matrix[rows, columns]
        if sparse.issparse(part):
            defaults = self.schema.encoded_zeros[columns].astype(self.dtype)
            return SparseRows.of(part.tocsr(), defaults).toarray()
        return part.astype(self.dtype, copy=False)

    def column(self, feature: int, rows: Any = slice(None)) -> np.ndarray:
        """float64 (rows,), on the host: one column, in a run or a list of the rows."""
        return to_host(self.block(rows, slice(feature, feature + 1)))[:, 0].astype(np.float64)

    @property
    def stays_sparse(self) -> bool:
        """Whether to read it as `sparse_rows`, rather than in dense blocks."""
        return is_better_sparse(self.matrix)

    def sparse_rows(self, rows: slice | None = None) -> SparseRows:
        """A sparse table, or a run of its rows, as float64."""
        part = self.matrix if rows is None else self.matrix[rows]
        return SparseRows.of(part, self.schema.encoded_zeros)

    def take(self, rows: np.ndarray) -> "Table":
        """A copy of some rows."""
        return Table(self.matrix[rows], self.schema)

    def with_columns(self, columns: dict[int, np.ndarray], schema: Schema, place: Place) -> "Table":
        """A table of another schema. Some columns, old or added, hold codes from the host."""
        if not columns:
            return Table(self.matrix, schema)
        if sparse.issparse(self.matrix):
            # Every cell of these columns is stored, since rows of one category may differ in code.
            return Table(with_full_columns(self.matrix, columns), schema)
        if isinstance(self.matrix, SpilledMatrix):
            return Table(self.matrix.with_columns(columns, len(schema)), schema)
        matrix = np.empty_like(self.matrix, shape=(len(self), len(schema)))
        matrix[:, : self.matrix.shape[1]] = self.matrix
        for feature, codes in columns.items():
            matrix[:, feature] = place(codes) if on_device(matrix) else codes
        return Table(matrix, schema)

    def digest(self) -> str:
        """A mark that tells these rows, in this order, from others."""
        cells = self.take(digest_rows(len(self))).differences_from_zero()
        return hashlib.sha256(np.vstack([*cells.coords, cells.data]).tobytes()).hexdigest()[:16]

    def differences_from_zero(self) -> sparse.coo_array:
        """Each cell less its column's encoded zero, with π for NaN: the same, dense or sparse."""
        zeros = np.nan_to_num(self.schema.encoded_zeros, nan=np.pi)
        if sparse.issparse(self.matrix):
            cells = self.matrix.astype(np.float64).tocoo()
            cells.data = np.nan_to_num(cells.data, nan=np.pi) - zeros[cells.col]
            cells.eliminate_zeros()
            return cells
        values = to_host(self.matrix).astype(np.float64)
        return sparse.coo_array(np.nan_to_num(values, nan=np.pi) - zeros)

    def by_column(self) -> "Table":
        """The same table, stored so that blocks of columns are quick to take."""
        return Table(self.matrix.tocsc(), self.schema) if sparse.issparse(self.matrix) else self


class Encoded(np.ndarray):
    """The matrix of a `Table`, for a user. Its codes could otherwise be taken for categories."""

    schema: Schema | None

    def __array_finalize__(self, source: Any) -> None:
        self.schema = getattr(source, "schema", None)

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return result[()] if return_scalar else result  # arithmetic leaves no codes


def exported_matrix(table: Table) -> np.ndarray:
    """A dense copy on the host, which `read_table` knows to be encoded."""
    schema = table.schema
    cells = np.array(to_host(table.block()), np.float32 if schema.is_float32 else float, order="C")
    if not schema.recoded:
        return cells
    marked = cells.view(Encoded)
    marked.schema = schema
    return marked


def _read_encoded(X: Encoded, schema: Schema) -> Table:
    """Check that any edit to the matrix has left codes where they belong."""
    matrix = np.asarray(X)
    for index in schema.recoded:
        column, codes = schema.columns[index], matrix[:, index]
        if column.categories is not None:
            valid = np.append(np.arange(len(column.categories)), column.new_code)
            if not np.isin(codes[~np.isnan(codes)], valid).all():
                raise ValueError(
                    f"X came from `encode`, but column {column_label(schema.names, index)} now "
                    "holds values that are not its codes."
                )
    return Table(matrix, schema)


@cache
def _float_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def check_row_count(n_rows: int) -> None:
    """Refuse more training rows than backends can number."""
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")


def read_training_table(X: Any, categorical_features: Any, place: Place) -> Table:
    """Learn the schema of `X`, and encode it. A `Table` already has both."""
    if isinstance(X, Table):
        return X
    source = Source(X, place, keep_objects=categorical_features is not None)
    check_row_count(source.shape[0])
    marked = marked_columns(
        categorical_features, source.names, source.shape[1], "categorical_features"
    )
    raw = {index: source.column(index) for index in source.worth_reading(marked)}
    schema = describe_columns(raw, marked, source.outline)
    table = source.encoded(schema, range(len(schema)), raw)
    if schema.names:
        advice.warn_if_totals(table.matrix, schema.names, schema.plain)
    return table


def describe_columns(raw: dict[int, RawColumn], marked: set[int], outline: Schema) -> Schema:
    """`outline`, with what some of its columns hold. It warns of any that look misread."""
    advice.warn_if_header_misread(outline.names or ())
    columns = list(outline.columns)
    for index, values in raw.items():
        label = column_label(outline.names, index)
        columns[index] = column = describe(values, label, marked_categorical=index in marked)
        if column.kind == "text" and not (values.is_categorical or index in marked):
            advice.warn_if_misread(label, column.categories or (), values.n_values)
    return replace(outline, columns=tuple(columns))


def read_table(X: Any, schema: Schema, place: Place, owner: str) -> Table:
    """Encode `X` as the table that `owner` was fitted on was. A `Table` already is."""
    if isinstance(X, Table):
        return X
    if isinstance(X, Encoded) and X.schema == schema and X.shape[1:] == (len(schema),) and len(X):
        return _read_encoded(X, schema)
    if schema.added:
        return with_added_columns(read_table(X, schema.given, place, owner).matrix, schema, place)
    if _is_real_array(X) and X.shape[1] == len(schema) and not (schema.names or schema.recoded):
        return Table(X, schema)
    if records.are_records(X):
        return Table(records.encode_records(X, schema), schema)
    source = Source(X, place, keep_objects=bool(schema.recoded) or schema.has_empty_columns)
    return source.encoded(schema, source.positions_of(schema, owner), {})


def with_added_columns(matrix: Array, schema: Schema, place: Place) -> Table:
    """The table of a matrix that starts with the given columns. The host works out the others."""
    given = Table(matrix[:, : len(schema.given)], schema.given)
    sources = {source for column in schema.added for source in column.sources}
    cells = {source: given.column(source) for source in sources}
    added = np.array([column.compute(cells) for column in schema.added])
    if sparse.issparse(matrix):
        return Table(
            with_full_columns(given.matrix, dict(enumerate(added, len(schema.given)))), schema
        )
    parts = as_float64(given.matrix), place(added.T) if on_device(matrix) else added.T
    return Table(np.concatenate(parts, axis=1), schema)


def _check_width(source: "Source", schema: Schema, owner: str) -> None:
    """Check a table whose columns go by position."""
    if source.shape[1] != len(schema):
        raise ValueError(
            f"X has {source.shape[1]} features, but {owner} is expecting {len(schema)} features "
            "as input."
        )
    if schema.names is not None:
        message = f"X does not have valid feature names, but {owner} was fitted with feature names"
        warnings.warn(message, UserWarning, stacklevel=2)
    elif source.names is not None:
        message = f"X has feature names, but {owner} was fitted without feature names"
        warnings.warn(message, UserWarning, stacklevel=2)


class Source:
    """A checked frame or matrix. A numeric matrix is copied only if a column needs recoding."""

    def __init__(self, X: Any, place: Place, *, keep_objects: bool) -> None:
        self._frame = frames.as_frame(X)
        self.names: tuple[str, ...] | None = None
        self._keys: tuple[str, ...] | None = None
        self._matrix: Array
        if self._frame is not None:
            self.shape, self._headers = self._frame.shape, self._frame.columns
            self.names = frames.column_names(self._frame)
            self._keys = None if self.names else tuple(map(str, self._headers))
        elif records.are_records(X):
            self.names, self._matrix = records.as_objects(X)
            self.shape = self._matrix.shape
        else:
            self._matrix = _checked_matrix(X, place, keep_objects)
            self.shape = self._matrix.shape
        if 0 in self.shape:
            raise ValueError(f"X is empty: its shape is {self.shape}.")
        self._is_numeric = self._frame is None and self._matrix.dtype.kind in "biuf"
        self._place = place if on_device(X) else np.asarray

    @property
    def outline(self) -> Schema:
        """The schema that this table has if all its columns are plain numbers."""
        if self._frame is None:
            is_float32 = bool(self._matrix.dtype == np.float32)
        else:
            is_float32 = frames.is_float32(self._frame)
        return Schema((Column(),) * self.shape[1], self.names, is_float32, self._keys)

    def positions_of(self, schema: Schema, owner: str) -> Sequence[int]:
        """Where each column that `owner` was fitted with lies in this table."""
        positions = matching_positions(schema, self.names, self._keys, owner)
        if positions is None:
            _check_width(self, schema, owner)
            warn_of_moved_labels(schema, self.names or self._keys, owner)
        return positions or range(len(schema))

    def worth_reading(self, marked: set[int]) -> Iterable[int]:
        """The columns that may need recoding."""
        if not self._is_numeric:
            return range(self.shape[1])
        matrix = self._matrix
        is_wide = matrix.dtype.kind in "iu" and matrix.dtype.itemsize == 8
        is_huge = is_wide and max(-int(matrix.min()), int(matrix.max())) > 2**53
        if is_huge and sparse.issparse(matrix):
            return sorted(marked.union(matrix.indices[abs(matrix.data / 2**53) >= 1].tolist()))
        return range(self.shape[1]) if is_huge else sorted(marked)

    def column(self, index: int) -> RawColumn:
        if self._frame is not None:
            return frames.read_series(self._frame.get_column(self._headers[index]))
        if sparse.issparse(self._matrix):
            stored = self._by_column.data[slice(*self._by_column.indptr[index : index + 2])]
            n_zeros = int(len(stored) < self.shape[0])  # one stands for all that are not stored
            return RawColumn(np.pad(stored, (0, n_zeros)))
        values = self._matrix[:, index]
        return RawColumn(values) if self._is_numeric else frames.read_objects(values)

    def encoded(self, schema: Schema, positions: Sequence[int], raw: dict[int, RawColumn]) -> Table:
        """The table whose column i is this one's `positions[i]`. `raw` has any already read."""
        if self._frame is not None and not raw and self.shape[0] <= _FEW_ROWS:
            return Table(self._encoded_short(self._frame, schema, positions), schema)
        groups = []
        if self._frame is not None:
            groups = frames.group_numbers(self._frame, {i: positions[i] for i in schema.plain})
        grouped = {index for group in groups for index in group.features}
        unseen: list[Unseen] = []
        columns = {
            index: encode(
                raw.get(index) or self.column(positions[index]),
                schema.columns[index],
                column_label(schema.names, index),
                self._place,
                unseen,
            )
            for index in (schema.recoded if self._is_numeric else range(len(schema)))
            if index not in grouped
        }
        warn_of_unseen(unseen)
        if not self._is_numeric:
            dtype = np.result_type(*{part.dtype for part in (*groups, *columns.values())})
            by_column = np.empty((len(schema), self.shape[0]), dtype)
            if self._frame is not None:
                for group in groups:
                    by_column[group.features] = frames.read_numbers(self._frame, group).T
            for index, values in columns.items():
                by_column[index] = values
            return Table(by_column.T, schema)
        if columns and sparse.issparse(self._matrix):
            return Table(_with_stored(self._by_column, columns), schema)
        return Table(_with_columns(self._matrix, columns) if columns else self._matrix, schema)

    def _encoded_short(self, frame: Any, schema: Schema, positions: Sequence[int]) -> np.ndarray:
        """The matrix of a frame of few rows. Only columns with unusual cells are fetched."""
        found: list[Any] = [None] * len(schema)
        wanted = list(range(len(schema)))
        if not frame.implementation.is_pandas():  # the others' objects cannot hold every date
            columns = schema.columns
            wanted = [i for i in wanted if not (columns[i].is_time or columns[i].is_empty)]
        listed = frames.read_short(frame, [positions[i] for i in wanted]) if wanted else []
        for index, cells in zip(wanted, listed, strict=False):
            found[index] = encode_cells(cells, schema.columns[index])
        unseen: list[Unseen] = []
        for index, column in enumerate(schema.columns):
            if found[index] is None:
                label = column_label(schema.names, index)
                raw = self.column(positions[index])
                found[index] = encode(raw, column, label, self._place, unseen)
        warn_of_unseen(unseen)
        return np.array(found, np.float64).T

    @cached_property
    def _by_column(self) -> sparse.csc_array:
        return self._matrix.tocsc()


def _is_real_array(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _checked_matrix(X: Any, place: Place, keep_objects: bool) -> Array:
    if on_device(X):
        matrix = place(X)
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise ValueError(f"X must be a real matrix, not {matrix.ndim}-D of {matrix.dtype}.")
        return matrix
    if _is_real_array(X):
        return X  # `check_array` would take longer than predicting one row
    if is_device_sparse(X):
        X = X.get()
    if sparse.issparse(X) and X.ndim == 2:
        X = canonical(X)
    if np.ma.isMaskedArray(X):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    if keep_objects and isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # NumPy would turn numbers beside text into text
    dtype = None if keep_objects else "numeric"
    try:
        matrix = check_array(X, "csr", dtype=dtype, ensure_all_finite=False, input_name="X")
        is_boxed = matrix.dtype.kind == "O" and not keep_objects  # a list with None in it
        return matrix.astype(np.float64) if is_boxed else matrix
    except OverflowError:  # read a column at a time, the error can name the column
        return _checked_matrix(X, place, keep_objects=True)


def _with_columns(matrix: Array, columns: dict[int, Array]) -> Array:
    """A float64 copy of a matrix, with some of its columns replaced."""
    matrix = as_float64(matrix, copy=True)
    for index, values in columns.items():
        matrix[:, index] = values
    return matrix


def _with_stored(matrix: sparse.csc_array, columns: dict[int, Array]) -> sparse.csr_array:
    """A float64 copy of a sparse matrix, with the stored values of some columns replaced."""
    matrix = matrix.astype(np.float64)
    for index, values in columns.items():
        start, end = matrix.indptr[index : index + 2]
        matrix.data[start:end] = values[: end - start]
    return matrix.tocsr()


def digest_rows(n_rows: int, wanted: int = 0) -> np.ndarray:
    """The few rows that a digest reads."""
    return np.linspace(0, n_rows - 1, min(n_rows, max(wanted, _DIGEST_ROWS))).astype(np.int64)
