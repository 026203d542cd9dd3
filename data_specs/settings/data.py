"""The ``[data]`` table of a study."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from zoneinfo import available_timezones

from remscale.data_specs.durations import TimeUnit
from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.limits import MAX_CONTROLS
from remscale.data_specs.openalex import FILTERS
from remscale.data_specs.patents import PATENT_FORMATS, PatentType
from remscale.data_specs.settings.spelling import LAYOUT_KEYS, Spelling

Source = Any  # a path to a file or folder, a glob, or a table with the Arrow stream interface
SOURCE_KEYS = ("source", "updates", "nodes", "vectors", "pairs", "changes", "globals")
TABLE_KEYS = ("source", "nodes", "vectors", "pairs", "changes", "globals")


@dataclass(frozen=True, kw_only=True)
class Data(Spelling):
    """Where the rows are, and what they mean."""

    source: Source
    format: Literal["table", "case-control", "patentsview", "fastpat", "nber", "uspto-xml", "openalex"] = "table"
    network: Literal["citation", "repeated", "first-contact", "hyper"] | None = None
    nodes: Source = None  # or a tuple: of tables, the first lists the nodes, and the rest only add attributes
    vectors: Source = None
    pairs: Source = None
    changes: Source = None
    globals: Source = None
    spelling: dict[str, Spelling] = field(default_factory=dict)  # by one of TABLE_KEYS
    where: dict[str, str | bool | int | tuple[str | bool | int, ...]] = field(default_factory=dict)
    combine: dict[str, Literal["mean", "median", "min", "max", "sum"]] = field(default_factory=dict)  # by attribute
    ordered: bool = False  # the events have no times, and take those of their rows: 1, 2 and so on
    two_mode: bool = False
    directed: bool = True
    citing: bool = False  # hyperevents: each is also a receiver, named by its `event`, that later ones cite
    typed: bool = False  # an event's category is its type, and each pair is at risk of each type
    sequence: str | None = None  # the column that divides every table into independent sequences
    everyone: str | None = None  # the id of the whole group, to which an event with no receiver goes
    infer_entry: bool = False
    cite_same_time: bool = False  # a citing node may cite one that enters at the same time
    recipient_separator: str | None = None
    control_suffix: str | tuple[str, ...] = "_2"
    ignore_case: bool | None = None  # of ids; None: it counts, unless e-mail addresses differ in it alone
    time_zone: str = "UTC"
    time_unit: TimeUnit | None = None  # of times that are numbers
    time_origin: int = 0  # taken off times that are whole numbers, before they become floats
    # Patent formats.
    updates: Source = None
    types: tuple[PatentType, ...] = ("utility",)
    withdrawn: bool = False
    class_scheme: Literal["ipc", "cpc"] = "ipc"
    class_level: Literal["section", "class", "subclass", "group"] = "class"
    publications: bool | None = None  # use citations to pre-grant publications; None: if their tables are there
    clock: Literal["grant", "filing"] = "grant"  # the date at which a patent cites
    # OpenAlex.
    years: tuple[int, int] | None = None  # the first and the last
    cite_same_year: bool = False  # a work that is dated by its year alone cites at the end of that year

    def __post_init__(self) -> None:
        super().__post_init__()
        for table in self.spelling:
            if table not in TABLE_KEYS:
                raise InputError(f"[data.spelling] has no table {table!r}. {suggest(table, TABLE_KEYS)}")
        if not 1 <= len(self.suffixes) <= MAX_CONTROLS or not all(self.suffixes):
            raise InputError(f"[data] control_suffix needs 1 to {MAX_CONTROLS} suffixes, none of them empty.")
        if self.time_zone != "UTC" and self.time_zone not in available_timezones():
            raise InputError(f'[data] time_zone cannot be {self.time_zone!r}. Give a name such as "Europe/Paris".')
        if self.citing and (not self.is_hyper or self.is_bulk or not self.directed):
            raise InputError('[data] citing is for a table of senders and receivers, with network = "hyper".')
        if self.citing:
            object.__setattr__(self, "two_mode", True)
        of_pairs = ("typed", "sequence", "everyone")
        are_citations = self.is_bulk or (self.kind == "citation" and self.format != "case-control")
        for key in ("two_mode", "ordered", "directed", *of_pairs) if are_citations else of_pairs * self.is_hyper:
            if getattr(self, key) != getattr(Data, key):
                raise InputError(f'[data] {key} needs network = "repeated" or "first-contact", in a table of events.')
        if self.two_mode + (not self.directed) + (self.everyone is not None) > 1:
            raise InputError("[data] takes only one of two_mode, directed = false and everyone.")
        if self.everyone is not None and not self.everyone.strip():
            raise InputError('[data] everyone cannot be empty. Give the group an id, such as "all".')
        if self.sequence is not None and self.vectors is not None:
            raise InputError("[data] vectors does not go with `sequence`. Give the nodes a `text` column instead.")
        has_teams = self.is_hyper and self.format in ("patentsview", "openalex")
        if self.is_bulk and self.kind != "citation" and not has_teams:
            raise InputError(f'[data] format = "{self.format}" holds citations. Remove the key `network`.')
        if self.updates is not None and not self.is_patents:
            raise InputError("[data] updates is for weekly patent XML. Give `source` a folder or a glob.")
        if self.where and self.is_patents:
            raise InputError("[data] where is for tables. Filter patents with `types` and the [sample] keys.")
        for name in self.where.keys() - FILTERS if self.format == "openalex" else ():
            raise InputError(f"[data] where has {name!r}, by which works cannot be chosen. {suggest(name, FILTERS)}")
        if self.years and self.years[0] > self.years[1]:
            raise InputError(f"[data] years cannot be {list(self.years)}. Give the first year, and then the last.")

    def spelling_of(self, table: str) -> Spelling:
        """Give the keys that hold for one of ``TABLE_KEYS``: its own, over those of ``[data]``."""
        keys: dict[str, Any] = {k: v for k, v in self.stated().items() if table == "source" or k not in LAYOUT_KEYS}
        own = self.spelling.get(table, Spelling())
        keys |= own.stated() | {"columns": self.columns | own.columns}
        return Spelling(**keys)

    def allowed(self, column: str) -> Sequence[str | int]:
        """List the values of a column that ``where`` keeps."""
        values = self.where[column]
        return values if isinstance(values, list | tuple) else [values]

    def sources(self) -> dict[str, Source]:
        """Give each source by its key. Further tables of nodes are ``nodes_2`` and so on."""
        given = {key: getattr(self, key) for key in SOURCE_KEYS}
        if isinstance(self.nodes, list | tuple):
            given["nodes"] = None
            given |= {f"nodes_{k}" if k > 1 else "nodes": table for k, table in enumerate(self.nodes, 1)}
        return {key: source for key, source in given.items() if source is not None}

    def with_sources(self, changed: dict[str, Any]) -> "Data":
        """Replace some of ``sources``."""
        given = self.sources() | changed
        nodes = tuple(given.pop(key) for key in list(given) if key.startswith("nodes"))
        return replace(self, **given, nodes=nodes if len(nodes) > 1 else next(iter(nodes), None))

    @property
    def node_table(self) -> Source:
        """The first table of nodes."""
        return self.sources().get("nodes")

    def without_sources(self) -> "Data":
        """Keep what decides how files are read, and drop where they are."""
        nowhere: dict[str, Any] = dict.fromkeys(SOURCE_KEYS)
        return replace(self, **nowhere)

    @property
    def kind(self) -> str:
        """The kind of network, with its default."""
        return self.network or "citation"

    @property
    def is_hyper(self) -> bool:
        return self.network == "hyper"

    @property
    def teams_cite(self) -> bool:
        """Whether each event is a document, whose senders are its authors and whose receivers are its references."""
        return self.citing or (self.is_hyper and self.is_bulk)

    @property
    def needs_event_times(self) -> bool:
        """Whether each event must have a time. A citation can take its sender's entry from the nodes."""
        return self.kind != "citation" or self.nodes is None

    @property
    def suffixes(self) -> list[str]:
        """The suffix of each control's columns in a wide case-control table."""
        return [self.control_suffix] if isinstance(self.control_suffix, str) else list(self.control_suffix)

    @property
    def is_patents(self) -> bool:
        return self.format in PATENT_FORMATS

    @property
    def is_bulk(self) -> bool:
        """Whether the source is a publisher's files, which list the nodes, and in which later releases prevail."""
        return self.is_patents or self.format == "openalex"
