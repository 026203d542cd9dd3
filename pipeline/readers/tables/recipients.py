"""Cells that list several receivers: finding them, and splitting them into ids."""

from remscale.pipeline.readers.parsing.cells import QUOTED_NAME, Cells
from remscale.pipeline.readers.parsing.columns import read_id

_SEPARATORS = (";", "|")  # no id is expected to hold these
_TWO_ADDRESSES = r"'@[^@]*[,\s][^@]*@'"


def find_lists(cells: Cells, column: str) -> tuple[str, str] | None:
    """Find a cell that lists several nodes, and give its separator and the condition that it meets."""
    if cells.types[column] != "VARCHAR" or cells.is_plain(column):
        return None
    bare, comma = _without_names(column), f"contains({column}, ',')"
    numbers = f"regexp_full_match({cells.text(column)}, '\\d+(, ?\\d+)+')"
    # "ann, bob" is a list if each is an id by itself. "Doe, Jane" is not.
    ids = f"(SELECT list(DISTINCT trim({column})) FROM cells WHERE NOT {comma})"
    known = f"list_has_all({ids}, list_transform(string_split({column}, ','), lambda x: trim(x)))"
    conditions = [
        (",", cells.is_printed_list(column)),
        *((sign, f"contains({column}, '{sign}') AND contains({bare}, '{sign}')") for sign in _SEPARATORS),
        (",", f"{comma} AND (regexp_matches({bare}, {_TWO_ADDRESSES}) OR {numbers})"),
        (" ", f"contains({column}, ' ') AND regexp_matches({bare}, {_TWO_ADDRESSES})"),
    ]
    found = next((found for found in conditions if cells.any(found[1])), None)
    first = f"line IN (SELECT line FROM (FROM cells WHERE {comma} LIMIT 100) WHERE {known})"
    return found or ((",", first) if cells.any(comma) and cells.any(first) else None)


def refuse_listed_senders(cells: Cells, column: str) -> None:
    if cells.data.recipient_separator != "" and (found := find_lists(cells, column)):
        advice = 'For teams, set network = "hyper" in [data]. If each cell is one id, set recipient_separator = "".'
        cells.refuse(column, found[1], "seems to list several senders", advice)


def recipients_sql(cells: Cells, columns: list[str]) -> str | None:
    """Give the distinct receivers of a row, unless each row has one."""
    separator = cells.data.recipient_separator
    listing = [column for column in columns if separator or cells.types[column].endswith("]")]
    for column in columns:
        if separator is None and (found := find_lists(cells, column)):
            advice = f'Set recipient_separator = "{found[0]}" in [data], or "" if each cell is one id.'
            cells.refuse(column, found[1], "seems to list several receivers", advice)
    if len(columns) == 1 and not listing:
        return None
    lists = [_split(cells, c, separator or "") if c in listing else f"[{read_id(cells, c)}]" for c in columns]
    return f"list_distinct({_ids_sql(lists)})"


def participants_sql(cells: Cells, columns: list[str]) -> str:
    """Give the nodes that a row lists on one side of a hyperevent. Semicolons and bars need no setting."""
    lists = []
    for column in columns:
        separator = cells.data.recipient_separator
        if separator is None and (found := find_lists(cells, column)):
            separator = ";" if found[1] == cells.is_printed_list(column) else found[0]
            if separator not in _SEPARATORS:
                advice = f'Set recipient_separator = "{separator}" in [data], or "" if each cell is one id.'
                cells.refuse(column, found[1], "seems to list several nodes", advice)
        is_list = separator or cells.types[column].endswith("]")
        lists.append(_split(cells, column, separator or "") if is_list else f"[{read_id(cells, column)}]")
    return _ids_sql(lists)


def _ids_sql(lists: list[str]) -> str:
    tidied = f"list_transform(list_concat({', '.join(lists)}), lambda x: tidy_id(x))"
    return f"list_filter({tidied}, lambda x: x <> '' AND x NOT ILIKE 'undisclosed_recipients%')"


def _split(cells: Cells, column: str, separator: str) -> str:
    """Split a column, refusing a cell that the separator would cut wrongly."""
    members = cells.members(column, separator)
    if cells.types[column] == "VARCHAR" and cells.any(f"contains({column}, '@')"):

        def some(condition: str) -> str:
            return f"len(list_filter({members}, lambda x: {condition})) > 0"

        uncut = f"regexp_matches({_without_names('x')}, {_TWO_ADDRESSES})"
        cells.refuse(column, some(uncut), f"has addresses that {separator!r} does not separate", "Use one separator.")
        nameless = some("NOT contains(x, '@')")
        advice = 'Put each name in quotes, as in "Doe, Jane" <jane@example.org>.'
        cells.refuse(column, f"contains({column}, '>') AND {nameless}", "has a name that would be cut in two", advice)
    return members


def _without_names(text: str) -> str:
    return f"regexp_replace({text}, {QUOTED_NAME}, '<', 'g')"
