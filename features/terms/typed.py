"""Terms of typed events, whose value depends on the candidate's type as well as its pair."""

from collections.abc import Sequence

import numpy as np

from remscale.features.arrays import Floats, Nodes, Values
from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.terms.base import Term, term
from remscale.features.terms.times import OfTime
from remscale.features.terms.wrappers import take_after


@term("type")
class EventType(OfTime):
    may_be_missing = False

    def __init__(self, history: History) -> None:
        super().__init__(history)
        self.levels = tuple(history.facts.types)
        self._code = float(self.levels.index(str(history.candidate_type)))

    def at(self, time: Floats) -> Values:
        return np.full(time.size, self._code)


class ByType(Term):
    """One instance of a statistic for each of the network's types. ``values`` takes the first."""

    def __init__(self, history: History, terms: Sequence[Term]) -> None:
        super().__init__(history)
        self._terms = terms
        take_after(self, terms[0])
        self.scope, self.harmonics = "dense", terms[0].harmonics

    def of_type(self, number: int) -> Term:
        return self._terms[number]

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return self._terms[0].values(sender, receiver, time)

    def typed_values(self, candidates: Candidates, types: Values | None) -> Values:
        if types is None:
            return self.values(*candidates)
        out = np.empty((types.size, len(self.elements)) if self.elements else types.size)
        for number, own in enumerate(self._terms):
            if (rows := np.flatnonzero(types == number)).size:
                out[rows] = own.values(*candidates.take(rows))
        return out

    @property
    def reads_receiver(self) -> bool:
        return self._terms[0].reads_receiver

    def digests(self) -> Sequence[str]:
        return self._terms[0].digests()

    def _inner_terms(self) -> list[Term]:
        return list(self._terms)
