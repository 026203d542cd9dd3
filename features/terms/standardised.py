"""A statistic less its mean, over its standard deviation, in each risk set."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Nodes, Values
from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.terms.base import Changes, Term, term
from remscale.features.terms.binding import build_term


@term("std")
class Standardised(Term):
    """It is 0 where the statistic is constant. Members without a value are left out of both moments."""

    nests = True
    unit = "standard deviations"

    def __init__(self, history: History, statistic: str) -> None:
        super().__init__(history)
        if history.facts.participants:
            raise InputError("std needs the moments of whole risk sets, which are too large for hyperevents.")
        self._statistic, self._inner = statistic, build_term(statistic, history)
        if self._inner.levels is not None or self._inner.elements or self._inner.role == "level":
            raise InputError(f"std takes one column of numbers, which {statistic!r} is not.")
        self.may_be_missing, self.symmetric, self.drifts = (
            self._inner.may_be_missing,
            self._inner.symmetric,
            self._inner.drifts,
        )
        if history.spreads and history.spreads.are_alike and self._inner.scope in ("sender", "receiver"):
            self.scope = self._inner.scope

    @cached_property
    def _spread(self) -> Callable[[Candidates], tuple[Floats, Floats]]:
        if self.history.spreads is None:
            raise InputError(f"std({self._statistic}) needs the risk sets of a study.")
        return self.history.spreads.of(self._statistic)

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        mean, deviation = self._spread(Candidates(sender, receiver, time))
        return (self._inner.values(sender, receiver, time) - mean) / np.where(deviation > 0, deviation, np.inf)

    def changes(self, times: Floats) -> Changes:
        return Changes.of_all_nodes(self.history, times)

    @property
    def reads_receiver(self) -> bool:
        return self._inner.reads_receiver

    def digests(self) -> Sequence[str]:
        return self._inner.digests()
