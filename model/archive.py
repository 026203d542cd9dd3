"""The file that holds a fitted model: NumPy arrays and one JSON document, with no pickle."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.data_specs.versions import FORMAT_VERSIONS
from remscale.pipeline.storage.folder import write_atomically

Arrays = dict[str, NDArray[Any]]  # arrays by name

_HEADER = "__remscale__"


def save_archive(path: Path | str, meta: dict[str, Any], arrays: Arrays) -> None:
    """Write one ``.npz`` file, under exactly this name. ``meta["kind"]`` is the kind of model."""
    header = json.dumps({"version": FORMAT_VERSIONS["model"], "meta": meta}).encode()
    content: dict[str, Any] = {**arrays, _HEADER: np.frombuffer(header, np.uint8)}

    def write(temporary: Path) -> None:
        with temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, **content)

    write_atomically(Path(path), write)


def load_archive(path: Path | str) -> tuple[dict[str, Any], Arrays]:
    """Return the ``meta`` and ``arrays`` that were saved."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop(_HEADER).tobytes())
        version, meta = header["version"], header["meta"]
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. `remscale fit` writes a model.") from None
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not a remscale model, or is damaged. Fit the model again.") from None
    if version > FORMAT_VERSIONS["model"]:
        raise InputError(
            f"{path} has model format version {version}, and this remscale reads up to version "
            f"{FORMAT_VERSIONS['model']}. Upgrade remscale to open it."
        )
    return meta, arrays
