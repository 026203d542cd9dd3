"""Tell whether source files are those that were read before."""

import hashlib
import os
from pathlib import Path
from typing import Any

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import Fingerprint, StoreManifest
from remscale.data_specs.settings.data import Data
from remscale.pipeline.sources.listing import entries


def stamp(path: Path) -> list[int]:
    """Stamp a file without reading it. Unlike the modification time, ctime cannot be set back."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def fingerprint(path: Path, known: Fingerprint | None = None) -> Fingerprint:
    """Hash a file, unless ``known``, an earlier fingerprint of it, has its present stamp."""
    now = stamp(path)
    if known and known.stamp == now:
        return Fingerprint(path=str(path), stamp=now, hash=known.hash)
    import xxhash  # a host that only trains lacks it

    with path.open("rb", buffering=0) as file:
        content = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    return Fingerprint(path=str(path), stamp=now, hash=content)


def has_changed(path: Path, known: Fingerprint) -> bool:
    """Tell whether a file's content differs from what it was."""
    return fingerprint(path, known).hash != known.hash


def places_of(data: Data, root: Path) -> dict[str, Any]:
    """Say where the sources are, both in full and from ``root``, since a study may be moved with its results."""
    given = {key: Path(source) for key, source in data.sources().items()}
    return {key: [str(source), os.path.relpath(source, root)] for key, source in given.items()}


def are_same_sources(data: Data, root: Path, store: StoreManifest) -> bool:
    """Tell whether ``data`` names the sources that the store in ``root``, with this manifest, was made from."""
    if not store.places:  # version 1
        return Path(store.source).name == Path(data.source).name or Path(data.source).is_dir()
    now = places_of(data, root)
    return now.keys() == store.places.keys() and all(set(now[key]) & set(store.places[key]) for key in now)


def sources_have_changed(data: Data, store: StoreManifest) -> bool:
    """Tell whether a source file that is still there differs from the one that was read."""
    known = {Path(record.path).name: record for record in store.sources}
    present = [path for source in data.sources().values() for path in entries(source)]
    return any(has_changed(path, known[path.name]) for path in present if path.name in known and path.is_file())


def refuse_shrinkage(source: object, before: int, now: int) -> None:
    """Refuse a source that has lost most of its rows."""
    if now < before / 2:
        raise InputError(
            f"{source} has {now:,} rows, where the last run read {before:,}. It may be cut off, so "
            "nothing was changed. Restore it or, if the loss is meant, run with --accept-losses (accept_losses=True)."
        )
