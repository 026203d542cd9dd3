"""Give each attribute one type over all the files that hold it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import SourceRecord
from remscale.data_specs.schemas import ATTRIBUTE, SPELT
from remscale.pipeline.readers.ids import MISSING_SQL
from remscale.pipeline.readers.staged import NUMBER
from remscale.pipeline.runtime.database import Database, quote


@dataclass
class Attributes:
    """The attributes of nodes (with their changes), of pairs, or of prepared rows."""

    numeric: set[str] = field(default_factory=set)
    spelt: set[str] = field(default_factory=set)  # numeric, with distinct values that are one float
    faults: dict[str, str] = field(default_factory=dict)  # why no term may use one

    def select(self, database: Database, rows: str) -> str:
        """Select staged ``rows`` with each attribute in the columns that the store has for it."""
        columns = [quote(name) for name in database.columns(rows) if not name.startswith((ATTRIBUTE, NUMBER))]
        for name in names_in(database, rows):
            text, number = quote(ATTRIBUTE + name), quote(NUMBER + name)
            columns.append(f"{number if name in self.numeric else f'coalesce({text}, {number}::VARCHAR)'} AS {text}")
            if name in self.spelt:
                columns.append(f"{text} AS {quote(SPELT + name)}")
        return f"SELECT {', '.join(columns)} FROM {rows}"


def names_in(database: Database, rows: str) -> list[str]:
    return [name.removeprefix(ATTRIBUTE) for name in database.columns(rows) if name.startswith(ATTRIBUTE)]


def type_attributes(database: Database, tables: list[str], records: list[SourceRecord]) -> Attributes:
    """Type the attributes that the staged ``tables`` share. ``records`` are those of their files."""
    typed = Attributes()
    for record in records:
        typed.faults |= {name: f"{record.path}: {fault}" for name, fault in record.faults.items()}
    if not tables:
        return typed
    rows = "(" + " UNION ALL BY NAME ".join(f"FROM {table}" for table in tables) + ")"
    for name in names_in(database, rows):
        text, number = quote(ATTRIBUTE + name), quote(NUMBER + name)
        word = database.value(f"SELECT {text} FROM {rows} WHERE {number} IS NULL AND {text} IS NOT NULL LIMIT 1")
        if word is None:
            typed.numeric.add(name)
            spellings = (
                f"SELECT 1 FROM {rows} WHERE {text} IS NOT NULL GROUP BY {number} HAVING min({text}) < max({text})"
            )
            if database.value(f"{spellings} LIMIT 1"):
                typed.spelt.add(name)
        elif database.value(f"SELECT 1 FROM {rows} WHERE {number} IS NOT NULL LIMIT 1"):
            files = ", ".join(record.path for record in records[:5])
            typed.faults.setdefault(
                name,
                f"{name!r} holds numbers in one file and text in another ({files}). Correct it or, if the values are "
                f'codes, set categorical = ["{name}"] in [data].',
            )
    return typed


def joined_sets(database: Database, rows: str, typed: Attributes, rules: Mapping[str, str]) -> str:
    """Select one row for each key. Where some key has several values, the attribute becomes text, joined by ``;``.

    One that has a rule, such as ``mean``, becomes that of the numbers in all its rows and in any such lists.
    """
    columns = ["key"]
    for name in names_in(database, rows):
        text, number = quote(ATTRIBUTE + name), quote(NUMBER + name)
        if name in rules:
            listed = f"list_filter(string_split({text}, ';'), lambda member: trim(member) NOT IN {MISSING_SQL})"
            numbers = f"CASE WHEN {number} IS NULL THEN try_cast({listed} AS DOUBLE[]) ELSE [{number}] END"
            if word := database.value(f"SELECT min({text}) FROM {rows} WHERE list_count({numbers}) < len({numbers})"):
                raise InputError(
                    f"[data] combine needs numbers, and {name!r} has {word!r}. Correct it, or remove the rule."
                )
            typed.numeric.add(name)
            typed.spelt.discard(name)
            typed.faults.pop(name, None)
            combined = f"list_aggregate(list_sort(flatten(list({numbers}))), {database.bind(rules[name])})"
            columns.append(f"NULL::VARCHAR AS {text}, {combined} AS {number}")
        elif database.value(f"SELECT 1 FROM {rows} GROUP BY key HAVING min({text}) < max({text}) LIMIT 1"):
            typed.numeric.discard(name)
            typed.spelt.discard(name)
            members = f"array_to_string(list_sort(list_distinct(list({text}))), ';')"
            columns.append(f"nullif({members}, '') AS {text}, NULL::DOUBLE AS {number}")
        else:
            columns.append(f"min({text}) AS {text}, min({number}) AS {number}")
    return f"(SELECT {', '.join(columns)} FROM {rows} GROUP BY key)"
