"""Reader for a user's own table of events."""

from collections.abc import Iterator
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.columns import (
    find_column,
    in_sequence,
    optional_column,
    read_id,
    read_node,
    read_sequence,
    receiver_key_sql,
    refuse_column,
    refuse_commented_rows,
    rejected_sql,
    required_column,
    spellings,
)
from remscale.pipeline.readers.parsing.loading import open_cells
from remscale.pipeline.readers.parsing.values import read_number, read_time
from remscale.pipeline.readers.staged import Request, Staged, events_sql, keyed_sql
from remscale.pipeline.readers.tables.case_control import find_case_flag
from remscale.pipeline.readers.tables.recipients import recipients_sql, refuse_listed_senders
from remscale.pipeline.runtime.database import Database


def read_events(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    data = request.data
    wanted = [spellings(request, "sender"), spellings(request, "receiver")]
    with open_cells(database, path, request, wanted, edge_list=True) as cells:
        _refuse_controls(cells)
        if cells.findings.guesses.get("two_mode") and not data.two_mode:
            raise InputError("its first line says that senders and receivers are separate sets. Set two_mode = true.")
        ends = [required_column(cells, "sender"), required_column(cells, "receiver")]
        ends += map(cells.require, cells.spelling.names_of("receiver")[1:])
        refuse_commented_rows(cells, *ends)
        refuse_listed_senders(cells, ends[0])
        sender, rows = read_node(cells, ends[0]), "cells"
        reasons, extra, sequence = {"filtered": rejected_sql(cells)}, {}, read_sequence(cells)
        if data.ordered:
            refuse_column(cells, "time", "ordered = true numbers the events by their rows")
            place = f"row_number() OVER (PARTITION BY {sequence or 'NULL'} ORDER BY line)"
            rows, extra["time"] = f"(SELECT *, {place}::DOUBLE AS place FROM cells)", "place"
            cells.findings.dated = False
        # Citations need no time, so a study's name for it may be meant for the nodes alone.
        elif column := time_column(cells):
            extra["time"] = read_time(cells, column)
            _refuse_time_of_day(cells, column, extra["time"])
            if data.needs_event_times:
                reasons["missing_time"] = f"({extra['time']}) IS NULL"
            if data.network is None and not cites_at_once(cells, sender, column):
                raise InputError(
                    "most senders send at several times, which citing documents do not. In [data], set network = "
                    '"repeated" for messages or contacts, "first-contact" for new ties, or "citation" to go on.'
                )
        if column := optional_column(cells, "weight"):
            extra["weight"] = read_number(cells, column)
            reasons["missing_weight"] = f"({extra['weight']}) IS NULL"
        if column := optional_column(cells, "category") or (
            cells.require("type", "event_type") if data.typed else None
        ):
            extra["category"] = cells.label(column)
            if data.typed:
                reasons["missing_type"] = f"({extra['category']}) IS NULL"
        if listed := recipients_sql(cells, ends[1:]):
            rows = f"""(SELECT *, unnest(CASE WHEN len(recipients) > 0 THEN recipients ELSE [''] END) AS recipient
                        FROM (SELECT *, {listed} AS recipients FROM {rows}))"""
            message = f"concat_ws(chr(0), tidy_id({sender}), {extra.get('time', 0)}, list_sort(recipients))"
            extra["cluster"] = f"text_key({message})"
        if column := optional_column(cells, "cluster"):
            extra["cluster"] = f"coalesce(plain_key({cells.label(column)}), xor(sender_key, -1))"
        receiver = "recipient" if listed else read_id(cells, ends[1])
        if data.everyone is not None:
            addressed = f"coalesce(nullif(tidy_id({receiver}), ''), {database.bind(data.everyone)})"
            rows, receiver = f"(SELECT *, {addressed} AS addressed FROM {rows})", "addressed"
        if sequence:
            rows, receiver = f"(SELECT *, {in_sequence(sequence, receiver)} AS placed FROM {rows})", "placed"
        keyed = _keyed(cells, rows, sender, receiver)
        yield Staged({"events": events_sql(keyed, reasons, extra)}, cells.findings)


def time_column(cells: Cells) -> str | None:
    """Find the column of the events' times, which only citations can do without."""
    try:
        return (required_column if cells.data.needs_event_times else find_column)(cells, "time")
    except InputError as error:
        raise InputError(f"{error} If the rows have only their order, set ordered = true in [data].") from None


def _refuse_controls(cells: Cells) -> None:
    """Refuse a long case-control table, whose controls would be modelled as events."""
    if (found := find_case_flag(cells)) and found[0] not in map(cells.require, cells.data.where):
        name = cells.names[found[0]]
        raise InputError(
            f'column {name!r} marks some rows as controls, which are no events. In [data], set format = "case-control" '
            f'to fit the rows as they are, or say which are events, as with where = {{ "{name}" = [1] }}.'
        )


def _refuse_time_of_day(cells: Cells, column: str, time: str) -> None:
    """Refuse numeric times that start afresh on each day of another column, as an hour does."""
    date = cells.find("date", "day")
    if date in (None, column) or cells.findings.dated or "time" in cells.spelling.columns:
        return
    days = f"SELECT min({time}) AS low, max({time}) AS high FROM cells GROUP BY {date}"
    if cells.database.value(f"SELECT sum(high - low) > 1.5 * (max(high) - min(low)) FROM ({days})"):
        raise InputError(
            f"{cells.names[column]!r} seems to be a time of day, beside {cells.names[str(date)]!r}. "
            "Join the two in one column or, if it is the whole time, say so in [data]: "
            f'columns = {{ time = "{cells.names[column]}" }}.'
        )


def cites_at_once(cells: Cells, sender: str, time: str) -> bool:
    """Tell whether most rows have a sender that sends at one time only, as a citing document does."""
    senders = f"SELECT count(*) AS n, min({time}) < max({time}) AS spread FROM cells GROUP BY {sender}"
    return not cells.database.value(f"SELECT 2 * sum(n) FILTER (spread) > sum(n) FROM ({senders})")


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
