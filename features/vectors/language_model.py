"""Which language model a study means, exactly, and where its vectors are cached."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.settings.study import Embedding
from remscale.pipeline.sources.fingerprints import fingerprint
from remscale.pipeline.storage.folder import Folder, digest, write_atomically

_CONFIGURATION = "config_sentence_transformers.json"
_CACHE_VERSION = "v1"  # of its format, which is apart from that of a study's vectors
_FIRST_REVISION = "revision.txt"


@dataclass(frozen=True, slots=True)
class LanguageModel:
    """All that decides the vector of a text."""

    name: str  # on the hub, in full; or a folder
    revision: str | None = None  # a commit on the hub
    prompt: str | None = None


def pin(settings: Embedding, earlier: dict[str, str | None]) -> LanguageModel:
    """Resolve the revision. Unless the study names one, it stays with that of its ``earlier`` vectors."""
    if Path(settings.model).is_dir():
        if settings.revision:
            raise InputError("[embedding] revision would do nothing, since the model is a folder. Remove it.")
        return LanguageModel(settings.model, None, settings.prompt)
    name = settings.model if "/" in settings.model else f"sentence-transformers/{settings.model}"
    revision = settings.revision or (earlier.get("revision") if earlier.get("name") == name else None)
    if not re.fullmatch("[0-9a-f]{40}", revision or ""):
        revision = _hub_file(LanguageModel(name, revision), "modules.json", "config.json").parent.name
    return LanguageModel(name, revision, settings.prompt)


def cache_of(model: LanguageModel, root: Path) -> Folder:
    """Give the shared cache of a model's vectors. A folder is known by its content."""
    root = root / _CACHE_VERSION
    if model.revision is None:
        suffixes = (".safetensors", ".json", ".txt", ".model")
        key = digest(sorted(fingerprint(p).hash for p in Path(model.name).rglob("*") if p.suffix in suffixes))
    else:
        # The first revision seen gets the folder of the name alone, where remscale 0.1 put its vectors.
        key = digest(model.name)
        if not (first := root / key / _FIRST_REVISION).exists():
            write_atomically(first, lambda path: path.write_text(model.revision or ""))
        key = key if first.read_text() == model.revision else digest(model.name, model.revision)
    return Folder(root / (key if model.prompt is None else digest(key, model.prompt)), "vectors")


def saved_width(model: LanguageModel) -> int | None:
    """Give the ``truncate_dim`` that was saved with a model. The cache holds its vectors whole."""
    with suppress(InputError, FileNotFoundError):
        path = _hub_file(model, _CONFIGURATION) if model.revision else Path(model.name, _CONFIGURATION)
        return json.loads(path.read_bytes()).get("truncate_dim")
    return None


def _hub_file(model: LanguageModel, *names: str) -> Path:
    """Fetch the first of these files that the model has, into the hub's folder for its commit."""
    from huggingface_hub import constants, hf_hub_download

    # Hosts behind a mirror set this to "never", and a wait of over 24 days overflows the system's timer.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
    for name in names:
        try:
            return Path(hf_hub_download(model.name, name, revision=model.revision))
        except (OSError, ValueError) as error:
            cause = error
    raise cannot_load(model.name, cause)


def cannot_load(name: str, error: Exception) -> InputError:
    return InputError(
        f"The embedding model {name!r} cannot be loaded ({str(error).splitlines()[0]}). In [embedding], "
        "give the name of a model with safetensors weights, or its folder; or give [data] vectors."
    )
