"""Training speed from Parquet shards with seven effects, beside per-event evaluation and a bare read.

Each fit to convergence runs in a fresh process, so that its peak memory is its own.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

from benchmarks.known_effects import SEVEN, write_known
from benchmarks.measure import apart, own_peak_gb
from remscale.data_specs.model import Model
from remscale.model.dataset import Batch, ShardDataset
from remscale.model.dream.network import DreamNetwork
from remscale.model.sampled import fit_sampled, untrained_network
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.storage.shards import Shards

SETTINGS = Model(architecture=(128, 256, 64), device="cpu")


def epoch_rate(network: DreamNetwork, dataset: ShardDataset, loss: Callable[[Batch], Tensor], seconds: float) -> float:
    """Give events per second of an ordinary training loop, over one epoch or until ``seconds`` have passed."""
    optimiser, seen, start = torch.optim.Adam(network.parameters(), 1e-3), 0, time.perf_counter()
    for batch in dataset:
        optimiser.zero_grad()
        loss(batch).backward()
        optimiser.step()
        seen += len(batch["cluster"])
        if time.perf_counter() - start > seconds:
            break
    return seen / (time.perf_counter() - start)


def per_event_loss(network: DreamNetwork, values: Tensor) -> Tensor:
    """Run the networks on every member, as the paper does. ``values``: (events, members, curves), none missing."""
    inputs = torch.zeros((len(network.curves.effects), values[..., 0].numel(), 1))
    for number, curve in enumerate(network.curves.effects):
        (axis,) = curve.axes
        x = np.r_[axis.knots[[0, -1]], values[..., number].numpy().ravel()] - axis.centre
        x = np.arcsinh(x / axis.width) if axis.width else x
        inputs[number, :, 0] = torch.from_numpy(2 * np.clip((x[2:] - x[0]) / (x[1] - x[0]), 0, 1) - 1)
    return _case_loss(network.curves.perceptrons(inputs).sum(0).view(values.shape[:2]))


def _case_loss(score: Tensor) -> Tensor:
    return -score.log_softmax(1)[:, 0].mean()


def compare_loops(shards: Shards) -> dict[str, tuple[float, int]]:
    """Give each loop's best events per second, and the batch size for it. Every event is read from Parquet."""
    network, workers = untrained_network(shards, SETTINGS, Resources()), Resources().workers

    def on_positions(size: int) -> float:
        torch.set_num_threads(1)  # the other cores read
        dataset = ShardDataset(shards, design=network.design, batch_size=size, threads=workers)
        rate = epoch_rate(network, dataset, network.loss, math.inf)
        torch.set_num_threads(workers)
        return rate

    def on_values(size: int) -> float:
        dataset = ShardDataset(shards, batch_size=size, buffer_groups=16)
        return epoch_rate(network, dataset, lambda batch: _case_loss(network(dataset.by_name(batch))), 3.0)

    def per_event(size: int) -> float:
        dataset = ShardDataset(shards, batch_size=size, buffer_groups=1)
        return epoch_rate(network, dataset, lambda batch: per_event_loss(network, batch["values"]), 2.0)

    loops = {
        "network.loss(batch)": (on_positions, (2**19, 2**20, 2**21)),
        "network(values)": (on_values, (2**17,)),
        "per event": (per_event, (256, 1024, 4096)),
    }
    return {name: max((rate(size), size) for size in sizes) for name, (rate, sizes) in loops.items()}


def bare_read(shards: Shards) -> float:
    """Give the seconds that PyArrow takes to decode the shards, a file on each core."""

    def read(name: str) -> int:
        return pq.read_table(shards.snapshot.path(name), use_threads=False).num_rows

    start = time.perf_counter()
    names = list(dict.fromkeys(group.shard for group in shards.groups))
    assert sum(Threads(Resources().workers).stream(read, names)) == shards.n_events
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
        rates = compare_loops(shards)
        print(f"One epoch from Parquet, {shards.n_events:,} events, layers {SETTINGS.layers}, {workers} cores")
        for name, (rate, size) in rates.items():
            print(
                f"  {name:20}{rate:12,.0f} events/s at batch {size:,}: {rate / rates['per event'][0]:.0f}x", flush=True
            )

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
