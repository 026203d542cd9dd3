import pytest


@pytest.fixture(autouse=True)
def _own_vector_cache(tmp_path_factory, monkeypatch):
    """Keep the tests out of the user's cache of embeddings, though not out of the cache of models."""
    from huggingface_hub import constants

    monkeypatch.setenv("HF_HOME", constants.HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A folder with a bag-of-words model, whose vectors do not depend on how texts are batched."""
    import numpy as np
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer, models, pre_tokenizers

    from remscale.features.synth.release import _SPEC

    words = sorted({word for _, vocabulary in _SPEC["topics"] for word in vocabulary.split()})
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["?", *words])}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    weights = np.random.default_rng(0).standard_normal((len(words) + 1, 16)).astype(np.float32)
    weights[0] /= 10
    folder = tmp_path_factory.mktemp("model")
    SentenceTransformer(modules=[StaticEmbedding(tokenizer, weights)], device="cpu").save(
        str(folder), create_model_card=False
    )
    return folder
