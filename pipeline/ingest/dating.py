"""For bulk files: when each node becomes citable, when it cites, and under which other numbers it is cited."""

from collections.abc import Mapping

from remscale.data_specs.schemas import CITING_TIME
from remscale.data_specs.settings.data import Data
from remscale.pipeline.runtime.database import Database
from remscale.pipeline.sources.listing import SNAPSHOT

_FIRST_PUBLISHED = 11396  # 2001-03-15, when the USPTO first published applications
_LONGEST_PENDING = 70 * 365  # days; the files have filing dates such as 1074
_MOST_MERGES = 6  # rounds, each of which halves a chain of merged ids


def redate(database: Database, data: Data, tables: Mapping[str, str]) -> dict[str, str]:
    """Give new table expressions for ``nodes`` and ``events``, or none if the staged ones serve as they are.

    The nodes gain the column ``CITING_TIME`` if any may cite at another time than its entry.
    """
    has_aliases = "aliases" in tables and database.value(f"SELECT 1 FROM {tables['aliases']} WHERE key > 0 LIMIT 1")
    if data.is_patents:
        has_aliases = has_aliases and "publications" in tables
    changed = {}
    if has_aliases:
        _create_aliases(database, tables["aliases"], chained=not data.is_patents)
        changed["events"] = f"""(
            SELECT e.* REPLACE (coalesce(a.key, e.receiver_key) AS receiver_key)
            FROM {tables["events"]} AS e LEFT JOIN aliases AS a ON a.alias = e.receiver_key)"""
    if data.format == "openalex":
        changed["nodes"] = _works_sql(data, tables, merged=bool(has_aliases))
    elif has_aliases or data.clock == "filing":
        changed["nodes"] = _patents_sql(database, data, tables, published=bool(has_aliases))
    return changed


def _create_aliases(database: Database, rows: str, *, chained: bool) -> None:
    """Create ``aliases``, with one key for each. Of a publication's patents that is the current one, or the first."""
    database.run(f"""
        CREATE TABLE aliases AS
        SELECT alias, coalesce(min(key) FILTER (is_current), min(key)) AS key FROM {rows}
        WHERE alias > 0 AND key > 0 AND alias <> key GROUP BY alias""")
    step = "UPDATE aliases SET key = later.key FROM aliases AS later WHERE later.alias = aliases.key"
    for _ in range(_MOST_MERGES if chained else 0):
        if not database.value(step):
            break


def _patents_sql(database: Database, data: Data, tables: Mapping[str, str], *, published: bool) -> str:
    """A patent is citable from its first publication, and cites when it is granted or when it was filed."""
    entry = citing = "n.time"
    joins = ""
    if published:
        database.run(f"""
            CREATE TABLE first_published AS
            SELECT key, min(time) AS time FROM aliases JOIN {tables["publications"]} USING (alias)
            WHERE time >= {_FIRST_PUBLISHED} GROUP BY key""")
        entry, joins = (
            "CASE WHEN p.time < n.time THEN p.time ELSE n.time END",
            "LEFT JOIN first_published AS p USING (key)",
        )
    if data.clock == "filing":
        citing = f"CASE WHEN n.time - f.time BETWEEN 0 AND {_LONGEST_PENDING} THEN f.time END"
        filed = f"SELECT release, key, min(time) AS time FROM {tables['filings']} GROUP BY ALL"
        joins += f" LEFT JOIN ({filed}) AS f ON (f.key, f.release) = (n.key, n.release)"
    return f"(SELECT n.* REPLACE ({entry} AS time), {citing} AS {CITING_TIME} FROM {tables['nodes']} AS n {joins})"


def _works_sql(data: Data, tables: Mapping[str, str], *, merged: bool) -> str:
    """Add a row for each later record that takes a listed work out of the study. Its ``type`` is the reason."""
    withheld = f"SELECT release, key, reason FROM {tables['withheld']}"
    if merged:
        withheld += f" UNION ALL SELECT {SNAPSHOT}, alias, 'merged' FROM aliases"
    # OpenAlex dates a work of which only the year is known on 1 January.
    day = "(DATE '1970-01-01' + time::INTEGER)"
    year_end = f"CASE WHEN dayofyear({day}) = 1 THEN make_date(year({day}), 12, 31) - {day} + 0.5 ELSE 0 END"
    return f"""(
        SELECT * {f", time + {year_end} AS {CITING_TIME}" if data.cite_same_year else ""}
        FROM (FROM {tables["nodes"]} UNION ALL BY NAME
              SELECT release, key, id_of(key, NULL) AS id, reason AS type
              FROM ({withheld}) SEMI JOIN {tables["nodes"]} USING (key) WHERE key > 0))"""
