"""Values that threads share, each made once."""

import threading
from collections.abc import Callable, Hashable
from typing import Any


class Memo:
    """Threads that ask for one key wait for the first of them. Other keys are not held up."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def keep[Kept](self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Return ``make()``, which is called only the first time that ``key`` is asked for."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._kept:
                self._kept[key] = make()
            return self._kept[key]

    def find(self, key: Hashable) -> Any:
        """Give what is kept, or None."""
        return self._kept.get(key)

    def forget_all_but(self, key: Hashable) -> None:
        """No other thread may be using it."""
        self._kept, self._locks = {key: self._kept[key]} if key in self._kept else {}, {}
