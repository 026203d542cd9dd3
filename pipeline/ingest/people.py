"""From the staged people, places and fields to attributes of the nodes."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from remscale.data_specs import openalex
from remscale.data_specs.schemas import ATTRIBUTE
from remscale.pipeline.runtime.database import quote

_SET = "nullif(array_to_string(list_sort(list_distinct(list(member))), ';'), '')"


class Topic(NamedTuple):
    """Rows that each describe one node, and how a node's rows give each of its attributes."""

    tables: tuple[str, ...]  # staged; the first has a node's key
    rows: str
    attributes: Mapping[str, str]


def _first(column: str, by: str) -> str:
    """Take the value of the first row that has any ``by``. The order is total, so that row order changes nothing."""
    return f"arg_min_null({column}, (sequence, {by}, {column})) FILTER ({by} IS NOT NULL)"


_TOPICS = {
    "assignees": Topic(
        ("assignees",),
        "scoped_assignees",
        {"assignees": _SET, "assignee": _first("member", "member"), "assignee_type": _first("kind", "member")},
    ),
    "inventors": Topic(("inventors",), "(SELECT release, key, member FROM scoped_inventors)", {"inventors": _SET}),
    "places": Topic(
        ("inventors", "locations"),
        """(SELECT release, key, sequence, location, country, state, latitude, longitude
            FROM scoped_inventors JOIN (SELECT * EXCLUDE (release) FROM staged_locations) USING (location)
            WHERE country IS NOT NULL)""",
        {name: _first(name, "location") for name in ("country", "state", "latitude", "longitude")},
    ),
    "fields": Topic(
        ("fields",),
        "scoped_fields",
        {"fields": _SET, "field": _first("member", "member"), "sector": _first("kind", "member")},
    ),
    "authors": Topic(("authors",), "scoped_authors", {name: f"min({name})" for name in openalex.ATTRIBUTES}),
}


def find_topics(wanted: Collection[str], staged: Collection[str], taken: Collection[str]) -> dict[str, Topic]:
    """Give the ``wanted`` topics whose tables are ``staged``, less the attributes that the study's own tables have."""
    topics = {}
    for name in wanted:
        topic = _TOPICS[name]
        attributes = {attribute: sql for attribute, sql in topic.attributes.items() if attribute not in taken}
        if attributes and all(table in staged for table in topic.tables):
            topics[name] = topic._replace(attributes=attributes)
    return topics


def by_node_sql(name: str, topic: Topic) -> str:
    """Select the attributes of one partition's nodes."""
    columns = ", ".join(f"{sql} AS {quote(ATTRIBUTE + attribute)}" for attribute, sql in topic.attributes.items())
    return f"SELECT node, {columns} FROM own_{name} GROUP BY node"
