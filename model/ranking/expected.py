"""Each receiver's observed events, and those that a fit expects.

A modelled event gives every member of its whole risk set the share exp(score) / sum of exp(score). A receiver's
expected count is the sum of its shares, so the expected counts add up to the observed ones.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import TIME, parse_call, parse_formula
from remscale.features.arrays import Floats, Ints, Nodes, run_starts
from remscale.features.calendar import years_of
from remscale.features.candidates import Candidates
from remscale.features.risk_sets.cases import Cases, iter_cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.terms import build_terms, columns_of
from remscale.features.whole_sets.sweep import TiedCases, WholeSets, count_columns, statistics_at
from remscale.model.fit import Fit
from remscale.model.ranking.prediction import scorer_of
from remscale.model.ranking.ranks import MAX_CELLS
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.runtime.progress import progress

_AT_ONCE = 2**16  # receivers, whose statistics stay in the cache
_NODE_BYTES = 80  # for each thread: scores, two sums and some tallies


class Counts(NamedTuple):
    """By node."""

    year: float | None
    observed: Ints
    expected: Floats


def expected_counts(
    fit: Fit, risk: RiskSet, statistics: Sequence[str], chosen: Sequence[str], *, by_year: bool
) -> Iterator[Counts]:
    """Give the counts of all modelled events, or of each year's, from the ``chosen`` entries of ``terms`` or all."""
    if risk.unordered or not risk.has_receivers:
        raise InputError("Expected counts are by receiver, and this study's members have none.")
    history, first = risk.history, _Shares(fit, risk, statistics, chosen)
    n_cells = 0.0
    for cases in iter_cases(risk):
        n_cells += first.count_cells(TiedCases.of(cases, risk))
        if n_cells > MAX_CELLS:
            raise InputError(
                f"Expected counts would visit over {MAX_CELLS:.0e} values, which is the limit. Choose only terms of "
                "the receiver, or model fewer events."
            )
    n_threads = history.budget.take_workers(_NODE_BYTES * history.n_nodes)
    lanes = [first, *(_Shares(fit, risk, statistics, chosen) for _ in range(1, n_threads))]

    def pieces() -> Iterator[tuple[float | None, Cases]]:
        for cases in iter_cases(risk):
            years = years_of(history.facts.clock, cases.time) if by_year else np.zeros(cases.time.size)
            for start, stop in pairwise([*np.flatnonzero(run_starts(years)), years.size]):
                yield float(years[start]) if by_year else None, cases.take(slice(start, stop))

    with progress("Summing expected events", n_cells) as advance:
        for year, own in groupby(pieces(), key=lambda piece: piece[0]):
            counts = Counts(year, np.zeros(history.n_nodes, np.int64), np.zeros(history.n_nodes))
            for _, cases in own:
                groups = TiedCases.of(cases, risk)
                np.add.at(counts.observed, cases.receiver, 1)
                tasks = zip(lanes, np.array_split(np.arange(groups.times.size), n_threads), strict=True)
                for found in Threads(n_threads).stream(lambda task: task[0].total(groups, task[1]), tasks):  # noqa: B023
                    np.add(counts.expected, found, out=counts.expected)
                advance(first.count_cells(groups))
            yield counts


class _Shares:
    """Sums the receivers' shares, for one thread. Effects of the receiver alone are evaluated once for each time."""

    def __init__(self, fit: Fit, risk: RiskSet, statistics: Sequence[str], chosen: Sequence[str]) -> None:
        self._risk, terms = risk, build_terms(statistics, risk.history)
        of_column = {column.name: name for name, term in terms.items() for column in columns_of(name, term)}
        effects = {label: {of_column.get(name, name) for name in own} for label, own in fit.effect_inputs().items()}
        if absent := set().union(*effects.values()) - {TIME, *terms}:
            raise InputError(f"The model has {min(absent)!r}, which this study does not compute. Use its own study.")
        effects = _choose(effects, chosen) if chosen else effects
        of_receiver = {TIME, *(name for name, term in terms.items() if term.scope == "receiver")}
        sides = []
        for alone in (True, False):
            own = {label: names for label, names in effects.items() if (names <= of_receiver) == alone}
            needed = {name: term for name, term in terms.items() if any(name in names for names in own.values())}
            sides.append((needed, scorer_of(fit.with_only(own), needed) if own else None))
        (self._receiver_terms, self._receiver_score), (self._pair_terms, self._pair_score) = sides
        # Then the risk sets of one time differ only in that a sender is not its own receiver.
        self._alike = risk.fixed_sender and not self._pair_score and risk.is_complete

    def count_cells(self, groups: TiedCases) -> float:
        at_risk = np.searchsorted(self._risk.history.entry, groups.times, "right").sum(dtype=float)
        pairs = 0.0 if self._alike else groups.size.sum(dtype=float)
        return float(at_risk * count_columns(self._receiver_terms) + pairs * max(count_columns(self._pair_terms), 1))

    def total(self, groups: TiedCases, steps: Ints) -> Floats:
        """Sum the shares of the events at these ascending steps."""
        risk, sets = self._risk, WholeSets(self._risk, self._pair_terms, groups.times)
        total, base, n_events = np.zeros(risk.history.n_nodes), np.zeros(risk.history.n_nodes), np.diff(groups.offsets)
        for step in steps.tolist():
            time, own = groups.times[step], slice(*np.searchsorted(groups.step, [step, step + 1]))
            receivers = risk.receivers_at(time)
            self._score_receivers(receivers, time, base)
            if self._alike and self._add_alike(receivers, base, groups.sender[own], n_events[own], time, total):
                continue
            for arguments, count in zip(groups.sets(own), n_events[own], strict=True):
                self._add_swept(sets, arguments, time, base, count, total)
        return total

    def _score_receivers(self, receivers: Nodes, time: float, out: Floats) -> None:
        if self._receiver_score:
            for first in range(0, receivers.size, _AT_ONCE):
                nodes = receivers[first : first + _AT_ONCE]
                statistics = statistics_at(self._receiver_terms, Candidates(nodes, nodes, np.full(nodes.size, time)))
                out[nodes] = self._receiver_score(self._receiver_terms, statistics, time)

    def _add_alike(
        self, receivers: Nodes, base: Floats, sender: Nodes, n_events: Ints, time: float, total: Floats
    ) -> bool:
        """Add all the events of one time, unless a sender's own weight would swamp the others' in rounding."""
        nodes, top = self._risk.nodes, base[receivers].max()
        weight = np.exp(base[receivers] - top)
        own = np.exp(np.where(nodes.receives[sender] & nodes.is_present(sender, time), base[sender] - top, -np.inf))
        if own.max() > weight.sum() / 2:
            return False
        rate = n_events / (weight.sum() - own)
        total[receivers] += weight * rate.sum()
        np.subtract.at(total, sender, own * rate)
        return True

    def _add_swept(
        self, sets: WholeSets, arguments: tuple[int, int, Nodes], time: float, base: Floats, count: int, total: Floats
    ) -> None:
        columns = []
        for block in sets.blocks(*arguments):
            score = base[block.receiver]
            if self._pair_score:
                score += self._pair_score(self._pair_terms, block.statistics, time)
            score[~block.allowed] = -np.inf
            width, top = int(np.searchsorted(block.sender, block.sender[0], "right")), max(score.max(), -1e300)
            columns.append((block.receiver[:width].copy(), np.exp(score - top).reshape(-1, width).sum(axis=0), top))
        highest = max(top for _, _, top in columns)
        scale = count / sum(weight.sum() * np.exp(top - highest) for _, weight, top in columns)
        for receivers, weight, top in columns:
            total[receivers] += weight * (scale * np.exp(top - highest))


def _choose(effects: dict[str, set[str]], entries: Sequence[str]) -> dict[str, set[str]]:
    """Keep the effects, each given with its statistics, that these entries of ``terms`` gave."""
    kept: dict[str, set[str]] = {}
    for entry in entries:
        wanted = {parse_call(name).canonical for name in parse_formula(entry).inputs}
        own = {label: names for label, names in effects.items() if {parse_call(n).canonical for n in names} == wanted}
        if not own:
            raise InputError(f"{entry!r} is no term of this model. {suggest(entry, effects)}")
        kept |= own
    return kept
