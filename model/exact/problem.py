"""What an exact fit works on, and whether it can be afforded."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import Any, Self

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import TIME, statistics_of
from remscale.data_specs.model import Model
from remscale.data_specs.settings.sample import Sample
from remscale.data_specs.summaries import period_note
from remscale.features.arrays import offsets_of
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.cases import all_cases
from remscale.features.terms import build_terms, check_members, check_terms
from remscale.features.terms.base import TooManyChanges
from remscale.features.whole_sets.sweep import TiedCases, statistics_at
from remscale.model.exact.exposure import AT_END, Exposure
from remscale.model.exact.moments import SweptMoments, carried_moments
from remscale.model.linear_design import LinearDesign

MAX_EVENTS = 5_000_000
MAX_CELLS = 10**10  # members visited in one pass, times columns
_LONG_PASS_CELLS = 2 * 10**7  # about a tenth of a second
_PILOT_STRETCHES, _PILOT_ONE_IN = 4, 32  # the pilot's passes together cost less than one whole pass
_FIRST_POINTS = 4  # in each interval, where rates move within it
_INSTEAD = 'Use kind = "linear", which samples controls, or a shorter period.'


class TooLarge(InputError):
    """An exact fit would take too long."""


class ExactProblem:
    """The modelled events, their columns, and the means to sum over their risk sets."""

    def __init__(self, history: History, sample: Sample, entries: Sequence[str], settings: Model | None = None) -> None:
        settings = settings or Model()
        statistics = statistics_of(entries)
        check_terms(statistics, sample.plugins)
        self.risk = risk = risk_set_of(history, sample)
        self._terms = terms = build_terms(statistics, history)
        check_members(terms, sample)
        design = LinearDesign.of(entries, terms)
        too_many = TooLarge(
            f"An exact fit takes at most {MAX_EVENTS:,} modelled events, and fewer with over ten "
            f"coefficients. {_INSTEAD}"
        )
        cases = all_cases(risk, MAX_EVENTS / max(1, len(design.names) / 10), too_many)
        if risk.is_matched:  # events that share a risk set must be consecutive
            cases = cases.take(np.lexsort((risk.set_numbers(cases.sender, cases.receiver), cases.time)))
        self.cases, self.ties = cases, settings.ties
        if self.ties == "efron" and np.unique(np.c_[*cases.candidates, cases.type], axis=0).shape[0] < cases.time.size:
            raise InputError(
                'ties = "efron" supposes that a pair leaves the risk set when it fires, and here a pair fires twice at '
                'one time. Use "breslow".'
            )
        self.history_only = history.events.count - cases.time.size

        of_cases = statistics_at(terms, cases.candidates, cases.type)
        self.design = design = design.placed(of_cases, cases.time, settings.base)
        columns = design.matrix(of_cases, cases.time).T
        del of_cases
        # Second moments about a distant zero would lose the variance. A whole number keeps counts exact,
        # and a sparse term is measured from its background, which most pairs then need not store.
        self.origin = np.round(np.median(columns, axis=0))
        for effect, rows in zip(design.products, design.rows, strict=True):
            if not np.isfinite(columns[:, rows]).all():
                raise InputError(f"Term {effect.label!r} has values that are not finite. Correct or remove it.")
            if (term := terms.get(effect.label)) and term.of_type(0).scope == "sparse":
                background = {effect.label: np.full((len(term.elements) or 1, 1), term.background)}
                self.origin[rows] = effect.columns(background)[:, 0]
        self.columns = columns - self.origin  # (events, columns)

        self.exposure: Exposure | None = None
        self.points = 1  # of the exposure, in each interval
        drifts = TIME in (factor.statistic for factor in design.factors) or any(t.drifts for t in terms.values())
        if settings.likelihood == "timing":
            self._expose(1 if not drifts else AT_END if settings.drift == "hold" else _FIRST_POINTS)
        else:
            self._sum_over(TiedCases.of(cases, risk))

    def finer(self) -> Self:
        """Give the timing problem with twice as many points."""
        other = copy(self)
        other._expose(2 * self.points)
        return other

    def _expose(self, points: int) -> None:
        self.points, self.exposure = points, Exposure.of(self.risk, self._terms.values(), self.cases, points)
        self._sum_over(self.exposure.groups(self.risk, self.cases.time))

    def _sum_over(self, groups: TiedCases) -> None:
        risk, terms, design, self.groups = self.risk, self._terms, self.design, groups
        self.cells = float(groups.size.sum(dtype=float)) * (len(design.names) + 1)
        carried = None
        with suppress(TooManyChanges):
            carried = carried_moments(risk, terms, design, groups, self.origin)
            self.cells = carried.cells
        if self.cells > MAX_CELLS:
            swept = [
                effect.label
                for effect in design.products
                if effect.label not in terms or terms[effect.label].scope == "dense" or terms[effect.label].drifts
            ]
            reason = f", since {', '.join(swept)} can change for every member at every event" if swept else ""
            raise TooLarge(
                f"An exact fit would visit {self.cells:.1e} values in each pass{reason}. "
                f"The limit is {MAX_CELLS:.0e}. {_INSTEAD}"
            )
        self.moments = carried or SweptMoments(risk, terms, design, groups, self.origin)

    def pilot(self) -> Self | None:
        """Give the problem of a few short stretches from all over the period, if a whole pass is long."""
        groups, n_steps, slices = self.groups, self.groups.times.size, _PILOT_STRETCHES * _PILOT_ONE_IN
        if n_steps < slices or self.cells < max(_LONG_PASS_CELLS, slices / 2 * self.moments.jump_cells):
            return None
        kept = groups.step * slices // n_steps % _PILOT_ONE_IN == _PILOT_ONE_IN // 2
        counts = np.diff(groups.offsets)
        other = copy(self)
        other.groups = TiedCases(
            groups.times,
            groups.step[kept],
            groups.sender[kept],
            offsets_of(counts[kept]),
            groups.size[kept],
            groups.strata[kept],
        )
        other.columns = self.columns[np.repeat(kept, counts)]
        if self.exposure:
            other.exposure = self.exposure._replace(lengths=self.exposure.lengths[kept])
        return other

    def counts(self) -> dict[str, Any]:
        """Give the part of a summary that Cox and Aalen share."""
        return {
            "events_modelled": self.cases.time.size,
            "history_only": self.history_only,
            "largest_risk_set": int(self.groups.size.max()),
            "method": self.moments.method,
            "time_origin": self.design.time_origin,
        }

    def notes(self) -> list[str]:
        """Say what a reader of the coefficients needs to know about the columns and the settings."""
        notes = []
        if (origin := self.design.time_origin) is not None:
            moment = self.risk.history.facts.clock.spell(origin)
            notes.append(f"In products with time, time counts from {moment}, the median event's.")
        if self.exposure:
            facts, member = self.risk.history.facts, "pair" if self.risk.has_receivers else "sender"
            notes.append(period_note(facts.clock, self.exposure[:2], member))
        if (self.risk.sample.controls or 1) > 1:
            notes.append(
                "This fit uses the whole risk set. `controls` acts on exports and on the evaluation's baseline."
            )
        return notes
