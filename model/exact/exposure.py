"""The times at which the timing likelihood takes the total rate, and how much of the period each stands for."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import HOLDS_FROM
from remscale.features.arrays import Floats, distinct, just_after
from remscale.features.candidates import Candidates
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.terms import Term
from remscale.features.whole_sets.sweep import TiedCases

AT_END = 0  # as a number of points: one, at the end of each interval
_TIME_COLUMNS = {"changes": "time", "globals": "time", "pairs": HOLDS_FROM}


class Exposure(NamedTuple):
    """The integral of a rate over the period is its sum over ``times``, weighted by ``lengths``."""

    start: float
    end: float
    times: Floats
    lengths: Floats

    @classmethod
    def of(cls, risk: RiskSet, terms: Iterable[Term], case_times: Floats, points: int) -> "Exposure":
        """Cut the period wherever a rate may jump, and put so many ``points`` in each interval."""
        if risk.fixed_sender or risk.sample.match:
            raise InputError(
                'likelihood = "timing" gives every pair a rate, so it does not go with citations, receiver_choice or '
                "match. Remove it."
            )
        start = risk.start if risk.start > -np.inf else float(case_times[0])
        end = risk.end if risk.end < np.inf else float(case_times[-1])
        if not start < end:
            raise InputError("The period of observation has no length. Set start and end under [sample].")
        cuts = np.concatenate([[start, end], *_jumps(risk, start, end), *(term.jumps(start, end) for term in terms)])
        cuts = distinct(cuts[(start <= cuts) & (cuts <= end)])
        first, last, (places, weights) = cuts[:-1, None], cuts[1:, None], _rule(points)
        # A row of a table holds from its own time on, so an interval's last moment is the one before its end.
        times = np.clip(first + (last - first) * places, just_after(first), np.nextafter(last, -np.inf))
        times, which = np.unique(times.ravel(), return_inverse=True)
        return cls(start, end, times, np.bincount(which, ((last - first) * weights).ravel()))

    def groups(self, risk: RiskSet, case_times: Floats) -> TiedCases:
        """Give a risk set for each of ``times``, with the events from then until the next."""
        nobody = np.zeros(self.times.size, np.int32)
        offsets = np.r_[0, np.searchsorted(case_times, self.times[1:]), case_times.size]
        size = risk.sizes(Candidates(nobody, nobody, self.times))
        return TiedCases(self.times, np.arange(nobody.size), nobody - 1, offsets, size, np.c_[nobody, nobody])


def _jumps(risk: RiskSet, start: float, end: float) -> list[Floats]:
    history = risk.history
    found = [history.events.times_between(start, end), history.entry, risk.nodes.exit]
    for name, column in _TIME_COLUMNS.items():
        if (table := history.nodes.side_table(name)) is not None and column in table.column_names:
            found.append(table[column].to_numpy())
    return found


def _rule(points: int) -> tuple[Floats, Floats]:
    """Give places from 0 to 1, and their weights. They crowd towards 0, since rates move fastest just after an event.

    >>> places, weights = _rule(8)
    >>> round(float(weights @ places**-0.5), 2)
    2.0
    """
    if points <= 1:
        return np.array([1.0 if points == AT_END else 0.5]), np.ones(1)
    nodes, weights = np.polynomial.legendre.leggauss(points)  # in the cube root of the place
    root = (nodes + 1) / 2
    return root**3, 1.5 * weights * root**2
