"""Fit a model to sampled risk sets: DREAM, splines or linear effects, with bands."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import SAMPLED_KINDS, Model
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.features.arrays import Floats
from remscale.model.archive import State, load_archive, save_archive
from remscale.model.describing import describe
from remscale.model.design import CURVE_KNOTS, Design
from remscale.model.encoding import Encoder
from remscale.model.estimation import estimate
from remscale.model.fitted import SampledFit
from remscale.model.likelihood import Likelihood
from remscale.model.planning import Plan, make_plan
from remscale.pipeline.folder import digest
from remscale.pipeline.resources import Resources
from remscale.pipeline.shards import Shards

__all__ = ["SampledFit", "fit_loaded", "fit_sampled", "load_shards"]

log = logging.getLogger(__name__)

_GPU_EVENTS = 2_000_000  # below this, splines are fitted before PyTorch could be imported


@dataclass(frozen=True, slots=True)
class Loaded:
    """Shards that were surveyed and encoded, and are in memory or on the device as far as they fit."""

    plan: Plan
    likelihood: Likelihood
    totals: Floats  # each cell's weight among the controls


def fit_sampled(
    shards: Shards,
    settings: Model,
    resources: Resources,
    *,
    warm_start: SampledFit | None = None,
    checkpoint: Path | None = None,
) -> SampledFit:
    """Fit ``settings.terms``, or every column.

    Parameters
    ----------
    warm_start
        An earlier fit to similar data. It shortens the work; the result is the same within the tolerance.
    checkpoint
        A file in which DREAM keeps its progress. A fit with the same shards and settings resumes from it, and
        removes it when done.
    """
    return fit_loaded(load_shards(shards, settings, resources), settings, warm_start=warm_start, checkpoint=checkpoint)


def load_shards(shards: Shards, settings: Model, resources: Resources, *, by_sender: bool = False) -> Loaded:
    """Make the two passes that come before fitting. ``by_sender`` keeps the shards' clusters regardless."""
    if settings.kind not in SAMPLED_KINDS:
        raise InputError(
            f"kind = {settings.kind!r} needs the whole risk set, which shards do not hold. "
            f"Choose from: {', '.join(SAMPLED_KINDS)}."
        )
    with own_threads():
        plan = make_plan(shards, settings, resources)
        smooth = plan.design.first_linear > 0
        # Where the sender is part of the outcome, the events of one sender have a score that is not zero on
        # average, so clustering on them would widen the bands of its effects without limit.
        by_event = smooth and plan.survey.sender_is_chosen and not by_sender
        encoder = Encoder(shards, plan, resources, by_event=by_event)
        if smooth and _wants_gpu(settings, shards.n_events):
            from remscale.model.likelihood_torch import TorchLikelihood

            likelihood: Likelihood = TorchLikelihood(encoder, settings.seed, "cuda")
        else:
            likelihood = Likelihood(encoder, settings.seed)
        return Loaded(plan, likelihood, likelihood.control_totals())


def fit_loaded(
    loaded: Loaded, settings: Model, *, warm_start: SampledFit | None = None, checkpoint: Path | None = None
) -> SampledFit:
    """Do the rest of ``fit_sampled``."""
    plan, likelihood, totals = loaded.plan, loaded.likelihood, loaded.totals
    warm = warm_start is not None and warm_start.report["architecture"] == list(settings.layers)
    key = digest(
        STAGE_VERSIONS["fit"], likelihood.encoder.shards.snapshot.key, asdict(replace(settings, device="auto")), warm
    )

    def save(state: State) -> None:
        if checkpoint:
            save_archive(checkpoint, {"kind": "checkpoint", "key": key}, state)

    with own_threads():
        point = estimate(
            likelihood,
            plan,
            totals,
            settings,
            start=_carry_over(warm_start, plan.design) if warm_start else None,
            weights=warm_start.weights if warm_start and warm else None,
            resume=_read_checkpoint(checkpoint, key) if checkpoint else None,
            save=save if checkpoint else None,
        )
        fit = describe(likelihood, plan, totals, settings, point)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    return fit


@contextmanager
def own_threads() -> Iterator[None]:
    """Keep BLAS to one thread: passes have their own, and on small matrices its threads only wait."""
    with threadpool_limits(1, "blas"):
        yield


def _wants_gpu(settings: Model, n_events: int) -> bool:
    if settings.device == "cpu" or (settings.device == "auto" and settings.kind == "spline" and n_events < _GPU_EVENTS):
        return False
    import torch

    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InputError('device = "cuda", but PyTorch finds no GPU. Install a CUDA build, or set device = "auto".')
    return torch.cuda.is_available()


def _read_checkpoint(path: Path, key: str) -> State | None:
    try:
        meta, state = load_archive(path)
    except InputError:
        return None
    if meta.get("key") != key:
        return None
    log.info("Resuming from %s", path)
    return state


def _carry_over(previous: SampledFit, design: Design) -> Floats | None:
    """Tabulate an earlier fit on new knots, if it has the same terms."""
    old = {term.label: term for term in previous.design.terms}
    if set(old) != set(design.cells):
        return None
    table = np.zeros(design.size)
    for term in design.terms:
        source, cells = old[term.label], table[design.cells[term.label]]
        values = previous.table[previous.design.cells[term.label]]
        if source.form != term.form or source.names != term.names:
            return None
        if term.form == "linear":
            cells[:] = values
        else:
            cells[term.grid_cells()] = source.evaluate(values, term.grid())
            if term.has_missing:
                cells[CURVE_KNOTS] = values[CURVE_KNOTS]
    return table
