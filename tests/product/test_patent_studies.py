"""Whole studies of synthetic patents with people, places and publications; and early answers."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from studies import call, exported, write_study
from test_refresh import assert_equals_rebuild

import remscale
from remscale import InputError, Study
from remscale.data_specs.patents import PATENT_TERMS
from remscale.features.synth.full_release import FullRelease
from remscale.features.synth.people import PLANTED_SLOPES
from remscale.features.synth.world import N_WEEKS, draw_world
from remscale.features.vectors import embedding, encoder
from remscale.stages import previews


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return remscale.synth(tmp_path_factory.mktemp("full"), 40_000, patents=12_000, vectors=True, full=True).parent


@pytest.mark.slow
def test_the_planted_effects_of_people_and_places_are_recovered(full):
    terms = [*PATENT_TERMS, *(f"linear({name})" for name in PLANTED_SLOPES)]
    result = remscale.fit(
        full, terms, kind="spline", format="patentsview", vectors=full / "vectors", controls=4, candidates=16
    )
    found = result.coefficients().set_index("term").loc[list(PLANTED_SLOPES)]
    assert (abs(found.estimate - list(PLANTED_SLOPES.values())) < 3.5 * found.se).all(), found
    assert (abs(found.z) > 3).all(), found


@pytest.mark.parametrize("template", ["localisation", "examiners", "policy"])
def test_the_ready_made_studies_run(full, template):
    call("init", full, "--template", template, "--out", path := full / f"{template}.toml")
    settings = Study.open(path).settings
    quick = replace(
        settings,
        sample=replace(settings.sample, proposal="uniform", controls=8),
        model=replace(settings.model, kind="linear"),
    )
    summary = Study(quick, path.with_suffix(".out"), title=None).summary()
    rows = summary["coefficients"]
    if template == "localisation":
        assert rows["same_country"]["estimate"] > 0 > rows["log1p(distance_km)"]["estimate"]
    elif template == "examiners":
        assert rows["class_jaccard | examiner"]["estimate"] > rows["class_jaccard | applicant"]["estimate"]
    else:
        assert (
            rows["receiver.treated | from 2005-01-01"]["estimate"]
            > rows["receiver.treated | before 2005-01-01"]["estimate"]
        )


@pytest.mark.parametrize("keys", [{}, {"clock": "filing"}, {"publications": False}])
def test_a_refresh_equals_a_rebuild(tmp_path, keys):
    release = FullRelease(draw_world(2500, 3, 400, full=True, clock=keys.get("clock", "grant")))
    terms = [
        "receiver_references",
        "receiver_outdegree",
        "same_state",
        "text_similarity",
        "receiver_indegree(category=examiner)",
    ]
    release.write_vectors(tmp_path / "vectors")
    path = write_study(
        tmp_path / "study.toml", source="data", format="patentsview", vectors="vectors", terms=terms,
        exclude=["same_assignee"], by="category", proposal="uniform", partition_events=250, **keys,
    )  # fmt: skip
    release.write_tables(tmp_path / "data", N_WEEKS - 120)
    Study.open(path).run("features")
    release.write_tables(tmp_path / "data")
    assert_equals_rebuild(Study.open(path), tmp_path / "first")
    # The last senders move, and nothing else changes. By the filing clock their citations are in earlier partitions.
    people = release.world.people
    people.homes[-40:], people.assignees[-40:] = people.homes[:40], people.assignees[:40]
    release.write_tables(tmp_path / "data")
    assert_equals_rebuild(Study.open(path), tmp_path / "second")


def test_cox_equals_the_fit_to_listed_risk_sets_by_the_filing_clock(tmp_path):
    folder = remscale.synth(tmp_path, 1500, patents=200, full=True, clock="filing").parent
    keys = {"format": "patentsview", "clock": "filing", "terms": ["log1p(receiver_indegree)", "receiver_references"]}
    exact, listed = (remscale.fit(folder, kind=kind, **keys) for kind in ("cox", "linear"))
    assert exact.summary()["method"] == "cached" and listed.summary()["sampling"]["proposal"] == "whole"
    assert_allclose(exact.coefficients().estimate, listed.coefficients().estimate, rtol=1e-5)
    rows, counts = exported(listed.study), listed.expected().set_index("receiver")
    rate = np.exp(listed.score(rows))
    shares = (rate / pd.Series(rate).groupby(rows.event).transform("sum")).groupby(rows.receiver).sum()
    assert_allclose(counts.expected[shares.index], shares, rtol=1e-5)
    senders = list(rows.sender.unique()[[-1, -30]])
    ranked = listed.predict(senders, k=500)
    assert list(ranked.sender.unique()) == senders
    for sender, own in ranked.groupby("sender"):
        members = rows[rows.event == rows[rows.sender == sender].event.iloc[0]]
        assert set(own.receiver) == set(members.receiver) and own.probability.sum() == pytest.approx(1)


@pytest.fixture
def embedded(monkeypatch):
    texts, encode = [], embedding.encode
    monkeypatch.setattr(embedding, "encode", lambda model, own: texts.extend(own) or encode(model, own))
    return texts


def test_a_share_embeds_only_what_it_reaches_and_gives_the_rows_of_a_full_embedding(tmp_path, tiny_model, embedded):
    folder = remscale.synth(tmp_path / "data", 3000, patents=900).parent
    keys = {"format": "patentsview", "terms": ["text_similarity", "receiver_age"], "kind": "linear", "candidates": 8}
    keys |= {"embedding": {"model": str(tiny_model)}, "out": tmp_path / "out"}
    study = Study.from_tables(folder, receiver_share=0.1, **keys)
    rows, vectors, n_first = exported(study), study.run("embed").vectors, len(embedded)
    assert n_first <= len({*rows.sender, *rows.receiver}) + 10 < 450 and vectors.manifest.pending > 400
    with pytest.raises(InputError, match="not embedded yet"):
        vectors.cosine(*np.arange(2 * 400).reshape(2, -1))
    result = study.fit()
    assert "1/10 of the nodes" in " ".join(result.summary()["notes"])
    last = next(node for node in range(vectors.n_nodes)[::-1] if vectors.any_pending([node]))
    unmodelled = study.run("ingest").store.nodes("id")[last].as_py()
    ranked = result.predict(unmodelled)
    assert len(embedded) == n_first + 1
    wider = exported(Study.from_tables(folder, **keys))
    assert len(embedded) == len(set(embedded)) and set(rows.event) < set(wider.event)
    pd.testing.assert_frame_equal(exported(study), rows)
    pd.testing.assert_frame_equal(study.fit().predict(unmodelled), ranked)


def test_previews_double_their_share_and_resume(tmp_path, tiny_model, embedded, monkeypatch):
    monkeypatch.setattr(previews, "FIRST_TEXTS", 300)
    keys = {"format": "patentsview", "terms": ["text_similarity"], "kind": "linear", "proposal": "uniform"}
    study = Study.from_tables(
        remscale.synth(tmp_path, 3000, patents=1200).parent, embedding={"model": str(tiny_model)}, **keys
    )
    first = next(study.previews())
    share = first.settings.sample.receiver_share
    assert len(embedded) <= 300 and share <= 1 / 8 and f"1/{1 / share:.0f} of the receivers" in first.workspace.title
    shutil.rmtree(first.out)
    shares = [early.settings.sample.receiver_share for early in study.previews()]
    assert shares[0] >= share and shares == [2.0**-k for k in range(len(shares), 0, -1)]
    assert not study.run().vectors.manifest.pending and len(embedded) == len(set(embedded))
    assert not list(study.previews())


def test_apples_gpu_is_chosen_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert encoder.list_devices() == ["mps"]
