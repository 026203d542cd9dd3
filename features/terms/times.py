"""Terms of the time alone: the table of globals, the hour and the weekday.

Each is constant within a risk set. It has an effect of its own in the timing likelihood, and in any fit can modify
another term's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import canonical
from remscale.features.arrays import Floats, Nodes, Values, run_starts
from remscale.features.history.history import History
from remscale.features.terms.attributes import encode
from remscale.features.terms.base import Summand, Term, term

_QUARTERS = 96  # in a day: every time zone's hours start on one
_LONGEST_PERIOD = 365.25 * 500  # days


class _OfTime(Term):
    def at(self, time: Floats) -> Values:
        raise NotImplementedError

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        new = run_starts(time)
        return self.at(time[new])[np.cumsum(new) - 1]

    def parts(self) -> Sequence[Summand]:
        return [Summand(self.history, "time", self.values)]


@term("global.")
class Global(_OfTime):
    """A value holds from its row's time on. Before the first it is missing."""

    def __init__(self, history: History, name: str) -> None:
        super().__init__(history)
        table, name = history.nodes.side_table("globals"), canonical(name)
        if table is None:
            raise InputError("the study has no table of globals. Set `globals` under [data].")
        if name not in table.column_names[1:]:
            raise InputError(f"the globals have no column {name!r}. {suggest(name, table.column_names[1:])}")
        history.nodes.require_sound("globals", name)
        table = table.filter(table[name].is_valid())
        self._times = table["time"].to_numpy()
        values, self.levels = encode(table[name], self._times)
        self._values = np.append(np.nan, values)

    def at(self, time: Floats) -> Values:
        return self._values[np.searchsorted(self._times, time, "right")]


class _OfCalendar(_OfTime):
    may_be_missing = False

    def __init__(self, history: History) -> None:
        super().__init__(history)
        if not history.facts.clock.dated:
            raise InputError("this needs times that are dates. Give dates, or put the calendar in `globals`.")

    def _local(self, time: Floats) -> Any:
        import pandas as pd

        moments = np.round(time * 86400e6).astype("datetime64[us]")
        return pd.DatetimeIndex(moments, tz="UTC").tz_convert(self.history.facts.clock.zone)

    def jumps(self, start: float, end: float) -> Floats:
        if end - start > _LONGEST_PERIOD:
            raise InputError("The period is over 500 years long. Set start and end under [sample].")
        times = np.arange(np.floor(start * _QUARTERS), np.ceil(end * _QUARTERS)) / _QUARTERS
        return times[run_starts(*np.atleast_2d(self.at(times).T))]


@term("weekday")
class Weekday(_OfCalendar):
    levels = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

    def at(self, time: Floats) -> Values:
        return self._local(time).day_of_week.to_numpy(float)


@term("hour")
class Hour(_OfCalendar):
    """A level for each hour or, with ``harmonics``, the sines and cosines of a cyclic curve, at the hour's middle."""

    def __init__(self, history: History, *, harmonics: int = 0) -> None:
        super().__init__(history)
        if type(harmonics) is not int or not 0 <= harmonics <= 11:
            raise InputError("harmonics must be a whole number from 1 to 11.")
        self._table: Floats = np.arange(24.0)
        if not harmonics:
            self.levels = tuple(f"{hour:02}:00" for hour in range(24))
            return
        waves = [(wave, k) for k in range(1, harmonics + 1) for wave in (np.sin, np.cos)]
        self.elements = tuple(f"{wave.__name__} {k}" for wave, k in waves)
        self._table = np.column_stack([wave(2 * np.pi * k * (self._table + 0.5) / 24) for wave, k in waves])

    def at(self, time: Floats) -> Values:
        return self._table[self._local(time).hour.to_numpy()]
