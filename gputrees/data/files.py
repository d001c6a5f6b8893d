"""Parquet files, CSV files and DuckDB's relations, as a stream of Arrow batches."""

import glob
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gputrees.data.csv_files import UNNAMED, CsvFile, padding_columns
from gputrees.data.schema import underscored
from gputrees.optional import require

_BATCH_CELLS = 2**20
_LEAST_BATCH_ROWS = 2**12  # a batch costs some Python for each column
_PARQUET_SIGNATURE = b"PAR1"
#: What pandas calls the row labels that it saves in a Parquet file, if they have no name.
_SAVED_INDEX = re.compile(r"__index_level_\d+__")
_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_file_cache": False,  # which would keep the files in memory
    "threads": 1,  # each holds a Parquet row group, and one keeps ahead of the encoding
}
#: SQL for the types whose Arrow form is not what a pandas frame of the same rows holds.
_CONVERSIONS = {
    **dict.fromkeys(("decimal", "hugeint", "uhugeint"), "#{}::DOUBLE"),
    **dict.fromkeys(("interval", "time"), "epoch_us(#{})"),
}
_SHOWN_NAMES = 12


class Files:
    """Parquet or CSV files as `X`, for when a bare path is not enough. It needs `gputrees[files]`.

    Parameters
    ----------
    source : path, glob, list of those, or DuckDB relation
        A glob's files are read in sorted order.
    drop : list of str, default=()
        Columns to leave out.
    **options
        For CSV files: the options of DuckDB's `read_csv`, such as `sep`, `decimal`, `thousands`,
        `skiprows`, `date_format` and `dtype`. `encoding` takes any of Python's codecs, and
        `na_values` adds to the usual marks for a missing value.
    """

    def __init__(self, source: Any, *, drop: Sequence[str] = (), **options: Any) -> None:
        self.source, self.options = source, options
        self.drop = [drop] if isinstance(drop, str) else list(drop)

    def __repr__(self) -> str:
        if _is_relation(self.source):
            return "the relation"
        return ", ".join(map(os.fsdecode, _listed(self.source)))


def as_files(X: Any) -> Files | None:
    """`X` as `Files`, or None if it is another kind of table."""
    if isinstance(X, Files):
        return X
    if isinstance(X, list) and X and isinstance(X[0], str | os.PathLike):
        return Files(X) if os.path.isfile(X[0]) else None
    return Files(X) if isinstance(X, str | os.PathLike) or _is_relation(X) else None


@dataclass
class Selection:
    """Which columns to read, and what the files so far have shown of them."""

    needed: Sequence[str]
    #: Whether to read all the others too, but for those that `Files` drops.
    with_rest: bool
    #: Columns that a CSV file's reader must leave as text.
    text: Collection[str] = ()
    #: See `Schema.is_underscored`.
    is_underscored: bool = False
    #: The first file, and the columns that it gave.
    first: tuple[str, list[str]] | None = None
    #: For each column that has had a value: what it held, and in which file.
    contents: dict[str, tuple[str, str]] = field(default_factory=dict)

    def alias(self, column: str) -> str:
        """What the model calls a file's column."""
        return underscored(column) if self.is_underscored else column

    def is_text(self, column: str) -> bool:
        return column in self.text or self.alias(column) in self.text


def read_batches(files: Files, selection: Selection) -> Generator[tuple[str, Any], None, None]:
    """Each batch of rows in turn, after its file's name. There is at least one."""
    duckdb, n_rows = require("duckdb", "files"), 0
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(duckdb.connect(config=_SETTINGS | {"temp_directory": folder})) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        for name, batch in _all_batches(connection, files, selection):
            n_rows += len(batch)
            yield name, batch
    if not n_rows:
        raise ValueError(f"Cannot read {files!r}: it has no rows.")


def _all_batches(connection: Any, files: Files, selection: Selection) -> Iterator[tuple[str, Any]]:
    if _is_relation(files.source):
        name = repr(files)
        with _naming(name):
            positions = _positions(files.source, name, files.drop, selection)
            yield from _batches(files.source, name, positions, selection)
        return
    for path in matching_paths(files.source):
        before = _stamp(path)
        try:
            with _naming(path):
                if not os.path.getsize(path):
                    raise ValueError("It is empty.")
                read = _parquet_batches if _is_parquet(path) else _csv_batches
                yield from read(connection, path, files, selection)
        except ValueError:
            _check_unchanged(path, before)  # which would be the true cause
            raise
        _check_unchanged(path, before)


def _parquet_batches(
    connection: Any, path: str, files: Files, selection: Selection
) -> Iterator[tuple[str, Any]]:
    rows = connection.read_parquet(glob.escape(path))
    drop = [*files.drop, *filter(_SAVED_INDEX.fullmatch, rows.columns)]
    yield from _batches(rows, path, _positions(rows, path, drop, selection), selection)


def _csv_batches(
    connection: Any, path: str, files: Files, selection: Selection
) -> Iterator[tuple[str, Any]]:
    duckdb = require("duckdb", "files")
    with ExitStack() as at_end:
        file = CsvFile(connection, path, files.options, at_end)
        try:
            rows = file.relation(selection.is_text)
        except duckdb.Error as error:
            with suppress(duckdb.Error):
                file.check_rows()
            if "parsing dialect" not in str(error):
                raise
            raise ValueError(
                "It does not read as a table. If it mixes kinds of line end, or has a stray quote, "
                "set the option `strict_mode` to False. Otherwise give its `sep` and `skiprows`."
            ) from error
        try:
            padding = padding_columns(rows) if selection.with_rest else ()
            positions = _positions(rows, path, [*files.drop, *padding], selection)
        except ValueError as error:
            # A damaged row can make DuckDB take all the rows above it for a title.
            if all(map(UNNAMED.fullmatch, rows.columns)) or not rows.limit(1).fetchall():
                file.check_rows()
            if any(map(UNNAMED.fullmatch, rows.columns)):
                raise ValueError(f"{error} If its header is lower, use `skiprows`.") from None
            raise
        file.check_dates(rows, positions.values())
        if unnamed := list(filter(UNNAMED.fullmatch, positions.keys() - selection.needed)):
            message = f"In {path}, {sorted(unnamed)[:3]} had no name. `drop` any saved index."
            warnings.warn(message, UserWarning, stacklevel=2)
        if indented := file.indented_columns(rows, positions.values()):
            message = (
                f"In {path}, the cells of {indented[:3]} start with a space, which is read as part "
                "of their text. Give every line the same separator, the header too. To keep the "
                "spaces, give the option `sep`."
            )
            warnings.warn(message, UserWarning, stacklevel=2)
        yield from _batches(rows, path, positions, selection)


def _positions(rows: Any, name: str, drop: list[str], selection: Selection) -> dict[str, int]:
    """Where a relation has each of the selected columns, in the first file's order."""
    found = {column: position for position, column in enumerate(rows.columns)}
    if len(found) < len(rows.columns):
        raise ValueError("Two of its columns have the same name.")
    found = {selection.alias(column): position for column, position in found.items()} | found
    expected = [*selection.needed, *(drop if selection.with_rest and not selection.first else ())]
    if absent := [column for column in expected if column not in found]:
        shown = rows.columns[:_SHOWN_NAMES] + ["…"] * (len(rows.columns) > _SHOWN_NAMES)
        raise ValueError(f"It lacks the columns {absent[:_SHOWN_NAMES]}. It has {shown}.")
    rest = found.keys() - drop if selection.with_rest else set()
    chosen = rest.union(selection.needed)
    selection.first = selection.first or (name, [column for column in found if column in chosen])
    first, columns = selection.first
    if odd := sorted(chosen.symmetric_difference(columns)):
        raise ValueError(f"Its columns differ from those of {first}: only one has {odd}.")
    return {column: found[column] for column in columns}


def _batches(
    rows: Any, name: str, positions: dict[str, int], selection: Selection
) -> Iterator[tuple[str, Any]]:
    arrow = require("pyarrow", "files")
    types = rows.types
    kinds = [types[position].id for position in positions.values()]
    cells = ", ".join(
        _CONVERSIONS.get(kind, "#{}").format(position + 1) + f" AS c{index}"
        for index, (kind, position) in enumerate(zip(kinds, positions.values(), strict=True))
    )
    batch_rows = max(_BATCH_CELLS // len(kinds), _LEAST_BATCH_ROWS)
    with rows.select(cells).to_arrow_reader(batch_rows) as reader:
        for batch in filter(len, reader):
            columns = dict(zip(positions, map(_restored, batch.columns, kinds), strict=True))
            _check_contents(columns, name, selection.contents)
            yield name, arrow.record_batch(columns)


def _restored(column: Any, kind: str) -> Any:
    """An Arrow column with the meaning that it had in DuckDB."""
    arrow = require("pyarrow", "files")
    if kind == "enum":
        return arrow.DictionaryArray.from_arrays(column.indices, column.dictionary, ordered=True)
    return column.cast(arrow.duration("us")) if kind in ("interval", "time") else column


def _check_contents(columns: dict[str, Any], name: str, known: dict[str, tuple[str, str]]) -> None:
    """Files may differ in a column's type, as whole numbers do from floats, but not in its kind."""
    types = require("pyarrow", "files").types
    for column, values in columns.items():
        if values.null_count == len(values):
            continue
        content = "numbers" if types.is_primitive(values.type) else "text"
        content = "times" if types.is_temporal(values.type) else content
        earlier, other = known.setdefault(column, (content, name))
        if content != earlier:
            raise ValueError(
                f"Column {column!r} holds {content} here, but {earlier} in {other}. For CSV files, "
                "name any stray cell in `na_values`, or give the column's type in `dtype`."
            )


def matching_paths(source: Any) -> list[str]:
    """Only files that are here, so that DuckDB never sees an address."""
    paths = []
    for each in _listed(source):
        pattern = os.path.expanduser(os.fsdecode(each))
        if os.path.isdir(pattern):
            example = os.path.join(pattern, "*.parquet")
            raise IsADirectoryError(f"{pattern} is a folder. Name its files, as in {example!r}.")
        matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        if not (found := sorted(filter(os.path.isfile, matches))):
            raise FileNotFoundError(f"No file on this machine matches {pattern!r}.")
        paths += found
    return paths


def _listed(source: Any) -> Sequence[Any]:
    return source if isinstance(source, list | tuple) else [source]


def _is_relation(X: Any) -> bool:
    """Judged without importing DuckDB."""
    if isinstance(X, np.ndarray):
        return False
    return isinstance(X, getattr(sys.modules.get("duckdb"), "DuckDBPyRelation", ()))


def _is_parquet(path: str) -> bool:
    with open(path, "rb") as file:
        return path.endswith(".parquet") or file.read(4) == _PARQUET_SIGNATURE


def _stamp(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _check_unchanged(path: str, before: tuple[int, int, int]) -> None:
    if _stamp(path) != before:
        raise ValueError(f"Cannot read {path}: it changed while it was being read.")


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Errors become ValueErrors that name the file, without DuckDB's long list of its settings."""
    errors = require("duckdb", "files").Error, require("pyarrow", "files").ArrowException
    try:
        yield
    except (*errors, ValueError, LookupError, OSError) as error:
        cause = " ".join(re.split(r"\n\s*\n", str(error))[0].split())
        raise ValueError(f"Cannot read {name}: {cause}") from error
