"""Load a user's text file, workbook or Parquet file into DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.limits import MAX_LINE_BYTES
from remscale.data_specs.study import Data
from remscale.pipeline.database import Database, quote
from remscale.pipeline.execution import in_threads
from remscale.pipeline.readers import layout
from remscale.pipeline.readers.cells import Cells
from remscale.pipeline.readers.layout import Wanted


@contextmanager
def open_cells(
    database: Database, path: Path, data: Data, wanted: Wanted, *, edge_list: bool = False
) -> Iterator[Cells]:
    """Load a text file, a workbook or a Parquet file that has the ``wanted`` columns."""
    with layout.unzipped(path, database.scratch) as plain:
        database.run("SET TimeZone = $zone", zone=data.time_zone)
        if plain.suffix.lower() in (".parquet", ".pq"):
            table = database.parquet([plain])
            names = list(database.columns(table))
            if layout.find_header([names], wanted) is None:
                raise layout.no_header([names], wanted)
            columns = ", ".join(f"{quote(name)} AS c{i}" for i, name in enumerate(names))
            rows = f"SELECT file_row_number + 1 AS line, {columns} FROM {table}"
        else:
            is_workbook = plain.suffix.lower() in (".xlsx", ".xls", ".ods")
            names, batches = _workbook(plain, data, wanted) if is_workbook else _text(plain, data, wanted, edge_list)
            _load(database, names, batches)
            rows = "FROM loaded"
        cells = Cells(database, data, rows, names)
        yield cells
        cells.close()
        database.run("DROP TABLE IF EXISTS loaded")


Batches = Iterator[tuple[int, list[pa.Array]]]  # the line of the first row, and the columns


def _load(database: Database, names: list[str], batches: Batches) -> None:
    columns = ", ".join(f"c{i} VARCHAR" for i in range(len(names)))
    database.run(f"CREATE OR REPLACE TEMP TABLE loaded (line BIGINT, {columns})")

    def insert(batch: tuple[int, list[pa.Array]]) -> None:
        line, arrays = batch
        numbered = [pa.arange(line, line + len(arrays[0])), *arrays]
        database.register("batch", pa.table(numbered, list(map(str, range(len(numbered))))))
        database.run("INSERT INTO loaded FROM batch")

    # One batch is parsed while the one before is inserted.
    list(in_threads(insert, batches, 1))


def _workbook(path: Path, data: Data, wanted: Wanted) -> tuple[list[str], Batches]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        tables = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"it is not a readable workbook ({error}). Save it again, or as CSV.") from None
    if data.sheet is not None and data.sheet not in tables and len(tables) > 1:
        raise InputError(f"it has no sheet {data.sheet!r}. {suggest(data.sheet, tables)}")
    headers = {name: layout.find_header(rows[: layout.HEAD_ROWS], wanted) for name, rows in tables.items()}
    found = {name: number for name, number in headers.items() if number is not None}
    if not found:
        raise layout.no_header([row for rows in tables.values() for row in rows[: layout.HEAD_ROWS]], wanted)
    # One workbook may hold the events and the nodes, so the name only settles a choice.
    if len(found) > 1 and data.sheet not in found:
        raise InputError(f'the sheets {list(found)} could each be meant. Choose with sheet = "..." in [data].')
    sheet = data.sheet if data.sheet in found else next(iter(found))
    number = found[sheet]
    header, *rows = tables[sheet][number:]

    def spell(cell: Any) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    arrays = [pa.array([spell(row[i]) for row in rows], pa.string()) for i in range(len(header))]
    return list(map(spell, header)), iter([(number + 2, arrays)])


def _text(path: Path, data: Data, wanted: Wanted, edge_list: bool) -> tuple[list[str], Batches]:
    header = data.header if edge_list else ()
    found = layout.find_layout(path, wanted, encoding=data.encoding, header=header, edge_list=edge_list)
    return found.names, _text_batches(path, found)


def _text_batches(path: Path, found: layout.Layout) -> Batches:
    width, spaced = len(found.names), found.separator == " "
    ragged: list[str] = []

    def complain(line: int, cells: int, text: str) -> InputError:
        return InputError(
            f"row {line} has {cells} cells where {width} were expected: {text[:80]!r}. "
            "Correct the row; a cell that holds the separator needs quotes around it."
        )

    def on_ragged(row: Any) -> str:
        if row.text.strip(f' \t"{found.separator}') and not row.text.startswith(layout.COMMENT_MARKS):
            ragged.append(str(complain(row.number, row.actual_columns, row.text)))
        return "error" if ragged else "skip"

    names = [str(i) for i in range(1 if spaced else width)]
    line = found.skip + 1
    try:
        with layout.open_bytes(path) as file:
            reader = pacsv.open_csv(
                file,
                pacsv.ReadOptions(
                    column_names=names,
                    skip_rows=found.skip,
                    encoding=found.encoding,
                    block_size=MAX_LINE_BYTES,
                    use_threads=False,
                ),
                pacsv.ParseOptions(
                    delimiter="\x1f" if spaced else found.separator,
                    quote_char=False if spaced else '"',
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged,
                ),
                pacsv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            for batch in reader:
                arrays = batch.columns
                if found.commented:
                    comment = pc.match_substring_regex(arrays[0], "^[#%]")
                    arrays = [pc.if_else(comment, "", array) for array in arrays]
                if spaced:
                    text = pc.ascii_trim_whitespace(pc.replace_substring(arrays[0], '"', ""))
                    cells = pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))
                    row = pc.index(pc.not_equal(pc.list_value_length(cells), width), True).as_py()
                    if row >= 0:
                        raise complain(line + row, len(cells[row]), text[row].as_py())
                    arrays = [pc.list_element(cells, i) for i in range(width)]
                yield line, arrays
                line += batch.num_rows
    except (pa.ArrowInvalid, UnicodeError) as error:
        if ragged:
            raise InputError(ragged[0]) from None
        if "straddl" in str(error):
            raise InputError(
                f"a row near {line} has an unclosed quote, or is longer than the limit of "
                f"{MAX_LINE_BYTES:,} bytes. Correct it."
            ) from None
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise InputError(f'{error}. If it is not in {found.encoding}, set encoding = "..." in [data].') from None
