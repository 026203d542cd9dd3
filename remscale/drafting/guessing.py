"""Guess, from a file of events, the keys of ``[data]`` that a study needs."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import canonical
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.writing import toml_value
from remscale.pipeline.readers.errors import reading
from remscale.pipeline.readers.ids import define_ids
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.layout import ShortHeader
from remscale.pipeline.readers.parsing.loading import open_cells
from remscale.pipeline.readers.parsing.values import read_number, read_time
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.readers.tables.case_control import find_case_flag, is_wide
from remscale.pipeline.readers.tables.events import cites_at_once
from remscale.pipeline.readers.tables.recipients import find_lists
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.database import Database, connect

# Among them are the names of remify, relevent, goldfish, eventnet, SNAP, JODIE and the Temporal Graph Benchmark.
_SYNONYMS = {
    "sender": "sender senders from source src citing citing_id patent_id actor1 actor ego sender_id sender.id from_id "
    "source_id src_id fromnodeid node1 head user_id user u i",
    "receiver": "receiver receivers to target dst dest destination cited cited_id citation_id citation_patent_id "
    "recipient recipients actor2 alter receiver_id receiver.id to_id target_id dst_id tonodeid node2 tail item_id "
    "item j i",
    "time": "time timestamp ts datetime date_time date sent sent_at when day year t",
    "weight": "weight w",
}
_ITEMS = (("user_id", "item_id"), ("user", "item"), ("u", "i"))  # the two modes of the graph benchmarks
_FEW_TYPES = 12
_SOME_PAIRS = 10
_MANY_EVENTS = 100  # among fewer, no pair may repeat by chance


def guess_keys(path: Path, told: dict[str, Any], *, has_nodes: bool) -> tuple[dict[str, Any], list[str]]:
    """Give the keys, with those that were ``told`` among them, and lines that the user may want to add."""
    with TemporaryDirectory() as scratch, connect(Path(scratch), Resources()) as database, reading(path):
        define_ids(database, Data(source=None))
        try:
            return _guess(database, path, told, has_nodes)
        except ShortHeader as error:
            return _guess(database, path, told | {"header": tuple(error.names)}, has_nodes)


def _guess(database: Database, path: Path, told: dict[str, Any], has_nodes: bool) -> tuple[dict[str, Any], list[str]]:
    is_ordered = bool(told.get("ordered"))
    request = Request(Data(source=path, network="repeated" if is_ordered else None, **told))
    names = {role: request.spelling.names_of(role) or usual.split() for role, usual in _SYNONYMS.items()}
    with (
        suppress(InputError),
        open_cells(database, path, request, [["*_2", "case", "is_observed", "stratum"]]) as cells,
    ):
        if is_wide(cells):
            return {"format": "case-control"} | cells.findings.guesses | told, []
        if (flag := find_case_flag(cells)) and flag[1]:
            roles = _find_roles(cells, names) | {"case": flag[0], "stratum": flag[1]}
            roles.pop("weight", None)
            return {"format": "case-control"} | cells.findings.guesses | told | _columns(cells, roles), []
    with suppress(InputError), open_cells(database, path, request, [["members", "member"]]) as cells:
        if not cells.find(*names["sender"]):
            return _of_hyperevents(cells, names, told) | {"directed": False}, []
    with open_cells(database, path, request, [names["sender"], names["receiver"]], edge_list=True) as cells:
        roles = _find_roles(cells, names)
        for role in told.get("columns", ()):
            cells.require(*names[role])
        if "receiver" not in roles or not ("time" in roles or has_nodes or is_ordered):
            lacking = "time" if "receiver" in roles else "receiver"
            raise InputError(
                f"no column looks like a {lacking}. Name it with --{lacking}. Citations may instead take "
                "their times from a nodes.csv in the same folder. If the rows have only their order, add --ordered."
            )
        # What is ambiguous is left for `run` to ask about.
        for role, read in (("time", read_time), ("weight", read_number)):
            with suppress(InputError):
                if role in roles:
                    read(cells, roles[role])
        if canonical(cells.names[roles["sender"]]) == "senders" or find_lists(cells, roles["sender"]):
            citing = ["citing = true  # if receivers are the ids of earlier events"] if cells.find("event") else []
            return _of_hyperevents(cells, names, told), citing
        keys = cells.findings.guesses | told | _columns(cells, roles)
        if lists := find_lists(cells, roles["receiver"]):
            keys["recipient_separator"] = lists[0]
        keys |= _network(cells, roles)
        offers = _types(cells, can_be_typed=keys["network"] != "citation")
        if keys["network"] != "citation" and not keys.get("two_mode") and _never_reversed(cells, roles):
            offers.append("directed = false  # no pair is ever reversed, so the events may have no direction")
        return keys, offers


def _of_hyperevents(cells: Cells, names: dict[str, list[str]], told: dict[str, Any]) -> dict[str, Any]:
    roles = {role: own for role, own in _find_roles(cells, names).items() if canonical(cells.names[own]) != f"{role}s"}
    return cells.findings.guesses | told | _columns(cells, roles) | {"network": "hyper"}


def _find_roles(cells: Cells, names: dict[str, list[str]]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for role, spellings in names.items():
        free = (column for name in spellings if (column := cells.find(name)) and column not in roles.values())
        if column := next(free, None):
            roles[role] = column
    return roles


def _columns(cells: Cells, roles: dict[str, str]) -> dict[str, Any]:
    renamed = {role: cells.names[column] for role, column in roles.items() if canonical(cells.names[column]) != role}
    return {"columns": renamed} if renamed else {}


def _network(cells: Cells, roles: dict[str, str]) -> dict[str, Any]:
    sender, receiver = roles["sender"], roles["receiver"]
    two_mode = (
        cells.findings.guesses.get("two_mode")
        or (canonical(cells.names[sender]), canonical(cells.names[receiver])) in _ITEMS
    )
    if not (two_mode or cells.data.ordered) and ("time" not in roles or cites_at_once(cells, sender, roles["time"])):
        return {"network": "citation"}
    most, rows = cells.database.run(
        f"SELECT max(n), sum(n) FROM (SELECT count(*) AS n FROM cells GROUP BY {sender}, {receiver})"
    )[0]
    once = most == 1 and rows > _MANY_EVENTS and not find_lists(cells, receiver)
    return {"network": "first-contact" if once else "repeated"} | ({"two_mode": True} if two_mode else {})


def _never_reversed(cells: Cells, roles: dict[str, str]) -> bool:
    """Tell whether some nodes are at both ends of events, though no pair occurs in both directions."""
    sender, receiver = (cells.text(roles[end]) for end in ("sender", "receiver"))
    pairs = f"(SELECT DISTINCT {sender} AS one, {receiver} AS other FROM cells WHERE one <> other)"
    joined = f"SELECT count(*), count(*) FILTER ((other, one) IN {pairs}), bool_or(other IN (SELECT one FROM {pairs}))"
    count, reversed_, chained = cells.database.run(f"{joined} FROM {pairs}")[0]
    return bool(count >= _SOME_PAIRS and not reversed_ and chained)


def _types(cells: Cells, *, can_be_typed: bool) -> list[str]:
    """Offer a filter on a column of types, which in eventnet's files also marks rows that are no events."""
    if not (column := cells.find("type", "event_type")):
        return []
    sql = f"SELECT {cells.text(column)} FROM cells WHERE {cells.filled(column)} GROUP BY 1 ORDER BY count(*) DESC, 1"
    types = [row[0] for row in cells.database.run(f"{sql} LIMIT {_FEW_TYPES}")]
    line = f"where = {toml_value({cells.names[column]: types})}  # rows of every type are events, unless you choose"
    typed = ["typed = true  # model which type of event happens, as well as to whom"] * can_be_typed
    return [line, *typed] if len(types) > 1 else []
