"""Expected values: R's survival 3.5.3 and timereg 2.0.5 for irvine-50, and brute force for hep-th."""

import csv

import numpy as np
import pytest
from real_networks import DATA, NIPS, ONE, hep_th, irvine, irvine_50, needs_data

from remscale.data_specs.model import Model
from remscale.data_specs.settings.sample import Sample
from remscale.features.shards.build import build_shards
from remscale.model.exact.fitting import fit_exact
from remscale.model.sampled import fit_sampled

pytestmark = needs_data
HEP_TH = {
    "receiver_indegree": 0.01201329,
    "second_order_indegree": 0.0001361000,
    "receiver_indegree(window=180)": 0.02327196,
    "seller": -0.001150957,
    "broker": -0.0006607028,
    "buyer": -0.003717160,
    "receiver_outdegree": 0.03009882,
    "second_order_outdegree": 0.0009270544,
}


@pytest.mark.parametrize(("kind", "column"), [("cox", "cox"), ("aalen", "aalen_cumulative")])
def test_irvine_50_matches_r(tmp_path, kind, column):
    model = Model(kind=kind, terms=NIPS)
    summary = fit_exact(irvine_50(tmp_path), None, Sample(start=1083877564), model, ONE).summary()
    with (DATA / "irvine-50" / "expected.csv").open() as file:
        expected = {row["term"]: row for row in csv.DictReader(file) if row[column]}
    assert summary["events_modelled"] == 480 and summary["coefficients"].keys() == expected.keys()
    for term, found in summary["coefficients"].items():
        assert found["estimate"] == pytest.approx(float(expected[term][column]), rel=1e-5)
        assert found["se"] == pytest.approx(float(expected[term][f"{kind}_se"]), rel=1e-5)
    assert summary["log_likelihood"] == (pytest.approx(-3339.92120, abs=1e-5) if kind == "cox" else None)


@pytest.mark.slow
def test_hep_th_matches_brute_force(tmp_path):
    model = Model(kind="cox", terms=tuple(HEP_TH))
    summary = fit_exact(hep_th(tmp_path), None, Sample(start=11464, end=11585), model, ONE).summary()
    assert summary["events_modelled"] == 18_158
    assert summary["log_likelihood"] == pytest.approx(-171603.3913, abs=1e-3)
    assert {term: row["estimate"] for term, row in summary["coefficients"].items()} == pytest.approx(HEP_TH, rel=1e-5)


def test_on_irvine_counter_matching_halves_an_error_and_more_controls_near_the_exact_fit(tmp_path):
    store = irvine(tmp_path / "store")
    terms = tuple(f"log1p({term})" for term in ("sender_outdegree", "receiver_indegree", "reciprocity"))
    exact = fit_exact(store, None, Sample(), Model(kind="cox", terms=terms), ONE).summary()["coefficients"]
    gap, se = {}, {}
    for design in (None, "partners"):
        for controls in (1, 30):
            sample = Sample(controls=controls, counter_match=design)
            shards = build_shards(store, None, sample, terms, tmp_path / "shards", ONE)
            found = fit_sampled(shards, Model(kind="linear", terms=terms), ONE).summary()["coefficients"]
            gap[design, controls] = np.linalg.norm([found[t]["estimate"] - exact[t]["estimate"] for t in terms])
            se[design, controls] = found["log1p(reciprocity)"]["se"]
    assert all(gap[design, 30] < gap[design, 1] for design in (None, "partners"))
    assert all(se["partners", controls] <= se[None, controls] / 2 for controls in (1, 30))
