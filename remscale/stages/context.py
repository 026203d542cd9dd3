"""What a stage works with. Each property imports its libraries when it is first read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import statistics_of
from remscale.data_specs.model import Model
from remscale.data_specs.settings.default_terms import default_terms
from remscale.data_specs.settings.study import Settings
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.folder import Snapshot

if TYPE_CHECKING:
    from remscale.features.arrays import Floats
    from remscale.features.terms.reads import Reads
    from remscale.features.vectors.mapped import Vectors
    from remscale.pipeline.storage.event_store import EventStore
    from remscale.pipeline.storage.shards import Shards


def spell_share(share: float) -> str:
    """Write a share for people.

    >>> spell_share(2**-10), spell_share(0.3)
    ('1/1024', '30%')
    """
    return f"1/{1 / share:.0f}" if (1 / share).is_integer() else f"{100 * share:.3g}%"


@dataclass(frozen=True)
class Context:
    """One walk through a study's stages. ``states`` gains each stage's snapshot, by name, as the walk passes it."""

    settings: Settings
    resources: Resources
    out: Path  # the study's folder
    store_home: Path  # the folder that has its store; a preliminary fit shares that of its study
    title: str | None = None  # of the figure; None: no figure is drawn
    accept_losses: bool = False
    warm_start: bool = False
    from_frames: bool = False  # the sources were data frames, which cannot have been cut off
    states: dict[str, Snapshot] = field(default_factory=dict)

    @cached_property
    def store(self) -> "EventStore":
        from remscale.pipeline.storage.event_store import EventStore

        return EventStore(self.states["ingest"])

    @property
    def vectors(self) -> "Vectors | None":
        from remscale.features.vectors.mapped import Vectors

        return Vectors(self.states["embed"]) if "embed" in self.states else None

    @cached_property
    def shards(self) -> "Shards":
        from remscale.pipeline.storage.shards import Shards

        return Shards(self.states["features"])

    @property
    def is_prepared(self) -> bool:
        """Whether the data is case-control rows, which have their own controls and statistics."""
        return self.settings.data.format == "case-control"

    @cached_property
    def model(self) -> Model:
        """The model, with its default terms filled in."""
        data, model = self.settings.data, self.settings.model
        tables = {table for source in self.store.manifest.sources for table, rows in source.rows.items() if rows}
        has_vectors = "texts" in tables or data.vectors is not None
        usual = default_terms(
            data, self.settings.sample, model.kind, has_vectors=has_vectors, has_classes="classes" in tables
        )
        return replace(model, terms=model.terms or usual)

    @property
    def statistics(self) -> tuple[str, ...]:
        return statistics_of(self.model.terms)

    @property
    def data_notes(self) -> list[str]:
        """What ingest noted, and any of the usual terms for patents that the files cannot supply."""
        data, notes = self.settings.data, list(self.store.manifest.notes)
        if data.is_bulk and not self.settings.model.terms and self.store.snapshot.version > 1:
            usual = default_terms(data, self.settings.sample, self.model.kind, has_vectors=True, has_classes=True)
            lacking = [term for term in usual if term not in self.model.terms]
            notes += [
                f"{term} is left out of the usual terms, since the files have no data for it." for term in lacking
            ]
        if (share := self.settings.sample.receiver_share) < 1:
            notes.append(
                f"Only a seeded {spell_share(share)} of the nodes are at risk, and only their events are modelled."
            )
        return notes

    @property
    def has_built_in_terms(self) -> bool:
        """Whether no term is a user's own."""
        from remscale.features.terms.reads import are_built_in

        return are_built_in(self.statistics)

    def reached_from(self) -> "Floats":
        """Give each node the ``receiver_share`` above which the study reaches it."""
        from remscale.features.history.history import History
        from remscale.features.risk_sets.reach import reached_from

        return reached_from(History.of(self.store, None, self.resources), self.settings.sample)

    def find_reads(self, statistics: Sequence[str], vectors: "Vectors | None") -> "Reads":
        """Find what these statistics read, besides the store."""
        from remscale.features.terms import find_reads

        return find_reads(() if self.is_prepared else statistics, self.settings.sample.plugins, self.store, vectors)

    def needs_vectors(self, terms: Sequence[str]) -> bool:
        """Check ``terms``, and tell whether any reads the vectors. Users' own can be tried only on a store."""
        if self.is_prepared:
            return False
        from remscale.features.terms import check_terms, needs_vectors

        statistics = statistics_of(terms)
        if statistics:
            check_terms(statistics, self.settings.sample.plugins)
        if "ingest" in self.states:
            # A term that cannot be built says so in the stage that needs it.
            with suppress(InputError):
                return self.find_reads(statistics or self.statistics, None).vectors
        return needs_vectors(statistics)
