"""From staged rows and the roster to events: each row gets node numbers, or the reason why it is set aside."""

from remscale.data_specs.study import Data
from remscale.pipeline.database import Database
from remscale.pipeline.resolve_nodes import known_sql

EXTRAS = ("weight", "cluster", "category")

# The row is one that its sender really lists, whether or not the receiver is in the network.
LISTS_A_REFERENCE = """(reason IS NULL OR reason NOT IN ('filtered', 'missing_id', 'missing_time', 'missing_weight',
                                                        'published_application', 'superseded', 'duplicate'))"""


def judged_sql(database: Database, data: Data, rows: str) -> str:
    """Select ``rows`` with their ``time``, ``sender``, ``receiver`` and ``reason``, by the roster ``named``.

    A repeat is marked here only where it may lie at another time than its first occurrence. Citations without
    times of their own meet their repeats within a partition, which is far cheaper.
    """
    columns = database.columns(rows)
    timed, citation = "time" in columns, data.kind == "citation"
    time = "coalesce(e.time, s.time)" if timed and citation else "e.time" if timed else "s.time"
    reasons = {
        "e.reason IS NOT NULL": "e.reason",
        "e.release <> s.release": "'superseded'",
        "e.sender_key < 0 OR e.receiver_key < 0" if data.is_patents else "false": "'malformed_id'",
        "s.key IS NULL": "'unknown_sender'",
        "s.reason IS NOT NULL": "'sender_' || s.reason",
        "e.sender_key = e.receiver_key": "'self_citation'" if citation else "'self_loop'",
        "r.key IS NULL": "'unknown_receiver'",
        "r.reason IS NOT NULL": "'receiver_' || r.reason",
        f"r.time {'>' if data.cite_same_time else '>='} {time}" if citation else "false": "'receiver_not_older'",
        f"{time} NOT BETWEEN s.time AND s.exit" if timed else "false": "'sender_not_present'",
        "false" if data.is_patents else f"{time} NOT BETWEEN r.time AND r.exit": "'receiver_not_present'",
    }
    cases = " ".join(f"WHEN {condition} THEN {reason}" for condition, reason in reasons.items() if condition != "false")
    extras = [name for name in EXTRAS if name in columns]
    known = known_sql("named")
    # Adding zero turns -0.0 into 0.0, so that equal times have equal bits.
    sql = f"""
        SELECT {time} + 0e0 AS time, s.node::INTEGER AS sender, r.node::INTEGER AS receiver,
               e.sender_key, e.receiver_key, e.sender_text, e.receiver_text, CASE {cases} END AS reason
               {"".join(f", e.{name}" for name in extras)}
        FROM {rows} AS e
        LEFT JOIN {known} AS s ON s.key = e.sender_key
        LEFT JOIN {known} AS r ON r.key = e.receiver_key"""
    if not timed:
        return sql
    if data.kind != "repeated":
        sql = _mark_repeats(sql, extras, citation=citation)
    # Only a row that is set aside still needs its ids, which may be long.
    texts = ", ".join(
        f"CASE WHEN reason IS NOT NULL THEN {end}_text END AS {end}_text" for end in ("sender", "receiver")
    )
    return f"SELECT * REPLACE ({texts}) FROM ({sql})"


def _mark_repeats(sql: str, extras: list[str], *, citation: bool) -> str:
    # Among citations, a reference to something outside the data is a duplicate the second time too.
    counted = LISTS_A_REFERENCE if citation else "reason IS NULL"
    examiner_first = {"category": "category IS DISTINCT FROM 'examiner', category"}
    order = ", ".join(["reason IS NOT NULL, time, reason", *(examiner_first.get(name, name) for name in extras)])
    occurrence = f"row_number() OVER (PARTITION BY sender_key, receiver_key, {counted} ORDER BY {order})"
    repeat = "duplicate" if citation else "repeated_contact"
    return f"""SELECT * REPLACE (CASE WHEN {counted} AND {occurrence} > 1 THEN '{repeat}' ELSE reason END AS reason)
               FROM ({sql})"""
