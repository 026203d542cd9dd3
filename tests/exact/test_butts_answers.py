"""Expected values: relevent 1.2-1, remstats 3.2.5, remstimate 2.3.14, goldfish 1.6.10, survival 3.5.3 and R's glm."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from real_networks import DATA, needs_data
from studies import exported

import remscale
from remscale.features.history.history import History
from remscale.features.terms import build_term

pytestmark = needs_data
SHARES = [f"{side}_{way}degree" for side in ("sender", "receiver") for way in ("in", "out", "")]
NAMES = {
    **{f"{name}_share": f"{name}(share=true)" for name in (*SHARES, "inertia", "reciprocity")},
    **{f"AB-{kind}": f"shift(AB-{kind})" for kind in ("AB", "BA", "BY", "XA", "XB", "XY", "AY")},
    **{name.replace(".", "_"): name for name in ("sender.teacher", "sender.female", "receiver.teacher")},
    "sum_coordinator": "sum(coordinator)",
    "any_inertia": "any(inertia)",
    "any_reciprocity": "any(reciprocity)",
    "transitivity_partners": "transitivity(partners=true)",
    **{f"std_{name}": f"std({name})" for name in ("reciprocity", "receiver_indegree", "transitivity")},
    **{f"recency_{name}": f"recency(time_since_{name})" for name in ("pair", "sent")},
    **{f"{name}_same_type": f"{name}(same_type=true)" for name in ("inertia", "reciprocity")},
    **{f"type_{name}": f"type[{name}]" for name in ("social", "task")},
    **{f"degree_{name}": f"{name}(degree)" for name in ("min", "max")},
    **{f"sender_{way}_partners": f"sender_{way}degree(partners=true)" for way in ("in", "out")},
    "AB-BA_same_type": "shift(AB-BA, same_type=true)",
    "night": "global.night",
    "weekend": "global.weekend",
}
REMSTIMATE = {"likelihood": "timing", "start": 0, "end": 50.91}
HOURS = np.arange(1220659200, 1224374400, 3600)
GLOBALS = pd.DataFrame({"time": HOURS, "night": (HOURS // 3600 - 5) % 24 < 9, "weekend": (HOURS // 86400 - 2) % 7 < 2})


def keys_of(folder):
    return {"nodes": DATA / folder / "nodes.csv", "network": "repeated"}


def answers(path, model):
    names = NAMES | (
        {"sender_outdegree_share": "sender_outdegree(share=true, empty=0.05)"} if model == "scaled" else {}
    )
    return pd.read_csv(path).query("model == @model").set_index("term").rename(names)


def assert_matches(path, model, events, **keys):
    expected = answers(path, model)
    rows = expected.dropna(subset="se")
    terms = dict.fromkeys(name.partition("[")[0] for name in rows.index if name != "intercept")
    result = remscale.fit(events, list(terms), **{"kind": "cox"} | keys)
    found, summary = result.coefficients().set_index("term").loc[rows.index], result.summary()
    for column in ("estimate", "se"):
        assert (abs(found[column] - rows[column]) <= 1e-6 * np.maximum(abs(rows.estimate), rows.se)).all()
    assert summary["log_likelihood"] == pytest.approx(expected.estimate["log_likelihood"], rel=1e-8)
    assert summary["events_modelled"] == expected.estimate["events"]


@pytest.mark.parametrize(
    ("folder", "file", "model", "keys"),
    [
        ("wtc-police", "expected", "small", {}),
        ("wtc-police", "expected", "large", {}),
        ("classroom", "expected", "timing", {"likelihood": "timing", "start": 0, "end": 50.92}),
        ("classroom", "expected-variants", "scaled", REMSTIMATE | {"drift": "hold"}),
        ("classroom", "expected-variants", "typed", REMSTIMATE | {"typed": True, "base": {"type": "sanction"}}),
        ("classroom", "expected-variants", "undirected", {"directed": False}),
        ("social-evolution", "expected", "rate_order", {"sender_rate": True}),
        ("social-evolution", "expected", "rate_order", {"sender_rate": True, "kind": "linear"}),
        ("social-evolution", "expected", "rate_timing", {"sender_rate": True, "likelihood": "timing"}),
        ("social-evolution", "expected", "choice", {"receiver_choice": True}),
        (
            "social-evolution",
            "expected-global",
            "timing",
            {"likelihood": "timing", "start": 1220659200, "end": 1224374400, "globals": GLOBALS.astype(int)},
        ),
    ],
)
def test_fits_match_the_packages(folder, file, model, keys):
    assert_matches(DATA / folder / f"{file}.csv", model, DATA / folder / "events.csv", **keys_of(folder), **keys)


@pytest.mark.parametrize("folder", ["wtc-police", "classroom"])
def test_statistics_match_relevents(folder):
    expected = pd.read_csv(DATA / folder / "statistics.csv", index_col="event").rename(columns=NAMES)
    keys = keys_of(folder) | {"terms": list(expected), "proposal": "uniform"}
    rows = exported(remscale.Study.from_tables(DATA / folder / "events.csv", **keys)).query("case == 1")
    np.testing.assert_allclose(rows.sort_values("time")[list(expected)], expected, rtol=1e-8, atol=1e-8)


def test_all_thirteen_shifts_are_counted_as_by_relevent():
    expected = pd.read_csv(DATA / "classroom/shifts.csv", index_col="shift")["count"].rename("shift({})".format)
    keys = keys_of("classroom") | {"terms": list(expected.index), "proposal": "uniform", "everyone": "class"}
    rows = exported(remscale.Study.from_tables(DATA / "classroom/turns.csv", **keys)).query("case == 1")
    assert rows[expected.index].sum().to_dict() == expected.to_dict()


def listed_sets(folder, rows, terms, **keys):
    """Give the statistics of some members, each at its own time, as a case-control table."""
    study = remscale.Study.from_tables(DATA / folder / "events.csv", **keys_of(folder), **keys)
    history, rows = History.of(study.run("ingest").store), rows.sort_values("time")
    ends = [history.network().numbers(rows[end]) for end in ("sender", "receiver")]
    values = {name: build_term(term, history).values(*ends, np.array(rows.time, float)) for name, term in terms.items()}
    return rows[["event", "case", "time"]].rename(columns={"event": "stratum"}).assign(**values)


def test_the_fit_to_time_shifted_controls_matches_coxph():
    expected = pd.read_csv(DATA / "social-evolution/expected-global.csv").query("model == 'shifted'").set_index("term")
    rows, listed = expected.dropna(subset="se"), pd.read_csv(DATA / "social-evolution/shifted.csv.gz")
    table = listed_sets(
        "social-evolution", listed, {name: NAMES[name] for name in rows.index}, globals=GLOBALS.astype(int)
    )
    result = remscale.fit(table.drop(columns="time"), format="case-control", kind="linear")
    np.testing.assert_allclose(result.coefficients()[["estimate", "se"]], rows[["estimate", "se"]], rtol=1e-6)
    assert result.summary()["log_likelihood"] == pytest.approx(expected.estimate["log_likelihood"], rel=1e-8)


def test_the_tests_of_fit_match_boschi_and_wits():
    expected, events = (
        pd.read_csv(DATA / "classroom/expected-fit-tests.csv"),
        pd.read_csv(DATA / "classroom/events.csv"),
    )
    cases = events.assign(event=events.index + 1, case=1)
    controls = pd.read_csv(DATA / "classroom/controls.csv").merge(cases[["event", "time"]]).assign(case=0)
    terms = {name: name.replace("_", "(") + ")" for name in expected.term[:3]}
    result = remscale.fit(
        listed_sets("classroom", pd.concat([cases, controls]), terms), format="case-control", kind="linear"
    )
    found = result.check()
    np.testing.assert_allclose(result.coefficients().estimate, expected.estimate[:3], rtol=1e-6)
    np.testing.assert_allclose(found.statistic, expected.statistic, rtol=1e-6)
    np.testing.assert_allclose(found.p.drop(3), expected.p.drop(3), rtol=1e-6)


def daily_contacts():
    events = pd.read_csv(DATA / "irvine-50" / "events.csv")
    return events.assign(time=events.time // 86400), keys_of("irvine-50") | {"network": "first-contact", "start": 12545}


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_ties_match_coxph(ties):
    events, keys = daily_contacts()
    assert_matches(DATA / "irvine-50-frailty" / "expected.csv", ties, events, **keys, ties=ties)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_efrons_clustered_errors_match_coxph(tmp_path):
    events, keys = daily_contacts()
    events, ids = events.sort_values("time").drop_duplicates(["sender", "receiver"]), pd.read_csv(keys["nodes"]).id
    pairs, tables = pd.MultiIndex.from_product([ids, ids], names=["s", "r"]), []
    first = events.set_index(["sender", "receiver"]).time
    own, reverse = first.reindex(pairs).to_numpy(), first.reindex(pairs.swaplevel()).to_numpy()
    for t in events.time[events.time >= keys["start"]].unique():
        table = pairs.to_frame(index=False).assign(t=t, y=1 * (own == t), x=1 * (reverse < t))
        tables.append(table[(table.s != table.r) & ~(own < t)])
    pd.concat(tables).to_csv(tmp_path / "rows.csv", index=False)
    code = "library(survival); cat(sqrt(coxph(Surv(t - 1, t, y) ~ x, read.csv('rows.csv'), cluster = r)$var))"
    done = subprocess.run(["Rscript", "-e", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    found = remscale.fit(events, ["reciprocity"], kind="cox", ties="efron", cluster="receiver", **keys).coefficients()
    assert found.cluster_se[0] == pytest.approx(float(done.stdout), rel=1e-5)
