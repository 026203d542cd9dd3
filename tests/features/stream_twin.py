"""Small streams full of ties, and every statistic and risk set worked out from its definition.

Nothing here shares code with the product: the twin keeps dense matrices and starts again at every time.
"""

import math
from dataclasses import dataclass, field
from functools import cache

import butts_twin
import numpy as np
import pyarrow as pa

from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.sample import Sample
from remscale.features.shards.build import build_shards
from remscale.features.vectors.own import own_vectors
from remscale.pipeline.ingest.update import ingest
from remscale.pipeline.resources import Resources

ONE = Resources(workers=1)
COUNTING = {
    "sender_outdegree": lambda y, s, r: y[s].sum(),
    "sender_indegree": lambda y, s, r: y[:, s].sum(),
    "receiver_outdegree": lambda y, s, r: y[r].sum(),
    "receiver_indegree": lambda y, s, r: y[:, r].sum(),
    "inertia": lambda y, s, r: y[s, r],
    "reciprocity": lambda y, s, r: y[r, s],
    "transitivity": lambda y, s, r: np.minimum(y[s], y[:, r]).sum(),
    "cycle": lambda y, s, r: np.minimum(y[r], y[:, s]).sum(),
    "shared_receivers": lambda y, s, r: np.minimum(y[s], y[r]).sum(),
    "shared_senders": lambda y, s, r: np.minimum(y[:, s], y[:, r]).sum(),
    "four_cycle": lambda y, s, r: np.delete(
        np.delete(np.minimum(np.minimum(y[s][None, :], y), y[:, r][:, None]), s, 0), r, 1
    ).sum(),
    "second_order_indegree": lambda y, s, r: np.einsum("ki,i->", y, y[:, r]),
    "second_order_outdegree": lambda y, s, r: np.einsum("k,ki->", y[r], y),
    "seller": lambda y, s, r: np.einsum("ki,i,k->", y, y[:, r], y[:, r]),
    "broker": lambda y, s, r: np.einsum("k,i,ki->", y[:, r], y[r], y),
    "buyer": lambda y, s, r: np.einsum("k,ki,i->", y[r], y, y[r]),
}
OPTIONS = {
    "": lambda age, weight: 1.0,
    "(window=3)": lambda age, weight: float(age <= 3),
    "(half_life=2)": lambda age, weight: 2 ** (-age / 2),
    "(weighted=true)": lambda age, weight: weight,
    "(window=4, weighted=true)": lambda age, weight: weight * (age <= 4),
    "(half_life=5, weighted=true)": lambda age, weight: weight * 2 ** (-age / 5),
}
OTHERS = [
    "receiver_year",
    "receiver_age",
    "time_since_received",
    "time_since_sent",
    "time_since_pair",
    "time_since_reverse",
    "class_jaccard",
    "sender.size",
    "receiver.size",
    "sender.team",
    "receiver.team",
    "same(team)",
    "absdiff(size)",
    "overlap(tags)",
    "pair.distance",
    "log1p(inertia)",
    "any(transitivity)",
    "log1p(time_since_sent)",
]


@dataclass(eq=False)
class Stream:
    """Node i has the id ``n{i}``. Events are (time, sender, receiver, weight), and none is set aside."""

    kind: str
    entry: np.ndarray
    exit: np.ndarray
    events: list
    attributes: dict
    vectors: np.ndarray
    pairs: dict
    changes: list  # (time, node, size)
    two_mode: bool = False
    inferred: bool = False
    sample: Sample = field(default_factory=Sample)
    same_time: bool = False
    loads: list = field(default_factory=list)  # (time, value) of a global
    trust: list = field(default_factory=list)  # (time, sender, receiver, value) of a pair

    @property
    def n(self):
        return len(self.entry)

    def store(self, root, partition_events=25, order=None, until=np.inf):
        events = [event for event in self.events if event[0] <= until]
        events = events if order is None else [events[i] for i in order]
        time, sender, receiver, weight = zip(*events, strict=True)
        ids = [f"n{i}" for i in range(self.n)]
        nodes = {"id": ids, **self.attributes}
        if not self.inferred:
            nodes |= {"time": self.entry, "exit": [None if math.isinf(x) else x for x in self.exit]}
        if self.two_mode:
            nodes["mode"] = ["sender" if i % 2 == 0 else "receiver" for i in range(self.n)]
        pairs = [{"sender": ids[s], "receiver": ids[r], "distance": x} for (s, r), x in self.pairs.items()]
        if self.trust:
            pairs = [row | {"time": None, "trust": 0.0} for row in pairs]
            pairs += [{"sender": ids[s], "receiver": ids[r], "time": t, "trust": x} for t, s, r, x in self.trust]
        source = {
            "sender": [ids[s] for s in sender],
            "receiver": [ids[r] for r in receiver],
            "time": time,
            "weight": weight,
        }
        data = Data(
            source=pa.table(source),
            nodes=pa.table(nodes).filter(pa.array(self.entry <= until)),
            network=self.kind,
            two_mode=self.two_mode,
            infer_entry=self.inferred,
            cite_same_time=self.same_time,
            pairs=pa.Table.from_pylist(pairs) if pairs else None,
            globals=pa.table(list(zip(*self.loads, strict=True)), ["time", "load"]) if self.loads else None,
            changes=pa.Table.from_pylist([{"time": t, "id": ids[i], "size": x} for t, i, x in self.changes])
            if self.changes
            else None,
        )
        return ingest(data, root / "store", ONE, partition_events=partition_events)

    def store_vectors(self, store, root):
        known = np.flatnonzero(~np.isnan(self.vectors[:, 0]))
        table = {"id": [f"n{i}" for i in known], **{f"v{j}": self.vectors[known, j] for j in range(3)}}
        return own_vectors(pa.table(table), store, root / "vectors", ONE)

    def shards(self, root, statistics, resources=ONE, vectors=False, **options):
        store = self.store(root, **options)
        vectors = self.store_vectors(store, root) if vectors else None
        return store, build_shards(store, vectors, self.sample, tuple(statistics), root / "shards", resources)

    def present(self, node, t):
        strict = (self.kind == "citation" and not self.same_time) or self.inferred
        entered = self.entry[node] < t if strict else self.entry[node] <= t
        return entered and t <= self.exit[node]

    def classes(self, node):
        return set(filter(None, (self.attributes["classes"][node] or "").split(";")))

    def in_field(self, node):
        return not self.sample.classes or any(c.startswith(self.sample.classes) for c in self.classes(node))

    def may_send(self, node):
        return not self.sample.sender_classes or any(
            c.startswith(self.sample.sender_classes) for c in self.classes(node)
        )

    def risk_set(self, sender, t):
        nodes = [i for i in range(self.n) if self.present(i, t) and self.in_field(i)]
        fixed = self.kind == "citation" or self.sample.receiver_choice
        senders = [sender] if fixed else [i for i in nodes if self.may_send(i) and (not self.two_mode or i % 2 == 0)]
        receivers = [i for i in nodes if not self.two_mode or i % 2 == 1]
        fired = {(s, r) for u, s, r, _ in self.events if u < t and self.kind == "first-contact"}
        return [(s, r) for s in senders for r in receivers if s != r and (s, r) not in fired]

    def stored_order(self, event):
        return event[0], *((self.entry[node], f"n{node}") for node in event[1:3])

    def modelled(self):
        start = -np.inf if self.sample.start is None else self.sample.start
        end = np.inf if self.sample.end is None else self.sample.end
        return [
            (t, s, r)
            for t, s, r, _ in sorted(self.events, key=self.stored_order)
            if start <= t <= end
            and self.in_field(s)
            and self.may_send(s)
            and self.in_field(r)
            and self.present(r, t)
            and (self.kind == "citation" or self.present(s, t))
        ]

    @cache  # noqa: B019
    def counts(self, options, t):
        y = np.zeros((self.n, self.n))
        for u, s, r, weight in self.events:
            if u < t:
                y[s, r] += OPTIONS[options](t - u, weight)
        return y

    def value(self, statistic, s, r, t):
        if statistic in butts_twin.TERMS:
            return butts_twin.TERMS[statistic](self, s, r, t)
        name, bracket, rest = statistic.partition("(")
        if name in COUNTING:
            return COUNTING[name](self.counts(bracket + rest, t), s, r)
        if name in ("log1p", "any"):
            inner = self.value(rest[:-1], s, r, t)
            return np.log1p(inner) if name == "log1p" else float(inner > 0)

        def since(match, otherwise=np.nan):
            return t - max((u for u, a, b, _ in self.events if u < t and match(a, b)), default=otherwise)

        def size(node):
            later = [x for u, i, x in sorted(self.changes) if i == node and u <= t]
            value = later[-1] if later else self.attributes["size"][node]
            return np.nan if value is None else value

        def compare(a, b, function):
            return function(a, b) if a and b else np.nan

        def tags(node):
            return set(filter(None, (self.attributes["tags"][node] or "").split(";")))

        team, ours, theirs = self.attributes["team"], self.vectors[s], self.vectors[r]
        return {
            "receiver_year": lambda: math.floor(self.entry[r]),
            "receiver_age": lambda: t - self.entry[r],
            "receiver_references": lambda: sum(a == r and u < t for u, a, _, _ in self.events),
            "time_since_received": lambda: since(lambda a, b: b == r, self.entry[r]),
            "time_since_sent": lambda: since(lambda a, b: a == s),
            "time_since_pair": lambda: since(lambda a, b: (a, b) == (s, r)),
            "time_since_reverse": lambda: since(lambda a, b: (a, b) == (r, s)),
            "class_jaccard": lambda: compare(self.classes(s), self.classes(r), lambda a, b: len(a & b) / len(a | b)),
            "sender.size": lambda: size(s),
            "receiver.size": lambda: size(r),
            "sender.team": lambda: team[s],
            "receiver.team": lambda: team[r],
            "same(team)": lambda: compare(team[s], team[r], lambda a, b: float(a == b)),
            "absdiff(size)": lambda: abs(size(s) - size(r)),
            "overlap(tags)": lambda: compare(tags(s), tags(r), lambda a, b: float(bool(a & b))),
            "pair.distance": lambda: self.pairs.get((s, r), 0.0),
            "text_similarity": lambda: ours @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs)),
            "vector_product": lambda: ours * theirs,
        }[statistic]()


def make_stream(
    kind,
    seed=0,
    n=12,
    n_events=110,
    n_times=16,
    *,
    two_mode=False,
    inferred=False,
    side_tables=True,
    same_time=False,
    **sample,
):
    rng = np.random.default_rng(seed)
    entry = rng.integers(0, n_times if kind == "citation" else n_times // 2, n) * (np.arange(n) > 3) + 0.5
    exit_ = np.where(rng.random(n) < 0.3, entry + rng.integers(3, n_times, n), np.inf)
    if inferred:
        entry, exit_ = np.zeros(n), np.full(n, np.inf)
    events, seen = [], set()
    for _ in range(50 * n_events):
        s, r = map(int, rng.integers(0, n, 2))
        t = float(entry[s] + (rng.random() < 0.3) * 2 if kind == "citation" else rng.integers(0, n_times) + 0.5)
        fits = (
            s != r
            and max(entry[[s, r]]) <= t <= min(exit_[[s, r]])
            and (kind != "citation" or same_time or entry[r] < t)
        )
        if fits and (kind == "repeated" or (s, r) not in seen) and (not two_mode or (s % 2, r % 2) == (0, 1)):
            seen.add((s, r))
            copies = 1 + 2 * (kind == "repeated" and rng.random() < 0.1)
            events += [(t, s, r, float(rng.integers(1, 30)) / 10)] * copies
        if len(events) >= n_events:
            break
    if inferred:
        entry = np.array([min(t for t, s, r, _ in events if i in (s, r)) for i in range(n)])

    def some(choices):
        return [None if i % 7 == 5 else choices[rng.integers(len(choices))] for i in range(n)]

    attributes = {
        "size": some([0.5, 1.0, 2.25, 7.0]),
        "team": some(["red", "green", "blue"]),
        "tags": some(["a", "a;b", "c;b", "d"]),
        "classes": some(["A1", "A1;B2", "B2", "A2;B2;C3"]),
    }
    vectors = rng.normal(size=(n, 3))
    vectors[6] = np.nan
    pairs = {(int(s), int(r)): float(rng.random()) for s, r in rng.integers(0, n, (40, 2)) if s != r}
    changes = [(float(t) + 0.5, int(rng.integers(n)), float(rng.integers(9))) for t in range(2, n_times, 2)]
    if not side_tables:
        pairs, changes = {}, []
    return Stream(
        kind, entry, exit_, events, attributes, vectors, pairs, changes, two_mode, inferred, Sample(**sample), same_time
    )


def read_rows(store, shards):
    """Read all shards, with nodes as the stream numbers them and per-member arrays as (members, events)."""
    number = np.array([int(name[1:]) for name in store.nodes("id").to_pylist()])
    names = ["event", "time", "cluster", "risk_set_size", "n_members", "sender", "receiver", "offset"]
    names += [column.name for column in shards.columns]
    groups = [shards.read(group, names) for group in shards.groups]
    rows = {name: np.concatenate([group[name] for group in groups], axis=-1) for name in names}
    rows["receiver"] = number[rows["receiver"]]
    rows["sender"] = np.broadcast_to(number[rows["sender"]], rows["receiver"].shape)
    return rows


def assert_same_rows(left, right):
    assert left.keys() == right.keys()
    for name in left:
        np.testing.assert_array_equal(left[name], right[name], err_msg=name)


SETTINGS = {
    "citation": {"kind": "citation", "n": 26},
    "citation in a field": {"kind": "citation", "n": 26, "classes": ("A",), "start": 3, "end": 14},
    "citation at one time": {"kind": "citation", "n": 26, "same_time": True, "sender_classes": ("A",)},
    "some senders": {"kind": "repeated", "n": 16, "sender_classes": ("B",)},
    "repeated": {"kind": "repeated"},
    "receiver choice": {"kind": "repeated", "receiver_choice": True},
    "inferred entry": {"kind": "repeated", "inferred": True, "n": 18},
    "two-mode": {"kind": "repeated", "two_mode": True},
    "first contact": {"kind": "first-contact", "n": 14, "start": 2},
    "first choice": {"kind": "first-contact", "n": 14, "receiver_choice": True, "classes": ("A", "A1")},
}
