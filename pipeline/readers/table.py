"""Readers for a user's own tables other than the events: nodes, pairs, changes and prepared case-control rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.tables import ATTRIBUTE, RECEIVES, SENDS, canonical
from remscale.pipeline.database import Database, quote
from remscale.pipeline.readers.cells import Cells
from remscale.pipeline.readers.columns import optional_column, read_id, receiver_key_sql, rejected_sql, spellings
from remscale.pipeline.readers.loading import open_cells
from remscale.pipeline.readers.staged import Request, Staged, nodes_sql, texts_sql


def _normal_id(cells: Cells, name: str) -> str:
    raw = read_id(cells, name)
    return f"id_of(id_key({raw}), tidy_id({raw}))"


def _attributes(cells: Cells, *used: str) -> str:
    taken = {cells.find(*spellings(cells.data, name)) for name in used}
    return "".join(
        f", {cells.attribute(column)} AS {quote(ATTRIBUTE + canonical(name))}"
        for column, name in cells.names.items()
        if column not in taken
    )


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
            key = f"CASE WHEN {role} = 'sender' THEN {key} ELSE {receiver_key_sql(raw)} END"
            mode = f"CASE WHEN {role} = 'sender' THEN {SENDS} ELSE {RECEIVES} END"
            used.append("mode")
        entry, exit = (cells.time(c) if (c := optional_column(cells, name)) else "NULL" for name in ("entry", "exit"))
        queries = {"nodes": nodes_sql("cells", raw_id=raw, key=key, time=entry, exit=exit, mode=mode)}
        if column := optional_column(cells, "classes"):
            members = f"SELECT {key} AS key, tidy(unnest(string_split({cells.text(column)}, ';'))) AS class"
            queries["classes"] = f"FROM ({members} FROM cells) WHERE class <> ''"
        if (column := optional_column(cells, "text")) and request.texts:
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
            case = optional_column(cells, role)
            for j, suffix in enumerate(suffixes if role != "cluster" else [""]):
                if case and (column := cells.find(cells.names[case] + suffix)):
                    columns[f"{role}#{j}"] = f"tidy({cells.text(column)})"
        labels = {cells.find(*spellings(data, role)) for role in ("sender", "receiver", "cluster", "time")}
        for case, name in cells.names.items():
            members = [cells.find(name + suffix) for suffix in suffixes]
            if all(members) and case not in labels:
                for j, member in enumerate(filter(None, members)):
                    columns[f"{ATTRIBUTE}{canonical(name)}#{j}"] = cells.attribute(member)
        if column := optional_column(cells, "time"):
            columns["time"] = cells.time(column)
        selected = ", ".join(f"{sql} AS {quote(name)}" for name, sql in columns.items())
        reason = f"CASE WHEN {rejected_sql(cells)} THEN 'filtered' END AS reason"
        yield Staged({"prepared": f"SELECT {selected}, {reason} FROM cells"}, cells.dated)
