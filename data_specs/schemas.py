"""The schema of each stored table, declared once. ``docs/formats.md`` describes the files."""

import pyarrow as pa

# What R, pandas, spreadsheets and databases write for a missing value.
MISSING_WORDS = ("NA", "<NA>", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N")

SENDS, RECEIVES = 1, 2  # bits of a node's mode
SENDER, RECEIVER, ITSELF = range(3)  # a participant's side of a hyperevent; the last is the document that cites

# In the order (time, id bytewise); a node's position in that order is its number.
# Attributes follow, named ATTRIBUTE + name: float64 if every value is a number, and text otherwise. Where distinct
# values are one float, as 1.1 and 1.10 or two 64-bit codes are, SPELT + name holds their text as well.
ATTRIBUTE, SPELT = "attribute:", "spelt:"
HOLDS_FROM = "holds from"  # a column of the pairs, if their rows have times; no attribute has a space
IN_SEQUENCE = " / "  # in the id of a node, between its sequence and its own id
OWN_TIME = "own time"  # a further column of shards, where controls have times of their own
CITING_TIME = "citing_time"  # a further column, where a node's citations are not dated by its entry
NODES = pa.schema(
    {
        "id": pa.string(),
        "key": pa.int64(),  # a function of the id alone
        "time": pa.float64(),  # entry; -inf if present throughout
        "exit": pa.float64(),  # +inf if none
        "mode": pa.int8(),
        "classes": pa.list_(pa.string()),  # sorted and distinct; null if none
        "text_key": pa.int64(),  # hash of the text; null if none
    }
)

# In the order (time, sender, receiver, weight, cluster, category). The last three exist where the data has them.
EVENTS = pa.schema(
    {
        "time": pa.float64(),
        "sender": pa.int32(),
        "receiver": pa.int32(),
        "weight": pa.float64(),
        "cluster": pa.int64(),
        "category": pa.string(),
    }
)

# Hyperevents are in the order (time, key, weight, cluster, category), with these further columns. `sender` and
# `receiver` are then the first of each list or, in undirected events, the first two members; -1 where there is none.
HYPEREVENTS = pa.schema(
    {
        "key": pa.int64(),  # a function of the participants' ids
        "senders": pa.list_(pa.int32()),  # ascending; the members of an undirected event
        "receivers": pa.list_(pa.int32()),
        "itself": pa.list_(pa.int32()),  # the receiver by which later events cite it, if there is one
    }
)

# Distinct references that each sender lists among the rows of one partition, set-aside ones included.
# `time` exists where citations have times of their own; otherwise all are listed at the sender's entry.
REFERENCES = pa.schema({"sender": pa.int32(), "count": pa.int32(), "time": pa.float64()})

# One row for each modelled event. For member j (0 is the case) there follow `receiver#j`, `column#j` for each
# column, and, where they are not all the same or all zero, `sender#j` and `offset#j`.
SHARD = pa.schema(
    {
        "event": pa.int64(),  # stable: a hash of the two ids, the time and the occurrence number
        "time": pa.float64(),
        "cluster": pa.int64(),
        "risk_set_size": pa.int64(),  # the case included; 0 if unknown
        "n_members": pa.int16(),  # the case and its controls; later members are padding
    }
)
