"""What ingest does differently for each kind of network: one class for each.

The SQL fragments see a staged event as ``e``, its sender as ``s`` and its receiver as ``r``.
"""

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import ITSELF, RECEIVER, SENDER
from remscale.data_specs.settings.data import Data

# The row is one that its sender really lists, whether or not the receiver is in the network.
LISTS_A_REFERENCE = """(reason IS NULL OR reason NOT IN ('filtered', 'missing_id', 'missing_time', 'missing_weight',
                                                        'published_application', 'superseded', 'duplicate',
                                                        'sender_without_filing_date', 'deleted_work'))"""


class EventRules:
    """Events among nodes that come and go. This class itself is for ``network = "repeated"``."""

    entering_ends: tuple[str, ...] = ("sender", "receiver")  # the roles by which a node that no table lists is known
    unstated_entry = "'-inf'::DOUBLE"  # of a node that has no entry time
    loop_reason = "self_loop"
    repeat_reason: str | None = None  # under which a pair's later events are set aside; None: they are events
    repeats_among = "reason IS NULL"  # the rows that can repeat, or be repeated
    lists_references = False  # a sender's rows are its list of references, and are dated by it if they have no times

    def __init__(self, data: Data) -> None:
        self.data = data

    def infers_entry(self, *, has_entries: bool, timed: bool) -> bool:
        """Tell whether a node without an entry time enters with its first event."""
        return self.data.infer_entry

    def entering_sql(self, end: str) -> str:
        """Give the condition under which a staged row makes the node at one of its ``entering_ends`` known."""
        return "true"

    def time_sql(self, *, timed: bool) -> str:
        """Give an event's time."""
        return "e.time"

    def order_reasons(self, time: str) -> dict[str, str]:
        """Give the conditions, each with its reason, under which two known nodes are in the wrong order."""
        return {}


class FirstContactRules(EventRules):
    """Each ordered pair has one event."""

    repeat_reason = "repeated_contact"


class CitationRules(EventRules):
    """A node enters by citing, and cites each older node at most once."""

    entering_ends = ("sender",)
    unstated_entry = "NULL"
    loop_reason = "self_citation"
    repeat_reason = "duplicate"
    repeats_among = LISTS_A_REFERENCE  # a reference to something outside the data is a duplicate the second time too
    lists_references = True

    def infers_entry(self, *, has_entries: bool, timed: bool) -> bool:
        data = self.data
        if has_entries:
            if data.infer_entry and not timed:
                raise InputError("[data] infer_entry would do nothing, since the citations have no times. Remove it.")
            return data.infer_entry
        if data.format == "openalex":
            raise InputError(f"{data.source} has no dated work that `where` and `years` keep. Check them.")
        if data.is_patents:
            raise InputError(f"{data.source} has no patent with a grant date. Check its table of patents.")
        if not timed:
            raise InputError(
                f"Neither {data.node_table or 'the nodes'} nor {data.source} gives a time. Add a column `time`, or "
                'name yours in [data]: columns = { time = "date" }.'
            )
        return True

    def time_sql(self, *, timed: bool) -> str:
        return "coalesce(e.time, s.time)" if timed else "s.time"

    def order_reasons(self, time: str) -> dict[str, str]:
        return {f"r.time {'>' if self.data.cite_same_time else '>='} {time}": "'receiver_not_older'"}


class HyperRules(EventRules):
    """A staged row is one participant of a hyperevent, and has the key of that end alone."""

    def infers_entry(self, *, has_entries: bool, timed: bool) -> bool:
        return self.data.infer_entry or self.data.citing

    def entering_sql(self, end: str) -> str:
        return f"side = {SENDER if end == 'sender' else ITSELF if self.data.citing else RECEIVER}"


_RULES = {"repeated": EventRules, "first-contact": FirstContactRules, "citation": CitationRules, "hyper": HyperRules}


def rules_for(data: Data) -> EventRules:
    """A publisher's rows are judged as citations, even if they are then gathered into hyperevents."""
    return _RULES["citation" if data.is_bulk else data.kind](data)
