"""Writing tables: a file appears whole or not at all, and no text in it is a formula."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from gputrees.data.files import matching_paths
from gputrees.optional import require
from gputrees.storage.archive import replacing

#: How text starts if a spreadsheet would run it, and the signed numbers that are harmless.
_FORMULA = r"^(\s*[-=+@\x{ff0d}\x{ff1d}\x{ff0b}\x{ff20}]|[\t\r\n])"
_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def check_output(path: str, inputs: Sequence[str]) -> None:
    """Refuse, before any long work, a file that cannot be written or is one of the inputs."""
    if not Path(path).parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
    if os.path.isdir(path):
        raise ValueError(f"Cannot write {path}: it is a folder.")
    if os.path.isfile(path) and any(map(Path(path).samefile, matching_paths(inputs))):
        raise ValueError(f"Cannot write {path}: it is one of the inputs.")


def write_batches(batches: Iterator[Any], path: str | None) -> None:
    """As Parquet if the path ends so, and otherwise as CSV. None is the standard output."""
    first = next(batches)  # so that most errors come before anything is written
    with nullcontext(sys.stdout.buffer) if path is None else replacing(Path(path)) as file:
        if path is not None and path.lower().endswith(".parquet"):
            with require("pyarrow.parquet", "files").ParquetWriter(file, first.schema) as writer:
                for batch in chain([first], batches):
                    writer.write(batch.cast(first.schema))
        else:
            csv = require("pyarrow.csv", "files")
            for batch in chain([first], batches):
                options = csv.WriteOptions(include_header=batch is first)
                csv.write_csv(_without_formulas(batch), file, options)
        file.flush()


def _without_formulas(batch: Any) -> Any:
    arrow = require("pyarrow", "files")
    names = _defused(arrow.array(batch.schema.names)).to_pylist()
    return arrow.record_batch(list(map(_defused, batch.columns)), names)


def _defused(column: Any) -> Any:
    """Text with an apostrophe before any cell that a spreadsheet would run."""
    arrow, compute = require("pyarrow", "files"), require("pyarrow.compute", "files")
    if arrow.types.is_primitive(column.type):
        return column
    text = column.cast(arrow.string())
    marked = compute.replace_substring_regex(text, _FORMULA, r"'\1", max_replacements=1)
    return compute.if_else(compute.match_substring_regex(text, _NUMBER), text, marked)
