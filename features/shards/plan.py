"""Cut the modelled period into shards, each named by all that decides its rows."""

from dataclasses import dataclass, replace

from remscale.data_specs.manifests import Column
from remscale.data_specs.settings.sample import Sample
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.features.history.events import CHUNK_EVENTS, Rows
from remscale.features.history.history import History
from remscale.features.terms.base import Term
from remscale.features.terms.reads import find_reads
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import digest

SHARD_CELLS = 2**25  # members times columns, at most: this bounds the memory of a task
_FIELDS = 4  # that a member has besides its statistics: two nodes, an offset and a share of its event's


@dataclass(frozen=True, slots=True)
class ShardPlan:
    """One shard: the modelled events among some ``rows`` of a chunk."""

    name: str
    chunk: Rows
    rows: Rows


def plan_shards(
    store: EventStore, history: History, sample: Sample, terms: dict[str, Term], columns: list[Column]
) -> list[ShardPlan]:
    """List the shards in time order. A name stands for as long as nothing up to the shard's end changes."""
    facts = history.facts
    start, end = facts.clock.period(sample)
    reads = find_reads(list(terms), sample.plugins, store, history.vectors)
    settings = digest(
        STAGE_VERSIONS["features"],
        [facts.network, facts.clock.dated, facts.two_mode, facts.entry_inferred, facts.event_columns],
        replace(sample, start=None, end=None, plugins=()),
        [(column.name, column.levels is None) for column in columns],
        reads.digest,
    )
    inputs = [digests for built in terms.values() if (digests := built.digests())]
    if reads.vectors and history.vectors:
        inputs.append(history.vectors.manifest.digests)
    most = min(CHUNK_EVENTS, max(1, SHARD_CELLS // ((sample.controls + 1) * (len(columns) + _FIELDS))))
    plans = []
    for chunk in history.events.between(start, end):
        partition = store.partitions[chunk.partition]
        recipe = [settings, partition.digest, partition.n_events, [own[chunk.partition] for own in inputs]]
        # An end of the period matters only to the partition that it cuts.
        recipe += [start if start > partition.start else None, end if end < partition.stop else None]
        for rows in chunk.split(most):
            plans.append(ShardPlan(f"shard-{digest(recipe, rows.first, rows.stop)}.parquet", chunk, rows))
    return plans
