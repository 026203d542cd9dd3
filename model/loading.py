"""Open a model file of any kind."""

from pathlib import Path

from remscale.data_specs.errors import InputError
from remscale.data_specs.summaries import Accounts
from remscale.model.archive import load_archive
from remscale.model.exact.fitted import AalenFit, CoxFit
from remscale.model.fit import Fit
from remscale.model.sampled_fit import SampledFit

_CLASSES: tuple[type[Fit], ...] = (SampledFit, CoxFit, AalenFit)


def load_fit(path: Path | str) -> tuple[Fit, Accounts]:
    """Give the fit, and the accounts that were saved with it."""
    meta, arrays = load_archive(path)
    is_exact = "coding" in meta  # a Cox fit on listed risk sets is stored as a sampled one
    for kind in _CLASSES:
        if meta["kind"] in kind.kinds and not (is_exact and kind is SampledFit):
            return kind.from_archive(meta, arrays), Accounts.from_json(meta.get("accounts", {}))
    raise InputError(f"{path} holds a remscale {meta['kind']}, where a model was expected.")
