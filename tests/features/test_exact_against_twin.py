import json
import subprocess
import sys
from copy import copy
from types import SimpleNamespace

import exact_twin as twin
import numpy as np
import pytest
from numpy.testing import assert_allclose
from stream_twin import ONE, SETTINGS, make_stream

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.features.history.history import History
from remscale.model.exact import moments as exact_moments
from remscale.model.exact import problem as exact_problem
from remscale.model.exact.cox import fit_cox
from remscale.model.exact.fitted import AalenFit, CoxFit
from remscale.model.exact.fitting import fit_exact
from remscale.model.exact.likelihoods import likelihood_at
from remscale.model.exact.problem import ExactProblem
from remscale.model.linear_design import Factor, LinearDesign, Product
from remscale.pipeline.resources import Resources

TERMS = {
    "nodes": ["receiver_indegree", "receiver_outdegree(window=3)", "receiver.size", "receiver.team"],
    "paths": [
        "receiver_indegree",
        "second_order_indegree",
        "log1p(seller)",
        "buyer(window=3)",
        "pair.distance",
    ],
    "pairs": [
        "sender_outdegree",
        "receiver_indegree(window=3)",
        "reciprocity",
        "transitivity(window=3)",
        "four_cycle",
    ],
    "decay": ["receiver_indegree(half_life=2)", "shared_senders(half_life=2)", "time_since_reverse"],
    "dense": ["receiver_age", "class_jaccard", "second_order_outdegree", "absdiff(size):receiver_indegree"],
}
CASES = [(setting, terms) for setting in SETTINGS for terms in TERMS if setting != "two-mode"]
TERMS["two-mode"] = ["sender_outdegree", "receiver_indegree", "inertia(window=3)", "four_cycle"]
CASES.append(("two-mode", "two-mode"))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    made = {}

    def get(setting):
        if setting not in made:
            stream = make_stream(**SETTINGS[setting], seed=3)
            made[setting] = stream, stream.store(tmp_path_factory.mktemp("store"), partition_events=60)
        return made[setting]

    return get


@pytest.mark.parametrize(("setting", "terms"), CASES)
def test_the_partial_likelihood_equals_brute_force_however_large_the_coefficients(stored, setting, terms):
    stream, store = stored(setting)
    problem = ExactProblem(History.of(store), stream.sample, TERMS[terms])
    swept = terms == "dense" or (terms == "decay" and problem.risk.fixed_sender)
    assert problem.moments.method == ("sweep" if swept else "cached")
    groups = twin.expand(stream, problem.design.names)
    spread = np.vstack([x for _, x, _ in groups]).std(axis=0) + 0.1
    for seed, scale in enumerate([0, 0.3, 3, 10, 10, 25]):
        beta = np.random.default_rng(seed).normal(size=spread.size) * scale / spread
        found, expected = likelihood_at(problem, beta), twin.cox(groups, beta)
        assert_allclose(found.log_likelihood, expected[0], rtol=1e-9)
        assert_allclose(found.residuals / spread, expected[1] / spread, atol=1e-6)
        assert_allclose(*(x / np.outer(spread, spread) for x in (found.information, expected[2])), atol=1e-5)


@pytest.mark.parametrize("setting", ["citation", "repeated", "first contact", "receiver choice"])
@pytest.mark.parametrize("terms", ["nodes", "dense"])
def test_cox_finds_the_maximum_and_its_errors(stored, setting, terms):
    stream, store = stored(setting)
    summary = fit_exact(
        store, None, stream.sample, Model(kind="cox", terms=tuple(TERMS[terms]), cluster="sender"), ONE
    ).summary()
    coefficients = summary["coefficients"].values()
    beta = np.array([row["estimate"] for row in coefficients])
    log_likelihood, residuals, information = twin.cox(twin.expand(stream, summary["coefficients"]), beta)
    covariance = np.linalg.inv(information)
    assert residuals.sum(axis=0) @ covariance @ residuals.sum(axis=0) < 1e-9
    assert summary["log_likelihood"] == pytest.approx(log_likelihood, rel=1e-10)
    assert_allclose([row["se"] for row in coefficients], np.sqrt(np.diag(covariance)), rtol=1e-7)
    assert summary["events_modelled"] == len(residuals) == len(stream.events) - summary["history_only"]
    if setting in ("citation", "receiver choice"):
        sender = np.array([s for _, s, _ in stream.modelled()])
        sums = np.array([residuals[sender == s].sum(axis=0) for s in set(sender)]) @ covariance
        expected = np.sqrt(np.diag(sums.T @ sums))  # as in coxph, with no small-sample factor
        assert_allclose([row["cluster_se"] for row in coefficients], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("setting", "terms"),
    [case for case in CASES if not (case[0].startswith("citation") and case[1] in ("pairs", "decay"))],
)
def test_aalen_equals_least_squares_on_the_expanded_table(stored, setting, terms):
    stream, store = stored(setting)
    fit = fit_exact(store, None, stream.sample, Model(kind="aalen", terms=tuple(TERMS[terms])), ONE)
    increments, variances = twin.aalen(twin.expand(stream, fit.names[1:]))
    assert_allclose(fit.increments, increments, rtol=1e-6, atol=1e-8)
    assert_allclose(fit.variances, variances, rtol=1e-6, atol=1e-8)
    assert fit.summary()["times_skipped"] == np.isnan(increments[:, 0]).sum()
    assert_allclose([row["estimate"] for row in fit.summary()["coefficients"].values()], np.nansum(increments, 0))


@pytest.mark.parametrize(
    ("setting", "terms"),
    [("repeated", "pairs"), ("first contact", "pairs"), ("receiver choice", "paths"), ("citation", "dense")],
)
def test_threads_and_a_pilot_that_skip_steps_equal_brute_force(stored, setting, terms, monkeypatch):
    monkeypatch.setattr(exact_problem, "_LONG_PASS_CELLS", 0)
    monkeypatch.setattr(exact_problem, "_PILOT_ONE_IN", 3)
    monkeypatch.setattr(exact_moments, "_THREADED_CELLS", 0)
    stream, store = stored(setting)
    problem = ExactProblem(History.of(store, None, Resources(workers=3)), stream.sample, TERMS[terms])
    problem.moments.jump_cells = 0
    groups = twin.expand(stream, problem.design.names)
    beta = 0.3 / (np.vstack([x for _, x, _ in groups]).std(axis=0) + 0.1)
    expected = twin.cox(groups, beta)[1]
    assert_allclose(likelihood_at(problem, beta).residuals, expected, atol=1e-8)
    pilot = problem.pilot()
    kept = np.repeat(np.isin(problem.groups.step, pilot.groups.step), np.diff(problem.groups.offsets))
    assert 0.1 < kept.mean() < 0.6
    assert_allclose(likelihood_at(pilot, beta).residuals, expected[kept], atol=1e-8)
    plain = copy(problem)
    plain.pilot = lambda: None
    assert_allclose(*(fit_cox(own, Model(cluster="none")).estimate for own in (problem, plain)), rtol=1e-6, atol=1e-8)


def test_vector_products_share_one_indicator_of_a_missing_vector(tmp_path):
    stream = make_stream("repeated")
    store = stream.store(tmp_path)
    model = Model(kind="cox", terms=("vector_product", "inertia:time"))
    fit = fit_exact(store, stream.store_vectors(store, tmp_path), stream.sample, model, ONE)
    names = [f"vector_product[v{j}]" for j in range(3)]
    assert list(fit.summary()["coefficients"]) == [*names, "missing(vector_product)", "inertia:time"]
    columns = [*names, "missing(vector_product[v0])", "inertia:time"]
    assert fit.summary()["log_likelihood"] == pytest.approx(twin.cox(twin.expand(stream, columns), fit.estimate)[0])


@pytest.mark.parametrize(("kind", "fit_class"), [("cox", CoxFit), ("aalen", AalenFit)])
def test_a_saved_fit_gives_the_same_answers_without_numba(tmp_path, stored, kind, fit_class):
    stream, store = stored("repeated")
    fit = fit_exact(store, None, stream.sample, Model(kind=kind, terms=("inertia", "receiver.team")), ONE)
    fit.save(tmp_path / "fit")
    loaded = fit_class.load(tmp_path / "fit")
    assert loaded.summary() == json.loads(json.dumps(fit.summary(), allow_nan=False))
    values = {"inertia": np.arange(4.0), "receiver.team": np.array([0, 1, 2, np.nan])}
    assert np.ptp(fit.score(values, 9.0)) > 0
    np.testing.assert_array_equal(loaded.score(values, 9.0), fit.score(values, 9.0))
    effects = loaded.effects()
    assert set(effects["term"]) == set(fit.summary()["coefficients"])
    assert (effects["lower"] <= effects["estimate"]).all() and (effects["lower"] < effects["upper"]).any()
    loaded.figure().savefig(tmp_path / "fit.png", dpi=30)
    code = "import sys, remscale.model.exact.fitted, remscale.features.terms; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_aalen_scores_with_earlier_events_only():
    times = np.arange(101.0)
    increments = np.c_[np.full(101, 2.0), np.where(times < 50, 1.0, 5.0)]
    report = SimpleNamespace(coefficients=["baseline", "x"], bandwidth=20.0)
    design = LinearDesign([Product("x", (Factor("x", ("x",)),), may_be_missing=False)])
    fit = AalenFit(design, report, times, increments, np.ones((101, 2)))
    # A sum over whole-numbered times stands in for the kernel's integral, to within a part in twenty.
    assert_allclose(fit.score({"x": np.ones(3)}, np.array([49.5, 90.5, 500.0])), [3, 7, 7], rtol=0.05)
    assert_allclose(fit.smoothed(np.array([0, 49.5, 100]))["estimate"], [2, 2, 2, 1, 3, 5], rtol=0.05)


@pytest.mark.parametrize("kind", ["cox", "aalen"])
def test_a_term_that_cannot_be_estimated_is_named(stored, kind):
    stream, store = stored("first contact")
    with pytest.raises(InputError, match="'inertia' is constant"):
        fit_exact(store, None, stream.sample, Model(kind=kind, terms=("reciprocity", "inertia")), ONE)


def test_a_senders_own_term_is_refused_when_the_sender_is_fixed(stored):
    stream, store = stored("receiver choice")
    with pytest.raises(InputError, match=r"'log1p\(sender_outdegree\)' is constant"):
        fit_exact(store, None, stream.sample, Model(kind="cox", terms=("log1p(sender_outdegree)", "inertia")), ONE)


def test_a_fit_past_the_limit_is_refused_and_points_to_sampling(stored, monkeypatch):
    stream, store = stored("repeated")
    monkeypatch.setattr(exact_problem, "MAX_CELLS", 1000)
    with pytest.raises(InputError, match=r'same\(team\) can change.*kind = "linear"'):
        fit_exact(store, None, stream.sample, Model(kind="cox", terms=("same(team)", "inertia")), ONE)
