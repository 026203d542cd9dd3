"""From staged rows to the roster: which nodes exist, in which order, and why the others do not."""

from remscale.data_specs.errors import InputError
from remscale.data_specs.limits import MAX_NODES
from remscale.data_specs.schemas import ATTRIBUTE, CITING_TIME, IN_SEQUENCE, RECEIVES, SENDS, SPELT
from remscale.data_specs.settings.data import Data
from remscale.pipeline.ingest.rules import rules_for
from remscale.pipeline.runtime.database import Database, quote
from remscale.pipeline.sources.listing import SNAPSHOT

# What spreadsheets and databases print below a table, or between its header and its rows.
_FOOTER = r"(?i)(grand |sub)?totals?|sum|average|mean|\(\d+ rows?( affected)?\)|--+|(source|notes?):.*"


def known_sql(roster: str) -> str:
    """Select one row for each id. A node that is set aside is known, though not in the network."""
    return f"(FROM {roster} WHERE reason IS NULL OR reason NOT IN ('duplicate', 'superseded'))"


def _appearances_sql(data: Data) -> str:
    """Select each node that sends or, outside citations, receives, with the time at which it first does."""
    modes, rules = {"sender": SENDS, "receiver": RECEIVES}, rules_for(data)
    ends = [(end, modes[end] if data.two_mode else SENDS | RECEIVES) for end in rules.entering_ends]
    rows = " UNION ALL ".join(
        f"SELECT {end}_key AS key, {end}_text AS text, time, {mode} AS mode FROM scoped_events "
        f"WHERE reason IS NULL AND {rules.entering_sql(end)}"
        for end, mode in ends
    )
    return f"""SELECT key, id_of(key, min(text)) AS id, min(time) AS time, min(mode)::TINYINT AS mode
               FROM ({rows}) GROUP BY key"""


def listed_sql(data: Data, *, has_nodes: bool, infer: bool) -> str:
    """Select the rows that describe nodes, with an entry time wherever there should be one."""
    unstated = rules_for(data).unstated_entry
    seen = f"""
        SELECT {SNAPSHOT} AS release, key, id, {"time" if infer else unstated} AS time, NULL::DOUBLE AS exit,
               mode, NULL::VARCHAR AS type, false AS withdrawn
        FROM ({_appearances_sql(data)})"""
    if not has_nodes:
        return seen
    if infer:
        listed = f"""
            SELECT listed.* REPLACE (coalesce(listed.time, seen.time) AS time)
            FROM scoped_nodes AS listed LEFT JOIN ({seen}) AS seen USING (key)"""
        documents = f"FROM ({seen}) ANTI JOIN scoped_nodes USING (key) WHERE mode = {RECEIVES}"
        return f"{listed} UNION ALL BY NAME {documents}" if data.citing else listed
    return f"SELECT * REPLACE (coalesce(time, {unstated}) AS time) FROM scoped_nodes"


def with_everyone(database: Database, data: Data, listed: str) -> str:
    """Add the node of the whole group to the ``listed`` ones, in each sequence. It only receives, and never leaves."""
    if data.everyone is None:
        return listed
    prefix = f"split_part(id, '{IN_SEQUENCE}', 1) || '{IN_SEQUENCE}'" if data.sequence else "''"
    ids = f"(SELECT DISTINCT {prefix} || tidy_id({database.bind(data.everyone)}) AS id FROM ({listed}) WHERE id <> '')"
    if not database.value(f"SELECT 1 FROM scoped_events WHERE receiver_key IN (SELECT id_key(id) FROM {ids}) LIMIT 1"):
        raise InputError(f"[data] everyone is {data.everyone!r}, and no event has that receiver, or none. Correct it.")
    return f"""
        FROM ({listed}) WHERE id NOT IN {ids} UNION ALL BY NAME
        SELECT {SNAPSHOT} AS release, id_key(id) AS key, id, '-inf'::DOUBLE AS time, {RECEIVES}::TINYINT AS mode,
               false AS withdrawn FROM {ids}"""


def create_fresh_roster(database: Database, data: Data, listed: str, *, since: float, first_node: int) -> None:
    """Create ``fresh``: the listed rows from the time ``since`` on, numbered from ``first_node``.

    ``listed`` must hold every row of each node that has such a row.
    """
    database.run(f"CREATE TABLE listed AS {listed}")
    database.run("CREATE TABLE repeated AS SELECT key FROM listed GROUP BY key HAVING count(*) > 1")
    if not data.is_bulk:
        _refuse_conflicts(database, data)
    types = database.bind(list(data.types))
    citing_time = f"{CITING_TIME}," if CITING_TIME in database.columns("listed") else ""
    database.run(
        f"""
        CREATE TABLE fresh AS
        WITH ranked AS (
            SELECT *, NULL AS outranked FROM listed ANTI JOIN repeated USING (key)
            UNION ALL
            SELECT *, CASE WHEN release < max(release) OVER (PARTITION BY key) THEN 'superseded'
                           WHEN row_number() OVER (PARTITION BY key ORDER BY release DESC, withdrawn DESC, time, type)
                                > 1 THEN 'duplicate' END
            FROM listed SEMI JOIN repeated USING (key)
        ), judged AS (
            SELECT release, key, id, time, coalesce(exit, 'inf') AS exit, mode, {citing_time}
                   CASE WHEN outranked IS NOT NULL THEN outranked
                        WHEN id = '' THEN 'missing_id'
                        WHEN key < 0 AND {data.is_bulk} THEN 'malformed_id'
                        WHEN {data.format == "openalex"} AND type IS NOT NULL THEN type
                        WHEN withdrawn AND NOT {data.withdrawn} THEN 'withdrawn'
                        WHEN {data.is_patents} AND NOT list_contains({types}, type) THEN 'of_other_type'
                        WHEN time IS NULL THEN 'without_entry_time' END AS reason
            FROM ranked WHERE time IS NULL OR time >= $since
        )
        SELECT *, (row_number() OVER (ORDER BY time, id, mode) - 1 + $first_node)::BIGINT AS node
        FROM judged WHERE reason IS NULL
        UNION ALL
        SELECT *, NULL FROM judged WHERE reason IS NOT NULL
        """,
        since=since,
        first_node=first_node,
    )
    database.run("DROP TABLE listed")
    if (database.value("SELECT max(node) FROM fresh") or 0) >= MAX_NODES:
        raise InputError(f"{data.node_table or data.source} has more than {MAX_NODES:,} nodes, which is the limit.")


def _refuse_conflicts(database: Database, data: Data) -> None:
    conflict = database.value("""
        SELECT min(id) FROM listed SEMI JOIN repeated USING (key) WHERE id <> ''
        GROUP BY key HAVING count(DISTINCT (id, time, exit)) > 1 ORDER BY 1 LIMIT 1""")
    if conflict:
        raise InputError(f"{data.node_table}: id {conflict!r} has rows with different times. Keep one of them.")
    if data.ignore_case is None:
        twins = """SELECT min(id), max(id) FROM listed WHERE contains(id, '@')
                   GROUP BY lower(id) HAVING min(id) < max(id) ORDER BY 1 LIMIT 1"""
        for upper, lower in database.run(twins):
            raise InputError(
                f"{data.node_table or data.source}: the ids {upper!r} and {lower!r} differ only in letter case. "
                "In [data], set ignore_case = true if they are one node, or false if they are two."
            )
    # Where a node needs an entry time, such a row has none and is set aside.
    totals = f"SELECT key, id FROM listed WHERE regexp_full_match(id, '{_FOOTER}') LIMIT 100"
    for key, name in () if rules_for(data).lists_references else database.run(totals):
        if not database.value("SELECT 1 FROM scoped_events WHERE $key IN (sender_key, receiver_key) LIMIT 1", key=key):
            raise InputError(
                f"{data.node_table}: the id {name!r} is in no event, and looks like a row of totals, or a remark. "
                "Remove it."
            )
    if backwards := database.value("SELECT min(id) FROM listed WHERE exit < time"):
        raise InputError(f"{data.node_table}: id {backwards!r} exits before it enters. Correct its times.")


def one_row_each(database: Database, rows: str, keys: str, *, label: str, source: object) -> str:
    """Select the attributes of ``rows`` by ``keys``, refusing two values for one of them."""
    names = [quote(name) for name in database.columns(rows) if name.startswith((ATTRIBUTE, SPELT))]
    for name in names:
        sql = f"SELECT min({label}) FROM {rows} GROUP BY {keys} HAVING min({name}) < max({name}) ORDER BY 1 LIMIT 1"
        if conflict := database.value(sql):
            shown = name.replace(ATTRIBUTE, "").replace(SPELT, "")
            raise InputError(f"{source}: {conflict!r} has several values of {shown}. Keep one.")
    return f"SELECT {keys} {''.join(f', min({name}) AS {name}' for name in names)} FROM {rows} GROUP BY {keys}"
