from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from stream_twin import ONE, SETTINGS, make_stream, read_rows

from remscale.data_specs.errors import InputError
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.sample import Sample
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.cases import iter_cases
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.proposals import proposal_for
from remscale.features.shards.build import build_shards
from remscale.pipeline.ingest.update import ingest

DESIGNS = [
    (setting, design)
    for setting in SETTINGS
    for design in (None, "class", "partners")
    if not (design == "partners" and setting.startswith("citation"))
]


def inside(stream, pair, t):
    if stream.sample.counter_match == "partners":
        return any(u < t and {s, r} == set(pair) for u, s, r, _ in stream.events)
    if stream.sample.counter_match == "class":
        return min(stream.classes(pair[0]), default=None) in stream.classes(pair[1])
    return False


@pytest.mark.parametrize("controls", [1, 6, 400])
@pytest.mark.parametrize(("setting", "design"), DESIGNS)
def test_members_are_distinct_at_risk_and_rightly_weighted(stored, setting, design, controls):
    stream, store = stored(setting)
    stream = replace(stream, sample=replace(stream.sample, controls=controls, counter_match=design))
    risk = risk_set_of(History.of(store), stream.sample)
    number = np.array([int(name[1:]) for name in store.nodes("id").to_pylist()])
    found = []
    for cases in iter_cases(risk):
        members = proposal_for(risk, (), SamplingDesign.plain(risk.sample)).choose(cases)
        for i, t in enumerate(cases.time):
            size = members.n_members[i]
            pairs = list(zip(number[members.sender[i]], number[members.receiver[i]], strict=True))
            at_risk = stream.risk_set(pairs[0][0], t)
            found.append((t, *pairs[0]))
            assert members.risk_set_size[i] == len(at_risk)
            assert len(set(pairs[:size])) == size == min(controls + 1, len(at_risk))
            assert set(pairs) <= set(at_risk) and set(pairs[size:]) <= {pairs[0]}
            if design:
                strata = {pair: inside(stream, pair, t) for pair in at_risk}
                n, m = Counter(strata.values()), Counter(strata[pair] for pair in pairs[:size])
                assert m.keys() == n.keys()
                np.testing.assert_allclose(
                    members.offset[i], [np.log(n[strata[pair]] / m[strata[pair]]) for pair in pairs]
                )
    assert found == stream.modelled()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    made = {}

    def get(setting):
        if setting not in made:
            stream = make_stream(**SETTINGS[setting], seed=2)
            made[setting] = stream, stream.store(tmp_path_factory.mktemp("store"), partition_events=60)
        return made[setting]

    return get


@pytest.mark.parametrize(("setting", "design"), DESIGNS)
def test_controls_are_uniform_within_their_stratum(stored, setting, design):
    stream, store = stored(setting)
    stream = replace(stream, sample=replace(stream.sample, controls=3, counter_match=design))
    risk = risk_set_of(History.of(store), stream.sample)
    number = np.array([int(name[1:]) for name in store.nodes("id").to_pylist()])
    cases = next(iter_cases(risk))
    cases = cases.take(np.full(20_000, cases.time.size - 1))._replace(event=np.arange(20_000))
    members, t = proposal_for(risk, (), SamplingDesign.plain(risk.sample)).choose(cases), cases.time[0]
    case = number[cases.sender[0]], number[cases.receiver[0]]
    drawn = Counter(zip(number[members.sender[:, 1:]].ravel(), number[members.receiver[:, 1:]].ravel(), strict=True))
    tested = 0
    for stratum in (False, True):
        others = [pair for pair in stream.risk_set(case[0], t) if pair != case and inside(stream, pair, t) == stratum]
        if len(others) > 1:
            tested += 1
            assert stats.chisquare([drawn[pair] for pair in others]).pvalue > 1e-4
    assert tested


def test_identical_events_draw_their_own_controls_and_the_seed_matters(tmp_path):
    events = pa.table({"sender": ["n0"] * 4000, "receiver": ["n1"] * 4000, "time": [1.0] * 4000})
    nodes = pa.table({"id": [f"n{i}" for i in range(41)]})
    store = ingest(Data(source=events, nodes=nodes, network="repeated"), tmp_path / "store", ONE)
    drawn = []
    for seed in (0, 1):
        sample = Sample(seed=seed, receiver_choice=True)
        rows = read_rows(store, build_shards(store, None, sample, ("inertia",), tmp_path / "shards", ONE))
        assert len(set(rows["event"])) == 4000
        assert stats.chisquare(np.bincount(rows["receiver"][1])[2:]).pvalue > 1e-4
        drawn.append(rows["receiver"][1])
    assert np.mean(drawn[0] == drawn[1]) < 2 / 39


def test_filters_choose_the_modelled_events_and_leave_the_history_whole(tmp_path):
    rng = np.random.default_rng(0)
    sender, receiver = rng.integers(0, 200, 3000), rng.integers(200, 230, 3000)
    category = rng.choice(["examiner", "applicant"], 3000)
    events = {"sender": [f"n{i}" for i in sender], "receiver": [f"n{i}" for i in receiver]}
    events |= {"time": np.arange(3000.0), "category": category, "cluster": np.arange(3000) // 10}
    store = ingest(Data(source=pa.table(events), network="repeated"), tmp_path / "store", ONE)
    sample = Sample(categories=("examiner",), sender_share=0.3)
    shards = build_shards(store, None, sample, ("receiver_indegree",), tmp_path / "shards", ONE)
    rows = read_rows(store, shards)
    chosen, at = set(rows["sender"][0]), rows["time"].astype(int)
    assert 40 < len(chosen) < 80 and set(rows["sender"][1][rows["sender"][1] < 200]) <= chosen
    assert at.tolist() == [i for i in range(3000) if sender[i] in chosen and category[i] == "examiner"]
    assert rows["receiver_indegree"][0].tolist() == [(receiver[:i] == receiver[i]).sum() for i in at]
    assert len(set(rows["cluster"])) == len(set(at // 10))
    assert shards.manifest.history_only == 3000 - at.size


def test_a_study_that_models_nothing_is_stopped(tmp_path):
    with pytest.raises(InputError, match="No event is modelled"):
        make_stream("repeated", start=99).shards(tmp_path, ["inertia"])


@pytest.mark.parametrize("settings", [{"controls": 0}, {"controls": 1001}, {"sender_share": 0}, {"seed": -1}])
def test_settings_out_of_range_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Sample(**settings)
