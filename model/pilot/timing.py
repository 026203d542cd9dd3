"""The pilot of the timing likelihood, in two stages.

The first starts from a fit to the order of some events up to the horizon, and says which points are worth keeping. The
second fits a sample of all the points and cases, since a quiet period weighs by its length and not by its events. Each
fits to controls that are taken from the points by its own last rate, until that rate settles.
"""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from remscale.data_specs.clock import Clock
from remscale.data_specs.errors import InputError, Unidentified
from remscale.data_specs.manifests import Column
from remscale.data_specs.model import Model
from remscale.data_specs.schemas import OWN_TIME
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.features.risk_sets.cases import iter_cases
from remscale.features.risk_sets.period import observed_period
from remscale.features.sampling.design import UNIFORM, SamplingDesign
from remscale.features.sampling.over_time import Points, TimeProposal, Waits
from remscale.features.shards.points import PointParts
from remscale.model.pilot.fitting import GROUP_MEMBERS, PilotFit
from remscale.model.pilot.rounds import Pilot
from remscale.model.pilot.sizes import FEWEST_CANDIDATES, most_candidates
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.folder import Part, digest
from remscale.pipeline.storage.shards import SampledSets, Shards, ShardsInMemory

log = logging.getLogger(__name__)

_MOST_ROUNDS = 8
_ROUGH, _SETTLED = 0.5, 0.05  # moves of the cases' log rates, at which each stage stops. The next is a share of that
_CASES, _POINTS = 2**17, 2**19  # of the second stage
_MEMBERS, _MOST_CONTROLS = 2**20, 16  # of a round


class TimingPilot(Pilot):
    """The first stage."""

    def run(self) -> SamplingDesign:
        """Give the design. If no term can be fitted, or the study asks for that, controls are uniform."""
        risk, sampling, events, notes = self._risk, self._design.sampling, self._risk.history.events, []
        start = observed_period(risk, next(iter_cases(risk)).time[0], np.inf)[0]
        if not (pace := (sampling.horizon - start) / sampling.pilot_events):
            raise InputError("The timing likelihood needs events at several times. Check the column of times.")
        size = max(2 * sampling.controls, min(FEWEST_CANDIDATES, most_candidates(sampling, 1, self._cost)))
        sampling = replace(sampling, shared=False, candidates=risk.sample.candidates or size, pace=pace)
        waits = Waits.join(
            [
                Waits.of(cases, max(start, events.time_of(first - 1)) if first else start).take(chosen)
                for cases, chosen, first in self._blocks()
            ]
        )
        if risk.sample.proposal != "uniform":
            self._design = SamplingDesign(sampling=sampling)
            with suppress(Unidentified):  # all terms may be of the time alone
                self._find_shares([waits.cases])
            try:
                points, resources = self._points(waits), self._free_resources()
                self._adopt(_settle(self._design, points, self._described, self._settings, resources, _ROUGH))
                return self._design
            except Unidentified as error:
                notes = [f"Controls are uniform, since the pilot fit failed: {error}"]
        controls = risk.sample.controls or (sampling.controls if notes else 1)
        even = replace(sampling, proposal="uniform", controls=controls, candidates=4 * controls, notes=notes)
        self._design = SamplingDesign(sampling=replace(even, shares={UNIFORM: 1.0}))
        return _with_rates(self._design, self._points(waits))

    def _points(self, waits: Waits) -> Points:
        found = list(TimeProposal(self._risk, self._columns, self._design).draw(waits))
        if all(own.is_case.all() for own in found):
            raise InputError('The events have too few times for a sampled timing fit. Use kind = "cox".')
        return Points.join(found)


def refine(design: SamplingDesign, settings: Model, seed: int, resources: Resources, parts: PointParts) -> Part:
    """Run the second stage, unless its design is stored."""

    def refined() -> SamplingDesign:
        with suppress(Unidentified):  # the fit to all events says why
            points = parts.sample(design, _CASES, _POINTS, seed)
            return _settle(design, points, list(parts.columns), settings, resources, _SETTLED)
        return design

    name = digest([part.name for part in parts.parts], STAGE_VERSIONS["fit"], settings.terms, settings.kind == "linear")
    return parts.folder.write(f"pilot-{name}.npz", lambda path: refined().save(path))


def _settle(
    design: SamplingDesign, points: Points, columns: list[Column], settings: Model, resources: Resources, enough: float
) -> SamplingDesign:
    """Improve the tables. If they never settle, their last move is taken as their gap."""
    cases = points.take(points.is_case)
    for _ in range(_MOST_ROUNDS):
        before, design = design, PilotFit.of(_as_sets(points, design, columns), settings, resources).improve(design)
        log.info("Pilot: the rates moved by %.3f.", moved := (cases.score(design) - cases.score(before)).std())
        if moved < enough:
            break
    gap = dict.fromkeys(design.sampling.linear, 0.0 if moved < enough else float(moved))
    return _with_rates(replace(design, sampling=replace(design.sampling, gap=gap)), points)


def _with_rates(design: SamplingDesign, points: Points) -> SamplingDesign:
    drawn, log_events = points.take(~points.is_case), np.log(points.is_case.sum())
    rate, even = (
        round(float(log_events - np.logaddexp.reduce(np.log(drawn.weight) + score)), 2)
        for score in (drawn.score(design), 0.0)
    )
    return replace(design, sampling=replace(design.sampling, log_rate=rate, even_log_rate=even))


def _as_sets(points: Points, design: SamplingDesign, columns: list[Column]) -> Shards:
    """Give each case controls from all the points, in proportion to their rates."""
    cases, score = np.flatnonzero(points.is_case), points.score(design)
    controls = int(np.clip(_MEMBERS // cases.size, 1, _MOST_CONTROLS))
    running = np.cumsum(points.weight * np.exp(np.minimum(score - score[~points.is_case].max(), 0)))
    taken = np.searchsorted(running, (np.arange(cases.size * controls) + 0.5) * running[-1] / (cases.size * controls))
    rows = np.vstack([cases, np.random.default_rng(0).permutation(taken).reshape(controls, cases.size)])
    (sender, receiver, time), values, _, _ = points.take(rows)
    sets = SampledSets(
        event=cases,
        time=time[0],
        cluster=cases,
        risk_set_size=np.zeros_like(cases),
        n_members=np.full(cases.size, 1 + controls, np.int16),
        sender=sender,
        receiver=receiver,
        offset=-score[rows],
        values=values | {OWN_TIME: time},
    )
    return ShardsInMemory(sets, columns, Clock(), GROUP_MEMBERS // (1 + controls))
