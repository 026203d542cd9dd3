"""Fill a patent study's folders from Zenodo or, with a key, from the USPTO's portal."""

import json
import logging
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remscale.data_specs.errors import InputError, SourceAbsent
from remscale.data_specs.patents import PatentTable
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.needs import NO_NEEDS, Needs
from remscale.pipeline.sources.listing import LEDGER, entries
from remscale.pipeline.sources.transfer import Fetcher, open_fetcher
from remscale.pipeline.storage.folder import digest, write_atomically
from remscale.pipeline.storage.locks import sole_writer

log = logging.getLogger(__name__)

ZENODO = "https://zenodo.org/records/15783125/files"
PORTAL = "https://api.uspto.gov/api/v1/datasets/products"
_ZENODO_MD5 = {
    "g_patent.tsv.zip": "f74fbde4b2adbf980b8e4ed5394f16d2",
    "g_patent_abstract.tsv.zip": "bb7ff59781633edb61032429a7d8f6f1",
    "g_cpc_current.tsv.zip": "8211b681c392b2810b5a848e1fcfa308",
}
_WEEK = re.compile(r"(ipg\d{6})(?:_r(\d+))?\.zip")


@dataclass(frozen=True, slots=True)
class _Remote:
    name: str
    url: str
    release: str
    md5: str | None = None
    is_optional: bool = False


def download_patents(
    data: Data, needs: Needs = NO_NEEDS, *, zenodo_url: str | None = None, portal_url: str | None = None
) -> None:
    """Fetch the files that are missing, or of which the portal has a later release."""
    if data.format != "patentsview":
        raise InputError(f'Only format = "patentsview" can be downloaded, and this study has "{data.format}".')
    folder, key = Path(data.source), os.environ.get("USPTO_API_KEY", "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError("USPTO_API_KEY holds a space or an unusual character. Copy it again.")
    tables = needs.tables(data)
    for path in filter(None, (folder, data.updates)):
        Path(path).mkdir(parents=True, exist_ok=True)
    portal = (portal_url or PORTAL).rstrip("/")
    with sole_writer(folder, "downloading"), open_fetcher(portal, key or None) as fetcher:
        here = {t: [p.name for p in entries(folder) if p.name.lower().split(".")[0] in t.stems] for t in tables}
        fetched = _ledger(folder)
        own = [table for table, names in here.items() if names and not fetched.keys() & set(names)]
        # Zenodo's release is frozen, so it never replaces a table. No download replaces one of the user's own.
        wanted = {table: False for table, copies in here.items() if (table not in own if key else not copies)}
        # Publications that nobody asked for are fetched if they are offered, but never join a release that lacks them.
        wanted |= {table: True for table in wanted if "publications" in table.topics and not tables[table]}
        wanted = {
            t: is_optional for t, is_optional in wanted.items() if not is_optional or here[t] or not any(here.values())
        }
        if own and wanted:
            stems = " and ".join(table.stems[0] for table in own)
            log.warning("Your own %s stays. Check that it is of the same release as the rest.", stems)
        if key:
            _from_portal(fetcher, portal, wanted, data)
            return
        base, sums = (zenodo_url.rstrip("/"), {}) if zenodo_url else (ZENODO, _ZENODO_MD5)
        names = {_file_name(table): is_optional for table, is_optional in wanted.items()}
        remotes = [_Remote(n, f"{base}/{n}?download=1", "zenodo", sums.get(n), names[n]) for n in names]
        _fetch(fetcher, remotes, folder)


def _file_name(table: PatentTable) -> str:
    return f"{table.stems[0]}.tsv.zip"


def _from_portal(fetcher: Fetcher, portal: str, wanted: dict[PatentTable, bool], data: Data) -> None:
    """Fetch the ``wanted`` tables, of which those marked may be absent, and then the weeks since."""
    files, last_day = _listing(fetcher, portal, "PVGPATDIS")
    for product in {table.product for table in wanted} - {"PVGPATDIS"}:
        with suppress(SourceAbsent):
            files = _listing(fetcher, portal, product)[0] | files
    names = {_file_name(table): is_optional for table, is_optional in wanted.items()}
    if absent := [name for name, is_optional in names.items() if name not in files and not is_optional]:
        raise InputError(f"The portal does not list {', '.join(absent)}. Unset USPTO_API_KEY to use Zenodo.")
    _fetch(fetcher, [_remote(files[name]) for name in names if name in files], Path(data.source))
    if data.updates is None:
        return
    latest: dict[str, tuple[int, str]] = {}
    files, _ = _listing(fetcher, portal, "PTGRXML")
    for name, file in files.items():
        if (week := _WEEK.fullmatch(name)) and file.get("fileDataToDate", "") > last_day:
            latest[week[1]] = max(latest.get(week[1], (-1, "")), (int(week[2] or 0), name))
    for _, name in sorted(latest.values(), key=lambda entry: entry[1]):
        _fetch(fetcher, [_remote(files[name])], Path(data.updates))


def _listing(fetcher: Fetcher, portal: str, product: str) -> tuple[dict[str, Any], str]:
    """Give a product's files by name, and the last day that it covers."""
    reply = fetcher.json(f"{portal}/{product}", f"the listing of {product}")
    try:
        entry = reply["bulkDataProductBag"][0]
        files = entry["productFileBag"]["fileDataBag"]
        return {file["fileName"]: file for file in files if "fileDownloadURI" in file}, entry["productToDate"]
    except (KeyError, IndexError, TypeError):
        raise InputError(
            f"The portal's listing of {product} has an unknown shape. Unset USPTO_API_KEY to use Zenodo."
        ) from None


def _remote(file: dict[str, Any]) -> _Remote:
    release = f"{file.get('fileReleaseDate')}, {file.get('fileLastModifiedDateTime')}"
    return _Remote(file["fileName"], file["fileDownloadURI"], release)


def _fetch(fetcher: Fetcher, remotes: list[_Remote], folder: Path) -> None:
    """Fetch all that are new, and only then move them in, so that a run meets the tables of one release."""
    have = _ledger(folder)
    new = [r for r in remotes if not (folder / r.name).exists() or have.get(r.name, r.release) != r.release]
    # Each release has its own holding folder, so that a partial file is never continued with another's bytes.
    waiting = {remote: folder / ".incoming" / digest(remote.release) / remote.name for remote in new}
    for remote, path in list(waiting.items()):
        if not path.exists():
            log.info("download: %s", remote.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                fetcher.zip(remote.url, path, remote.md5)
            except SourceAbsent:
                if not remote.is_optional:
                    raise
                log.info("download: %s is not offered, so citations to publications will be left out", remote.name)
                del waiting[remote]
    if not new:
        return
    # A file is listed before it is moved in, so that a kill cannot make it look like the user's own.
    _write_ledger(folder, {remote.name: "" for remote in waiting} | have)
    for remote, path in waiting.items():
        path.replace(folder / remote.name)
    _write_ledger(folder, have | {remote.name: remote.release for remote in waiting})
    shutil.rmtree(folder / ".incoming")


def _ledger(folder: Path) -> dict[str, str]:
    """Give the release of each file that was fetched."""
    try:
        return dict(json.loads((folder / LEDGER).read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise InputError(f"{folder / LEDGER} is damaged. Remove it; the files there then count as your own.") from None


def _write_ledger(folder: Path, releases: dict[str, str]) -> None:
    write_atomically(folder / LEDGER, lambda path: path.write_text(json.dumps(releases, indent=1)))
