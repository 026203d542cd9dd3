"""Studies of hyperevents, from their files to their reports."""

import numpy as np
import pandas as pd
import pytest
from hyper_twin import as_table, keys_of, stream
from pandas.testing import assert_frame_equal
from studies import call, exported, shard_files, write_study

import remscale
from remscale import InputError, Study

WIDE = as_table(stream("directed", 120, 12, seed=0), "directed").drop(columns="weight")
TERMS = ["log1p(subset(0, 1))", "log1p(exact)", "log1p(reciprocity)"]
KEYS = {"network": "hyper", "terms": TERMS, "kind": "linear", "proposal": "uniform", "controls": 3}
LISTS = WIDE.assign(senders=WIDE.senders.str.split(";"), receivers=WIDE.receivers.str.split(";"))


@pytest.fixture(scope="module")
def rows():
    return exported(Study.from_tables(WIDE, **KEYS))


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        (LISTS.drop(columns="event").sample(frac=1, random_state=0), {"partition_events": 30}),
        (
            LISTS.explode("senders").explode("receivers").rename(columns={"senders": "From"}),
            {"columns": {"senders": "From"}},
        ),
        (WIDE.replace(";", " | ", regex=True).rename(columns=str.upper), {}),
        (LISTS.astype({"senders": str, "receivers": str}), {}),
    ],
    ids=["lists in another order and partitions", "a row for each pair", "bars", "printed lists"],
)
def test_every_layout_gives_the_same_rows(rows, table, keys):
    assert_frame_equal(exported(Study.from_tables(table, **KEYS | keys)), rows)


def test_each_participant_is_kept_or_set_aside_under_a_reason(tmp_path):
    events = pd.DataFrame(
        [("a;a", "b;a;x", 1), ("b", "", 2), ("", "", 3), ("a", "c", None), ("a;c", "b", 9), ("b", "a", 9)],
        columns=["senders", "receivers", "time"],
    )
    nodes = pd.DataFrame({"id": list("abcd"), "exit": [None, None, 5, None]})
    study = Study.from_tables(events, nodes=nodes, **KEYS)
    manifest = study.run("ingest").store.manifest
    reasons = ["duplicate", "missing_id", "self_loop", "sender_not_present", "unknown_receiver"]
    assert manifest.set_aside == dict.fromkeys(reasons, 1) | {"missing_time": 2}
    assert manifest.participants == 7
    cases = exported(study).query("case == 1")
    assert sorted(zip(cases.senders, cases.receivers, strict=True)) == [("a", "b"), ("a", "b"), ("b", "a")]
    study.export_set_aside(tmp_path / "aside.csv")
    assert pd.read_csv(tmp_path / "aside.csv").query("reason == 'unknown_receiver'").receiver.tolist() == ["x"]


def test_a_refresh_keeps_the_early_shards_and_equals_a_fresh_build(rows, tmp_path):
    (tmp_path / "log").mkdir()
    WIDE[WIDE.time < 50].to_csv(tmp_path / "log" / "first.csv", index=False)
    study = Study.open(write_study(tmp_path / "study.toml", source="log", partition_events=30, **KEYS))
    study.run("features")
    before = shard_files(study)
    WIDE[WIDE.time >= 50].to_csv(tmp_path / "log" / "second.csv", index=False)
    assert_frame_equal(exported(study), rows)
    assert len(before.items() & shard_files(study).items()) >= len(before) / 2


@pytest.mark.parametrize("kind", ["linear", "spline", "dream"])
def test_each_sampled_kind_finds_that_sets_repeat(kind):
    study = Study.from_tables(WIDE, network="hyper", terms=TERMS, kind=kind, candidates=32)
    assert study.fit().contrast("log1p(exact)", 0, np.log(2)).lower[0] > 2
    assert study.summary()["sampling"]["proposal"] == "model"
    if kind == "linear":
        assert "log1p(exact)" in study.report().read_text()


@pytest.mark.parametrize("kind", ["directed", "undirected"])
def test_init_drafts_a_study_of_hyperevents(kind, tmp_path):
    as_table(stream(kind, 60, 8, seed=0), kind).rename(columns={"time": "When"}).to_csv(
        tmp_path / "log.csv", index=False
    )
    call("init", tmp_path / "log.csv", "--out", tmp_path / "study.toml")
    store = Study.open(tmp_path / "study.toml").run("ingest").store
    assert (store.manifest.network, store.manifest.directed, store.n_events) == ("hyper", kind == "directed", 60)


def test_patents_are_teams_that_cite_their_references(tmp_path):
    remscale.synth(tmp_path, 3000, patents=600, vectors=True, full=True)
    call("init", tmp_path, "--template", "teams", "--out", path := tmp_path / "teams.toml")
    path.write_text(path.read_text() + '[sample]\nproposal = "uniform"\n')
    cases = exported(Study.open(path)).query("case == 1")
    keys = {"format": "patentsview", "vectors": tmp_path / "vectors", "proposal": "uniform"}
    pairs = Study.from_tables(tmp_path, terms=["shared_inventor"], **keys)
    store = pairs.run("ingest").store
    teams = dict(zip(store.nodes("id").to_pylist(), store.nodes("inventors").to_pylist(), strict=True))
    lists = exported(pairs).query("case == 1").groupby("sender").agg({"receiver": frozenset, "shared_inventor": "max"})
    expected = [
        (frozenset(teams[own].split(";")), cited, shared > 0) for own, cited, shared in lists.itertuples() if teams[own]
    ]
    found = [
        (frozenset(team.split(";")), frozenset(cited.split(";")), own > 0)
        for team, cited, own in zip(cases.senders, cases.receivers, cases["log1p(self_citation)"], strict=True)
    ]
    assert len(found) == len(expected) > 300
    assert {own[:2] for own in found} == {own[:2] for own in expected}
    # A patent that is cited as a publication, before its own grant, is in no event yet.
    assert set() < {own for own in found if own[2]} <= set(expected)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"events": WIDE.assign(event="meeting")}, "'meeting' differ in their time"),
        ({"terms": ["subset(2)"]}, r"write it as subset\(p, q\)"),
        ({"terms": ["subset(1, x)"]}, "an order is a whole number"),
        ({"terms": ["self_citation"]}, "Set citing = true"),
        ({"terms": ["std(inertia)"]}, "too large for hyperevents"),
        ({"terms": ["exact", "random(sender)"]}, "between two nodes"),
        (
            {"terms": ["exact"], "network": "repeated", "events": WIDE.assign(sender=1, receiver=2)},
            'needs network = "hyper"',
        ),
        ({"likelihood": "timing"}, "not for hyperevents"),
        ({"match": ["x"]}, "does not go with"),
        ({"kind": "cox", "nodes": pd.DataFrame({"id": [f"n{k}" for k in range(100)]})}, "set max_size"),
    ],
)
def test_what_cannot_be_done_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        remscale.fit(**{"events": WIDE} | KEYS | keys)


def test_work_on_whole_risk_sets_of_pairs_is_refused():
    study = Study.from_tables(
        as_table(stream("undirected", 60, 8, seed=0), "undirected"), kind="cox", **keys_of("undirected")
    )
    result = study.fit()
    for work in (study.evaluate, result.expected, result.residuals, result.simulate, lambda: result.predict("n1")):
        with pytest.raises(InputError, match="not for hyperevents"):
            work()
    assert "subset(2)" in study.report().read_text()
