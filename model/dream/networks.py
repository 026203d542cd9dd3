"""DREAM's networks, one for each effect and all run in one batched product, and the Adam that trains them."""

from collections.abc import Sequence
from itertools import pairwise
from math import cos, pi

import torch
from torch import Tensor

PEAK_RATE = 0.01  # for layers of up to 128 units


class Networks:
    """``count`` feed-forward networks from two inputs on [-1, 1] to one output, with z cos z between layers.

    A network for a curve gets zero as its second input. All weights are views of the one vector ``flat``.
    """

    def __init__(self, count: int, layers: Sequence[int], seed: int, device: str = "cpu") -> None:
        self.count, self.layers = count, tuple(layers)
        self.shapes = [
            shape for wide, out in pairwise((2, *layers, 1)) for shape in ((count, wide, out), (count, 1, out))
        ]
        generator = torch.Generator().manual_seed(seed)
        # The first layer starts with a spread of frequencies, and the last at zero: no effect.
        bounds = [4.0, 4.0, *(wide**-0.5 for wide in layers[:-1] for _ in "wb"), 0.0, 0.0]
        pieces = [
            (torch.rand(shape, generator=generator) * 2 - 1).ravel() * bound
            for shape, bound in zip(self.shapes, bounds, strict=True)
        ]
        self.flat = torch.cat(pieces).to(device).requires_grad_()

    def parameters(self, flat: Tensor | None = None) -> list[Tensor]:
        """List each layer's weight, then its bias."""
        sizes = [count * wide * out for count, wide, out in self.shapes]
        pieces = (self.flat if flat is None else flat).split(sizes)
        return [piece.view(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def features(self, inputs: Tensor, parameters: Sequence[Tensor], masks: Sequence[Tensor] = ()) -> Tensor:
        """Run the hidden layers on ``inputs`` (networks, points, 2). ``masks`` multiply each layer."""
        hidden = inputs
        for layer in range(len(self.layers)):
            z = torch.baddbmm(parameters[2 * layer + 1], hidden, parameters[2 * layer])
            hidden = z * torch.cos(z)
            if layer == 0:
                hidden = hidden / 3
            if masks:
                hidden = hidden * masks[layer]
        return hidden

    def __call__(self, inputs: Tensor, parameters: Sequence[Tensor], masks: Sequence[Tensor] = ()) -> Tensor:
        """Give the outputs, with shape (networks, points)."""
        return torch.baddbmm(parameters[-1], self.features(inputs, parameters, masks), parameters[-2])[..., 0]


class Adam:
    """Adam on one vector, with a one-cycle learning rate. Importing ``torch.optim`` would take seconds."""

    def __init__(self, flat: Tensor, n_steps: int, peak_rate: float) -> None:
        self.flat, self.n_steps, self.peak_rate, self.done = flat, n_steps, peak_rate, 0
        self.moments = torch.zeros((2, len(flat)), device=flat.device)

    @torch.no_grad()
    def step(self, gradient: Tensor) -> None:
        self.done += 1
        share = self.done / (self.n_steps + 1)
        rate = self.peak_rate * min(share / 0.2, (1 + cos(pi * max(share - 0.2, 0) / 0.8)) / 2)
        mean, square = self.moments
        mean.lerp_(gradient, 0.1)
        square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
        correction = (1 - 0.99**self.done) ** 0.5
        self.flat.addcdiv_(mean, square.sqrt().add_(1e-10), value=-rate * correction / (1 - 0.9**self.done))
