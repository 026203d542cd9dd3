"""Open one table of a patent release: quickly if it is regular, and otherwise line by line."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from remscale.data_specs.formula import canonical
from remscale.data_specs.limits import MAX_LINE_BYTES
from remscale.pipeline.readers.findings import Findings
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.headers import Wanted
from remscale.pipeline.readers.parsing.layout import Layout, find_layout
from remscale.pipeline.readers.parsing.loading import load
from remscale.pipeline.readers.parsing.packing import open_bytes, unzipped
from remscale.pipeline.readers.parsing.records import Records, StrayQuote
from remscale.pipeline.readers.staged import Request, Staged
from remscale.pipeline.runtime.database import Database, literal_path

_PROSE = "abstract"  # the one column in which a quote may stand


@dataclass(frozen=True, slots=True)
class Bulk:
    """One attempt to read a table. ``rows`` is a table expression with the asked columns, NULL where absent."""

    rows: str
    present: set[str]
    findings: Findings
    attempt: str
    n_lines: Future[int] | None = None  # below the header, if this is a quick attempt; it then has no column `line`

    def staged(self, queries: dict[str, str]) -> Staged:
        """Wrap queries that each give one row for each row of the table."""
        self.findings.acted -= {"header", "missing"}
        return Staged(queries, self.findings, self.attempt, self.n_lines)


def open_bulk(
    database: Database, path: Path, request: Request, required: dict[str, str], optional: dict[str, str] | None = None
) -> Iterator[Bulk]:
    """Offer ever slower ways to read the columns, each of which has one of the names listed for it.

    DuckDB's strict parser is trusted only if it finds as many rows as the file has lines.
    """
    findings, spelling = Findings(), request.spelling
    with unzipped(path, database.scratch) as plain, ThreadPoolExecutor(1) as pool:
        wanted = Wanted([names.split() for names in required.values()])
        layout = find_layout(
            plain, wanted, replace(spelling, encoding=spelling.encoding or "utf-8", header=()), findings
        )
        position = {canonical(name): k for k, name in enumerate(layout.names)}
        asked = required | (optional or {})
        places = {column: [position[n] for n in names.split() if n in position] for column, names in asked.items()}
        found = {column: own[0] for column, own in places.items() if own}

        def select(cells: dict[str, str], table: str, *more: str) -> str:
            columns = [f"{cells.get(column, 'NULL::VARCHAR')} AS {column}" for column in asked]
            return f"(SELECT {', '.join([*columns, *more])} FROM {table})"

        # The old tab-separated files, whose header is bare, hold lone quotes that open nothing.
        legacy = layout.separator == "\t" and '"' not in (layout.header_line or "")
        quotes = [spelling.quote] if spelling.quote is not None else ['"', ""] if legacy else ['"']
        if layout.separator != " " and layout.encoding == "utf-8" and not spelling.comment:
            n_lines = pool.submit(_count_rows, plain, layout)
            for mark in quotes:
                cells = {column: _checked(k, column, layout) for column, k in found.items()}
                table = _strict_csv(database, plain, layout, mark)
                yield Bulk(select(cells, table), set(found), findings, f"quick {mark}", n_lines)

        for mark in quotes:
            records = Records(plain, layout, replace(spelling, quote='"' if mark else ""), request.place)
            try:
                rows = load(database, len(found), records.batches(list(found.values())))
                break
            except StrayQuote:
                if mark == quotes[-1]:
                    raise
        checked = Cells(database, request, rows, [layout.names[k] for k in found.values()], findings)
        checked.loose_quotes = records.loose_quotes or not mark
        for own, column in zip(checked.names, found, strict=True):
            if column != _PROSE:
                checked.refuse_stray_quotes(own)
        checked.close()
        cells = {column: f"nullif(c{k}, '')" for k, column in enumerate(found)}
        yield Bulk(select(cells, "loaded", "line"), set(found), findings, "careful")


def _checked(position: int, column: str, layout: Layout) -> str:
    """Select a cell, and fail on what DuckDB lets pass: a quote that opens nothing, an empty row, a header."""
    cell = f"c{position}"
    if column == _PROSE:
        return cell
    # Among quoted cells, such a quote is one whose partner is lost.
    stray = f"""{"ends_with" if layout.quoted_rows else "contains"}({cell}, '"')"""
    if column in ("id", "citing"):
        stray += f" OR {cell} IS NULL"
    name = layout.names[position].replace("'", "''")
    return f"CASE WHEN {stray} OR {cell} = '{name}' THEN error('irregular') ELSE {cell} END"


def _strict_csv(database: Database, path: Path, layout: Layout, quote: str) -> str:
    declared = ", ".join(f"c{k}: 'VARCHAR'" for k in range(len(layout.names)))
    return f"""read_csv({database.bind(literal_path(path))}, columns = {{{declared}}}, header = false,
        skip = {len(layout.top)}, delim = {database.bind(layout.separator)}, quote = '{quote}', escape = '{quote}',
        auto_detect = false, strict_mode = true, hive_partitioning = false,
        max_line_size = {MAX_LINE_BYTES}, buffer_size = {2 * MAX_LINE_BYTES})"""


def _count_rows(path: Path, layout: Layout) -> int:
    """Count the lines below the header, less empty ones at the end."""
    n_breaks, last = 0, b""
    with open_bytes(path) as file:
        while block := file.read(2**20):
            n_breaks += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            last = (last + block[-100:])[-100:]
    return n_breaks - last[len(last.rstrip(b"\r\n")) :].count(b"\n") + 1 - len(layout.top)
