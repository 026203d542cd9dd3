"""Load a user's text file, workbook or Parquet file into DuckDB."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from remscale.data_specs.errors import InputError
from remscale.pipeline.readers.findings import Findings
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.headers import Wanted
from remscale.pipeline.readers.parsing.layout import find_layout
from remscale.pipeline.readers.parsing.packing import unzipped
from remscale.pipeline.readers.parsing.records import RecordBatch, Records
from remscale.pipeline.readers.parsing.workbooks import WORKBOOK_SUFFIXES, read_workbook
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.runtime.database import Database
from remscale.pipeline.runtime.executor import Threads

PARQUET_SUFFIXES = (".parquet", ".pq")
_INSERT_ROWS, _INSERT_BYTES = 2**17, 2**25
_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "// 1000"}


@contextmanager
def open_cells(
    database: Database, path: Path, request: Request, columns: Sequence[Sequence[str]], *, edge_list: bool = False
) -> Iterator[Cells]:
    """Load a table that has, for each of ``columns``, one of the names listed."""
    wanted, findings = Wanted(columns, request.place, edge_list), Findings()
    with unzipped(path, database.scratch) as plain:
        suffix = plain.suffix.lower()
        if suffix in PARQUET_SUFFIXES:
            cells = _parquet_cells(database, plain, request, wanted)
        elif suffix in WORKBOOK_SUFFIXES:
            names, batches = read_workbook(plain, wanted, request.spelling, findings, database.memory_bytes)
            cells = Cells(database, request, load(database, len(names), batches), names, findings)
        else:
            layout = find_layout(plain, wanted, request.spelling, findings)
            records = Records(plain, layout, request.spelling, request.place)
            named = [k for k, name in enumerate(layout.names) if name.strip()]
            rows = load(database, len(named), records.batches(named))
            cells = Cells(database, request, rows, [layout.names[k] for k in named], findings)
            cells.loose_quotes = records.loose_quotes
            cells.marked_rows = records.marked_rows and named[0] == 0
            cells.commented = any(line.startswith(("#", "%")) for line in layout.top) or bool(records.n_comments)
            if records.n_comments and not request.spelling.comment:
                findings.notes.append(f"{records.n_comments:,} lines among the rows were skipped as comments.")
        try:
            yield cells
        finally:
            cells.close()
            database.run("DROP TABLE IF EXISTS loaded")


def load(database: Database, width: int, batches: Iterator[RecordBatch]) -> str:
    """Put rows of text in a table with the columns ``line, c0, c1, ...``, and give its query."""
    columns = ", ".join(f"c{i} VARCHAR" for i in range(width))
    database.run(f"CREATE OR REPLACE TEMP TABLE loaded (line BIGINT, {columns})")

    def insert(rows: pa.Table) -> None:
        database.register("batch", rows)
        database.run("INSERT INTO loaded FROM batch")

    # Some rows are parsed while those before are inserted.
    list(Threads(1).stream(insert, _gathered(batches)))
    return "FROM loaded"


def _gathered(batches: Iterator[RecordBatch]) -> Iterator[pa.Table]:
    """Join batches. DuckDB took four times as long over inserts that were smaller than one of its row groups."""
    held: list[pa.RecordBatch] = []
    for lines, columns in batches:
        held.append(pa.record_batch([lines, *columns], list(map(str, range(len(columns) + 1)))))
        if sum(map(len, held)) >= _INSERT_ROWS or sum(batch.nbytes for batch in held) >= _INSERT_BYTES:
            yield pa.Table.from_batches(held).combine_chunks()
            held = []
    if held:
        yield pa.Table.from_batches(held)


def _parquet_cells(database: Database, path: Path, request: Request, wanted: Wanted) -> Cells:
    """Read Parquet, with the types that Arrow and pandas note beside it and DuckDB does not see."""
    schema = pq.read_schema(path)
    if not wanted.is_header(schema.names):
        raise wanted.explain([schema.names])
    names = [name if not name.startswith("__index") else "" for name in schema.names]
    columns, declared = [], set()
    noted = {own["field_name"]: own for own in (schema.pandas_metadata or {}).get("columns", ())}
    for k, field in enumerate(schema):
        column = f"#{k + 1}"
        if pa.types.is_duration(field.type):
            column = f"to_microseconds({column} {_MICROSECONDS[field.type.unit]})"
        elif pa.types.is_dictionary(field.type) or noted.get(field.name, {}).get("pandas_type") == "categorical":
            declared.add(f"c{k}")
        elif str(noted.get(field.name, {}).get("numpy_type")).startswith("period"):
            raise InputError(f"column {field.name!r} holds periods. Turn them into dates, as .dt.to_timestamp() does.")
        columns.append(f"{column} AS c{k}")
    rows = f"SELECT file_row_number + 1 AS line, {', '.join(columns)} FROM {database.parquet([path])}"
    cells = Cells(database, request, rows, names, Findings())
    cells.categorical |= declared
    return cells
