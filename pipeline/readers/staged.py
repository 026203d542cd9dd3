"""What every reader gives: queries for the staged tables, which are the same for all formats.

========== ==================================================================================================
nodes      release, key, id, time, exit, mode, type, withdrawn
events     release, sender_key, receiver_key, sender_text, receiver_text, reason; and where the source has
           them, time, weight, cluster, category
classes    release, key, class (null if the code is not valid)
texts      release, key, text_key, text (both null if it is empty)
attributes key, and attributes
pairs      sender, receiver, and attributes; and perhaps ``HOLDS_FROM``
changes    id, time, and attributes
globals    time, and attributes
prepared   stratum, member, sender, receiver, cluster, reason, and attributes; and perhaps time and offset
========== ==================================================================================================

The bulk formats have more, which ``ingest/dating.py`` and ``ingest/people.py`` take up: ``filings`` (key, time),
``aliases`` (alias, key, is_current), ``publications`` (alias, time), ``withheld`` (key, reason), and those of people.

An attribute has two columns, ``ATTRIBUTE + name`` for text and ``NUMBER + name``. Which of them the store keeps is
decided over all files, in ``ingest/attributes.py``.
"""

from concurrent.futures import Future
from dataclasses import dataclass

from remscale.data_specs.schemas import RECEIVES, SENDS
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.needs import NO_NEEDS, Needs
from remscale.data_specs.settings.spelling import Spelling
from remscale.pipeline.readers.findings import Findings
from remscale.pipeline.readers.ids import MISSING_SQL

NUMBER = "number:"


@dataclass(frozen=True, slots=True)
class Request:
    """What to read from a file."""

    data: Data
    table: str = "source"  # the key of [data] that names the file
    needs: Needs = NO_NEEDS
    publications: bool = False  # citations to them are traced to patents, and not set aside

    @property
    def texts(self) -> bool:
        return self.data.vectors is None

    @property
    def spelling(self) -> Spelling:
        return self.data.spelling_of(self.table)

    @property
    def place(self) -> str:
        """Where the study spells this table."""
        return "[data]" if self.table == "source" else f"[data.spelling.{self.table}]"


@dataclass(frozen=True, slots=True)
class Staged:
    """The query for each table, less the column ``release``.

    A reader yields one of these. With ``n_rows`` it is a quick attempt, and if a query fails or gives another number
    of rows, the reader is asked for the next.
    """

    queries: dict[str, str]
    findings: Findings
    attempt: str = ""
    n_rows: Future[int] | None = None


def nodes_sql(
    rows: str,
    *,
    raw_id: str,
    time: str,
    key: str | None = None,
    exit: str = "NULL",
    mode: str = str(SENDS | RECEIVES),
    kind: str = "NULL",
    withdrawn: str = "false",
) -> str:
    """Select nodes. ``kind`` may use the column ``key``."""
    return f"""
        SELECT key, id_of(key, spare_text(key, {raw_id})) AS id, ({time})::DOUBLE AS time,
               ({exit})::DOUBLE AS exit, ({mode})::TINYINT AS mode, ({kind})::VARCHAR AS type,
               {withdrawn} AS withdrawn
        FROM (SELECT {key or f"id_key({raw_id})"} AS key, * FROM {rows})"""


def keyed_sql(rows: str, sender: str, receiver: str) -> str:
    """Add the key and the spare text of both ends to ``rows``, one by one. That is quickest for plain numbers."""
    return f"""(
        SELECT *, spare_text(sender_key, {sender}) AS sender_text, spare_text(receiver_key, {receiver}) AS receiver_text
        FROM (SELECT quick_key({sender}, sender_number) AS sender_key,
                     quick_key({receiver}, receiver_number) AS receiver_key, *
              FROM (SELECT try_cast({sender} AS INTEGER) AS sender_number,
                           try_cast({receiver} AS INTEGER) AS receiver_number, * FROM {rows})))"""


def events_sql(keyed: str, reasons: dict[str, str], extra: dict[str, str]) -> str:
    """Select events from rows with keys. A row is set aside under the first of ``reasons`` whose condition holds."""
    cases = " ".join(f"WHEN {condition} THEN '{reason}'" for reason, condition in reasons.items())
    return f"""
        SELECT sender_key, receiver_key, sender_text, receiver_text,
               CASE {cases} WHEN sender_key = text_key('') OR receiver_key = text_key('') THEN 'missing_id'
               END AS reason {"".join(f", {sql} AS {name}" for name, sql in extra.items())}
        FROM {keyed}"""


def texts_sql(rows: str, *, key: str, text: str) -> str:
    """Select texts, with runs of white space made single spaces, as a tokenizer would."""
    untidy = r"'[\x00\t\n\r]|  '"
    return f"""
        SELECT key, text_key(text) AS text_key, text
        FROM (SELECT key, CASE WHEN tidied NOT IN {MISSING_SQL} THEN tidied END AS text
              FROM (SELECT key, trim(CASE WHEN regexp_matches(raw, {untidy})
                                          THEN regexp_replace(raw, '[\\x00\\s]+', ' ', 'g') ELSE raw END) AS tidied
                    FROM (SELECT {key} AS key, nfc_normalize({text}) AS raw FROM {rows})))"""
