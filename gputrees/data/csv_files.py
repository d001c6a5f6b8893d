"""Opening a CSV file with DuckDB, and refusing what its guesses would silently misread."""

import glob
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from gputrees.optional import require

#: The cells that pandas reads as missing.
GAP_MARKS = (
    *("", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
#: Left to guess, DuckDB rounds the fractions that come after its sample of whole numbers, drops
#: rows that start with "#", and takes apostrophes for quotes.
_DEFAULTS: dict[str, Any] = {"sample_size": -1, "comment": "", "quotechar": '"'}
#: With no limit, DuckDB keeps the whole file in memory as it looks for the columns' types.
_MEMORY_LIMIT = "192MiB"
#: What DuckDB calls a column that has no name.
UNNAMED = re.compile(r"column\d+")
_FORMAT_OPTIONS = {"date": "date_format", "timestamp": "timestamp_format"}
_YEAR_FIRST, _YEAR_LAST = re.compile(r"\s*\d{4}"), re.compile(r"\s*\d\d?\D\d\d?\D\d{4}")
_N_MONTHS = 12
#: Left to guess, DuckDB takes the space in these for the start of the next cell.
_SPACED_SEPARATORS = (", ", "; ")
_GLANCE = 100  # rows


class CsvFile:
    """SQL refers to its columns by position, as in `#1`, so that no name is ever part of it."""

    def __init__(self, connection: Any, path: str, options: dict[str, Any], at_end: ExitStack):
        self._connection, self._path, self._options = connection, path, _DEFAULTS | options
        marks = options.get("na_values", [])
        marks = marks if isinstance(marks, list | tuple) else [marks]
        self._options["na_values"] = [*GAP_MARKS, *map(str, marks)]
        self._guesses_separator = not options.keys() & {"sep", "delimiter"}
        if encoding := self._options.pop("encoding", None):  # DuckDB would need an extension
            self._path = str(Path(at_end.enter_context(tempfile.TemporaryDirectory()), "utf8.csv"))
            with (
                open(path, encoding=encoding, newline="") as source,
                open(self._path, "w", encoding="utf-8", newline="") as copy,
            ):
                shutil.copyfileobj(source, copy)

    def relation(self, is_text: Callable[[str], bool]) -> Any:
        """Its rows. Columns of text stay as they are spelled, though they hold numbers."""
        rows = self._read()
        if len(rows.columns) == 1:  # which is how DuckDB makes rows of different lengths agree
            self.check_rows()
        elif self._guesses_separator and (separator := self._spaced_separator(rows)):
            self._options["sep"] = separator
            rows = self._read()
        types = zip(rows.columns, rows.types, strict=True)
        if kept := {name: "VARCHAR" for name, kind in types if is_text(name) and kind != "VARCHAR"}:
            return self._read(dtype=kept | self._options.get("dtype", {}))
        return rows

    def check_rows(self) -> None:
        """Raise a ValueError for the first damaged row, if there is one."""
        if self._options.get("ignore_errors"):
            return
        rows = self._read(store_rejects=True, rejects_limit=1, all_varchar=True)
        rows.aggregate("count(COLUMNS(*))").fetchall()
        query = "SELECT line, error_type, error_message FROM reject_errors ORDER BY line LIMIT 1"
        for line, kind, message in self._connection.sql(query).fetchall():
            if kind == "INVALID ENCODING" or "\0" in "".join(rows.columns):
                raise ValueError(
                    "It is not UTF-8 text. If it is a CSV file, give its `encoding`, such as "
                    "'cp1252' or 'utf-16'."
                )
            raise ValueError(
                f"Line {line} is damaged. {message.rstrip('.')}. Mend it, or leave out such rows "
                "with the option `ignore_errors`. For lines above the header, use `skiprows`."
            )

    def check_dates(self, rows: Any, positions: Iterable[int]) -> None:
        """Raise a ValueError if some columns' dates, like 01/02/2024, can be read in two ways."""
        for kind, option in _FORMAT_OPTIONS.items():
            dated = [position for position in positions if rows.types[position].id == kind]
            if not dated or option in self._options:
                continue
            cells = self._read(all_varchar=True).select(f"#{dated[0] + 1} AS cell")
            ((cell,),) = cells.filter("cell IS NOT NULL").limit(1).fetchall() or [("",)]
            if not cell or _YEAR_FIRST.match(cell):
                continue
            (days,) = rows.aggregate(", ".join(f"max(day(#{at + 1}))" for at in dated)).fetchall()
            if not _YEAR_LAST.match(cell) or all((day or 0) <= _N_MONTHS for day in days):
                raise ValueError(
                    f"Column {rows.columns[dated[0]]!r} has dates such as {cell!r}, which do not "
                    f"show the order of day, month and year. Give the option `{option}`, such as "
                    f"'%d/%m/%Y{' %H:%M:%S' * (kind == 'timestamp')}'."
                )

    def indented_columns(self, rows: Any, positions: Iterable[int]) -> list[str]:
        """Those whose first cells all start with a space, which may belong to the separator."""
        texts = [at for at in positions if at and rows.types[at].id == "varchar"]
        if not (texts and self._guesses_separator):
            return []
        tests = ", ".join(f"bool_and(starts_with(#{at + 1}, ' '))" for at in texts)
        (found,) = rows.limit(_GLANCE).aggregate(tests).fetchall()
        return [rows.columns[at] for at in compress(texts, found)]

    def _spaced_separator(self, rows: Any) -> str | None:
        """A separator with a space after it, if one gives the same columns and every row."""
        for separator in _SPACED_SEPARATORS:
            with suppress(require("duckdb", "files").Error):
                is_likely = self._read(sep=separator, sample_size=_GLANCE).columns == rows.columns
                if is_likely and self._read(sep=separator).shape == rows.shape:
                    return separator
        return None

    def _read(self, **more: Any) -> Any:
        read = partial(self._connection.read_csv, glob.escape(self._path), **self._options | more)
        self._connection.execute("SET memory_limit = ?", [_MEMORY_LIMIT])
        try:
            with suppress(require("duckdb", "files").OutOfMemoryException):
                return read()
        finally:
            self._connection.execute("SET memory_limit = '-1'")
        return read()  # thousands of columns need more


def padding_columns(rows: Any) -> set[str]:
    """The columns with neither a name nor a value, which spreadsheets leave beside a table."""
    unnamed = {name: at for at, name in enumerate(rows.columns, 1) if UNNAMED.fullmatch(name)}
    if not unnamed:
        return set()
    (counts,) = rows.aggregate(", ".join(f"count(#{at})" for at in unnamed.values())).fetchall()
    return {name for name, count in zip(unnamed, counts, strict=True) if not count}
