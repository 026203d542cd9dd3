"""A study: its data, its sample and its model. ``docs/study.md`` describes each key."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.data_specs.patents import CLASS_LEVELS
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.sample import Evaluate, Sample


def _default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "remscale" / "vectors"


@dataclass(frozen=True, kw_only=True)
class Embedding:
    """The ``[embedding]`` table."""

    model: str = "sentence-transformers/all-MiniLM-L6-v2"  # a name on the hub, or a folder
    revision: str | None = None  # on the hub; None: that of the study's vectors, or else the latest
    prompt: str | None = None  # put before each text; None: the model's own default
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

    @property
    def has_one_baseline(self) -> bool:
        """Whether all events share a baseline rate, which strata, sequences, groups and sizes do not."""
        return not (self.data.is_hyper or self.sample.match or self.data.sequence or self.model.by)

    def __post_init__(self) -> None:
        level = self.data.class_level
        for key in ("classes", "sender_classes") if self.data.is_patents else ():
            for prefix in getattr(self.sample, key):
                if len(prefix) > CLASS_LEVELS[level]:
                    raise InputError(
                        f"[sample] {key} has {prefix!r}, which is finer than [data] class_level = {level!r}. "
                        "Set a finer class_level."
                    )
