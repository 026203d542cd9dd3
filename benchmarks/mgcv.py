"""DREAM and splines against ``mgcv::bam(discrete = TRUE)`` with k = 40: curve error, and time to fit.

Our time includes reading the shards and choosing the smoothness; bam starts from data in memory.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.known_effects import SHAPES, Floats, Known, curve_rmse, curves_of, spread_shapes, write_known
from remscale.data_specs.model import Model
from remscale.features.paper_simulation import PaperSimulation
from remscale.model.sampled import fit_sampled
from remscale.model.sampled_fit import SampledFit
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.shards import Shards

FIRST_SEED = 101


def has_mgcv() -> bool:
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(["Rscript", "-e", "library(mgcv)"], capture_output=True).returncode
    )


def fit_bam(shards: Shards, points: dict[str, Floats], logged: bool = False, threads: int = 1) -> tuple[Floats, float]:
    """Give each effect at its ``points``, and the seconds that bam took."""
    groups = [shards.read(group, list(points)) for group in shards.groups]
    rows = np.array([np.r_[np.hstack([group[name] for group in groups]).ravel(), at] for name, at in points.items()])
    with tempfile.TemporaryDirectory() as folder:
        (np.log1p(rows) if logged else rows).tofile(Path(folder) / "in.bin")
        sizes = (shards.n_events, len(points), rows.shape[1] - 2 * shards.n_events, threads)
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder, *map(str, sizes)], check=True)
        out = np.fromfile(Path(folder) / "out.bin")
    return out[1:].reshape(len(points), -1), float(out[0])


def timed_fit(shards: Shards, settings: Model) -> tuple[SampledFit, float]:
    start = time.perf_counter()
    fit = fit_sampled(shards, settings, Resources())
    return fit, time.perf_counter() - start


def warm_up(root: Path) -> None:
    """Compile the kernels and load PyTorch."""
    fit_sampled(PaperSimulation().write(root / "warm", 5000), Model(), Resources())


def make_shards(root: Path, shape: str, truth: dict[str, Known], n_events: int, seed: int) -> Shards:
    if shape != "paper":
        return write_known(root, truth, n_events, seed)
    n_nodes = 5000 if n_events > 100_000 else 1000
    return PaperSimulation(n_nodes=n_nodes, n_covariates=len(truth), seed=seed).write(root, n_events)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the paper's shapes, and one seed")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=Resources().workers, help="for bam")
    options = parser.parse_args()
    if not has_mgcv():
        print("Skipped: this benchmark needs R with mgcv (Debian: r-cran-mgcv).")
        return
    print(f"{'':26}{'mean curve RMSE':^27}{'seconds':^21}{'speed over bam':^16}")
    print(
        f"{'shape':7}{'events':>10}{'effects':>9}"
        + "".join(f"{k:>{w}}" for w in (9, 7) for k in ("bam", "dream", "spline"))
        + f"{'dream':>8}{'spline':>8}"
    )
    with tempfile.TemporaryDirectory() as folder:
        warm_up(Path(folder))
        for shape in ["paper"] if options.quick else SHAPES:
            for n_events, n_effects in ((500_000, 2), (100_000, 10)):
                truth, runs = spread_shapes(SHAPES[shape], n_effects), []
                for seed in range(FIRST_SEED, FIRST_SEED + (1 if options.quick else options.seeds)):
                    shards = make_shards(Path(folder) / f"{shape}-{n_effects}-{seed}", shape, truth, n_events, seed)
                    grids = {name: known.grid for name, known in truth.items()}
                    results = [fit_bam(shards, grids, truth["x1"].count, options.threads)]
                    for settings in (Model(kind="dream", bands="none"), Model(kind="spline", bands="none")):
                        fit, seconds = timed_fit(shards, settings)
                        results.append((curves_of(fit, truth), seconds))
                    runs.append([(curve_rmse(curves, truth), seconds) for curves, seconds in results])
                errors, times = np.mean(runs, axis=0).T
                cells = [
                    *(f"{e:9.4f}" for e in errors),
                    *(f"{t:7.2f}" for t in times),
                    *(f"{times[0] / t:7.1f}x" for t in times[1:]),
                ]
                print(f"{shape:7}{n_events:10,}{n_effects:9}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
