"""``solver = "hybrid"``, DREAM's default, in three steps.

1. Penalised splines choose each effect's smoothness.
2. Adam shapes the hidden layers under that penalty, in a few hundred steps.
3. Newton's method on all events solves the output layers and the plain coefficients, in which the likelihood is
   concave. The result is the best fit that those hidden layers allow.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model.archive import Arrays
from remscale.model.checkpoint import Checkpoint
from remscale.model.design.effects import Tabulated
from remscale.model.design.knots import Axis
from remscale.model.dream.building import build_network, is_plain, plain_scales, take_perceptrons
from remscale.model.dream.network import DreamNetwork
from remscale.model.dream.parts import stack_padded, surface_points
from remscale.model.dream.roughness import roughness_root
from remscale.model.dream.training import dataset_of, train
from remscale.model.estimators.basis import Basis, EffectBasis, margin_basis
from remscale.model.estimators.estimate import Estimate
from remscale.model.estimators.information import cell_information
from remscale.model.estimators.penalised import Solution, maximise_penalised
from remscale.model.estimators.smoothing import Prior
from remscale.model.likelihood.problem import SampledProblem

# No pattern is penalised more than this many times its information. Adam cannot follow a stiffer valley. Newton's
# method can, but a network that has to be quite straight in one stretch then gives up its fit in another.
_STIFFEST, _STIFFEST_SOLVED = 10, 100
# The prior standard deviation of an output weight. Without one they reach a million, and the network can be neither
# run in single precision nor trained further. At 3, the curves of the public patent sample move by a third of their
# bands' half-width; from 10 on, by under a tenth.
_OUTPUT_SD = 20.0
_BATCH_MEMBERS = 2**16  # with many controls an event tells more, so fewer make a batch
_NEGLIGIBLE = 1e-3  # a pattern that such a weight would make no larger than this is left out


def fit_hybrid(
    problem: SampledProblem,
    settings: Model,
    first: Estimate,
    splines: Solution,
    earlier: Arrays | None,
    checkpoint: Checkpoint,
) -> Estimate:
    """Go on from the ``first`` estimate, that of the ``splines``, and from an ``earlier`` network's hidden layers."""
    assert first.maximum
    plain = splines.basis.keeping(is_plain)
    # A curve with d degrees of freedom has about d half-waves, and so turns through d * pi / 2 radians in half its
    # range. The later layers triple the first one's frequency.
    freedom = first.maximum.degrees_of_freedom
    frequencies = {e.label: 0.5 * freedom[e.label] ** (1 / len(e.axes)) for e in problem.design.smooth}
    network = build_network(problem, settings, plain, frequencies, _project_side)
    _set_plain(network, problem, plain, splines)
    roots = {
        part.effect.label: roughness_root(part, prior.penalty, problem.totals_of(part.effect))
        for part, prior in zip(splines.basis.parts, splines.priors, strict=True)
        if part.effect.is_smooth
    }
    losses = _shape_hidden_layers(network, problem, settings, splines, roots, earlier, checkpoint)
    end = _solve_outputs(network, problem, settings, splines, _capped(problem, splines, roots, _STIFFEST_SOLVED))
    _set_plain(network, problem, plain, end)
    return replace(
        first,
        table=end.table,
        log_likelihood=end.log_likelihood,
        trace=first.trace + end.trace,
        losses=losses,
        network=network.state_arrays(),
    )


def _project_side(axis: Axis, weights: Floats) -> Floats:
    """Project on the side's spline basis, outside which the splines' penalty says nothing."""
    columns = margin_basis(axis, weights)[0]
    return columns @ np.linalg.pinv(columns[surface_points(axis)])


def _set_plain(network: DreamNetwork, problem: SampledProblem, plain: Basis, solution: Solution) -> None:
    """Copy a solution's plain coefficients into the network."""
    kept = [is_plain(part, column) for part in solution.basis.parts for column in range(len(part.fixed))]
    network.plain.coefficients.data.copy_(torch.from_numpy(solution.coefficients[kept] / plain_scales(problem, plain)))


def _shape_hidden_layers(
    network: DreamNetwork,
    problem: SampledProblem,
    settings: Model,
    splines: Solution,
    roots: dict[str, Floats],
    earlier: Arrays | None,
    checkpoint: Checkpoint,
) -> Floats:
    """Run Adam on the perceptrons, and give each step's loss."""
    design, n_events = problem.design, problem.likelihood.n_events
    # More data supports finer curves, which take longer to learn and need more knots. On the steps of
    # `benchmarks.mgcv`, half as many Adam steps lose 30 in log-likelihood, and none lose 200.
    n_steps, batch_size = int(np.clip(5 * n_events**0.25, 50, 300)), int(np.clip(n_events // 64, 2**13, 2**14))
    batch_size = min(batch_size, max(2**10, _BATCH_MEMBERS // problem.likelihood.cache.shards.members))
    resolution: int | None = int(10 * n_events**0.2)
    if settings.is_regularised:  # Adam then has the last word
        n_steps, batch_size, resolution = max(600, 5 * n_steps), int(np.clip(n_events // 16, 2**13, 2**17)), None
    if take_perceptrons(network, earlier):
        n_steps //= 2
        if not settings.is_regularised:  # Newton's output weights are far larger than Adam's rate suits
            for part in network.smooth_parts:
                part.perceptrons.weights[-1].data.zero_()

    grids = [design.cells_of(effect).start + effect.grid_cells() for effect in design.smooth]
    capped = _capped(problem, splines, roots, _STIFFEST)
    softened = [capped[effect.label].T @ capped[effect.label] for effect in design.smooth]
    cells = torch.tensor(stack_padded(grids), device=network.knots.device)
    stiffness = torch.tensor(stack_padded(softened) / n_events, dtype=torch.float32, device=cells.device)

    def roughness(table: Tensor) -> Tensor:
        values = table.index_select(0, cells.ravel()).float().view(len(cells), 1, -1)
        return ((values @ stiffness) * values).sum() / 2

    network.plain.requires_grad_(False)
    dataset = dataset_of(problem, batch_size, settings.seed)
    return train(network, problem, settings, dataset, n_steps, checkpoint, roughness=roughness, resolution=resolution)


def _capped(problem: SampledProblem, splines: Solution, roots: dict[str, Floats], most: float) -> dict[str, Floats]:
    """Give roots of the penalties in which no pattern is stiffer than ``most`` times a knot's mean information."""
    design, capped = problem.design, {}
    information = cell_information(design, splines.pairs)
    for effect in design.smooth:
        _, sizes, patterns = np.linalg.svd(roots[effect.label], full_matrices=False)
        mean = information[design.cells_of(effect)][effect.grid_cells()].mean()
        capped[effect.label] = np.minimum(sizes, np.sqrt(most * mean))[:, None] * patterns
    return capped


@torch.no_grad()
def _solve_outputs(
    network: DreamNetwork, problem: SampledProblem, settings: Model, splines: Solution, roots: dict[str, Floats]
) -> Solution:
    """Maximise the penalised likelihood over the output weights, which are set in place, and the plain coefficients.

    Solving regularised output layers afresh would undo the shrinkage that the user asked for, so those are kept.
    """
    design, basis = problem.design, splines.basis
    parts = {part.effect.label: part for part in basis.parts}
    priors = dict(zip(parts, splines.priors, strict=True))
    start, offset = splines.table, np.zeros(design.size)
    outputs: dict[str, tuple[Tensor, Floats]] = {}  # by label: the weights, and the map to them from the coefficients
    for group in network.smooth_parts:
        features = group.centre(group.perceptrons.hidden(group.inputs).double()).cpu().numpy()
        for effect, own, cells, weights in zip(
            group.effects, features, group.cells.cpu().numpy(), group.perceptrons.weights[-1], strict=True
        ):
            hidden = np.zeros((effect.n_cells, own.shape[1]))
            hidden[cells - design.cells_of(effect).start] = own
            if settings.is_regularised:
                offset[design.cells_of(effect)] = hidden @ weights[:, 0].cpu().numpy()
                start[design.cells_of(effect)][effect.grid_cells()] = offset[design.cells_of(effect)][
                    effect.grid_cells()
                ]
                directions, penalty = np.zeros((hidden.shape[1], 0)), np.zeros(0)
            else:
                directions, penalty = _output_directions(effect, hidden, roots[effect.label], problem.totals_of(effect))
                outputs[effect.label] = weights, directions
            parts[effect.label] = _with_plain(hidden @ directions, penalty, parts[effect.label])
            priors[effect.label] = Prior(np.diag(parts[effect.label].fixed))
    basis = Basis(design, tuple(parts.values()), offset)
    coefficients = basis.project(start, problem.totals)
    end = maximise_penalised(
        problem.likelihood, basis, coefficients, splines.pairs, tuple(priors.values()), select=False
    )
    for label, span in zip(parts, basis.spans, strict=True):
        if label in outputs:
            weights, directions = outputs[label]
            weights[:, 0] = torch.from_numpy(directions @ end.coefficients[span][: directions.shape[1]])
    return end


def _output_directions(effect: Tabulated, hidden: Floats, root: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """Give orthonormal directions of the output weights in which their penalty is diagonal, and that diagonal."""
    on_grid = hidden[effect.grid_cells()]
    metric = np.sqrt((effect.grid_weights(totals) + 1 / len(on_grid)) / 2)[:, None]
    _, lengths, directions = np.linalg.svd(on_grid * metric, full_matrices=False)
    directions = directions[lengths * _OUTPUT_SD > _NEGLIGIBLE].T
    _, stiffness, turn = np.linalg.svd(root @ on_grid @ directions, full_matrices=False)
    return directions @ turn.T, stiffness**2 + 1 / _OUTPUT_SD**2


def _with_plain(matrix: Floats, penalty: Floats, splines: EffectBasis) -> EffectBasis:
    """Make a basis of ``matrix``, followed by the level for missing values if the splines kept one."""
    plain = splines.keeping([column for column in splines.names if is_plain(splines, column)])
    names = {len(penalty) + column: name for column, name in plain.names.items()}
    penalty = np.r_[penalty, plain.fixed]
    return EffectBasis(splines.effect, np.hstack([matrix, plain.matrix]), penalty, np.zeros((len(penalty), 0)), names)
