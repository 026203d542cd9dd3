"""The ``[sample]`` and ``[evaluate]`` tables of a study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from remscale.data_specs.durations import Time
from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_CONTROLS
from remscale.data_specs.model import SAMPLED_KINDS


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Which events are modelled, and against which controls. No key here restricts the history."""

    start: Time | None = None  # events in [start, end] are modelled; a date as `end` includes its whole day
    end: Time | None = None
    classes: tuple[str, ...] = ()  # senders and receivers: nodes with a class that starts with one of these
    sender_classes: tuple[str, ...] = ()  # the same for senders alone
    categories: tuple[str, ...] = ()  # events whose `category` is one of these
    sender_share: float = 1.0  # a seeded share of the senders, for pilot runs
    receiver_share: float = 1.0  # likewise of the receivers; a larger share holds every smaller one
    exclude: tuple[str, ...] = ()  # statistics: a pair for which one is positive is neither a case nor at risk
    match: tuple[str, ...] = ()  # a risk set holds only the pairs that agree with its case in these
    max_size: int | None = None  # hyperevents with more senders, receivers or members only build history
    receiver_choice: bool = False  # hold the sender fixed; always so for citations
    sender_rate: bool = False  # model only who sends: the members of a risk set are senders
    proposal: Literal["model", "uniform"] | None = None  # None: "model", unless counter-matched or the fit is exact
    controls: int | None = None  # None: by the size of the data for "model", and otherwise 1
    candidates: int | None = None  # "model": drawn and scored for each event; None: as many as the gap calls for
    counter_match: Literal["partners", "class"] | None = None
    seed: int = 0
    plugins: tuple[Path, ...] = ()  # Python files that define terms; they are run as code

    def __post_init__(self) -> None:
        if self.proposal not in (None, "model", "uniform"):
            raise InputError(f'proposal = {self.proposal!r}: choose "model" or "uniform".')
        if self.proposal == "model" and self.counter_match:
            raise InputError('counter_match and proposal = "model" are two ways to draw controls. Remove one.')
        if self.candidates is not None and not (self.controls or 1) <= self.candidates <= MAX_CONTROLS:
            raise InputError(f"candidates = {self.candidates}: choose from the number of controls to {MAX_CONTROLS}.")
        if self.controls is not None and not 1 <= self.controls <= MAX_CONTROLS:
            raise InputError(
                f'controls = {self.controls}: choose 1 to {MAX_CONTROLS}, or kind = "cox" for the whole risk set.'
            )
        for key, share in (("sender_share", self.sender_share), ("receiver_share", self.receiver_share)):
            if not 0 < share <= 1:
                raise InputError(f"{key} = {share}: choose a share above 0 and at most 1.")
        if self.max_size is not None and self.max_size < 1:
            raise InputError(f"max_size = {self.max_size}: choose at least 1.")
        if self.counter_match and (self.match or self.exclude):
            raise InputError("counter_match does not go with `match` or `exclude`. Remove it.")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed = {self.seed}: choose a whole number from 0 to 2**63 - 1.")
        if self.counter_match not in (None, "partners", "class"):
            raise InputError(f'counter_match = {self.counter_match!r}: choose "partners" or "class".')

    @property
    def filters_events(self) -> bool:
        """Whether anything but the period and the shares keeps an event from being modelled."""
        return any((self.classes, self.sender_classes, self.categories, self.exclude, self.match, self.max_size))

    def draws_from_model(self, kind: str) -> bool:
        """Tell whether a pilot fit chooses the controls, for this kind of model."""
        return self.proposal != "uniform" and not self.counter_match and kind in SAMPLED_KINDS


@dataclass(frozen=True, kw_only=True)
class Evaluate:
    """The chronological split and the size of the ranked sample."""

    split: Time | None = None  # the first time of the test phase; default: the last fifth of the events
    events: int | None = None  # test events ranked; default: about 10,000, if that is affordable

    def __post_init__(self) -> None:
        if self.events is not None and self.events < 1:
            raise InputError(f"[evaluate] events = {self.events}: rank at least one event.")
