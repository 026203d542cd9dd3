"""Read one sheet of an xlsx, xls or ods workbook as text."""

import re
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from lxml import etree
from rich.filesize import decimal

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.settings.spelling import Spelling
from remscale.pipeline.readers.findings import Findings
from remscale.pipeline.readers.parsing.headers import HEAD_ROWS, Wanted
from remscale.pipeline.readers.parsing.records import RecordBatch

WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
_CELL_BYTES = 32  # calamine holds the whole rectangle up to a sheet's last filled cell, at this much a cell
_MEMORY_SHARE = 0.35  # what DuckDB and the libraries leave
_BATCH_CELLS = 2**18
_ADDRESS = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br=["\']([A-Z]{1,3})(\d{1,7})["\'][^>]*(?<!/)>')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(
    path: Path, wanted: Wanted, spelling: Spelling, findings: Findings, memory_bytes: int
) -> tuple[list[str], Iterator[RecordBatch]]:
    """Give the names and the rows of the sheet that has the wanted columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _refuse_sprawl(path, memory_bytes)
        book = CalamineWorkbook.from_path(path)

        def rows_of(name: str) -> tuple[Iterator[list[Any]], int]:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            return (sheet.iter_rows(preserve_errors=True) if sheet.start else iter(())), sheet.width

        heads = {name: list(islice(rows_of(name)[0], HEAD_ROWS)) for name in book.sheet_names}
        name, number = _choose_sheet(heads, wanted, spelling, findings)
        rows, width = rows_of(name)
    except (CalamineError, etree.XMLSyntaxError) as error:
        raise InputError(f"it is not a readable workbook ({error}). Save it again, or as CSV.") from None

    def batches() -> Iterator[RecordBatch]:
        line, body = number + 2, islice(rows, number + 1, None)
        while block := list(islice(body, _BATCH_CELLS // width + 1)):
            columns = [pa.array(map(_spell, column), pa.string()) for column in zip(*block, strict=True)]
            yield np.arange(line, line := line + len(block)), columns

    return list(map(_spell, heads[name][number])), batches()


def _choose_sheet(
    heads: dict[str, list[list[Any]]], wanted: Wanted, spelling: Spelling, findings: Findings
) -> tuple[str, int]:
    """Name the sheet, and number its header row."""
    if spelling.sheet is not None and spelling.sheet not in heads and len(heads) > 1:
        raise InputError(f"it has no sheet {spelling.sheet!r}. {suggest(spelling.sheet, heads)}")
    found = {name: number for name, rows in heads.items() if (number := wanted.find(rows)) is not None}
    if not found:
        raise wanted.explain([row for rows in heads.values() for row in rows])
    # One workbook may hold the events and the nodes, so the name only settles a choice.
    if len(found) > 1 and spelling.sheet not in found:
        raise InputError(f'the sheets {list(found)} could each be meant. Choose with sheet = "..." in {wanted.place}.')
    name = spelling.sheet if spelling.sheet in found else next(iter(found))
    if name == spelling.sheet:
        findings.acted.add("sheet")
    findings.guesses["sheet"] = name
    return name, found[name]


def _spell(cell: Any) -> str:
    if isinstance(cell, float):
        # Past 15 digits a spreadsheet has rounded the number, which its exponent then shows.
        return (
            str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else f"{cell:.17e}" if cell >= 1e15 else str(cell)
        )
    if isinstance(cell, timedelta):
        return f"0 days {cell.total_seconds()} seconds"
    return str(getattr(cell, "value", cell))  # an error, such as #DIV/0!, is not an empty cell


def _refuse_sprawl(path: Path, memory_bytes: int) -> None:
    """Measure each sheet without loading it. An xls sheet has at most 2**24 cells, and is not measured."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        sizes = _ods_sizes(archive) if "content.xml" in archive.namelist() else _xlsx_sizes(archive)
        for n_rows, n_columns in sizes:
            if (needed := n_rows * n_columns * _CELL_BYTES / _MEMORY_SHARE) > memory_bytes:
                raise InputError(
                    f"a sheet has cells as far as row {n_rows:,} and column {n_columns:,}, which would need "
                    f"{decimal(int(needed))}. Delete any stray cell, save the table as CSV, or raise "
                    'memory = "..." in [run].'
                )


def _xlsx_sizes(archive: zipfile.ZipFile) -> Iterator[tuple[int, int]]:
    for member in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member, re.IGNORECASE):
            n_rows, letters, tail = 0, {b"A"}, b""
            with archive.open(member) as file:
                while block := file.read(2**22):
                    if found := _ADDRESS.findall(tail + block):
                        columns, rows = zip(*found, strict=True)
                        n_rows, letters = max(n_rows, *map(int, set(rows))), letters | set(columns)
                    tail = block[-200:]
            yield n_rows, max(sum((code - 64) * 26**k for k, code in enumerate(own[::-1])) for own in letters)


def _ods_sizes(archive: zipfile.ZipFile) -> Iterator[tuple[int, int]]:
    row = n_rows = n_columns = 0
    with archive.open("content.xml") as file:
        for _, element in etree.iterparse(file, tag=(f"{_ODS}table-row", f"{_ODS}table"), resolve_entities=False):
            if element.tag == f"{_ODS}table":
                yield n_rows, n_columns
                row = n_rows = n_columns = 0
                continue
            row, column = row + int(element.get(f"{_ODS}number-rows-repeated", 1)), 0
            for cell in element:
                column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
                if len(cell):
                    n_rows, n_columns = row, max(n_columns, column)
            element.clear()
