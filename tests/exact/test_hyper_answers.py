"""Hyperevents against eventnet's statistics and coxph's fits, on real data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from studies import REAL, needs_real_data

import remscale
from benchmarks.hyperevents import ENRON_TERMS, MORE_ENRON_TERMS
from remscale.features.history.history import History
from remscale.features.hyperedges import Hyperedges, NodeSets
from remscale.features.terms.columns import TermColumns

pytestmark = needs_real_data

MISERABLES = {
    **{name: f"{name}(half_life=20)" for name in ("exact", "closure", "geometric")},
    **{f"subset_{p}": f"subset({p}, half_life=20)" for p in (1, 2, 3)},
    "mean_female": "mean(female)",
    "absdiff_within_female": "absdiff_within(female)",
}
STUDIES = {
    "enron-multicast": {"nodes": REAL / "enron-multicast" / "nodes.csv"},
    "les-miserables": {"nodes": REAL / "les-miserables" / "nodes.csv", "directed": False},
    "vis-teams": {"citing": True},
}


def statistics(name, rows, columns):
    """Compute eventnet's ``columns`` for rows of sets, which are in time order."""
    known = MISERABLES if name == "les-miserables" else ENRON_TERMS | MORE_ENRON_TERMS
    terms = [known.get(own, own[:-2] + f"({own[-1]})" if own[-1].isdigit() else own) for own in columns]
    study = remscale.Study.from_tables(REAL / name / "events.csv", network="hyper", **STUDIES[name])
    store = study.run("ingest").store
    assert not store.manifest.set_aside
    number = {own: k for k, own in enumerate(store.nodes("id").to_pylist())}

    def sets(cells):
        lists = [sorted(number[own] for own in cell.split(";") if own) for cell in cells]
        return NodeSets(np.cumsum([0, *map(len, lists)]), np.array([k for own in lists for k in own], np.int32))

    sides = sets(rows.get("senders", rows.get("members"))), sets(rows.get("receivers", [""] * len(rows)))
    found = TermColumns(terms, History.of(store)).of_sets(Hyperedges(*sides, rows.time.to_numpy(float, copy=True)))
    return pd.DataFrame(dict(zip(columns, found.values(), strict=True)))


def read(name, table):
    text = dict.fromkeys(("senders", "receivers", "members"), str)
    return pd.read_csv(next((REAL / name).glob(f"{table}.csv*")), dtype=text)


def expected_fit(name):
    rows = read(name, "expected").set_index("term")
    return rows.dropna(), rows.estimate["log_likelihood"]


def assert_same_fit(result, name):
    (rows, log_likelihood), found = expected_fit(name), result.coefficients()
    scale = np.maximum(rows.estimate.abs(), rows.se).to_numpy()
    for column in ("estimate", "se"):
        assert_allclose(found[column] / scale, rows[column] / scale, rtol=0, atol=1e-6)
    assert result.summary()["log_likelihood"] == pytest.approx(log_likelihood, rel=1e-8)


@pytest.mark.parametrize("name", STUDIES)
def test_the_statistics_are_eventnets(name):
    expected = read(name, "statistics")
    rows = expected[["event"]].merge(read(name, "events"))
    expected = expected.drop(columns="event")
    scale = np.maximum(expected.abs(), 1)
    assert_allclose(statistics(name, rows, expected.columns) / scale, expected / scale, rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", ["enron-multicast", "vis-teams"])
def test_the_fit_on_the_listed_controls_is_coxphs(name):
    events, controls = read(name, "events"), read(name, "controls")
    cases = events[events.event.isin(controls.event)].assign(case=1)
    rows = pd.concat([cases, controls.merge(events[["event", "time"]]).assign(case=0)])
    rows = rows.sort_values("time", kind="stable").reset_index()
    table = np.log1p(statistics(name, rows, expected_fit(name)[0].index)).assign(case=rows.case, stratum=rows.event)
    assert_same_fit(remscale.fit(table, format="case-control", kind="linear"), name)


def fit_miserables(**keys):
    terms = [MISERABLES[name] for name in expected_fit("les-miserables")[0].index]
    path = REAL / "les-miserables" / "events.csv"
    return remscale.fit(path, terms, network="hyper", max_size=2, **STUDIES["les-miserables"], **keys)


def test_cox_on_all_sets_is_coxphs():
    assert_same_fit(fit_miserables(kind="cox"), "les-miserables")


@pytest.mark.parametrize("seed", [0, 1])
def test_the_default_sampled_fit_is_within_half_an_error_of_the_exact_one(seed):
    exact, sampled = expected_fit("les-miserables")[0], fit_miserables(kind="linear", seed=seed).coefficients()
    assert abs((sampled.estimate.to_numpy() - exact.estimate) / exact.se).max() < 0.5
