"""``solver = "adam"``, the DREAM paper's method: epochs of Adam over all events, and nothing else."""

from math import ceil

import numpy as np

from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model.archive import Arrays
from remscale.model.checkpoint import Checkpoint
from remscale.model.design.cells import CURVE_KNOTS
from remscale.model.design.effects import Effect
from remscale.model.design.knots import Axis
from remscale.model.dream.building import build_network, take_perceptrons
from remscale.model.dream.network import DreamNetwork
from remscale.model.dream.parts import interpolation_matrix, surface_points
from remscale.model.dream.training import dataset_of, train
from remscale.model.estimators.basis import Basis, EffectBasis, effect_basis
from remscale.model.estimators.estimate import Estimate
from remscale.model.likelihood.problem import SampledProblem

_STEPS = 1000  # by default; `docs/models.md` has the accuracy that they reach


def starting_network(problem: SampledProblem, settings: Model) -> DreamNetwork:
    """Give the untrained network. More events support finer curves, as they do more breakpoints."""
    design, frequency = problem.design, 0.6 * problem.likelihood.n_events**0.2
    plain = Basis(design, tuple(_plain_part(effect, problem.totals_of(effect)) for effect in design.effects))
    return build_network(problem, settings, plain, {effect.label: frequency for effect in design.smooth}, _centre_side)


def fit_by_adam(problem: SampledProblem, settings: Model, earlier: Arrays | None, checkpoint: Checkpoint) -> Estimate:
    """Train every weight and coefficient, from an ``earlier`` network's perceptrons if it has the same."""
    network = starting_network(problem, settings)
    take_perceptrons(network, earlier)
    # Running the networks costs the same for any batch, so small batches would only add noise.
    dataset = dataset_of(problem, int(np.clip(problem.likelihood.n_events // 32, 2048, 2**17)), settings.seed)
    epochs, n_steps = settings.epochs or ceil(_STEPS / len(dataset)), 0
    for epoch in range(epochs):
        dataset.set_epoch(epoch)
        n_steps += len(dataset)
    losses = train(network, problem, settings, dataset, n_steps, checkpoint)
    table = network.table().detach().cpu().numpy()
    log_likelihood = problem.likelihood.gradient(table)[0]
    return Estimate(table, log_likelihood, (log_likelihood,), losses=losses, network=network.state_arrays())


def _plain_part(effect: Effect, totals: Floats) -> EffectBasis:
    """Span the cells of an effect that no perceptron fills: of a smooth one, only "missing"."""
    if not effect.is_smooth:
        return effect_basis(effect, totals, n_breakpoints=0)
    matrix = np.zeros((effect.n_cells, int(effect.has_missing)))
    matrix[CURVE_KNOTS] = 1
    return EffectBasis(effect, matrix, np.zeros(matrix.shape[1]), np.zeros((matrix.shape[1], 0)))


def _centre_side(axis: Axis, weights: Floats) -> Floats:
    filling = interpolation_matrix(axis.places, axis.places[surface_points(axis)])
    return filling - weights @ filling
