"""Open a file that may be zipped or compressed."""

import io
import lzma
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from remscale.data_specs.errors import InputError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def zip_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX")]


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return archive.open(member.filename)
    except RuntimeError as error:  # a password; or, as NotImplementedError, a method such as Deflate64
        raise InputError(f"this zip cannot be opened here ({error}). Unpack it with another program.") from None


@contextmanager
def unzipped(path: Path, scratch: Path) -> Iterator[Path]:
    """Give ``path`` itself or, if it is a zip, a temporary copy of its one member."""
    if path.suffix.lower() != ".zip":
        yield path
        return
    with zipfile.ZipFile(path) as archive:
        members = zip_members(archive)
        if len(members) != 1:
            raise InputError(f"it holds {len(members)} files, where one table was expected. Unpack it.")
        copy = scratch / f"{uuid.uuid4().hex}{Path(members[0].filename).suffix}"
        try:
            with open_member(archive, members[0]) as source, copy.open("wb") as target:
                shutil.copyfileobj(source, target, 2**20)
            yield copy
        finally:
            copy.unlink(missing_ok=True)


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file, decompressing as its suffix says."""
    suffix = path.suffix.lower()
    if suffix in _CODECS:
        return io.BufferedReader(pa.input_stream(path, compression=_CODECS[suffix]))
    return lzma.open(path) if suffix == ".xz" else path.open("rb")
