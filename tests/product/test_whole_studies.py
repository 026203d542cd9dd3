"""Whole studies, against the planted effects of synthetic data and the published answers for real data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from studies import REAL, exported, needs_real_data

import remscale
from remscale import Study
from remscale.data_specs.settings.sample import Sample
from remscale.features.synth.world import PLANTED
from remscale.features.synth.writing import synth


@pytest.mark.slow
def test_dream_recovers_the_planted_effects(tmp_path):
    # With few citations for each patent, few are drawn twice and set aside.
    study = Study.open(synth(tmp_path, 300_000, seed=3, patents=150_000, vectors=True))
    curves, summary = study.fit().effects(), study.summary()
    assert summary["events_modelled"] + sum(summary["set_aside"].values()) == 300_000
    controls = exported(Study(replace(study.settings, sample=Sample(proposal="uniform")), tmp_path / "uniform")).query(
        "case == 0"
    )
    truth = {term: effect(controls[term].to_numpy()) for term, effect in PLANTED.items()}
    # The year curve is held to no trend, and age carries it.
    slope = np.polyfit(controls.receiver_year, truth["receiver_year"], 1)[0]
    truth["receiver_year"] -= slope * controls.receiver_year.to_numpy()
    truth["receiver_age"] -= slope * controls.receiver_age.to_numpy() / 365.25
    for term, curve in curves.groupby("term"):
        fitted = np.interp(controls[term], curve.x, curve.estimate)
        assert abs(fitted.mean()) < 0.01, term
        # The weakest planted effect has a standard deviation of 0.15.
        assert np.std(fitted - truth[term]) < 0.04, term
    assert set(curves.term) == set(PLANTED)


def test_nothing_is_found_where_there_is_no_effect():
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(4000), "time": np.arange(4000) // 40})
    senders = rng.integers(400, 4000, 30_000)
    events = pd.DataFrame({"sender": senders, "receiver": rng.integers(0, senders // 40 * 40)})
    terms = ["receiver_age", "receiver_references", "receiver_indegree", "time_since_received"]
    linear = remscale.fit(events, terms, kind="linear", nodes=nodes).summary()["coefficients"]
    assert all(abs(row["estimate"]) < 3 * row["se"] for row in linear.values())
    assert max(remscale.fit(events, terms, nodes=nodes).summary()["importance"].values()) < 0.03


@needs_real_data
@pytest.mark.parametrize(
    ("source", "keys", "modelled", "rows"),
    [
        (
            "patent-tree",
            {"columns": {"sender": "patent_id", "receiver": "citation_id", "time": "date"}},
            10_445,
            24_369,
        ),
        ("vis-papers/events.csv.gz", {"nodes": REAL / "vis-papers/nodes.csv.gz"}, 13_010, 13_173),
        (
            "hep-th/events.csv.gz",
            {"nodes": REAL / "hep-th/nodes.csv.gz", "start": 11464, "end": 11585},
            18_158,
            351_524,
        ),
    ],
)
def test_the_counts_of_real_data(source, keys, modelled, rows):
    summary = remscale.fit(REAL / source, ["receiver_age", "receiver_indegree"], **keys).summary()
    assert summary["events_modelled"] == modelled
    assert modelled + summary["history_only"] + sum(summary["set_aside"].values()) == rows


@needs_real_data
def test_the_linear_fit_of_the_dream_papers_sample():
    terms = ["lag", "sim", "jac_sim", "rec_outd"]
    summary = remscale.fit(REAL / "patent-case-control", terms, kind="linear", format="case-control").summary()
    found = pd.DataFrame(summary["coefficients"])[terms]
    assert summary["log_likelihood"] == pytest.approx(-979.89866, abs=1e-5)
    np.testing.assert_allclose(found.loc["estimate"], [-1.696910e-4, 15.855526, 2.987872, 2.962182e-3], rtol=1e-6)
    np.testing.assert_allclose(found.loc["se"], [1.348800e-5, 0.506177, 0.155654, 9.700406e-4], rtol=1e-5)
