"""The speed and the memory of hyperevents.

enron   All 21,635 messages, with the 16 terms of the known fit and with eventnet's 24. Needs ../shared/data.
growth  The same 16 terms on generated messages among 156 people, and on ten times as many.
huge    A stream in which a few events have 1,000 members.
teams   The ready-made study of synthetic patents as teams that cite.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import remscale
from benchmarks import measure
from remscale.drafting.draft import write_patent_study

WEEK = "half_life=604800"
# By their names in eventnet's output.
ENRON_TERMS = {
    **{name: f"{name}({WEEK})" for name in ("exact", "unordered")},
    **{f"subset_{p}_{q}": f"subset({p}, {q}, {WEEK})" for p, q in ((0, 1), (0, 2), (1, 1))},
    **{f"reversed_{p}_{q}": f"reversed({p}, {q}, {WEEK})" for p, q in ((1, 1), (0, 1))},
    "among_receivers_1_1": f"among_receivers(1, 1, {WEEK})",
    **{name: f"{name}({WEEK})" for name in ("transitivity", "cycle", "shared_senders", "shared_receivers")},
    "mean_female": "mean(female)",
    "absdiff_across_senior": "absdiff_across(senior)",
    "differ_within_department": "differ_within(department)",
    "differ_across_department": "differ_across(department)",
}
MORE_ENRON_TERMS = {
    **{f"subset_{p}_{q}": f"subset({p}, {q}, {WEEK})" for p, q in ((0, 3), (1, 0), (1, 2), (1, 3))},
    "reversed_1_0": f"reversed(1, 0, {WEEK})",
    "among_receivers_1_2": f"among_receivers(1, 2, {WEEK})",
    "sd_female": "sd(female)",
    "absdiff_within_senior": "absdiff_within(senior)",
}
_DATA = Path(__file__).parents[2] / "shared" / "data"
_ONE_CONTROL = {"network": "hyper", "proposal": "uniform", "kind": "linear"}


def _time(name: str, n_events: int, events: Any, *, fits: bool = True, **keys: Any) -> None:
    """Show the median of three runs of each stage."""
    runs, stages = [], ("ingest", "features", "fit" if fits else "features")
    for _ in range(3):
        study = remscale.Study.from_tables(events, **keys)
        runs.append([measure.seconds_of(lambda: study.run(stage)) for stage in stages])  # noqa: B023
    ingest, features, fit = np.median(runs, axis=0).tolist()
    measure.show([name, f"{n_events:,}", ingest, features, fit if fits else "", f"{n_events / features:,.0f}"])


def _logged(terms: dict[str, str]) -> list[str]:
    return [f"log1p({term})" for term in terms.values()]


def enron() -> None:
    keys = _ONE_CONTROL | {
        "columns": {"event": "message.id", "sender": "sender.id", "receiver": "receiver.id"},
        "where": {"type": "email"},
        "nodes": _DATA / "enron-multicast" / "nodes.csv",
        "receiver_choice": True,
    }
    path = _DATA / "enron" / "enron_events.csv.gz"
    _time("Enron, 16 terms", 21_635, path, terms=_logged(ENRON_TERMS), **keys)
    # Some of the others are constant for a fixed sender.
    _time("Enron, 24 terms", 21_635, path, fits=False, terms=_logged(ENRON_TERMS | MORE_ENRON_TERMS), **keys)
    rows = pd.read_csv(path).query("type == 'email'")
    span = rows.time.max() - rows.time.min() + 1
    copies = (
        rows.assign(time=rows.time + k * span, **{"message.id": rows["message.id"] + k * 10**5}) for k in range(10)
    )
    _time("Enron ten times over, 16 terms", 216_350, pd.concat(copies), terms=_logged(ENRON_TERMS), **keys)


def messages(n_events: int, n_nodes: int = 156) -> dict[str, pd.DataFrame]:
    """Draw lists of about two receivers, mostly from each sender's 30 neighbours. Most lists of several are new."""
    rng = np.random.default_rng(0)
    sender = rng.integers(n_nodes, size=n_events)
    event = np.arange(n_events).repeat(np.minimum(rng.zipf(2.2, n_events), 57))
    step = np.where(rng.random(event.size) < 0.9, rng.geometric(0.1, event.size), rng.integers(1, n_nodes, event.size))
    rows = {"event": event, "time": 3600 * event, "sender": sender[event], "receiver": (sender[event] + step) % n_nodes}
    attributes = {name: rng.integers(2, size=n_nodes) for name in ("female", "senior", "department")}
    return {"events": pd.DataFrame(rows), "nodes": pd.DataFrame({"id": range(n_nodes), **attributes})}


def growth(n_events: int) -> None:
    for size in (n_events, 10 * n_events):
        _time("generated", size, **messages(size), terms=_logged(ENRON_TERMS), receiver_choice=True, **_ONE_CONTROL)


def huge() -> None:
    rng = np.random.default_rng(0)
    for largest in (4, 1000):
        sizes = np.where(np.arange(10_000) % 1000 == 500, largest, rng.integers(1, 5, 10_000))
        circles = rng.integers(2000, size=sizes.size)
        members = [
            (circle + rng.choice(size + 20, size, replace=False)) % 2000
            for circle, size in zip(circles, sizes, strict=True)
        ]
        events = pd.DataFrame({"members": members, "time": range(sizes.size)})
        terms = ["log1p(subset(1))", "log1p(subset(2))", "log1p(subset(3))", "log1p(closure)"]
        _time(f"ten events of {largest}", sizes.size, events, fits=False, terms=terms, directed=False, **_ONE_CONTROL)


def teams(root: Path, n_patents: int) -> None:
    if not (study := root / "teams.toml").exists():
        measure.remscale("synth", root, "--citations", 12 * n_patents, "--patents", n_patents, "--vectors", "--full")
        write_patent_study(study, root, "teams")
    for stage in ("ingest", "features", "fit"):
        cost = measure.remscale(stage, study)
        measure.show([f"{n_patents:,} patents, {stage}", cost.seconds, cost.peak_gb])
    print(remscale.Study.open(study).summary())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["enron", "growth", "huge", "teams"])
    parser.add_argument("--quick", action="store_true", help="Fewer messages, and 20,000 patents")
    parser.add_argument("--folder", type=Path, help="Keep the patents here")
    options = parser.parse_args()
    measure.show(["", "events", "ingest s", "features s", "fit s", "events a second"])
    if "enron" in options.parts:
        enron()
    if "growth" in options.parts:
        growth(2000 if options.quick else 10_000)
    if "huge" in options.parts:
        huge()
    if "teams" in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            teams(options.folder or Path(folder), 20_000 if options.quick else 1_000_000)


if __name__ == "__main__":
    main()
