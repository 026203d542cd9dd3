"""Fit Cox's or Aalen's model to the whole risk set."""

import logging
from typing import TYPE_CHECKING

from remscale.data_specs.durations import duration
from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import split_node_terms
from remscale.data_specs.model import EXACT_KINDS, Model
from remscale.data_specs.settings.sample import Sample
from remscale.features.history.history import History
from remscale.model.exact.aalen import fit_aalen
from remscale.model.exact.cox import fit_cox
from remscale.model.exact.problem import ExactProblem
from remscale.model.fit import Fit
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.event_store import EventStore

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors

log = logging.getLogger(__name__)


def fit_exact(
    store: EventStore, vectors: "Vectors | None", sample: Sample, settings: Model, resources: Resources
) -> Fit:
    """Fit ``settings.terms``, each linear. ``sample.controls`` and ``counter_match`` play no part."""
    if settings.kind not in EXACT_KINDS:
        raise InputError(f"kind = {settings.kind!r} is not an exact fit. Choose from: {', '.join(EXACT_KINDS)}.")
    if store.manifest.is_hyper or split_node_terms(settings.terms)[1]:
        from remscale.model.exact.enumerated import fit_enumerated

        return fit_enumerated(History.of(store, vectors, resources), sample, settings)
    bandwidth = None if settings.bandwidth is None else duration("bandwidth", settings.bandwidth, store.clock.unit)
    problem = ExactProblem(History.of(store, vectors, resources), sample, settings.terms, settings)
    log.info(
        "Exact fit of %s events, in risk sets of up to %s.",
        f"{problem.cases.time.size:,}",
        f"{problem.groups.size.max():,}",
    )
    return fit_cox(problem, settings) if settings.kind == "cox" else fit_aalen(problem, bandwidth)
