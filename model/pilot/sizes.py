"""How many controls and candidates the data can afford, from the events up to a horizon that seldom moves."""

from dataclasses import replace

import numpy as np

from remscale.data_specs.limits import MAX_CONTROLS
from remscale.data_specs.manifests import Sampling
from remscale.data_specs.settings.sample import Sample
from remscale.features.arrays import just_after
from remscale.features.risk_sets.cases import iter_cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.mixture import standing_nodes

_GRID = 2 ** (1 / 3)  # the ratio of one horizon's events to the last: about four years of patents
_WHOLE_MEMBERS = 2**20  # up to so many in all, whole risk sets are quicker than a pilot
_STORED_MEMBERS = 2**22  # these are fitted in a few seconds
_FOR_NODE_EFFECTS = 16  # times as many
_MOST_CONTROLS = 32  # sampling then adds about 3% to the variance, if the mixture is good
FEWEST_CANDIDATES = 8
_CANDIDATES, _CANDIDATES_PER_EVENT = 2**27, 3  # the most that are scored by default: the larger of these
_SHARE_POOLS_FROM = 2**20  # events
_REFERENCE_EVENTS, _REFERENCE_CONTROLS = 2**16, 2**17  # these fix the zero of an effect to 0.3% of its spread
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 256
_NODE_COST = 0.3  # of weighing a node, in candidates
_NODES_PER_CELL, _MOST_BRANCHES = 40, 24


def on_grid(count: int, *, up: bool = False) -> int:
    """Round down, or up, to a step of a fixed geometric grid.

    >>> on_grid(59_835), on_grid(65_000), on_grid(65_536), on_grid(100, up=True)
    (52015, 52015, 65536, 101)
    """
    steps = [int(_GRID ** (k % 3) * 2 ** (k // 3)) for k in range(3 * count.bit_length() + 1)]
    return next(step for step in steps if step >= count) if up else max(step for step in steps if step <= count)


def find_horizon(risk: RiskSet) -> tuple[float, int]:
    """Give the time of the last event that decides the design, and count the modelled events until then."""
    log, sample = risk.history.events, risk.sample
    if risk.nodes.all_eligible and not sample.filters_events and not risk.history.facts.entry_inferred:
        first = log.count_before(risk.start)
        if (count := log.count_before(just_after(risk.end)) - first) > 0:
            return log.time_of(first + on_grid(count) - 1), on_grid(count)
    count = left = on_grid(sum(cases.time.size for cases in iter_cases(risk)))
    for cases in iter_cases(risk):
        if left <= cases.time.size:
            break
        left -= cases.time.size
    return float(cases.time[left - 1]), count


def with_reference(sampling: Sampling, n_events: int) -> Sampling:
    """Add uniform controls for enough of the events."""
    controls = int(np.clip(_REFERENCE_CONTROLS // min(n_events, _REFERENCE_EVENTS), 1, 16))
    return replace(sampling, reference_share=min(1.0, _REFERENCE_EVENTS / n_events), reference_controls=controls)


def choose_controls(sample: Sample, n_events: int) -> int:
    affordable = int(np.clip(_STORED_MEMBERS // n_events, 1, _MOST_CONTROLS))
    return sample.controls or min(affordable, sample.candidates or affordable)


def controls_for_node_effects(sample: Sample, n_events: int) -> int:
    """Afford more. A node's effect rests on the sets that it is in, and a rough one biases the other effects."""
    return choose_controls(sample, max(1, n_events // _FOR_NODE_EFFECTS))


def whole_sets(risk: RiskSet, n_events: int) -> Sampling | None:
    """Take every member, if the controls would hold them all anyway or if that is cheap."""
    sample, most = risk.sample, max(risk.most_members - 1, 1)
    fits = most <= choose_controls(sample, n_events)
    cheap = not sample.controls and most <= MAX_CONTROLS and most * n_events <= _WHOLE_MEMBERS
    if sample.candidates or not (fits or cheap):
        return None
    # Room for a few more nodes keeps the earlier shards when they come.
    controls = min(on_grid(most, up=True), sample.controls or MAX_CONTROLS)
    return with_reference(Sampling(proposal="whole", controls=controls), n_events)


def first_sampling(risk: RiskSet, horizon: float, n_events: int, n_known_pairs: int) -> tuple[Sampling, bool]:
    """Size the blocks and the cells, and tell whether the pairs with a history can be weighed at each freeze."""
    history, controls = risk.history, choose_controls(risk.sample, n_events)
    shared = n_events > _SHARE_POOLS_FROM and not risk.is_matched
    n_nodes = int(np.searchsorted(history.entry, horizon, "right"))
    # Freezing may cost half as much as the pools do.
    budget = n_events * max(controls, choose_controls(Sample(), n_events), _CANDIDATES_PER_EVENT) / 2
    with_pairs = n_known_pairs * _FEWEST_BLOCKS <= budget
    cost = _NODE_COST * n_nodes + (n_known_pairs / 2 if with_pairs else 0)
    n_blocks = np.clip(budget / cost, _FEWEST_BLOCKS, _MOST_BLOCKS)
    span = history.events.count_before(horizon) - history.events.count_before(risk.start)
    sampling = Sampling(
        proposal="model",
        controls=controls,
        candidates=risk.sample.candidates or max(controls, FEWEST_CANDIDATES),
        shared=shared,
        pilot_events=n_events,
        horizon=horizon,
        block_events=max(1, int(span / n_blocks)),
        branches=int(np.clip((standing_nodes(risk, horizon).size / _NODES_PER_CELL) ** 0.5, 3, _MOST_BRANCHES)),
    )
    return with_reference(sampling, n_events), with_pairs


def most_candidates(sampling: Sampling, events_per_pool: float, cost: float) -> int:
    """Give the size of the largest pool that is affordable, if a candidate has the ``cost`` of so many pairs."""
    per_event = max(_CANDIDATES / cost / sampling.pilot_events, _CANDIDATES_PER_EVENT)
    return int(np.clip(per_event * events_per_pool, sampling.controls, MAX_CONTROLS))
