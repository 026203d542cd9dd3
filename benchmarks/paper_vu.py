"""Redraw the studies of Vu, Asuncion, Hunter and Smyth (NIPS 2011 and ICML 2011).

Run as ``python -m benchmarks.paper_vu``. SIM-1 and SIM-2 follow the paper in kind (constant and time-varying
reciprocity and transitivity); their sizes and coefficients are our own.
"""

import argparse
import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from remscale.data_specs.model import Model
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.sample import Evaluate, Sample
from remscale.features.simulation import simulate
from remscale.features.vectors.own import own_vectors
from remscale.model.exact.fitting import fit_exact
from remscale.model.plots.style import ACCENT, draw_band, label, panels
from remscale.model.ranking.holdout import evaluate
from remscale.pipeline.ingest.update import ingest
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.event_store import EventStore

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NIPS = (
    *("sender_outdegree", "sender_indegree", "receiver_outdegree", "receiver_indegree", "reciprocity"),
    *("transitivity", "shared_receivers", "cycle", "shared_senders"),
)
ICML = (
    *("receiver_indegree", "second_order_indegree", "receiver_indegree(window=180)", "seller", "broker"),
    *("buyer", "receiver_outdegree", "second_order_outdegree"),
)
ICML_TABLE_3 = (0.01362, 0.00012, 0.02052, -0.00126, -0.00066, -0.00387, None, None)  # two look misprinted
END = 100.0
SIMULATIONS: dict[str, dict[str, Callable[[float], float]]] = {
    "SIM-1": {"reciprocity": lambda t: 0.01, "transitivity": lambda t: 0.001},
    "SIM-2": {
        "reciprocity": lambda t: 0.012 + 0.01 * np.sin(2 * np.pi * t / END),
        "transitivity": lambda t: 0.002 * (1 - t / END),
    },
}


def irvine(data: Path, root: Path, kind: str = "first-contact") -> EventStore:
    columns = {"sender": "src", "receiver": "dst"}
    source = data / "irvine" / "CollegeMsg.txt.gz"
    return ingest(Data(source=source, columns=columns, network=kind), root, Resources())


def draw_simulation(name: str, n_nodes: int, out: Path, scratch: Path) -> None:
    truth = SIMULATIONS[name]
    events, nodes = simulate(truth, n_nodes=n_nodes, end=END, baseline=0.001, kind="aalen", network="first-contact")
    store = ingest(Data(source=events, nodes=nodes, network="first-contact"), scratch / name, Resources())
    fit = fit_exact(store, None, Sample(), Model(kind="aalen", terms=tuple(truth)), Resources())
    curves = fit.smoothed()
    note = f"{name}: {events.num_rows:,} simulated events. Aalen's estimate with its 95% band; truth dashed."
    with panels(len(truth), note=note) as (figure, grid):
        for axes, (term, coefficient) in zip(grid, truth.items(), strict=True):
            x, *band = (curves[key][curves["term"] == term] for key in ("x", "estimate", "lower", "upper"))
            true = np.array([coefficient(t) for t in x])
            draw_band(axes, x, *band)
            axes.plot(x, true, "--", color=ACCENT)
            label(axes, term, "time", "coefficient")
            inside = np.mean((band[1] <= true) & (true <= band[2]))
            print(f"{name} {term}: the band holds the truth at {inside:.0%} of times")
    figure.savefig(out / f"{name.lower()}.png")


def draw_irvine(data: Path, out: Path, scratch: Path, quick: bool) -> None:
    store = irvine(data, scratch / "irvine")
    times = np.concatenate([store.events(partition)["time"] for partition in store.partitions])
    # As in the paper, 7,073 events build the statistics and 7,646 train. The other 5,577 test (it has 5,507).
    sample = Sample(start=float(times[7073]))
    split = Evaluate(split=float(times[7073 + 7646]), events=200 if quick else None)
    fit = fit_exact(store, None, sample, Model(kind="aalen", terms=NIPS), Resources())
    fit.figure().savefig(out / "irvine-coefficients.png")
    for kind in ("cox", "aalen"):
        result = evaluate(store, None, sample, Model(kind=kind, terms=NIPS), split, scratch, Resources())
        result.figure().savefig(out / f"irvine-recall-{kind}.png")
        for method, row in result.summary()["methods"].items():
            recalls = "  ".join(f"@{k} {row[f'recall@{k}']['estimate']:.3f}" for k in (100, 1000, 10_000))
            print(f"Irvine recall, {method:<24} {recalls}")


def tabulate_hep_th(data: Path, out: Path, scratch: Path, quick: bool) -> None:
    folder, sample = data / "hep-th", Sample(start=11464, end=11585)
    store = ingest(Data(source=folder / "events.csv.gz", nodes=folder / "nodes.csv.gz"), scratch / "hep", Resources())
    vectors = own_vectors(folder / "topics.csv.gz", store, scratch / "topics", Resources())
    models = {"eight terms": ICML} | ({} if quick else {"with topics": (*ICML, "vector_product")})
    fits = [
        fit_exact(store, vectors, sample, Model(kind="cox", terms=terms), Resources()).summary()
        for terms in models.values()
    ]
    rows = [["term", *models, "ICML Table 3"]]
    for term, published in zip(ICML, ICML_TABLE_3, strict=True):
        rows.append([term, *(f"{fit['coefficients'][term]['estimate']:.7g}" for fit in fits), str(published or "")])
    rows.append(["log-likelihood", *(f"{fit['log_likelihood']:.4f}" for fit in fits), ""])
    with (out / "hep-th.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    for name, *cells in rows:
        print(f"{name:<32}" + "".join(f"{cell:>16}" for cell in cells))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller simulations, and no topic terms")
    parser.add_argument("--data", type=Path, default=DATA, help="folder that holds irvine/ and hep-th/")
    parser.add_argument("--out", type=Path, default=Path("build/paper"))
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        for name in SIMULATIONS:
            draw_simulation(name, 60 if options.quick else 100, options.out, Path(scratch))
        for name, study in (("irvine", draw_irvine), ("hep-th", tabulate_hep_th)):
            if (options.data / name).is_dir():
                study(options.data, options.out, Path(scratch), options.quick)
            else:
                print(f"Skipped {name}: it is not in {options.data}.")
    print(f"Figures and tables are in {options.out}.")


if __name__ == "__main__":
    main()
