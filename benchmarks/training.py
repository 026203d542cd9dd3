"""Training speed from Parquet shards with seven effects, beside per-event evaluation and a bare read.

Each fit to convergence runs in a fresh process, so that its peak memory is its own.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

from benchmarks.known_effects import SEVEN, write_known
from benchmarks.measure import apart, own_peak_gb
from remscale.data_specs.model import Model
from remscale.model.dataset import ShardDataset
from remscale.model.dream.networks import Adam
from remscale.model.dream.table import NetworkTable
from remscale.model.encoding import Encoder
from remscale.model.likelihood import Likelihood
from remscale.model.planning import Plan, make_plan
from remscale.model.sampled import fit_sampled, own_threads
from remscale.pipeline.execution import in_threads
from remscale.pipeline.resources import Resources
from remscale.pipeline.shards import Shards

SETTINGS = Model(architecture=(128, 256, 64), device="cpu")


def _new_networks(plan: Plan) -> tuple[NetworkTable, Adam]:
    filler = NetworkTable(plan.design, SETTINGS.layers, 0, np.zeros(plan.design.size))
    return filler, Adam(filler.networks.flat, 1000, 0.005)


def table_rate(shards: Shards, plan: Plan, batch_size: int) -> float:
    """Give events per second over one epoch, reading and encoding every event from Parquet."""
    filler, adam = _new_networks(plan)
    encoder = Encoder(shards, plan, Resources())
    encoder.room_bytes = 0
    likelihood, seen, start = Likelihood(encoder, 0), 0, time.perf_counter()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the other cores read
    for batch in likelihood.batches(batch_size, 0):
        effects = filler.networks(filler.inputs, filler.networks.parameters())
        ascent = likelihood.batch_gradient(batch, filler.table(effects.detach()))[1]
        loss = -(effects * filler.pull_back(ascent)).sum() / len(batch.cluster)
        adam.step(torch.autograd.grad(loss, adam.flat)[0])
        if (seen := seen + len(batch.cluster)) >= shards.n_events:
            break
    seconds = time.perf_counter() - start
    torch.set_num_threads(threads)
    return seen / seconds


def per_event_log_likelihood(filler: NetworkTable, values: torch.Tensor) -> torch.Tensor:
    """Run the networks on every member, as the paper does. ``values``: (events, members, curves), none missing."""
    inputs = torch.zeros((len(filler.terms), values[..., 0].numel(), 2))
    for number, term in enumerate(filler.terms):
        axis = term.axes[0]
        x = np.r_[axis.knots[[0, -1]], values[..., number].numpy().ravel()] - axis.centre
        x = np.arcsinh(x / axis.width) if axis.width else x
        inputs[number, :, 0] = torch.from_numpy(2 * np.clip((x[2:] - x[0]) / (x[1] - x[0]), 0, 1) - 1)
    score = filler.networks(inputs, filler.networks.parameters()).sum(0).view(values.shape[:2])
    return torch.log_softmax(score, 1)[:, 0].sum()


def per_event_rate(shards: Shards, plan: Plan, batch_size: int, seconds: float = 2.0) -> float:
    """Give events per second with every network run on every member. The first read is not timed."""
    filler, adam = _new_networks(plan)
    seen, start = -batch_size, 0.0
    for batch in ShardDataset(shards, batch_size=batch_size, buffer_groups=4):
        loss = -per_event_log_likelihood(filler, batch["values"]) / len(batch["values"])
        adam.step(torch.autograd.grad(loss, adam.flat)[0])
        seen, start = seen + batch_size, start or time.perf_counter()
        if time.perf_counter() - start > seconds:
            break
    return seen / (time.perf_counter() - start)


def bare_read(shards: Shards) -> float:
    """Give the seconds that PyArrow takes to decode the shards, a file on each core."""

    def read(name: str) -> int:
        return pq.read_table(shards.snapshot.path(name), use_threads=False).num_rows

    start = time.perf_counter()
    names = list(dict.fromkeys(group.shard for group in shards.groups))
    assert sum(in_threads(read, names, Resources().workers)) == shards.n_events
    return time.perf_counter() - start


def converge(root: Path, warm: Path, settings: Model) -> tuple[float, float, int]:
    """Give the seconds, the peak resident gigabytes and the Newton passes of one fit."""
    fit_sampled(Shards.open(warm), settings, Resources())
    start = time.perf_counter()
    fit = fit_sampled(Shards.open(root), settings, Resources())
    return time.perf_counter() - start, own_peak_gb(), fit.summary()["convergence"]["passes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="4M events")
    parser.add_argument("--events", type=int, default=100_000_000)
    parser.add_argument("--shards", type=Path, help="fit these to convergence, in place of simulated ones")
    options = parser.parse_args()
    n_events, workers = 4_000_000 if options.quick else options.events, Resources().workers
    with tempfile.TemporaryDirectory() as folder:
        warm, epoch, root = (Path(folder) / name for name in ("warm", "epoch", "all"))
        fit_sampled(write_known(warm, SEVEN, 5000, 0), SETTINGS, Resources())
        shards = write_known(epoch, SEVEN, min(n_events, 16_000_000), 1, workers=workers)
        plan = make_plan(shards, SETTINGS, Resources())
        with own_threads():
            ours = max((table_rate(shards, plan, size), size) for size in (2**19, 2**20, 2**21))
        theirs = max((per_event_rate(shards, plan, size), size) for size in (64, 256, 1024, 4096))
        print(f"One epoch from Parquet, {shards.n_events:,} events, layers {SETTINGS.layers}, {workers} cores")
        print(f"  knot tables {ours[0]:14,.0f} events/s at batch {ours[1]:,}: {ours[0] / theirs[0]:.0f}x")
        print(f"  per event   {theirs[0]:14,.0f} events/s at batch {theirs[1]:,}", flush=True)

        if options.shards or n_events > shards.n_events:
            shards = (
                Shards.open(options.shards)
                if options.shards
                else write_known(root, SEVEN, n_events, 1, workers=workers)
            )
        floor = min(bare_read(shards) for _ in range(2))
        print(f"To convergence, {shards.n_events:,} events\n  {'bare read':18}{floor:7.1f} s", flush=True)
        for name, settings in {
            "DREAM, point fit": Model(device="cpu", bands="none"),
            "DREAM, with bands": Model(device="cpu"),
            "spline, with bands": Model(kind="spline", device="cpu"),
        }.items():
            seconds, peak, passes = apart(converge, shards.snapshot.folder.root, warm, settings)
            print(
                f"  {name:18}{seconds:7.1f} s {seconds / floor:5.1f}x  peak {peak:.2f} GB, {passes} passes",
                flush=True,
            )


if __name__ == "__main__":
    main()
