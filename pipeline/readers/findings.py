"""What reading one file taught, besides its rows."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Findings:
    """All but ``guesses`` is kept in the file's record in the store."""

    dated: bool | None = None  # its times are dates; None: it has no times
    in_days: bool = False  # its times are elapsed days
    notes: list[str] = field(default_factory=list)  # each guess that could be wrong, as a sentence
    acted: set[str] = field(default_factory=set)  # the keys of [data] that had something to act on
    faults: dict[str, str] = field(default_factory=dict)  # by attribute: why no term may use it
    guesses: dict[str, Any] = field(default_factory=dict)  # by key of [data]: the value that the file suggests

    def record(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name != "guesses"}
        return kept | {"acted": sorted(self.acted)}
