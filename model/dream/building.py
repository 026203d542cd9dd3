"""Make DREAM's network for a problem: centred over its controls, and with its first weights."""

from collections.abc import Callable, Mapping

import numpy as np
import torch

from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model.archive import Arrays
from remscale.model.design.effects import Linear, Tabulated
from remscale.model.design.knots import Axis
from remscale.model.dream.network import DreamNetwork
from remscale.model.dream.parts import PlainCoefficients
from remscale.model.estimators.basis import Basis, EffectBasis
from remscale.model.likelihood.problem import SampledProblem

# Below 2, a first layer is nearly linear. Too high, and 64 units can no longer make a straight stretch: for the age
# curve of 100M synthetic citations, 19 loses 900 in log-likelihood, and anything from 4 to 13 under 40.
_LOWEST_FREQUENCY, _HIGHEST_FREQUENCY = 2.0, 12.0

# From one side of a surface and its knots' shares of the controls: the matrix from its points to its centred knots.
SideCentring = Callable[[Axis, Floats], Floats]


def build_network(
    problem: SampledProblem,
    settings: Model,
    plain: Basis,
    frequencies: Mapping[str, float],
    centre_side: SideCentring,
) -> DreamNetwork:
    """Give a network with no effect yet, on the problem's device and in training mode.

    ``plain`` spans the cells that no perceptron fills. ``frequencies`` says, by label, how many radians a smooth
    effect is expected to turn through in half of its range.
    """
    network = DreamNetwork(problem.design, settings.layers, _plain_coefficients(problem, plain))
    network.dropout, generator = settings.dropout, torch.Generator().manual_seed(settings.seed)
    for part in network.smooth_parts:
        own = np.clip([frequencies[effect.label] for effect in part.effects], _LOWEST_FREQUENCY, _HIGHEST_FREQUENCY)
        part.perceptrons.initialise(own.tolist(), generator)

    def weights(effect: Tabulated) -> Floats:
        return effect.grid_weights(problem.totals_of(effect)).reshape(effect.shape)

    if network.curves is not None:
        network.curves.set_centring(list(map(weights, network.curves.effects)))
    if network.surfaces is not None:
        network.surfaces.set_centring(
            [
                [centre_side(axis, weights(surface).sum(1 - side)) for side, axis in enumerate(surface.axes)]
                for surface in network.surfaces.effects
            ]
        )
    return network.to(problem.likelihood.cache.device.name)


def is_plain(part: EffectBasis, column: int) -> bool:
    """Tell whether a column of a basis is a plain coefficient, and no part of a smooth shape."""
    return not part.effect.is_smooth or part.names.get(column) == part.effect.product.missing_name


def plain_scales(problem: SampledProblem, plain: Basis) -> Floats:
    """Give the size of each plain coefficient that has an effect of about 1. Only linear columns have units."""
    scales = np.ones(plain.size)
    for part, span in zip(plain.parts, plain.spans, strict=True):
        if isinstance(part.effect, Linear):
            variance = problem.survey.gap_variance(part.effect) @ part.matrix
            scales[span] = 1 / np.sqrt(np.where(variance > 0, variance, 1))
    return scales


def _plain_coefficients(problem: SampledProblem, plain: Basis) -> PlainCoefficients:
    cells, columns, entries, scales = [], [], [], plain_scales(problem, plain)
    for part, span in zip(plain.parts, plain.spans, strict=True):
        row, column = np.nonzero(part.matrix)
        cells.append(problem.design.cells_of(part.effect).start + row)
        columns.append(span.start + column)
        entries.append(part.matrix[row, column] * scales[span][column])
    return PlainCoefficients(np.concatenate(cells), np.concatenate(columns), np.concatenate(entries), plain.size)


def take_perceptrons(network: DreamNetwork, earlier: Arrays | None) -> bool:
    """Start from the perceptrons of an ``earlier`` state, if it has the same ones, and tell whether it had."""
    own = {name: array for name, array in network.state_arrays().items() if ".perceptrons." in name}
    if not earlier or any(name not in earlier or earlier[name].shape != array.shape for name, array in own.items()):
        return False
    network.load_state_dict({name: torch.tensor(earlier[name]) for name in own}, strict=False)
    return True
