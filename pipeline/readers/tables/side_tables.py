"""Readers for a user's own tables of nodes, pairs, changes and globals."""

from collections.abc import Iterator
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import HOLDS_FROM, RECEIVES, SENDS
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.columns import (
    find_column,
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
from remscale.pipeline.runtime.database import Database, quote

_LISTED = ("entry", "exit", "text", "classes")  # only by the table that lists the nodes


def _normal_id(raw: str) -> str:
    return f"id_of(id_key({raw}), tidy_id({raw}))"


def _attributes(cells: Cells, *roles: str, spelt: bool = True) -> str:
    """Select, each after a comma, the columns that have none of these roles."""
    taken = {cells.find(*spellings(cells.request, role)) for role in roles}
    if cells.data.sequence and "time" in roles:  # only of a node is it also an attribute
        taken.add(cells.find(cells.data.sequence))
    others = [column for column in cells.names if column not in taken]
    return "".join(f", {read_attribute(cells, column, cells.names[column], spelt=spelt)}" for column in others)


def _identify(cells: Cells) -> tuple[str, str, str, list[str]]:
    """Give each node's raw id, key and mode, and the roles of the columns that say so."""
    (raw,) = read_ids(cells, "id")
    if not cells.request.data.two_mode:
        return raw, f"id_key({raw})", str(SENDS | RECEIVES), ["id"]
    side = required_column(cells, "mode")
    role = f"lower(tidy({cells.text(side)}))"
    cells.refuse(side, f"{role} NOT IN ('sender', 'receiver')", "is neither 'sender' nor 'receiver'")
    key = f"CASE WHEN {role} = 'sender' THEN id_key({raw}) ELSE {receiver_key_sql(raw)} END"
    return raw, key, f"CASE WHEN {role} = 'sender' THEN {SENDS} ELSE {RECEIVES} END", ["id", "mode"]


def read_nodes(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    with open_cells(database, path, request, [spellings(request, "id")]) as cells:
        raw, key, mode, used = _identify(cells)
        entry, exit = (read_time(cells, c) if (c := optional_column(cells, end)) else "NULL" for end in _LISTED[:2])
        queries = {"nodes": nodes_sql("cells", raw_id=raw, key=key, time=entry, exit=exit, mode=mode)}
        if column := optional_column(cells, "classes"):
            queries["classes"] = f"SELECT {key} AS key, unnest({cells.members(column, ';')}) AS class FROM cells"
        if (column := optional_column(cells, "text")) and request.texts:
            queries["texts"] = texts_sql("cells", key=key, text=cells.text(column))
        if attributes := _attributes(cells, *used, *_LISTED):
            queries["attributes"] = f"SELECT {key} AS key {attributes} FROM cells"
        yield Staged(queries, cells.findings)


def read_attributes(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """Read attributes to be joined onto the nodes. A node may have several rows."""
    home = "the source's files" if request.data.is_bulk else "the first table of nodes"
    with open_cells(database, path, request, [spellings(request, "id")]) as cells:
        for role in _LISTED:
            refuse_column(cells, role, f"a node's dates, text and classes come from {home}")
        _, key, _, used = _identify(cells)
        sql = f"SELECT {key} AS key {_attributes(cells, *used)} FROM cells"
        yield Staged({"attributes": sql}, cells.findings)


def read_pairs(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    ends = ("sender", "receiver")
    with open_cells(database, path, request, [spellings(request, end) for end in ends]) as cells:
        ids = ", ".join(f"{_normal_id(raw)} AS {end}" for end, raw in zip(ends, read_ids(cells, *ends), strict=True))
        if column := find_column(cells, "time"):
            ids += f", coalesce({read_time(cells, column)}, '-inf'::DOUBLE) AS {quote(HOLDS_FROM)}"
        sql = f"SELECT {ids} {_attributes(cells, *ends, 'time', spelt=False)} FROM cells"
        yield Staged({"pairs": sql}, cells.findings)


def _change_time(cells: Cells) -> str:
    time = read_time(cells, required_column(cells, "time"))
    if line := cells.database.value(f"SELECT min(line) FROM cells WHERE ({time}) IS NULL"):
        raise InputError(f"row {line} has no time. Give the time at which the change takes effect.")
    return time


def read_changes(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    with open_cells(database, path, request, [spellings(request, role) for role in ("id", "time")]) as cells:
        for role in ("exit", "text"):
            refuse_column(cells, role, "only attributes can change")
        time = _change_time(cells)
        columns = f"{_normal_id(*read_ids(cells, 'id'))} AS id, {time} AS time {_attributes(cells, 'id', 'time')}"
        yield Staged({"changes": f"SELECT {columns} FROM cells"}, cells.findings)


def read_globals(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    with open_cells(database, path, request, [spellings(request, "time")]) as cells:
        sql = f"SELECT {_change_time(cells)} AS time {_attributes(cells, 'time', spelt=False)} FROM cells"
        yield Staged({"globals": sql}, cells.findings)
