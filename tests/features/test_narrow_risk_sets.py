"""``match`` and ``exclude``, and expected counts, against risk sets that are listed from their definitions."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stream_twin import ONE, SETTINGS, make_stream

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import statistics_of
from remscale.data_specs.manifests import Sampling
from remscale.data_specs.model import Model
from remscale.features.arrays import pair_code
from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.cases import Cases, iter_cases
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.mixture import Freeze, Mixture
from remscale.features.sampling.proposals import proposal_for
from remscale.features.shards.writing import join_batches
from remscale.features.terms.columns import TermColumns
from remscale.model.exact.fitting import fit_exact
from remscale.model.ranking.expected import expected_counts
from remscale.pipeline.resources import Resources

SHARING = ("overlap(tags)", "same(team)")
NARROW = {
    "citation, excluded": {"kind": "citation", "n": 30, "exclude": (*SHARING, "pair.distance")},
    "citation, matched": {"kind": "citation", "n": 40, "match": ("class", "team"), "n_events": 300},
    "citation, both": {"kind": "citation", "n": 40, "match": ("class",), "exclude": SHARING, "same_time": True},
    "citation, by year": {"kind": "citation", "n": 40, "match": ("receiver_year",)},
    "repeated, excluded": {"kind": "repeated", "n": 16, "exclude": ("same(team)", "any(pair.distance)")},
    "repeated, matched": {"kind": "repeated", "n": 18, "match": ("sender.team", "class"), "exclude": SHARING[:1]},
    "first contact": {"kind": "first-contact", "n": 18, "match": ("sender.team",), "exclude": SHARING[:1]},
    "first choice": {
        "kind": "first-contact",
        "n": 18,
        "receiver_choice": True,
        "match": ("team",),
        "exclude": SHARING[:1],
    },
    **{name: SETTINGS[name] for name in ("citation", "citation at one time", "two-mode")},
}
TERMS = ("receiver_indegree", "receiver_outdegree(window=3)", "shared_receivers")


def stratum(stream, pair):
    def value(entry):
        node = pair[0] if entry.startswith("sender.") else pair[1]
        if entry == "class":
            return min(stream.classes(node), default=None)
        return math.floor(stream.entry[node]) if entry == "receiver_year" else stream.attributes["team"][node]

    return tuple(map(value, stream.sample.match))


def listed_sets(stream):
    """Give each modelled event with its risk set."""

    def allowed(pair, t):
        return not any(stream.value(name, *pair, t) > 0 for name in stream.sample.exclude)

    return [
        (
            t,
            (s, r),
            [p for p in stream.risk_set(s, t) if allowed(p, t) and stratum(stream, p) == stratum(stream, (s, r))],
        )
        for t, s, r in stream.modelled()
        if allowed((s, r), t) and None not in stratum(stream, (s, r))
    ]


@pytest.fixture(scope="module", params=NARROW)
def network(request, tmp_path_factory):
    stream = make_stream(**NARROW[request.param], seed=1)
    store = stream.store(tmp_path_factory.mktemp("store"), partition_events=60)
    number = np.array([int(name[1:]) for name in store.nodes("id").to_pylist()])
    return stream, store, number, listed_sets(stream)


@pytest.mark.parametrize("proposal", ["whole", "uniform", "model"])
def test_cases_members_and_sizes_are_those_of_the_definition(network, proposal):
    stream, store, number, expected = network
    risk = risk_set_of(History.of(store), stream.sample)
    sampling = Sampling(proposal=proposal, controls=400 if proposal == "whole" else 3)
    if proposal == "model":
        shares = dict.fromkeys(("uniform", "nodes", "receiver was receiver, last 16"), 1.0)
        sampling = replace(sampling, candidates=6, block_events=64, shares=shares)
    cases = Cases.join(iter_cases(risk))
    drawn = proposal_for(risk, TERMS, SamplingDesign(sampling=sampling)).draw(cases)
    sets = join_batches(cases, drawn, risk)
    assert len(expected) == cases.time.size > 20
    for i, (t, case, members) in enumerate(expected):
        pairs = list(zip(*np.broadcast_arrays(number[sets.sender[:, i]], number[sets.receiver[:, i]]), strict=True))
        assert (cases.time[i], pairs[0], sets.risk_set_size[i]) == (t, case, len(members))
        assert set(pairs) <= set(members)
        assert proposal == "model" or len(set(pairs)) == min(len(members), len(pairs))


def test_the_mixture_draws_within_a_stratum_as_often_as_it_says(network):
    stream, store, number, expected = network
    risk, n = risk_set_of(History.of(store), stream.sample), 20_000
    t, _, members = max(expected[len(expected) // 2 :], key=lambda own: len(own[2]))
    members = Candidates(*np.argsort(number).astype(np.int32)[np.array(members)].T.copy(), np.full(len(members), t))
    design = SamplingDesign(sampling=Sampling(proposal="model", controls=1))
    freeze, cases = Freeze(risk, TermColumns(TERMS, risk.history), design, t - 1), members.take(np.zeros(n, int))
    for name in freeze.components():
        mixture = Mixture(freeze, {name: 1.0})
        drawn, _, at_risk = mixture.draw(0, np.arange(n), np.zeros(n, int), cases)
        counts = (pair_code(*drawn[:2])[at_risk, None] == pair_code(*members[:2])).sum(axis=0)
        assert counts.sum() == at_risk.sum(), name
        chances = n * mixture.chances(members)[0]
        assert np.all(abs(counts - chances) <= 5 * np.sqrt(chances)), name


def test_cox_and_the_expected_counts_equal_brute_force(network):
    stream, store, number, expected = network
    terms = (*TERMS[:2], "class_jaccard:receiver_indegree") if stream.sample.match else TERMS
    terms = ("receiver_indegree", "receiver_indegree(window=3)", "inertia") if stream.two_mode else terms
    fit = fit_exact(store, None, stream.sample, Model(kind="cox", terms=terms), ONE)
    names = statistics_of(terms)
    risk = risk_set_of(History.of(store, None, Resources(workers=2)), stream.sample)

    def shares(t, members, chosen):
        values = {name: np.array([stream.value(name, *pair, t) for pair in members], float) for name in names}
        rate = np.exp(fit.with_only(chosen).score(values) if chosen != terms else fit.score(values))
        return rate / rate.sum()

    log_likelihood = sum(np.log(shares(t, members, terms)[members.index(case)]) for t, case, members in expected)
    assert fit.report.log_likelihood == pytest.approx(log_likelihood, rel=1e-9)
    for chosen in (terms, terms[:2]):
        observed, wanted = Counter(), Counter()
        for t, case, members in expected:
            observed[math.floor(t), case[1]] += 1
            for (_, receiver), share in zip(members, shares(t, members, chosen), strict=True):
                wanted[math.floor(t), receiver] += share
        years = list(expected_counts(fit, risk, names, chosen, by_year=True))
        (total,) = expected_counts(fit, risk, names, chosen, by_year=False)
        assert [own.year for own in years] == sorted({year for year, _ in observed})
        for year, found, sums in years:
            assert found.tolist() == [observed[year, node] for node in number]
            assert_allclose(sums, [wanted[year, node] for node in number], atol=1e-12)
        assert_allclose(total.expected, sum(own.expected for own in years), atol=1e-12)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"exclude": ("inertia",)}, "once and for all"),
        ({"exclude": ("same(size)",)}, "once and for all"),
        ({"exclude": ("same(teem)",)}, "Did you mean 'team'"),
        ({"match": ("size",)}, "changes in time"),
        ({"match": ("tags",)}, "holds sets"),
        ({"match": ("sender.team",), "receiver_choice": True}, "same throughout a risk set"),
    ],
)
def test_what_cannot_define_a_risk_set_is_refused(tmp_path, keys, message):
    stream = make_stream("repeated", **keys)
    with pytest.raises(InputError, match=message):
        risk_set_of(History.of(stream.store(tmp_path)), stream.sample)
