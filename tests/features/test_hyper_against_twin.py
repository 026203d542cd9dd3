"""The statistics of hyperevents, and the chances of their controls, against the slow and obvious way."""

from collections import Counter
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from hyper_twin import TERMS, Past, as_table, keys_of, stream
from numpy.testing import assert_allclose
from scipy.stats import chisquare
from studies import exported

from remscale import Study
from remscale.features.history import bundles
from remscale.features.history.history import History
from remscale.features.hyperedges import Hyperedges, NodeSets
from remscale.features.opening import risk_set_of
from remscale.features.sampling.set_mixture import SetMixture, components_of

WAYS = {
    "": {},
    "window=6, sum=true": {"window": 6, "total": True},
    "half_life=4, weighted=true": {"half_life": 4, "weighted": True},
}


def members(rows):
    """Give each exported row's time, senders and receivers."""
    senders, receivers = rows.get("senders", rows.get("members")), rows.get("receivers", [""] * len(rows))
    return [
        (time, *(frozenset(filter(None, side.split(";"))) for side in sides))
        for time, *sides in zip(rows.time, senders, receivers, strict=True)
    ]


@pytest.mark.parametrize(
    ("kind", "splits"), [("directed", True), ("two-mode", False), ("undirected", True), ("citing", False)]
)
def test_every_term_of_cases_and_controls_is_as_defined(kind, splits, monkeypatch):
    monkeypatch.setattr(bundles, "_pairs_repeat", lambda *sides: splits)
    monkeypatch.setattr(bundles, "_PAIRS_PER_PARTICIPANT", 0.3)  # so that the larger events stay whole
    events = stream(kind, 36, 8, seed=1)

    def spelt(start, options):
        return f"{start}{', ' if options and not start.endswith('(') else ''}{options})"

    terms = [spelt(start, options) for start in TERMS[kind] for options in WAYS]
    terms += ["exact", "unordered"] if kind == "directed" else ["exact"]
    rows = exported(Study.from_tables(as_table(events, kind), terms=terms, proposal="uniform", **keys_of(kind)))
    assert rows.case.sum() == sum(bool(event.receivers) or kind == "undirected" for event in events)
    for options, counting in WAYS.items():
        pasts = {time: Past(events, time, **counting) for time in set(rows.time)}
        for start, twin in TERMS[kind].items():
            expected = [twin(pasts[time], s, r) for time, s, r in members(rows)]
            assert any(expected) or options
            assert_allclose(rows[spelt(start, options)], expected, rtol=1e-12, atol=1e-12, err_msg=start + options)
    assert rows.exact.tolist() == [Past(events, t).count(lambda e: e[2:4] == (s, r)) for t, s, r in members(rows)]  # noqa: B023
    if kind == "directed":
        alike = [sum(e.time < t and e.senders | e.receivers == s | r for e in events) for t, s, r in members(rows)]
        assert rows.unordered.tolist() == alike


def test_attribute_summaries_leave_out_nodes_without_a_value():
    events, x = stream("directed", 60, 8, seed=2), {"n0": 1.0, "n1": 4.0, "n2": 4.0, "n3": -2.0, "n4": 0.5}
    nodes = pd.DataFrame({"id": [f"n{k}" for k in range(8)]}).assign(x=lambda own: own.id.map(x), team=list("aaaabbbb"))

    def mean(values, none=np.nan):
        return np.mean(values) if (values := list(values)) else none

    twins = {
        "mean(x)": lambda s, r: mean(r),
        'mean(x, of="senders", sum=true)': lambda s, r: sum(s) if s else np.nan,
        "receiver.x": lambda s, r: mean(r),
        "sd(x)": lambda s, r: np.std(r) if r else np.nan,
        "absdiff_within(x)": lambda s, r: mean((abs(a - b) for a, b in combinations(r, 2)), 0 if r else np.nan),
        'differ_within(x, of="senders")': lambda s, r: mean(
            (a != b for a, b in combinations(s, 2)), 0 if s else np.nan
        ),
        "absdiff_across(x)": lambda s, r: mean(abs(a - b) for a in s for b in r),
        "differ_across(x)": lambda s, r: mean(a != b for a in s for b in r),
    }
    terms, table = [*twins, "receiver.team"], as_table(events, "directed")
    rows = exported(Study.from_tables(table, nodes=nodes, terms=terms, network="hyper", proposal="uniform"))
    known = [[[x[node] for node in side if node in x] for side in sides] for _, *sides in members(rows)]
    for term, twin in twins.items():
        assert_allclose(rows[term], [twin(s, r) for s, r in known], atol=1e-12, err_msg=term)
    teams = [{"ab"[int(node[1]) // 4] for node in r} for _, _, r in members(rows)]
    assert rows["receiver.team"].fillna("mixed").tolist() == [min(own) if len(own) == 1 else "mixed" for own in teams]


def test_an_event_with_a_thousand_members_has_its_closed_form_values():
    sets = [range(1000), range(500, 1500), range(1000)]
    events = pd.DataFrame({"members": [list(own) for own in sets], "time": [1, 2, 3]})
    terms = ["subset(2)", "subset(5)", "closure", "exact", "inertia"]
    study = Study.from_tables(events, terms=terms, network="hyper", directed=False, proposal="uniform")
    last = exported(study).query("case == 1").iloc[-1]
    both, pairs = comb(500, 2), comb(1000, 2)
    # Two of the shared 500 have 498 others with two events, and 1,000 with one. Any other two have 998 with one.
    closure = (both * (498 * 2 + 1000) + (pairs - both) * 998) / pairs
    expected = [1 + both / pairs, 1 + comb(500, 5) / comb(1000, 5), closure, 1, 1 + both / pairs]
    assert_allclose(last[terms].to_numpy(float), expected, rtol=1e-12)


@pytest.mark.parametrize("kind", ["directed", "citing"])
def test_uniform_controls_are_all_the_other_sets_at_risk_once_each(kind):
    events, keys = stream(kind, 10, 5, seed=3), keys_of(kind) | {"proposal": "uniform", "controls": 1000}
    rows = exported(Study.from_tables(as_table(events, kind), terms=["exact"], **keys))
    for _, own in rows.groupby("event"):
        (time, senders, receivers), *_ = found = members(own)
        nodes = {node for e in events if kind == "directed" or e.time <= time for node in e.senders | e.receivers}
        papers = [event.id for event in events if event.time < time]
        expected = [
            (time, frozenset(s), frozenset(r))
            for s in combinations(sorted(node for node in nodes if node[0] == "n"), len(senders))
            for r in combinations(papers if kind == "citing" else nodes - set(s), len(receivers))
        ]
        assert Counter(found) == Counter(expected)
        assert_allclose(own.offset, 0, atol=1e-12)


@pytest.mark.parametrize("kind", ["directed", "citing"])
def test_each_component_draws_sets_with_the_chances_that_it_states(kind):
    table = as_table(stream(kind, 14, 6, seed=4), kind)
    nodes = pd.DataFrame({"id": [f"n{k}" for k in range(6)], "exit": [None] * 5 + [6.5], "mode": "sender"})
    study = Study.from_tables(table, nodes=nodes.drop(columns=[] if kind == "citing" else "mode"), **keys_of(kind))
    history = History.of(study.run("ingest").store)
    space, n_draws = risk_set_of(history, study.settings.sample).space, 40_000
    case = Hyperedges(
        NodeSets.of_columns(*np.int32([[0], [1]])), NodeSets.of_columns(*np.int32([[2], [3]])), np.full(1, 7.0)
    )
    cases = case.take(np.zeros(n_draws, int))
    for side in space.sides:
        other = "receivers" if side == "senders" else "senders"
        for name in components_of(side, history.facts):
            mixture = SetMixture(space, history.facts, {f"{side}: {name}": 1.0, f"{other}: uniform": 1.0})
            drawn, at_risk = mixture.draw(0, np.arange(n_draws), np.zeros(n_draws, np.int64), cases)
            drawn = drawn.take(np.flatnonzero(at_risk))
            _, first, counts = np.unique(bundles.hash_sets(*drawn[:2]), return_index=True, return_counts=True)
            expected = n_draws * np.exp(mixture.chances(drawn.take(first))[1])
            common = expected > 10
            observed, expected = (np.append(own[common], n_draws - own[common].sum()) for own in (counts, expected))
            cells = expected > 1e-6
            assert common.any() and not observed[~cells].any(), name
            assert chisquare(observed[cells], expected[cells]).pvalue > 1e-4, (side, name)
