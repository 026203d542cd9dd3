"""Run the files in which users define terms, and record which other files their code reads."""

import inspect
import os
import site
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import Fingerprint
from remscale.data_specs.versions import PACKAGE_FOLDERS
from remscale.features.terms.base import TERMS
from remscale.pipeline.sources.fingerprints import fingerprint, has_changed

_PREFIX = "remscale_plugin_"
_CACHES = (".pyc", ".nbi", ".nbc")


@dataclass(eq=False)
class LoadedPlugins:
    """The plugins whose terms are registered. A new one is made whenever they are run again."""

    sources: dict[Path, bytes] = field(default_factory=dict)
    files: dict[Path, Fingerprint] = field(default_factory=dict)  # that they read

    def record(self, paths: Iterable[Path]) -> None:
        for path in set(paths) - self.files.keys() - self.sources.keys():
            if path.is_file() and _is_users(path):
                self.files[path] = fingerprint(path)

    def changed_files(self) -> set[Path]:
        return {p for p, known in self.files.items() if not p.is_file() or has_changed(p, known)}


_loaded = LoadedPlugins()
_lock = threading.Lock()
_watch = threading.local()


def load_plugins(paths: Iterable[Path]) -> LoadedPlugins:
    """Register the terms of these files and of no others, running them again if they or what they read changed."""
    global _loaded
    sources = {path: _read(path) for path in (Path(path).resolve() for path in paths)}
    with _lock:
        changed = _loaded.changed_files()
        if list(sources.items()) == list(_loaded.sources.items()) and not changed:
            return _loaded
        _forget(changed)
        _loaded, fresh = LoadedPlugins(), LoadedPlugins(sources)
        with files_opened() as opened:
            modules = [_run(path, source, number) for number, (path, source) in enumerate(sources.items())]
        fresh.record([*opened, *_imported_files(modules)])
        _loaded = fresh
        return fresh


@contextmanager
def files_opened() -> Iterator[set[Path]]:
    """Collect the files that Python opens for reading on this thread."""
    _watch.opened = opened = set[Path]()
    try:
        yield opened
    finally:
        _watch.opened = None


@cache
def _listen() -> None:
    """Add the audit hook behind ``files_opened``. It cannot be taken off, so only a plugin brings it."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened := getattr(_watch, "opened", None)) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                opened.add(Path(os.fsdecode(path)).absolute())

    sys.addaudithook(hook)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"The plugin {path} cannot be read ({error.strerror}). Check `plugins`.") from None


def _run(path: Path, source: bytes, number: int) -> ModuleType:
    _listen()
    module = ModuleType(f"{_PREFIX}{number}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), module.__dict__)
    return module


def _forget(changed: set[Path]) -> None:
    """Drop the terms of the plugins that ran before, and any module of theirs that has been edited."""
    for name in [name for name, entry in TERMS.items() if entry.make.__module__.startswith(_PREFIX)]:
        del TERMS[name]
    for name, module in list(sys.modules.items()) if changed else ():
        if _file_of(module) in changed:
            del sys.modules[name]


def _imported_files(modules: list[ModuleType]) -> set[Path]:
    """List the user's own modules that these use, directly or through each other."""
    found, waiting = set[Path](), list(modules)
    while waiting:
        for value in list(vars(waiting.pop()).values()):
            is_code = inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value)
            module = inspect.getmodule(value) if is_code else None
            if module and (path := _file_of(module)) and path not in found and _is_users(path):
                found.add(path)
                waiting.append(module)
    return found


def _file_of(module: ModuleType) -> Path | None:
    name = getattr(module, "__dict__", {}).get("__file__")
    return Path(name).absolute() if isinstance(name, str) else None


def _is_users(path: Path) -> bool:
    """Tell a user's file from one of Python, its libraries, remscale or the system."""
    libraries = [f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", *site.getsitepackages(), site.getusersitepackages()]
    others = [*libraries, *map(str, PACKAGE_FOLDERS), "/proc", "/sys", "/dev", "/etc", "/usr/share"]
    return path.suffix not in _CACHES and not any(path.is_relative_to(folder) for folder in others)
