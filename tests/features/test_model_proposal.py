"""Controls from the model: every component draws as often as it says, and the offsets are exact for any pilot."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stream_twin import ONE, SETTINGS, assert_same_rows, make_stream, read_rows

from remscale.data_specs.manifests import Sampling
from remscale.data_specs.model import Model
from remscale.features.arrays import pair_code
from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.cases import Cases, iter_cases
from remscale.features.sampling import proposals
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.mixture import Freeze, Mixture
from remscale.features.sampling.proposals import proposal_for
from remscale.features.sampling.scores import N_CODES, STEPS, ScoreTable, value_of_codes
from remscale.features.shards.writing import join_batches
from remscale.features.terms.columns import TermColumns
from remscale.features.vectors.cells import divide_into_cells
from remscale.features.vectors.mapped import quantise
from remscale.model.pilot import sizes
from remscale.model.pilot.drawing import draw_shards
from remscale.model.pilot.tables import affinities
from remscale.pipeline.resources import Resources

TERMS = (
    "sender_outdegree", "receiver_indegree", "inertia", "reciprocity", "transitivity", "shared_senders",
    "pair.distance", "same(team)", "absdiff(size)", "class_jaccard", "text_similarity",
)  # fmt: skip


@pytest.fixture(scope="module", params=SETTINGS)
def network(request, tmp_path_factory):
    """A stream, its risk set, and a design whose pilot has nothing to do with the data."""
    stream, root = make_stream(**SETTINGS[request.param], seed=3), tmp_path_factory.mktemp("store")
    store = stream.store(root)
    risk = risk_set_of(History.of(store, stream.store_vectors(store, root), ONE), stream.sample)
    x = np.nan_to_num(value_of_codes(0.0), nan=0.3).clip(-50, 50)
    tables = [
        ScoreTable(
            (name,), (0.0,), np.round(STEPS * np.sin(k + x) / 2).astype(np.int16), np.zeros((0, N_CODES), np.uint8)
        )
        for k, name in enumerate(TERMS)
    ]
    sampling = Sampling(proposal="model", controls=1, horizon=12.0, block_events=64, branches=2)
    design = SamplingDesign(sampling=sampling, tables=tables)
    columns = TermColumns(TERMS, risk.history)
    shares = dict.fromkeys(Freeze(risk, columns, design, 0.0).components(), 1.0)
    design = replace(design, sampling=replace(sampling, shares=shares), affinities=affinities(risk, columns, design))
    return stream, risk, design, np.array([int(name[1:]) for name in store.nodes("id").to_pylist()])


def last_risk_set(stream, number):
    time, sender, _ = stream.modelled()[-1]
    sender, receiver = np.argsort(number).astype(np.int32)[np.array(stream.risk_set(sender, time))].T
    return Candidates(sender.copy(), receiver.copy(), np.full(sender.size, time))


def test_each_component_draws_each_pair_as_often_as_it_says(network):
    stream, risk, design, number = network
    members, n = last_risk_set(stream, number), 40_000
    freeze, reached = Freeze(risk, TermColumns(TERMS, risk.history), design, members.time[0] - 5), 0
    for name in design.sampling.shares:
        mixture = Mixture(freeze, {name: 1.0})
        drawn, _, at_risk = mixture.draw(0, np.arange(n), np.zeros(n, int), members.take(np.zeros(n, int)))
        codes = pair_code(*drawn[:2])[at_risk]
        counts = (codes[:, None] == pair_code(*members[:2])).sum(axis=0)
        assert counts.sum() == at_risk.sum(), name
        expected = n * mixture.chances(members)[0]
        assert np.all(abs(counts - expected) <= 5 * np.sqrt(expected)), name
        reached += counts.any()
    assert reached >= 8


@pytest.mark.parametrize(("controls", "candidates"), [(3, 3), (1, 4), (5, 6)])
def test_offsets_make_the_likelihood_exact_for_a_rate_that_the_pilot_does_not_know(network, controls, candidates):
    stream, risk, design, number = network
    members, rng, n = last_risk_set(stream, number), np.random.default_rng(0), 20_000
    effect = rng.normal(size=(stream.n, stream.n))
    rates = np.exp(effect[members.sender, members.receiver])
    chosen = np.sort(rng.choice(rates.size, n, p=rates / rates.sum()))
    none = np.zeros(n, int)
    cases = Cases(np.arange(n), members.time[chosen], members.sender[chosen], members.receiver[chosen], none, none)
    design = replace(design, sampling=replace(design.sampling, controls=controls, candidates=candidates))
    proposal = proposal_for(risk, TERMS, design)
    sets = join_batches(cases, proposal.draw(cases), risk)
    x = effect[sets.sender, sets.receiver]
    weight = np.where(np.arange(1 + controls)[:, None] < sets.n_members, np.exp(x + sets.offset), 0)
    # Scores for the rate's own effect and for the offset have mean zero, and so has the error of Breslow's increment,
    # less the chance that a whole pool is not at risk.
    scores = [own[0] - (weight * own).sum(0) / weight.sum(0) for own in (x, sets.offset)]
    for own in scores:
        assert abs(own.mean()) < 4.5 * own.std() / n**0.5
    wasted = 1 - (proposal._mixture.shares @ proposal._mixture.chances(members)).sum()
    increments = rates.sum() / weight.sum(0) + wasted ** (1 + candidates)
    assert abs(increments.mean() - 1) < 4.5 * increments.std() / n**0.5 + 0.5 / STEPS


@pytest.mark.parametrize("shared", [False, True])
def test_members_are_at_risk_with_the_twins_values_however_they_are_batched(network, monkeypatch, shared):
    stream, risk, design, number = network
    design = replace(design, sampling=replace(design.sampling, controls=2, candidates=5, shared=shared))
    cases = Cases.join(iter_cases(risk))

    def draw():
        return join_batches(cases, proposal_for(risk, TERMS, design).draw(cases), risk)

    sets = draw()
    monkeypatch.setattr(proposals, "BATCH_MEMBERS", 40)
    monkeypatch.setattr("remscale.features.sampling.mixture.BATCH_MEMBERS", 40)
    again = draw()
    for name in ("sender", "receiver", "offset"):
        assert_array_equal(getattr(sets, name), getattr(again, name))
    senders = np.broadcast_to(sets.sender, sets.receiver.shape)
    for i, t in enumerate(cases.time):
        pairs = list(zip(number[senders[:, i]], number[sets.receiver[:, i]], strict=True))
        assert (t, *pairs[0]) == stream.modelled()[i] and set(pairs) <= set(stream.risk_set(pairs[0][0], t))
        for name in TERMS:
            assert_allclose(sets.values[name][:, i], [stream.value(name, *pair, t) for pair in pairs], atol=0.02)


@pytest.mark.parametrize("setting", SETTINGS)
def test_small_risk_sets_are_taken_whole(tmp_path, setting):
    stream = make_stream(**SETTINGS[setting], seed=3)
    store = stream.store(tmp_path)
    shards = draw_shards(store, None, stream.sample, Model(terms=("receiver_indegree",)), tmp_path / "shards", ONE)
    rows = read_rows(store, shards)
    assert shards.manifest.sampling.proposal == "whole" and not rows["offset"].size
    for i, (t, sender, receiver) in enumerate(stream.modelled()):
        pairs = list(zip(rows["sender"][:, i], rows["receiver"][:, i], strict=True))[: rows["n_members"][i]]
        assert pairs[0] == (sender, receiver) and sorted(pairs) == sorted(stream.risk_set(sender, t))


@pytest.mark.parametrize(
    ("kind", "model", "shared"),
    [("repeated", "spline", False), ("citation", "linear", True), ("first-contact", "linear", False)],
)
def test_rows_do_not_depend_on_order_partitions_workers_or_refreshes(tmp_path, monkeypatch, kind, model, shared):
    stream = make_stream(kind, seed=1, n=150, n_events=1550, n_times=120, side_tables=False, controls=3)
    settings = Model(
        kind=model, terms=("receiver_indegree", "receiver_age", "transitivity", "text_similarity", "same(team)")
    )
    monkeypatch.setattr(sizes, "_SHARE_POOLS_FROM", 0 if shared else 10**9)

    def draw(name, resources=ONE, **options):
        store = stream.store(tmp_path / name, **options)
        vectors = stream.store_vectors(store, tmp_path / name)
        return store, draw_shards(store, vectors, stream.sample, settings, tmp_path / name / "shards", resources)

    store, shards = draw("plain", partition_events=10**6)
    assert (shards.manifest.sampling.proposal, shards.manifest.sampling.shared) == ("model", shared)
    order = np.random.default_rng(0).permutation(len(stream.events))
    other = draw("other", Resources(workers=2), partition_events=170, order=order)
    assert_same_rows(read_rows(store, shards), read_rows(*other))
    assert_same_rows(read_rows(store, shards.reference), read_rows(store, other[1].reference))

    times = sorted(event[0] for event in stream.events)
    small = draw("grown", partition_events=170, until=times[900])[1].manifest
    before = draw("grown", partition_events=170, until=times[1450])[1].manifest
    store_after, after = draw("grown", partition_events=170)
    assert_same_rows(read_rows(store, shards), read_rows(store_after, after))
    assert not set(small.shards) & set(before.shards)
    assert set(before.shards[:-1]) < set(after.manifest.shards)


def test_cells_hold_the_nearest_centres(tmp_path):
    stream = make_stream("repeated", n=200)
    store = stream.store(tmp_path)
    vectors, nodes = stream.store_vectors(store, tmp_path), np.arange(200)
    centres = np.random.default_rng(0).integers(-127, 127, (5, 4, 3)).astype(np.int8)
    unit, raw = centres / np.linalg.norm(centres, axis=2, keepdims=True), vectors.raw(nodes)
    codes = quantise(np.nan_to_num(raw))
    branch = (codes @ unit[0].T).argmax(1)
    expected = 4 * branch + np.einsum("nk,nck->nc", codes, unit[1 + branch]).argmax(1)
    assert_array_equal(vectors.nearest(nodes, centres), np.where(np.isnan(raw[:, 0]), -1, expected))
    cells = divide_into_cells(vectors, 1, nodes.astype(np.int32), 3)
    a, b = np.triu_indices(200, 1)
    assert np.nanmean(vectors.cosine(a, b)[cells[a] == cells[b]]) > 0.7
