"""The ``content`` of each versioned folder's manifest. ``docs/formats.md`` describes the parts that they name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from remscale.data_specs.clock import Clock
from remscale.data_specs.records import Record

# A year and an age share a trend within a risk set. A level is the number of a node effect.
Role = Literal["year", "age", "level"]


@dataclass(frozen=True, kw_only=True)
class Fingerprint(Record):
    """A file as it was when it was read."""

    path: str
    stamp: list[int]  # its size and times; while they stand, it is not hashed again
    hash: str


@dataclass(frozen=True, kw_only=True)
class SourceRecord(Fingerprint):
    """A source file, and what its reader made of it."""

    reader: str
    index: str  # the part whose receipt holds this record
    parts: dict[str, str]  # by staged table
    rows: dict[str, int]  # by staged table
    table: str = "source"  # the key of [data] that names the file
    dated: bool | None = None  # this and the rest are the reader's ``Findings``
    in_days: bool = False
    notes: list[str] = field(default_factory=list)
    acted: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Partition:
    """The events, and the node entries, with ``start <= time < stop``. One time is never split."""

    start: float  # -inf for the first
    stop: float  # +inf for the last
    n_events: int
    n_nodes: int  # nodes that enter here
    digest: str  # of every event and node before `stop`: while it stands, so does all that depends on those
    parts: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class _WithClock(Record):
    clock: Clock = field(default_factory=Clock)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        if "clock" not in content and content["dated"]:  # the first release stored only that
            content = {**content, "clock": {"dated": True, "unit": "days"}}
        return super().from_json(content)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"dated": self.clock.dated}


@dataclass(frozen=True, kw_only=True)
class NetworkFacts(_WithClock):
    """What decides a network's risk sets and statistics, besides its nodes and events."""

    network: str  # its kind, as the study spells it; "prepared" for case-control rows
    two_mode: bool = False
    cite_same_time: bool = False
    entry_inferred: bool = False  # so a node is at risk only after its entry
    cites_apart: bool = False  # a node cites at a time of its own, which the nodes' column `cites` holds
    cites_before_entry: bool = False  # and that may come first
    directed: bool = True  # otherwise an event's sender is the lower of its two nodes
    types: list[str] = field(default_factory=list)  # the categories, ascending, if each pair is at risk of each
    has_sequences: bool = False  # each id starts with its sequence and IN_SEQUENCE
    has_everyone: bool = False  # a node that only receives stands for the whole group
    event_columns: list[str] = field(default_factory=list)  # which of weight, cluster and category exist
    participants: int = 0  # of all hyperevents together
    teams_cite: bool = False  # each hyperevent is also a receiver, which is at risk only after its entry

    @property
    def is_hyper(self) -> bool:
        return self.network == "hyper"

    @property
    def reversible(self) -> bool:
        """Whether a pair can be at risk in both directions."""
        return self.network != "citation" and not self.two_mode


@dataclass(frozen=True, kw_only=True)
class StoreManifest(NetworkFacts):
    """An event store."""

    source: str = ""
    format: str = "table"
    places: dict[str, list[str]] = field(default_factory=dict)  # by key of [data]: in full, and from the store
    sources: list[SourceRecord]
    rules: str = ""  # digest of all that decides a partition, besides the staged rows
    partitions: list[Partition] = field(default_factory=list)
    side_tables: dict[str, str] = field(default_factory=dict)  # the parts of `pairs`, `changes` and `globals`
    attributes: list[str] = field(default_factory=list)
    spelt: list[str] = field(default_factory=list)  # numeric attributes that also have a column SPELT + name
    faults: dict[str, dict[str, str]] = field(default_factory=dict)  # by table and attribute: why no term may use it
    set_aside: dict[str, int] = field(default_factory=dict)  # rows by reason
    nodes_set_aside: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Case-control rows have these in place of partitions.
    prepared: dict[str, str] | None = None  # the parts `rows`, `nodes` and `aside`
    timed: bool = False
    strata: int = 0
    members: int | None = None  # of the largest stratum


@dataclass(frozen=True, slots=True)
class VectorChunk:
    """The parts of some vectors."""

    index: str  # the key and the hash of each
    codes: str  # as int8
    raw: str  # as given
    dtype: str  # of `raw`


@dataclass(frozen=True, kw_only=True)
class VectorSource(Fingerprint):
    """A file of the user's own vectors."""

    rows: int


@dataclass(frozen=True, kw_only=True)
class VectorManifest(Record):
    """The vectors of a store's nodes."""

    names: list[str]  # of the elements
    chunks: list[VectorChunk]
    slots: str = ""  # the part that says where each node's vector is
    pending: int = 0  # nodes whose text is not embedded yet, since the study does not reach them
    digests: list[str] = field(default_factory=list)  # of all nodes' vectors, up to each partition's end
    sources: list[VectorSource] = field(default_factory=list)  # if they were imported
    model: str | None = None  # if they were embedded: a digest of what made them,
    language_model: dict[str, str | None] = field(default_factory=dict)  # and its name, revision and prompt


@dataclass(frozen=True, slots=True)
class Column:
    """One statistic, or one element of a statistic that has many."""

    name: str
    statistic: str  # as spelt in the study; the same as `name` unless the statistic has many columns
    unit: str = ""  # for axis labels
    levels: tuple[str, ...] | None = None  # categorical: the values are positions in this
    role: Role | None = None
    harmonics: int = 0  # an hour of the day, whose effect is a sum of so many sines and as many cosines


@dataclass(frozen=True, kw_only=True)
class Sampling(Record):
    """How controls were drawn. The fields from ``candidates`` on are for the proposal ``"model"``."""

    proposal: Literal["uniform", "counter-matched", "model", "whole"]
    controls: int  # at most, for each event
    reference_share: float = 0.0  # of the events: these also get uniform controls, over which effects are centred
    reference_controls: int = 0
    notes: list[str] = field(default_factory=list)
    candidates: int = 0  # in a pool; if they are more than `controls`, those are drawn from them
    shared: bool = False  # a sender's events at one time have one pool
    pilot_events: int = 0  # the modelled events up to `horizon`, which alone decide the design
    horizon: float = 0.0
    block_events: int = 0  # between two freezes of the pilot's weights
    branches: int = 0  # of the tree of cells, at each of its two levels
    shares: dict[str, float] = field(default_factory=dict)  # of the mixture's components
    linear: dict[str, bool] = field(default_factory=dict)  # the pilot's effects by label, and whether each is linear
    gap: dict[str, float] = field(default_factory=dict)  # by label: the bias that pools of this size leave
    pace: float = 0.0  # for the timing likelihood, and otherwise 0: the mean time between the pilot's events,
    log_rate: float = 0.0  # the intercept that goes with the pilot's score,
    even_log_rate: float = 0.0  # and that with no score


@dataclass(frozen=True, kw_only=True)
class ShardManifest(_WithClock):
    """Sampled risk sets."""

    shards: list[str]  # in time order
    columns: list[Column]
    members: int  # of the largest set, the case included
    history_only: int  # events of the store that are not modelled
    sampling: Sampling | None = None  # None: unknown, as for prepared rows
    reference: list[str] = field(default_factory=list)  # shards of some events with uniform controls
    pilot: str | None = None  # the part that holds the pilot's tables
    reversible: bool = True  # a pair can be at risk in both directions
    directed: bool = True
    period: tuple[float, ...] | None = None  # for the timing likelihood: controls are from all of it, at OWN_TIME
    has_sets: bool = False  # members are hyperevents, whose nodes are listed in `senders` and `receivers`
    by: str | None = None  # what the column GROUP holds, if there is one
    level_names: dict[str, str] = field(default_factory=dict)  # by node term: the part that names its levels
    node_groups: dict[str, str] = field(default_factory=dict)  # by attribute: the part that numbers each node's value


@dataclass(frozen=True, kw_only=True)
class Published(Record):
    """Any stage's files for people."""

    published: dict[str, str] = field(default_factory=dict)  # the part to copy to each path in the study's folder


@dataclass(frozen=True, kw_only=True)
class ModelManifest(Published):
    """A fitted model."""

    fit: str
    summary: dict[str, Any]  # as `remscale summary --json` prints it


@dataclass(frozen=True, kw_only=True)
class EvaluationManifest(Published):
    """An evaluation."""

    evaluation: str
    summary: dict[str, Any]  # as `remscale evaluate --json` prints it
