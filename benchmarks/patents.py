"""The main job at patent scale, beside its floors and its peer. Needs about 45 GB of disk, which it frees."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from benchmarks import measure
from benchmarks.measure import Cost, show

_SCAN = """
import duckdb, sys, time
started = time.perf_counter()
duckdb.execute('''SELECT max(strlen(patent_id) + strlen(citation_patent_id))
                  FROM read_csv($path, delim = '\t', all_varchar = true)''', {"path": sys.argv[1]}).fetchall()
print(time.perf_counter() - started)
"""
_READ = """
import pathlib, sys, time, pyarrow.parquet as pq
started = time.perf_counter()
for path in pathlib.Path(sys.argv[1]).glob("parts/shard-*.parquet"):
    if path.stat().st_size:
        pq.ParquetFile(path).read()
print(time.perf_counter() - started)
"""
_PEER = "import sys, pathlib, benchmarks.patents_sql as peer; print(*peer.compare(pathlib.Path(sys.argv[1])))"


def _write(root: Path, citations: int, *, refresh: bool = False) -> Path:
    folder = root / str(citations)
    measure.run("-m", "benchmarks.patents_data", folder, citations, refresh)
    return folder / "study.toml"


def _floor(script: str, path: Path) -> float:
    """Take the better of two, so that the file is in the page cache."""
    return min(float(measure.run("-c", script, path).output.split()[-1]) for _ in range(2))


def _build(study: Path) -> dict[str, Cost]:
    scan = _floor(_SCAN, study.parent / "snapshot" / "g_us_patent_citation.tsv")
    costs = {stage: measure.remscale(stage, study) for stage in ("ingest", "embed", "features")}
    read = _floor(_READ, study.with_suffix(".out") / "shards")
    costs["fit"] = measure.remscale("fit", study)
    summary = json.loads(measure.remscale("summary", study, "--json").output)
    print(f"\n{study.parent.name} citations, {summary['events_modelled']:,} modelled; {summary['convergence']}")
    show(["stage", "seconds", "peak GB"])
    for stage, cost in costs.items():
        show([stage, cost.seconds, cost.peak_gb])
    both = costs["ingest"].seconds + costs["features"].seconds
    show(
        [
            "bare scan",
            scan,
            f"ingest + features is {both / scan:.1f}x; with the vectors {(both + costs['embed'].seconds) / scan:.1f}x",
        ]
    )
    show(["bare read of the shards", read, f"fit, with bands, is {costs['fit'].seconds / read:.1f}x"])
    sizes = {
        part.name: sum(f.stat().st_size for f in part.rglob("*")) / 1e9 for part in study.with_suffix(".out").glob("*/")
    }
    print("GB on disk:", {name: round(size, 2) for name, size in sizes.items()})
    return costs


def _uniform(study: Path, default: dict[str, Cost]) -> None:
    """Time the stages that differ with one uniform control, on the same store."""
    text, out = study.read_text(), study.with_suffix(".out")
    for name in ("shards", "model"):
        (out / name).rename(study.with_name(name))
    study.write_text(f'{text}[sample]\nproposal = "uniform"\n')
    costs = default | {stage: measure.remscale(stage, study) for stage in ("features", "fit")}
    study.write_text(text)
    for name in ("shards", "model"):
        shutil.rmtree(out / name)
        study.with_name(name).rename(out / name)
    for stage in ("features", "fit"):
        show([f"{stage}, uniform", costs[stage].seconds, costs[stage].peak_gb])
    ours, theirs = (sum(cost.seconds for cost in own.values()) for own in (default, costs))
    print(f"The default run takes {ours / theirs:.2f} times the uniform one.")


def _refresh(study: Path, full_seconds: float) -> None:
    def move(source: str, target: str) -> None:
        for path in (study.parent / source).iterdir():
            path.replace(study.parent / target / path.name)

    def timed(name: str, command: str) -> None:
        cost = measure.remscale(command, study)
        show([name, cost.seconds, cost.peak_gb, f"{cost.seconds / full_seconds:.1%} of a full build"])

    timed("run, with nothing changed", "run")
    move("week", "weekly")
    move("week-vectors", "vectors")
    timed("one more week of XML", "features")
    move("next-snapshot", "snapshot")
    move("next-vectors", "vectors")
    timed("a new snapshot, one quarter on", "features")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a hundredth of the size")
    parser.add_argument("--folder", type=Path, default=Path("work"), help="where the data is written")
    options = parser.parse_args()
    million = 10**4 if options.quick else 10**6
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        root = Path(name).absolute()
        study = _write(root, 5 * million)
        measure.remscale("run", study)  # compiles the kernels
        events, ours, theirs = map(float, measure.run("-c", _PEER, study).output.split()[-3:])
        print(f"Features for {events:,.0f} events: {ours:.2f} s; in SQL {theirs:.2f} s, which is {theirs / ours:.1f}x")
        shutil.rmtree(study.parent)

        small = _build(study := _write(root, 10 * million))
        shutil.rmtree(study.parent)
        large = _build(study := _write(root, 100 * million, refresh=True))
        _uniform(study, large)
        growth = {stage: large[stage].seconds / small[stage].seconds for stage in small}
        growth["all"] = sum(c.seconds for c in large.values()) / sum(c.seconds for c in small.values())
        print("Ten times the citations:", ", ".join(f"{stage} {ratio:.1f}x" for stage, ratio in growth.items()))
        _refresh(study, sum(cost.seconds for stage, cost in large.items() if stage != "fit"))


if __name__ == "__main__":
    main()
