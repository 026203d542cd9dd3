"""Relational event models for event streams too large for memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from remscale.data_specs.versions import __version__

if TYPE_CHECKING:
    from remscale.api import fit
    from remscale.comparing import compare
    from remscale.data_specs.errors import InputError
    from remscale.features.synth.writing import synth
    from remscale.model.dataset import ShardDataset
    from remscale.result import Result, load
    from remscale.study import Study
    from remscale.training import fit_shards

__all__ = [
    "InputError",
    "Result",
    "ShardDataset",
    "Study",
    "__version__",
    "compare",
    "fit",
    "fit_shards",
    "load",
    "synth",
]

# Loaded on first use, so that the command line starts at once and training needs only its own libraries.
_HOMES = {
    "InputError": "data_specs.errors",
    "Result": "result",
    "ShardDataset": "model.dataset",
    "Study": "study",
    "compare": "comparing",
    "fit": "api",
    "fit_shards": "training",
    "load": "result",
    "synth": "features.synth.writing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'remscale' has no attribute {name!r}")
    return getattr(import_module(f"remscale.{_HOMES[name]}"), name)
