import json
from dataclasses import replace

import exact_twin as twin
import numpy as np
import pytest
from numpy.testing import assert_allclose
from stream_twin import ONE, SETTINGS, make_stream

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.data_specs.settings.sample import Evaluate
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.cases import Cases, iter_cases
from remscale.features.terms import build_term
from remscale.model.exact.fitting import fit_exact
from remscale.model.ranking.evaluation import Evaluation
from remscale.model.ranking.holdout import evaluate
from remscale.model.ranking.prediction import predict
from remscale.model.ranking.ranks import Scorer, _careful_log_lines, rank_cases

NAMES = (
    "sender_outdegree",
    "receiver_indegree(window=3)",
    "reciprocity",
    "cycle",
    "seller",
    "time_since_pair",
)


@pytest.mark.parametrize("setting", SETTINGS)
def test_ranks_equal_brute_force_whether_factored_or_swept(tmp_path, setting):
    stream = make_stream(**SETTINGS[setting], seed=4)
    risk = risk_set_of(History.of(stream.store(tmp_path, partition_events=60)), stream.sample)
    terms = {name: build_term(name, risk.history) for name in NAMES}
    cases = Cases._make(map(np.concatenate, zip(*iter_cases(risk), strict=True)))
    groups = twin.expand(stream, NAMES)
    for beta in np.array([[1, 1, 2, -1, 0, 0], [0.3, -0.2, 1, 0.5, 0.1, -0.4], [9, 14, -30, 5, 1, 2]]):

        def score(values, time, beta=beta):
            return beta @ np.nan_to_num([values[name] for name in NAMES]) + 7

        scorers = {"factored": Scorer(NAMES, score), "swept": Scorer(NAMES, score, additive=False)}
        expected = twin.ranks(groups, beta)
        for found in rank_cases(risk, terms, cases, scorers).values():
            np.testing.assert_array_equal(found.rank, expected[0])
            assert_allclose(found.log_likelihood, expected[1], atol=1e-8)


@pytest.mark.parametrize("scale", [0, 1, 30, 1000])
def test_lines_that_would_cancel_or_overflow_equal_their_direct_sums(scale):
    rng = np.random.default_rng(scale)
    b = np.where(rng.random(12) < 0.2, -np.inf, scale * rng.normal(size=12))
    has_slot = (rng.random((40, 12)) < np.linspace(0, 1, 40)[:, None]) | (b == b.max())
    c = np.where(rng.random(has_slot.shape) < 0.5, -np.inf, scale * rng.normal(size=has_slot.shape))
    sender, receiver = rng.permutation(np.argwhere(has_slot)).T
    expected = np.logaddexp.reduce(b + np.where(has_slot, c, 0), axis=1)
    assert_allclose(_careful_log_lines(b, sender, receiver, c[sender, receiver]), expected, atol=1e-11)


@pytest.mark.parametrize("setting", ["citation", "repeated"])
def test_evaluation_trains_before_the_split_and_ranks_after_it(tmp_path, setting):
    stream = make_stream(**SETTINGS[setting], seed=5)
    store, model = (
        stream.store(tmp_path),
        Model(kind="cox", terms=("receiver_indegree", "shared_receivers")),
    )
    result = evaluate(store, None, stream.sample, model, Evaluate(split=11.5), tmp_path / "scratch", ONE)
    trained = fit_exact(store, None, replace(stream.sample, end=11), model, ONE)
    later = replace(stream, sample=replace(stream.sample, start=11.5))
    degrees = ["log1p(receiver_indegree)"] + ["log1p(sender_outdegree)"] * (setting == "repeated")
    expected = {
        "cox": twin.ranks(twin.expand(later, model.terms), trained.estimate),
        "preferential attachment": twin.ranks(twin.expand(later, degrees), np.ones(len(degrees))),
        "uniform": twin.ranks(twin.expand(later, ["inertia"]), np.zeros(1)),
    }
    result.save(tmp_path / "evaluation")
    summary = json.loads(json.dumps(Evaluation.load(tmp_path / "evaluation").summary(), allow_nan=False))
    assert summary["events_trained"] == trained.summary()["events_modelled"]
    assert summary["events_ranked"] == summary["events_tested"] == len(later.modelled())
    assert ("seen before" in summary["methods"]) == (setting == "repeated")
    for name, (rank, log_likelihood) in expected.items():
        found = summary["methods"][name]
        assert found["recall@10"]["estimate"] == pytest.approx(np.mean(rank <= 10))
        assert found["mean_reciprocal_rank"]["estimate"] == pytest.approx(np.mean(1 / rank))
        assert found["log_likelihood"]["estimate"] == pytest.approx(log_likelihood.mean())
    result.figure().savefig(tmp_path / "recall.png", dpi=30)
    assert not any((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize(("term", "advice"), [("inertia(half_life=2)", "memory"), ("same(team)", "compare two")])
def test_a_ranking_that_cannot_be_done_is_refused_before_the_fit(tmp_path, monkeypatch, term, advice):
    monkeypatch.setattr("remscale.model.ranking.ranks.MAX_CELLS", 10)
    monkeypatch.setattr("remscale.features.history.history._BYTES_PER_CHANGE", ONE.memory_bytes // 10)
    stream = make_stream("repeated")
    store, model = stream.store(tmp_path), Model(kind="linear", terms=(term,))
    with pytest.raises(InputError, match=advice):
        evaluate(store, None, stream.sample, model, Evaluate(), tmp_path / "scratch", ONE)
    assert not (tmp_path / "scratch").exists()


def test_the_ranked_sample_depends_on_the_seed_and_not_on_the_partitions(tmp_path):
    stream, model = (
        make_stream("citation", n=60, n_events=400),
        Model(kind="aalen", terms=("receiver_indegree",)),
    )
    found = [
        evaluate(stream.store(tmp_path / f"{size}", size), None, sample, model, Evaluate(events=25), tmp_path, ONE)
        for size, sample in [(30, stream.sample), (999, stream.sample), (999, replace(stream.sample, seed=1))]
    ]
    assert 25 <= found[0].counts["events_ranked"] < found[0].counts["events_tested"]
    np.testing.assert_array_equal(found[0].rank[0], found[1].rank[0])
    assert not np.array_equal(found[1].rank[0], found[2].rank[0])
    assert found[0].summary()["methods"]["aalen"]["log_likelihood"] is None
    with pytest.raises(InputError, match="0 to test"):
        evaluate(stream.store(tmp_path), None, stream.sample, model, Evaluate(split=99), tmp_path, ONE)


@pytest.mark.parametrize(
    ("setting", "term"),
    [("first contact", "sender_indegree"), ("first contact", "log1p(cycle)"), ("repeated", "inertia(half_life=2)")],
)
def test_prediction_gives_the_best_of_the_senders_risk_set(tmp_path, setting, term):
    stream = make_stream(**SETTINGS[setting])
    store, names = (
        stream.store(tmp_path),
        ("receiver_indegree", "reciprocity", "pair.distance", term),
    )
    fit = fit_exact(store, None, stream.sample, Model(kind="cox", terms=names), ONE)
    sender = int(np.flatnonzero(np.isinf(stream.exit))[0])
    found = predict(fit, store, None, stream.sample, names, senders=[f"n{sender}"], time=6.5, k=4)
    members = [r for s, r in stream.risk_set(sender, 6.5) if s == sender]
    scores = {f"n{r}": fit.estimate @ [stream.value(name, sender, r, 6.5) for name in names] for r in members}
    assert found["rank"].tolist() == [1, 2, 3, 4] and len(members) > 4
    assert_allclose(found["score"], sorted(scores.values(), reverse=True)[:4])
    assert_allclose(found["score"], [scores[receiver] for receiver in found["receiver"]])
    assert_allclose(found["probability"], np.exp(found["score"]) / np.exp(list(scores.values())).sum())
    with pytest.raises(InputError, match="No node has the id"):
        predict(fit, store, None, stream.sample, names, senders=["nobody"])


def test_a_new_node_is_scored_like_a_known_one_with_its_vector_and_classes(tmp_path):
    stream = make_stream(**SETTINGS["citation"])
    store = stream.store(tmp_path)
    vectors = stream.store_vectors(store, tmp_path)
    names = ("text_similarity", "class_jaccard", "vector_product", "receiver_year", "receiver.size", "broker")
    fit = fit_exact(store, vectors, stream.sample, Model(kind="cox", terms=names), ONE)
    known = predict(fit, store, vectors, stream.sample, names, senders=["n8"], time=20.0, k=99)
    new = predict(
        fit,
        store,
        vectors,
        stream.sample,
        names,
        vector=stream.vectors[8],
        classes=sorted(stream.classes(8)),
        time=20.0,
        k=99,
    )
    others = new["receiver"] != "n8"
    assert new["receiver"][others].tolist() == known["receiver"].tolist()
    assert_allclose(new["score"][others], known["score"])
    assert predict(fit, store, vectors, stream.sample, names, classes=["Z9"], k=3)["rank"].size == 3
