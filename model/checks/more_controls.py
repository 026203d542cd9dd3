"""Refit a subsample with ten times the controls. A right model's estimates stay put; a wrong one's move."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from remscale.data_specs.formula import statistics_of
from remscale.data_specs.limits import MAX_CONTROLS
from remscale.data_specs.model import Model
from remscale.data_specs.settings.sample import Sample
from remscale.data_specs.summaries import Z95
from remscale.features.shards.build import build_shards
from remscale.features.vectors.mapped import Vectors
from remscale.model.sampled import fit_sampled
from remscale.model.sampled_fit import SampledFit
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.event_store import EventStore

_MEMBERS = 2_000_000  # in the larger of the two samples
_MOVED = 2.5  # standard errors of the smaller sample, which overstate those of the difference


def check_controls(
    store: EventStore,
    vectors: Vectors | None,
    sample: Sample,
    model: Model,
    n_events: int,
    scratch: Path,
    resources: Resources,
) -> dict[str, Any]:
    """Compare fits to the same events with ``sample.controls`` and with ten times as many.

    For each term, ``change`` is the root mean square difference of the two centred effects over the controls, and
    ``standard_errors`` is the same in units of the first fit's standard error.
    """
    more = min(10 * sample.controls, MAX_CONTROLS)
    fewer = more // 10  # the study's own number, unless ten times that would pass the limit
    share = sample.sender_share * min(1.0, _MEMBERS / (more + 1) / n_events)
    # Splines and DREAM estimate the same curves, and splines are quicker.
    settings = replace(model, kind="linear" if model.kind == "linear" else "spline", bands="sandwich")

    def refit(controls: int) -> SampledFit:
        design = replace(sample, controls=controls, sender_share=share)
        shards = build_shards(store, vectors, design, statistics_of(model.terms), scratch / str(controls), resources)
        return fit_sampled(shards, settings, resources)

    few, many = refit(fewer), refit(more)
    others, terms = {effect.label: effect for effect in many.design.effects}, {}
    for effect in few.design.effects:
        grid, banded = effect.grid(), few.banded[effect.label]
        points = slice(len(next(iter(grid.values()))))
        gap = others[effect.label].evaluate(many.table[many.design.cells_of(effect)], grid) - banded.estimate[points]
        error = (banded.upper - banded.lower)[points] / (2 * Z95)
        known = np.isfinite(gap) & (error > 0) & (banded.density[points] > 0)
        if known.any():
            weight = banded.density[points][known]
            squares = (gap[known] - np.average(gap[known], weights=weight)) ** 2
            change = float(np.sqrt(np.average(squares, weights=weight)))
            scale = float(np.sqrt(np.average(error[known] ** 2, weights=weight)))
            terms[effect.label] = {"change": change, "standard_errors": change / scale}
    moved = [label for label, row in terms.items() if row["standard_errors"] > _MOVED]
    verdict = (
        f"The estimates move: with {more} controls in place of {fewer}, {', '.join(moved)} changed by more "
        "than sampling explains. The model misses something, so its estimates depend on the number of controls. "
        "Add terms, make linear ones smooth, use more controls, or fit the whole risk set."
        if moved
        else f"The estimates hold: with {more} controls in place of {fewer}, "
        "none changed by more than sampling explains."
    )
    return {"events": few.summary()["events_modelled"], "terms": terms, "moved": moved, "verdict": verdict}
