"""Ingest against a row-by-row twin, on streams full of ties, repeats and strangers."""

import math
import random
from collections import Counter

import pandas as pd
import pytest
from studies import stored

from remscale import InputError, Study

IDS = ["7", "007", "10", "9", "a", "B", "é", "x y", "1e3", "1000", "-1", "0"]


def twin(rows, entry, exit, kind):
    kept, aside, seen = [], Counter(), set()
    timed = [(s, r, entry.get(s) if t is None else t) for s, r, t in rows]

    def fault(s, r, t):
        checks = {
            "unknown_sender": lambda: s not in entry,
            "self_citation" if kind == "citation" else "self_loop": lambda: s == r,
            "unknown_receiver": lambda: r not in entry,
            "receiver_not_older": lambda: kind == "citation" and entry[r] >= t,
            "sender_not_present": lambda: not entry[s] <= t <= exit[s],
            "receiver_not_present": lambda: not entry[r] <= t <= exit[r],
        }
        return next((name for name, holds in checks.items() if holds()), None)

    for s, r, t in sorted(timed, key=lambda row: (fault(*row) is not None, row[2] or 0)):
        reason = fault(s, r, t)
        if (s, r) in seen and (kind == "citation" or (kind == "first-contact" and not reason)):
            reason = "duplicate" if kind == "citation" else "repeated_contact"
        seen.add((s, r))
        if reason:
            aside[reason] += 1
        else:
            kept.append((s, r, t))
    order = {name: (entry[name], name.encode()) for name in entry}
    references = Counter(s for s, _ in seen)
    return sorted(kept, key=lambda row: (row[2], order[row[0]], order[row[1]])), dict(aside), references


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "timed"),
    [("citation", False), ("citation", True), ("repeated", True), ("first-contact", True)],
)
def test_every_row_is_kept_or_set_aside_as_the_twin_says(seed, kind, timed):
    rng = random.Random(seed)
    entry = {name: rng.randrange(5) for name in IDS[:-2]}
    exit = {name: rng.choice([math.inf, math.inf, 6]) for name in entry}
    rows = [(rng.choice(IDS), rng.choice(IDS), rng.randrange(9) if timed else None) for _ in range(150)]
    events = pd.DataFrame(rows, columns=["sender", "receiver", "time"]).dropna(axis=1)
    nodes = pd.DataFrame(
        {
            "id": list(entry),
            "time": entry.values(),
            "exit": [None if t == math.inf else t for t in exit.values()],
        }
    )
    found = stored(events, nodes=nodes, network=kind, partition_events=rng.choice([5, 1000]))
    kept, aside, references = twin(rows, entry, exit, kind)
    assert found["events"] == kept
    assert found["set_aside"] == aside
    assert list(found["nodes"]) == sorted(entry, key=lambda name: (entry[name], name.encode()))
    if kind == "citation":
        assert {name: node["references"] for name, node in found["nodes"].items()} == {
            name: references[name] for name in entry
        }


def test_recipients_of_one_message_share_a_cluster_and_filtered_rows_are_kept(tmp_path):
    log = pd.DataFrame(
        {
            "sender": ["a", "a", "b"],
            "receiver": ["b; c;", "c", "a"],
            "time": [1, 2, 3],
            "type": ["mail", "mail", "fax"],
        }
    )
    keys = {"network": "repeated", "recipient_separator": ";", "where": {"type": "mail"}}
    first, second, third = stored(log, **keys)["events"]
    assert [row[:3] for row in (first, second, third)] == [("a", "b", 1), ("a", "c", 1), ("a", "c", 2)]
    assert first[3] == second[3] != third[3]
    Study.from_tables(log, **keys).export_set_aside(tmp_path / "aside.csv")
    assert pd.read_csv(tmp_path / "aside.csv").values.tolist() == [["b", "a", 3, "filtered"]]


def test_two_mode_ids_name_different_nodes_on_each_side():
    edits = pd.DataFrame({"sender": [1, 2], "receiver": [1, 1], "time": [1, 2]})
    study = Study.from_tables(edits, network="repeated", two_mode=True)
    store = study.run("ingest").store
    assert (store.n_nodes, store.n_events, store.manifest.set_aside) == (3, 2, {})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"id": ["x", "y"], "time": [1, 2]}, "unknown_sender.*spell their ids alike"),
        ({"id": ["a", "b"], "time": [1, 2]}, "receiver_not_older.*swapped"),
        ({"id": ["a", "b", "b"], "time": [2, 1, 0]}, "'b' has rows with different times"),
        ({"id": ["a", "b", "b"], "time": [2, 1, 1], "size": [1, 2, 3]}, "'b' has several values of \"size\""),
        ({"id": ["a", "b"]}, "gives a time"),
    ],
)
def test_a_misconfigured_study_stops_and_says_why(nodes, message):
    study = Study.from_tables(pd.DataFrame({"sender": ["a"], "receiver": ["b"]}), nodes=pd.DataFrame(nodes))
    with pytest.raises(InputError, match=message):
        study.run("ingest")
