"""Look over a resolved store before it is committed: refuse what is misconfigured, and note what is odd."""

from typing import Any

import numpy as np
import pyarrow.parquet as pq

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import StoreManifest
from remscale.data_specs.settings.data import Data
from remscale.pipeline.ingest.rules import rules_for
from remscale.pipeline.runtime.database import Database
from remscale.pipeline.storage.folder import Folder
from remscale.pipeline.strays import STRAY_SHARE, usual_range

# Set aside because the study asks for it, or because the row is there twice.
_INTENDED = ("deleted_work", "duplicate", "filtered", "published_application", "repeated_contact", "superseded")
# Many citations rightly point to patents that are too old to be in the files, or that the study leaves out.
_USUAL_IN_BULK = ("unknown_receiver", "publication_not_granted", "_filtered", "_of_other_type", "_withdrawn")
_NOTED_SHARE = 0.05
_MOST_STRAYS = 10_000
_ADVICE = {
    "unknown_sender": "Check that the events and the nodes spell their ids alike.",
    "unknown_receiver": "Check that the events and the nodes spell their ids alike. If these are not "
    'citations, set network = "repeated".',
    "receiver_not_older": "Check that sender and receiver are not swapped. If these are not citations, set "
    'network = "repeated". If times are coarse, such as years, cite_same_time = true allows citations within one.',
    "missing_time": "Check the column of times.",
}


def _advice(data: Data, reason: str) -> str | None:
    if data.is_hyper and not data.is_bulk and reason.startswith("unknown"):
        return "Check that all tables spell their ids alike."
    if reason == "receiver_not_older" and data.citing:
        return "A document can cite only those with an earlier time."
    if reason == "receiver_not_older" and data.clock == "filing":
        return "Their receivers were not yet public when their senders were filed."
    if reason == "receiver_not_older" and data.format == "openalex":
        return None if data.cite_same_year else "cite_same_year = true allows for works that are dated by year alone."
    return _ADVICE.get(reason)


def _faults(manifest: StoreManifest) -> tuple[dict[str, int], int]:
    """Count the rows set aside by a fault, and those together with the kept ones."""
    faults = {reason: n for reason, n in manifest.set_aside.items() if reason not in _INTENDED}
    kept = manifest.participants or sum(partition.n_events for partition in manifest.partitions)
    return faults, kept + sum(faults.values())


def check_set_aside(data: Data, manifest: StoreManifest, folder: Folder) -> None:
    """Refuse a study that sets so much aside that it is probably misconfigured."""
    faults, rows = _faults(manifest)
    if not rows:
        raise InputError(f"{data.source} gives no event. Rows set aside: {manifest.set_aside or 'none'}.")
    # Most citations of an early or a narrow set of patents rightly point outside it.
    too_many = sum(faults.values()) > (0.99 if data.is_bulk else 0.8) * rows
    guessed = data.network is None and not data.is_bulk
    if too_many or (guessed and faults.get("receiver_not_older", 0) > 0.25 * rows):
        worst = max(faults, key=faults.__getitem__) if too_many else "receiver_not_older"
        remedy = "run with --accept-losses" if too_many else 'set network = "citation"'
        going_on = f" To go on all the same, {remedy}." if rows > sum(faults.values()) else ""
        raise InputError(
            f"{data.source}: {sum(faults.values()):,} of {rows:,} rows would be set aside, {faults[worst]:,} of "
            f"them as {worst}{_example(folder, manifest, worst)}. {_advice(data, worst) or 'Check the [data] table.'}"
            + going_on
        )


def _example(folder: Folder, manifest: StoreManifest, reason: str) -> str:
    """Show a row that was set aside and, if an id is unknown, one that is known."""

    def first(table: str, **options: Any) -> dict[str, Any]:
        tables = (pq.read_table(folder.path(p.parts[table]), **options) for p in manifest.partitions)
        return next((rows.slice(0, 1).to_pylist()[0] for rows in tables if rows.num_rows), {})

    row, node = first("aside", filters=[("reason", "=", reason)]), first("nodes", columns=["id"])
    known = f"; the nodes have ids such as {node['id']!r}" if node and reason.startswith("unknown") else ""
    ends = " to ".join(repr(row[end]) for end in ("sender", "receiver") if row[end] is not None)
    return f" (such as {ends}{known})"


def note_oddities(database: Database, data: Data, manifest: StoreManifest, folder: Folder) -> list[str]:
    """Give a sentence for each thing that is allowed, and is more often a mistake."""
    faults, rows = _faults(manifest)
    notes = [
        f"{count / rows:.0%} of the rows are set aside as {reason}{_example(folder, manifest, reason)}. "
        + (_advice(data, reason) or "`remscale set-aside` lists them.")
        for reason, count in faults.items()
        if count > _NOTED_SHARE * rows and not (data.is_bulk and reason.endswith(_USUAL_IN_BULK))
    ]
    clock, rules = manifest.clock, rules_for(data)
    strays = _stray_times(database, manifest, folder, "nodes", "id")
    if strays:
        shown = ", ".join(f"{name!r} ({clock.spell(time)})" for time, name in strays[:5])
        notes.append(f"Entry times far from all others, {len(strays):,} in all: {shown}. Check them.")
    elif not rules.lists_references and (strays := _stray_times(database, manifest, folder, "events", "sender")):
        shown = ", ".join(clock.spell(time) for time, _ in strays[:5])
        notes.append(f"Event times far from all others, {len(strays):,} in all: {shown}. Check them.")
    if not (rules.repeat_reason or data.is_hyper) and rows > 100 and not _repeats(database, manifest, folder):
        notes.append('No pair ever repeats. If each tie can form only once, set network = "first-contact".')
    return notes


def note_publications(data: Data, manifest: StoreManifest) -> list[str]:
    """Say what share of the citations is lost to a patent study that does not use those to pre-grant publications."""
    if not data.is_patents or data.format == "nber":
        return []
    count = manifest.set_aside.get("published_application", 0)
    if data.format != "patentsview" or any(source.reader == "publication-citations" for source in manifest.sources):
        rows = sum(partition.n_events for partition in manifest.partitions) + sum(manifest.set_aside.values())
        found = f"They are {count / rows:.0%} of the rows here." if count else None
    else:
        found = "They are about a quarter of all citations in PatentsView's release of 2025."
    absent = data.format == "patentsview" and data.publications is None
    reason = ", since their three tables are not all in the source" if absent else ""
    return [f"Citations to pre-grant publications are left out{reason}. {found}"] if found else []


def _stray_times(
    database: Database, manifest: StoreManifest, folder: Folder, table: str, label: str
) -> list[tuple[float, Any]]:
    """List the stray times of ``nodes`` or ``events``, each with another column, from the outermost partitions."""
    sizes = np.array([getattr(partition, f"n_{table}") for partition in manifest.partitions])
    most = min(int(STRAY_SHARE * sizes.sum()), _MOST_STRAYS)
    outer = (np.cumsum(sizes) - sizes <= most) | (np.cumsum(sizes[::-1])[::-1] - sizes <= most)
    paths = [folder.path(p.parts[table]) for p, read in zip(manifest.partitions, outer, strict=True) if read]
    times = np.concatenate([pq.ParquetFile(path).read(["time"])["time"].to_numpy() for path in paths])
    times = times[np.isfinite(times)]
    if not times.size:
        return []
    low, high = usual_range(times, min(most, int(STRAY_SHARE * (sizes.sum() - sizes[outer].sum() + times.size))))
    if (low, high) == (times[0], times[-1]):
        return []
    outside = "isfinite(time) AND time NOT BETWEEN $low AND $high"
    sql = f"SELECT time, {label} FROM {database.parquet(paths)} WHERE {outside} ORDER BY ALL"
    return database.run(sql, low=low, high=high)


def _repeats(database: Database, manifest: StoreManifest, folder: Folder) -> bool:
    """Tell whether any pair has two events. The first partition nearly always says so."""
    paths = [folder.path(partition.parts["events"]) for partition in manifest.partitions]
    sql = "SELECT 1 FROM (FROM {} {}) GROUP BY sender, receiver HAVING count(*) > 1 LIMIT 1"
    return any(database.value(sql.format(database.parquet(paths), limit)) for limit in ("LIMIT 100000", ""))
