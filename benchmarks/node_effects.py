"""Random node effects against a known truth, beside mgcv, and at the size of the patents.

truth   Variances of 1 and no triadic effect, with and without the node effects in the model.
mgcv    1,000 nodes and one control: ``bam`` with ``bs = "re"`` on the same rows.
scale   An effect for each of 8M patents on 100M citations, beside the fit without them. Needs about 30 GB of disk.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import remscale
from benchmarks import measure, patents_data
from remscale.data_specs.patents import PATENT_TERMS

RANDOM = ["random(sender)", "random(receiver)"]
SLOPE = 0.7  # of receiver.x


def uneven_nodes(n_nodes: int, n_events: int, seed: int, variance: float = 1.0) -> dict[str, Any]:
    """Draw independent events among nodes with hidden effects of just this variance. Give the keys of a study."""
    rng = np.random.default_rng(seed)
    sending, receiving, x = (own / own.std() for own in rng.standard_normal((3, n_nodes)))
    rates = np.exp([variance**0.5 * sending, variance**0.5 * receiving + SLOPE * x])
    sender, receiver = (rng.choice(n_nodes, 2 * n_events, p=own / own.sum()) for own in rates)
    events = pd.DataFrame({"sender": sender, "receiver": receiver})[sender != receiver][:n_events]
    nodes = pd.DataFrame({"id": range(n_nodes), "x": x})
    return {"events": events.assign(time=range(n_events)), "nodes": nodes, "network": "repeated"}


def truth(repeats: int) -> None:
    measure.show(["events a node", "controls", "variances", "transitivity (se)", "the same without node effects"])
    terms = ["receiver.x", "log1p(transitivity)"]
    for per_node, keys in (
        (5, {}),
        (5, {"proposal": "uniform", "controls": 10}),
        (5, {"controls": 1}),
        (2, {}),
        (20, {}),
    ):
        rows = []
        for seed in range(repeats):
            data = uneven_nodes(2000, 2000 * per_node, seed) | keys | {"kind": "linear"}
            fits = [remscale.fit(terms=own, **data).summary() for own in ([*terms, *RANDOM], terms)]
            slopes = [fit["coefficients"][terms[1]] for fit in fits]
            variances = [own["variance"] for own in fits[0]["node_effects"].values()]
            rows.append([*variances, slopes[0]["estimate"], slopes[0]["se"], slopes[1]["estimate"]])
        sender, receiver, slope, error, plain = np.mean(rows, axis=0)
        measure.show(
            [per_node, keys or "default", f"{sender:.2f}, {receiver:.2f}", f"{slope:.2f} ({error:.2f})", plain]
        )


def mgcv(root: Path, n_nodes: int, limit: int) -> None:
    data = uneven_nodes(n_nodes, 20 * n_nodes, 0) | {"kind": "linear", "proposal": "uniform"}
    terms = ["receiver.x", "log1p(transitivity)", *RANDOM]
    remscale.fit(terms=terms, **uneven_nodes(100, 2000, 1), kind="linear", proposal="uniform")  # loads the kernels
    study = remscale.Study.from_tables(terms=terms, out=root / "study", **data)
    before = measure.seconds_of(lambda: study.export(root / "rows.csv"))
    seconds = measure.seconds_of(study.fit)
    summary, script = study.summary(), Path(__file__).with_suffix(".R")
    measure.show(["", "seconds", "x", "transitivity", "sender variance", "receiver variance"])
    ours = [own["estimate"] for own in summary["coefficients"].values()]
    measure.show(["remscale, the fit", seconds, *ours, *(own["variance"] for own in summary["node_effects"].values())])
    measure.show(["remscale, with its rows", before + seconds])
    try:
        done = subprocess.run(["Rscript", script, root / "rows.csv"], check=True, capture_output=True, timeout=limit)
        measure.show(["bam", *map(float, done.stdout.split())])
    except subprocess.TimeoutExpired:
        measure.show(["bam", f"stopped after {limit} s"])


def scale(root: Path, citations: int) -> None:
    if not (study := root / "study.toml").exists():
        measure.apart(patents_data.main, root, citations, False)
        terms = json.dumps([*PATENT_TERMS, "random(receiver)"])
        study.write_text(f"{study.read_text()}[model]\nterms = {terms}\n")
    measure.remscale("features", study)
    for name, terms in (("without", PATENT_TERMS), ("with", [*PATENT_TERMS, "random(receiver)"])):
        cost = measure.remscale("fit", root / "study.out" / "shards", "--terms", ",".join(terms), "--out", root / name)
        summary = json.loads((root / name / "summary.json").read_text())
        measure.show([name, cost.seconds, cost.peak_gb, summary["convergence"]["passes"], summary["node_effects"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["truth", "mgcv", "scale"])
    parser.add_argument("--quick", action="store_true", help="One data set, 200 nodes and 2M citations")
    parser.add_argument("--folder", type=Path, help="Keep the citations here")
    parser.add_argument("--limit", type=int, default=3600, help="Seconds after which bam is stopped")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "truth" in options.parts:
            truth(1 if options.quick else 5)
        if "mgcv" in options.parts:
            mgcv(Path(folder), 200 if options.quick else 1000, options.limit)
        if "scale" in options.parts:
            scale(options.folder or Path(folder), 2_000_000 if options.quick else 100_000_000)


if __name__ == "__main__":
    main()
