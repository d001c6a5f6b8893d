"""A JSON document and its arrays in one ZIP file, which `numpy.load` also opens."""

import io
import json
import math
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from gputrees.checks import PLAIN_KINDS, expect
from gputrees.storage.state import VERSION, check_version

FORMAT = "gputrees"
HEADER, DOCUMENT = "header.json", "model.json"

_ZIP_SIGNATURE = b"PK\x03\x04"
_FOREIGN = "it is not a gputrees model file"
#: All that `zipfile` raises on a damaged archive. Seeking to a wrong offset is an OSError.
_ZIP_ERRORS = (zipfile.BadZipFile, EOFError, OSError, OverflowError, RuntimeError, UnicodeError)


def write(path: str | os.PathLike[str], document: Any, arrays: dict[str, np.ndarray]) -> None:
    """Replace the file at `path`, all at once or not at all."""
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    with replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)  # undated, so saving is repeatable
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.file_size = array.nbytes  # from which `open` tells whether it needs ZIP64
            with archive.open(entry, "w") as member:
                npy.write_array(member, np.asarray(array, order="C"), (1, 0), allow_pickle=False)
        header = {"format": FORMAT, "version": VERSION, "checksum": listing_checksum(archive)}
        archive.writestr(zipfile.ZipInfo(HEADER), json.dumps(header))


def read(file: BinaryIO) -> tuple[Any, dict[str, np.ndarray]]:
    """The document, and the arrays as read-only views. It allocates about the file's size."""
    expect(file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE, _FOREIGN)
    file_size = file.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            expect(HEADER in archive.namelist(), f"{_FOREIGN}: it has no {HEADER}")
            header = json.loads(_read_members(archive, [HEADER], file_size)[HEADER])
            expect(isinstance(header, dict) and header.get("format") == FORMAT, _FOREIGN)
            check_version(header.get("version"))
            names = [name for name in archive.namelist() if name != HEADER]
            members = _read_members(archive, names, file_size)  # which checks each one's CRC
            is_intact = header.get("checksum") == listing_checksum(archive)
            expect(is_intact, "it was altered: its checksum does not match")
    except _ZIP_ERRORS as error:
        raise ValueError(f"it is truncated or damaged ({error})") from error
    document = json.loads(members.pop(DOCUMENT))
    return document, {name.removesuffix(".npy"): _view(name, members[name]) for name in members}


def listing_checksum(archive: zipfile.ZipFile) -> int:
    """A checksum of the other members' own, since repacking an altered member would renew that."""
    entries = (entry for entry in archive.infolist() if entry.filename != HEADER)
    lines = sorted(f"{entry.filename} {entry.file_size} {entry.CRC}\n" for entry in entries)
    return zlib.crc32("".join(lines).encode())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file beside `path`, which takes its place once it is whole and on the disk."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe or a device must stay one
        whole = io.BytesIO()
        yield whole
        path.write_bytes(whole.getvalue())
        return
    target = path.resolve()  # write through a link, as `open` would
    draft = target.with_name(f".gputrees-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:  # which would name the draft, or no file at all
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if draft.exists():
            draft.unlink()


def _read_members(archive: zipfile.ZipFile, names: list[str], file_size: int) -> dict[str, bytes]:
    entries = [archive.getinfo(name) for name in names]
    expect(
        all(entry.compress_type == zipfile.ZIP_STORED for entry in entries),
        "it was altered: a member is compressed",
    )
    expect(
        sum(max(entry.file_size, entry.compress_size) for entry in entries) <= file_size,
        "it is damaged: its members claim more bytes than it has",
    )
    return {entry.filename: archive.read(entry) for entry in entries}


def _view(name: str, content: bytes) -> np.ndarray:
    """The array in a .npy member. `numpy.load` would allocate whatever its header claims."""
    stream = io.BytesIO(content)
    expect(npy.read_magic(stream) == (1, 0), f"{name} is not of .npy version 1.0")
    shape, is_fortran, dtype = npy.read_array_header_1_0(stream)
    expect(dtype.kind in PLAIN_KINDS and not is_fortran, f"{name} is not a plain array")
    expect(
        math.prod(shape) * dtype.itemsize == len(content) - stream.tell(),
        f"{name} does not have the size that its header claims",
    )
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape)
