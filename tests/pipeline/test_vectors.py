import json
import logging
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from remscale import InputError, Study
from remscale.features.vectors import embedding, language_model
from remscale.features.vectors.language_model import LanguageModel
from remscale.pipeline.storage.folder import digest

N = 40
IDS = [f"{i:03}" for i in range(N)]
EVENTS = pd.DataFrame({"sender": IDS[1:], "receiver": IDS[:-1]})
NODES = pd.DataFrame({"id": IDS, "time": range(N)})
WORDS = ["piston valve", "gene enzyme", "lens prism", "yarn loom"]


def embedded(**keys):
    study = Study.from_tables(EVENTS, **{"nodes": NODES, "terms": ["text_similarity"]} | keys)
    return study, study.run("embed").vectors


@pytest.mark.parametrize("form", ["columns", "lists", "csv", "float16"])
def test_cosines_match_the_given_vectors_and_missing_is_not_zero(tmp_path, form):
    given = np.random.default_rng(0).standard_normal((N, 384)).astype("float16" if form == "float16" else "float64")
    given[3], given[5] = 0, np.nan
    order = np.random.default_rng(1).permutation(N - 1)
    ids, rows = [IDS[i] for i in order], given[order]
    source = pa.table(
        {"id": ids} | ({"v": list(rows)} if form == "lists" else {f"v{k}": rows[:, k] for k in range(384)})
    )
    if form == "csv":
        source.to_pandas().to_csv(tmp_path / "v.csv", index=False, sep=";", decimal=",")
        source = tmp_path / "v.csv"
    study, vectors = embedded(vectors=source)
    given = np.vstack([given[:-1], np.full(384, np.nan)]).astype(float)
    np.testing.assert_array_equal(vectors.raw(np.arange(N)), given)
    a, b = np.indices((N, N)).reshape(2, -1)
    with np.errstate(invalid="ignore"):
        unit = given / np.linalg.norm(given, axis=1, keepdims=True)
    np.testing.assert_allclose(vectors.cosine(a, b), (unit[a] * unit[b]).sum(1), atol=0.003)
    np.testing.assert_array_equal(vectors.cosine_to(given[0], np.arange(N)), vectors.cosine(a[:N], b[:N]))
    assert study.status()["embed"] == []


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": ["000", "000"], "x": [1.0, 2.0]}, "'000' has two different vectors"),
        ({"id": ["zzz"], "x": [1.0]}, "no id is that of a node"),
        ({"id": ["000"], "x": [1.0], "y": [np.nan]}, "'000' has empty or infinite"),
        ({"id": ["000"], "x": ["a"]}, "numbers and nothing else"),
        ({"id": ["000", "001"], "x": [[1.0], [1.0, 2.0]]}, "lengths"),
    ],
)
def test_bad_vectors_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        embedded(vectors=pa.table(columns))


def test_no_text_is_embedded_twice_across_nodes_runs_and_studies(tmp_path, tiny_model, monkeypatch):
    seen, real = [], embedding.encode
    monkeypatch.setattr(embedding, "encode", lambda model, texts: seen.extend(texts) or real(model, texts))
    keys = {"embedding": {"model": str(tiny_model), "cache": tmp_path / "cache"}, "out": tmp_path / "a"}
    nodes = NODES.assign(text=[*(WORDS * 10)[:-1], None])
    study, vectors = embedded(nodes=nodes, **keys)
    assert sorted(seen) == sorted(WORDS)
    np.testing.assert_array_equal(vectors.raw(np.arange(4)), real(LanguageModel(str(tiny_model)), WORDS))
    assert np.isnan(vectors.cosine(np.array([0]), np.array([N - 1]))).all()

    nodes.loc[7, "text"] = "wafer gate"
    embedded(nodes=nodes, **keys)
    embedded(nodes=nodes, **keys | {"out": tmp_path / "b"})
    assert sorted(seen) == sorted([*WORDS, "wafer gate"])

    smallest = min((tmp_path / "cache").rglob("*.parquet"), key=lambda path: path.stat().st_size)
    content = bytearray(smallest.read_bytes())
    content[-20 - int.from_bytes(content[-8:-4], "little")] ^= 1
    smallest.write_bytes(content)
    embedded(nodes=nodes, **keys | {"out": tmp_path / "c"})
    assert seen[5:] == ["wafer gate"]
    assert study.verify() == []


def test_a_saved_width_and_a_prompt_give_the_vectors_of_the_stock_encoder(tmp_path, tiny_model):
    from sentence_transformers import SentenceTransformer

    configuration = shutil.copytree(tiny_model, tmp_path / "m") / "config_sentence_transformers.json"
    configuration.write_text(json.dumps(json.loads(configuration.read_text()) | {"truncate_dim": 6}))
    stock, nodes = SentenceTransformer(str(tmp_path / "m"), device="cpu"), NODES.assign(text=WORDS * 10)
    for prompt in (None, "wafer gate "):
        study, vectors = embedded(nodes=nodes, embedding={"model": str(tmp_path / "m"), "prompt": prompt})
        expected = stock.encode(WORDS, prompt=prompt)
        assert vectors.width == 6
        # The tolerance is that of bfloat16.
        np.testing.assert_allclose(vectors.raw(np.arange(4)), expected, atol=0.02)
        np.testing.assert_array_equal(
            embedding.embed_like(vectors, study.settings.embedding, WORDS[1]), vectors.raw([1])[0]
        )


def test_each_revision_has_its_own_vectors_and_a_study_keeps_its_revision(tmp_path, monkeypatch):
    hub, calls = {"main": "a" * 40}, []

    def fetch(model, *names):
        return tmp_path / hub.get(model.revision or "main", model.revision) / names[0]

    def encode(model, texts):
        calls.append(model.revision[0])
        return np.full((len(texts), 2), int(model.revision[0], 16), np.float16)

    def first_number(out, texts=WORDS, **keys):
        own = {"model": "lab/encoder", "cache": tmp_path / "cache", **keys}
        vectors = embedded(nodes=NODES.assign(text=texts * 10), embedding=own, out=tmp_path / out)[1]
        return set(vectors.raw(np.arange(N)).ravel())

    monkeypatch.setattr(language_model, "_hub_file", fetch)
    monkeypatch.setattr(embedding, "encode", encode)
    assert first_number("one") == {10}
    # remscale 0.1 kept a hub model's vectors under the digest of its name alone, with no record of the revision.
    (tmp_path / "cache" / "v1" / digest("lab/encoder") / "revision.txt").unlink()
    assert (first_number("two"), calls) == ({10}, ["a"])
    hub["main"] = "b" * 40
    assert first_number("three") == {11}
    assert first_number("one", texts=[*WORDS[:3], "new words"]) == {10}
    assert (first_number("one", revision="main"), calls) == ({11}, ["a", "b", "a"])


def test_the_default_model_agrees_with_its_stock_encoder(caplog):
    import torch
    from sentence_transformers import SentenceTransformer

    from remscale.data_specs.settings.study import Embedding
    from remscale.features.vectors.encoder import TextEncoder

    caplog.set_level(logging.ERROR)
    try:
        encoder = TextEncoder(Embedding().model, "cpu")
    except InputError as error:
        pytest.skip(str(error))
    texts = [*WORDS, "A Naïve clamp for a 2-inch pipe. " * 60, "光学 lens", "x"]
    stock = SentenceTransformer(Embedding().model, device="cpu").encode(texts)
    assert encoder._tokenizer is not None
    for ours in (encoder.encode(texts), TextEncoder(Embedding().model, "cpu", torch.bfloat16).encode(texts)):
        unit = ours / np.linalg.norm(ours.astype(float), axis=1, keepdims=True)
        np.testing.assert_allclose(unit @ unit.T, stock @ stock.T, atol=0.01)
