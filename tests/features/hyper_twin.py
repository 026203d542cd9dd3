"""The statistics of hyperevents, straight from their definitions: every subset is listed."""

from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np
import pandas as pd


class Event(NamedTuple):
    id: str
    time: float
    senders: frozenset
    receivers: frozenset
    weight: float


def stream(kind, n_events, n_nodes, seed):
    """Draw events with ties. ``kind`` is directed, undirected, two-mode or citing."""
    rng, events = np.random.default_rng(seed), []
    for number, time in enumerate(np.sort(rng.integers(n_events // 2, size=n_events)).tolist()):
        nodes = [f"n{k}" for k in rng.permutation(n_nodes)]
        n_senders, n_receivers = rng.integers(1, 5 if kind == "undirected" else 4), rng.integers(5)
        others = {
            "directed": nodes[n_senders:],
            "undirected": [],
            "two-mode": [f"r{k}" for k in rng.permutation(n_nodes)],
            "citing": rng.permutation([event.id for event in events if event.time < time][-8:]).tolist(),
        }[kind]
        sides = frozenset(nodes[:n_senders]), frozenset(others[:n_receivers])
        if events and kind != "citing" and rng.random() < 0.3:
            sides = events[rng.integers(number)][2:4]
        events.append(Event(f"p{number}", time, *sides, float(rng.integers(1, 4))))
    return events


def as_table(events, kind):
    table = pd.DataFrame(events).rename(columns={"id": "event"})
    for side in ("senders", "receivers"):
        table[side] = table[side].map(lambda nodes: ";".join(sorted(nodes)))
    return table.rename(columns={"senders": "members"}).drop(columns="receivers") if kind == "undirected" else table


def keys_of(kind):
    more = {"undirected": {"directed": False}, "two-mode": {"two_mode": True}, "citing": {"citing": True}}
    return {"network": "hyper"} | more.get(kind, {})


class Past:
    """The events before one time."""

    def __init__(self, events, time, *, window=np.inf, half_life=np.inf, weighted=False, total=False):
        self.authors, self.total = {event.id: event.senders for event in events}, total
        self.events = [
            (event, (event.weight if weighted else 1) * 0.5 ** ((time - event.time) / half_life))
            for event in events
            if time - window <= event.time < time
        ]
        self.nodes = {node for event in events for node in event.senders | event.receivers | {event.id}}
        self._ties = {}

    def count(self, holds):
        return sum(weight for event, weight in self.events if holds(event))

    def mean(self, values):
        values = list(values)
        return sum(values) / (1 if self.total else max(len(values), 1))

    def overlap(self, one, p, other, q):
        subsets = product(combinations(one, p), combinations(other, q))
        return self.mean(
            self.count(lambda e, a=a, b=b: e.senders >= set(a) and e.receivers >= set(b)) for a, b in subsets
        )

    def tie(self, name, a, b):
        """Y: a sent to b. K: they sent together. W: a wrote b. C: a cites b. D: a cited what b wrote."""
        if (name, a, b) not in self._ties:
            holds = {
                "Y": lambda e: a in e.senders and b in e.receivers,
                "K": lambda e: a != b and {a, b} <= e.senders,
                "W": lambda e: a in e.senders and b == e.id,
                "C": lambda e: a == e.id and b in e.receivers,
                "D": lambda e: a in e.senders and any(b in self.authors[paper] for paper in e.receivers),
            }
            self._ties[name, a, b] = self.tie(name[0], b, a) if name.endswith("'") else self.count(holds[name])
        return self._ties[name, a, b]

    def ties(self, name, pairs):
        return self.mean(self.tie(name, a, b) for a, b in pairs)

    def paths(self, first, second, pairs):
        return self.mean(sum(min(self.tie(first, a, h), self.tie(second, h, b)) for h in self.nodes) for a, b in pairs)

    def geometric(self, members):
        shared = ((len(members & event.senders), weight) for event, weight in self.events)
        return sum(w * np.e * k * (1 - (1 - 1 / np.e) ** k) for k, w in shared) / (1 if self.total else len(members))


def _orders(name, value, *orders):
    return {f"{name}({p}, {q}": lambda past, s, r, p=p, q=q: value(past, s, r, p, q) for p, q in orders}


# By the text of a term up to its options.
ANY_MODE = {
    **_orders("subset", lambda past, s, r, p, q: past.overlap(s, p, r, q), (1, 0), (0, 2), (1, 1), (2, 1), (1, 3)),
    "inertia(": lambda past, s, r: past.ties("Y", product(s, r)),
    "team_closure(": lambda past, s, r: past.paths("K", "K", permutations(s, 2)),
    "team_shared_references(": lambda past, s, r: past.paths("Y", "Y'", permutations(s, 2)),
    "coauthor_cited(": lambda past, s, r: past.paths("K", "Y", product(s, r)),
}
TERMS = {
    "two-mode": ANY_MODE,
    "directed": ANY_MODE
    | _orders("reversed", lambda past, s, r, p, q: past.overlap(r, q, s, p), (1, 1), (0, 1), (2, 1))
    | _orders("among_receivers", lambda past, s, r, p, q: past.overlap(r, p, r, q), (1, 1), (1, 2))
    | {
        "transitivity(": lambda past, s, r: past.paths("Y", "Y", product(s, r)),
        "shared_senders(": lambda past, s, r: past.paths("Y'", "Y", product(s, r)),
    },
    "undirected": {
        **{f"subset({p}": lambda past, s, r, p=p: past.overlap(s, p, r, 0) for p in (1, 2, 3)},
        "closure(": lambda past, s, r: past.paths("K", "K", permutations(s, 2)),
        "inertia(": lambda past, s, r: past.ties("K", combinations(s, 2)),
        "geometric(": lambda past, s, r: past.geometric(s),
    },
    "citing": {
        "team(2": lambda past, s, r: past.overlap(s, 2, r, 0),
        "cocitation(2": lambda past, s, r: past.overlap(s, 0, r, 2),
        "cited_before(": lambda past, s, r: past.ties("Y", product(s, r)),
        "self_citation(": lambda past, s, r: past.ties("W", product(s, r)),
        "paper_and_its_references(": lambda past, s, r: past.ties("C", product(r, r)),
        "team_cited_each_other(": lambda past, s, r: past.ties("D", product(s, s)),
        "coauthor_wrote(": lambda past, s, r: past.paths("K", "W", product(s, r)),
        "cited_author_before(": lambda past, s, r: past.paths("D", "W", product(s, r)),
        "cited_by_author(": lambda past, s, r: past.paths("D'", "W", product(s, r)),
    },
}
