"""The terms and likelihoods of Butts' model and its relatives, on streams with ties, against brute force."""

from dataclasses import replace
from itertools import pairwise

import exact_twin as twin
import numpy as np
import pytest
from butts_twin import TERMS
from numpy.testing import assert_allclose
from stream_twin import ONE, SETTINGS, make_stream
from test_terms_against_twin import assert_equals_twin

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.features.history.history import History
from remscale.features.terms import build_term
from remscale.model.exact.fitting import fit_exact
from remscale.model.exact.likelihoods import likelihood_at
from remscale.model.exact.problem import ExactProblem

SWEPT = ["inertia(share=true, window=3)", "reciprocity(share=true, empty=0)", "sum(size)", "max(size)"]
SWEPT += ["min(sender_degree)"]


def stream_of(setting, n_times=16, **keys):
    stream = make_stream(**SETTINGS[setting] | keys, seed=3, n_times=n_times, n_events=70)
    rng = np.random.default_rng(0)
    stream.loads = [(0.25, 3.0), (2.5, None), (4.25, -1.0), (9.5, 2.0)]
    pairs = [pair for pair in list(stream.pairs)[:20] if not stream.two_mode or (pair[0] % 2, pair[1] % 2) == (0, 1)]
    stream.trust = [(float(t), *pair, float(rng.integers(3))) for pair in pairs for t in rng.choice(16, 2, False) + 0.5]
    return stream


@pytest.mark.parametrize("setting", ["repeated", "first choice", "two-mode"])
def test_each_term_equals_its_definition_for_cases_and_controls(tmp_path, setting):
    stream = stream_of(setting, n_times=30, controls=3)
    rows = assert_equals_twin(stream, *stream.shards(tmp_path, TERMS))
    if setting == "repeated":
        assert [name for name in TERMS if not np.nanstd(rows[name]) > 0] == []


@pytest.mark.parametrize("n_times", [16, 45])
@pytest.mark.parametrize("setting", ["repeated", "receiver choice", "first contact"])
def test_sums_that_are_carried_in_parts_equal_brute_force(tmp_path, setting, n_times):
    stream = stream_of(setting, n_times)
    history = History.of(stream.store(tmp_path))
    drifts = [name for name in TERMS if build_term(name, history).drifts]
    terms = [name for name in TERMS if name not in SWEPT + drifts * stream.sample.receiver_choice]
    problem = ExactProblem(history, stream.sample, terms)
    assert problem.moments.method == "cached"
    groups = twin.expand(stream, problem.design.names)
    spread = np.vstack([x for _, x, _ in groups]).std(axis=0) + 0.1
    for scale in (0.3, 3):
        beta = np.random.default_rng(0).normal(size=spread.size) * scale / spread
        found, expected = likelihood_at(problem, beta), twin.cox(groups, beta)
        assert_allclose(found.log_likelihood, expected[0], rtol=1e-9)
        assert_allclose(found.residuals / spread, expected[1] / spread, atol=1e-6)
        assert_allclose(*(x / np.outer(spread, spread) for x in (found.information, expected[2])), atol=1e-5)


def test_ranks_are_the_same_when_times_go_back(tmp_path):
    stream = stream_of("repeated")
    built = build_term("rank_sent", History.of(stream.store(tmp_path)))
    pairs = np.array(np.nonzero(~np.eye(stream.n, dtype=bool)), np.int32, order="C")
    early, late, again = (built.values(*pairs, np.full(pairs.shape[1], t)) for t in (6.5, 20.0, 6.5))
    assert (early == again).all() and (early != late).any()


def expand_period(stream, names, times):
    """Give the design with an intercept, and the ends, of every member at each time; and the same of the cases."""

    def rows(members):
        design = [[1.0, *(twin.value(stream, name, *member) for name in names)] for member in members]
        return np.array(design), np.array(members)

    return rows([(*pair, t) for t in times for pair in stream.risk_set(None, t)]), rows(
        [(s, r, t) for t, s, r in stream.modelled()]
    )


@pytest.mark.parametrize(
    ("setting", "terms"),
    [
        ("repeated", ["shift(AB-XY)", "shift(AB-BY)", "inertia(lag=2, window=3)", "global.load", "pair.trust"]),
        ("first contact", ["receiver_indegree(lag=1.5)", "receiver.size", "diff(sender_outdegree(window=3))"]),
        ("inferred entry", ["min(sender_degree)", "inertia:global.load"]),
    ],
)
def test_the_timing_fit_is_poissons_on_a_grid_that_holds_every_jump(tmp_path, setting, terms):
    stream = stream_of(setting, start=0, end=17)
    settings = Model(kind="cox", terms=tuple(terms), likelihood="timing", cluster="receiver")
    summary = fit_exact(stream.store(tmp_path), None, stream.sample, settings, ONE).summary()
    (intercept, *names), rows = summary["coefficients"], summary["coefficients"].values()
    (x, members), (of_cases, cases) = expand_period(stream, names, np.arange(0.125, 17, 0.25))
    beta = np.array([row["estimate"] for row in rows])
    expected = 0.25 * np.exp(x @ beta)
    covariance, gradient = np.linalg.inv(x.T @ (x * expected[:, None])), of_cases.sum(axis=0) - expected @ x
    assert intercept == "intercept" and gradient @ covariance @ gradient < 1e-9
    assert summary["log_likelihood"] == pytest.approx((of_cases @ beta).sum() - expected.sum(), rel=1e-10)
    assert_allclose([row["se"] for row in rows], np.sqrt(np.diag(covariance)), rtol=1e-5)
    scores = [of_cases[cases[:, 1] == r].sum(axis=0) - (expected * (members[:, 1] == r)) @ x for r in range(stream.n)]
    assert_allclose([row["cluster_se"] for row in rows], np.linalg.norm(scores @ covariance, axis=0), rtol=1e-4)


def test_a_rate_that_moves_between_events_is_integrated_or_held(tmp_path):
    stream = stream_of("repeated", n=7, start=0.5, end=17)
    store, terms = stream.store(tmp_path), ("recency(time_since_pair)", "receiver_indegree(half_life=2)")
    cuts = np.unique([0.5, 17, *stream.entry, *stream.exit.clip(max=17), *(t for t, *_ in stream.events)])
    cuts = np.union1d(cuts, [t for t, *_ in stream.changes + stream.trust] + [t for t, _ in stream.loads])
    nodes, weights = np.polynomial.legendre.leggauss(6)
    rules = {"integrate": ((nodes + 1) / 2, weights / 2), "hold": ([1 - 1e-12], [1.0])}
    for drift, rule in rules.items():
        fit = fit_exact(
            store, None, stream.sample, Model(kind="cox", terms=terms, likelihood="timing", drift=drift), ONE
        )
        lengths = {a + (b - a) * u: (b - a) * w for a, b in pairwise(cuts) for u, w in zip(*rule, strict=True)}
        (x, members), (of_cases, _) = expand_period(stream, terms, lengths)
        beta = np.array([row.estimate for row in fit.report.coefficients.values()])
        expected = np.exp(x @ beta) * [lengths[t] for t in members[:, 2]]
        gradient = of_cases.sum(axis=0) - expected @ x
        assert gradient @ np.linalg.solve(x.T @ (x * expected[:, None]), gradient) < 0.01**2, drift


def test_efrons_likelihood_and_its_derivatives_equal_the_definition(tmp_path):
    stream = stream_of("first contact")
    store, terms = stream.store(tmp_path), ["reciprocity", "sender_outdegree", "shift(AB-XY)"]
    problem = ExactProblem(History.of(store), stream.sample, terms, settings := Model(kind="cox", ties="efron"))
    beta, log_likelihood, gradient, information = np.array([0.8, -0.3, 0.5]), 0, 0, 0
    for _, x, cases in twin.expand(stream, terms):
        for j, case in enumerate(cases):
            weight = np.exp(x @ beta) * (1 - j / len(cases) * np.isin(np.arange(len(x)), cases))
            centred = x - weight @ x / weight.sum()
            log_likelihood += x[case] @ beta - np.log(weight.sum())
            gradient, information = gradient + centred[case], information + centred.T * weight @ centred / weight.sum()
    found = likelihood_at(problem, beta)
    assert found.log_likelihood == pytest.approx(log_likelihood, rel=1e-12)
    assert_allclose(found.residuals.sum(axis=0), gradient)
    assert_allclose(found.information, information)
    stream = stream_of("repeated")
    with pytest.raises(InputError, match="fires twice"):
        fit_exact(stream.store(tmp_path / "b"), None, stream.sample, replace(settings, terms=("inertia",)), ONE)


def test_options_that_make_no_sense_are_refused(tmp_path):
    history = History.of(stream_of("repeated").store(tmp_path))
    for statistic, message in {
        "shift(AB-YA)": "Did you mean",
        "sender_degree(partners=true, half_life=2)": "each partner once",
        "sender_degree(partners=true, share=true)": "not both",
        "sender_degree(share=1)": "true or false",
        "inertia(empty=0)": "needs share=true",
        "inertia(partners=true)": "no option",
        "inertia(lag=-1)": "positive",
        "time_since(inertia)": "no triad",
        "min(inertia)": "not a number that one node has",
        "sum(team)": "not a number that one node has",
        "sum(sise)": "Did you mean 'size'",
        "global.lode": "Did you mean 'load'",
        "hour": "dates",
    }.items():
        with pytest.raises(InputError, match=f"Term .*{message}"):
            build_term(statistic, history)
