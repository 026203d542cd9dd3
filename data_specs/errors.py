"""The errors that users see without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(Exception):
    """Something that the user can mend. The message says what is wrong, where, and what to do."""


class SourceAbsent(InputError):
    """A file or folder that the study names is not there."""


class Busy(InputError):
    """Another process is writing to the study's folder."""


class Unidentified(InputError):
    """The data does not determine a model. ``names`` are the effects or coefficients at fault, where they are known."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence naming the closest of ``known``, or listing them if none is close.

    >>> suggest("contrls", ["controls", "seed"])
    "Did you mean 'controls'?"
    """
    names = {name.casefold(): name for name in known}
    close = [names[name] for name in get_close_matches(word.casefold(), names, n=1)]
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(list(names.values())[:40])}."
