"""A study: its data, its sample and its model. ``docs/study.md`` describes each key."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from zoneinfo import available_timezones

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.model import Model
from remscale.data_specs.patents import CLASS_LEVELS, PATENT_FORMATS, PatentType
from remscale.data_specs.sample import Evaluate, Sample

Source = Any  # a path to a file or folder, a glob, or a table with the Arrow stream interface
SOURCE_KEYS = ("source", "updates", "nodes", "vectors", "pairs", "changes")
EVENT_COLUMNS = ("sender", "receiver", "time", "weight", "cluster", "category")
NODE_COLUMNS = ("id", "entry", "exit", "text", "classes", "mode")


@dataclass(frozen=True, kw_only=True)
class Data:
    """The ``[data]`` table: where the rows are, and what they mean."""

    source: Source
    format: Literal["table", "case-control", "patentsview", "fastpat", "nber", "uspto-xml"] = "table"
    network: Literal["citation", "repeated", "first-contact"] | None = None
    nodes: Source = None
    vectors: Source = None
    pairs: Source = None
    changes: Source = None
    columns: dict[str, str | tuple[str, ...]] = field(default_factory=dict)
    where: dict[str, str | int | tuple[str | int, ...]] = field(default_factory=dict)
    two_mode: bool = False
    infer_entry: bool = False
    recipient_separator: str | None = None
    control_suffix: str | tuple[str, ...] = "_2"
    ignore_case: bool | None = None  # of ids; None: it counts, unless e-mail addresses differ in it alone
    # How a table is spelt, where the file does not settle it.
    header: tuple[str, ...] = ()
    sheet: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    time_zone: str = "UTC"
    # Patent formats.
    updates: Source = None
    types: tuple[PatentType, ...] = ("utility",)
    withdrawn: bool = False
    class_scheme: Literal["ipc", "cpc"] = "ipc"
    class_level: Literal["section", "class", "subclass", "group"] = "class"

    def __post_init__(self) -> None:
        known = (*EVENT_COLUMNS, *NODE_COLUMNS)
        for name in self.columns.keys() - known:
            raise InputError(f"[data] columns has no key {name!r}. {suggest(name, known)}")
        for name in self.columns:
            if not self.names_of(name) or (name != "receiver" and len(self.names_of(name)) > 1):
                raise InputError(f"[data] columns: give one name for {name!r}. Only the receiver may have several.")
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

    def names_of(self, role: str) -> list[str]:
        """List the names that the study gives to a column."""
        names = self.columns.get(role, ())
        return [names] if isinstance(names, str) else list(names)

    @property
    def kind(self) -> str:
        return self.network or "citation"

    @property
    def spelling(self) -> tuple[Any, ...]:
        """What decides how the ids and numbers of any table are read."""
        return self.is_patents, self.columns, self.ignore_case, self.sheet, self.encoding, self.decimal

    @property
    def is_patents(self) -> bool:
        return self.format in PATENT_FORMATS


def _default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "remscale" / "vectors"


@dataclass(frozen=True, kw_only=True)
class Embedding:
    """The ``[embedding]`` table."""

    model: str = "sentence-transformers/all-MiniLM-L6-v2"  # a name on the hub, or a folder
    cache: Path = field(default_factory=_default_cache)  # shared between studies


@dataclass(frozen=True, kw_only=True)
class Run:
    """The ``[run]`` table. Nothing here changes a row."""

    memory: str | None = None  # such as "6GB"
    workers: int | None = None
    scheduler: str | None = None
    partition_events: int = 1_000_000

    def __post_init__(self) -> None:
        if self.partition_events < 1 or (self.workers is not None and self.workers < 1):
            raise InputError("[run] workers and partition_events must be at least 1.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A whole study file."""

    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    data: Data
    sample: Sample = field(default_factory=Sample)
    model: Model = field(default_factory=Model)
    embedding: Embedding = field(default_factory=Embedding)
    evaluate: Evaluate = field(default_factory=Evaluate)
    run: Run = field(default_factory=Run)

    def __post_init__(self) -> None:
        level = self.data.class_level
        for prefix in self.sample.classes if self.data.is_patents else ():
            if len(prefix) > CLASS_LEVELS[level]:
                raise InputError(
                    f"[sample] classes has {prefix!r}, which is finer than [data] class_level = {level!r}. "
                    "Set a finer class_level."
                )
