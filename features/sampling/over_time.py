"""Points for the timing likelihood: candidates at moments between the events, each weighted by what it stands for.

The sum over points of weight times rate is an unbiased estimate of the integral of the total rate, for any
coefficients. Each wait for a modelled event gets points of its own, so the work moves forward through the events.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints, Values, just_after, ranges
from remscale.features.candidates import Candidates
from remscale.features.draws import DEALT, MOMENTS, uniform
from remscale.features.risk_sets.cases import Cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.mixture import BlockMixtures
from remscale.features.sampling.scores import score_of
from remscale.features.terms.columns import TermColumns

_LARGEST_EXPONENT = 300.0
_LONGEST_WAIT = 4096  # in mean waits: a longer one gets no more points


class Waits(NamedTuple):
    """Stretches of time, each from ``since`` until its case. One that ends the period has a made-up case."""

    cases: Cases
    since: Floats
    is_real: Flags

    @classmethod
    def of(cls, cases: Cases, since: float, until: float | None = None) -> "Waits":
        """Give the waits of consecutive cases, the first from ``since``, and any that follows them ``until`` an end."""
        n_cases = cases.time.size
        if until is not None:
            last = cases.take(slice(-1, None))
            cases = Cases.join([cases, last._replace(event=~last.event, time=np.array([until]))])
        return cls(cases, np.r_[since, cases.time][:-1], np.arange(cases.time.size) < n_cases)

    @classmethod
    def join(cls, pieces: Sequence["Waits"]) -> "Waits":
        cases, *others = zip(*pieces, strict=True)
        return cls(Cases.join(cases), *map(np.concatenate, others))

    def take(self, rows: Flags | Ints | slice) -> "Waits":
        return Waits(self.cases.take(rows), self.since[rows], self.is_real[rows])


class Points(NamedTuple):
    """Cases and points together, in ascending order of time."""

    candidates: Candidates
    columns: dict[str, Values]
    weight: Floats  # the members, times the time, for which a point stands; 0 for a case
    lot: Floats  # a number in [0, 1) that is its own

    @classmethod
    def join(cls, pieces: Sequence["Points"]) -> "Points":
        candidates, columns, *others = zip(*pieces, strict=True)
        return cls(
            Candidates._make(map(np.concatenate, zip(*candidates, strict=True))),
            {name: np.concatenate([own[name] for own in columns]) for name in columns[0]},
            *map(np.concatenate, others),
        )

    @property
    def is_case(self) -> Flags:
        return self.weight == 0

    def take(self, rows: Values) -> "Points":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Points(self.candidates.take(rows), columns, self.weight[rows], self.lot[rows])

    def score(self, design: SamplingDesign) -> Floats:
        return score_of(design.tables, self.columns, self.candidates.time)

    def events(self, design: SamplingDesign) -> Floats:
        """Give the events that a pilot expects of what each point stands for."""
        return self.weight * np.exp(np.minimum(self.score(design) + design.sampling.log_rate, _LARGEST_EXPONENT))

    def thinned(self, chance: Floats) -> "Points":
        """Keep the cases, and each point with its ``chance``, which its weight and its lot then allow for."""
        chance = np.where(self.is_case, 1, np.minimum(chance, 1))
        rows = np.flatnonzero(self.lot < chance)
        kept = self.take(rows)
        return kept._replace(weight=kept.weight / chance[rows], lot=kept.lot / chance[rows])


class TimeProposal:
    """One thread uses it."""

    def __init__(self, risk: RiskSet, columns: TermColumns, design: SamplingDesign) -> None:
        self._risk, self._columns, self._sampling = risk, columns, design.sampling
        self._mixtures = BlockMixtures(risk, columns, design)
        self._drifts = any(term.drifts for term in columns.terms.values())

    def draw(self, waits: Waits) -> Iterator[Points]:
        """Spread half of the points evenly over the waits, and half evenly over time."""
        length, sampling = waits.cases.time - waits.since, self._sampling
        counts = np.round(sampling.candidates / 2 * (1 + np.minimum(length / sampling.pace, _LONGEST_WAIT)))
        counts = np.where(length > 0, counts.clip(1), 0).astype(np.int64)
        for rows in self._mixtures.batches(waits.since, lambda rows: 1 + counts[rows]) if counts.size else ():
            if (points := self._fill(waits.take(rows), counts[rows])).lot.size:
                yield points

    def _fill(self, waits: Waits, counts: Ints) -> Points:
        risk, mixture, cases, seed = self._risk, self._mixtures.latest, waits.cases, self._risk.sample.seed
        assert mixture
        wait, number = ranges(np.zeros_like(counts), counts)
        place = (number + uniform(seed, MOMENTS, cases.event[wait], number)) / counts[wait]
        length = (cases.time - waits.since)[wait]
        span = length / counts[wait]
        if self._drifts:  # rates move fastest just after an event
            place, span = place**2, 2 * place * span
        time = np.clip(waits.since[wait] + length * place, just_after(waits.since)[wait], cases.time[wait])
        moments = Candidates(cases.sender[wait], cases.receiver[wait], time)
        some = np.flatnonzero(risk.sizes(moments))
        drawn, types, at_risk = mixture.draw(seed, cases.event[wait[some]], number[some], moments.take(some))
        kept, drawn, real = some[at_risk], drawn.take(at_risk), cases.take(waits.is_real)
        weight = span[kept] / np.exp(mixture.log_chance(mixture.chances(drawn))) if kept.size else span[kept]

        # A case follows the points of its wait.
        is_case = np.zeros(kept.size + real.time.size, bool)
        is_case[np.searchsorted(wait[kept], np.arange(real.time.size), "right") + np.arange(real.time.size)] = True

        def merged(of_points: Values, of_cases: Values | float) -> Values:
            out = np.empty(is_case.size, of_points.dtype)
            out[~is_case], out[is_case] = of_points, of_cases
            return out

        candidates = Candidates(
            merged(drawn.sender, real.sender), merged(drawn.receiver, real.receiver), merged(drawn.time, real.time)
        )
        columns = self._columns.at(candidates, types=merged(types[at_risk], real.type)) if is_case.size else {}
        lot = uniform(seed, DEALT, cases.event[wait[kept]], number[kept])
        return Points(candidates, columns, merged(weight.clip(1e-300), 0.0), merged(lot, 0.0))
