"""The file in which a long fit keeps its progress."""

import logging
from contextlib import suppress
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.model.archive import Arrays, load_archive, save_archive

log = logging.getLogger(__name__)


class Checkpoint:
    """``state`` is what a fit with the same ``key`` had saved. With no ``path``, nothing is kept."""

    def __init__(self, path: Path | None = None, key: str = "") -> None:
        self.path, self._key = path, key
        self.state: Arrays = {}
        if path is None:
            return
        with suppress(InputError):  # absent or damaged: the fit starts afresh
            meta, state = load_archive(path)
            if meta.get("key") == key:
                log.info("Resuming from %s", path)
                self.state = state

    def update(self, state: Arrays) -> None:
        """Save ``state`` beside what was saved before."""
        if self.path:
            self.state = self.state | state
            save_archive(self.path, {"kind": "checkpoint", "key": self._key}, self.state)

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
