"""Run a sentence-transformers model quickly: batches of like length, in the narrowest float that pays."""

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.features.vectors.language_model import LanguageModel, cannot_load

# On a CPU, a layer's activations then stay in the cache. Only GPUs run float16.
_BATCH_TOKENS = {torch.float32: 1024, torch.bfloat16: 2048, torch.float16: 131_072}
_APPLE_BATCH_TOKENS = 8192  # it shares a laptop's memory
_PROBE = ["A Clamp for 2-inch pipe.", "naïve " * 700]


def list_devices() -> list[str]:
    """List the NVIDIA GPUs, or else Apple's, or else the CPU."""
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return gpus or ["mps" if torch.backends.mps.is_available() else "cpu"]


def _fastest_dtype(device: str) -> torch.dtype:
    if device != "cpu":
        return torch.float16
    # No public call tells this. With bfloat16, embedding is 2.9 times as fast as stock, and without it 1.2 times.
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


class TextEncoder:
    """One model on one device. ``encode`` may be called from several threads."""

    def __init__(
        self,
        name: str,
        device: str,
        dtype: torch.dtype | None = None,
        *,
        revision: str | None = None,
        prompt: str | None = None,
    ) -> None:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging

        logging.disable_progress_bar()
        try:
            model = SentenceTransformer(name, device=device, revision=revision, model_kwargs={"use_safetensors": True})
        except (OSError, ValueError) as error:
            raise cannot_load(name, error) from None
        model.truncate_dim = None  # vectors are cut as they leave the cache
        self._prompt = prompt
        self._dtype = dtype or _fastest_dtype(device)
        self._model: Any = model.eval().to(self._dtype)
        self._device = torch.device(device)
        self._batch_tokens = _APPLE_BATCH_TOKENS if device == "mps" else _BATCH_TOKENS[self._dtype]
        self._lock = threading.Lock()
        self._extras = self._model.preprocess(_PROBE)
        self._tokenizer = self._own_tokenizer()

    def _own_tokenizer(self) -> Any:
        """Give the model's compiled tokenizer, if calling it directly yields what the model's own steps do."""
        backend = getattr(getattr(self._model, "tokenizer", None), "backend_tokenizer", None)
        known = {"input_ids", "attention_mask", "token_type_ids", "modality"}
        if backend is None or self._model.default_prompt_name or self._prompt or not self._extras.keys() <= known:
            return None
        tokenizer = copy.deepcopy(backend)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self._model.max_seq_length)
        for ids, mask, ours in zip(
            self._extras["input_ids"],
            self._extras["attention_mask"],
            tokenizer.encode_batch(_PROBE),
            strict=True,
        ):
            if ids[: int(mask.sum())].tolist() != ours.ids:
                return None
        return tokenizer

    def encode(self, texts: Sequence[str]) -> NDArray[np.float16]:
        """Embed texts, giving shape (texts, width)."""
        if self._tokenizer is None:
            with self._lock:
                vectors = self._model.encode(
                    list(texts), prompt=self._prompt, convert_to_tensor=True, show_progress_bar=False
                )
            return self._checked(vectors)
        tokens = [encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts)]
        lengths = np.array([len(ids) for ids in tokens])
        present = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(present.shape, self._model.tokenizer.pad_token_id or 0)
        padded[present] = np.fromiter(chain.from_iterable(tokens), np.int64, lengths.sum())
        order = np.argsort(-lengths, kind="stable")
        ids, mask = (torch.from_numpy(array[order]).to(self._device).long() for array in (padded, present))
        outputs, first = [], 0
        with torch.inference_mode():
            while first < len(order):
                longest = max(1, int(lengths[order[first]]))
                rows = slice(first, first + max(1, self._batch_tokens // longest))
                batch = {"input_ids": ids[rows, :longest], "attention_mask": mask[rows, :longest]}
                if "token_type_ids" in self._extras:
                    batch["token_type_ids"] = torch.zeros_like(batch["input_ids"])
                outputs.append(self._model({**self._extras, **batch})["sentence_embedding"])
                first = rows.stop
        return self._checked(torch.cat(outputs))[np.argsort(order)]

    def _checked(self, vectors: torch.Tensor) -> NDArray[np.float16]:
        halves = vectors.half().cpu().numpy()
        if not np.isfinite(halves).all():
            raise InputError("The embedding model overflows in half precision. Use another, or give [data] vectors.")
        return halves


class TextEncoders:
    """A model on every device of this process, loaded on first use."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._users = dict.fromkeys(list_devices(), 0)
        self._loaded: dict[str, TextEncoder] = {}
        self._lock = threading.Lock()

    @contextmanager
    def least_busy(self) -> Iterator[TextEncoder]:
        with self._lock:
            device = min(self._users, key=self._users.__getitem__)
            if device not in self._loaded:
                self._loaded[device] = TextEncoder(
                    self._model.name, device, revision=self._model.revision, prompt=self._model.prompt
                )
            self._users[device] += 1
        try:
            yield self._loaded[device]
        finally:
            with self._lock:
                self._users[device] -= 1
