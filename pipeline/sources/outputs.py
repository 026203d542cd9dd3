"""The one guard on where anything may be written: never on a source, nor where one would be looked for."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.settings.data import Data
from remscale.pipeline.sources.listing import entries, is_read_from_folder


def guard_output(path: Path | str, data: Data | None, others: Iterable[Path] = ()) -> Path:
    """Give ``path``, unless it is or would become a source of ``data``, or is at or in one of ``others``."""
    target = Path(path).absolute()
    for other in others:
        if target.resolve().is_relative_to(other.resolve()) or _is_same(target, other):
            raise InputError(f"{path} would replace or alter {other}, which the study needs. Choose another name.")
    if data is None:
        return Path(path)
    for key, source in data.sources().items():
        read = (file for file in entries(source) if not source.is_dir() or is_read_from_folder(file, data, key))
        if any(_is_same(target, file) for file in read):
            raise InputError(f"{path} is one of the study's sources. Choose another name.")
        if _is_looked_for(target.parent.resolve() / target.name, source.resolve(), data, key):
            raise InputError(f"{path} would be read as a source, by [data] {key}. Choose a name in another folder.")
    return Path(path)


def _is_same(target: Path, other: Path) -> bool:
    return target.exists() and other.exists() and target.samefile(other)


def _is_looked_for(target: Path, source: Path, data: Data, key: str) -> bool:
    if source in target.parents and not source.is_file():
        direct = target.parent == source or (target.parent.parent == source and data.is_patents and key == "source")
        return direct and is_read_from_folder(target, data, key)
    if source.exists():
        return False
    anchor = next(parent for parent in source.parents if parent.is_dir())
    return target.is_relative_to(anchor) and _matches(
        target.relative_to(anchor).parts, source.relative_to(anchor).parts
    )


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Match a path against a glob, in which ``**`` is any number of folders."""
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    return (parts[0] == pattern[0] or fnmatch(parts[0], pattern[0])) and _matches(parts[1:], pattern[1:])
