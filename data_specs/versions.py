"""The version of remscale, of each stored format, and of each stage's and each reader's logic.

A version of logic is part of the key of all that its code writes. Raise it whenever the same input would give another
output, and existing studies redo that work. ``tests/product/test_versions.py`` fails if one was not raised.
"""

from functools import cache
from hashlib import sha256
from pathlib import Path

# Installed, the layers lie inside the package's folder. In a checkout they lie beside it.
_ROOT = Path(__file__).resolve().parents[1]
_LAYERS = ("data_specs", "pipeline", "features", "model")
PACKAGE_FOLDERS = (_ROOT,) if (_ROOT / "cli.py").exists() else tuple(_ROOT / name for name in (*_LAYERS, "remscale"))

__version__ = "0.1.0"

# Of what is stored. Every earlier version must still open.
FORMAT_VERSIONS = {"store": 2, "vectors": 2, "shards": 2, "model": 2, "evaluation": 1, "report": 1}
STAGE_VERSIONS = {
    "ingest": 3,
    "embed": 2,  # texts keep their cached vectors whatever this is
    "features": 4,  # also every statistic and risk set, wherever they are used
    "fit": 4,
    "evaluate": 2,
    "report": 3,
}

READER_VERSIONS = {
    "events": 2,
    "hyperevents": 1,
    "nodes": 2,
    "attributes": 2,
    "pairs": 2,
    "changes": 2,
    "globals": 1,
    "prepared": 2,
    "vectors": 2,
    "patentsview-patents": 2,
    "patentsview-citations": 2,
    "patentsview-abstracts": 2,
    "patentsview-ipc": 2,
    "patentsview-cpc": 2,
    "fastpat-patents": 2,
    "fastpat-citations": 2,
    "fastpat-ipc": 2,
    "nber-patents": 2,
    "nber-citations": 2,
    "weekly-xml": 3,
    "patentsview-filings": 1,
    "patentsview-assignees": 1,
    "patentsview-inventors": 1,
    "patentsview-locations": 1,
    "patentsview-fields": 1,
    "publication-citations": 1,
    "publication-grants": 1,
    "publication-dates": 1,
    "openalex-works": 1,
    "openalex-merges": 1,
}


@cache
def package_digest() -> str:
    """Hash all of the package's code."""
    paths = sorted(path for folder in PACKAGE_FOLDERS for path in folder.glob("**/*.py"))
    return sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()
