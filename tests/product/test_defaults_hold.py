"""Where the model is wrong, default fits still give the answer on whole risk sets, with errors that hold."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from studies import REAL, call, exported, needs_real_data, write_study

import remscale
from remscale import InputError, Study
from remscale.features.history.history import History
from remscale.model.checks.hazard import baseline_hazard
from remscale.model.exact.likelihoods import likelihood_at
from remscale.model.exact.problem import ExactProblem
from remscale.model.pilot import rounds
from remscale.pipeline.resources import Resources

TERMS = ["log1p(sender_outdegree)", "log1p(receiver_indegree)", "log1p(inertia)", "log1p(reciprocity)"]


def chatter(n_events=5000, n_nodes=150, seed=0):
    """People differ in ways that no term sees, and half of the messages answer one of the last few."""
    rng, rows = np.random.default_rng(seed), []
    talk, appeal = (own / own.sum() for own in rng.lognormal(0, 0.8, (2, n_nodes)))
    fresh = np.c_[rng.choice(n_nodes, n_events, p=talk), rng.choice(n_nodes, n_events, p=appeal)]
    for time, pair in enumerate(fresh.tolist()):
        rows.append([*(rows[-rng.integers(1, 9)][1::-1] if time > 9 and rng.random() < 0.5 else pair), time])
    return pd.DataFrame(rows, columns=["sender", "receiver", "time"])


def fit(kind="linear", terms=TERMS, **keys):
    return remscale.fit(chatter(), terms, kind=kind, network="repeated", **keys)


@pytest.fixture(scope="module")
def fits():
    return {
        "cox": fit("cox"),
        "model": fit(),
        "uniform": fit(proposal="uniform"),
        "curves": fit("spline", ["inertia", "reciprocity"]),
    }


def gap(result, exact):
    return (result.coefficients().estimate - exact.coefficients().estimate).abs().max()


def test_the_default_is_the_exact_answer_and_uniform_controls_say_that_they_are_not(fits):
    assert gap(fits["model"], fits["cox"]) < 0.04 and gap(fits["uniform"], fits["cox"]) > 0.5
    assert_allclose(fits["model"].coefficients().cluster_se, fits["cox"].coefficients().cluster_se, rtol=0.2)
    assert max(fits["model"].summary()["gap"].values()) < 0.02 and fits["uniform"].summary()["gap"] is None
    assert "unknown gap" in str(fits["uniform"]) and "unknown gap" not in str(fits["model"])


def test_one_control_from_the_model_is_enough(fits):
    result = fit(controls=1)
    assert exported(result.study).groupby("event").size().max() == 2
    assert gap(result, fits["cox"]) < 0.1


def test_the_check_finds_the_gap_of_a_poor_mixture_and_draws_more(fits, monkeypatch):
    monkeypatch.setattr(rounds, "best_shares", lambda *args, **options: {"uniform": 1.0})
    poor, mended = fit(controls=8, candidates=8), fit(controls=8)
    assert gap(poor, fits["cox"]) > 0.2 and "Raise candidates" in str(poor)
    assert mended.summary()["sampling"]["candidates"] > 100 and gap(mended, fits["cox"]) < gap(poor, fits["cox"]) / 2


def test_the_zero_the_density_the_importance_and_the_hazard_are_those_of_the_risk_sets(fits):
    result, exact = fits["model"], fits["cox"].model
    slopes = result.coefficients().estimate.to_numpy()
    zeros = -result.effects().query("x == 0").estimate / slopes
    assert_allclose(zeros, exact.centre, atol=0.02)
    uniform = exported(fits["uniform"].study).query("case == 0")
    assert_allclose(list(result.summary()["importance"].values()), uniform[TERMS].std() * abs(slopes), rtol=0.15)
    assert result.model.banded[TERMS[2]].density[0] == pytest.approx((uniform[TERMS[2]] == 0).mean(), abs=0.02)
    shards, context = result.study.run().shards, fits["cox"].study.run()
    problem = ExactProblem(History.of(context.store), context.settings.sample, TERMS)
    breslow = np.exp(likelihood_at(problem, slopes).log_hazard - slopes @ problem.origin).sum()
    assert baseline_hazard(result.model, shards, Resources()).cumulative[-1] == pytest.approx(breslow, rel=0.03)


def test_shards_say_when_they_were_drawn_for_another_model(fits):
    folder = fits["model"].study.out / "shards"
    same, other = (remscale.fit_shards(folder, kind="linear", terms=terms) for terms in ((), tuple(TERMS[:2])))
    assert same.summary()["gap"] == fits["model"].summary()["gap"]
    assert other.summary()["gap"] is None and "drawn for other terms" in str(other)


def test_a_term_that_varies_only_after_the_pilot_is_still_fitted():
    changes = pd.DataFrame({"id": range(40), "time": 4500, "x": 1})
    result = fit(terms=[*TERMS, "sender.x"], nodes=pd.DataFrame({"id": range(150), "x": 0}), changes=changes)
    assert result.summary()["sampling"]["proposal"] == "model" and len(result.coefficients()) == 5
    assert "unknown gap" in str(result)


@pytest.mark.parametrize("kind", ["linear", "cox"])
@pytest.mark.slow
def test_coin_flips_are_seldom_significant(kind):
    rng, found = np.random.default_rng(0), []
    for _ in range(3):
        nodes = pd.DataFrame({"id": range(150), **{f"c{k}": rng.integers(2, size=150) for k in range(8)}})
        placebos = [f"{side}.c{k}" for side in ("sender", "receiver") for k in range(8)]
        found.append(fit(kind, ["log1p(reciprocity)", *placebos], nodes=nodes).coefficients()[1:])
    found = pd.concat(found)
    assert (found.p < 0.05).mean() < 0.13 and (abs(found.estimate / found.se) > 1.96).mean() > 0.35


@pytest.mark.parametrize("kind", ["linear", "cox"])
def test_the_summary_and_the_figure_say_what_was_clustered(kind):
    nodes = pd.DataFrame({"id": range(150), "firm": [None if k % 50 == 0 else f"f{k % 20}" for k in range(150)]})
    named, none = (fit(kind, nodes=nodes, cluster=own) for own in (["sender", "receiver.firm"], "none"))
    assert named.summary()["clustered_by"] == "sender, receiver.firm" and "only" in str(named)
    captions = [" ".join(" ".join(text.get_text() for text in own.plot().texts).split()) for own in (named, none)]
    assert "clustered by sender, receiver.firm" in captions[0] and "independent" in captions[1]
    table, plain = named.coefficients(), none.coefficients()
    assert_allclose(table.z, table.estimate / np.maximum(table.se, table.cluster_se))
    assert_allclose(plain.z, table.estimate / table.se)
    for own, message in (
        (["sendr"], "Did you mean 'sender'"),
        (["receiver.frim"], "Did you mean 'firm'"),
        (["none", "pair"], "alone"),
    ):
        with pytest.raises(InputError, match=message):
            fit(kind, nodes=nodes, cluster=own)


@pytest.mark.parametrize("name", ["cox", "model"])
def test_a_linear_contrast_is_a_multiple_of_its_coefficient(fits, name):
    row, found = fits[name].coefficients().iloc[3], fits[name].contrast("log1p( reciprocity )", 1, [3, 1]).iloc[0]
    assert_allclose(
        found[["estimate", "lower", "upper"]].astype(float), 2 * row[["estimate", "lower", "upper"]].astype(float)
    )
    assert (found.ratio, found.ratio_lower, found.z) == pytest.approx(
        (np.exp(2 * row.estimate), np.exp(2 * row.lower), row.z)
    )
    line = fits[name].effects(anchor={TERMS[3]: 1}).query("term == @TERMS[3]")
    assert_allclose(line.estimate, row.estimate * (line.x - 1), atol=1e-9)


def test_contrasts_of_curves_agree_with_scores_and_with_anchored_bands(fits, tmp_path):
    fits["curves"].save(tmp_path / "model.npz")
    result = remscale.load(tmp_path / "model.npz")
    found = result.contrast("inertia", 1, [0, 1, 4])
    assert_allclose(
        found.estimate + result.score({"inertia": 1, "reciprocity": 0}),
        result.score({"inertia": [0, 1, 4], "reciprocity": 0}),
    )
    curve = result.effects(anchor={"inertia": 1}).query("term == 'inertia' and x in [0, 1, 4]")
    assert_allclose(curve[["estimate", "lower", "upper"]], found[["estimate", "lower", "upper"]], atol=1e-12)
    assert found.upper[1] == found.lower[1] == 0 < found.se[2]
    assert "inertia is measured from 1." in result.plot(anchor={"inertia": 1}).texts[0].get_text()
    for arguments, message in (
        (("inertya", 0, 1), "Did you mean 'inertia'"),
        (("inertia", "a", 1), "numbers"),
        (("inertia", [0, 1], [1, 2, 3]), "as many"),
    ):
        with pytest.raises(InputError, match=message):
            result.contrast(*arguments)


def test_contrasts_of_levels_from_the_command_line(tmp_path):
    chatter(600, 12).to_csv(tmp_path / "e.csv", index=False)
    pd.DataFrame({"id": range(12), "team": ["a", "b", "c"] * 4}).to_csv(tmp_path / "n.csv", index=False)
    path = write_study(
        tmp_path / "s.toml",
        source="e.csv",
        nodes="n.csv",
        network="repeated",
        kind="spline",
        terms=["sender.team", "inertia(window=50)"],
    )
    table = Study.open(path).fit().coefficients().set_index("term").estimate
    assert float(call("contrast", path, "sender.team", "b", "c").split()[15]) == pytest.approx(
        table["sender.team[c]"] - table["sender.team[b]"], rel=1e-4
    )
    assert "-1" in call("contrast", path, "inertia(window=50)", -1, 2)
    call("effects", path, tmp_path / "out.csv", "--anchor", "sender.team=b", "--anchor", "inertia(window=50)=2")
    assert pd.read_csv(tmp_path / "out.csv").query("estimate == 0").x.tolist() == [1, 2]


def test_hidden_quality_changes_who_is_cited_and_nothing_else(tmp_path):
    plain, hidden = (remscale.synth(tmp_path / str(sd), 20_000, quality=sd).parent for sd in (0.0, 1.5))
    assert (plain / "g_patent.tsv").read_bytes() == (hidden / "g_patent.tsv").read_bytes()
    tops = [
        pd.read_csv(own / "g_us_patent_citation.tsv", sep="\t", dtype=str).citation_patent_id.value_counts()[:30].sum()
        for own in (plain, hidden)
    ]
    assert tops[1] > 1.2 * tops[0]


@needs_real_data
def test_enron_by_default_is_exact_cox():
    keys = {
        "columns": {"sender": "sender.id", "receiver": "receiver.id"},
        "where": {"type": ["email"]},
        "network": "repeated",
    }
    exact, sampled = (remscale.fit(REAL / "enron/enron_events.csv.gz", kind=kind, **keys) for kind in ("cox", "linear"))
    assert gap(sampled, exact) < 0.04


@needs_real_data
def test_one_way_errors_on_irvine_50_are_those_of_coxph():
    folder, found = REAL / "irvine-50", pd.read_csv(Path(__file__).with_name("irvine_50_clustered.csv"), comment="#")
    keys = {"nodes": folder / "nodes.csv", "network": "first-contact", "start": 1083877564, "kind": "cox"}
    for cluster in ("sender", "receiver", "pair"):
        result = remscale.fit(folder / "events.csv", list(found.term), cluster=cluster, **keys)
        assert_allclose(result.coefficients().cluster_se, found[cluster], rtol=1e-5)
