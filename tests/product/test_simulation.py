"""Simulating from a fit: the history that grows, the laws of what is drawn, and recovery by fitting again."""

import numpy as np
import pandas as pd
import pytest
from butts_twin import TERMS
from members_twin import World
from numpy.testing import assert_allclose
from scipy.stats import chisquare
from stream_twin import COUNTING, make_stream
from studies import call, messages, write_study
from test_butts_against_twin import stream_of

import remscale
from benchmarks.butts import TRUTH, draw_stream
from remscale import InputError, Study
from remscale.features.history.growing import GrowingHistory, Stream
from remscale.features.history.history import History
from remscale.features.terms import build_terms

LOGGED = ["log1p(inertia)", "log1p(reciprocity)"]


def assert_grows_alike(history, statistics):
    events, growing = Stream.of(history), GrowingHistory(history, history.events.count)
    ours, theirs = build_terms(statistics, growing), build_terms(statistics, history)
    pairs = np.array(np.nonzero(~np.eye(history.n_nodes, dtype=bool)), np.int32, order="C")
    for time in np.unique(events.time):
        for name in statistics:
            found, expected = (terms[name].values(*pairs, np.full(pairs.shape[1], time)) for terms in (ours, theirs))
            assert_allclose(found, expected, rtol=1e-12, err_msg=name)
        growing.add(events.take(np.flatnonzero(events.time == time)[::-1]))


def test_terms_on_a_growing_history_equal_those_on_the_stored_one(tmp_path):
    counts = [name + options for name in COUNTING for options in ("(window=3)", "(half_life=5, weighted=true)")]
    assert_grows_alike(History.of(stream_of("repeated").store(tmp_path)), [*TERMS, *counts, "time_since_sent"])
    of_calls = [f"{name}category=call)" for name in ("inertia(", "degree(", "shift(AB-AY, ", "time_since_pair(")]
    for keys in ({"directed": False}, {"sequence": "part"}):
        study = Study.from_tables(**World(keys).tables())
        assert_grows_alike(History.of(study.run("ingest").store), [*of_calls, "transitivity", "degree(share=true)"])


def errors_away(result, again):
    first, second = result.coefficients(), again.coefficients()
    return (abs(second.estimate - first.estimate) / second.se).max()


@pytest.mark.parametrize("n_nodes", [20, 80], ids=["whole risk sets", "pools"])
def test_a_replay_keeps_the_times_and_fitting_it_recovers_the_model(n_nodes):
    keys = {"terms": LOGGED, "kind": "cox", "network": "repeated", "nodes": pd.DataFrame({"id": range(1, n_nodes + 1)})}
    result = remscale.fit(messages(900, n_nodes), **keys, start=100)
    drawn = result.simulate(seed=1).events
    assert drawn.time.tolist() == list(range(100, 900)) and result.coefficients().z.max() > 5
    events = pd.concat([messages(900, n_nodes)[:100].astype({"sender": str, "receiver": str}), drawn])
    assert errors_away(result, remscale.fit(events.drop(columns="replicate"), **keys, start=100)) < 3


@pytest.mark.parametrize("pooled", [False, True])
def test_the_next_event_is_drawn_with_the_chances_of_a_fitted_curve(monkeypatch, pooled):
    rng, nodes = np.random.default_rng(0), pd.DataFrame({"id": range(6), "x": range(6)})
    events = pd.DataFrame(
        {"sender": rng.integers(6, size=400), "receiver": rng.binomial(5, 0.5, 400), "time": range(400)}
    )
    result = remscale.fit(
        events, ["receiver.x", "inertia"], nodes=nodes, kind="spline", network="repeated", receiver_choice=True
    )
    monkeypatch.setattr("remscale.model.simulation.rates.MOST_WHOLE", 0 if pooled else 99)
    drawn = result.simulate(1, replicates=250).events
    chances = result.predict(drawn.sender[0]).set_index("receiver").probability
    assert chances.max() > 3 * chances.min() and drawn.time.min() > 398
    assert chisquare(drawn.receiver.value_counts().reindex(chances.index, fill_value=0), 250 * chances).pvalue > 0.01


def test_a_timing_fit_draws_times_too_and_fitting_them_recovers_it():
    keys = draw_stream(0) | {"terms": list(TRUTH)[1:], "kind": "cox", "network": "repeated", "likelihood": "timing"}
    result = remscale.fit(**keys, start=0, end=60)
    drawn = result.simulate().events.drop(columns="replicate")
    assert drawn.time.between(0, 60).all() and not set(drawn.time) & set(keys["events"].time)
    assert errors_away(result, remscale.fit(**keys | {"events": drawn}, start=0, end=60)) < 3
    later = result.simulate(30).events
    assert len(later) == 30 and later.time.min() > 60


@pytest.mark.parametrize(
    "keys",
    [
        {"typed": True},
        {"directed": False, "network": "first-contact"},
        {"sequence": "part", "everyone": "all"},
        {"sequence": "part", "likelihood": "timing"},
        {"sender_rate": True, "kind": "linear"},
        {"kind": "aalen", "categories": ["call"], "terms": ["inertia"]},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_only_members_of_the_risk_sets_are_drawn(keys):
    world = World(keys, n=12 if "network" in keys else 7, n_events=45 if "network" in keys else 90)
    result = remscale.fit(**{"kind": "cox"} | world.tables())
    simulation = result.simulate(replicates=2)
    drawn = simulation.events.query("replicate == 2")
    assert len(drawn) == pytest.approx(result.summary()["events_modelled"], rel=0.5 * ("likelihood" in keys))
    world.events = [
        (
            row.time,
            row.sender[0] if "sequence" in keys else None,
            row.sender.split(" / ")[-1],
            row.receiver.split(" / ")[-1],
            getattr(row, "type", None),
        )
        for row in drawn.itertuples()
    ]
    members = list(map(world.as_member, world.events))
    assert all(member in world.set_of(member) for member in members) and (drawn.sender != drawn.receiver).all()
    assert "network" not in keys or not drawn.duplicated(["sender", "receiver"]).any()
    assert simulation.comparison().observed["events"] == result.summary()["events_modelled"]


def test_citations_are_replayed_with_their_senders_and_without_repeats():
    stream = make_stream("citation", n=26)
    events, nodes = (
        pd.DataFrame(stream.events).iloc[:, 1:3].set_axis(["sender", "receiver"], axis=1),
        pd.DataFrame({"id": range(26), "time": stream.entry}),
    )
    events = events[stream.entry[events.sender] > stream.entry[events.receiver]]
    result = remscale.fit(events, ["log1p(receiver_indegree)"], nodes=nodes, kind="cox")
    drawn = result.simulate().events.astype({"sender": int, "receiver": int})
    assert sorted(drawn.sender) == sorted(events.sender) and not drawn.duplicated(["sender", "receiver"]).any()
    assert (stream.entry[drawn.receiver] < drawn.time).all()
    with pytest.raises(InputError, match="cannot be continued"):
        result.simulate(5)


def test_a_model_of_senders_takes_its_receivers_from_a_model_of_choice():
    keys = {"events": messages(400, 40), "kind": "cox", "network": "repeated"}
    rates, choice = remscale.fit(sender_rate=True, **keys), remscale.fit(terms=LOGGED, receiver_choice=True, **keys)
    with_choice, without = (rates.simulate(choice=own).comparison().loc["reciprocation"] for own in (choice, None))
    assert without.simulated + 0.1 < with_choice.simulated == pytest.approx(with_choice.observed, abs=0.12)
    with pytest.raises(InputError, match="takes a fit with receiver_choice"):
        choice.simulate(choice=rates)


def test_rates_that_explode_are_refused():
    times = np.r_[np.arange(8.0), 8 + np.cumsum(0.5 ** np.arange(12))]
    events = pd.DataFrame({"sender": [*range(8), *[0] * 12], "receiver": [*range(1, 9), *[1] * 12], "time": times})
    result = remscale.fit(events, ["inertia"], kind="cox", network="repeated", likelihood="timing")
    with pytest.raises(InputError, match="explode"):
        result.simulate(replicates=20)


def test_the_command_writes_events_and_a_figure_and_compares_as_counting_by_hand_does(tmp_path):
    (log := messages(80)).to_csv(tmp_path / "log.csv", index=False)
    study = write_study(tmp_path / "study.toml", source="log.csv", network="repeated", kind="cox", terms=LOGGED)
    assert "reciprocation" in call("simulate", study, tmp_path / "drawn.csv", "--replicates", 2)
    drawn, simulation = pd.read_csv(tmp_path / "drawn.csv"), Study.open(study).fit().simulate(replicates=2)
    assert (
        tmp_path / "study.out/simulation.png"
    ).exists() and drawn.sender.tolist() == simulation.events.sender.astype(int).tolist()

    def reciprocated(events):
        pairs = list(zip(events.sender, events.receiver, strict=True))
        return np.mean([pair[::-1] in pairs[:k] for k, pair in enumerate(pairs)])

    found = simulation.comparison().loc["reciprocation"]
    assert found.observed == pytest.approx(reciprocated(log))
    assert found.simulated == pytest.approx(np.mean([reciprocated(own) for _, own in drawn.groupby("replicate")]))
