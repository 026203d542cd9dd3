"""Node effects against a known truth and against plain dummy variables, and all that uses them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from studies import call, exported, write_study

import remscale
from benchmarks.node_effects import RANDOM, SLOPE, uneven_nodes
from remscale import InputError, Study
from remscale.model.nodes import fitting

TRIAD = "log1p(transitivity)"
SMALL = uneven_nodes(30, 600, seed=0) | {"kind": "linear", "proposal": "uniform", "controls": 5}


@pytest.fixture(scope="module")
def study():
    return Study.from_tables(terms=["receiver.x", TRIAD, *RANDOM], **SMALL)


def test_a_variance_of_one_is_recovered_at_five_events_a_node_and_the_false_triads_vanish():
    data, terms = uneven_nodes(1500, 7500, seed=0) | {"kind": "linear", "candidates": 32}, ["receiver.x", TRIAD]
    assert remscale.fit(terms=terms, **data).coefficients().lower[1] > 1
    result = remscale.fit(terms=[*terms, *RANDOM], **data)
    assert_allclose([own["variance"] for own in result.summary()["node_effects"].values()], 1, atol=0.15)
    found = result.coefficients()
    assert (found.lower < [SLOPE, 0]).all() and (found.upper > [SLOPE, 0]).all()


@pytest.mark.parametrize("variance", [0, 1])
def test_with_one_control_the_variance_is_not_too_low(variance):
    data = uneven_nodes(8000, 40_000, 1, variance) | {"kind": "linear", "proposal": "uniform"}
    found = remscale.fit(terms=["receiver.x", *RANDOM], **data).summary()["node_effects"]
    assert_allclose([own["variance"] for own in found.values()], variance, atol=0.15 if variance else 0.05)


def test_the_fit_and_its_errors_are_those_of_penalised_dummies(study):
    result, rows = study.fit(), exported(study)
    effects, found = result.node_effects(), result.coefficients()
    dummies = np.array([rows[term] == level for term, level in zip(effects.term, effects.level, strict=True)]).T
    x = np.c_[rows[["receiver.x", TRIAD]], dummies].reshape(-1, 6, 2 + len(effects))
    variances = effects.term.map({term: own["variance"] for term, own in study.summary()["node_effects"].items()})
    at, precision = np.r_[found.estimate, effects.estimate], np.r_[0, 0, 1 / variances]
    p = np.exp(x @ at) / np.exp(x @ at).sum(axis=1, keepdims=True)
    centred = x - np.einsum("em,emk->ek", p, x)[:, None]
    assert_allclose(centred[:, 0].sum(axis=0), precision * at, atol=1e-5)
    covariance = np.linalg.inv(np.einsum("em,emk,eml->kl", p, centred, centred) + np.diag(precision))
    assert_allclose(np.r_[found.se, effects.se], np.sqrt(covariance.diagonal()), rtol=1e-5)
    assert_allclose(result.score(rows), (x @ at).ravel(), atol=1e-9)
    assert effects.events.tolist() == dummies[rows.case == 1].sum(axis=0).tolist()
    assert (found.cluster_se < 2 * found.se).all()


@pytest.mark.parametrize("controls", [1, 10])
def test_the_errors_for_many_levels_are_near_the_exact_ones(controls, monkeypatch):
    data = uneven_nodes(400, 4000, 2) | {"kind": "linear", "proposal": "uniform", "controls": controls}
    terms = ["receiver.x", TRIAD, "random(sender, variance=1)", "random(receiver, variance=1)"]
    exact = remscale.fit(terms=terms, **data)
    monkeypatch.setattr(fitting, "MOST_DENSE", 0)
    estimated = remscale.fit(terms=terms, **data)
    assert_allclose(estimated.coefficients().se, exact.coefficients().se, rtol=0.1)
    assert abs(estimated.coefficients().estimate - exact.coefficients().estimate).max() < 0.01
    assert np.median(estimated.node_effects().se / exact.node_effects().se) == pytest.approx(1, abs=0.1)


def test_fixed_effects_of_an_attribute_are_those_of_its_levels_with_missing_as_one():
    nodes = SMALL["nodes"].assign(firm=[10, 20, 30, None, 20] * 6, label=["a", "b", "c", "none", "b"] * 6)
    data = SMALL | {"nodes": nodes, "base": {"receiver.label": "a"}}
    plain = remscale.fit(terms=["receiver.x", "receiver.label"], **data).coefficients()
    fixed = remscale.fit(terms=["receiver.x", "fixed(receiver.firm)"], **data | {"base": {}})
    effects = fixed.node_effects().set_index("level").estimate
    assert_allclose(fixed.coefficients()[["estimate", "se"]], plain[["estimate", "se"]][:1], rtol=1e-5)
    by_name = plain.set_index("term").estimate[[f"receiver.label[{level}]" for level in ("b", "c", "none")]]
    assert_allclose(effects[["20", "30", "(missing)"]] - effects["10"], by_name, atol=1e-5)


def test_fixed_effects_have_no_limit_of_levels_and_a_node_that_never_receives_has_no_finite_one():
    data = uneven_nodes(400, 4000, 3) | {"kind": "linear", "proposal": "uniform", "controls": 10}
    effects = remscale.fit(terms=[TRIAD, "fixed(receiver)"], **data).node_effects()
    assert len(effects) == 400
    assert ((effects.events == 0) == (effects.estimate == -np.inf)).all() and 0 < (effects.events == 0).sum() < 100


def test_undirected_events_share_one_effect_for_both_ends():
    data = SMALL | {"directed": False, "kind": "cox", "controls": None, "proposal": None}
    effects = remscale.fit(terms=["log1p(inertia)", "fixed(node)"], **data).node_effects()
    assert effects.events.sum() == 1200
    assert np.corrcoef(effects.estimate, np.log(effects.events))[0, 1] > 0.98


@pytest.mark.parametrize("kind", ["spline", "dream"])
def test_curves_lose_the_false_triadic_effect_too(kind):
    data = uneven_nodes(150, 2000, 4) | {"kind": kind, "proposal": "uniform", "controls": 8}
    result = remscale.fit(terms=["receiver.x", TRIAD, *RANDOM], **data)
    triad, slope = result.contrast(TRIAD, 0, 1.5).iloc[0], result.contrast("receiver.x", -1, 1).iloc[0]
    assert triad.lower < 0 < triad.upper < 0.6
    assert slope.lower < 2 * SLOPE < slope.upper and slope.se > 0.12  # 150 nodes tell no more, whatever the events


def test_predictions_use_the_effects_by_id_even_if_the_nodes_are_numbered_anew(study, tmp_path):
    study.fit().save(tmp_path / "model.npz")
    nodes = pd.concat([pd.DataFrame({"id": [-1], "x": [0.0]}), SMALL["nodes"]])
    result = remscale.load(
        tmp_path / "model.npz", Study.from_tables(terms=study.settings.model.terms, **SMALL | {"nodes": nodes})
    )
    found = result.expected(["random(receiver)"]).set_index("receiver").expected
    effects = result.node_effects().query("term == 'random(receiver)'").set_index("level").estimate
    assert np.corrcoef(np.log(found[[*effects.index, "-1"]]), [*effects, 0])[0, 1] > 0.995
    before, after = (own.predict("3", k=31).set_index("receiver").score for own in (study.fit(), result))
    assert_allclose(after[before.index], before)
    counts = study.fit().expected()
    assert np.corrcoef(counts.observed, counts.expected)[0, 1] > 0.97


def test_evaluation_checks_and_the_report_use_the_effects(study):
    plain = Study.from_tables(terms=["receiver.x"], **SMALL)
    gains = [own.evaluate()["methods"]["linear"]["log_likelihood"]["estimate"] for own in (study, plain)]
    assert gains[0] > gains[1] + 0.3
    fits = remscale.compare([plain.fit(), study.fit()]).fits
    assert 40 < fits.df.iloc[1] < 62 and fits.aic.iloc[1] < fits.aic.iloc[0]
    assert study.fit().simulate(300).events.receiver.value_counts().iloc[0] > 30
    assert study.fit().check().p.min() > 0.001
    assert "Node effects" in study.report().read_text()


def test_the_command_line_writes_the_effects_and_shards_alone_give_the_same(study, tmp_path):
    for name in ("events", "nodes"):
        SMALL[name].to_parquet(tmp_path / f"{name}.parquet")
    keys = {key: value for key, value in SMALL.items() if key != "events"} | {"nodes": "nodes.parquet"}
    path = write_study(tmp_path / "study.toml", source="events.parquet", terms=list(study.settings.model.terms), **keys)
    call("node-effects", path, tmp_path / "nodes.csv")
    assert_allclose(pd.read_csv(tmp_path / "nodes.csv").estimate, study.fit().node_effects().estimate)
    alone = remscale.fit_shards(tmp_path / "study.out" / "shards", kind="linear").node_effects()
    assert_allclose(alone.estimate, study.fit().node_effects().estimate)


@pytest.mark.parametrize(
    ("terms", "keys", "message"),
    [
        ([TRIAD, "random(sender)"], {"receiver_choice": True}, "constant within every risk set"),
        (["receiver.x", "fixed(receiver)"], {}, "determined by the fixed effects"),
        ([TRIAD, "random(pair)"], {}, "give sender, receiver or node"),
        ([TRIAD, "random(sender):inertia"], {}, "stands by itself"),
        ([TRIAD, "log1p(random(sender))"], {}, "inside no other term"),
        ([TRIAD, "random(sender, variance=0)"], {}, "above 0"),
        (["random(sender)"], {}, "another term"),
        ([TRIAD, "random(sender)"], {"likelihood": "timing"}, "does not go with node effects"),
        ([TRIAD, "fixed(sender)"], {"variances": "ml"}, "would do nothing"),
    ],
)
def test_what_cannot_be_fitted_is_refused(terms, keys, message):
    with pytest.raises(InputError, match=message):
        remscale.fit(terms=terms, **SMALL | keys)
