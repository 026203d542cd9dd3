"""Risk sets whose members are not plain ordered pairs, and their statistics, from the definitions."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from butts_twin import SHIFTS

ALL, TYPES = "all", ("call", "mail", "visit")
WITH_EVERYONE = {
    "AB-A0": lambda a, b, s: s == a,
    "AB-B0": lambda a, b, s: s == b,
    "AB-X0": lambda a, b, s: s not in (a, b),
    "A0-A0": lambda a, s, r: s == a,
    "A0-X0": lambda a, s, r: s != a,
    "A0-AY": lambda a, s, r: s == a,
    "A0-XA": lambda a, s, r: r == a,
    "A0-XY": lambda a, s, r: a not in (s, r),
}


@dataclass(eq=False)
class World:
    """Events and members are (time, sequence, sender, receiver, type). A sender alone has the receiver None."""

    keys: dict
    n: int = 7
    n_events: int = 90
    n_times: int = 24

    def __post_init__(self):
        rng, keys = np.random.default_rng(5), self.keys
        self.directed, self.first_contact = keys.get("directed", True), keys.get("network") == "first-contact"
        self.sequences = ["x", "y"] if "sequence" in keys else [None]
        self.names = [f"n{i}" for i in range(self.n)]
        self.roster = {
            (q, name): (0 if i < 4 else rng.integers(9) + 0.5, 15.5 if i == 2 else np.inf, float(rng.integers(5)))
            for q in self.sequences
            for i, name in enumerate(self.names)
        }
        self.events, seen = [], set()
        for t in np.sort(rng.integers(self.n_times, size=self.n_events)) + 0.5:
            q = rng.choice(self.sequences)
            s, r = rng.choice(self.present(q, t), 2, replace=False).tolist()
            pair = q, *((s, r) if self.directed else sorted((s, r)))
            if not (self.first_contact and pair in seen):
                seen.add(pair)
                r = ALL if "everyone" in keys and rng.random() < 0.3 else r
                self.events.append((float(t), q, s, r, TYPES[rng.integers(3)]))

    def tables(self):
        events = pd.DataFrame(self.events, columns=["time", "part", "sender", "receiver", "category"])
        nodes = pd.DataFrame(
            [(*key, *row) for key, row in self.roster.items()], columns=["part", "id", "time", "exit", "x"]
        )
        dropped = [] if "sequence" in self.keys else ["part"]
        events = events.assign(receiver=events.receiver.where(events.receiver != ALL)).drop(columns=dropped)
        nodes = nodes.assign(exit=nodes.exit.where(np.isfinite(nodes.exit))).drop(columns=dropped)
        return {"events": events, "nodes": nodes, "network": "repeated"} | self.keys

    def present(self, q, t):
        return [name for name in self.names if self.roster[q, name][0] <= t <= self.roster[q, name][1]]

    def as_member(self, event):
        t, q, s, r, k = event
        s, r = (s, None) if self.keys.get("sender_rate") else (s, r) if self.directed else sorted((s, r))
        return t, q, s, r, k if self.keys.get("typed") else None

    @cache  # noqa: B019
    def risk_set(self, t, q, sender=None):
        nodes = self.present(q, t)
        receivers = [None] if self.keys.get("sender_rate") else nodes + [ALL] * ("everyone" in self.keys)
        pairs = product([sender] if self.keys.get("receiver_choice") else nodes, receivers)
        pairs = [(s, r) for s, r in pairs if s != r and (self.directed or s < r)]
        pairs = [(s, r) for s, r in pairs if not (self.first_contact and r and self.count(t, q, s, r))]
        return [(t, q, s, r, k) for s, r in pairs for k in (TYPES if self.keys.get("typed") else [None])]

    def set_of(self, member):
        return self.risk_set(*member[:2], member[2] if self.keys.get("receiver_choice") else None)

    @cache  # noqa: B019
    def count(self, t, q, s=None, r=None, k=None, window=np.inf):
        def fits(a, b):
            return s in (None, a) and r in (None, b)

        past = [e for e in self.events if 0 < t - e[0] <= window and e[1] == q and k in (None, e[4])]
        return float(sum(fits(a, b) or (not self.directed and fits(b, a)) for _, _, a, b, _ in past))

    def shift(self, kind, t, q, s, r, k=None):
        last = max((e[0] for e in self.events if e[0] < t and e[1] == q), default=None)

        def holds(a, b):
            if not self.directed:
                return len({a, b} & {s, r}) == {"AB-AB": 2, "AB-AY": 1, "AB-XY": 0}[kind]
            if (b == ALL, r == ALL) != (kind[1] == "0", kind[4] == "0"):
                return False
            return (
                SHIFTS[kind](a, b, s, r)
                if kind in SHIFTS
                else WITH_EVERYONE[kind](a, *((s, r) if b == ALL else (b, s)))
            )

        return float(any(holds(*e[2:4]) for e in self.events if e[:2] == (last, q) and k in (None, e[4])))

    @cache  # noqa: B019
    def value(self, name, member):
        t, q, s, r, k = member
        count, x = self.count, lambda node: self.roster[q, node][2]
        if name.startswith("std("):
            values = [self.value(name[4:-1], other) for other in self.set_of(member)]
            spread = np.std(values, ddof=1) if len(values) > 1 else 0
            return (self.value(name[4:-1], member) - np.mean(values)) / spread if spread > 1e-9 else 0.0
        if name.startswith("log1p("):
            return np.log1p(self.value(name[6:-1], member))
        if name.startswith("shift("):
            return self.shift(name[6:11], t, q, s, r, k if "same_type" in name else None)
        if name.startswith("type["):
            return float(k == name[5:-1])
        return {
            "inertia": lambda: count(t, q, s, r),
            "inertia(window=3)": lambda: count(t, q, s, r, window=3),
            "inertia(window=2.75)": lambda: count(t, q, s, r, window=2.75),
            "inertia(same_type=true)": lambda: count(t, q, s, r, k),
            "reciprocity": lambda: count(t, q, r, s),
            "sender_outdegree": lambda: count(t, q, s),
            "sender_indegree(window=3)": lambda: count(t, q, None, s, window=3),
            "sender_outdegree(same_type=true)": lambda: count(t, q, s, None, k),
            "receiver_indegree": lambda: count(t, q, None, r),
            "sender_outdegree(share=true)": lambda: (
                count(t, q, s) / count(t, q)
                if count(t, q)
                else 1 / (sum(self.roster[q, i][0] <= t for i in self.names) - 1)
            ),
            "sum(degree)": lambda: count(t, q, s) + count(t, q, r),
            "max(degree(partners=true))": lambda: max(sum(count(t, q, i, h) > 0 for h in self.names) for i in (s, r)),
            "shared_partners": lambda: sum(min(count(t, q, s, h), count(t, q, r, h)) for h in self.names),
            "transitivity": lambda: sum(min(count(t, q, s, h), count(t, q, h, r)) for h in self.names),
            "sender.x": lambda: x(s),
            "absdiff(x)": lambda: abs(x(s) - x(r)),
            "type": lambda: k,
        }[name]()

    def design(self, names, members):
        return np.array([[self.value(name, member) for name in names] for member in members]).reshape(-1, len(names))

    def groups(self, names):
        """Give each event as ``exact_twin.expand`` gives a group."""
        cases = list(map(self.as_member, self.events))
        return [(case[0], self.design(names, self.set_of(case)), [self.set_of(case).index(case)]) for case in cases]
