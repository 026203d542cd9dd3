"""Readers for a user's own tables: events, nodes, pairs, changes and prepared case-control rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.study import Data
from remscale.data_specs.tables import ATTRIBUTE, RECEIVES, SENDS, canonical
from remscale.pipeline.database import Database, quote
from remscale.pipeline.readers.cells import Cells
from remscale.pipeline.readers.loading import open_cells
from remscale.pipeline.readers.staged import Request, Staged, events_sql, nodes_sql, texts_sql


def spellings(data: Data, name: str) -> list[str]:
    """List the names that a column may have: the study's, then the usual ones."""
    usual = {"entry": [data.columns.get("time", "time"), "time", "entry"], "id": ["id"]}.get(name, [name])
    patent_id = ["patent_id"] if name == "id" and data.is_patents else []
    return [*([data.columns[name]] if name in data.columns else []), *usual, *patent_id]


def _optional(cells: Cells, name: str) -> str | None:
    """Find a column that must be there only if the study names it."""
    names = spellings(cells.data, name)
    return cells.require(*names) if name in cells.data.columns else cells.find(*names)


def read_id(cells: Cells, name: str) -> str:
    column = cells.require(*spellings(cells.data, name))
    if cells.types[column] == "VARCHAR":
        cells.refuse(column, f"contains({column}, chr(10))", "spans several lines, so a quote is not closed")
    return cells.text(column)


def _normal_id(cells: Cells, name: str) -> str:
    raw = read_id(cells, name)
    return f"id_of(id_key({raw}), tidy_id({raw}))"


def _receiver_key(raw: str) -> str:
    """In two-mode data, a receiver is a different node from the sender that has the same id."""
    return f"CASE WHEN tidy({raw}) = '' THEN text_key('') ELSE text_key(chr(0) || tidy_id({raw})) END"


def _attributes(cells: Cells, *used: str) -> str:
    taken = {cells.find(*spellings(cells.data, name)) for name in used}
    return "".join(
        f", {cells.attribute(column)} AS {quote(ATTRIBUTE + canonical(name))}"
        for column, name in cells.names.items()
        if column not in taken
    )


def _rejected(cells: Cells) -> str:
    """Give the condition under which the study's ``where`` sets a row aside."""
    conditions = ["false"]
    for name, allowed in cells.data.where.items():
        values = cells.database.bind([str(v) for v in (allowed if isinstance(allowed, list | tuple) else [allowed])])
        conditions.append(f"NOT list_contains({values}, tidy({cells.text(cells.require(name))}))")
    return " OR ".join(conditions)


@contextmanager
def read_events(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    data = request.data
    wanted = [spellings(data, "sender"), spellings(data, "receiver")]
    with open_cells(database, path, data, wanted, edge_list=True) as cells:
        sender, receiver, rows = read_id(cells, "sender"), read_id(cells, "receiver"), "cells"
        reasons, extra = {"filtered": _rejected(cells)}, {}
        needs_time = data.kind != "citation" or data.nodes is None
        # Citations need no time, so a study's name for it may be meant for the nodes alone.
        if column := (cells.require if needs_time else cells.find)(*spellings(data, "time")):
            extra["time"] = cells.time(column)
            if needs_time:
                reasons["missing_time"] = f"({extra['time']}) IS NULL"
        if column := _optional(cells, "weight"):
            extra["weight"] = cells.number(column)
            reasons["missing_weight"] = f"({extra['weight']}) IS NULL"
        if column := _optional(cells, "category"):
            extra["category"] = f"nullif(tidy({cells.text(column)}), '')"
        if data.recipient_separator:
            listed = f"string_split(tidy_id({receiver}), {database.bind(data.recipient_separator)})"
            listed = f"list_distinct(list_filter(list_transform({listed}, lambda x: trim(x)), lambda x: x <> ''))"
            rows = f"""(SELECT *, unnest(CASE WHEN len(recipients) = 0 THEN [''] ELSE recipients END) AS recipient
                        FROM (SELECT *, {listed} AS recipients FROM cells))"""
            receiver = "recipient"
            message = f"concat_ws(chr(0), tidy_id({sender}), {extra.get('time', 0)}, list_sort(recipients))"
            extra["cluster"] = f"text_key({message})"
        if column := _optional(cells, "cluster"):
            label = f"tidy({cells.text(column)})"
            extra["cluster"] = f"CASE WHEN {label} = '' THEN xor(sender_key, -1) ELSE plain_key({label}) END"
        key = _receiver_key(receiver) if data.two_mode else None
        sql = events_sql(rows, sender=sender, receiver=receiver, receiver_key=key, reasons=reasons, extra=extra)
        yield Staged({"events": sql}, cells.dated)


@contextmanager
def read_nodes(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    data = request.data
    with open_cells(database, path, data, [spellings(data, "id")]) as cells:
        raw = read_id(cells, "id")
        key, mode, used = f"id_key({raw})", str(SENDS | RECEIVES), ["id", "entry", "exit", "text", "classes"]
        if data.two_mode:
            side = cells.require(*spellings(data, "mode"))
            role = f"lower(tidy({cells.text(side)}))"
            cells.refuse(side, f"{role} NOT IN ('sender', 'receiver')", "is neither 'sender' nor 'receiver'")
            key = f"CASE WHEN {role} = 'sender' THEN {key} ELSE {_receiver_key(raw)} END"
            mode = f"CASE WHEN {role} = 'sender' THEN {SENDS} ELSE {RECEIVES} END"
            used.append("mode")
        entry, exit = (cells.time(c) if (c := _optional(cells, name)) else "NULL" for name in ("entry", "exit"))
        queries = {"nodes": nodes_sql("cells", raw_id=raw, key=key, time=entry, exit=exit, mode=mode)}
        if column := _optional(cells, "classes"):
            members = f"SELECT {key} AS key, tidy(unnest(string_split({cells.text(column)}, ';'))) AS class"
            queries["classes"] = f"FROM ({members} FROM cells) WHERE class <> ''"
        if (column := _optional(cells, "text")) and request.texts:
            queries["texts"] = texts_sql("cells", key=key, text=cells.text(column))
        if attributes := _attributes(cells, *used):
            queries["attributes"] = f"SELECT {key} AS key {attributes} FROM cells"
        yield Staged(queries, cells.dated)


@contextmanager
def read_attributes(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """Read attributes to be joined onto patents. A patent's several values become a set, joined by ``;``."""
    with open_cells(database, path, request.data, [spellings(request.data, "id")]) as cells:
        key, own = f"id_key({read_id(cells, 'id')})", cells.require(*spellings(request.data, "id"))
        columns = [f"{key} AS key"]
        for column, name in cells.names.items():
            if column != own:
                several = database.value(f"SELECT 1 FROM cells GROUP BY {key} HAVING min({column}) < max({column})")
                members = f"list_sort(list_distinct(list(nullif(tidy({cells.text(column)}), ''))))"
                value = f"array_to_string({members}, ';')" if several else f"min({cells.attribute(column)})"
                columns.append(f"{value} AS {quote(ATTRIBUTE + canonical(name))}")
        yield Staged({"attributes": f"SELECT {', '.join(columns)} FROM cells GROUP BY 1"})


@contextmanager
def read_pairs(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    ends = ("sender", "receiver")
    with open_cells(database, path, request.data, [spellings(request.data, end) for end in ends]) as cells:
        ids = ", ".join(f"{_normal_id(cells, end)} AS {end}" for end in ends)
        yield Staged({"pairs": f"SELECT {ids} {_attributes(cells, *ends)} FROM cells"})


@contextmanager
def read_changes(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    wanted = [spellings(request.data, name) for name in ("id", "time")]
    with open_cells(database, path, request.data, wanted) as cells:
        column = cells.require(*wanted[1])
        time = cells.time(column)
        if line := database.value(f"SELECT min(line) FROM cells WHERE ({time}) IS NULL"):
            raise InputError(f"row {line} has no time. Give the time at which the change takes effect.")
        columns = f"{_normal_id(cells, 'id')} AS id, {time} AS time {_attributes(cells, 'id', 'time')}"
        yield Staged({"changes": f"SELECT {columns} FROM cells"}, cells.dated)


@contextmanager
def read_prepared(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """Read rows that each hold a case and its controls. Member j's value of x becomes ``x#j``."""
    data = request.data
    suffixes = ["", *([data.control_suffix] if isinstance(data.control_suffix, str) else data.control_suffix)]
    with open_cells(database, path, data, [[f"*{suffixes[1]}"]]) as cells:
        columns = {}
        for role in ("sender", "receiver", "cluster"):
            case = _optional(cells, role)
            for j, suffix in enumerate(suffixes if role != "cluster" else [""]):
                if case and (column := cells.find(cells.names[case] + suffix)):
                    columns[f"{role}#{j}"] = f"tidy({cells.text(column)})"
        labels = {cells.find(*spellings(data, role)) for role in ("sender", "receiver", "cluster", "time")}
        for case, name in cells.names.items():
            members = [cells.find(name + suffix) for suffix in suffixes]
            if all(members) and case not in labels:
                for j, member in enumerate(filter(None, members)):
                    columns[f"{ATTRIBUTE}{canonical(name)}#{j}"] = cells.attribute(member)
        if column := _optional(cells, "time"):
            columns["time"] = cells.time(column)
        selected = ", ".join(f"{sql} AS {quote(name)}" for name, sql in columns.items())
        reason = f"CASE WHEN {_rejected(cells)} THEN 'filtered' END AS reason"
        yield Staged({"prepared": f"SELECT {selected}, {reason} FROM cells"}, cells.dated)
