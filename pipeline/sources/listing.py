"""Which files a study reads."""

import glob
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from remscale.data_specs.errors import InputError, SourceAbsent
from remscale.data_specs.patents import RELEASES
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.needs import NO_NEEDS, Needs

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
PACKED_SUFFIXES = {".gz", ".bz2", ".zst", ".xz", ".zip"}
LEDGER = "downloads.json"  # in a folder that was downloaded: the release of each file
SNAPSHOT = 2**40  # outranks every week
_WORKS = ("data/works", "works")  # where OpenAlex keeps them
_WEEK = re.compile(r"ipgb?(?:20)?(\d{6})(?:_wk\d+)?(?:_r(\d+))?\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class SourceFile:
    """One file, and how to read it."""

    path: Path
    reader: str
    release: int = SNAPSHOT  # of the releases that list a patent, the highest supplies all its rows
    table: str = "source"  # the key of [data] that names it


def inner_suffix(path: Path) -> str:
    """Give the suffix under any compression.

    >>> inner_suffix(Path("events.CSV.gz"))
    '.csv'
    """
    return (path.with_suffix("") if path.suffix.lower() in PACKED_SUFFIXES else path).suffix.lower()


def entries(source: Path) -> list[Path]:
    """List a file, the matches of a glob, or the files of a folder. Hidden files and Office's locks are left out.

    Windows unpacks ``X.tsv.zip`` to ``X.tsv/X.tsv``, so a subfolder stands for the file in it that has its name.
    """
    if source.is_file():
        return [source]
    if source.is_dir():
        visible = [path for path in sorted(source.iterdir()) if not path.name.startswith((".", "~$"))]
        return [file for path in visible for file in (_unpacked(path) if path.is_dir() else ()) or [path]]
    anchor = next(parent for parent in source.absolute().parents if parent.is_dir())
    names = glob.glob(str(source.absolute().relative_to(anchor)), root_dir=anchor, recursive=True)  # noqa: PTH207
    return sorted(anchor / name for name in names if (anchor / name).is_file())


def _unpacked(folder: Path) -> list[Path]:
    if inner_suffix(folder) not in TABLE_SUFFIXES | {".xml"} and not _WEEK.match(folder.name):
        return []
    return [path for path in sorted(folder.iterdir()) if path.is_file() and _stem(path) == _stem(folder)]


def _stem(path: Path) -> str:
    return path.name.lower().split(".")[0]


def _is_table(path: Path, suffixes: set[str] = TABLE_SUFFIXES) -> bool:
    return not path.is_dir() and (inner_suffix(path) in suffixes or path.suffix.lower() == ".zip")


def is_read_from_folder(path: Path, data: Data, key: str) -> bool:
    """Tell whether a file of this name would be read, or be taken for a table, in the folder that ``key`` names."""
    if key == "updates" or (key == "source" and data.format == "uspto-xml"):
        return _is_table(path, {".xml"})
    if key == "source" and data.is_patents:
        known = any(_stem(path) in table.stems for table in RELEASES[data.format])
        return (known and _is_table(path)) or bool(_WEEK.match(path.name) and _is_table(path, {".xml"}))
    if key == "source" and data.format == "openalex":
        return _is_works(path)
    return _is_table(path)


def expand(source: Path, key: str, suffixes: set[str] = TABLE_SUFFIXES) -> list[Path]:
    """List a file, the tables in a folder, or the matches of a glob."""
    found = [path for path in entries(source) if not source.is_dir() or _is_table(path, suffixes)]
    if not found:
        raise SourceAbsent(f"[data] {key}: there is no data file at {source}. Check the path.")
    return found


def list_sources(data: Data, needs: Needs = NO_NEEDS) -> list[SourceFile]:
    """List the files that go into the store. Every source in ``data`` must be a path."""
    files = []
    for name, source in data.sources().items():
        if (key := name.partition("_")[0]) in ("nodes", "pairs", "changes", "globals"):
            reader = "attributes" if key == "nodes" and (data.is_bulk or name != key) else key
            files += [SourceFile(path, reader, table=key) for path in expand(Path(source), key)]
    if data.format == "openalex":
        return files + _snapshot_of_works(Path(data.source))
    source = Path(data.source)
    if not data.is_patents:
        # A folder of events may also hold the study's other tables.
        others = {file.path for file in files} | set(entries(Path(data.vectors)) if data.vectors is not None else ())
        reader = "prepared" if data.format != "table" else "hyperevents" if data.is_hyper else "events"
        paths = [path for path in expand(source, "source") if path == source or path not in others]
        if not paths:
            raise SourceAbsent(f"[data] source: {source} holds no file of events. Check the path.")
        _refuse_packed_copies(paths)
        if data.ordered and len(paths) > 1:
            raise InputError(f"[data] ordered takes one file, and {source} has {len(paths)}. Join them in order.")
        return [SourceFile(path, reader) for path in paths] + files
    if data.format == "uspto-xml":
        weekly = expand(source, "source", {".xml"})
    else:
        paths = expand(source, "source", TABLE_SUFFIXES | {".xml"})
        files += _release(paths, data, needs)
        weekly = [path for path in paths if _WEEK.match(path.name)]
    # The folder of updates is empty until the first week after a snapshot.
    if data.updates is not None and not (Path(data.updates).is_dir() and not _listed(Path(data.updates))):
        weekly += expand(Path(data.updates), "updates", {".xml"})
    return files + _latest_revisions(weekly)


def uses_publications(data: Data, files: list[SourceFile]) -> bool:
    """Tell whether citations to pre-grant publications can be traced to patents. Weeks on a snapshot follow it."""
    if data.format == "uspto-xml":
        return data.publications is not False
    readers = {file.reader for file in files}
    return all(table.reader in readers for table in RELEASES["patentsview"] if "publications" in table.topics)


def list_skipped(data: Data, needs: Needs) -> list[Path]:
    """List what is in the study's folders and is not read."""
    sources = {key: Path(source) for key, source in data.sources().items()}
    read = {file.path for file in list_sources(data, needs)} | set(sources.values())
    if "vectors" in sources:
        read.update(path for path in entries(sources["vectors"]) if _is_table(path))
    skipped = (path for source in sources.values() for path in _listed(source) if path not in read)
    return [path for path in dict.fromkeys(skipped) if not any(path in file.parents for file in read)]


def _listed(source: Path) -> list[Path]:
    """List the entries of a source, less studies, their results and the ledger of downloads."""
    return [path for path in entries(source) if path.suffix not in (".toml", ".out") and path.name != LEDGER]


def _refuse_packed_copies(paths: list[Path]) -> None:
    seen: dict[Path, Path] = {}
    for path in paths:
        plain = path.with_suffix("") if path.suffix.lower() in PACKED_SUFFIXES else path
        plain = plain.parent if plain.parent.name == plain.name else plain
        if seen.setdefault(plain, path) != path:
            raise InputError(
                f"{seen[plain]} and {path} are copies of one table, whose rows would count twice. Keep one."
            )


def _is_works(path: Path) -> bool:
    return inner_suffix(path) in (".jsonl", ".ndjson") or (path.suffix == ".gz" and inner_suffix(path) in ("", ".json"))


def holds_works(source: Path) -> bool:
    """Tell whether a folder is laid out as OpenAlex's snapshot is."""
    return any(any((source / inner).glob("updated_date=*")) for inner in (*_WORKS, "."))


def _snapshot_of_works(source: Path) -> list[SourceFile]:
    """List OpenAlex's works and merged ids, from the snapshot's root, its ``data`` or its ``works``."""
    works = next((source / inner for inner in _WORKS if (source / inner).is_dir()), source)
    files = []
    for path in [*entries(works), *sorted(works.glob("updated_date=*/*"))]:
        if path.is_file() and _is_works(path):
            updated = re.fullmatch(r"updated_date=(\d{4})-(\d\d)-(\d\d)", path.parent.name)
            files.append(SourceFile(path, "openalex-works", int("".join(updated.groups())) if updated else 0))
    if not files:
        raise SourceAbsent(f"[data] source: {source} holds no works, as .jsonl or .gz files. Check the path.")
    merges = sorted(works.parent.glob("merged_ids/works/*.csv*"))
    return files + [SourceFile(path, "openalex-merges") for path in merges]


def _release(paths: list[Path], data: Data, needs: Needs) -> list[SourceFile]:
    files = []
    for table, is_required in needs.tables(data).items():
        copies = [path for stem in table.stems for path in paths if _stem(path) == stem]
        if is_required and not copies:
            fetch = ", or run `remscale download`" if data.format == "patentsview" else ""
            raise SourceAbsent(f"{data.source} has no file named {' or '.join(table.stems)}. Add it{fetch}.")
        if copies:
            same = [path for path in copies if _stem(path) == _stem(copies[0])]
            # A name such as g_patent.part2.tsv is no copy of g_patent.part1.tsv.
            pieces = {
                tuple(s for s in path.suffixes if s.lower() not in TABLE_SUFFIXES | PACKED_SUFFIXES) for path in same
            }
            if len(pieces) > 1:
                raise InputError(f"{same[0]} and {same[-1]} could each be the table. Keep one, or join them.")
            # Of a zip and its unpacked copy, the one that arrived last is the current one.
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
