"""Readers for PatentsView's assignees, inventors, locations and technology fields."""

from collections.abc import Iterator
from pathlib import Path

from remscale.pipeline.readers.ids import MISSING_SQL
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.values import read_number
from remscale.pipeline.readers.patents.bulk import Bulk, open_bulk
from remscale.pipeline.readers.staged import Request, Staged
from remscale.pipeline.runtime.database import Database

# Those without a number come last.
_OF_PATENT = "quick_key(id, try_cast(id AS INTEGER)) AS key, coalesce(sequence::INTEGER, 2147483647) AS sequence"


def _known(column: str) -> str:
    return f"CASE WHEN trim({column}) NOT IN {MISSING_SQL} THEN trim({column}) END"


def _with_numbers(database: Database, table: Bulk, request: Request, columns: dict[str, str]) -> str:
    """Give the rows with the ``columns`` as numbers, by the rule of every table. Each maps to its name in the file.

    A quick attempt fails at the first cell that is not a plain number.
    """
    copies = ", ".join(f"{column} AS c{k}" for k, column in enumerate(columns))
    if table.n_lines:
        numbers = [
            f"CASE WHEN isfinite({c}::DOUBLE) OR {c} IS NULL THEN {c}::DOUBLE ELSE error('') END" for c in columns
        ]
    else:
        cells = Cells(
            database, request, f"SELECT line, {copies} FROM {table.rows}", [*columns.values()], table.findings
        )
        numbers = [read_number(cells, own) for own in cells.names]
        cells.close()
    replaced = ", ".join(f"{number} AS {column}" for number, column in zip(numbers, columns, strict=True))
    return f"(SELECT * REPLACE ({replaced}) FROM (SELECT *, {copies} FROM {table.rows}))"


def _member(column: str) -> str:
    """Select a member of a set. Some ids hold the sign that separates members."""
    return f"replace({_known(column)}, ';', '%3B')"


def read_assignees(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    required = {"id": "patent_id", "sequence": "assignee_sequence", "member": "assignee_id"}
    kind = f"regexp_replace({_known('kind')}, '[.]0$', '')"
    for table in open_bulk(database, path, request, required, {"kind": "assignee_type"}):
        rows = _with_numbers(database, table, request, {"sequence": required["sequence"]})
        yield table.staged(
            {"assignees": f"SELECT {_OF_PATENT}, {_member('member')} AS member, {kind} AS kind FROM {rows}"}
        )


def read_inventors(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    required = {"id": "patent_id", "sequence": "inventor_sequence", "member": "inventor_id", "location": "location_id"}
    for table in open_bulk(database, path, request, required):
        columns = f"{_member('member')} AS member, md5_number_lower({_known('location')}) AS location"
        rows = _with_numbers(database, table, request, {"sequence": required["sequence"]})
        yield table.staged({"inventors": f"SELECT {_OF_PATENT}, {columns} FROM {rows}"})


def read_locations(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """A state is spelt with its country, as ``US-CA``, since its code alone recurs."""
    required = {"id": "location_id", "country": "disambig_country", "state": "disambig_state"}
    # NA is Namibia's code. It is also what R writes for a missing value, and a place in Namibia has coordinates.
    country = f"CASE WHEN trim(country) = 'NA' AND north IS NOT NULL THEN 'NA' ELSE upper({_known('country')}) END"
    degrees = {"north": "latitude", "east": "longitude"}
    for table in open_bulk(database, path, request, required | degrees):
        locations = f"""
            SELECT md5_number_lower({_known("id")}) AS location, {country} AS country,
                   {country} || '-' || upper({_known("state")}) AS state,
                   CASE WHEN abs(north) <= 90 AND abs(east) <= 180 THEN north END AS latitude,
                   CASE WHEN abs(north) <= 90 AND abs(east) <= 180 THEN east END AS longitude
            FROM {_with_numbers(database, table, request, degrees)}"""
        yield table.staged({"locations": locations})


def read_fields(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    required = {
        "id": "patent_id",
        "sequence": "wipo_field_sequence",
        "member": "wipo_field_title",
        "kind": "wipo_sector_title",
    }
    for table in open_bulk(database, path, request, required):
        columns = f"replace({_known('member')}, ';', ',') AS member, {_known('kind')} AS kind"
        rows = _with_numbers(database, table, request, {"sequence": required["sequence"]})
        yield table.staged({"fields": f"SELECT {_OF_PATENT}, {columns} FROM {rows}"})
