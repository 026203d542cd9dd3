"""The ``[sample]`` and ``[evaluate]`` tables of a study."""

from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Literal

from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_CONTROLS

Time = int | float | datetime | date | str


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Which events are modelled, and against which controls. No key here restricts the history."""

    start: Time | None = None  # events in [start, end] are modelled; a date as `end` includes its whole day
    end: Time | None = None
    classes: tuple[str, ...] = ()  # senders and receivers: nodes with a class that starts with one of these
    sender_classes: tuple[str, ...] = ()  # the same for senders alone
    categories: tuple[str, ...] = ()  # events whose `category` is one of these
    sender_share: float = 1.0  # a seeded share of the senders, for pilot runs
    receiver_choice: bool = False  # hold the sender fixed; always so for citations
    controls: int = 1
    counter_match: Literal["partners", "class"] | None = None
    seed: int = 0
    plugins: tuple[Path, ...] = ()  # Python files that define terms; they are run as code

    def __post_init__(self) -> None:
        if not 1 <= self.controls <= MAX_CONTROLS:
            raise InputError(
                f'controls = {self.controls}: choose 1 to {MAX_CONTROLS}, or kind = "cox" for the whole risk set.'
            )
        if not 0 < self.sender_share <= 1:
            raise InputError(f"sender_share = {self.sender_share}: choose a share above 0 and at most 1.")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed = {self.seed}: choose a whole number from 0 to 2**63 - 1.")
        if self.counter_match not in (None, "partners", "class"):
            raise InputError(f'counter_match = {self.counter_match!r}: choose "partners" or "class".')


@dataclass(frozen=True, kw_only=True)
class Evaluate:
    """The chronological split and the size of the ranked sample."""

    split: Time | None = None  # the first time of the test phase; default: the last fifth of the events
    events: int | None = None  # test events ranked; default: about 10,000, if that is affordable

    def __post_init__(self) -> None:
        if self.events is not None and self.events < 1:
            raise InputError(f"[evaluate] events = {self.events}: rank at least one event.")
