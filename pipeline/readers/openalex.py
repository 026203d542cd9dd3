"""Readers for a snapshot of OpenAlex: works as JSON Lines, filtered as they are read, and merged ids."""

from collections.abc import Iterator
from pathlib import Path

from remscale.data_specs.openalex import DELETED_WORK
from remscale.pipeline.readers.findings import Findings
from remscale.pipeline.readers.patents.bulk import open_bulk
from remscale.pipeline.readers.staged import Request, Staged, events_sql, nodes_sql, texts_sql
from remscale.pipeline.runtime.database import Database, literal_path

_NAMED = "id VARCHAR, display_name VARCHAR"
_FIELDS = {
    "id": "VARCHAR",
    "publication_date": "VARCHAR",
    "type": "VARCHAR",
    "language": "VARCHAR",
    "is_paratext": "BOOLEAN",
    "is_retracted": "BOOLEAN",
    "referenced_works": "VARCHAR[]",
    "topics": f"STRUCT({_NAMED}, subfield STRUCT({_NAMED}), field STRUCT({_NAMED}), domain STRUCT({_NAMED}))[]",
}
_AUTHORSHIPS = "STRUCT(author STRUCT(id VARCHAR), institutions STRUCT(id VARCHAR, country_code VARCHAR)[])[]"
_LONGEST_WORK = 2**26  # bytes; some list thousands of authors

# The index gives each word its positions.
_ABSTRACT = """
    array_to_string(list_transform(list_sort(flatten(list_transform(
        map_entries(json_transform(abstract_inverted_index, '"MAP(VARCHAR, INTEGER[])"')),
        lambda word: list_transform(word.value, lambda position: {'position': position, 'word': word.key})
    ))), lambda placed: placed.word), ' ')"""


def _short(url: str) -> str:
    return f"regexp_extract({url}, '[^/]+$')"


def _set_of(urls: str) -> str:
    return (
        f"nullif(array_to_string(list_sort(list_distinct(list_transform({urls}, lambda x: {_short('x')}))), ';'), '')"
    )


def _spellings(name: str) -> str:
    """Give the list of the ways in which ``where`` may name a work's value. Its subject is its first topic's."""
    if name in ("type", "language"):
        return f"[lower({name})]"
    subject = "topics[1]" if name == "topic" else f"topics[1].{name}"
    return f"[lower({_short(f'{subject}.id')}), lower({subject}.display_name)]"


def read_works(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    data, findings, with_authors = request.data, Findings(dated=True), bool(request.needs.topics)
    fields = _FIELDS | ({"abstract_inverted_index": "JSON"} if request.texts else {})
    fields |= {"authorships": _AUTHORSHIPS} if with_authors else {}
    tests = {
        f"where.{name} = {value}": (name, f"list_contains({_spellings(name)}, {database.bind(str(value).lower())})")
        for name in data.where
        for value in data.allowed(name)
    }
    wanted = [" OR ".join(test for own, test in tests.values() if own == name) for name in data.where]
    wanted += [f"year(day) BETWEEN {data.years[0]:d} AND {data.years[1]:d}"] if data.years else []
    bulky = [name for name, kind in fields.items() if kind.endswith(("]", "JSON"))]
    # A work that is left out keeps only its key, by which it still replaces an older record of itself.
    database.run(f"""
        CREATE TEMP TABLE read AS
        SELECT * REPLACE ({", ".join(f"CASE WHEN withheld IS NULL THEN {name} END AS {name}" for name in bulky)}),
               [{", ".join(test for _, test in tests.values())}]::BOOLEAN[] AS passed
        FROM (SELECT *, CASE WHEN NOT coalesce(({") AND (".join(wanted) or "true"}), false) THEN 'filtered'
                             WHEN is_paratext THEN 'paratext' END AS withheld
              FROM (SELECT *, id_key(id) AS key, try_cast(publication_date AS DATE) AS day
                    FROM read_json({database.bind(literal_path(path))}, columns = {database.bind(fields)},
                                   format = 'newline_delimited', hive_partitioning = false,
                                   maximum_object_size = {_LONGEST_WORK})))""")
    for number, key in enumerate(tests, 1):
        if database.value(f"SELECT bool_or(passed[{number}]) FROM read"):
            findings.acted.add(key)
    works = "(FROM read WHERE withheld IS NULL)"
    cited = f"""(
        SELECT *, spare_text(receiver_key, cited) AS receiver_text
        FROM (SELECT key AS sender_key, spare_text(key, id) AS sender_text, cited, id_key(cited) AS receiver_key
              FROM (SELECT key, id, unnest(referenced_works) AS cited FROM {works})))"""
    queries = {
        "nodes": nodes_sql(
            f"(SELECT id, day, is_retracted FROM {works})",
            raw_id="id",
            time="day - DATE '1970-01-01'",
            withdrawn="coalesce(is_retracted, false)",
        ),
        "events": events_sql(cited, {"deleted_work": f"receiver_key = {DELETED_WORK}"}, {}),
        "classes": f"SELECT key, {_short('unnest(topics).subfield.id')} AS class FROM {works}",
        "withheld": "SELECT key, withheld AS reason FROM read WHERE withheld IS NOT NULL",
    }
    if request.texts:
        queries["texts"] = texts_sql(works, key="key", text=_ABSTRACT)
    if with_authors:
        institutions = "flatten(list_transform(authorships, lambda a: a.institutions))"
        queries["authors"] = f"""
            SELECT key, {_set_of("list_transform(authorships, lambda a: a.author.id)")} AS authors,
                   {_set_of(f"list_transform({institutions}, lambda i: i.id)")} AS institutions,
                   list_filter({institutions}, lambda i: i.country_code IS NOT NULL)[1].country_code AS country,
                   topics[1].field.display_name AS field, topics[1].subfield.display_name AS subfield, type
            FROM {works}"""
    yield Staged(queries, findings)


def read_merges(database: Database, path: Path, request: Request) -> Iterator[Staged]:
    for table in open_bulk(database, path, request, {"id": "id", "heir": "merge_into_id"}):
        aliases = f"SELECT id_key(id) AS alias, id_key(heir) AS key, true AS is_current FROM {table.rows}"
        yield table.staged({"aliases": aliases})
