"""A versioned folder: immutable parts, named by their recipe, and one manifest that is swapped.

``parts/`` holds each part beside a receipt, which is written last. A part whose receipt exists is whole, so
interrupted work resumes by asking for the same name again. ``manifest.json`` is the committed state, and
``versions/`` holds a copy of each state that a reader may still be using, under that reader's lease.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from remscale.data_specs.errors import InputError
from remscale.data_specs.records import Record
from remscale.data_specs.versions import FORMAT_VERSIONS
from remscale.pipeline.storage.leases import is_leased, lease

_MANIFEST_FIELDS = {"format": str, "version": int, "key": str, "content": dict, "parts": list, "copy": str}
# A part, its receipt, or a temporary of either. A part whose writer is itself atomic has a temporary of a temporary.
_OUR_FILE = re.compile(r"([a-z]+-[0-9a-f]{32}\.[a-z]+)(\.receipt)?(\.[0-9a-f]{32}\.tmp)*")


def digest(*recipe: Any) -> str:
    """Hash anything that JSON can spell; dates and paths count as their text."""
    text = json.dumps(recipe, sort_keys=True, default=str)
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def write_atomically(path: Path, write: Callable[[Path], Any]) -> Any:
    """Let ``write`` fill a temporary file, make that durable, and move it to ``path``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        result = write(temporary)
        _sync(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return result


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_json(path: Path, value: Any) -> None:
    write_atomically(path, lambda temporary: temporary.write_text(json.dumps(value, default=str)))


def _checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            crc = zlib.crc32(block, crc)
    return crc


def _parse_manifest(text: bytes) -> dict[str, Any] | None:
    """Parse a manifest, or give None if it is damaged. Those of remscale 0.1 have no checksum."""
    try:
        manifest = json.loads(text)
        whole = all(isinstance(manifest[name], kind) for name, kind in _MANIFEST_FIELDS.items())
        parts = [Part(**part) for part in manifest["parts"]]
    except (ValueError, KeyError, TypeError):
        return None
    rest = {name: value for name, value in manifest.items() if name != "checksum"}
    named = all(isinstance(part.name, str) and _OUR_FILE.fullmatch(part.name) for part in parts)
    return manifest if whole and named and manifest.get("checksum", digest(rest)) == digest(rest) else None


class DamagedManifest(InputError):
    """The committed state cannot be trusted."""


@dataclass(frozen=True, slots=True)
class Part:
    """The receipt of one immutable file."""

    name: str
    size: int
    crc32: int
    info: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    """One committed state. Its parts are safe from clean-up for as long as the object that was opened lives."""

    folder: "Folder"
    version: int  # of the format
    key: str  # digest of everything that this state was made from
    content: dict[str, Any]  # as JSON; ``data_specs/manifests.py`` has the class for each format
    parts: dict[str, Part]

    def path(self, name: str) -> Path:
        """Locate a part, refusing one that is missing or has the wrong size."""
        if not self.folder.holds(self.parts[name]):
            raise InputError(f"{self.folder.path(name)} is missing or damaged. `remscale run` rebuilds it.")
        return self.folder.path(name)

    def is_whole(self) -> bool:
        """Check, without reading them, that all parts are there."""
        return all(map(self.folder.holds, self.parts.values()))

    def find_damage(self) -> list[Part]:
        """Read every part, and list those that are missing, fail their checksum or have a receipt that differs."""
        folder = self.folder
        return [p for p in self.parts.values() if not folder.is_intact(p) or folder.find(p.name) not in (p, None)]


@dataclass(frozen=True, slots=True)
class Folder:
    """A place on disk that holds one of the formats in ``FORMAT_VERSIONS``."""

    root: Path
    format: str

    def path(self, name: str) -> Path:
        if not _OUR_FILE.fullmatch(name):
            raise InputError(f"{self.root}: {name!r} is not the name of a part. The manifest is damaged.")
        return self.root / "parts" / name

    def holds(self, part: Part) -> bool:
        path = self.path(part.name)
        return path.exists() and path.stat().st_size == part.size

    def is_intact(self, part: Part) -> bool:
        return self.holds(part) and _checksum(self.path(part.name)) == part.crc32

    def find(self, name: str) -> Part | None:
        """Return the part of this name if it was written whole, committed or not."""
        try:
            part = Part(**json.loads(self.path(f"{name}.receipt").read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None
        return part if self.holds(part) else None

    def write(self, name: str, write: Callable[[Path], dict[str, Any] | None]) -> Part:
        """Make a part unless it exists. Safe to repeat, and to call from any worker.

        ``name`` is ``label-digest.suffix``, where the digest covers all that decides the content.
        What ``write`` returns is kept as ``Part.info``.
        """
        if part := self.find(name):
            return part
        path = self.path(name)
        self.path(f"{name}.receipt").unlink(missing_ok=True)
        info = write_atomically(path, write)
        part = Part(name, path.stat().st_size, _checksum(path), info or {})
        _write_json(self.path(f"{name}.receipt"), asdict(part))
        return part

    def discard(self, part: Part) -> None:
        """Remove a damaged part, so that the next run makes it again."""
        self.path(f"{part.name}.receipt").unlink(missing_ok=True)
        self.path(part.name).unlink(missing_ok=True)

    def commit(self, key: str, content: Record, parts: Iterable[Part]) -> Snapshot:
        """Make a new state current in one step, and open it."""
        manifest = {
            "format": self.format,
            "version": FORMAT_VERSIONS[self.format],
            "key": key,
            "content": content.to_json(),
            "parts": [asdict(part) for part in parts],
            "copy": f"manifest-{uuid.uuid4().hex}.json",
        }
        manifest["checksum"] = digest(json.loads(json.dumps(manifest, default=str)))
        (self.root / "parts").mkdir(parents=True, exist_ok=True)
        _sync(self.root / "parts")
        _write_json(self.root / "versions" / str(manifest["copy"]), manifest)
        _write_json(self.root / "manifest.json", manifest)
        _sync(self.root)
        return self.require()

    def open(self) -> Snapshot | None:
        """Open the committed state, if there is one. Writes nothing, so the folder may be read-only."""
        while manifest := self._manifest():
            parts = {part["name"]: Part(**part) for part in manifest["parts"]}
            snapshot = Snapshot(self, manifest["version"], manifest["key"], manifest["content"], parts)
            lease(self.root / "versions" / Path(manifest["copy"]).name, snapshot)
            # A writer may have committed and cleaned up between the reading and the lease.
            if manifest == self._manifest():
                return snapshot
        return None

    def require(self) -> Snapshot:
        if snapshot := self.open():
            return snapshot
        raise InputError(f"{self.root} holds no remscale {self.format}. `remscale run STUDY` writes it.")

    def verify(self, *, mend: bool) -> list[Path]:
        """Read the manifest and every part, and list what is damaged. Only the one writer may ``mend``."""
        damaged = []
        try:
            snapshot = self.open()
        except DamagedManifest:
            damaged.append(self.root / "manifest.json")
            if not mend:
                return damaged
            self._restore_manifest()
            snapshot = self.open()
        for part in snapshot.find_damage() if snapshot else ():
            damaged.append(self.path(part.name))
            if mend:
                self.discard(part)
        return damaged

    def _restore_manifest(self) -> None:
        """Replace a damaged manifest by its newest whole copy, or else set it aside."""
        copies = sorted((self.root / "versions").glob("manifest-*.json"), key=lambda path: path.stat().st_mtime_ns)
        # Without a checksum there is no telling which of two that differ is the whole one.
        whole = [
            manifest for path in copies if (manifest := _parse_manifest(path.read_bytes())) and "checksum" in manifest
        ]
        if whole:
            _write_json(self.root / "manifest.json", whole[-1])
        else:
            (self.root / "manifest.json").replace(self.root / "manifest.damaged.json")

    def clean(self) -> None:
        """Delete what no current or still open state lists. Only the one writer may call this."""
        current = self._manifest()
        if not current:
            return
        keep = {current["copy"], *(part["name"] for part in current["parts"])}
        for copy in (self.root / "versions").glob("manifest-*.json"):
            if copy.name != current["copy"] and is_leased(copy):
                keep |= {copy.name, *(part["name"] for part in json.loads(copy.read_bytes())["parts"])}
        for path in (*(self.root / "versions").glob("*"), *(self.root / "parts").glob("*")):
            ours = _OUR_FILE.fullmatch(path.name)
            if ours and (ours[3] or ours[1] not in keep):
                path.unlink(missing_ok=True)
        shutil.rmtree(self.scratch, ignore_errors=True)

    @property
    def scratch(self) -> Path:
        """Where the writer keeps work that no state needs."""
        return self.root / ".remscale-scratch"

    def _manifest(self) -> dict[str, Any] | None:
        path = self.root / "manifest.json"
        try:
            text = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        manifest = _parse_manifest(text)
        copy = self.root / "versions" / Path(manifest["copy"]).name if manifest else None
        if manifest and copy and "checksum" not in manifest:
            with suppress(FileNotFoundError):
                manifest = manifest if copy.read_bytes() == text else None
        if manifest is None:
            version = re.search(rb'"version": (\d{1,9})', text)
            later = version and int(version[1]) > FORMAT_VERSIONS[self.format]
            other = (
                f" If it really has format version {int(version[1])}: Upgrade remscale." if version and later else ""
            )
            raise DamagedManifest(
                f"{path} is damaged. `remscale verify` mends it, and `remscale run` then goes on.{other}"
            )
        if manifest["format"] != self.format:
            raise InputError(f"{self.root} holds a remscale {manifest['format']}, where {self.format} was expected.")
        if manifest["version"] > FORMAT_VERSIONS[self.format]:
            raise InputError(
                f"{self.root} has {self.format} format version {manifest['version']}, and this remscale reads up to "
                f"version {FORMAT_VERSIONS[self.format]}. Upgrade remscale to open it."
            )
        return manifest
