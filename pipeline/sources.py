"""Which files a study reads, and whether they have changed."""

import glob
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xxhash

from remscale.data_specs.errors import InputError
from remscale.data_specs.patents import RELEASES
from remscale.data_specs.study import SOURCE_KEYS, Data

TABLE_SUFFIXES = {
    ".csv",
    ".tsv",
    ".tab",
    ".txt",
    ".dat",
    ".edges",
    ".parquet",
    ".pq",
    ".xlsx",
    ".xls",
    ".ods",
}
PACKED_SUFFIXES = {".gz", ".bz2", ".zst", ".zip"}
SNAPSHOT = 2**40  # outranks every week
_WEEK = re.compile(r"ipgb?(?:20)?(\d{6})(?:_wk\d+)?(?:_r(\d+))?\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class SourceFile:
    """One file, and how to read it."""

    path: Path
    reader: str
    release: int = SNAPSHOT  # of the releases that list a patent, the highest supplies all its rows


def stamp(path: Path) -> list[int]:
    """Fingerprint a file without reading it. Unlike the modification time, ctime cannot be set back."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def content_hash(path: Path, known: dict[str, Any]) -> str:
    """Hash a file, unless ``known``, an earlier record of it, has its present stamp."""
    if known.get("stamp") == stamp(path):
        return str(known["hash"])
    state = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**20):
            state.update(block)
    return state.hexdigest()


def refuse_shrinkage(source: object, before: int, now: int) -> None:
    """Refuse a source that has lost most of its rows."""
    if now < before / 2:
        raise InputError(
            f"{source} has {now:,} rows, where the last run read {before:,}. It may be cut off, so "
            "nothing was changed. Restore it or, if the loss is meant, run with --accept-losses."
        )


def inner_suffix(path: Path) -> str:
    """Give the suffix under any compression.

    >>> inner_suffix(Path("events.CSV.gz"))
    '.csv'
    """
    return (path.with_suffix("") if path.suffix.lower() in PACKED_SUFFIXES else path).suffix.lower()


def expand(source: Path, key: str, suffixes: set[str] = TABLE_SUFFIXES) -> list[Path]:
    """List a file, the tables in a folder, or the matches of a glob."""
    if source.is_file():
        return [source]
    if source.is_dir():
        found = [path for path in _visible(source) if inner_suffix(path) in suffixes or _is_zip(path)]
    else:
        anchor = next(parent for parent in source.parents if parent.is_dir())
        names = glob.glob(str(source.relative_to(anchor)), root_dir=anchor, recursive=True)  # noqa: PTH207
        found = sorted(anchor / name for name in names if (anchor / name).is_file())
    if not found:
        raise InputError(f"[data] {key}: there is no data file at {source}. Check the path.")
    return found


def list_sources(data: Data) -> list[SourceFile]:
    """List the files that go into the store. Every source in ``data`` must be a path."""
    side = {"nodes": "attributes" if data.is_patents else "nodes", "pairs": "pairs", "changes": "changes"}
    files = [
        SourceFile(path, reader)
        for key, reader in side.items()
        if getattr(data, key) is not None
        for path in expand(Path(getattr(data, key)), key)
    ]
    source = Path(data.source)
    if not data.is_patents:
        # A folder of events may also hold the study's other tables.
        others = {file.path for file in files}
        others.update(expand(Path(data.vectors), "vectors") if data.vectors is not None else ())
        reader = "events" if data.format == "table" else "prepared"
        paths = [path for path in expand(source, "source") if path == source or path not in others]
        if not paths:
            raise InputError(f"[data] source: {source} holds no file of events. Check the path.")
        return [SourceFile(path, reader) for path in paths] + files
    if data.format == "uspto-xml":
        weekly = expand(source, "source", {".xml"})
    else:
        paths = expand(source, "source", TABLE_SUFFIXES | {".xml"})
        files += _release(paths, data)
        weekly = [path for path in paths if _WEEK.match(path.name)]
    # The folder of updates is empty until the first week after a snapshot.
    if data.updates is not None and not (Path(data.updates).is_dir() and not _visible(Path(data.updates))):
        weekly += expand(Path(data.updates), "updates", {".xml"})
    return files + _latest_revisions(weekly)


def _visible(folder: Path) -> list[Path]:
    names = (path for path in folder.iterdir() if not path.name.startswith((".", "~$", "_")))
    return sorted(path for path in names if path.is_file() and path.suffix not in (".part", ".json"))


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _release(paths: list[Path], data: Data) -> list[SourceFile]:
    files = []
    for table in RELEASES[data.format]:
        copies = [path for stem in table.stems for path in paths if path.name.lower().split(".")[0] == stem]
        if table.required and not copies:
            raise InputError(f"{data.source} has no file named {' or '.join(table.stems)}. Add it.")
        unused = table.reader.endswith("abstracts") and data.vectors is not None
        if copies and table.scheme in (None, data.class_scheme) and not unused:
            # Of a zip and its unpacked copy, the one that arrived last is the current one.
            same = [path for path in copies if path.name.split(".")[0] == copies[0].name.split(".")[0]]
            files.append(SourceFile(max(same, key=lambda path: path.stat().st_ctime_ns), table.reader))
    return files


def _latest_revisions(paths: list[Path]) -> list[SourceFile]:
    latest: dict[int, tuple[int, Path]] = {}
    for path in paths:
        week = _WEEK.match(path.name)
        # What follows the date tells apart the pieces of one week; it is empty for a file as it was issued.
        piece = (path.name[week.end() :] if week else path.name).lower()
        piece = re.sub(r"\.(xml|gz|zip)\b", "", piece)
        release = (int(week[1]) << 20 if week else 0) | zlib.crc32(piece.encode()) >> (12 if week else 0)
        revision = (int(week[2] or 0) if week else 0, path)
        latest[release] = max(latest.get(release, revision), revision)
    return [SourceFile(path, "weekly-xml", release) for release, (_, path) in sorted(latest.items())]


def save_frames(data: Data, folder: Path) -> Data:
    """Write each source that is a data frame to ``folder`` as Parquet, and put its path in its place."""
    paths: dict[str, Any] = {}
    for key in SOURCE_KEYS:
        frame = getattr(data, key)
        if frame is not None and not isinstance(frame, str | Path):
            import pyarrow as pa
            import pyarrow.parquet as pq

            folder.mkdir(parents=True, exist_ok=True)
            paths[key] = folder / f"{'events' if key == 'source' else key}.parquet"
            try:
                table = pa.table(frame)
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise InputError(f"The data frame for {key} has a column of mixed types: {error}") from None
            # pandas adds its unnamed index as a column.
            pq.write_table(table.drop_columns([c for c in table.schema.names if c.startswith("__index")]), paths[key])
    return replace(data, **paths)
