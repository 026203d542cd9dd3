"""Every command, and the API's calls, at several sizes and on awkward shapes of data."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

import remscale
from benchmarks import measure
from benchmarks.measure import seconds_of, show
from benchmarks.training import bare_read
from remscale.data_specs.model import EXACT_KINDS
from remscale.data_specs.settings.study_file import sort_keys
from remscale.data_specs.settings.writing import toml_value
from remscale.model.exact.problem import MAX_EVENTS
from remscale.pipeline.storage.shards import Shards

_TERMS = ["sender_outdegree", "receiver_indegree", "inertia", "reciprocity"]
_FORTY = [
    f"{term}({option})"
    for term in _TERMS
    for option in [*(f"window={3**k}" for k in range(3, 8)), *(f"half_life={3**k}" for k in range(3, 8))]
]
_SHAPES = ("plain", "hub", "tied", "long-ids", "controls", "terms")
_EXACT_SHAPES = ("plain", "hub", "tied")
_STAGES = ("ingest", "features", "fit")
_LONG_ID = "https://example.org/a/long/path/to/a/person/" * 2


def _events(n: int, shape: str) -> pa.Table:
    """Draw messages among n / 20 people of heavy-tailed activity, a fifth of them answers."""
    rng = np.random.default_rng(n)
    sender, receiver = (max(50, n // 20) * rng.random((2, n)) ** 2.5).astype(np.int64)
    times = np.sort(rng.integers(0, 10_000, n))
    if shape == "hub":
        receiver[rng.random(n) < 0.5] = 0
    if shape == "tied":
        times[n // 4 : 3 * n // 4] = times[n // 2]
    answers = np.flatnonzero(rng.random(n) < 0.2)
    asked = (answers * rng.random(answers.size)).astype(int)
    sender[answers], receiver[answers] = receiver[asked], sender[asked]
    ends = [pa.array(end).cast(pa.string()) for end in (sender, receiver)]
    if shape == "long-ids":
        ends = [pc.binary_join_element_wise(_LONG_ID, end, "") for end in ends]
    return pa.table([*ends, times], ["sender", "receiver", "time"])


def _keys(shape: str) -> dict[str, Any]:
    return {
        "network": "repeated",
        **({"controls": 20} if shape == "controls" else {}),
        "terms": _FORTY if shape == "terms" else _TERMS,
    }


def _sender(shape: str) -> str:
    return _LONG_ID * (shape == "long-ids") + "3"


def _write_study(path: Path, **keys: Any) -> Path:
    tables = sort_keys({"source": "events.csv", **keys})
    lines = (f"{table}.{key} = {toml_value(value)}\n" for table, own in tables.items() for key, value in own.items())
    path.write_text("".join(lines))
    return path


def _study(folder: Path, n: int, shape: str) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    pacsv.write_csv(_events(n, shape), folder / "events.csv")
    return _write_study(folder / "study.toml", **_keys(shape))


def _commands(study: Path, n: int, shape: str) -> dict[str, float]:
    costs = {stage: measure.remscale(stage, study) for stage in _STAGES}
    table = study.with_name("table.parquet")
    others: dict[str, list[Any]] = {
        "init": [study.with_name("events.csv"), "--out", study.with_name("drafted.toml")],
        **{name: [study] for name in ("run", "status", "summary", "verify")},
        **{name: [study, table] for name in ("effects", "set-aside", "export")},
        "predict": [study, "--sender", _sender(shape)],
        "report": [study],
        "select": [study, "--architecture", "small", "--folds", "2"],
        "evaluate": [study],
    }
    if shape == "terms" and n > 1_000_000:
        del others["evaluate"]  # refused: the decaying pair terms do not fit the memory setting
    costs |= {name: measure.remscale(name, *arguments) for name, arguments in others.items()}
    for kind in EXACT_KINDS if shape in _EXACT_SHAPES and n <= MAX_EVENTS else ():
        terms = [f"log1p({term})" for term in _TERMS]
        exact = _write_study(study.with_name(f"{kind}.toml"), network="repeated", kind=kind, terms=terms)
        costs[f"run, {kind}"] = measure.remscale("run", exact)
        if kind == "cox":
            costs["coefficients"] = measure.remscale("coefficients", exact, table)
    peak = {"peak GB": max(cost.peak_gb for cost in costs.values())}
    return {name: cost.seconds for name, cost in costs.items()} | peak


def _calls(events: pa.Table, shape: str, folder: Path) -> dict[str, float]:
    started = time.perf_counter()
    result = remscale.fit(events, **_keys(shape))
    seconds = {"fit()": time.perf_counter() - started}
    assert result.study
    shards, path = result.study.out / "shards", folder / "model.npz"
    candidates = dict.fromkeys(_keys(shape)["terms"], np.arange(len(events)) % 100.0)
    seconds["score()"] = sorted(seconds_of(lambda: result.score(candidates)) for _ in range(3))[1]
    calls: dict[str, Callable[[], Any]] = {
        "summary(), effects()": lambda: (str(result.summary()), result.effects()),
        "plot(), saved": lambda: result.plot().savefig(folder / "effects.png"),
        "predict()": lambda: result.predict(_sender(shape)),
        "save(), load()": lambda: (result.save(path), remscale.load(path)),
        "ShardDataset": lambda: sum(1 for _ in remscale.ShardDataset(shards)),
    }
    return seconds | {name: seconds_of(call) for name, call in calls.items()}


def _api(n: int, shape: str, folder: Path) -> dict[str, float]:
    _calls(_events(1000, "plain"), "plain", folder)  # imports the libraries
    return _calls(_events(n, shape), shape, folder)


def _floors(study: Path) -> dict[str, float]:
    scan = "SELECT max(hash(COLUMNS(*))) FROM read_csv(?, all_varchar = true)"
    return {
        "floor: scan the CSV": seconds_of(
            lambda: duckdb.execute(scan, [str(study.with_name("events.csv"))]).fetchall()
        ),
        "floor: read the shards": bare_read(Shards.open(study.with_suffix(".out") / "shards")),
    }


def _show_table(seconds: dict[str, dict[int, dict[str, float]]]) -> None:
    """Give a row for each command and a column for each shape, and the worst cost of ten times the events."""
    show(["", *seconds, "×10"])
    for name in dict.fromkeys(name for sizes in seconds.values() for own in sizes.values() for name in own):
        series = [{n: own[name] for n, own in sizes.items() if name in own} for sizes in seconds.values()]
        ratios = [own[10 * n] / own[n] for own in series for n in own if 10 * n in own]
        cells = [" / ".join(f"{x:.0f}" if x >= 10 else f"{x:.2g}" for x in own.values()) for own in series]
        show([name, *cells, f"{max(ratios):.1f}" if ratios else ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the smallest size alone")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000, 1_000_000, 10_000_000])
    parser.add_argument("--shapes", nargs="+", default=_SHAPES, choices=_SHAPES)
    options = parser.parse_args()
    seconds: dict[str, dict[int, dict[str, float]]] = {shape: {} for shape in options.shapes}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "study"
        _commands(_study(folder, 10_000, "plain"), 10_000, "plain")  # compiles the kernels
        starts: dict[str, Callable[[], measure.Cost]] = {
            "--help": lambda: measure.remscale("--help"),
            "run, on 10,000 new events": lambda: measure.remscale("run", _study(folder, 10_000, "plain")),
            "floor: import the libraries": lambda: measure.run("-c", "import duckdb, matplotlib.figure, numba, torch"),
        }
        for label, start in starts.items():
            show([f"{label} (median of three)", sorted(start().seconds for _ in range(3))[1]])
        for n in options.sizes[:1] if options.quick else options.sizes:
            for shape in options.shapes:
                study = _study(folder, n, shape)
                own = _commands(study, n, shape) | measure.apart(_api, n, shape, folder) | _floors(study)
                seconds[shape][n] = own
                print(f"{shape}, {n:,} events:", {name: round(x, 3) for name, x in own.items()}, flush=True)
    _show_table(seconds)


if __name__ == "__main__":
    main()
