"""Readers for a user's own tables of nodes, pairs and changes."""

from collections.abc import Iterator
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import RECEIVES, SENDS
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.columns import (
    optional_column,
    read_ids,
    receiver_key_sql,
    refuse_column,
    required_column,
    spellings,
)
from remscale.pipeline.readers.parsing.loading import open_cells
from remscale.pipeline.readers.parsing.values import read_attribute, read_time
from remscale.pipeline.readers.staged import Request, Staged, nodes_sql, texts_sql
from remscale.pipeline.runtime.database import Database


def _normal_id(raw: str) -> str:
    return f"id_of(id_key({raw}), tidy_id({raw}))"


def _attributes(cells: Cells, *roles: str, spelt: bool = True) -> str:
    """Select, each after a comma, the columns that have none of these roles."""
    taken = {cells.find(*spellings(cells.request, role)) for role in roles}
    others = [column for column in cells.names if column not in taken]
    return "".join(f", {read_attribute(cells, column, cells.names[column], spelt=spelt)}" for column in others)


def read_nodes(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    with open_cells(database, path, request, [spellings(request, "id")]) as cells:
        (raw,) = read_ids(cells, "id")
        key, mode, used = f"id_key({raw})", str(SENDS | RECEIVES), ["id", "entry", "exit", "text", "classes"]
        if request.data.two_mode:
            side = required_column(cells, "mode")
            role = f"lower(tidy({cells.text(side)}))"
            cells.refuse(side, f"{role} NOT IN ('sender', 'receiver')", "is neither 'sender' nor 'receiver'")
            key = f"CASE WHEN {role} = 'sender' THEN {key} ELSE {receiver_key_sql(raw)} END"
            mode = f"CASE WHEN {role} = 'sender' THEN {SENDS} ELSE {RECEIVES} END"
            used.append("mode")
        entry, exit = (read_time(cells, c) if (c := optional_column(cells, end)) else "NULL" for end in used[1:3])
        queries = {"nodes": nodes_sql("cells", raw_id=raw, key=key, time=entry, exit=exit, mode=mode)}
        if column := optional_column(cells, "classes"):
            queries["classes"] = f"SELECT {key} AS key, unnest({cells.members(column, ';')}) AS class FROM cells"
        if (column := optional_column(cells, "text")) and request.texts:
            queries["texts"] = texts_sql("cells", key=key, text=cells.text(column))
        if attributes := _attributes(cells, *used):
            queries["attributes"] = f"SELECT {key} AS key {attributes} FROM cells"
        yield Staged(queries, cells.findings)


def read_attributes(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """Read attributes to be joined onto patents. A patent may have several rows."""
    with open_cells(database, path, request, [spellings(request, "id")]) as cells:
        for role in ("entry", "exit", "text", "classes"):
            refuse_column(cells, role, "a patent's dates, text and classes come from the patent files")
        (raw,) = read_ids(cells, "id")
        sql = f"SELECT id_key({raw}) AS key {_attributes(cells, 'id')} FROM cells"
        yield Staged({"attributes": sql}, cells.findings)


def read_pairs(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    ends = ("sender", "receiver")
    with open_cells(database, path, request, [spellings(request, end) for end in ends]) as cells:
        refuse_column(cells, "time", "the attributes of pairs hold at all times")
        ids = ", ".join(f"{_normal_id(raw)} AS {end}" for end, raw in zip(ends, read_ids(cells, *ends), strict=True))
        yield Staged({"pairs": f"SELECT {ids} {_attributes(cells, *ends, spelt=False)} FROM cells"}, cells.findings)


def read_changes(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    with open_cells(database, path, request, [spellings(request, role) for role in ("id", "time")]) as cells:
        for role in ("exit", "text"):
            refuse_column(cells, role, "only attributes can change")
        time = read_time(cells, required_column(cells, "time"))
        if line := database.value(f"SELECT min(line) FROM cells WHERE ({time}) IS NULL"):
            raise InputError(f"row {line} has no time. Give the time at which the change takes effect.")
        columns = f"{_normal_id(*read_ids(cells, 'id'))} AS id, {time} AS time {_attributes(cells, 'id', 'time')}"
        yield Staged({"changes": f"SELECT {columns} FROM cells"}, cells.findings)
