"""Reader for a user's own table of events."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.pipeline.database import Database
from remscale.pipeline.readers.cells import Cells
from remscale.pipeline.readers.columns import optional_column, read_id, receiver_key_sql, rejected_sql, spellings
from remscale.pipeline.readers.loading import open_cells
from remscale.pipeline.readers.staged import Request, Staged, events_sql, keyed_sql

_QUOTED_NAME = r"""'"[^"]*"\s*<'"""  # before an address; it may hold any separator
_TWO_ADDRESSES = r"'@[^,]*,.*@'"


@contextmanager
def read_events(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    data = request.data
    wanted = [spellings(data, "sender"), spellings(data, "receiver")]
    with open_cells(database, path, data, wanted, edge_list=True) as cells:
        sender, receiver, rows = read_id(cells, "sender"), read_id(cells, "receiver"), "cells"
        reasons, extra = {"filtered": rejected_sql(cells)}, {}
        needs_time = data.kind != "citation" or data.nodes is None
        # Citations need no time, so a study's name for it may be meant for the nodes alone.
        if column := (cells.require if needs_time else cells.find)(*spellings(data, "time")):
            extra["time"] = cells.time(column)
            if needs_time:
                reasons["missing_time"] = f"({extra['time']}) IS NULL"
            if data.network is None and not cites_at_once(cells, sender, column):
                raise InputError(
                    "most senders send at several times, which citing documents do not. In [data], set network = "
                    '"repeated" for messages or contacts, "first-contact" for new ties, or "citation" to go on.'
                )
        if column := optional_column(cells, "weight"):
            extra["weight"] = cells.number(column)
            reasons["missing_weight"] = f"({extra['weight']}) IS NULL"
        if column := optional_column(cells, "category"):
            extra["category"] = f"nullif(tidy({cells.text(column)}), '')"
        if listed := _recipients_sql(cells):
            rows = f"""(SELECT *, unnest(CASE WHEN len(recipients) = 0 THEN [''] ELSE recipients END) AS recipient
                        FROM (SELECT *, {listed} AS recipients FROM cells))"""
            receiver = "recipient"
            message = f"concat_ws(chr(0), tidy_id({sender}), {extra.get('time', 0)}, list_sort(recipients))"
            extra["cluster"] = f"text_key({message})"
        if column := optional_column(cells, "cluster"):
            label = f"tidy({cells.text(column)})"
            extra["cluster"] = f"CASE WHEN {label} = '' THEN xor(sender_key, -1) ELSE plain_key({label}) END"
        yield Staged({"events": events_sql(_keyed(cells, rows, sender, receiver), reasons, extra)}, cells.dated)


def cites_at_once(cells: Cells, sender: str, time: str) -> bool:
    """Tell whether most rows have a sender that sends at one time only, as a citing document does."""
    senders = f"SELECT count(*) AS n, min({time}) < max({time}) AS spread FROM cells GROUP BY {sender}"
    return not cells.database.value(f"SELECT 2 * sum(n) FILTER (spread) > sum(n) FROM ({senders})")


def find_lists(cells: Cells, column: str) -> tuple[str, str] | None:
    """Find a cell that lists several receivers, and give its separator and the condition that it meets."""
    if cells.types[column] != "VARCHAR":
        return None
    bare = f"regexp_replace({column}, {_QUOTED_NAME}, '<', 'g')"
    conditions = {
        ";": f"contains({column}, ';') AND contains({bare}, ';')",
        ",": f"contains({column}, ',') AND regexp_matches({bare}, {_TWO_ADDRESSES})",
    }
    found = (
        item for item in conditions.items() if cells.database.value(f"SELECT 1 FROM cells WHERE {item[1]} LIMIT 1")
    )
    return next(found, None)


def _recipients_sql(cells: Cells) -> str | None:
    """Give the distinct receivers of a row, unless each row has one."""
    data = cells.data
    columns = [cells.require(*spellings(data, "receiver")), *map(cells.require, data.names_of("receiver")[1:])]
    lists = []
    for column in columns:
        if cells.types[column].endswith("]"):
            lists.append(f"{column}::VARCHAR[]")
        elif data.recipient_separator:
            bare = f"regexp_replace({cells.text(column)}, {_QUOTED_NAME}, '<', 'g')"
            lists.append(f"string_split({bare}, {cells.database.bind(data.recipient_separator)})")
        else:
            if data.recipient_separator is None and (found := find_lists(cells, column)):
                advice = f'Set recipient_separator = "{found[0]}" in [data], or "" if each cell is one id.'
                cells.refuse(column, found[1], "seems to list several receivers", advice)
            lists.append(f"[{cells.text(column)}]")
    if len(lists) == 1 and lists[0].startswith("["):
        return None
    tidied = f"list_transform(list_concat({', '.join(lists)}), lambda x: tidy_id(x))"
    return f"list_distinct(list_filter({tidied}, lambda x: x <> ''))"


def _keyed(cells: Cells, rows: str, sender: str, receiver: str) -> str:
    """Add the keys of both ends. Tidying and hashing a text is slow, so each distinct one is done once."""
    database, two_mode = cells.database, cells.data.two_mode
    numbers = f"SELECT count(try_cast({sender} AS INTEGER)) > 0.9 * count(*) FROM (FROM cells LIMIT 1000)"
    if not two_mode and database.value(numbers):
        return keyed_sql(rows, sender, receiver)
    sender, receiver = (f"coalesce({end}, '')" for end in (sender, receiver))
    receiver_key = receiver_key_sql("raw") if two_mode else "key"
    distinct = f"SELECT DISTINCT unnest([{sender}, {receiver}]) AS raw FROM {rows}"
    database.run(f"""
        CREATE OR REPLACE TEMP TABLE spelt AS
        SELECT raw, key, {receiver_key} AS as_receiver, tidy_id(raw) AS text
        FROM (SELECT raw, id_key(raw) AS key FROM ({distinct}))""")
    return f"""(
        SELECT e.*, s.key AS sender_key, CASE WHEN s.key < 0 THEN s.text END AS sender_text,
               r.as_receiver AS receiver_key, CASE WHEN r.as_receiver < 0 THEN r.text END AS receiver_text
        FROM {rows} AS e LEFT JOIN spelt AS s ON s.raw = {sender} LEFT JOIN spelt AS r ON r.raw = {receiver})"""
