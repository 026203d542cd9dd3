"""From staged rows and the roster to events: each row gets node numbers, or the reason why it is set aside."""

from remscale.data_specs.patents import FIRST_PUBLICATION
from remscale.data_specs.schemas import CITING_TIME
from remscale.data_specs.settings.data import Data
from remscale.pipeline.ingest.nodes import known_sql
from remscale.pipeline.ingest.rules import EventRules, rules_for
from remscale.pipeline.runtime.database import Database

EXTRAS = ("weight", "cluster", "category")


def time_sql(database: Database, data: Data, *, timed: bool) -> str:
    """Give the time of a staged event ``e``, whose sender in the roster is ``s``."""
    return f"s.{CITING_TIME}" if CITING_TIME in database.columns("fresh") else rules_for(data).time_sql(timed=timed)


def judged_sql(database: Database, data: Data, rows: str) -> str:
    """Select ``rows`` with their ``time``, ``sender``, ``receiver`` and ``reason``, by the roster ``named``.

    A repeat is marked here only where it may lie at another time than its first occurrence. Citations without
    times of their own meet their repeats within a partition, which is far cheaper.
    """
    columns = database.columns(rows)
    rules, timed = rules_for(data), "time" in columns
    time = time_sql(database, data, timed=timed)
    reasons = {"e.reason IS NOT NULL": "e.reason", "e.release <> s.release": "'superseded'"}
    if data.is_bulk:
        reasons["e.sender_key < 0 OR e.receiver_key < 0"] = "'malformed_id'"
    reasons |= {
        "s.key IS NULL": "'unknown_sender'",
        "s.reason IS NOT NULL": "'sender_' || s.reason",
        **({f"{time} IS NULL": "'sender_without_filing_date'"} if data.clock == "filing" else {}),
        "e.sender_key = e.receiver_key": f"'{rules.loop_reason}'",
        **({f"e.receiver_key >= {FIRST_PUBLICATION}": "'publication_not_granted'"} if data.is_patents else {}),
        "r.key IS NULL": "'unknown_receiver'",
        "r.reason IS NOT NULL": "'receiver_' || r.reason",
        **rules.order_reasons(time),
    }
    if timed:
        reasons[f"{time} NOT BETWEEN s.time AND s.exit"] = "'sender_not_present'"
    if not data.is_bulk:
        reasons[f"{time} NOT BETWEEN r.time AND r.exit"] = "'receiver_not_present'"
    cases = " ".join(f"WHEN {condition} THEN {reason}" for condition, reason in reasons.items())
    extras = [name for name in EXTRAS if name in columns]
    known = known_sql("named")
    ends = ("s.node", "r.node") if data.directed else ("least(s.node, r.node)", "greatest(s.node, r.node)")
    # Adding zero turns -0.0 into 0.0, so that equal times have equal bits.
    sql = f"""
        SELECT {time} + 0e0 AS time, {ends[0]}::INTEGER AS sender, {ends[1]}::INTEGER AS receiver,
               e.sender_key, e.receiver_key, e.sender_text, e.receiver_text, CASE {cases} END AS reason
               {"".join(f", e.{name}" for name in extras)}
        FROM {rows} AS e
        LEFT JOIN {known} AS s ON s.key = e.sender_key
        LEFT JOIN {known} AS r ON r.key = e.receiver_key"""
    if not timed:
        return sql
    if rules.repeat_reason:
        sql = _mark_repeats(sql, extras, rules)
    # Only a row that is set aside still needs its ids, which may be long.
    texts = ", ".join(
        f"CASE WHEN reason IS NOT NULL THEN {end}_text END AS {end}_text" for end in ("sender", "receiver")
    )
    return f"SELECT * REPLACE ({texts}) FROM ({sql})"


def _mark_repeats(sql: str, extras: list[str], rules: EventRules) -> str:
    """Give each of a pair's rows but the first the reason for a repeat."""
    among = rules.repeats_among
    examiner_first = {"category": "category IS DISTINCT FROM 'examiner', category"}
    order = ", ".join(["reason IS NOT NULL, time, reason", *(examiner_first.get(name, name) for name in extras)])
    keys = "sender_key, receiver_key"
    pair = keys if rules.data.directed else f"least({keys}), greatest({keys})"
    occurrence = f"row_number() OVER (PARTITION BY {pair}, {among} ORDER BY {order})"
    reason = f"CASE WHEN {among} AND {occurrence} > 1 THEN '{rules.repeat_reason}' ELSE reason END"
    return f"SELECT * REPLACE ({reason} AS reason) FROM ({sql})"
