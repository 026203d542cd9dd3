"""Functions of another term."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import WRAPPER_NAMES
from remscale.features.arrays import Floats, Ints, Nodes, Values, window_start
from remscale.features.hyperedges import Hyperedges
from remscale.features.terms.base import Changes, Summand, Term
from remscale.pipeline.storage.event_store import Sets


def _log1p(values: Floats) -> Floats:
    if (values <= -1).any():
        raise InputError(f"log1p needs values above -1, and met {np.nanmin(values):g}. Leave it out.")
    return np.log1p(values)


def _any(values: Floats) -> Floats:
    return np.heaviside(values, 0.0)


def _recency(values: Floats) -> Floats:
    if (values < 0).any():
        raise InputError(f"recency needs a length of time, and met {np.nanmin(values):g}. Wrap a time_since term.")
    return np.nan_to_num(1 / (1 + values))


WRAPPERS: dict[str, Callable[[Floats], Floats]] = dict(zip(WRAPPER_NAMES, (_log1p, _any, _recency), strict=True))


def wrap(wrapper: str, values: Floats, statistic: str) -> Floats:
    """Apply a wrapper, naming the statistic if its values are refused."""
    try:
        return WRAPPERS[wrapper](values)
    except InputError as error:
        raise InputError(f"Term {statistic!r}: {error}") from None


def take_after(term: Term, inner: Term) -> None:
    """Give a term all that describes the values of another."""
    for name in (
        "scope",
        "background",
        "drifts",
        "costly",
        "symmetric",
        "may_be_missing",
        "unit",
        "levels",
        "elements",
    ):
        setattr(term, name, getattr(inner, name))


class Wrapped(Term):
    """A function of each value of the ``inner`` term."""

    def __init__(self, wrapper: str, inner: Term, statistic: str) -> None:
        super().__init__(inner.history)
        if inner.levels is not None:
            raise InputError(f"{wrapper} needs numbers, and this attribute is text.")
        self._wrapper, self._inner, self._statistic = wrapper, inner, statistic
        take_after(self, inner)
        self.background, of_missing = wrap(wrapper, np.array([inner.background, np.nan]), statistic).tolist()
        self.may_be_missing = inner.may_be_missing and bool(np.isnan(of_missing))
        self.unit = f"log(1 + {inner.unit})" if wrapper == "log1p" and inner.unit else ""

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return wrap(self._wrapper, np.asarray(self._inner.values(sender, receiver, time), float), self._statistic)

    def of_sets(self, sets: Hyperedges) -> Values:
        return wrap(self._wrapper, np.asarray(self._inner.of_sets(sets), float), self._statistic)

    def changes(self, times: Floats) -> Changes | None:
        return self._inner.changes(times)

    def parts(self) -> Sequence[Summand]:
        (own,), inner = super().parts(), self._inner.parts()
        return [replace(own, scope="time") if [part.scope for part in inner] == ["time"] else own]

    @property
    def reads_receiver(self) -> bool:
        return self._inner.reads_receiver

    def positive_pairs(self) -> Sets | Ints | None:
        return None if self._wrapper == "recency" else self._inner.positive_pairs()

    def digests(self) -> Sequence[str]:
        return self._inner.digests()


class Lagged(Term):
    """A counting term as it stood ``lag`` earlier. It sees just the events that a window of that length does not."""

    def __init__(self, inner: Term, lag: float) -> None:
        super().__init__(inner.history)
        self._inner, self._lag = inner, lag
        take_after(self, inner)

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return self._inner.values(sender, receiver, window_start(time, self._lag))

    def of_sets(self, sets: Hyperedges) -> Values:
        return self._inner.of_sets(sets._replace(time=window_start(sets.time, self._lag)))

    def changes(self, times: Floats) -> Changes | None:
        return self._inner.changes(window_start(times, self._lag))

    def jumps(self, start: float, end: float) -> Floats:
        earlier, entry = (start - self._lag, end - self._lag), self.history.entry
        return np.r_[self._inner.jumps(*earlier), self.history.events.times_between(*earlier), entry] + self._lag

    def digests(self) -> Sequence[str]:
        return self._inner.digests()
