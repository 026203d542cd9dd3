"""Reader for rows that are already sampled: wide, with a case and its controls in one row, or long."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_CONTROLS
from remscale.pipeline.readers.parsing.cells import Cells
from remscale.pipeline.readers.parsing.columns import find_column, optional_column, read_id, rejected_sql, spellings
from remscale.pipeline.readers.parsing.loading import open_cells
from remscale.pipeline.readers.parsing.values import read_attribute, read_number, read_time
from remscale.pipeline.readers.staged import Request, Staged
from remscale.pipeline.runtime.database import Database

# As remscale, eventnet, amorem and users of clogit name them.
_CASE_NAMES = ("case", "is_case", "is_observed", "observed", "event", "status")
_STRATUM_NAMES = ("stratum", "strata", "event_id", "event", "event_interval", "set", "risk_set")
_OF_THE_SET = ("time", "cluster")


def find_case_flag(cells: Cells) -> tuple[str, str | None] | None:
    """Find a column that marks cases among controls, and any column that names their sets."""
    own = cells.spelling
    for name in own.names_of("case") or _CASE_NAMES:
        flag = cells.require(name) if own.names_of("case") else cells.find(name)
        if flag and (own.names_of("case") or _is_flag(cells, flag)):
            strata = (cells.find(name) for name in own.names_of("stratum") or _STRATUM_NAMES)
            stratum = next((column for column in strata if column not in (None, flag)), None)
            # `event` and `status` are too common to say anything by themselves.
            if stratum or name not in _CASE_NAMES[3:]:
                return flag, stratum
    return None


def _is_case(cells: Cells, flag: str) -> str:
    spelt = f"lower(trim({cells.text(flag)}))"
    return f"CASE WHEN {spelt} IN ('1', 'true') THEN true WHEN {spelt} IN ('0', 'false') THEN false END"


def _is_flag(cells: Cells, column: str) -> bool:
    is_case = _is_case(cells, column)
    return not cells.any(f"({is_case}) IS NULL") and cells.any(is_case) and cells.any(f"NOT ({is_case})")


def is_wide(cells: Cells) -> bool:
    """Tell whether a row holds a case and its controls. A long table too may have an x_2, as the square of x."""
    suffix = cells.data.suffixes[0]
    if {"case", "stratum"} & cells.spelling.columns.keys() or not any(
        cells.find(name + suffix) for name in cells.names.values()
    ):
        return False
    flag, stratum = find_case_flag(cells) or (None, None)
    if flag is None or stratum is None or cells.find(cells.names[flag] + suffix):
        return True
    cases = f"SELECT count(*) FILTER ({_is_case(cells, flag)}) AS n FROM cells GROUP BY {stratum}"
    return not cells.database.value(f"SELECT avg((n = 1)::INTEGER) > 0.9 FROM ({cases})")


def read_prepared(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    """Give a row for each member of each ``stratum``. ``member`` is 0 for the case."""
    names = [f"*{request.data.suffixes[0]}", *spellings(request, "case"), *_CASE_NAMES]
    with open_cells(database, path, request, [names]) as cells:
        if is_wide(cells):
            with _stacked(cells) as members:
                yield Staged({"prepared": _members_sql(members, "line", "member", "reason")}, cells.findings)
        else:
            yield Staged({"prepared": _long_sql(cells)}, cells.findings)


def _members_sql(cells: Cells, stratum: str, member: str, reason: str, *others: str) -> str:
    """Select the members. Every column without a role, and not among ``others``, is an attribute."""
    roles = {role: optional_column(cells, role) for role in ("sender", "receiver", "offset", *_OF_THE_SET)}
    columns = [f"{stratum} AS stratum", f"({member})::SMALLINT AS member"]
    for role in ("sender", "receiver"):
        column = roles[role]
        name = f"nullif(tidy_id({read_id(cells, column)}), '')" if column else "NULL::VARCHAR"
        columns.append(f"{name} AS {role}")
    columns.append(f"{cells.label(roles['cluster']) if roles['cluster'] else 'NULL::VARCHAR'} AS cluster")
    if column := roles["offset"]:
        offset = read_number(cells, column)
        cells.refuse(column, f"({offset}) IS NULL", "is no offset", "Give each member one.")
        columns.append(f'{offset} AS "offset"')
    if column := roles["time"]:
        columns.append(f"{read_time(cells, column)} AS time")
    attributes = [column for column in cells.names if column not in (*roles.values(), *others)]
    if not attributes:
        raise InputError("it has no column that could be a term. Add the statistics of the cases and the controls.")
    columns += [read_attribute(cells, column, cells.names[column], spelt=False) for column in attributes]
    return f"SELECT {', '.join(columns)}, ({reason})::VARCHAR AS reason FROM cells"


def _long_sql(cells: Cells) -> str:
    flag, column = find_case_flag(cells) or (None, None)
    if flag is None or column is None:
        raise InputError(
            f"no column x has a twin x{cells.data.suffixes[0]}, and no two say which rows are cases and which belong "
            'together. In [data], set control_suffix, or columns = { case = "...", stratum = "..." }.'
        )
    cells.findings.acted |= {"columns.case", "columns.stratum"}
    is_case, stratum = _is_case(cells, flag), f"nullif(tidy({read_id(cells, column)}), '')"
    cells.refuse(flag, f"({is_case}) IS NULL", "is neither 1 for a case nor 0 for a control", "Correct it.")
    cells.refuse(column, f"({stratum}) IS NULL", "names no stratum", "Correct it.")
    rules = {
        f"count(*) FILTER ({is_case}) <> 1": "is a stratum without exactly one case",
        f"count(*) > {MAX_CONTROLS + 1}": f"is a stratum with more than {MAX_CONTROLS:,} controls",
    }
    for rule, problem in rules.items():
        wrong = f"{stratum} IN (SELECT {stratum} FROM cells GROUP BY 1 HAVING {rule})"
        cells.refuse(column, wrong, problem, 'Correct it, or name another column: columns = { stratum = "..." }.')
    reason = f"CASE WHEN {rejected_sql(cells)} THEN 'filtered' END"
    filters = [cells.require(name) for name in cells.data.where]
    return _members_sql(cells, f"plain_key({stratum})", f"NOT ({is_case})", reason, flag, column, *filters)


@contextmanager
def _stacked(cells: Cells) -> Iterator[Cells]:
    """Put each member of a wide table in a row of its own, so that x and x_2 are read as one column."""
    suffixes = ["", *cells.data.suffixes]
    labels = {find_column(cells, role): role for role in ("sender", "receiver", *_OF_THE_SET)}
    names, members = [], []
    for case, name in cells.names.items():
        twins = [cells.find(name + suffix) for suffix in suffixes]
        if labels.get(case) in _OF_THE_SET or (labels.get(case) == "sender" and not any(twins[1:])):
            twins = [case] * len(suffixes)
        elif not all(twins) and case not in labels:
            if any(twins[1:]):
                raise InputError(
                    f"column {name!r} has twins for only some of the suffixes {suffixes[1:]}. Add the rest."
                )
            continue
        names.append(name)
        alike = len({cells.types[twin] for twin in twins if twin}) == 1
        members.append([(twin if alike else cells.text(twin)) if twin else "NULL" for twin in twins])
    if cells.data.control_suffix == "_2" and all(
        cells.find(name + "_3") for name in cells.names.values() if cells.find(name + "_2")
    ):
        raise InputError(
            'its columns x_3 seem to be a second control. In [data], set control_suffix = ["_2", "_3"], with any '
            'further ones, or ["_2"] to leave them out.'
        )
    if "offset" not in cells.spelling.columns and (offset := cells.find("offset")) and cells.names[offset] in names:
        raise InputError(
            'column "offset" could be a term or the log sampling weight. Rename it if it is a term, and otherwise set '
            'columns = { offset = "offset" } in [data].'
        )
    reason = f"CASE WHEN {rejected_sql(cells)} THEN 'filtered' END AS reason"
    selected = (", ".join(f"{own[j]} AS c{k}" for k, own in enumerate(members)) for j in range(len(suffixes)))
    rows = " UNION ALL ".join(
        f"SELECT line, {j} AS member, {reason}, {own} FROM cells" for j, own in enumerate(selected)
    )
    database = cells.database
    database.run(f"CREATE OR REPLACE TEMP TABLE stacked AS {rows}")
    declared = [cells.names[column] for column in cells.categorical]
    cells.close()
    cells.findings.acted.add("control_suffix")
    stacked = Cells(database, cells.request, "FROM stacked", names, cells.findings)
    stacked.categorical |= set(filter(None, map(stacked.find, declared)))
    stacked.loose_quotes = cells.loose_quotes
    try:
        yield stacked
    finally:
        stacked.close()
