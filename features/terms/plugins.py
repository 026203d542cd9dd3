"""Terms that users write."""

import hashlib
import inspect
import marshal
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from remscale.data_specs.errors import InputError
from remscale.features.terms.grammar import parse

_loaded: dict[Path, bytes] = {}
_lock = threading.Lock()


def load_plugins(paths: Iterable[Path]) -> None:
    """Run each Python file, unless this process has run it as it now stands."""
    for path in (Path(path).resolve() for path in paths):
        try:
            source = path.read_bytes()
        except OSError as error:
            raise InputError(f"The plugin {path} cannot be read ({error.strerror}). Check `plugins`.") from None
        with _lock:
            if _loaded.get(path) == source:
                continue
            module = ModuleType(f"remscale_plugin_{hashlib.sha256(source).hexdigest()[:16]}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = module
            exec(compile(source, path, "exec"), module.__dict__)
            _loaded[path] = source


def code_digest(statistics: Iterable[str], plugins: Iterable[Path] = ()) -> str:
    """Hash the code of the users' own terms among ``statistics``, so that an edit redoes what used them."""
    load_plugins(plugins)
    running = hashlib.sha256()
    for statistic in statistics:
        for kind in parse(statistic).entry.make.__mro__[:-1]:
            if kind.__module__.startswith("remscale_plugin_"):
                running.update(kind.__module__.encode())
            elif not kind.__module__.startswith("remscale."):
                for method in filter(inspect.isfunction, vars(kind).values()):
                    running.update(marshal.dumps(method.__code__, 2))
    return running.hexdigest()
