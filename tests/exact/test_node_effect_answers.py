"""Node effects against coxme, coxph and mgcv, on real data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from studies import REAL, needs_real_data

import remscale
from remscale.features.history.history import History
from remscale.features.terms import build_term

pytestmark = needs_real_data

TERMS, ENDS = ["reciprocity", "transitivity"], ("sender", "receiver")
KEYS = {"nodes": REAL / "irvine-50" / "nodes.csv", "network": "first-contact", "start": 1083877564}
EVENTS, ANSWERS = REAL / "irvine-50" / "events.csv", REAL / "irvine-50-frailty"
RANDOM = ["random(sender)", "random(receiver)"]


def assert_as_expected(result, model, tolerance):
    rows = pd.read_csv(ANSWERS / "expected.csv").query("model == @model").set_index("term")
    summary, found = result.summary(), result.coefficients()
    assert_allclose(found[["estimate", "se"]], rows.loc[TERMS, ["estimate", "se"]], rtol=tolerance)
    assert (summary["criterion"] or summary["log_likelihood"]) == pytest.approx(
        rows.estimate["log_likelihood"], abs=1e-5
    )
    if model != "fixed_effects":
        variances = [own["variance"] for own in summary["node_effects"].values()]
        assert_allclose(variances, rows.estimate[[f"{end}_variance" for end in ENDS]], rtol=tolerance)


@pytest.mark.parametrize(
    ("model", "terms", "tolerance"),
    [("given", ["random(sender, variance=0.5)", "random(receiver, variance=0.25)"], 1e-6), ("estimated", RANDOM, 1e-3)],
)
def test_cox_with_random_effects_is_coxmes(model, terms, tolerance):
    result = remscale.fit(EVENTS, [*TERMS, *terms], kind="cox", variances="ml", cluster="none", **KEYS)
    assert_as_expected(result, f"{model}_variances", tolerance)
    expected = pd.read_csv(ANSWERS / "effects.csv", dtype={"id": str}).set_index("id")
    for end, term in zip(ENDS, terms, strict=True):
        found = result.node_effects().set_index("term").loc[term]
        assert_allclose(found.estimate, expected.loc[found.level, f"{end}_{model}"], atol=tolerance)


def test_cox_with_fixed_effects_is_coxphs():
    result = remscale.fit(EVENTS, [*TERMS, "fixed(sender)", "fixed(receiver)"], kind="cox", cluster="none", **KEYS)
    assert_as_expected(result, "fixed_effects", 1e-6)


def test_the_fit_on_listed_controls_is_mgcvs():
    controls = pd.read_csv(ANSWERS / "controls.csv").assign(case=0)
    cases = pd.read_csv(EVENTS).drop_duplicates(list(ENDS)).query("time in @controls.time").assign(case=1)
    rows = pd.concat([cases, controls]).sort_values("time").astype({end: str for end in ENDS})
    study = remscale.Study.from_tables(EVENTS, **KEYS)
    history = History.of(study.run("ingest").store)
    pairs = [history.network().numbers(rows[end]) for end in ENDS]
    values = {term: build_term(term, history).values(*pairs, np.array(rows.time, float)) for term in TERMS}
    table = rows.assign(stratum=rows.time, **values)
    result = remscale.fit(table, [*TERMS, *RANDOM], format="case-control", kind="linear", variances="reml")
    assert_as_expected(result, "one_control_reml", 1e-3)
