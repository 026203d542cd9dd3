"""Fit a model to a folder of shards alone, with none of the libraries that ingest needs."""

from pathlib import Path
from typing import Any, cast, get_args, get_type_hints

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.manifests import StoreManifest
from remscale.data_specs.model import Model
from remscale.data_specs.settings.applicability import check_model
from remscale.data_specs.settings.data import Data
from remscale.data_specs.summaries import Accounts
from remscale.model.sampled import fit_sampled
from remscale.model.sampled_fit import SampledFit
from remscale.pipeline.resources import Resources
from remscale.pipeline.sources.outputs import guard_output
from remscale.pipeline.storage.folder import Folder
from remscale.pipeline.storage.shards import Shards
from remscale.result import SAVED_FILES, Result


def fit_shards(
    folder: Path | str,
    *,
    out: Path | str | None = None,
    memory: str | None = None,
    workers: int | None = None,
    warm_start: bool = False,
    **model: Any,
) -> Result:
    """Fit the shards in ``folder``, which may be read-only. ``model`` takes the keys of ``[model]``.

    With ``out``, the results are written there, an interrupted fit resumes, and ``warm_start`` begins from the
    model that is there.
    """
    hints = get_type_hints(Model)
    for key, value in model.items():
        if key not in hints:
            raise InputError(f"There is no setting {key!r}. {suggest(key, hints)}")
        if key in ("kind", "solver", "bands", "device", "variances") and value not in get_args(hints[key]):
            raise InputError(f"{key} cannot be {value!r}. {suggest(value, get_args(hints[key]))}")
    check_model(Model(**model))
    shards = Shards.open(folder)
    if model.get("by", shards.manifest.by) != shards.manifest.by or "breaks" in model:
        raise InputError("Shards hold the groups that their study names. Set `by` there, and run it.")
    home = None if out is None else Path(out)
    if home:
        _guard_folder(home, Path(folder).absolute())
        home.mkdir(parents=True, exist_ok=True)
    earlier = SampledFit.load(home / "model.npz") if warm_start and home else None
    checkpoint = home / "checkpoint.npz" if home else None
    fit = fit_sampled(shards, Model(**model), Resources.of(memory, workers), warm_start=earlier, checkpoint=checkpoint)
    result = Result(fit, Accounts(history_only=shards.manifest.history_only))
    if home:
        result.save_all(home)
    return result


def _guard_folder(home: Path, shards: Path) -> None:
    """Keep the results off files that no fit wrote, and off the sources of the study that made the shards."""
    store = Folder(shards.parent / "store", "store").open()
    data = None
    if store and (manifest := StoreManifest.from_json(store.content)).places:
        keys: dict[str, Any] = {key: Path(full) for key, (full, _) in manifest.places.items()}
        data = Data(source=None, format=cast(Any, manifest.format)).with_sources(keys)
    for name in SAVED_FILES:
        path = guard_output(home / name, data)
        if path.exists() and not (home / "model.npz").exists():
            raise InputError(f"{path} exists, and no fit wrote it. Choose another folder for the results.")
