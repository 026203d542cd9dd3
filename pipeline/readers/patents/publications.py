"""Readers for PatentsView's tables of pre-grant publications."""

from collections.abc import Iterator
from pathlib import Path

from remscale.pipeline.readers.patents.bulk import open_bulk
from remscale.pipeline.readers.patents.releases import (
    dates_sql,
    open_citations,
    publication_citations_sql,
    with_issued_dates,
)
from remscale.pipeline.readers.staged import Request, Staged
from remscale.pipeline.runtime.database import Database


def read_citations(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    for table in open_citations(database, path, request, "citation_document_number"):
        yield table.staged({"events": publication_citations_sql(table.rows, request)})


def read_grants(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """Read which patent each publication became. Either may be missing."""
    required, optional = {"publication": "pgpub_id", "patent": "patent_id"}, {"flag": "current_patent_id_flag"}
    for table in open_bulk(database, path, request, required, optional):
        aliases = f"""
            SELECT publication_key(publication) AS alias, id_key(patent) AS key,
                   coalesce(lower(trim(flag)) IN ('1', '1.0', 'true'), false) AS is_current
            FROM {table.rows}"""
        yield table.staged({"aliases": aliases})


def read_dates(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    for table in open_bulk(database, path, request, {"id": "pgpub_id", "date": "published_date"}):
        rows = with_issued_dates(database, table, request)
        yield table.staged({"publications": dates_sql(rows, "publication_key(id) AS alias")})
