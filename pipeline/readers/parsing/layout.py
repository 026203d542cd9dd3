"""Find the table in a text file as people save it: its encoding, its separator and its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_LINE_BYTES
from remscale.data_specs.schemas import MISSING_WORDS
from remscale.data_specs.settings.spelling import LAYOUT_KEYS, Spelling
from remscale.data_specs.settings.writing import toml_value
from remscale.pipeline.readers.findings import Findings
from remscale.pipeline.readers.parsing.edge_lists import guess_header, is_two_mode
from remscale.pipeline.readers.parsing.headers import HEAD_ROWS, Wanted
from remscale.pipeline.readers.parsing.packing import open_bytes

SEPARATORS = ",\t;| "
COMMENT_MARKS = ("#", "%")
_SAMPLE_LINES = 2000  # enough to tell times from weights
_FEWEST_EXAMPLES = 5  # of rows, from which to learn what a row looks like
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True, slots=True)
class Layout:
    """Where the rows of a text file are, and what they look like."""

    encoding: str
    separator: str  # " ": any run of spaces and tabs
    names: list[str]  # one for each cell of a row; "" where a column has none
    top: list[str]  # the lines before the first row
    header_line: str | None
    quoted_rows: bool = False  # the header has quotes, and the first row starts with one
    with_digits: frozenset[int] = frozenset()  # the columns in which every value has a digit
    one_word_first: bool = False  # no value of the first column has a space

    def split(self, line: str) -> list[str]:
        """Cut a line into cells, with no regard to quotes."""
        return line.split() if self.separator == " " else line.split(self.separator)

    def resembles_row(self, cells: Sequence[str], *, but: int | None = None) -> bool:
        """Tell whether ``cells``, but for one, are as many as a row's and like them."""
        if len(cells) != len(self.names) or (but != 0 and self.one_word_first and " " in cells[0]):
            return False
        values = (cells[column].strip(' "') for column in self.with_digits - {but})
        return all(not value or value in MISSING_WORDS or _DIGIT.search(value) for value in values)


def find_layout(path: Path, wanted: Wanted, spelling: Spelling, findings: Findings) -> Layout:
    """Look at the start of a text file. What ``spelling`` states is taken as it is."""
    with open_bytes(path) as file:
        head = file.read(MAX_LINE_BYTES)
    if len(head) == MAX_LINE_BYTES and b"\n" not in head and b"\r" not in head:
        raise InputError(f"line 1 is longer than the limit of {MAX_LINE_BYTES:,} bytes. Is this a table?")
    encoding = spelling.encoding or _encoding_of(head)
    text = io.StringIO(head[: 2**20].decode(encoding, "replace").lstrip("\ufeff"), newline=None)
    lines = [line.rstrip("\n") for line in islice(text, _SAMPLE_LINES)]
    marks = spelling.separator or SEPARATORS
    layout = None if spelling.header else _named(lines, marks, encoding, wanted)
    layout = layout or _unnamed(lines, marks, encoding, wanted, spelling.header, findings)
    layout = _with_examples(layout, lines[len(layout.top) :])
    _check_titles(layout, findings)
    findings.acted |= {*LAYOUT_KEYS, "encoding"}
    findings.guesses["separator"] = layout.separator
    if is_two_mode(lines[0]):
        findings.guesses["two_mode"] = True
    if encoding not in ("utf-8", "ascii"):
        findings.guesses["encoding"] = encoding
    return layout


class ShortHeader(InputError):
    """The header names fewer cells than the rows have."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


def _named(lines: list[str], marks: str, encoding: str, wanted: Wanted) -> Layout | None:
    """Lay out a file by a header row that has the wanted names, if it has one."""
    found = []
    for mark in marks:
        # A header may be written as a comment. The legacy PatentsView tables have a stray x before theirs.
        rows = [_split(re.sub(r'^(x(?=")|[#% ]+)', "", line), mark) for line in lines[:HEAD_ROWS]]
        for number, names in enumerate(rows):
            if wanted.is_header(names):
                below = [_split(lines[n], mark) for n in _body(lines, number + 1)[:HEAD_ROWS]]
                # A comment or a title may use the columns' names as words; a header is as wide as the rows below.
                as_wide = len(names) + _has_row_names(names, below, lines) == _usual_width(below or [names]) > 1
                if mark != " " or marks == " " or as_wide:
                    found.append((mark, number, names, below))
                    break
    if not found:
        return None
    mark, number, names, below = max(found, key=lambda at: (at[0] != " ", len(at[2]), -at[1]))
    width = _usual_width(below)
    if _has_row_names(names, below, lines):
        names = ["", *names]
    elif all(not row[-1].strip() for row in below if len(row) > len(names)):
        names += [""] * (width - len(names))
    elif len(below) > 1 and all(len(row) == width for row in below):
        raise ShortHeader(
            f"line {number + 2} has {width} cells, and the header names {len(names)}. If those are the first "
            f"{len(names)}, say so in {wanted.place}: header = {toml_value(names[:20])}. Otherwise correct the rows.",
            names,
        )
    return Layout(encoding, mark, names, lines[: number + 1], lines[number])


def _has_row_names(names: list[str], below: list[list[str]], lines: list[str]) -> bool:
    """Recognise R's ``write.table``, whose header leaves out a first column of quoted, distinct row names."""
    if not below or _usual_width(below) != len(names) + 1 or not any(row[-1].strip() for row in below):
        return False
    firsts = [row[0] for row in below]
    counting = firsts == [str(k + 1) for k in range(len(firsts))]
    quoted = all(line.startswith('"') for line in lines[: len(below)] if line)
    return counting or (quoted and len(set(firsts)) == len(firsts))


def _unnamed(
    lines: list[str], marks: str, encoding: str, wanted: Wanted, header: Sequence[str], findings: Findings
) -> Layout:
    """Lay out a file whose columns the study names, or which is a plain edge list."""
    body = _body(lines, 0)
    if not body:
        raise InputError("it is empty.")
    widths = {mark: _usual_width([_split(lines[n], mark) for n in body[:HEAD_ROWS]]) for mark in marks}
    mark = max(marks, key=lambda mark: (widths[mark] == len(header), mark != " " and widths[mark] > 1, widths[mark]))
    # Between plain numbers, tabs and spaces may be mixed.
    if not header and widths.get(" ", 0) > widths[mark] and all(re.fullmatch(r"[.\d\s]*", lines[n]) for n in body):
        mark = " "
    rows = [_split(lines[n], mark) for n in body]
    if header and not wanted.is_header(header):
        raise wanted.explain([header])
    if not header:
        header = guess_header(lines[0], rows) if wanted.edge_list else ()
        if not wanted.is_header(header):
            raise wanted.explain(rows[:HEAD_ROWS])
        findings.guesses["header"] = header
        findings.notes.append(f"it has no header, so its columns were taken as {', '.join(header)}.")

    own = wanted.find(rows[:HEAD_ROWS])
    if own is None and len(rows) > 1 and not _DIGIT.search("".join(rows[0])) and _DIGIT.search("".join(rows[1])):
        own = 0
    if own is not None:
        # The study's names replace the file's, and confirm that any further cells have none.
        names = [*header, *[""] * (_usual_width(rows[own + 1 : HEAD_ROWS]) - len(header))]
        return Layout(encoding, mark, names, lines[: body[own] + 1], lines[body[own]])
    # An id may start with a comment's mark.
    first = next(n for n in range(body[0] + 1) if n == body[0] or _is_like(_split(lines[n], mark), rows[0]))
    return Layout(encoding, mark, list(header), lines[:first], None)


def _is_like(cells: list[str], row: list[str]) -> bool:
    if len(cells) != len(row) or not re.match(r"[#%]+[^#%\s]", cells[0]):
        return False
    return all(_DIGIT.search(cell) or not _DIGIT.search(other) for cell, other in zip(cells[1:], row[1:], strict=True))


def _body(lines: list[str], first: int) -> list[int]:
    return [n for n in range(first, len(lines)) if lines[n].strip() and not lines[n].startswith(COMMENT_MARKS)]


def _with_examples(layout: Layout, lines: list[str]) -> Layout:
    """Learn from the first rows what a row looks like."""
    lines = [lines[n][: csv.field_size_limit() // HEAD_ROWS] for n in _body(lines, 0)[: HEAD_ROWS - 1]]
    if layout.separator == " ":
        rows = [_split(line, " ") for line in lines]
    else:
        rows = list(csv.reader(lines, delimiter=layout.separator))
    rows = [row for row in rows if len(row) == len(layout.names)]
    layout = replace(layout, quoted_rows=bool(lines) and lines[0].startswith('"') and '"' in (layout.header_line or ""))
    if len(rows) < _FEWEST_EXAMPLES:
        return layout
    columns = [
        [v for cell in column if (v := cell.strip()) and v not in MISSING_WORDS] for column in zip(*rows, strict=True)
    ]
    digits = frozenset(k for k, values in enumerate(columns) if values and all(map(_DIGIT.search, values)))
    return replace(layout, with_digits=digits, one_word_first=not any(" " in row[0] for row in rows))


def _check_titles(layout: Layout, findings: Findings) -> None:
    """Make sure that the lines above the header are titles, and not rows that sorting has put there."""
    titles = layout.top[:-1] if layout.header_line is not None else []
    rows = [
        n + 1
        for n in _body(titles, 0)
        if all(map(str.strip, (cells := _split(titles[n], layout.separator))[1:])) and layout.resembles_row(cells)
    ]
    if len(rows) > 1 and layout.with_digits:
        raise InputError(
            f"line {rows[0]} looks like a row, and stands above the header, on line {len(layout.top)}. "
            "Move the header up, or remove the lines above it."
        )
    if rows and len(layout.names) > 1:
        findings.notes.append(f"line {rows[0]}, above the header, was taken as a title.")


def _encoding_of(head: bytes) -> str:
    from bs4.dammit import UnicodeDammit

    whole_lines = head if len(head) < MAX_LINE_BYTES else head[: head.rfind(b"\n")]
    return UnicodeDammit(whole_lines, user_encodings=["utf-8", "cp1252"]).original_encoding or "utf-8"


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.strip().replace("\t", " ")
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    return next(iter(Counter(len(row) for row in rows if row).most_common(1)), (0, 0))[0]
