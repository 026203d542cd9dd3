"""Feed-forward networks of one architecture, all run in one batched product."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

# Hidden weights start uniform within this, over the root of their inputs. On the curves of `benchmarks.mgcv`, 1 and
# 1.5 reach the splines' likelihood alike, 2 misses steps, and 3 makes Adam diverge.
_GAIN = 1.5


class Perceptrons(nn.Module):
    """``count`` networks from ``n_inputs`` numbers on [-1, 1] to one, with the growing cosine z cos z between layers.

    ``weights[k]`` has the shape (count, inputs, outputs). The linear last layer has no bias, as effects are centred.
    """

    frequency: Tensor

    def __init__(self, count: int, n_inputs: int, layers: Sequence[int]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.zeros(count, wide, out) for wide, out in pairwise((n_inputs, *layers, 1)))
        self.biases = nn.ParameterList(torch.zeros(count, 1, out) for out in layers)
        self.register_buffer("frequency", torch.ones(count, 1, 1))

    @torch.no_grad()
    def initialise(self, frequencies: Sequence[float], generator: torch.Generator) -> None:
        """Start each network's first layer with waves of up to its frequency, and its last at zero: no effect."""
        self.frequency.copy_(torch.tensor(frequencies).view(-1, 1, 1))
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=False)):
            bound = _GAIN / weight.shape[1] ** 0.5 if layer else self.frequency
            for values in (weight, bias):
                values.copy_((2 * torch.rand(values.shape, generator=generator) - 1) * bound)
        self.weights[-1].zero_()

    def hidden(self, inputs: Tensor, dropout: float = 0.0) -> Tensor:
        """Run the hidden layers, from (count, points, inputs) to (count, points, last width)."""
        values = inputs
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=False)):
            z = torch.baddbmm(bias, values, weight)
            values = z * torch.cos(z)
            if layer == 0:
                values = values / (0.75 * self.frequency)  # z grows with the frequency, and later layers must not
            if dropout:
                # One mask serves all points, so that each step still sees a smooth curve.
                values = values * nn.functional.dropout(torch.ones_like(bias), dropout)
        return values

    def forward(self, inputs: Tensor, dropout: float = 0.0) -> Tensor:
        """Give the outputs, with shape (count, points, 1)."""
        return self.hidden(inputs, dropout) @ self.weights[-1]
