"""Cox's model where each member of each risk set must be held in memory: for hyperevents, and with node effects."""

from dataclasses import replace

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import statistics_of
from remscale.data_specs.manifests import Sampling
from remscale.data_specs.model import Model
from remscale.data_specs.settings.sample import Sample
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.cases import all_cases
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.proposals import proposal_for
from remscale.features.shards.writing import join_batches
from remscale.features.terms import build_terms, check_members, check_terms, columns_of, level_names
from remscale.features.terms.attributes import node_groups
from remscale.model.sampled import fit_sampled
from remscale.model.sampled_fit import SampledFit
from remscale.pipeline.storage.shards import GROUP_EVENTS, ShardsInMemory

_MEMBER_BYTES, _COLUMN_BYTES = 40, 18  # as drawn, and as the fit holds them
_GROUP_MEMBERS = 2**18


def fit_enumerated(history: History, sample: Sample, settings: Model) -> SampledFit:
    """Fit linear effects to sampled sets that hold their whole risk sets."""
    if settings.ties == "efron":
        raise InputError('ties = "efron" does not go with hyperevents or node effects. Remove it.')
    statistics, facts = statistics_of(settings.terms), history.facts
    check_terms(statistics, sample.plugins)
    risk, terms = risk_set_of(history, sample), build_terms(statistics, history)
    check_members(terms, sample)
    columns, width = (
        [own for name, built in terms.items() for own in columns_of(name, built)],
        max(risk.most_members, 2),
    )
    event_bytes = width * (_MEMBER_BYTES + _COLUMN_BYTES * sum(len(own.levels or [0]) for own in columns))
    narrower = "set max_size in [sample], " if facts.is_hyper else ""
    refusal = InputError(
        f'kind = "cox" would hold {width:.3g} members for each event here, which the memory does not allow. Use '
        f'kind = "linear", which samples controls; or {narrower}model fewer events, or raise memory in [run].'
    )
    cases = all_cases(risk, history.budget.free_bytes // event_bytes, refusal)
    sampling = Sampling(proposal="whole", controls=width - 1)
    sets = join_batches(cases, proposal_for(risk, statistics, SamplingDesign(sampling=sampling)).draw(cases), risk)
    shards = ShardsInMemory(
        sets,
        columns,
        facts.clock,
        int(np.clip(_GROUP_MEMBERS // width, 1, GROUP_EVENTS)),
        level_names=level_names(terms),
        node_groups={name: node_groups(history, name) for name in settings.cluster_attributes},
        sampling=sampling,
        reversible=facts.reversible,
        directed=facts.directed,
    )
    fit = fit_sampled(shards, replace(settings, kind="linear"), history.resources)
    return replace(fit, report=replace(fit.report, kind="cox", sampling=None, gap=None))
