"""Fit a model to sampled risk sets: DREAM, splines or linear effects, with bands.

The shards are read twice: ``design/`` surveys them and places the knots, and ``data/`` encodes and keeps them. Then
``solvers.py`` finds the estimate, and ``bands/`` describes it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import NodeTerm, split_node_terms
from remscale.data_specs.model import NETWORK_KEYS, SAMPLED_KINDS, Model
from remscale.data_specs.settings.applicability import check_with_node_effects
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.model.bands.describing import describe
from remscale.model.checkpoint import Checkpoint
from remscale.model.data.cache import ShardCache
from remscale.model.data.clusters import Clusters
from remscale.model.data.devices import TorchDevice
from remscale.model.data.encoding import KnotPositions
from remscale.model.design.cells import CURVE_KNOTS
from remscale.model.design.planning import make_plan
from remscale.model.design.survey import Survey
from remscale.model.design.table import Design
from remscale.model.groupings import Groupings, choose_groupings
from remscale.model.likelihood.cpu import Likelihood
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.nodes.cache import NodeCache, factors_of
from remscale.model.sampled_fit import SampledFit
from remscale.model.solvers import estimate
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.storage.folder import digest
from remscale.pipeline.storage.shards import Shards

if TYPE_CHECKING:
    from remscale.model.dream.network import DreamNetwork

_GPU_EVENTS = 2_000_000  # below this, splines are fitted before PyTorch could be imported
_TORCH_BYTES = 55 * 10**7  # once imported, in the usual build, which has CUDA
_WORKING_SHARE = 0.15  # of the setting: scores by cluster, pairs of members, shuffled buffers and the allocator's slack
# A weight is held with its gradient, Adam's two moments, a checkpoint and the result; so is each unit at each knot.
_WEIGHT_BYTES, _ACTIVATION_BYTES = 40, 24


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
    return fit_problem(
        load_problem(shards, settings, resources), settings, warm_start=warm_start, checkpoint=checkpoint
    )


def untrained_network(shards: Shards, settings: Model, resources: Resources) -> "DreamNetwork":
    """Give the network that ``solver = "adam"`` would start from, for a training loop of your own."""
    from remscale.model.dream.plain_adam import starting_network

    return starting_network(load_problem(shards, replace(settings, device="cpu"), resources), settings)


def load_problem(shards: Shards, settings: Model, resources: Resources) -> SampledProblem:
    """Make the two passes that come before fitting."""
    if settings.kind not in SAMPLED_KINDS:
        raise InputError(
            f"kind = {settings.kind!r} needs the whole risk set, which shards do not hold. "
            f"Choose from: {', '.join(SAMPLED_KINDS)}."
        )
    with one_blas_thread():
        plan = make_plan(shards, settings, resources)
        design, survey, budget = plan.design, plan.survey, Budget(resources)
        if factors := factors_of(shards, node_terms(shards, settings), Threads(resources.workers)):
            check_with_node_effects(replace(settings, likelihood="timing" if shards.manifest.period else "order"))
        on_gpu = bool(design.tabulated) and not factors and _wants_gpu(settings, shards.n_events)
        if settings.kind == "dream":
            _claim_networks(design, settings, budget)
        if on_gpu or settings.kind == "dream":
            budget.take(_TORCH_BYTES)
        budget.take(_WORKING_SHARE * resources.memory_bytes)
        groupings = _groupings(shards, settings, survey)
        encoding = KnotPositions(design, Clusters(survey.clusters) if groupings else Clusters(by_event=True))
        if on_gpu:
            from remscale.model.likelihood.gpu import TorchLikelihood

            cache: ShardCache = ShardCache(shards, encoding, budget, device=TorchDevice("cuda"))
            likelihood: Likelihood = TorchLikelihood(cache, encoding, settings.seed)
        else:
            cache = NodeCache(shards, encoding, factors, budget) if factors else ShardCache(shards, encoding, budget)
            likelihood = Likelihood(cache, encoding, settings.seed)
        totals = drawn = likelihood.control_totals(survey.n_controls)
        if reference := shards.reference:
            own = KnotPositions(design, Clusters())
            cache = ShardCache(reference, own, Budget(replace(resources, memory_bytes=0)))
            totals = Likelihood(cache, own, settings.seed).control_totals(survey.n_controls)
        return SampledProblem(plan, likelihood, totals, drawn > 0, groupings)


def fit_problem(
    problem: SampledProblem, settings: Model, *, warm_start: SampledFit | None = None, checkpoint: Path | None = None
) -> SampledFit:
    """Estimate a loaded problem, and add the bands and the summary. The options are those of ``fit_sampled``."""
    start = problem.design.carry_over(warm_start.design, warm_start.table) if warm_start else None
    same_networks = warm_start and start is not None and warm_start.report.architecture == list(settings.layers)
    network = warm_start.state_dict if warm_start and same_networks else None
    shards_key = problem.likelihood.cache.shards.key
    saved = Checkpoint(
        checkpoint, digest(STAGE_VERSIONS["fit"], shards_key, asdict(replace(settings, device="auto")), bool(network))
    )
    with one_blas_thread():
        fit = describe(problem, settings, estimate(problem, settings, start=start, network=network, checkpoint=saved))
    saved.remove()
    return fit


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread: passes have their own, and on small matrices its threads only wait."""
    with threadpool_limits(1, "blas"):
        yield


def node_terms(shards: Shards, settings: Model) -> list[NodeTerm]:
    """List those of the model, which by default has every column of the shards."""
    statistics = dict.fromkeys(column.statistic for column in shards.columns if column.role == "level")
    return split_node_terms(settings.terms)[1] if settings.terms else list(filter(None, map(NodeTerm.of, statistics)))


def _groupings(shards: Shards, settings: Model, survey: Survey) -> Groupings | None:
    asked, sampling = settings.groupings, shards.manifest.sampling
    if asked == ("none",):
        if not (sampling and sampling.shared):
            return None
        # Events that share a pool are correlated through its members, however right the model is.
        asked = ("pair" if (survey.identities.receiver >= 0).all() else "sender",)
    groups = shards.node_groups(settings.cluster_attributes)
    return choose_groupings(
        asked, survey.identities, groups, reversible=shards.manifest.reversible, directed=shards.manifest.directed
    )


def _wants_gpu(settings: Model, n_events: int) -> bool:
    if settings.device != "auto":
        return settings.device == "cuda"
    if settings.kind == "spline" and n_events < _GPU_EVENTS:
        return False
    import torch

    return torch.cuda.is_available()


def _claim_networks(design: Design, settings: Model, budget: Budget) -> None:
    """Refuse networks that the memory cannot hold, and settings for networks where there is none."""
    count, usual = len(design.smooth), Model()
    if not count:
        for key in NETWORK_KEYS:
            if getattr(settings, key) != getattr(usual, key):
                raise InputError(f"[model] {key} would do nothing, since no term of this model is a curve. Remove it.")
    weights = sum(wide * out for wide, out in pairwise(settings.layers))
    needed = count * (weights * _WEIGHT_BYTES + sum(settings.layers) * CURVE_KNOTS * _ACTIVATION_BYTES)
    budget.require(
        needed,
        f"{count} networks of this architecture, with {weights:,} weights each,",
        "choose a smaller architecture",
    )
