"""The ``[sample]`` and ``[evaluate]`` tables of a study."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

Time = float | datetime | date | str


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Which events are modelled, and against which controls. No key here restricts the history."""

    start: Time | None = None  # events in [start, end] are modelled; a date as `end` includes its whole day
    end: Time | None = None
    classes: tuple[str, ...] = ()  # senders and risk set: nodes with a class that starts with one of these
    categories: tuple[str, ...] = ()  # events whose `category` is one of these
    sender_share: float = 1.0  # a seeded share of the senders, for pilot runs
    receiver_choice: bool = False  # hold the sender fixed; always so for citations
    controls: int = 1
    counter_match: Literal["partners", "class"] | None = None
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class Evaluate:
    """The chronological split and the size of the ranked sample."""

    split: Time | None = None  # the first time of the test phase; default: the last fifth of the events
    events: int | None = None  # test events ranked; default: as many as take a few minutes
