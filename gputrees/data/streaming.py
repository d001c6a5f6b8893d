"""Encoding files a batch at a time, into the table that a frame of all their rows would give.

A column's codes are known only after its last row. So the batches wait in a temporary file, and
the user's files are read just once.
"""

import pickle
import tempfile
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from gputrees.arrays import to_host
from gputrees.data import advice, spill
from gputrees.data.files import Files, Selection, read_batches
from gputrees.data.schema import Schema
from gputrees.data.sketch import Sketch, compacted, learn_schema, sketch
from gputrees.data.table import Table, read_table
from gputrees.machine import release_freed_memory
from gputrees.optional import require


def read_files(
    files: Files,
    beside: Sequence[Any],
    schema: Schema | None,
    categorical_features: Any,
    owner: str,
    classes: tuple[np.ndarray, ...] = (),
) -> tuple[Any, ...]:
    """The table, and then the items of `beside`, with arrays in place of any columns' names.

    Those columns are no features. With no `schema`, it is learnt. Any `classes` are those of the
    first item, whose column is read as text if they are.
    """
    named: dict[str, list[np.ndarray]] = {name: [] for each in beside for name in _names(each)}
    text = _names(beside[0]) if beside and classes and isinstance(classes[0][0], str) else []
    selection = selection_for(schema, list(named), text)
    sketches, sizes, is_float32 = list[Sketch](), [], True
    with (
        tempfile.SpooledTemporaryFile(spill.SMALL_BYTES) as waiting,
        closing(read_batches(files, selection)) as batches,
    ):
        for file, batch in batches:
            if not len(batch := _without_empty_rows(batch, list(named), file)):
                continue
            for name, parts in named.items():
                parts.append(column_values(batch[name]))
            batch = features_of(batch, schema, list(named))
            if schema is None:
                sketches.append(sketch(batch, categorical_features))
                sketches = compacted(sketches, categorical_features)
            is_float32 &= all(kind == "float" for kind in batch.schema.types)
            sizes.append(len(batch))
            pickle.dump(batch, waiting, pickle.HIGHEST_PROTOCOL)
        if not sizes:
            raise ValueError(f"Cannot read {files!r}: all its rows are empty.")
        known = schema or learn_schema(sketches, categorical_features)
        dtype = np.float32 if is_float32 and not (known.recoded or known.added) else np.float64
        matrix, first_row = spill.SpilledMatrix((sum(sizes), len(known)), dtype), 0
        waiting.seek(0)
        for size in sizes:
            cells = read_table(pickle.load(waiting), known, to_host, owner).matrix
            for index, values in enumerate(cells.T):
                matrix.write(first_row, index, values)
            first_row += size
    require("pyarrow", "files").default_memory_pool().release_unused()
    release_freed_memory()
    table = Table(matrix.settled(), known)
    if schema is None and known.names:
        advice.warn_if_totals(table.matrix, known.names, known.plain)
    columns = {name: np.concatenate(parts) for name, parts in named.items()}
    return table, *(_looked_up(each, columns) for each in beside)


def selection_for(schema: Schema | None, others: list[str], text: Sequence[str] = ()) -> Selection:
    """The columns that a fitted schema needs, or else all of them; and some `others`."""
    if schema is None or schema.names is None:
        return Selection(others, with_rest=True, text=text)
    names, columns = schema.given.names or (), schema.given.columns
    kinds = {name: column.kind for name, column in zip(names, columns, strict=True)}
    spelled = {name for name in (*kinds, *text) if kinds.get(name, "text") == "text"}
    return Selection(
        [*names, *others], with_rest=False, text=spelled, is_underscored=schema.is_underscored
    )


def features_of(batch: Any, schema: Schema | None, others: list[str]) -> Any:
    """What `selection_for` gave, without the other columns."""
    if schema is not None and schema.names:
        return batch.select(schema.given.names)
    if not (batch := batch.drop_columns(others)).num_columns:
        raise ValueError(f"X has no column to learn from, beside {others}.")
    return batch


def column_values(column: Any) -> np.ndarray:
    """An Arrow column with no nulls. Equal texts share one object."""
    if column.type == "string" or column.type == "large_string":
        column = column.dictionary_encode()
    if hasattr(column, "dictionary"):
        return column.dictionary.to_numpy(zero_copy_only=False)[column.indices.to_numpy()]
    return column.to_numpy(zero_copy_only=False, writable=True)


def _names(value: Any) -> list[str]:
    """The columns that an argument names. A list of labels, unlike one of names, has repeats."""
    if isinstance(value, str):
        return [value]
    are_texts = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    return list(value) if are_texts and len(set(value)) == len(value) else []


def _looked_up(value: Any, columns: dict[str, np.ndarray]) -> Any:
    if isinstance(value, str):
        return columns[value]
    return np.column_stack([columns[name] for name in value]) if _names(value) else value


def _without_empty_rows(batch: Any, named: list[str], file: str) -> Any:
    """Spreadsheets save rows with no value at all. Any other row must have the named columns."""
    if not any(batch[name].null_count for name in named):
        return batch
    is_filled = [column.is_valid().to_numpy(zero_copy_only=False) for column in batch.columns]
    batch = batch.filter(np.any(is_filled, axis=0))
    for name in named:
        if batch[name].null_count:
            row = batch.filter(batch[name].is_null()).slice(0, 1).to_pylist()[0]
            start = [str(cell) for cell in row.values() if cell is not None][:3]
            raise ValueError(
                f"In {file}, column {name!r} needs a value in every row, but has none in the row "
                f"that holds {start}. Remove such rows, or pass a DuckDB relation without them."
            )
    return batch
