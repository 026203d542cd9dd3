"""Terms of the time alone: the table of globals, the hour and the weekday.

Each is constant within a risk set. It has an effect of its own in the timing likelihood, and in any fit can modify
another term's.
"""

from collections.abc import Sequence

import numpy as np

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import canonical
from remscale.features.arrays import Floats, Nodes, Values, run_starts
from remscale.features.calendar import moments_of
from remscale.features.history.history import History
from remscale.features.terms.attributes import encode
from remscale.features.terms.base import Summand, Term, term

_QUARTERS = 96  # in a day: every time zone's hours start on one
_LONGEST_PERIOD = 365.25 * 500  # days


class OfTime(Term):
    """A term that is the same for all pairs."""

    symmetric = True

    def at(self, time: Floats) -> Values:
        raise NotImplementedError

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        new = run_starts(time)
        return self.at(time[new])[np.cumsum(new) - 1]

    def parts(self) -> Sequence[Summand]:
        return [Summand(self.history, "time", self.values)]


@term("global.")
class Global(OfTime):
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


class _OfCalendar(OfTime):
    may_be_missing = False

    def __init__(self, history: History) -> None:
        super().__init__(history)
        if not history.facts.clock.dated:
            raise InputError("this needs times that are dates. Give dates, or put the calendar in `globals`.")

    def jumps(self, start: float, end: float) -> Floats:
        if end - start > _LONGEST_PERIOD:
            raise InputError("The period is over 500 years long. Set start and end under [sample].")
        times = np.arange(np.floor(start * _QUARTERS), np.ceil(end * _QUARTERS)) / _QUARTERS
        return times[run_starts(*np.atleast_2d(self.at(times).T))]


@term("weekday")
class Weekday(_OfCalendar):
    levels = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

    def at(self, time: Floats) -> Values:
        return moments_of(self.history.facts.clock, time).day_of_week.to_numpy(float)


@term("hour")
class Hour(_OfCalendar):
    """A level for each hour or, with ``harmonics``, the hour's middle, as the input of a cyclic curve."""

    def __init__(self, history: History, *, harmonics: int = 0) -> None:
        super().__init__(history)
        if type(harmonics) is not int or not 0 <= harmonics <= 11:
            raise InputError("harmonics must be a whole number from 1 to 11.")
        self.harmonics = harmonics
        if harmonics:
            self.unit = "hours"
        else:
            self.levels = tuple(f"{hour:02}:00" for hour in range(24))

    def at(self, time: Floats) -> Values:
        return moments_of(self.history.facts.clock, time).hour.to_numpy(float) + (0.5 if self.harmonics else 0.0)
