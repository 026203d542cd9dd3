"""The timing likelihood on sampled controls, against the exact fit."""

import numpy as np
import pandas as pd
import pytest
from members_twin import World
from numpy.testing import assert_allclose
from studies import exported, messages, needs_real_data

import remscale
from benchmarks import real_data
from benchmarks.butts import TRUTH, draw_stream, write_messages
from remscale import InputError, Study

TIMING = {"network": "repeated", "likelihood": "timing"}


def assert_near_exact(keys, errors=0.5, **sampled):
    exact = remscale.fit(**TIMING | keys, kind="cox", cluster="none").coefficients()
    found = remscale.fit(**TIMING | keys | sampled, kind="linear", cluster="none").coefficients()
    assert found.term.tolist() == exact.term.tolist()
    assert (abs(found.estimate - exact.estimate) < errors * exact.se).all()
    return found.se / exact.se


def test_a_right_model_gets_the_exact_estimates_and_errors():
    keys = draw_stream(1) | {"terms": list(TRUTH)[1:], "start": 0, "end": 60}
    assert_allclose(assert_near_exact(keys), 1.03, atol=0.08)


def test_a_wrong_model_of_bursty_events_gets_the_exact_estimates():
    events = messages(600, 25).assign(time=np.cumsum(np.random.default_rng(0).lognormal(sigma=1.5, size=600)))
    assert_near_exact({"events": events, "terms": ["log1p(reciprocity)", "shift(AB-XY)", "inertia:time"]})


@pytest.mark.parametrize("keys", [{"typed": True}, {"directed": False}, {"sender_rate": True}], ids=str)
def test_each_kind_of_member_gets_the_exact_estimates(keys):
    assert_near_exact(World(keys, n_events=200, n_times=60).tables() | {"start": 0, "end": 70}, errors=0.7)


@needs_real_data
def test_a_quiet_end_of_the_period_counts_though_the_first_pilot_ends_before_it():
    events = real_data.messages("irvine")
    keys = {"terms": ["rank_sent", "rank_received"], "events": events[events.sender.lt(250) & events.receiver.lt(250)]}
    assert_allclose(assert_near_exact(keys, errors=2.5, controls=1), 2**0.5, rtol=0.15)


def test_uniform_controls_cover_the_period_evenly_and_have_the_statistics_of_their_own_times():
    world = World({}, n_events=200)
    terms, keys = (
        ["std(inertia(window=2.75))", "std(sender.x)", "shift(AB-BA)"],
        {"proposal": "uniform", "controls": 30, "start": -6, "end": 40},
    )
    rows = exported(Study.from_tables(terms=terms, kind="linear", **world.tables() | TIMING, **keys)).query("case == 0")
    members = [(t, None, s, r, None) for t, s, r in zip(rows.time, rows.sender, rows.receiver, strict=True)][:400]
    assert all(member in world.set_of(member) for member in members)
    assert_allclose(rows[terms][:400], world.design(terms, members), atol=1e-9)
    sizes = np.array([len(world.risk_set(t, None)) for t in np.arange(-6, 40, 0.5) + 0.25]).reshape(-1, 4).sum(axis=1)
    assert_allclose(np.histogram(rows.time, 23, (-6, 40))[0], sizes / sizes.sum() * len(rows), rtol=0.25)


def test_rows_do_not_depend_on_partitions_or_workers_and_a_refresh_equals_a_rebuild(tmp_path):
    keys, log = TIMING | {"terms": ["log1p(reciprocity)"], "kind": "linear", "controls": 2}, messages(320)
    rebuilt = exported(Study.from_tables(log, **keys, workers=2))
    earlier = Study.from_tables(log[:319], **keys, workers=1, partition_events=60, out=tmp_path).run("features")
    points = {name for name in earlier.shards.snapshot.parts if name.startswith("points-")}
    study = Study.from_tables(log, **keys, workers=1, partition_events=60, out=tmp_path)
    pd.testing.assert_frame_equal(exported(study), rebuilt)
    assert len(points & study.run("features").shards.snapshot.parts.keys()) >= len(points) - 1 > 2


@pytest.mark.parametrize("kind", ["cox", "spline"])
def test_the_hour_has_a_cyclic_curve(tmp_path, kind):
    rng = np.random.default_rng(0)
    days = np.sort(rng.uniform(0, 20, 3000))
    days = days[rng.random(3000) < np.exp(np.cos(2 * np.pi * (days - 14 / 24)) - 1)]
    events = messages(days.size).assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"))
    result = remscale.fit(events, ["hour(harmonics=2)", "reciprocity"], kind=kind, out=tmp_path, **TIMING)
    curve = result.effects({"hour(harmonics=2)": 2}).query("term == 'hour(harmonics=2)'")
    assert_allclose(curve.estimate, 1 + np.cos(2 * np.pi * (curve.x - 14) / 24), atol=0.3)
    assert curve.x.iloc[[0, -1]].tolist() == [0, 24] and curve.upper.iloc[0] == pytest.approx(curve.upper.iloc[-1])
    assert "period of observation" in result.study.report().read_text()


def test_what_a_sampled_timing_fit_cannot_give_is_refused():
    result = remscale.fit(messages(60), ["reciprocity"], kind="linear", proposal="uniform", **TIMING)
    for ask in (result.check, lambda: remscale.compare([result, result])):
        with pytest.raises(InputError, match='kind = "cox"'):
            ask()


@pytest.mark.parametrize("likelihood", ["order", "timing"])
def test_a_rare_and_very_strong_effect_is_found_beside_a_curve(tmp_path, likelihood):
    write_messages(tmp_path / "log.parquet", 1500, 50_000)
    keys = TIMING | {"likelihood": likelihood, "nodes": pd.DataFrame({"id": range(50_000)})}
    terms = ["shift(AB-BA)", "any(reciprocity)", "sender_outdegree"]
    found = remscale.fit(tmp_path / "log.parquet", terms, kind="spline", controls=4, candidates=8, **keys)
    exact = remscale.fit(tmp_path / "log.parquet", terms[:2], kind="cox", cluster="none", **keys).coefficients()
    assert found.summary()["gap"] is not None and exact.estimate.iloc[-2:].sum() > 17
    assert found.coefficients().estimate.iloc[-2:].sum() == pytest.approx(exact.estimate.iloc[-2:].sum(), abs=0.7)
