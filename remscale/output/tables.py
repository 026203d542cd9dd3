"""Small tables, as text and as HTML."""

import io
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

_WIDTH = 10_000  # characters: so wide that no cell is ever wrapped or cut


class TextTable(NamedTuple):
    """The first column holds names, and the others are aligned to the right. An empty header is not shown."""

    caption: str
    header: Sequence[str]
    rows: list[list[str]]


def spell(value: Any) -> str:
    """Write a number for reading.

    >>> spell(1234567), spell(0.000123456), spell(-178728.18741), spell(None)
    ('1,234,567', '0.00012346', '-178,728.19', '')
    """
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 1000 else f"{value:.5g}"
    if type(value) is int:
        return f"{value:,}"
    return "" if value is None else str(value)


def table_of(caption: str, label: str, rows: Mapping[str, Any]) -> TextTable:
    """Lay out ``{name: value}`` or ``{name: {column: value}}``."""
    cells = {name: row if isinstance(row, Mapping) else {"": row} for name, row in rows.items()}
    columns = list(
        dict.fromkeys(
            column for row in cells.values() for column, value in row.items() if not isinstance(value, dict | list)
        )
    )
    return TextTable(
        caption,
        [label, *columns],
        [[name, *(spell(row.get(c)) for c in columns)] for name, row in cells.items()],
    )


def as_text(table: TextTable) -> str:
    """Lay out a table under its caption. Users' text is never read as markup."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(Text(name), justify="right" if place else "left") for place, name in enumerate(table.header)]
    grid = Table(*columns, box=None, show_header=any(table.header), padding=(0, 0, 0, 2))
    for row in table.rows:
        grid.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=_WIDTH, color_system=None, force_jupyter=False, force_terminal=False).print(grid)
    return "\n".join([table.caption, *(line.rstrip() for line in text.getvalue().splitlines())])


def as_html(table: TextTable) -> str:
    """Lay out a table, with all its text escaped."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    head, body = line("th", table.header) if any(table.header) else "", "".join(line("td", row) for row in table.rows)
    return f"<table><caption>{escape(table.caption)}</caption>{head}{body}</table>"
