"""Fit Cox's or Aalen's model to the whole risk set."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from remscale.data_specs.durations import duration
from remscale.data_specs.errors import InputError
from remscale.data_specs.model import EXACT_KINDS, Model
from remscale.data_specs.settings.sample import Sample
from remscale.features.history.history import History
from remscale.features.terms import check_terms, needs_vectors
from remscale.model.exact.aalen import fit_aalen
from remscale.model.exact.cox import fit_cox
from remscale.model.exact.fitted import AalenFit, CoxFit
from remscale.model.exact.problem import MAX_CELLS, ExactProblem, TooLarge
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.event_store import EventStore

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors

log = logging.getLogger(__name__)

_AFFORDABLE_EVENTS = 500_000
_AFFORDABLE_CELLS = MAX_CELLS / 10
_AFFORDABLE = Resources(memory_bytes=11 * 10**8)  # which bounds the changes listed, and so the time taken to tell
_COSINE_CELLS = 10  # a cosine costs about as much as this many plain columns


def fit_exact(
    store: EventStore, vectors: "Vectors | None", sample: Sample, settings: Model, resources: Resources
) -> CoxFit | AalenFit:
    """Fit ``settings.terms``, each linear. ``sample.controls`` and ``counter_match`` play no part."""
    if settings.kind not in EXACT_KINDS:
        raise InputError(f"kind = {settings.kind!r} is not an exact fit. Choose from: {', '.join(EXACT_KINDS)}.")
    bandwidth = None if settings.bandwidth is None else duration("bandwidth", settings.bandwidth, store.clock.unit)
    problem = ExactProblem(History.of(store, vectors, resources), sample, settings.terms)
    log.info(
        "Exact fit of %s events, in risk sets of up to %s.",
        f"{problem.cases.time.size:,}",
        f"{problem.groups.size.max():,}",
    )
    return fit_cox(problem) if settings.kind == "cox" else fit_aalen(problem, bandwidth)


def exact_is_affordable(store: EventStore, sample: Sample, statistics: Sequence[str]) -> bool:
    """Tell whether Cox's model would take no more than about a minute. This reads no vectors."""
    check_terms(statistics, sample.plugins)
    if store.n_events > _AFFORDABLE_EVENTS:
        return False
    others = [statistic for statistic in statistics if not needs_vectors([statistic])]
    try:
        problem = ExactProblem(History.of(store, None, _AFFORDABLE), sample, others or ["receiver_indegree"])
    except TooLarge:
        return False
    if len(others) == len(statistics):
        return problem.cells <= _AFFORDABLE_CELLS
    columns = len(problem.design.names) + _COSINE_CELLS * (len(statistics) - len(others))
    return bool(problem.groups.size.sum(dtype=float) * columns <= _AFFORDABLE_CELLS)
