"""DREAM: a network for each smooth effect, trained on its knots.

A step runs the networks on the knots, which fills the table. One kernel then gives the gradient of a batch in
the table, and autograd takes it from there, so the cost of an event does not depend on the networks' size.
The roughness penalty is the one that a spline fit chose. Adam shapes the hidden layers; Newton's method on
all events then solves the output layers, in which the likelihood is concave, so the fit ends at a maximum.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model.archive import State
from remscale.model.basis import Basis, Block, grid_weights
from remscale.model.design import CURVE_KNOTS
from remscale.model.dream.networks import PEAK_RATE, Adam
from remscale.model.dream.roughness import Roughness, roughness_of
from remscale.model.dream.table import NetworkTable
from remscale.model.information import cell_information
from remscale.model.likelihood import Likelihood
from remscale.model.penalised import Solution, maximise_penalised
from remscale.model.smoothing import Prior
from remscale.pipeline.progress import progress

CHECKPOINT_SECONDS = 10.0
_STIFFEST = 10  # for Adam, no pattern is penalised more than this many times its information
_PRODUCTS_PER_THREAD = 10**8
_DROPOUT = 3


@dataclass(frozen=True, slots=True)
class Dream:
    """Trained networks, and the maximum in their output layers."""

    solution: Solution
    weights: NDArray[np.float32]  # of all networks, as Adam left them
    losses: Floats  # of each step's batch, per event


def fit_dream(
    likelihood: Likelihood,
    spline: Solution,
    totals: Floats,
    settings: Model,
    *,
    weights: NDArray[np.float32] | None = None,
    resume: State | None = None,
    save: Callable[[State], None] | None = None,
) -> Dream:
    """Train from ``weights``, from a state that ``save`` was given, or from the seed."""
    design, basis = likelihood.design, spline.basis
    filler = NetworkTable(design, settings.layers, settings.seed, spline.table, likelihood.device)
    roughness = {
        block.term.label: roughness_of(block, prior.penalty, totals[design.cells[block.term.label]])
        for block, prior in zip(basis.blocks, spline.priors, strict=True)
        if block.term.has_network
    }
    # Solving the output layers afresh would undo the regularisation that the user asked for.
    regularised = bool(settings.dropout or settings.ridge or settings.lasso)
    n_steps, batch_size = _schedule(likelihood.n_events, regularised)
    if weights is not None and weights.shape == filler.networks.flat.shape:
        filler.networks.flat.data.copy_(torch.from_numpy(weights))
        n_steps //= 2
    adam = Adam(filler.networks.flat, n_steps, PEAK_RATE * min(1, 128 / max(settings.layers)))
    diagonal = cell_information(design, spline.contrasts)
    # Adam needs only as many knots as the data can resolve. The final curves are run on all of them.
    inputs, spread = filler.thinned(CURVE_KNOTS if regularised else int(10 * likelihood.n_events**0.2))
    centring = filler.stack([roughness[term.label].centring for term in filler.terms]) @ spread
    stiffness = filler.stack(
        [_softened(roughness[t.label], diagonal[design.cells[t.label]][t.grid_cells()]) for t in filler.terms]
    )
    with _threads_for(filler, likelihood.encoder.workers):
        losses = _train(
            likelihood,
            filler,
            adam,
            batch_size,
            inputs,
            centring,
            stiffness / likelihood.n_events,
            settings,
            resume,
            save,
        )

    with torch.no_grad():
        parameters = filler.networks.parameters(filler.networks.flat.double())
        features = filler.networks.features(filler.inputs.double(), parameters).cpu().numpy()
        output_layers = parameters[-2].cpu().numpy()
    table, offset, blocks, priors = spline.table, np.zeros(design.size), [], []
    for block, prior in zip(basis.blocks, spline.priors, strict=True):
        term = block.term
        if term.has_network:
            number, grid, cells = filler.terms.index(term), term.grid_cells(), design.cells[term.label]
            hidden = roughness[term.label].centring @ features[number, : len(term.network_points())]
            if regularised:
                offset[cells][grid] = table[cells][grid] = (hidden @ output_layers[number])[:, 0]
            block = _output_block(block, hidden[:, :0] if regularised else hidden, roughness[term.label], totals[cells])
            prior = Prior(np.diag(block.fixed))
        blocks.append(block)
        priors.append(prior)
    outputs = Basis(design, tuple(blocks), offset)
    start = outputs.project(table, totals)
    solution = maximise_penalised(likelihood, outputs, start, spline.contrasts, tuple(priors), select=False)
    return Dream(solution, filler.networks.flat.detach().cpu().numpy(), losses)


@contextmanager
def _threads_for(filler: NetworkTable, workers: int) -> Iterator[None]:
    """Give small networks one thread. PyTorch's spin while they wait, which on a busy machine is dear."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(workers, before, 1 + len(filler.networks.flat) * filler.n_points // _PRODUCTS_PER_THREAD))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _schedule(n_events: int, regularised: bool) -> tuple[int, int]:
    """Give the steps and the batch size. More data supports finer curves, which take longer to learn."""
    n_steps = int(np.clip(5 * n_events**0.25, 50, 300))
    if regularised:  # Adam then has the last word
        return max(600, 5 * n_steps), int(np.clip(n_events // 16, 8192, 131_072))
    return n_steps, int(np.clip(n_events // 64, 8192, 16_384))


def _softened(roughness: Roughness, information: Floats) -> Floats:
    """Give the penalty matrix with its largest eigenvalues capped: Adam cannot follow a stiff valley."""
    _, sizes, patterns = np.linalg.svd(roughness.root, full_matrices=False)
    return (patterns.T * np.minimum(sizes**2, _STIFFEST * information.mean())) @ patterns


def _train(
    likelihood: Likelihood,
    filler: NetworkTable,
    adam: Adam,
    batch_size: int,
    inputs: Tensor,
    centring: Tensor,
    stiffness: Tensor,
    settings: Model,
    resume: State | None,
    save: Callable[[State], None] | None,
) -> Floats:
    """Run Adam, and return each step's loss. Nothing in a step waits for the device."""
    networks, device = filler.networks, filler.inputs.device
    losses = torch.zeros(adam.n_steps, device=device)
    state = {"weights": networks.flat.data, "moments": adam.moments, "losses": losses}
    if resume:
        adam.done = int(resume["step"])
        for name, tensor in state.items():
            tensor.copy_(torch.from_numpy(resume[name]))
    is_weight = torch.cat([torch.full((p.numel(),), 1.0 - k % 2) for k, p in enumerate(networks.parameters())]).to(
        device
    )
    generator, saved_at = torch.Generator(device), time.monotonic()
    steps = range(adam.done, adam.n_steps)
    with progress("Training", len(steps)) as advance:
        for step, batch in zip(steps, likelihood.batches(batch_size, adam.done), strict=False):
            masks = []
            if settings.dropout:
                # One mask serves all knots, so that each step still sees a smooth curve.
                generator.manual_seed(
                    int(np.random.SeedSequence(settings.seed, spawn_key=(_DROPOUT, step)).generate_state(1)[0])
                )
                draws = [
                    torch.rand((networks.count, 1, wide), generator=generator, device=device)
                    for wide in networks.layers
                ]
                masks = [(draw >= settings.dropout) / (1 - settings.dropout) for draw in draws]
            effects = centring @ networks(inputs, networks.parameters(), masks)[..., None]
            with torch.no_grad():
                value, ascent = likelihood.batch_gradient(batch, filler.table(effects))
                losses[step] = -value / len(batch.cluster)
                descent = stiffness @ effects - filler.pull_back(ascent)[..., None] / len(batch.cluster)
            # Passing a gradient to autograd would import SymPy, which takes a second.
            (gradient,) = torch.autograd.grad((effects * descent).sum(), networks.flat)
            if settings.ridge or settings.lasso:
                flat = networks.flat.data
                gradient += is_weight * (2 * settings.ridge * flat + settings.lasso * flat.sign())
            adam.step(gradient)
            advance(1)
            if save and (time.monotonic() - saved_at >= CHECKPOINT_SECONDS or adam.done == adam.n_steps):
                save(
                    {
                        "step": np.array(adam.done),
                        **{name: tensor.cpu().numpy() for name, tensor in state.items()},
                    }
                )
                saved_at = time.monotonic()
    return losses.cpu().numpy().astype(np.float64)


def _output_block(block: Block, hidden: Floats, roughness: Roughness, totals: Floats) -> Block:
    """Make a basis of a network's last hidden layer, in which its penalty is diagonal."""
    term = block.term
    root = np.sqrt((grid_weights(term, totals) + 1 / len(hidden)) / 2)[:, None]
    directions, lengths, _ = np.linalg.svd(hidden * root, full_matrices=False)
    directions = directions[:, lengths > 1e-11 * lengths.max(initial=0)] / root
    _, stiffness, turn = np.linalg.svd(roughness.root @ directions, full_matrices=False)
    matrix = np.zeros((term.n_cells, len(stiffness) + term.has_missing))
    matrix[term.grid_cells(), : len(stiffness)] = directions @ turn.T
    penalty, names = stiffness**2, {}
    if term.missing_name in block.names.values():
        matrix[CURVE_KNOTS, -1], names[len(penalty)] = 1, term.missing_name
        penalty = np.r_[penalty, block.fixed[-1]]
    return Block(term, matrix[:, : len(penalty)], penalty, np.zeros((len(penalty), 0)), names)
