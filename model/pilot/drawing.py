"""From a store to the shards of one model: choose the design, and draw by it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from remscale.data_specs.errors import Unidentified
from remscale.data_specs.formula import split_node_terms, statistics_of
from remscale.data_specs.manifests import Sampling, ShardManifest
from remscale.data_specs.model import Model
from remscale.data_specs.settings.sample import Sample
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.groups import EventGroups
from remscale.features.sampling.design import SamplingDesign
from remscale.features.shards.build import build_shards, free_histories
from remscale.features.shards.plan import Recipes
from remscale.features.shards.points import PointParts
from remscale.features.terms import check_terms
from remscale.model.pilot.sizes import (
    choose_controls,
    controls_for_node_effects,
    find_horizon,
    whole_sets,
    with_reference,
)
from remscale.pipeline.capacity import check_shards
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder, Part, digest
from remscale.pipeline.storage.shards import Shards

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors

log = logging.getLogger(__name__)


def draw_shards(
    store: EventStore,
    vectors: "Vectors | None",
    sample: Sample,
    settings: Model,
    root: Path,
    resources: Resources,
    *,
    key: str = "",
) -> Shards:
    """Commit shards with the statistics of ``settings.terms``, and with the controls that ``sample`` asks for."""
    statistics, design, pilot = statistics_of(settings.terms), SamplingDesign.plain(sample), None
    if sample.draws_from_model(settings.kind) or sample.counter_match or settings.samples_times:
        check_terms(statistics, sample.plugins)
        design, pilot = _choose(
            store, History.of(store, vectors, resources), sample, settings, Folder(root.absolute(), "shards")
        )
        free_histories(store, vectors)  # the pilot's history is as large as the one that follows
    # With a period or a filter, the number of modelled events is not known beforehand.
    if (sample.start, sample.end) == (None, None) and not sample.filters_events:
        n_members = store.n_events * sample.sender_share * sample.receiver_share * (design.sampling.controls + 1)
        check_shards(n_members * (len(statistics) + 1), root)

    def refine(points: PointParts) -> Part:
        from remscale.model.pilot import timing

        return timing.refine(design, settings, sample.seed, resources, points)

    return build_shards(
        store,
        vectors,
        sample,
        statistics,
        root,
        resources,
        key=key,
        design=design,
        pilot=pilot,
        settings=settings,
        refine=refine,
    )


def _choose(
    store: EventStore, history: History, sample: Sample, settings: Model, folder: Folder
) -> tuple[SamplingDesign, Part | None]:
    """Give the design and, if it took a pilot, the part that keeps it for the next refresh."""
    recipes = Recipes(store, history, sample, statistics_of(settings.terms))
    risk = risk_set_of(history, sample)
    if settings.by:
        EventGroups(risk, settings.by, settings.breaks)  # a refusal comes before the pilot
    horizon, n_events = find_horizon(risk)
    if sample.counter_match:
        return SamplingDesign(sampling=with_reference(SamplingDesign.plain(sample).sampling, n_events)), None
    if not settings.samples_times and (whole := whole_sets(risk, n_events)):
        return SamplingDesign(sampling=whole), None

    if split_node_terms(settings.terms)[1]:
        risk.sample = sample = replace(sample, controls=controls_for_node_effects(sample, n_events))

    def write(path: Path) -> None:
        from remscale.model.pilot.rounds import Pilot
        from remscale.model.pilot.sets import SetPilot
        from remscale.model.pilot.timing import TimingPilot

        kind = SetPilot if history.facts.is_hyper else TimingPilot if settings.samples_times else Pilot
        try:
            design = kind(risk, settings, horizon, n_events).run()
        except Unidentified as error:
            note = f"Controls are uniform, since the pilot fit to the first {n_events:,} events failed: {error}"
            design = SamplingDesign(
                sampling=Sampling(proposal="uniform", controls=choose_controls(sample, n_events), notes=[note])
            )
        design.save(path)

    last = next(history.events.between(horizon, horizon)).partition
    asked = [settings.terms, settings.kind == "linear", sample.controls, sample.candidates, risk.start]
    asked += [settings.likelihood, sample.proposal == "uniform"]
    part = folder.write(
        f"pilot-{digest(recipes.up_to(last), STAGE_VERSIONS['fit'], asked, horizon, n_events)}.npz", write
    )
    design = SamplingDesign.load(folder.path(part.name))
    _explain_change(folder, design.sampling)
    return design, part


def _explain_change(folder: Folder, sampling: Sampling) -> None:
    earlier = ShardManifest.from_json(previous.content).sampling if (previous := folder.open()) else None
    if earlier and 0 < earlier.pilot_events != sampling.pilot_events:
        log.info(
            "The pilot now takes the first %s events, where it took %s, so all controls are drawn again.",
            f"{sampling.pilot_events:,}",
            f"{earlier.pilot_events:,}",
        )
