"""The clustered variance, against sums over every two members."""

from functools import partial

import exact_twin
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sampled_cases import MIXED, ONE, everything
from stream_twin import SETTINGS, make_stream

from remscale.data_specs.model import Model
from remscale.features.history.history import History
from remscale.model.estimators import middle as sampled
from remscale.model.estimators.middle import sampled_middle
from remscale.model.exact import middle as exact
from remscale.model.exact.likelihoods import likelihood_at
from remscale.model.exact.middle import exact_middle
from remscale.model.exact.problem import ExactProblem
from remscale.model.groupings import Groupings, Identities, choose_groupings
from remscale.model.sampled import load_problem
from remscale.model.solvers import estimate
from remscale.model.variance import Variance

N_NODES = 14
TEAMS = np.arange(N_NODES, dtype=np.int32) % 4
ASKED = [
    (),
    ("sender",),
    ("receiver",),
    ("pair",),
    ("cluster",),
    ("sender", "receiver.team"),
    ("cluster", "pair", "sender.team"),
]


def shared_group(names, sender, receiver, cluster, team):
    """Tell, for every two members, whether any grouping has them together."""
    keys = {"sender": sender, "receiver": receiver, "cluster": cluster}
    keys |= {"pair": 1000 * np.minimum(sender, receiver) + np.maximum(sender, receiver)}
    keys |= {"sender.team": team[sender], "receiver.team": team[receiver]}
    return np.any([keys[name][:, None] == keys[name] for name in names], axis=0)


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    rng = np.random.default_rng(1)
    sender, receiver = rng.integers(N_NODES, size=(2, 4, 500), dtype=np.int32)
    shards, values, offset = everything(tmp_path_factory.mktemp("sets"), 500, sender=sender, receiver=receiver, parts=2)
    return shards, values, offset, sender, receiver


def middle_by_definition(groupings, x, p, ids, inverse):
    """Follow the formula, group by group. ``x`` is (coefficients, members, events)."""
    x = x - (x * p).sum(1, keepdims=True)
    middle = x[:, 0] @ x[:, 0].T
    for atoms, multiple in groupings.intersections.items():
        keys = np.broadcast_to(groupings.keys(atoms, ids), p.shape)
        for key in np.unique(keys):
            mass, part = (p * (keys == key)).sum(0), (x * p * (keys == key)).sum(1)
            scores = np.where(keys[0] == key, x[:, 0], -part / np.maximum(1 - mass, 1e-9))
            leverage = part.sum(1) @ inverse @ part.sum(1) / max(mass @ (1 - mass), 1e-9)
            total = scores.sum(1) / (1 if groupings.is_plain else 1 - min(leverage, 0.75))
            middle += multiple * (np.outer(total, total) - scores @ scores.T)
    return middle


def both_middles(sets, kind, terms, asked, **options):
    shards, values, offset, sender, receiver = sets
    problem = load_problem(shards, Model(kind=kind, terms=terms, device="cpu", cluster="cluster"), ONE)
    design, maximum = problem.design, estimate(problem, Model(kind=kind)).maximum
    basis, inverse = maximum.basis, np.linalg.inv(maximum.information + maximum.penalty)
    groupings, table = (
        choose_groupings(asked, problem.survey.identities, {"team": TEAMS}, reversible=True),
        basis.table(maximum.coefficients),
    )
    x = np.array([design.score(column, values) for column in basis.table(np.eye(basis.size))])
    p = np.exp(design.score(table, values) + offset)
    expected = middle_by_definition(
        groupings, x, p / p.sum(0), Identities(sender, receiver, np.arange(500) // 5), inverse
    )
    return sampled_middle(problem.likelihood, groupings, basis, table, inverse, **options), expected, inverse


@pytest.mark.parametrize("asked", ASKED, ids=str)
def test_inclusion_and_exclusion_count_two_members_once(asked):
    ids = Identities(*np.random.default_rng(0).integers(N_NODES, size=(3, 300)))
    groupings = choose_groupings(asked, ids, {"team": TEAMS}, reversible=True)
    counted = sum(
        n * (groupings.keys(atoms, ids)[:, None] == groupings.keys(atoms, ids))
        for atoms, n in groupings.intersections.items()
    )
    assert_array_equal(counted, shared_group(asked or ("sender", "receiver", "pair", "cluster"), *ids, TEAMS))


@pytest.mark.parametrize("asked", ASKED, ids=str)
def test_the_middle_of_a_linear_fit_is_its_definition(sets, asked):
    found, expected, inverse = both_middles(sets, "linear", ("a", "b", "g", "a:c"), asked)
    difference = np.diag(inverse @ (found - expected) @ inverse) / np.diag(inverse)
    assert abs(difference).max() < (0.1 if len(asked) in (0, 3) else 1e-9)  # the keys of three groupings are hashed


def test_sketches_give_the_middle_of_curves_and_surfaces(sets, monkeypatch):
    found, expected, inverse = both_middles(sets, "spline", MIXED, ("sender",))
    assert np.trace(inverse @ found) == pytest.approx(np.trace(inverse @ expected), rel=0.1)
    monkeypatch.setattr(sampled, "_EXACT_SQUARES", 0)
    found, expected, inverse = both_middles(sets, "linear", ("a", "b", "g"), ("receiver",))
    assert np.trace(inverse @ found) == pytest.approx(np.trace(inverse @ expected), rel=0.1)


@pytest.mark.parametrize("n_senders", [40, 20_000])
def test_a_share_of_the_groups_or_of_a_hubs_events_gives_the_same_variance(tmp_path, n_senders):
    from sampled_cases import write

    rng, n = np.random.default_rng(0), 200_000
    sender = np.sort(rng.integers(n_senders, size=(1, n), dtype=np.int32))
    x = rng.normal(size=(2, n)) + np.array([[1], [0]]) * rng.normal(0, 0.6, n_senders)[sender]
    shards = write(tmp_path, {"x": x}, sender=sender, receiver=rng.integers(10**6, size=(2, n), dtype=np.int32))
    problem = load_problem(shards, Model(kind="linear"), ONE)
    maximum = estimate(problem, Model(kind="linear")).maximum
    arguments = (
        problem.likelihood,
        problem.groupings,
        maximum.basis,
        maximum.coefficients,
        np.linalg.inv(maximum.information),
    )
    whole, part = sampled_middle(*arguments), sampled_middle(*arguments, work=n // 2)
    assert whole > 2 * maximum.information and part != whole
    assert_allclose(part, whole, rtol=0.15)


@pytest.mark.parametrize(
    "terms",
    [
        ("receiver_indegree", "receiver.size"),
        ("receiver_indegree(window=3)", "transitivity", "pair.distance"),
        ("receiver_age", "class_jaccard", "receiver_indegree"),
    ],
    ids=["nodes", "pairs", "swept"],
)
@pytest.mark.parametrize("setting", [name for name in SETTINGS if name != "two-mode"])
def test_coxs_errors_are_lin_and_weis_on_the_expanded_table(tmp_path, monkeypatch, setting, terms):
    stream = make_stream(**SETTINGS[setting], seed=3)
    store, fixed = stream.store(tmp_path), stream.kind == "citation" or stream.sample.receiver_choice
    terms = terms if fixed else (*terms, "sender_outdegree")
    problem = ExactProblem(History.of(store), stream.sample, terms)
    groups, ends, owed, observed = exact_twin.expand(stream, problem.design.names), [], [], []
    beta = np.random.default_rng(0).normal(size=len(problem.design.names)) / (
        np.vstack([x for _, x, _ in groups]).std(0) + 0.1
    )
    for (t, x, cases), first in zip(groups, problem.groups.offsets, strict=False):
        p = np.exp(x @ beta) / np.exp(x @ beta).sum()
        ends += stream.risk_set(stream.modelled()[first][1], t)
        owed.append(len(cases) * p[:, None] * (x - p @ x))
        observed.append(np.bincount(cases, minlength=len(x))[:, None] * (x - p @ x))
    scores, (sender, receiver) = np.vstack(observed) - np.vstack(owed), np.array(ends).T
    point, cases = likelihood_at(problem, beta), problem.cases
    expected = partial(problem.moments.expected, beta, problem.groups, point.log_hazard, point.means)
    number = np.array([int(name[1:]) for name in store.nodes("id").to_pylist()])
    team, ids = np.arange(stream.n) % 4, Identities(cases.sender, cases.receiver, cases.cluster)
    for asked in [
        ("sender",),
        ("receiver",),
        ("pair",),
        ("receiver.team",),
        ("sender", "receiver", "pair"),
        ("sender", "receiver.team"),
    ]:
        groupings = Groupings(asked, ids, {"team": team[number]}, reversible=True, is_plain=True)
        middle = scores.T @ shared_group(asked, sender, receiver, sender, team) @ scores
        found = exact_middle(problem, groupings, point.residuals, expected, np.eye(beta.size))
        assert_allclose(found, middle, rtol=1e-7, atol=1e-7 * abs(middle).max(), err_msg=str(asked))
        if asked[0] in ("receiver", "sender") and len(asked) == 1:
            with monkeypatch.context() as patch:  # following fewer pairs leaves the nodes' totals as they are
                patch.setattr(exact, "_ALL_PAIRS", 0)
                found = exact_middle(problem, groupings, point.residuals, expected, np.eye(beta.size))
            assert_allclose(found, middle, rtol=1e-7, atol=1e-7 * abs(middle).max())


def test_the_variance_is_never_negative_nor_its_margin_below_the_models():
    variance = Variance.sandwich(np.diag([1.0, 4.0]), np.array([[9.0, 0], [0, -3.0]]), 5)
    assert_allclose(variance.clustered, [[9, 0], [0, 0]], atol=1e-12)
    assert_allclose(variance.margin(np.eye(2)), 2.570582 * np.array([3, 2]), rtol=1e-6)
