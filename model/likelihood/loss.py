"""The likelihood of one of the dataset's batches, as a function that autograd can differentiate."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from remscale.data_specs.errors import InputError
from remscale.model.data.devices import reverse_axes
from remscale.model.data.encoding import EncodedSets
from remscale.model.design.table import Design
from remscale.model.likelihood.gpu import Interpolation
from remscale.model.likelihood.sets import gradient_of


def batch_loss(design: Design, table: Tensor, batch: Mapping[str, Tensor], weights: Tensor | None = None) -> Tensor:
    """Give minus the log-likelihood per event, for a batch of positions on the knots of ``design``.

    ``weights`` says how many times each cluster counts.
    """
    if "positions" not in batch:
        raise InputError(
            "This loss needs positions on the network's knots. Use ShardDataset(..., design=network.design)."
        )
    sets = EncodedSets(*(reverse_axes(batch[name]).contiguous() for name in EncodedSets._fields))
    return -_LogLikelihood.apply(table, design, sets, weights) / len(sets.cluster)


class _LogLikelihood(torch.autograd.Function):
    """One kernel gives the value and the gradient in the table, so autograd keeps nothing for each event."""

    @staticmethod
    def forward(context: Any, table: Tensor, design: Design, sets: EncodedSets, weights: Tensor | None) -> Tensor:
        if sets.positions.is_cpu and sets.positions.dtype == torch.uint16:  # as the host holds them
            arrays = EncodedSets(*(tensor.numpy() for tensor in sets))
            counts = None if weights is None else weights.numpy()
            found = gradient_of(design, arrays, table.detach().double().numpy(), counts)
            value, gradient = (torch.as_tensor(part, dtype=torch.float64) for part in found)
        else:
            members = Interpolation(design, sets)
            value, residual = members.residuals(table.double(), weights)
            gradient = members.total(residual)
        context.save_for_backward(gradient.to(table.dtype))
        return value

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        return outer * context.saved_tensors[0], None, None, None
