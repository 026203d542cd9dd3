"""Choose each penalty from the data, by the Fellner-Schall update on a quadratic model of the likelihood.

With prior precision s_i, posterior variance V_ii and estimate b_i, a coefficient uses 1 - s_i V_ii degrees of
freedom. At the maximum of the marginal likelihood, each strength makes its part of the penalty, s b^2 summed,
equal to the degrees of freedom that it governs. A curve's strength is then refined along its length, by the
same rule on a sliding window, so that a sharp feature does not make the whole curve rough.
"""

from dataclasses import dataclass

import numpy as np

from remscale.model.basis import Basis, Block
from remscale.model.knots import Floats
from remscale.model.newton import invert

_WINDOW = 0.05  # standard deviation of the sliding window, as a share of the curve's length
_PULL = 0.1  # degrees of freedom that hold a local strength to the curve's own
_ITERATIONS = 30
_SETTLED = 0.01  # change in degrees of freedom
_WEAKEST = 1e-9


@dataclass(frozen=True, eq=False)
class Smoothness:
    """The penalty on every coefficient, and what it was made from."""

    strengths: tuple[Floats, ...]  # for each block
    even: Floats  # the diagonal penalty that those give
    penalty: Floats  # the same, refined along each curve


def initial_smoothness(basis: Basis, information: Floats) -> Smoothness:
    """Start with little smoothing: from too much, a fine pattern would not be found."""
    variance = np.diag(information)
    strengths = tuple(
        np.minimum(_strongest(block, variance[span]) * 1e-7, 1e3)
        for block, span in zip(basis.blocks, basis.spans, strict=True)
    )
    even = np.concatenate([b.fixed + b.shapes @ own for b, own in zip(basis.blocks, strengths, strict=True)])
    return Smoothness(strengths, even, even)


def update_smoothness(basis: Basis, current: Smoothness, information: Floats, target: Floats) -> Smoothness:
    """Improve each block's penalty, given the others'. Estimates solve (information + penalty) b = target."""
    covariance = invert(information + np.diag(current.penalty))
    estimate = covariance @ target
    strengths, even, penalty = list(current.strengths), current.even.copy(), current.penalty.copy()
    for number, (block, span) in enumerate(zip(basis.blocks, basis.spans, strict=True)):
        if not block.shapes.size:
            continue
        # What the data says about this block, with the others integrated out.
        precision = invert(covariance[span, span])
        evidence = _Evidence(precision - np.diag(current.penalty[span]), precision @ estimate[span])
        strongest = _strongest(block, np.diag(information)[span])
        strengths[number] = _fit_strengths(block, evidence, strengths[number], strongest)
        penalty[span] = even[span] = block.fixed + block.shapes @ strengths[number]
        if len(block.bends) > 3:
            penalty[span] = _refine_locally(
                block, evidence, even[span], current.penalty[span] / current.even[span]
            )
    return Smoothness(tuple(strengths), even, penalty)


@dataclass(frozen=True, slots=True)
class _Evidence:
    information: Floats
    target: Floats

    def posterior(self, penalty: Floats) -> tuple[Floats, Floats]:
        """Give each coefficient's degrees of freedom, and its squared estimate."""
        covariance = invert(self.information + np.diag(penalty))
        return np.maximum(1 - penalty * np.diag(covariance), 1e-12), (covariance @ self.target) ** 2


def _strongest(block: Block, variance: Floats) -> Floats:
    """Give the strengths that leave a thousandth of a degree of freedom: more would only lose precision."""
    return np.array([1e3 * (variance[shape > 0] / shape[shape > 0]).sum() + 1 for shape in block.shapes.T])


def _fit_strengths(block: Block, evidence: _Evidence, strengths: Floats, strongest: Floats) -> Floats:
    strengths, previous = np.minimum(strengths, strongest), np.inf
    for _ in range(_ITERATIONS):
        penalty = block.fixed + block.shapes @ strengths
        freedom, squares = evidence.posterior(penalty)
        updated = (freedom / penalty) @ block.shapes / (squares @ block.shapes + 1e-300)
        updated = np.clip(updated, _WEAKEST, strongest)
        rising = (updated < 0.9 * strengths).any()  # from almost no freedom, the first changes are tiny
        strengths = updated
        if np.abs(freedom - previous).sum() < _SETTLED and not rising:
            break
        previous = freedom
    return strengths


def _refine_locally(block: Block, evidence: _Evidence, even: Floats, factor: Floats) -> Floats:
    bends = slice(len(block.bends))
    window = np.exp(-0.5 * (np.subtract.outer(block.bends, block.bends) / _WINDOW) ** 2)
    penalty, previous = even * factor, np.inf
    for _ in range(_ITERATIONS):
        freedom, squares = evidence.posterior(penalty)
        if np.abs(freedom - previous).sum() < 5 * _SETTLED:
            break
        previous, local = freedom, window @ freedom[bends]
        change = np.log(local / (window @ (squares * even)[bends] + 1e-300))
        penalty[bends] = even[bends] * np.exp(np.clip(change * local / (local + _PULL), -12, 12))
    return penalty
