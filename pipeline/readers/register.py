"""Every reader, under the name by which ``sources/listing.py`` and the store's manifest know it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remscale.data_specs.versions import READER_VERSIONS
from remscale.pipeline.readers import openalex
from remscale.pipeline.readers.patents import people, publications, releases, weekly_xml
from remscale.pipeline.readers.staged import Request, Staged
from remscale.pipeline.readers.tables import case_control, events, hyperevents, side_tables
from remscale.pipeline.runtime.database import Database


@dataclass(frozen=True, slots=True)
class Reader:
    """One way to turn a file into staged tables."""

    name: str
    read: Callable[[Database, Path, Request], Iterator[Staged]]
    settings: Callable[[Request], Any]  # all that decides its output, besides the file: a change has it read again
    kept_share: float = 1.0  # of the file's bytes, for the estimate of the disk
    abstracts: bool = False  # the file is all texts, for the estimate of embedding
    parses_in_python: bool = False  # so several files are read at once; DuckDB uses every core for one

    @property
    def version(self) -> int:
        return READER_VERSIONS[self.name]


def _own_table(request: Request) -> Any:
    return request.data.without_sources(), request.data.nodes is None


def _own_nodes(request: Request) -> Any:
    return _own_table(request), request.texts


def _spelling(request: Request) -> Any:
    return {key: value for key, value in request.spelling.stated().items() if key not in ("columns", "categorical")}


def _patents(request: Request) -> Any:
    return _spelling(request), request.texts


def _citations(request: Request) -> Any:
    return _spelling(request), request.needs.categories


def _publication_citations(request: Request) -> Any:
    return _citations(request), request.publications


def _classes(request: Request) -> Any:
    return _patents(request), request.data.class_scheme, request.data.class_level


def _grants(request: Request) -> Any:
    return _classes(request), request.data.clock


def _weeks(request: Request) -> Any:
    data = request.data
    return (
        data.class_scheme,
        data.class_level,
        data.clock,
        request.texts,
        request.needs.categories,
        request.publications,
    )


def _works(request: Request) -> Any:
    return request.data.where, request.data.years, request.texts, request.needs.topics


READERS = {
    reader.name: reader
    for reader in (
        Reader("events", events.read_events, _own_table),
        Reader("hyperevents", hyperevents.read_hyperevents, _own_table),
        Reader("nodes", side_tables.read_nodes, _own_nodes),
        Reader("attributes", side_tables.read_attributes, _own_table),
        Reader("pairs", side_tables.read_pairs, _own_table),
        Reader("changes", side_tables.read_changes, _own_table),
        Reader("globals", side_tables.read_globals, _own_table),
        Reader("prepared", case_control.read_prepared, _own_table),
        Reader("patentsview-patents", releases.read_patentsview_patents, _patents),
        Reader("patentsview-citations", releases.read_citations, _citations),
        Reader("patentsview-abstracts", releases.read_patentsview_abstracts, _patents, abstracts=True),
        Reader("patentsview-ipc", releases.read_patentsview_ipc, _classes),
        Reader("patentsview-cpc", releases.read_patentsview_cpc, _classes),
        Reader("patentsview-filings", releases.read_patentsview_filings, _spelling),
        Reader("patentsview-assignees", people.read_assignees, _spelling),
        Reader("patentsview-inventors", people.read_inventors, _spelling),
        Reader("patentsview-locations", people.read_locations, _spelling),
        Reader("patentsview-fields", people.read_fields, _spelling),
        Reader("publication-citations", publications.read_citations, _publication_citations),
        Reader("publication-grants", publications.read_grants, _spelling),
        Reader("publication-dates", publications.read_dates, _spelling),
        Reader("openalex-works", openalex.read_works, _works, kept_share=0.01),
        Reader("openalex-merges", openalex.read_merges, _spelling),
        Reader("fastpat-patents", releases.read_fastpat_patents, _grants),
        Reader("fastpat-citations", releases.read_fastpat_citations, _citations),
        Reader("fastpat-ipc", releases.read_fastpat_ipc, _classes),
        Reader("nber-patents", releases.read_nber_patents, _patents),
        Reader("nber-citations", releases.read_citations, _citations),
        # Only the front page of each grant is kept.
        Reader("weekly-xml", weekly_xml.read_weekly_xml, _weeks, kept_share=0.05, parses_in_python=True),
    )
}
