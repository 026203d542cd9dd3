"""Cut the modelled period into shards, each named by all that decides its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from remscale.data_specs.settings.sample import Sample
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.features.history.events import CHUNK_EVENTS, Rows
from remscale.features.history.history import History
from remscale.features.risk_sets.cases import locate_cases, select_cases
from remscale.features.risk_sets.groups import EventGroups
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.risk_sets.period import observed_period
from remscale.features.sampling.design import SamplingDesign
from remscale.features.terms import build_terms, check_members, columns_of
from remscale.features.terms.reads import find_reads
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import digest
from remscale.pipeline.storage.shards import check_names

SHARD_CELLS = 2**25  # members times columns, at most: this bounds the memory of a task
_FIELDS = 4  # that a member has besides its statistics: two nodes, an offset and a share of its event's
_SET_TASKS, _TASK_SETS = 4, (2**13, 2**18)  # for hyperevents: shards of a chunk, and the bounds on one's candidates
_TASK_CANDIDATES, _MOST_TASKS = 2**19, 64  # work on pools is cut finer, so that small data uses every core


@dataclass(frozen=True, slots=True)
class ShardPlan:
    """One shard: the modelled events among some ``rows`` of a chunk."""

    name: str
    reference: str | None  # the name of the part with its uniform controls
    chunk: Rows
    rows: Rows
    since: float | None = None  # for the timing likelihood: when the wait for its first case began,
    until: float | None = None  # and the end of the period, if it has the last

    @property
    def names(self) -> list[str]:
        return [self.name, self.reference] if self.reference else [self.name]


class Recipes:
    """Digests of all that decides the statistics and the risk sets, up to the end of each partition."""

    def __init__(self, store: EventStore, history: History, sample: Sample, statistics: Sequence[str]) -> None:
        facts, terms = history.facts, build_terms(statistics, history)
        self.columns = [column for statistic, built in terms.items() for column in columns_of(statistic, built)]
        check_names(self.columns)
        check_members(terms, sample)
        self._partitions, self.period = store.partitions, facts.clock.period(sample)
        self.leaves_events_out = sample.filters_events or sample.sender_share * sample.receiver_share < 1
        reads = find_reads(list(terms), sample.plugins, store, history.vectors)
        self._settings = digest(
            STAGE_VERSIONS["features"],
            [facts.network, facts.clock.dated, facts.two_mode, facts.entry_inferred, facts.event_columns],
            replace(sample, start=None, end=None, plugins=(), proposal=None, controls=None, candidates=None),
            [(column.name, column.levels is None) for column in self.columns],
            reads.digest,
        )
        self._inputs = [digests for built in terms.values() if (digests := built.digests())]
        if reads.vectors and history.vectors:
            self._inputs.append(history.vectors.manifest.digests)
        if facts.cites_before_entry:  # an event's sender may enter in any later partition
            self._inputs = [[digests[-1]] * len(digests) for digests in self._inputs]

    def up_to(self, number: int) -> str:
        partition = self._partitions[number]
        return digest(self._settings, partition.digest, partition.n_events, [own[number] for own in self._inputs])


def plan_shards(
    history: History, recipes: Recipes, design: SamplingDesign, groups: EventGroups | None, risk: Callable[[], RiskSet]
) -> list[ShardPlan]:
    """List the shards in time order. A name stands for as long as nothing up to the shard's end changes.

    The ``risk`` set is asked for only if some events of a large chunk are not modelled.
    """
    (start, end), sampling, drawing = (
        recipes.period,
        design.sampling,
        digest(design.digest, groups and [groups.by, groups.column]),
    )
    most = min(CHUNK_EVENTS, max(1, SHARD_CELLS // ((sampling.controls + 1) * (len(recipes.columns) + _FIELDS))))
    if sampling.candidates:
        most = min(most, max(_TASK_CANDIDATES // sampling.candidates, sampling.pilot_events // _MOST_TASKS))
    plans = []
    for chunk in history.events.between(start, end):
        partition = history.events.partitions[chunk.partition]
        # An end of the period matters only to the partition that it cuts, unless blocks are counted from it.
        cuts = [
            start if start > partition.start or sampling.candidates else None,
            end if end < partition.stop else None,
        ]
        if history.facts.is_hyper:
            width = 1 + (sampling.candidates or sampling.controls)
            most = int(np.clip((chunk.stop - chunk.first) * width // _SET_TASKS + width, *_TASK_SETS)) // width
        pieces = chunk.split(most)
        if len(pieces) > 1 and (recipes.leaves_events_out or start > partition.start or end < partition.stop):
            pieces = _split_by_cases(risk(), chunk, most)
        for rows in pieces:
            name = digest(recipes.up_to(chunk.partition), drawing, cuts, rows.first, rows.stop)
            reference = f"reference-{name}.parquet" if sampling.reference_share else None
            plans.append(ShardPlan(f"shard-{name}.parquet", reference, chunk, rows))
    return _with_waits(risk(), plans) if sampling.pace else plans


def _with_waits(risk: RiskSet, plans: list[ShardPlan]) -> list[ShardPlan]:
    """Divide the period of observation among the plans that have cases."""
    times = [(plan, time[[0, -1]]) for plan in plans if (time := select_cases(risk, plan.chunk, plan.rows).time).size]
    (since, end), timed = observed_period(risk, times[0][1][0], times[-1][1][1]), []
    for plan, (_, last) in times:
        until = end if plan is times[-1][0] else None
        name = digest(plan.name, since, until)
        names = f"points-{name}.parquet", f"uniform-{name}.parquet"
        timed.append(ShardPlan(*names, plan.chunk, plan.rows, since, until))
        since = float(last)
    return timed


def _split_by_cases(risk: RiskSet, chunk: Rows, most: int) -> list[Rows]:
    """Cut a chunk into the fewest even pieces of at most ``most`` modelled events."""
    modelled = chunk.first + np.flatnonzero(locate_cases(risk, chunk, chunk)[1])
    cuts = [int(modelled[piece.first]) for piece in Rows(0, 0, modelled.size).split(most)[1:]]
    return [Rows(chunk.partition, first, stop) for first, stop in pairwise([chunk.first, *cuts, chunk.stop])]
