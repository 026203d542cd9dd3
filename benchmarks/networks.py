"""Exact fits and network statistics, beside R and remflow. Run as ``python -m benchmarks.networks``.

Each row is measured in a fresh process, after a small call that loads the compiled kernels. Times run from a
committed store; peak memory is that of the whole process.
"""

import argparse
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.measure import apart, own_peak_gb
from benchmarks.paper_vu import DATA, NIPS, irvine
from remscale.data_specs.model import Model
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.sample import Sample
from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.cases import iter_cases
from remscale.features.shards.build import build_shards
from remscale.features.terms import build_term
from remscale.model.exact.fitting import fit_exact
from remscale.pipeline.ingest.update import ingest
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder

EIGHT = ("sender_outdegree", "receiver_indegree", "inertia", *NIPS[4:])
IRVINE_50 = Sample(start=1083877564)
_HERE = Path(__file__).parent


def heavy_tailed(root: Path, n_nodes: int, n_events: int, kind: str, tail: float) -> EventStore:
    """Store a stream whose degrees follow a power law of exponent ``tail``. A fifth are replies."""
    rng = np.random.default_rng(0)
    size = n_events if kind == "repeated" else 2 * n_events
    sender, receiver = (n_nodes * rng.random((2, size)) ** ((tail - 1) / (tail - 2))).astype(np.int64)
    reply = np.flatnonzero(rng.random(size) < 0.2)
    earlier = (reply * rng.random(reply.size)).astype(np.int64)
    sender[reply], receiver[reply] = receiver[earlier], sender[earlier]
    receiver = np.where(sender == receiver, (receiver + 1) % n_nodes, receiver)
    if kind == "first-contact":
        first = np.sort(np.unique(sender * n_nodes + receiver, return_index=True)[1])[:n_events]
        sender, receiver = sender[first], receiver[first]
    events = pa.table({"sender": sender, "receiver": receiver, "time": np.arange(sender.size, dtype=float)})
    return ingest(Data(source=events, nodes=pa.table({"id": np.arange(n_nodes)}), network=kind), root, Resources())


def _run(root: Path, kind: str, sample: Sample) -> list[float]:
    store = EventStore(Folder(root, "store").require())
    if kind == "features":
        with TemporaryDirectory(dir=root.parent) as shards:
            build_shards(store, None, sample, EIGHT, Path(shards), Resources())
        return []
    fit = fit_exact(store, None, sample, Model(kind=kind, terms=NIPS), Resources())
    return [row["estimate"] for row in fit.summary()["coefficients"].values()]


def _measure(root: Path, kind: str, sample: Sample, repeats: int) -> tuple[float, float, list[float]]:
    _run(root.parent / "warm-up", kind, Sample())
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        estimates = _run(root, kind, sample)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), own_peak_gb(), estimates


def _show(work: str, seconds: float, gigabytes: float, beside: str) -> None:
    print(f"{work:<52}{seconds:>10.3f}{gigabytes:>9.2f}  {beside}", flush=True)


def _time_r(store: EventStore, scratch: Path) -> dict[str, list[float]]:
    """Give R's seconds and then its estimates, on a table that holds every member of every risk set."""
    if not shutil.which("Rscript"):
        return {}
    risk = risk_set_of(History.of(store), IRVINE_50)
    terms, tables = {name: build_term(name, risk.history) for name in NIPS}, []
    everyone = np.indices((store.n_nodes,) * 2, np.int32).reshape(2, -1)
    for cases in iter_cases(risk):
        for now, case in zip(cases.time, zip(cases.sender, cases.receiver, strict=True), strict=True):
            sender, receiver = np.ascontiguousarray(
                everyone[:, risk.contains(Candidates(*everyone, np.full(everyone.shape[1], now)))]
            )
            start = np.full(sender.size, len(tables))
            table = {
                "start": start,
                "stop": start + 1,
                "case": 1 * ((sender == case[0]) & (receiver == case[1])),
            }
            table |= {name: term.values(sender, receiver, np.full(sender.size, now)) for name, term in terms.items()}
            tables.append(pa.table(table))
    pyarrow.csv.write_csv(pa.concat_tables(tables), scratch / "expanded.csv")
    command = ["Rscript", _HERE / "networks.R", scratch / "expanded.csv"]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
    return {
        words[0]: list(map(float, words[1:])) for words in map(str.split, lines) if words[:1] in (["cox"], ["aalen"])
    }


def _time_remflow(python: str | None, data: Path, limit: float) -> str:
    if not python:
        return "remflow skipped: give --remflow PYTHON"
    found = f"remflow did not finish 100 events in {limit:.0f} s"
    for size in (100, 300, 1000, 3000, 10_000, 59_835):
        command = [python, _HERE / "networks_remflow.py", data / "irvine" / "CollegeMsg.txt.gz", str(size)]
        try:
            seconds = float(subprocess.run(command, capture_output=True, check=True, timeout=limit).stdout)
        except subprocess.TimeoutExpired:
            return f"{found}; over {limit:.0f} s on {size:,}"
        except subprocess.CalledProcessError as error:
            return f"{found}; on {size:,} it failed: {error.stderr.decode().strip().splitlines()[-1:]}"
        found = f"remflow: {size / seconds:,.0f} events/s on the first {size:,}"
    return found


def _real_data(options: argparse.Namespace, scratch: Path) -> None:
    folder = options.data / "irvine-50"
    data = Data(source=folder / "events.csv", nodes=folder / "nodes.csv", network="first-contact")
    peers = _time_r(ingest(data, scratch / "irvine-50", Resources()), scratch)
    for kind, peer in (("cox", "survival::coxph"), ("aalen", "timereg::aalen")):
        seconds, peak, estimates = apart(_measure, scratch / "irvine-50", kind, IRVINE_50, 7)
        beside = f"{peer} skipped: R or its package is missing"
        if kind in peers:
            theirs, gap = peers[kind][0], abs(np.divide(estimates, peers[kind][1:]) - 1).max()
            beside = f"{peer}: {theirs:.1f} s, {theirs / seconds:.0f}x; estimates differ by {gap:.0e}"
        _show(f"{kind}, irvine-50", seconds, peak, beside)

    messages = irvine(options.data, scratch / "messages", "repeated").n_events
    seconds, peak, _ = apart(_measure, scratch / "messages", "features", Sample(), 5)
    peer = _time_remflow(options.remflow, options.data, 5 if options.quick else 60)
    _show("eight terms, Irvine's messages", seconds, peak, f"{messages / seconds:,.0f} events/s; {peer}")
    irvine(options.data, scratch / "irvine")
    for kind in () if options.quick else ("cox", "aalen"):
        _show(
            f"{kind}, Irvine's first contacts",
            *apart(_measure, scratch / "irvine", kind, Sample(), 1)[:2],
            "",
        )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller streams, and no exact fit of all Irvine")
    parser.add_argument("--data", type=Path, default=DATA, help="folder that holds irvine/ and irvine-50/")
    parser.add_argument("--remflow", metavar="PYTHON", help="a Python that has remflow installed")
    parser.add_argument("--tail", type=float, default=3.0, help="degree exponent of the generated streams")
    options = parser.parse_args(arguments)
    print(f"{'work':<52}{'seconds':>10}{'peak GB':>9}  beside")
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        heavy_tailed(scratch / "warm-up", 60, 600, "first-contact", 3.0)
        if (options.data / "irvine-50").is_dir():
            _real_data(options, scratch)
        else:
            print(f"Skipped the Irvine rows: the data is not in {options.data}.")
        n_nodes, n_events = (5000, 7500) if options.quick else (51_362, 76_791)
        heavy_tailed(scratch / "sparse", n_nodes, n_events, "first-contact", options.tail)
        for kind in ("cox", "aalen"):
            seconds, peak, _ = apart(_measure, scratch / "sparse", kind, Sample(), 1)
            _show(
                f"{kind}, {n_events:,} edges among {n_nodes:,} nodes",
                seconds,
                peak,
                f"degree exponent {options.tail}",
            )
        n_nodes, n_events = (25_000, 500_000) if options.quick else (1_000_000, 20_000_000)
        apart(heavy_tailed, scratch / "large", n_nodes, n_events, "repeated", options.tail)
        seconds, peak, _ = apart(_measure, scratch / "large", "features", Sample(), 1)
        work = f"eight terms, {n_events:,} events, {n_nodes:,} nodes"
        _show(work, seconds, peak, f"{n_events / seconds:,.0f} events/s; degree exponent {options.tail}")


if __name__ == "__main__":
    main()
