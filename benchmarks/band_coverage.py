"""How often 95% bands cover the truth, averaged over the curve and over simulated data sets.

Each data set has two effects and ten events for each sender. Points within 0.05 of a step are left out.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.known_effects import SHAPES, curves_of, spread_shapes, write_known
from remscale.data_specs.model import Model
from remscale.features.paper_simulation import PaperSimulation
from remscale.model.sampled import fit_sampled
from remscale.pipeline.resources import Resources

FIRST_SEED = 1001
CORRELATION = 0.5

Run = tuple[Model, str, float | None, int, int]


def coverage(run: Run) -> float:
    """Give the share of one data set's curves that is covered. No correlation means the paper's network."""
    settings, shape, correlation, n_events, seed = run
    truth = spread_shapes(SHAPES[shape], 2)
    with tempfile.TemporaryDirectory() as folder:
        if correlation is None:
            shards = PaperSimulation(n_nodes=1000, seed=seed).write(folder, n_events)
        else:
            shards = write_known(Path(folder), truth, n_events, seed, correlation=correlation)
        fit = fit_sampled(shards, settings, Resources(workers=1))
        groups = [shards.read(group, list(truth)) for group in shards.groups]
    covered = []
    bands = zip(truth.items(), curves_of(fit, truth, "lower"), curves_of(fit, truth, "upper"), strict=True)
    for (name, known), lower, upper in bands:
        controls = np.concatenate([group[name][1] for group in groups]).astype(np.float64)
        target = known.effect(known.grid) - known.effect(controls).mean()
        away = abs(known.grid - known.edge) > 0.05 if known.edge else slice(None)
        covered.append(((lower <= target) & (target <= upper))[away].mean())
    return float(np.mean(covered))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="5 data sets in place of 200")
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--events", type=int, default=20_000)
    parser.add_argument("--methods", nargs="+", default=["dream/sandwich", "spline/sandwich"], help="KIND/BANDS")
    options = parser.parse_args()
    n_sets = 5 if options.quick else options.sets
    cases = [
        ("paper", None),
        *((shape, correlation) for correlation in (0.0, CORRELATION) for shape in SHAPES),
    ]
    print(f"Coverage over {n_sets} data sets of {options.events:,} events, in percent (standard error)")
    print(f"{'shape':7}{'senders':14}" + "".join(f"{method:>18}" for method in options.methods))
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(Resources().workers, get_context("spawn")) as pool:
        for shape, correlation in cases:
            cells = []
            for kind, bands in (method.split("/") for method in options.methods):
                settings = Model(kind=kind, bands=bands, device="cpu")
                runs = [(settings, shape, correlation, options.events, FIRST_SEED + k) for k in range(n_sets)]
                shares = 100 * np.array(list(pool.map(coverage, runs)))
                cells.append(f"{shares.mean():.1f} ({shares.std(ddof=1) / n_sets**0.5:.1f})")
            senders = "network" if correlation is None else "correlated" if correlation else "independent"
            print(f"{shape:8}{senders:14}" + "".join(f"{cell:>18}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
