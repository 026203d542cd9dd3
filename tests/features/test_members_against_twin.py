"""Typed and undirected events, senders' rates, sequences, events to everyone and std, against brute force."""

from functools import cache

import exact_twin
import numpy as np
import pandas as pd
import pytest
from members_twin import WITH_EVERYONE, World
from numpy.testing import assert_allclose
from studies import call, exported

import remscale
from remscale import InputError, Study

TYPED = ["type", "inertia", "inertia(same_type=true)", "sender_outdegree(same_type=true)"]
UNDIRECTED = ["sum(degree)", "shared_partners", "shift(AB-AY)", "shift(AB-XY)"]
SENDING = ["sender_outdegree", "sender_indegree(window=3)", "sender.x"]
STANDARDISED = ["std(inertia(window=3))", "std(log1p(receiver_indegree))", "std(transitivity)", "std(absdiff(x))"]
STUDIES = {
    "typed": ({"typed": True}, [*TYPED, "shift(AB-BA, same_type=true)", "shift(AB-XY, same_type=true)"], "cached"),
    "typed, swept": ({"typed": True}, ["type", "std(inertia(same_type=true))", "std(sender_outdegree)"], "sweep"),
    "typed choice": ({"typed": True, "receiver_choice": True}, TYPED[:3], "cached"),
    "undirected": ({"directed": False}, [*UNDIRECTED, "inertia(window=3)"], "cached"),
    "undirected, swept": ({"directed": False}, ["max(degree(partners=true))", "std(inertia)", "shift(AB-AB)"], "sweep"),
    "undirected ties": ({"directed": False, "network": "first-contact"}, UNDIRECTED[:2], "cached"),
    "senders": ({"sender_rate": True}, [*SENDING, "std(sender_outdegree)"], "cached"),
    "typed senders": ({"sender_rate": True, "typed": True}, ["type", "sender_outdegree(same_type=true)"], "cached"),
    "sequences": (
        {"sequence": "part"},
        ["inertia", "shift(AB-XY)", "sender_outdegree(share=true)", "std(sender.x)"],
        "sweep",
    ),
    "senders in sequences": ({"sequence": "part", "sender_rate": True}, SENDING, "sweep"),
    "everyone": (
        {"everyone": "all", "sequence": "part"},
        [f"shift({k})" for k in (*WITH_EVERYONE, "AB-BY", "AB-XY")],
        "sweep",
    ),
    "standardised": ({}, STANDARDISED, "sweep"),
    "standardised choice": ({"receiver_choice": True}, STANDARDISED, "sweep"),
}


@cache
def world_of(name):
    keys = STUDIES[name][0]
    return World(
        keys, n=12 if "network" in keys else 7, n_events=45 if "network" in keys else 200 if "everyone" in keys else 90
    )


def fit(name, **keys):
    return remscale.fit(terms=STUDIES[name][1], **world_of(name).tables() | keys)


@pytest.mark.parametrize("name", STUDIES)
def test_the_exact_fit_and_its_ranks_equal_brute_force(name):
    result, world = fit(name, kind="cox", cluster="none"), world_of(name)
    summary, rows = result.summary(), result.coefficients()
    groups = world.groups(result.model.design.names)
    log_likelihood, residuals, information = exact_twin.cox(groups, result.model.estimate)
    kept = np.isin(result.model.design.names, rows.term)
    assert summary["method"] == STUDIES[name][2] and kept.sum() >= len(STUDIES[name][1]) - 1
    assert summary["log_likelihood"] == pytest.approx(log_likelihood, rel=1e-8)
    assert_allclose(residuals.sum(axis=0), 0, atol=1e-5)
    assert_allclose(rows.se, np.sqrt(np.linalg.inv(information[np.ix_(kept, kept)]).diagonal()), rtol=1e-4)
    found, (rank, log_chance) = result.residuals(), exact_twin.ranks(groups, result.model.estimate)
    assert sorted(found.risk_set_size) == sorted(len(x) for _, x, _ in groups)
    assert_allclose(np.sort(found["rank"]), np.sort(rank))
    assert_allclose(np.sort(found.deviance), np.sort(-2 * log_chance), atol=1e-8)


@pytest.mark.parametrize("name", ["typed", "undirected", "senders"])
def test_aalens_steps_equal_brute_force(name):
    # Beside the intercept, a term and its std are collinear at every time.
    world, terms = world_of(name), [term for term in STUDIES[name][1] if not term.startswith("std")]
    result = remscale.fit(terms=terms, kind="aalen", **world.tables())
    names, tied = result.model.names[1:], {}
    for time, x, (case,) in world.groups(names):
        tied.setdefault(time, (time, x, []))[2].append(case)
    assert_allclose(result.model.increments, exact_twin.aalen(tied.values())[0], atol=1e-8)


def members_of(world, rows):
    def split(name):
        return name.split(" / ") if " / " in name else (None, name)

    types = rows["type"] if "type" in rows else [None] * len(rows)
    ends = [
        (*split(s), split(r)[1] if isinstance(r, str) else None)
        for s, r in zip(rows.sender, rows.receiver, strict=True)
    ]
    return [world.as_member((t, *own, k)) for t, own, k in zip(rows.time, ends, types, strict=True)]


@pytest.mark.parametrize("keys", [{}, {"proposal": "uniform", "controls": 3}], ids=["whole", "uniform"])
@pytest.mark.parametrize("name", STUDIES)
def test_sampled_members_are_distinct_and_at_risk_and_have_the_twins_statistics(name, keys):
    world, terms = world_of(name), STUDIES[name][1]
    rows = exported(Study.from_tables(terms=terms, kind="linear", **world.tables(), **keys))
    rows["member"] = members_of(world, rows)
    assert sorted(rows.member[rows.case == 1], key=str) == sorted(map(world.as_member, world.events), key=str)
    for members in rows.groupby("event").member.agg(list):
        at_risk = world.set_of(members[0])
        assert set(members) <= set(at_risk) and len(set(members)) == len(members) == min(
            len(at_risk), 4 if keys else 999
        )
    numbers = [term for term in terms if term != "type"]
    assert_allclose(rows[numbers], world.design(numbers, rows.member), atol=1e-6)


@pytest.mark.parametrize("name", ["typed", "undirected", "undirected ties", "typed senders", "sequences"])
def test_the_offsets_of_controls_from_the_model_add_up_to_the_risk_set(name):
    world, terms = world_of(name), STUDIES[name][1]
    rows = exported(Study.from_tables(terms=terms, kind="linear", controls=300, candidates=300, **world.tables()))
    rows["member"], numbers = members_of(world, rows), [term for term in terms if term != "type"]
    assert_allclose(rows[numbers], world.design(numbers, rows.member), atol=1e-6)
    # Each member's weights in a pool sum to 1 on average, however likely it is to be drawn.
    weights = np.exp(rows.offset[rows.case == 0]).groupby([rows.event, rows.member]).sum()
    cases = rows[rows.case == 1]
    pairs = [
        (event, other) for event, case in zip(cases.event, cases.member, strict=True) for other in world.set_of(case)
    ]
    found = np.array([weights.get(pair, 0.0) for pair in pairs])
    assert set(weights.index) <= set(pairs)
    design = world.design(numbers, [member for _, member in pairs])
    for above in (design > design.mean(axis=0)).T:
        assert [found[own].mean() for own in (above, ~above)] == pytest.approx([1, 1], abs=0.08)


@pytest.mark.parametrize("name", ["typed", "undirected", "senders", "sequences", "senders in sequences"])
def test_the_timing_fit_is_poissons_over_each_sequences_period(name):
    world, result = world_of(name), fit(name, kind="cox", likelihood="timing", cluster="none")
    rows, periods = result.coefficients(), {q: [e[0] for e in world.events if e[1] == q] for q in world.sequences}
    members = [
        m for q, own in periods.items() for t in np.arange(min(own), max(own)) + 0.5 for m in world.risk_set(t, q)
    ]
    x, of_cases = (
        np.c_[np.ones(len(own)), world.design(rows.term[1:], own)]
        for own in (members, list(map(world.as_member, world.events)))
    )
    expected = np.exp(x @ rows.estimate)
    assert_allclose(expected @ x, of_cases.sum(axis=0), rtol=1e-5, atol=1e-5)
    assert result.summary()["log_likelihood"] == pytest.approx((of_cases @ rows.estimate).sum() - expected.sum())


@pytest.mark.parametrize("name", ["undirected", "undirected, swept", "typed"])
def test_clustering_by_node_adds_the_products_of_all_members_that_share_one(name):
    world, result = world_of(name), fit(name, kind="cox", cluster="node")
    names, beta, scores = result.model.design.names, result.model.estimate, {}
    for case in map(world.as_member, world.events):
        members = world.set_of(case)
        chance = np.exp((x := world.design(names, members)) @ beta)
        chance /= chance.sum()
        for member, own, centred in zip(members, chance, x - chance @ x, strict=True):
            pair = frozenset(member[2:4])
            scores[pair] = scores.get(pair, 0) + ((member == case) - own) * centred
    middle = sum(np.outer(scores[one], scores[other]) for one in scores for other in scores if one & other)
    root = np.linalg.cholesky(result.model.covariance)
    sizes, vectors = np.linalg.eigh(root.T @ middle @ root)
    assert_allclose(result.coefficients().cluster_se ** 2, (root @ vectors) ** 2 @ sizes.clip(0), rtol=1e-4)


def test_undirected_fits_cluster_by_node_and_allow_for_hidden_differences_among_nodes():
    rng = np.random.default_rng(0)
    activity = np.exp(rng.normal(size=40))
    ends = np.array([rng.choice(40, 2, replace=False, p=activity / activity.sum()) for _ in range(600)])
    events = pd.DataFrame({"sender": ends[:, 0], "receiver": ends[:, 1], "time": range(600)})
    keys = {
        "nodes": pd.DataFrame({"id": range(40), "x": rng.normal(size=40)}),
        "network": "repeated",
        "directed": False,
    }
    exact, sampled = (remscale.fit(events, ["sum(x)"], kind=kind, **keys) for kind in ("cox", "linear"))
    assert exact.summary()["clustered_by"] == sampled.summary()["clustered_by"] == "node"
    assert exact.coefficients().cluster_se[0] > 2.5 * exact.coefficients().se[0]
    assert sampled.coefficients().cluster_se[0] == pytest.approx(exact.coefficients().cluster_se[0], rel=0.15)


@pytest.mark.parametrize("name", ["typed", "undirected", "senders", "sequences"])
def test_default_terms_are_evaluated_and_checked(name):
    study = Study.from_tables(kind="cox", **world_of(name).tables())
    methods = study.evaluate()["methods"]
    assert methods["cox"]["log_likelihood"]["estimate"] == pytest.approx(
        methods["uniform"]["log_likelihood"]["estimate"], abs=0.5
    )
    assert study.fit().check().p.between(0, 1).all()


def test_predictions_have_types_and_stay_in_their_sequence():
    typed = fit("typed", kind="cox").predict("n0", k=99)
    assert len(typed) == len(typed.drop_duplicates(["receiver", "type"])) == 5 * 3
    assert typed.probability.sum() == pytest.approx(1)
    assert fit("sequences", kind="cox").predict("y / n0", k=99).receiver.str.startswith("y / ").sum() == 5


def test_each_sequence_can_have_effects_of_its_own_which_are_those_of_its_own_fit():
    tables = world_of("everyone").tables() | {"terms": ["inertia", "shift(A0-XA)"]}
    joint = remscale.fit(kind="linear", by="sender.part", **tables).coefficients().query("group == 'y'")
    alone = {name: tables[name].query("part == 'y'").drop(columns="part") for name in ("events", "nodes")}
    assert_allclose(
        joint.estimate, remscale.fit(kind="cox", **tables | alone | {"sequence": None}).model.estimate, rtol=1e-5
    )


def test_a_pairs_attribute_has_no_direction_in_an_undirected_network():
    tables, pairs = (
        world_of("undirected").tables(),
        pd.DataFrame({"sender": ["n3", "n0"], "receiver": "n1", "d": [2, 5]}),
    )
    rows = exported(Study.from_tables(terms=["pair.d"], pairs=pairs, **tables))
    assert set(rows.loc[rows["pair.d"] > 0, ["sender", "receiver", "pair.d"]].itertuples(False)) == {
        ("n0", "n1", 5),
        ("n1", "n3", 2),
    }


def test_init_offers_no_direction_only_if_no_pair_is_reversed(tmp_path):
    events = world_of("undirected").tables()["events"]
    ordered = events.assign(
        sender=events[["sender", "receiver"]].min(axis=1), receiver=events[["sender", "receiver"]].max(axis=1)
    )
    for name, table in (("mixed", events), ("ordered", ordered)):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        call("init", tmp_path / f"{name}.csv", "--out", tmp_path / f"{name}.toml")
        assert ("# directed = false" in (tmp_path / f"{name}.toml").read_text()) == (name == "ordered")


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("undirected", {"terms": ["reciprocity"]}, "tells a sender from a receiver"),
        ("undirected", {"terms": ["diff(x)"], "kind": "linear"}, "tells a sender from a receiver"),
        ("undirected", {"terms": ["shift(AB-BA)"]}, "no shift 'AB-BA' in this network"),
        ("undirected", {"cluster": "sender"}, 'Use "node"'),
        ("undirected", {"receiver_choice": True}, "does not go with directed = false"),
        ("senders", {"terms": ["inertia"]}, "needs a receiver"),
        ("standardised", {"terms": ["inertia(same_type=true)"]}, "typed = true"),
        ("standardised", {"terms": ["shift(AB-X0)"]}, "`everyone`"),
        ("standardised", {"terms": ["shared_partners"]}, "needs directed = false"),
        ("standardised", {"everyone": "class"}, "no event has that receiver"),
        ("standardised", {"network": None, "typed": True}, "typed needs network"),
        ("typed", {"terms": ["std(type)"]}, "one column of numbers"),
        ("sequences", {"nodes": pd.DataFrame({"id": ["n0"]})}, "every table that has ids"),
    ],
)
def test_what_has_no_meaning_is_refused(name, keys, message):
    with pytest.raises(InputError, match=message):
        remscale.fit(**{"kind": "cox"} | world_of(name).tables() | keys)
