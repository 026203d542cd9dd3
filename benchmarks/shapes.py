"""Every command, and the API's calls, at several sizes and on awkward shapes of data."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

import remscale
from benchmarks import measure
from benchmarks.measure import seconds_of, show
from remscale.data_specs.study_file import toml_value

_TERMS = ["sender_outdegree", "receiver_indegree", "inertia", "reciprocity"]
_FORTY = [
    f"{term}({option})"
    for term in _TERMS
    for option in [*(f"window={3**k}" for k in range(3, 8)), *(f"half_life={3**k}" for k in range(3, 8))]
]
_SHAPES = ("plain", "hub", "tied", "controls", "terms", "long-ids")
_STAGES = ("ingest", "features", "fit")
_COMMANDS = (
    "init",
    "run",
    "summary",
    "status",
    "effects",
    "export",
    "verify",
    "predict",
    "evaluate",
    "report",
    "select",
)


def _events(n: int, shape: str) -> pa.Table:
    """Draw messages among n / 20 people of heavy-tailed activity, a fifth of them answers."""
    rng = np.random.default_rng(n)
    sender, receiver = (max(50, n // 20) * rng.random((2, n)) ** 2.5).astype(np.int64)
    time = np.sort(rng.integers(0, 10_000, n))
    if shape == "hub":
        receiver[rng.random(n) < 0.5] = 0
    if shape == "tied":
        time[n // 4 : 3 * n // 4] = time[n // 2]
    answers = np.flatnonzero(rng.random(n) < 0.2)
    asked = (answers * rng.random(answers.size)).astype(int)
    sender[answers], receiver[answers] = receiver[asked], sender[asked]
    ends = [pa.array(end).cast(pa.string()) for end in (sender, receiver)]
    if shape == "long-ids":
        ends = [
            pc.binary_join_element_wise("https://example.org/a/long/path/to/a/person/" * 2, end, "") for end in ends
        ]
    return pa.table([*ends, time], ["sender", "receiver", "time"])


def _study(folder: Path, n: int, shape: str) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    pacsv.write_csv(_events(n, shape), folder / "events.csv")
    (folder / "study.toml").write_text(
        '[data]\nsource = "events.csv"\nnetwork = "repeated"\n'
        f"[sample]\ncontrols = {20 if shape == 'controls' else 1}\n"
        f"[model]\nterms = {toml_value(_FORTY if shape == 'terms' else _TERMS)}\n"
    )
    return folder / "study.toml"


def _command(name: str, study: Path) -> float:
    arguments: dict[str, list[Any]] = {
        "init": [study.with_name("events.csv"), "--out", study.with_name("drafted.toml")],
        "effects": [study, study.with_name("effects.parquet")],
        "export": [study, study.with_name("rows.parquet")],
        "predict": [study, "--sender", "3"],
        "select": [study, "--architecture", "small", "--folds", "2"],
    }
    return measure.remscale(name, *arguments.get(name, [study])).seconds


def _api(n: int, folder: Path) -> dict[str, float]:
    events, results = _events(n, "plain"), []
    calls: dict[str, Callable[[], Any]] = {
        "fit": lambda: results.append(remscale.fit(events, _TERMS, network="repeated")),
        "effects": lambda: results[0].effects(),
        "plot": lambda: results[0].plot(),
        "predict": lambda: results[0].predict("3"),
        "save, load": lambda: (results[0].save(folder / "m.npz"), remscale.load(folder / "m.npz")),
    }
    return {name: seconds_of(call) for name, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the largest size")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000, 1_000_000, 10_000_000])
    parser.add_argument("--shapes", nargs="+", default=_SHAPES, choices=_SHAPES)
    options = parser.parse_args()
    sizes = options.sizes[:-1] if options.quick else options.sizes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "study"
        measure.remscale("run", _study(folder, 10_000, "plain"))  # compiles the kernels
        show(["--help", min(measure.remscale("--help").seconds for _ in range(3))])
        show(["run, on 10,000 new events", measure.remscale("run", _study(folder, 10_000, "plain")).seconds])
        show(["shape", "events", *_STAGES, "peak GB"])
        others = {}
        for shape in options.shapes:
            for n in sizes:
                study = _study(folder, n, shape)
                costs = [measure.remscale(stage, study) for stage in _STAGES]
                show([shape, f"{n:,}", *(cost.seconds for cost in costs), max(cost.peak_gb for cost in costs)])
                if shape == "plain":
                    others[n] = [_command(command, study) for command in _COMMANDS]
            if shape == "plain":
                show(["events", *_COMMANDS])
                for n, seconds in others.items():
                    show([f"{n:,}", *seconds])
        _api(1000, folder)
        for n in sizes if "plain" in options.shapes else ():
            show(
                [
                    f"API, {n:,} events",
                    *(f"{call} {seconds:.2f}" for call, seconds in _api(n, folder).items()),
                ]
            )


if __name__ == "__main__":
    main()
