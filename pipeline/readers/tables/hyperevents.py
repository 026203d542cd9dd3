"""Reader for a user's own table of hyperevents. It stages a row for each participant."""

from collections.abc import Iterator
from pathlib import Path

from remscale.data_specs.schemas import ITSELF, RECEIVER, SENDER
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.columns import (
    optional_column,
    read_id,
    receiver_key_sql,
    refuse_column,
    refuse_commented_rows,
    rejected_sql,
    required_column,
    spellings,
)
from remscale.pipeline.readers.parsing.loading import open_cells
from remscale.pipeline.readers.parsing.values import read_number, read_time
from remscale.pipeline.readers.staged import Request, Staged, events_sql
from remscale.pipeline.readers.tables.events import time_column
from remscale.pipeline.readers.tables.recipients import participants_sql
from remscale.pipeline.runtime.database import Database


def read_hyperevents(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """Rows that share an ``event`` are one event. Without that column, each row is one."""
    data = request.data
    roles = {"sender": SENDER, "receiver": RECEIVER} if data.directed else {"member": SENDER}
    with open_cells(database, path, request, [spellings(request, role) for role in roles]) as cells:
        lists = {}
        for role, side in roles.items():
            columns = [required_column(cells, role), *map(cells.require, cells.spelling.names_of(role)[1:])]
            refuse_commented_rows(cells, *columns)
            lists[side] = participants_sql(cells, columns)
        named = (required_column if data.citing else optional_column)(cells, "event")
        label = f"nullif(tidy_id({read_id(cells, named)}), '')" if named else "NULL::VARCHAR"
        shared, reasons = _describe(cells, label if named else "line")
        if named:
            reasons["missing_id"] = "label IS NULL"
        selected = {"label": label, "rejected": rejected_sql(cells), **shared}
        selected |= {f"side{side}": sql for side, sql in lists.items()}
        database.run(f"""
            CREATE OR REPLACE TEMP TABLE hyperevents AS
            SELECT line, {", ".join(f"{sql} AS {name}" for name, sql in selected.items())} FROM cells""")
        columns_of_event = {name: name for name in shared} | {"event": "event", "label": "label", "side": "side"}
        participants = _participants(cells, list(lists), is_named=named is not None)
        sql = events_sql(participants, {"filtered": "rejected", **reasons}, columns_of_event)
        yield Staged({"events": sql}, cells.findings)


def _describe(cells: Cells, identity: str) -> tuple[dict[str, str], dict[str, str]]:
    """Give the columns that all rows of an event share, and the reasons for which their cells set a row aside."""
    shared, reasons = {}, {"missing_time": "time IS NULL"}
    if cells.data.ordered:
        refuse_column(cells, "time", "ordered = true numbers the events by their rows")
        first_line = cells.derive(f"min(line) OVER (PARTITION BY {identity})")
        shared["time"], cells.findings.dated = f"(dense_rank() OVER (ORDER BY {first_line}))::DOUBLE", False
    else:
        shared["time"] = read_time(cells, str(time_column(cells)))
    if column := optional_column(cells, "weight"):
        shared["weight"], reasons["missing_weight"] = read_number(cells, column), "weight IS NULL"
    if column := optional_column(cells, "category"):
        shared["category"] = cells.label(column)
    if column := optional_column(cells, "cluster"):
        shared["cluster"] = f"plain_key({cells.label(column)})"
    return shared, reasons


def _participants(cells: Cells, sides: list[int], *, is_named: bool) -> str:
    """Select a row for each participant, with the key of its own end alone. A row that names nobody gives one too."""
    database, data, lists = cells.database, cells.data, [f"side{side}" for side in sides]
    # The count keeps apart two files that have the same event on the same line.
    content = f"hash(line, time, {', '.join(lists)}, {database.value('SELECT count(*) FROM hyperevents')})"
    rows = f"(SELECT *, {'text_key(label)' if is_named else f'({content} >> 1)::BIGINT'} AS event FROM hyperevents)"
    selects = [f"unnest(side{side}) AS raw, {side} AS side FROM {rows}" for side in sides]
    if data.citing:
        selects.append(f"coalesce(label, ''), {ITSELF} FROM {rows} QUALIFY line = min(line) OVER (PARTITION BY event)")
    else:
        selects.append(f"'', {SENDER} FROM {rows} WHERE len(list_concat({', '.join(lists)})) = 0")
    listed = " UNION ALL ".join(f"SELECT * EXCLUDE ({', '.join(lists)}), {select}" for select in selects)
    database.run(f"""
        CREATE OR REPLACE TEMP TABLE participants AS {listed};
        CREATE OR REPLACE TEMP TABLE spelt AS
        SELECT raw, key, {receiver_key_sql("raw") if data.two_mode else "key"} AS as_receiver
        FROM (SELECT raw, plain_key(raw) AS key FROM (SELECT DISTINCT raw FROM participants))""")
    return f"""(
        SELECT *, CASE WHEN sender_key < 0 THEN raw END AS sender_text,
               CASE WHEN receiver_key < 0 THEN raw END AS receiver_text
        FROM (SELECT *, CASE WHEN side = {SENDER} THEN key END AS sender_key,
                     CASE WHEN side <> {SENDER} THEN as_receiver END AS receiver_key
              FROM participants JOIN spelt USING (raw)))"""
