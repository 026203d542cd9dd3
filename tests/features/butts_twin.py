"""The terms of Butts' model and its relatives, from their definitions. ``TERMS[name](stream, s, r, t)`` is a value."""

import numpy as np

SHIFTS = {
    "AB-AB": lambda a, b, s, r: (s, r) == (a, b),
    "AB-BA": lambda a, b, s, r: (s, r) == (b, a),
    "AB-AY": lambda a, b, s, r: s == a and r not in (a, b),
    "AB-BY": lambda a, b, s, r: s == b and r not in (a, b),
    "AB-XA": lambda a, b, s, r: s not in (a, b) and r == a,
    "AB-XB": lambda a, b, s, r: s not in (a, b) and r == b,
    "AB-XY": lambda a, b, s, r: s not in (a, b) and r not in (a, b),
}


def shift(kind):
    def value(stream, s, r, t):
        last = max((u for u, *_ in stream.events if u < t), default=None)
        return float(any(SHIFTS[kind](a, b, s, r) for u, a, b, _ in stream.events if u == last))

    return value


def rank(reverse):
    def value(stream, s, r, t):
        latest = {}
        for u, *ends, _ in sorted(stream.events):
            own, other = ends[::-1] if reverse else ends
            if u < t and own == s:
                latest[other] = u
        return 1 / (1 + sum(u > latest[r] for u in latest.values())) if r in latest else 0.0

    return value


def share(stream, t, count, total):
    entered = [i for i in range(stream.n) if stream.entry[i] <= t]
    partners = sum(i % 2 for i in entered) if stream.two_mode else len(entered) - 1
    return count / total if total else 1 / partners


def on_counts(options, function):
    return lambda stream, s, r, t: function(stream.counts(options, t), s, r)


def share_of(options, function):
    return lambda stream, s, r, t: share(stream, t, *function(stream.counts(options, t), s, r))


def between(stream, t, youngest, oldest):
    y = np.zeros((stream.n, stream.n))
    for u, s, r, _ in stream.events:
        y[s, r] += youngest < t - u <= oldest
    return y


def since_triad(legs):
    def value(stream, s, r, t):
        first = {}
        for u, a, b, _ in sorted(stream.events):
            if u < t:
                first.setdefault((a, b), u)
        paths = [legs(s, r, h) for h in range(stream.n)]
        return t - max((max(first[a], first[b]) for a, b in paths if a in first and b in first), default=np.nan)

    return value


def both(function, statistic):
    return lambda stream, s, r, t: function(stream.value(statistic, s, s, t), stream.value(statistic, r, r, t))


def latest(rows, t, otherwise):
    return max(((u, x) for u, x in rows if u <= t and x is not None), default=(0, otherwise))[1]


TERMS = {
    **{f"shift({kind})": shift(kind) for kind in SHIFTS},
    "rank_sent": rank(False),
    "rank_received": rank(True),
    "sender_degree": on_counts("", lambda y, s, r: y[s].sum() + y[:, s].sum()),
    "receiver_degree(window=3)": on_counts("(window=3)", lambda y, s, r: y[r].sum() + y[:, r].sum()),
    "sender_outdegree(partners=true)": on_counts("", lambda y, s, r: (y[s] > 0).sum()),
    "receiver_degree(partners=true, window=3)": on_counts(
        "(window=3)", lambda y, s, r: (y[r] > 0).sum() + (y[:, r] > 0).sum()
    ),
    "transitivity(partners=true, window=3)": on_counts("(window=3)", lambda y, s, r: (y[s] * y[:, r] > 0).sum()),
    "sender_indegree(share=true)": share_of("", lambda y, s, r: (y[:, s].sum(), y.sum())),
    "receiver_degree(share=true, half_life=2)": share_of(
        "(half_life=2)", lambda y, s, r: (y[r].sum() + y[:, r].sum(), 2 * y.sum())
    ),
    "inertia(share=true, window=3)": share_of("(window=3)", lambda y, s, r: (y[s, r], y[s].sum())),
    "reciprocity(share=true, empty=0)": on_counts("", lambda y, s, r: y[r, s] / max(y[:, s].sum(), 1)),
    "inertia(lag=2, window=3)": lambda stream, s, r, t: between(stream, t, 2, 5)[s, r],
    "receiver_indegree(lag=1.5)": lambda stream, s, r, t: between(stream, t, 1.5, np.inf)[:, r].sum(),
    "recency(time_since_pair)": lambda stream, *at: np.nan_to_num(1 / (1 + stream.value("time_since_pair", *at))),
    "time_since(transitivity)": since_triad(lambda s, r, h: ((s, h), (h, r))),
    "time_since(shared_senders)": since_triad(lambda s, r, h: ((h, s), (h, r))),
    "sum(size)": both(np.add, "sender.size"),
    "max(size)": both(np.maximum, "sender.size"),
    "diff(sender_outdegree(window=3))": both(np.subtract, "sender_outdegree(window=3)"),
    "sum(receiver_age)": both(np.add, "receiver_age"),
    "min(sender_degree)": both(np.minimum, "sender_degree"),
    "global.load": lambda stream, s, r, t: latest(stream.loads, t, np.nan),
    "pair.trust": lambda stream, s, r, t: latest([(u, x) for u, *pair, x in stream.trust if pair == [s, r]], t, 0.0),
}
