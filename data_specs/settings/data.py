"""The ``[data]`` table of a study."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from zoneinfo import available_timezones

from remscale.data_specs.durations import TimeUnit
from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.limits import MAX_CONTROLS
from remscale.data_specs.patents import PATENT_FORMATS, PatentType
from remscale.data_specs.settings.spelling import LAYOUT_KEYS, Spelling

Source = Any  # a path to a file or folder, a glob, or a table with the Arrow stream interface
SOURCE_KEYS = ("source", "updates", "nodes", "vectors", "pairs", "changes")
TABLE_KEYS = ("source", "nodes", "vectors", "pairs", "changes")


@dataclass(frozen=True, kw_only=True)
class Data(Spelling):
    """Where the rows are, and what they mean."""

    source: Source
    format: Literal["table", "case-control", "patentsview", "fastpat", "nber", "uspto-xml"] = "table"
    network: Literal["citation", "repeated", "first-contact"] | None = None
    nodes: Source = None
    vectors: Source = None
    pairs: Source = None
    changes: Source = None
    spelling: dict[str, Spelling] = field(default_factory=dict)  # by one of TABLE_KEYS
    where: dict[str, str | bool | int | tuple[str | bool | int, ...]] = field(default_factory=dict)
    two_mode: bool = False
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

    def __post_init__(self) -> None:
        super().__post_init__()
        for table in self.spelling:
            if table not in TABLE_KEYS:
                raise InputError(f"[data.spelling] has no table {table!r}. {suggest(table, TABLE_KEYS)}")
        if not 1 <= len(self.suffixes) <= MAX_CONTROLS or not all(self.suffixes):
            raise InputError(f"[data] control_suffix needs 1 to {MAX_CONTROLS} suffixes, none of them empty.")
        if self.time_zone != "UTC" and self.time_zone not in available_timezones():
            raise InputError(f'[data] time_zone cannot be {self.time_zone!r}. Give a name such as "Europe/Paris".')
        if self.kind == "citation" and self.two_mode:
            raise InputError('[data] two_mode needs network = "repeated" or "first-contact".')
        if self.is_patents and self.kind != "citation":
            raise InputError(f'[data] format = "{self.format}" holds citations. Remove the key `network`.')
        if self.updates is not None and not self.is_patents:
            raise InputError("[data] updates is for weekly patent XML. Give `source` a folder or a glob.")
        if self.where and self.is_patents:
            raise InputError("[data] where is for tables. Filter patents with `types` and the [sample] keys.")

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

    def without_sources(self) -> "Data":
        """Keep what decides how files are read, and drop where they are."""
        nowhere: dict[str, Any] = dict.fromkeys(SOURCE_KEYS)
        return replace(self, **nowhere)

    @property
    def kind(self) -> str:
        """The kind of network, with its default."""
        return self.network or "citation"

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
