"""DREAM with default bands on a GPU, seven effects, beside the same machine's CPU."""

import argparse
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.known_effects import SEVEN, curve_rmse, curves_of, write_known
from remscale.data_specs.model import Model
from remscale.model.sampled import fit_problem, fit_sampled, load_problem
from remscale.pipeline.resources import Resources


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="10M events")
    parser.add_argument("--events", type=int, default=100_000_000)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        print("Skipped: this benchmark needs a CUDA device.")
        return
    n_events, resources = 10_000_000 if options.quick else options.events, Resources()
    print(f"{n_events:,} events on {torch.cuda.get_device_name()} and {resources.workers} cores")
    print("device  bands       load s   fit s  passes  curve RMSE   log-likelihood")
    with tempfile.TemporaryDirectory() as folder:
        small = write_known(Path(folder) / "warm", SEVEN, 50_000, 0)
        shards = write_known(Path(folder) / "shards", SEVEN, n_events, 1, workers=resources.workers)
        for device in ("cuda", "cpu"):
            fit_sampled(small, Model(device=device), resources)  # compiles, and starts the device
            start = time.perf_counter()
            loaded = load_problem(shards, Model(device=device), resources)
            loading = time.perf_counter() - start
            for settings in (Model(bands="sandwich"), Model(bands="none")):
                start = time.perf_counter()
                fit = fit_problem(loaded, settings)
                seconds, summary = time.perf_counter() - start, fit.summary()
                print(
                    f"{device:8}{settings.bands:10}{loading:8.1f}{seconds:8.1f}{summary['convergence']['passes']:8}"
                    f"{curve_rmse(curves_of(fit, SEVEN), SEVEN):12.5f}{summary['log_likelihood']:17,.1f}",
                    flush=True,
                )
            del loaded
    print(f"Peak device memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
