"""Train DREAM's network by Adam, on batches from the public dataset."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model.checkpoint import Checkpoint
from remscale.model.dataset import Batch, ShardDataset
from remscale.model.dream.network import DreamNetwork
from remscale.model.likelihood.loss import batch_loss
from remscale.model.likelihood.problem import SampledProblem
from remscale.pipeline.runtime.progress import progress

CHECKPOINT_SECONDS = 10.0
_PEAK_RATE = 0.01  # for layers of up to 128 units; Adam moves every weight alike, so wider ones take less
_WARM_UP = 0.2  # of the steps, over which the rate rises; it then falls along half a cosine
_BUFFER_BYTES = 2**27
_PRODUCTS_PER_THREAD = 10**8  # in a forward pass: some 3 ms, below which threads mostly wait for each other
_MANY_EVENTS = 2_000_000  # fewer are read before threads would pay
_DROPOUT = 3  # the purpose of the draws


class Adam:
    """PyTorch's Adam, on a one-cycle schedule.

    ``torch.optim.Adam`` would do the same, but making one imports PyTorch's compiler, which takes 0.7 s: longer than
    the whole fit of 500,000 events.
    """

    def __init__(self, parameters: list[Tensor], n_steps: int, peak_rate: float) -> None:
        self._parameters, self._n_steps, self._peak_rate = parameters, n_steps, peak_rate
        self._means, self._squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
        self._counts = [torch.zeros((), device=p.device) for p in parameters]
        self.state = [*self._means, *self._squares, *self._counts]  # all that changes

    @torch.no_grad()
    def step(self, number: int, gradients: Sequence[Tensor]) -> None:
        share = (number + 1) / (self._n_steps + 1)
        decay = (1 + math.cos(math.pi * max(share - _WARM_UP, 0) / (1 - _WARM_UP))) / 2
        adam(
            self._parameters, [gradient.contiguous() for gradient in gradients],
            self._means, self._squares, [], self._counts,
            lr=self._peak_rate * min(share / _WARM_UP, decay), beta1=0.9, beta2=0.99, eps=1e-10,
            fused=True, amsgrad=False, weight_decay=0.0, maximize=False,
        )  # fmt: skip


def dataset_of(problem: SampledProblem, batch_size: int, seed: int) -> ShardDataset:
    """Give the dataset over the problem's cache. A fit is one process, whatever ``torch.distributed`` says."""
    cache = problem.likelihood.cache
    return ShardDataset(
        cache,
        batch_size=batch_size,
        seed=seed,
        buffer_groups=int(np.clip(_BUFFER_BYTES // cache.group_bytes, 1, 32)),
        rank=0,
        world_size=1,
        threads=cache.readers.workers if problem.likelihood.n_events > _MANY_EVENTS else 0,
    )


def train(
    network: DreamNetwork,
    problem: SampledProblem,
    settings: Model,
    dataset: ShardDataset,
    n_steps: int,
    checkpoint: Checkpoint,
    *,
    roughness: Callable[[Tensor], Tensor] | None = None,
    resolution: int | None = None,
) -> Floats:
    """Train the parameters that require gradients, and give each step's loss per event, without the penalties.

    ``roughness`` is a further penalty on the table. Nothing in a step waits for the device.
    """
    likelihood = problem.likelihood
    parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad and p.numel()]
    weights = [weight for part in network.smooth_parts for weight in part.perceptrons.weights]
    optimiser = Adam(parameters, n_steps, _PEAK_RATE * min(1, 128 / max(settings.layers)))
    counts = None if likelihood.weights is None else torch.as_tensor(likelihood.weights, device=network.knots.device)
    losses = network.knots.new_zeros(n_steps)
    changing = {
        f"adam{k}": tensor for k, tensor in enumerate([*network.state_dict().values(), *optimiser.state, losses])
    }
    first = int(checkpoint.state.get("step", 0))
    if first:
        for name, tensor in changing.items():
            tensor.copy_(torch.tensor(checkpoint.state[name]))
    saved_at = time.monotonic()
    with _own_state(network, likelihood.cache.readers.workers), progress("Training", n_steps - first) as advance:
        for step, batch in zip(range(first, n_steps), _batches(dataset, first), strict=False):
            if settings.dropout:
                torch.manual_seed(
                    int(np.random.SeedSequence(settings.seed, spawn_key=(_DROPOUT, step)).generate_state(1)[0])
                )
            table = network.table(resolution)
            loss = batch_loss(problem.design, table, batch, counts)
            losses[step] = loss.detach()
            if roughness:
                loss = loss + roughness(table)
            if settings.ridge or settings.lasso:
                loss = loss + sum((settings.ridge * w.square() + settings.lasso * w.abs()).sum() for w in weights)
            optimiser.step(step, torch.autograd.grad(loss, parameters))
            advance(1)
            if checkpoint.path and (time.monotonic() - saved_at >= CHECKPOINT_SECONDS or step + 1 == n_steps):
                checkpoint.update({"step": np.array(step + 1)} | {k: x.cpu().numpy() for k, x in changing.items()})
                saved_at = time.monotonic()
    network.eval()
    if not losses.isfinite().all():
        raise InputError('Adam diverged. Use a smaller architecture, or kind = "spline".')
    return losses.cpu().numpy()


def _batches(dataset: ShardDataset, skip: int) -> Iterator[Batch]:
    """Go through one epoch after another, leaving out the first ``skip`` batches."""
    for epoch in itertools.count():
        dataset.set_epoch(epoch)
        n_batches = len(dataset)
        dataset.set_epoch(epoch, skip)
        yield from dataset
        skip = max(0, skip - n_batches)


@contextmanager
def _own_state(network: DreamNetwork, workers: int) -> Iterator[None]:
    """Leave the caller's random numbers and threads as they were, and record gradients whatever the caller's mode.

    Small networks get one thread: PyTorch's spin while they wait, which on a busy machine is dear.
    """
    products = sum(p.numel() * part.inputs.shape[1] for part in network.smooth_parts for p in part.parameters())
    before, device = torch.get_num_threads(), network.knots.device
    torch.set_num_threads(min(workers, before, 1 + products // _PRODUCTS_PER_THREAD))
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)
