"""Account for every line of a text table, and only then let Arrow parse it.

Arrow reads a stray quote as the start of one long cell, and says nothing. So lines are counted here, with no regard
to quotes, and each is found to be a row, part of a quoted cell of one, a blank, a comment or a copy of the header.
Arrow gets the rows alone, and must return as many as it was given.
"""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_LINE_BYTES
from remscale.data_specs.settings.spelling import Spelling
from remscale.pipeline.readers.parsing.layout import COMMENT_MARKS, Layout
from remscale.pipeline.readers.parsing.packing import open_bytes

RecordBatch = tuple[NDArray[np.int64], list[pa.Array]]  # the line on which each row starts, and the columns

_BLOCK_CHARACTERS = 2**22
_UNIT_SEPARATOR = "\x1f"  # takes the place of each run of spaces between cells
_QUOTED = r'"(?:[^"]|"")*"'


class StrayQuote(InputError):
    """Quotes are not used as CSV requires."""


class Records:
    """The rows of one file. The counts below are complete once ``batches`` has ended."""

    def __init__(self, path: Path, layout: Layout, spelling: Spelling, place: str) -> None:
        self._path, self._layout, self._spelling, self._place = path, layout, spelling, place
        self._quoting, self._spaced = spelling.quote != "", layout.separator == " "
        self.n_comments = 0  # below the header
        self.loose_quotes = False  # some cell holds a quote and is not itself in quotes
        self.marked_rows = False  # some row starts as a comment would
        self._has_loose_lines = False  # in the present block

        mark = r" \t" if self._spaced else f"\\x{ord(layout.separator):02x}"
        between, pad = (f"[{mark}]+", "") if self._spaced else (mark, " *")
        ends = f"[{mark}]*" if self._spaced else ""

        def row(cell: str) -> str:
            return f"{ends}(?:{cell})(?:{between}(?:{cell}))*{ends}\n"

        self._strict = "^" + row(f'{_QUOTED}|[^"{mark}]*') + "$"
        self._loose = "^" + row(f'{pad}{_QUOTED}[^"{mark}]*|{pad}(?:[^ "{mark}][^{mark}]*)?') + "$"
        self._blank = f'^(?:""|[ \\t{mark}])*\n$'
        self._padded = f"(^|{mark}) *({_QUOTED}) *"
        cell = f'{pad}"(?:[^"]++|"")*+"{pad}|(?!{pad}")[^{mark}\n]*+'
        self._record = re.compile(row(cell).encode())
        self._unfinished = re.compile(f'{ends}(?:(?:{cell}){between})*+{pad}"(?:[^"]++|"")*+\\Z'.encode())
        self._cell = re.compile(f"({cell})(?:{between}|\n)")

    def batches(self, columns: Sequence[int]) -> Iterator[RecordBatch]:
        """Give some columns as text, in the order of the file."""
        line, pending = len(self._layout.top) + 1, b""
        with io.TextIOWrapper(open_bytes(self._path), self._layout.encoding, "surrogateescape") as file:
            for _ in self._layout.top:
                file.readline()
            while True:
                text = file.read(_BLOCK_CHARACTERS)
                block = pending + text.encode("utf-8", "surrogateescape")
                if line == 1:
                    block = block.removeprefix("\ufeff".encode())
                if not text and block[-1:] not in (b"", b"\n"):
                    block += b"\n"
                starts = np.r_[0, np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1]
                firsts, is_row = self._account(block, starts, line, last=not text)
                if is_row.any():
                    numbers = line + firsts[:-1][is_row]
                    yield numbers, self._parse(_pieces(block, starts[firsts]), is_row, numbers, columns)
                line, pending = line + int(firsts[-1]), block[starts[firsts[-1]] :]
                if len(pending) > MAX_LINE_BYTES:
                    raise (StrayQuote if b"\n" in pending else InputError)(
                        f"line {line} has an unclosed quote, or is longer than the limit of {MAX_LINE_BYTES:,} bytes. "
                        "Correct it."
                    )
                if not text:
                    return

    def _account(
        self, block: bytes, starts: NDArray[np.int64], line: int, *, last: bool
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Group the block's lines into records: give the first line of each, then the end; and which are rows.

        A record that goes on in the next block is left for that one.
        """
        lines, n_lines = _pieces(block, starts), len(starts) - 1
        data = np.frombuffer(block, np.uint8)
        lead = data[starts[:-1]]
        is_row, is_first, irregular = np.ones(n_lines, bool), np.ones(n_lines, bool), np.zeros(n_lines, bool)

        empty_cell = (lead == ord('"')) & (data[np.minimum(starts[:-1] + 1, len(data) - 1)] == ord('"'))
        maybe = np.flatnonzero(np.isin(lead, list(f" \t\n{self._layout.separator}".encode())) | empty_cell)
        is_row[maybe[_matches(lines.take(maybe), self._blank)]] = False
        if self._layout.header_line is not None:
            is_row &= ~_flags(pc.equal(lines, pa.scalar(f"{self._layout.header_line}\n".encode(), lines.type)))
        if self._quoting and b'"' in block:
            odd = np.flatnonzero(~_matches(lines, self._strict))
            irregular[odd] = ~_matches(lines.take(odd), self._loose)
        else:
            odd = np.empty(0, np.intp)
        self._has_loose_lines = bool(odd.size)

        stated = self._spelling.comment
        marked = np.isin(lead, list(("".join(COMMENT_MARKS) if stated is None else stated).encode()))
        for n in np.flatnonzero((marked | irregular) & is_row).tolist():
            if not is_first[n]:
                continue
            if marked[n] and self._is_comment(block[starts[n] : starts[n + 1] - 1].decode(errors="replace"), line + n):
                is_row[n] = False
                self.n_comments += 1
            elif irregular[n]:
                if not (record := self._record.match(block, starts[n], starts[-1])):
                    if last or not self._unfinished.match(block, starts[n], starts[-1]):
                        raise self._stray_quote(line + n, block[starts[n] : starts[n + 1] - 1])
                    n_lines = n
                    break
                is_first[n + 1 : n + record[0].count(b"\n")] = False
                self._check_span(record[0].decode(errors="replace"), line + n)
        self.loose_quotes |= bool((is_first & is_row & ~irregular)[odd[odd < n_lines]].any())
        firsts = np.flatnonzero(is_first[:n_lines])
        return np.r_[firsts, n_lines], is_row[firsts]

    def _is_comment(self, text: str, line: int) -> bool:
        """Tell a comment from a row whose first cell starts with the same mark, as a hashtag does."""
        if self._spelling.comment:
            return True
        layout, rest = self._layout, text.lstrip("#%")
        if not rest[:1].strip():
            if layout.with_digits and layout.resembles_row(layout.split(rest.strip())):
                advice = comment_advice(self._place)
                raise InputError(f"line {line} could be a comment or a row: {text[:80]!r}. {advice}")
            return True
        if len(layout.split(text)) == 1 < len(layout.names):
            return True
        self.marked_rows = True
        return False

    def _check_span(self, record: str, line: int) -> None:
        """Refuse a quoted cell whose lines look like rows: two stray quotes make one."""
        if self._spelling.multiline:
            return
        cells, layout = self._cell.findall(record.lstrip(" \t") if self._spaced else record), self._layout
        for column, cell in enumerate(cells):
            if "\n" not in cell:
                continue
            pieces = [layout.split(piece) for piece in cell.strip(" ")[1:-1].split("\n")]
            pieces[0], pieces[-1] = cells[:column] + pieces[0], pieces[-1] + cells[column + 1 :]
            filled = [piece for piece in pieces if any(map(str.strip, piece)) and piece[0][:2] not in ("# ", "% ", "#")]
            # The cell whose quote was lost may hold separators of its own.
            rows = sum(
                layout.resembles_row(own[:column] + own[column + len(own) - len(cells) :], but=column)
                for own in filled
                # Mail programs fold a long header onto lines that start with a space.
                if len(own) >= len(cells) and own[0][:1].isspace() <= cells[0][:1].isspace()
            )
            if rows >= max(2, len(filled) / 2):
                raise StrayQuote(
                    f"line {line}: a quote is not closed until line {line + record.count(chr(10)) - 1}, and the lines "
                    f'between look like rows. Correct it or, in {self._place}, set quote = "" if quotes are ordinary '
                    "characters, or multiline = true if that is one cell."
                )

    def _stray_quote(self, line: int, text: bytes) -> StrayQuote:
        return StrayQuote(
            f"line {line}: a quote is not closed, or stands alone inside a quoted cell: "
            f"{text[:80].decode(errors='replace')!r}. Correct it or, if quotes are ordinary characters in this file, "
            f'set quote = "" in {self._place}.'
        )

    def _parse(
        self, records: pa.Array, is_row: NDArray[np.bool_], lines: NDArray[np.int64], columns: Sequence[int]
    ) -> list[pa.Array]:
        rows = records if is_row.all() else records.filter(is_row)
        text, width = self._delimited(rows), len(self._layout.names)
        ragged = []

        def on_ragged(row: pacsv.InvalidRow) -> str:
            ragged.append((row.number - 1, row.actual_columns))
            return "error"

        names = list(map(str, range(width)))
        try:
            table = pacsv.read_csv(
                pa.BufferReader(text),
                pacsv.ReadOptions(column_names=names, block_size=len(text) + 1, use_threads=False),
                pacsv.ParseOptions(
                    delimiter=_UNIT_SEPARATOR if self._spaced else self._layout.separator,
                    quote_char='"' if self._quoting else False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged,
                ),
                pacsv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), include_columns=[names[k] for k in columns]
                ),
            )
        except pa.ArrowInvalid as error:
            if not ragged:
                raise self._unreadable(rows, lines, error) from None
            row, found = ragged[0]
            shown = rows[row].as_py()[:80].decode(errors="replace").rstrip("\n")
            advice = f" {comment_advice(self._place)}" if shown.startswith(COMMENT_MARKS) else ""
            raise InputError(
                f"row {lines[row]} has {found} cells where {width} were expected: {shown!r}. Correct it; a cell "
                f"that holds the separator needs quotes around it. `separator` in {self._place} can name another."
                + advice
            ) from None
        if table.num_rows != len(lines):
            raise StrayQuote(
                f"lines {lines[0]} to {lines[-1]} hold {len(lines):,} rows, and were parsed as {table.num_rows:,}. "
                "Check their quotes."
            )
        return [column.combine_chunks() for column in table.columns]

    def _delimited(self, rows: pa.Array) -> pa.Buffer:
        """Join the rows as Arrow needs them: one sign between cells, and no space around a quoted one."""
        text = _joined(rows)
        if not self._spaced:
            padded = self._has_loose_lines and self._quoting
            return _joined(pc.replace_substring_regex(rows, self._padded, r"\1\2")) if padded else text
        kind = pa.large_string()
        rows = pc.ascii_trim_whitespace(rows.view(kind))
        if self._quoting and b'"' in text.to_pybytes():
            cell = f'({_QUOTED}|[^ \\t"][^ \\t]*)(?:[ \\t]+|$)'
            rows = pc.ascii_rtrim(pc.replace_substring_regex(rows, cell, f"\\1{_UNIT_SEPARATOR}"), _UNIT_SEPARATOR)
        else:
            rows = pc.binary_join(pc.ascii_split_whitespace(rows), pa.scalar(_UNIT_SEPARATOR, kind))
        return _joined(pc.binary_join_element_wise(rows, pa.scalar("", kind), pa.scalar("\n", kind)))

    def _unreadable(self, rows: pa.Array, lines: NDArray[np.int64], error: Exception) -> InputError:
        for line, row in zip(lines.tolist(), rows.to_pylist(), strict=True):
            if row.decode(errors="ignore").encode() != row:
                return InputError(
                    f'line {line} is not in {self._layout.encoding}. Correct it, or set encoding = "..." '
                    f"in {self._place}."
                )
        return InputError(f"lines {lines[0]} to {lines[-1]} cannot be parsed ({error}). Correct them.")


def comment_advice(place: str) -> str:
    return f'In {place}, set comment = "#" (or "%") to skip such lines, or comment = "" to read them.'


def _pieces(block: bytes, bounds: NDArray[np.int64]) -> pa.Array:
    """View the bytes between each two bounds as one value."""
    return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(block)])


def _joined(values: pa.Array) -> pa.Buffer:
    """Undo ``_pieces``."""
    _, bounds, data = values.buffers()
    first, stop = np.frombuffer(bounds, np.int64)[[values.offset, values.offset + len(values)]]
    return data[first:stop]


def _flags(values: pa.Array) -> NDArray[np.bool_]:
    return values.to_numpy(zero_copy_only=False)


def _matches(values: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return _flags(pc.match_substring_regex(values, pattern))
