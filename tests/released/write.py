"""Write a small study with whichever remscale is installed, and pack it with the answers that it gave.

Run at a release, in an empty folder with a neutral path, since manifests hold the paths of the sources:

    python write.py OUT.zip
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from tokenizers import Tokenizer, models, pre_tokenizers

import remscale

WORDS = ["valve", "gene", "lens", "yarn", "gate", "pump"]
TERMS = ["receiver_age", "text_similarity", "receiver.team", "receiver_references", "linear(receiver_indegree:time)"]
STUDY = f"""
[data]
source = "data/events.csv"
nodes = "data/nodes.csv"
network = "citation"

[model]
kind = "spline"
terms = {TERMS}

[embedding]
model = "encoder"
cache = "cache"
"""


def main(archive):
    rng = np.random.default_rng(0)
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["?", *WORDS])}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    module = StaticEmbedding(tokenizer, rng.standard_normal((7, 8)).astype(np.float32))
    SentenceTransformer(modules=[module], device="cpu").save("encoder", create_model_card=False)
    nodes = pd.DataFrame({"id": range(1, 81), "time": pd.date_range("2001-01-01", periods=80, freq="9D")})
    nodes["text"] = [" ".join(rng.choice(WORDS, 3)) for _ in range(80)]
    nodes["team"] = rng.choice(["red", "green", "blue"], 80)
    cited = [(s, r) for s in range(8, 81) for r in rng.choice(np.arange(1, s), 5, replace=False)]
    Path("data").mkdir()
    nodes.to_csv("data/nodes.csv", index=False)
    pd.DataFrame(cited, columns=["sender", "receiver"]).to_csv("data/events.csv", index=False)
    Path("study.toml").write_text(STUDY)

    study = remscale.Study.open("study.toml")
    study.run()
    study.export("answers/rows.parquet")
    study.export_effects("answers/effects.parquet")
    rows = pd.read_parquet("answers/rows.parquet")
    keys = {"nodes": "data/nodes.csv", "network": "citation", "embedding": {"model": "encoder", "cache": "cache"}}
    for kind in ("dream", "linear", "cox", "aalen"):
        own = {"architecture": [4, 4]} if kind == "dream" else {}
        result = remscale.fit("data/events.csv", TERMS[:4] if kind == "aalen" else TERMS, kind=kind, **keys, **own)
        result.save(f"answers/{kind}.npz")
        np.save(f"answers/{kind}-scores.npy", result.score(rows))
    shutil.make_archive(archive.removesuffix(".zip"), "zip")


if __name__ == "__main__":
    main(sys.argv[1])
