"""Find a table in a file as people save it: its packing, encoding, separator and header row."""

import csv
import io
import re
import shutil
import uuid
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.limits import MAX_LINE_BYTES
from remscale.data_specs.tables import canonical

SEPARATORS = ",\t;| "
COMMENT_MARKS = ("#", "%")
HEAD_ROWS = 100
Wanted = Sequence[Sequence[str]]  # for each column that must be there, the names that it may have


@dataclass(frozen=True, slots=True)
class Layout:
    """Where the rows of a text file are."""

    encoding: str
    separator: str
    names: list[str]
    skip: int  # lines before the first row
    quoted_header: bool
    commented: bool


def zip_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX")]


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
            with archive.open(members[0]) as source, copy.open("wb") as target:
                shutil.copyfileobj(source, target, 2**20)
            yield copy
        finally:
            copy.unlink(missing_ok=True)


def open_bytes(path: Path) -> pa.NativeFile:
    """Open a file, decompressing as its suffix says."""
    codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(path.suffix.lower())
    return pa.input_stream(path, compression=codec)


def find_header(rows: Sequence[Sequence[object]], wanted: Wanted) -> int | None:
    """Number the first row that names every wanted column."""
    for number, row in enumerate(rows):
        names = set(map(canonical, row))
        if all(any(_has(names, canonical(spelling)) for spelling in spellings) for spellings in wanted):
            return number
    return None


def _has(names: set[str], spelling: str) -> bool:
    """``*_2`` asks for any column x beside an x_2."""
    return any(name + spelling[1:] in names for name in names) if spelling[:1] == "*" else spelling in names


def no_header(rows: Sequence[Sequence[object]], wanted: Wanted) -> InputError:
    """Explain which column the likeliest header lacks."""
    row = max(rows, key=lambda cells: sum(bool(str(cell).strip()) for cell in cells), default=[])
    names = [str(cell).strip()[:40] for cell in row]
    if not any(names):
        return InputError("it is empty.")
    missing = next(spellings[0] for spellings in wanted if find_header([row], [spellings]) is None)
    if missing.startswith("*"):
        return InputError(f"no column x has a twin x{missing[1:]} among {names[:12]}. Set control_suffix in [data].")
    return InputError(
        f"no column is named {missing!r}. {suggest(missing, names)} "
        'Give your own names with the key `columns`, as in columns = { sender = "src" }.'
        + ' If the file has no header row, give one: header = ["sender", "receiver", "time"].'
        * (len(rows) > 1)
    )


def find_layout(
    path: Path, wanted: Wanted, *, encoding: str | None, header: Sequence[str] = (), edge_list: bool = False
) -> Layout:
    """Look at the start of a text file.

    ``header`` names the columns of a file that does not. With ``edge_list``, two or three unnamed columns are
    taken as sender, receiver and time.
    """
    with open_bytes(path) as file:
        head = file.read(MAX_LINE_BYTES)
    if len(head) == MAX_LINE_BYTES and b"\n" not in head and b"\r" not in head:
        raise InputError(f"line 1 is longer than the limit of {MAX_LINE_BYTES:,} bytes. Is this a table?")
    encoding = encoding or _encoding_of(head)
    text = io.StringIO(head[: 2**20].decode(encoding, "replace").lstrip("\ufeff"), newline=None)
    # One stray letter before a quoted header is a known blemish of the legacy PatentsView tables.
    lines = [re.sub(r'^x(?=")', "", line.rstrip("\n")) for line, _ in zip(text, range(HEAD_ROWS), strict=False)]
    commented = any(line.startswith(COMMENT_MARKS) for line in lines[:1])
    splits = {mark: [_split(line.lstrip("#% "), mark) for line in lines] for mark in SEPARATORS}
    found = [
        (number, mark)
        for mark, rows in splits.items()
        if (number := find_header(rows, wanted)) is not None
        # A comment or a title may use the columns' names as words; a header is as wide as the rows below.
        and (mark != " " or len(rows[number]) == _usual_width(rows[number + 1 :] or [rows[number]]) > 1)
    ]
    if found:
        number, mark = max(found, key=lambda at: (at[1] != " ", len(splits[at[1]][at[0]]), -at[0]))
        names = splits[mark][number]
        below = splits[mark][number + 1 :]
        if all(not row[-1].strip() for row in below if len(row) > len(names)):
            names += [""] * (_usual_width(below) - len(names))
        return Layout(encoding, mark, names, number + 1, '"' in lines[number], commented)

    body = [n for n, line in enumerate(lines) if line.strip() and not line.startswith(COMMENT_MARKS)]
    widths = {mark: _usual_width([splits[mark][n] for n in body]) for mark in SEPARATORS}
    mark = max(SEPARATORS, key=lambda mark: (mark != " " and widths[mark] > 1, widths[mark]))
    first = splits[mark][body[0]] if body else []
    if not header and edge_list and len(first) in (2, 3) and any(cell[:1].isdigit() for cell in first):
        header = ("sender", "receiver", "time")[: len(first)]
    if not (header and body) or find_header([header], wanted) is None:
        raise no_header([splits[mark][n] for n in body], wanted)
    return Layout(encoding, mark, list(header), body[0], False, commented)


def _encoding_of(head: bytes) -> str:
    from bs4.dammit import UnicodeDammit

    whole_lines = head if len(head) < MAX_LINE_BYTES else head[: head.rfind(b"\n")]
    return UnicodeDammit(whole_lines, user_encodings=["utf-8", "cp1252"]).original_encoding or "utf-8"


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in line.split()]
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    return next(iter(Counter(len(row) for row in rows if row).most_common(1)), (0, 0))[0]
