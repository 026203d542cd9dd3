"""Replay a study's modelled events from a fit, or continue them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.summaries import INTERCEPT
from remscale.features.arrays import Floats, Ints, Nodes, distinct, just_after, pair_code, run_starts
from remscale.features.candidates import Candidates
from remscale.features.history.growing import GrowingHistory, Stream
from remscale.features.risk_sets.cases import locate_cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.risk_sets.period import other_jumps
from remscale.model.simulation.rates import Rated, Rates, Simulated
from remscale.pipeline.runtime.progress import progress

MAX_EVENTS = 2_000_000  # of the history, since adding an event moves those that follow it in the index
_MARGIN = 2.0  # times the latest total rate: that at which events are proposed, to be thinned
_MOST_GROWTH = 10  # a replay in time may have so many times the observed events, or last so many times as long


class Script(NamedTuple):
    """What a simulation takes as given."""

    observed: Stream  # all events until the end of the modelled period
    modelled: Stream  # those of them with which the simulated events are compared
    past: Stream  # the history at the start
    kept: Stream  # later events that are not modelled, and happen as they did
    slots: Stream  # each is drawn again: it gives a time, a weight, a category, any fixed sender and any strata
    continues: bool

    @classmethod
    def of(cls, risk: RiskSet, n_events: int | None) -> "Script":
        """Plan a replay, or ``n_events`` more after the modelled period, which follow the last ones' pattern."""
        log = risk.history.events
        if log.count + (n_events or 0) > MAX_EVENTS:
            raise InputError(f"A simulation holds at most {MAX_EVENTS:,} events, with their history. Use fewer.")
        if n_events is not None and risk.sends_on_entry:
            raise InputError(
                "Citations cannot be continued, since that takes new nodes. Leave out the number of events."
            )
        is_case, events = (
            np.concatenate([locate_cases(risk, own, own)[1] for own in log.chunks]),
            Stream.of(risk.history),
        )
        cases = events.take(is_case)
        end = risk.end if risk.end < np.inf else cases.time[-1]
        observed = events.take(events.time <= end)
        if n_events is None:
            start = risk.start if risk.start > -np.inf else cases.time[0]
            kept = events.take(~is_case & (start <= events.time) & (events.time <= end))
            return cls(observed, cases, events.take(events.time < start), kept, cases, continues=False)
        rows = np.arange(cases.time.size - n_events, cases.time.size) % cases.time.size
        usual = np.ptp(cases.time) / cases.time.size or 1.0
        waits = np.r_[usual, np.diff(cases.time)][rows]
        waits[0] = waits[0] or usual
        slots = cases.take(rows)._replace(time=end + np.cumsum(waits))
        return cls(observed, cases.take(slice(-n_events, None)), observed, events.take(slice(0)), slots, continues=True)


class Replicate:
    """One simulated stream. With a model of the senders alone, the ``choice`` gives each event its receiver."""

    def __init__(self, model: Simulated, choice: Simulated | None, script: Script, rng: np.random.Generator) -> None:
        assert model.fit
        self._script, self._rng, self._report = script, rng, model.fit.report
        n_slots = script.slots.time.size
        self._most = n_slots if script.continues or not self._report.period else _MOST_GROWTH * n_slots + 100
        self.history = GrowingHistory(model.risk.history, script.past.time.size + script.kept.time.size + self._most)
        self.history.add(script.past)
        self._rates, self._choice = Rates(model, self.history, rng), choice and Rates(choice, self.history, rng)
        self._drawn, self._n_kept = [script.slots.take(slice(0))], 0

    def run(self) -> Stream:
        """Give the events that were drawn. ``history`` then has all."""
        with progress("Simulating", self._script.slots.time.size) as self._advance:
            if self._report.period:
                self._run_in_time(*self._report.period)
            else:
                self._run_in_order()
            self._add(np.inf, [])
        return Stream.join(self._drawn)

    def _run_in_order(self) -> None:
        slots, risk = self._script.slots, self._rates.risk
        sets = risk.set_numbers(slots.sender, slots.receiver)
        order = np.lexsort((sets, slots.time))
        slots, sets = slots.take(order), sets[order]
        for first, stop in pairwise([*np.flatnonzero(run_starts(slots.time)), sets.size]):
            self._add(np.nextafter(slots.time[first], -np.inf), [])
            cuts = pairwise([*first + np.flatnonzero(run_starts(sets[first:stop])), stop])
            tied = [slots.take(slice(*cut)) for cut in cuts]
            self._add(
                slots.time[first], [self._choose(own, self._rates.at(_first(own), own.time.size)) for own in tied]
            )

    def _run_in_time(self, start: float, end: float) -> None:
        """Propose events at a rate above the total, and accept each by their ratio (Ogata's thinning)."""
        script, rng, pace = self._script, self._rng, (end - start) / self._report.events_modelled
        anchors, first, last = self._sequences(start, end)
        if script.continues:
            start, end = end, end + _MOST_GROWTH * pace * (self._most + 10)
            first, last = np.full(first.size, start), np.full(first.size, end)
        risk, level = self._rates.risk, self._report.coefficients[INTERCEPT].estimate or 0.0
        others = other_jumps(risk, self._rates.columns.terms.values(), start, end)
        jumps = distinct(np.r_[others, risk.history.entry, risk.nodes.exit, script.kept.time, first, last, end])

        def rate(time: float) -> tuple[Rated, float]:
            open_ = anchors[(first <= time) & (time <= last), None]
            sets = [self._rates.at(Candidates(own, own, np.array([time]))) for own in open_] or [_NOBODY]
            rated = Rated._make(map(np.concatenate, zip(*sets, strict=True)))
            with np.errstate(over="ignore"):
                return rated, float(np.exp(level + rated.log_rate).sum())

        now, latest, count, total = start, start, 0, None
        self._add(start, [])
        while now < end and not (script.continues and count == self._most):
            bound = _MARGIN * (rate(just_after(now))[1] if total is None else total)
            wait = rng.exponential() / bound if bound else np.inf
            if count == self._most or not np.isfinite(bound):
                raise InputError(
                    f"The rates explode by {risk.history.facts.clock.spell(now)}: events beget ever more events. Wrap "
                    "counts in log1p(), or give them a window or a half-life."
                )
            # The rate is taken afresh at each jump, and whenever the time since the last event has doubled.
            limit = min(jumps[np.searchsorted(jumps, now, "right")], 2 * now - latest + pace)
            now, total = max(min(now + wait, limit), just_after(now)), None
            if now >= limit:
                self._add(now, [])
                continue
            rated, total = rate(now)
            if rng.random() * bound < total:
                slot = script.slots.take(rng.integers(script.slots.time.size, size=1))._replace(time=np.array([now]))
                self._add(now, [self._choose(slot, rated)])
                latest, count, total = now, count + 1, None

    def _sequences(self, start: float, end: float) -> tuple[Nodes, Floats, Floats]:
        """Give a sender of each sequence, and the first and the last time of its period."""
        risk, cases = self._rates.risk, self._script.modelled
        sequence = risk.strata[0].number(cases.sender)
        first = np.unique(sequence, return_index=True)[1]
        last = sequence.size - 1 - np.unique(sequence[::-1], return_index=True)[1]
        return (
            cases.sender[first],
            np.where(risk.start > -np.inf, start, cases.time[first]),
            np.where(risk.end < np.inf, end, cases.time[last]),
        )

    def _choose(self, slots: Stream, rated: Rated) -> Stream:
        """Fill tied slots from one risk set, as far as it has members."""
        rows, types = self._pick(rated, slots.time.size, self._rates.risk), self.history.facts.types
        events = slots.take(slice(rows.size))._replace(sender=rated.sender[rows], receiver=rated.receiver[rows])
        if types:
            events = events._replace(category=np.array(types, object)[rated.type[rows]])
        for row, number in enumerate(rated.type[rows].tolist()) if self._choice else ():
            assert self._choice
            sender = events.sender[row : row + 1]
            options = self._choice.at(Candidates(sender, sender, events.time[:1]))
            options = Rated._make(column[options.type == number] for column in options)
            events.receiver[row] = next(iter(options.receiver[self._pick(options, 1, self._choice.risk)]), -1)
        return events.take(events.receiver >= 0)

    def _pick(self, rated: Rated, count: int, risk: RiskSet) -> Ints:
        """Draw members in proportion to their rates: with replacement, unless a pair has only one event."""
        if not (rated.log_rate > -np.inf).any():
            return np.zeros(0, np.int64)
        if risk.pairs_repeat or count == 1:
            running = np.cumsum(np.exp(rated.log_rate - rated.log_rate.max()))
            return np.searchsorted(running, self._rng.random(count) * running[-1], "right")
        order = np.argsort(-rated.log_rate - self._rng.gumbel(size=rated.log_rate.size))
        return order[np.sort(np.unique(pair_code(rated.sender, rated.receiver)[order], return_index=True)[1])[:count]]

    def _add(self, time: float, drawn: list[Stream]) -> None:
        """Add the events that were drawn for this time, and those that are kept up to it."""
        kept, first = self._script.kept, self._n_kept
        self._n_kept = int(np.searchsorted(kept.time, time, "right"))
        if drawn or first < self._n_kept:
            self.history.add(Stream.join([kept.take(slice(first, self._n_kept)), *drawn]))
            self._drawn += drawn
            self._advance(sum(own.time.size for own in drawn))


_NOBODY = Rated(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.int8), np.zeros(0))


def _first(slots: Stream) -> Candidates:
    return Candidates(slots.sender[:1], slots.receiver[:1], slots.time[:1])
