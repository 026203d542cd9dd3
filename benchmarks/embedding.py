"""The embed stage beside stock ``SentenceTransformer.encode`` in float32, on texts as long as abstracts."""

import argparse
import tempfile
import time

import numpy as np
import pyarrow as pa
import torch
from sentence_transformers import SentenceTransformer

from benchmarks.measure import show
from remscale import Study
from remscale.data_specs.settings.study import Embedding
from remscale.features.synth.release import Release
from remscale.features.synth.world import draw_world


def _texts(count: int) -> list[str]:
    """Draw distinct texts of 40 to 200 words, 115 on average."""
    abstracts = Release(draw_world(25_000, 0)).abstracts(slice(0, 2000))["patent_abstract"].to_pylist()
    words, rng = " ".join(abstracts).split(), np.random.default_rng(0)
    spans = zip(rng.integers(0, len(words) - 200, count), rng.triangular(40, 105, 200, count).astype(int), strict=True)
    return [f"{' '.join(words[first : first + length])} ({n})" for n, (first, length) in enumerate(spans)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--model", default=Embedding().model)
    options = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    count = (400_000 if on_gpu else 1500) // (10 if options.quick else 1)
    texts, compared = _texts(count), min(count, 40_000)

    model = SentenceTransformer(options.model, model_kwargs={"dtype": torch.float32})
    model.encode(texts[:64])
    started = time.perf_counter()
    stock = model.encode(texts[:compared], normalize_embeddings=True)
    stock_rate = compared / (time.perf_counter() - started)

    with tempfile.TemporaryDirectory() as cache:
        nodes = pa.table({"id": range(count), "time": range(count), "text": texts})
        keys = {
            "nodes": nodes,
            "terms": ["text_similarity"],
            "embedding": {"model": options.model, "cache": cache},
        }
        study = Study.from_tables(pa.table({"sender": [1], "receiver": [0]}), **keys)
        study.run("ingest")
        started = time.perf_counter()
        vectors = study.run("embed").vectors
        rate = count / (time.perf_counter() - started)
        assert vectors
        a, b = np.random.default_rng(1).integers(0, compared, (2, 50_000))
        error = np.abs(vectors.cosine(a, b) - (stock[a] * stock[b]).sum(axis=1)).max()
    print(torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.backends.cpu.get_cpu_capability()}")
    show(["texts", "stock, a second", "whole stage, a second", "ratio", "worst cosine error, after int8"])
    show([count, stock_rate, rate, rate / stock_rate, f"{error:.4f}"])


if __name__ == "__main__":
    main()
