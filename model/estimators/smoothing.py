"""Choose each term's penalty from the data, by the marginal likelihood of a quadratic model.

With prior precision s_i, posterior variance V_ii and estimate b_i, a coefficient uses 1 - s_i V_ii degrees of
freedom. At the maximum, each strength makes its part of the penalty, s b^2 summed, equal to the degrees of
freedom that it governs; iterating that is the Fellner-Schall update.

A curve gets the better of two priors on its second derivative. The smooth one penalises fast waves more than
slow ones. The local one varies along the curve, so that a step does not make all of it rough.
"""

from dataclasses import dataclass, replace

import numpy as np

from remscale.features.arrays import Floats
from remscale.model.estimators.basis import LEVEL_PRECISION, Basis, EffectBasis
from remscale.model.newton import invert

_ORDER = 3  # the smooth prior also penalises this derivative of the second derivative
_WINDOW = 0.05  # of the local prior: a standard deviation, as a share of the curve's length
_PULL = 0.1  # degrees of freedom that hold a local strength to the curve's own
_LOCAL_COST = 3.0  # log marginal likelihood by which the local prior must win, having more to adjust
_BAND_FLOOR = 0.1  # of a curve's information on curvature
# With these two, bands hold a count's curve where it levels off in the last 1% of the data. They were set on the
# "plateau" of `benchmarks.band_coverage`, whose tail is covered 60% of the time without them.
_HIDDEN, _TURNS = 0.05, 10.0
_BAND_DOUBT = 0.3  # the smooth prior is sure of its cut-off, and curves are seldom equally smooth all along
_ITERATIONS = 25  # at most, for each Newton step; the next step goes on from there
_SETTLED = 0.02  # change in degrees of freedom
_WEAKEST = 1e-9  # a penalty above zero, so that matrices can be inverted
_STRONGEST = 1e4  # times a coefficient's information: more would change nothing, and cost precision


@dataclass(frozen=True, eq=False)
class Prior:
    """One effect's penalty, and where the search for it stands."""

    penalty: Floats  # (coefficients, coefficients)
    strengths: Floats | None = None
    factor: Floats | float = 1.0  # of the local prior, over the even one
    is_local: bool = False
    dispersion: float = 1.0  # by which correlation within clusters multiplies the variance of its score
    relief: Floats | float = 1.0  # by coefficient: its own dispersion over that, where it is less


def join_penalties(basis: Basis, priors: tuple[Prior, ...]) -> Floats:
    """Give the block-diagonal penalty on all coefficients."""
    penalty = np.zeros((basis.size, basis.size))
    for part, prior, span in zip(basis.parts, priors, basis.spans, strict=True):
        penalty[span, span] = prior.penalty + part.ridge
    return penalty


def initial_priors(basis: Basis, information: Floats) -> tuple[Prior, ...]:
    """Start with little smoothing: from too much, a fine pattern would not be found."""
    return tuple(
        Prior(np.diag(part.fixed + part.shapes @ _light_strengths(part.shapes, information[span, span])))
        for part, span in zip(basis.parts, basis.spans, strict=True)
    )


def update_priors(basis: Basis, priors: tuple[Prior, ...], information: Floats, target: Floats) -> tuple[Prior, ...]:
    """Improve each effect's penalty, given the others'. Estimates solve (information + penalty) b = target."""
    covariance = invert(information + join_penalties(basis, priors))
    estimate, updated = covariance @ target, []
    for part, span, prior in zip(basis.parts, basis.spans, priors, strict=True):
        if part.shapes.size:
            # What the data says about this effect, with the others integrated out.
            precision = invert(covariance[span, span])
            scale = prior.dispersion
            evidence = _Evidence((precision - prior.penalty) / scale, precision @ estimate[span] / scale)
            chosen = _choose(part, evidence, prior)
            penalty = chosen.penalty * scale * np.sqrt(np.multiply.outer(prior.relief, prior.relief))
            prior = replace(chosen, penalty=penalty, dispersion=scale, relief=prior.relief)
        updated.append(prior)
    return tuple(updated)


def band_penalty(part: EffectBasis, prior: Prior, information: Floats, coefficients: Floats) -> Floats:
    """Loosen a penalty for drawing bands. A slope or a curvature shrunk to nothing is no surer for that."""
    penalty, n_breakpoints = prior.penalty.copy(), len(part.breakpoints)
    if part.shapes.size and not part.effect.trendless:
        slopes = np.flatnonzero(part.shapes[:, -1])
        penalty[slopes, slopes] = np.minimum(penalty[slopes, slopes], LEVEL_PRECISION)
    if n_breakpoints:
        if not prior.is_local:
            penalty[:n_breakpoints, :n_breakpoints] *= _BAND_DOUBT
        # Add the prior variance under which a curve would keep about one degree of freedom beyond its slope.
        breakpoints, lengths = slice(n_breakpoints), part.shapes[:n_breakpoints, 0]
        floor = _BAND_FLOOR * (np.diag(information)[breakpoints] / lengths).sum() * lengths + _WEAKEST
        # In a sparse tail, a curve may bend as much as the data there could hide, up to losing its whole slope.
        places = part.effect.axes[0].places
        squared_slope = (np.diff(part.matrix[: places.size] @ coefficients) ** 2 / np.diff(places)).sum()
        hidden = _HIDDEN * n_breakpoints * np.diag(information)[breakpoints]
        floor = np.minimum(floor, np.maximum(hidden, lengths / (_TURNS * squared_slope + _WEAKEST)))
        penalty[breakpoints, breakpoints] = np.diag(floor) - invert(
            penalty[breakpoints, breakpoints] + np.diag(floor)
        ) * np.outer(floor, floor)
    return penalty + part.ridge


@dataclass(frozen=True, slots=True)
class _Evidence:
    """The log-likelihood target' b - b' information b / 2. Its methods take a diagonal penalty."""

    information: Floats
    target: Floats

    def posterior(self, penalty: Floats) -> tuple[Floats, Floats]:
        """Give each coefficient's degrees of freedom, and its squared estimate."""
        covariance = invert(self.information + np.diag(penalty))
        return np.maximum(1 - penalty * np.diag(covariance), 1e-12), (covariance @ self.target) ** 2

    def log_marginal(self, penalty: Floats) -> float:
        scale = 1 / np.sqrt(penalty)
        whitened = self.information * np.outer(scale, scale) + np.eye(len(scale))
        fit = (scale * self.target) @ np.linalg.solve(whitened, scale * self.target)
        return float(fit - np.linalg.slogdet(whitened)[1]) / 2


def _light_strengths(shapes: Floats, information: Floats) -> Floats:
    variance = np.maximum(np.diag(information), 0)
    return np.array([1e-4 * (variance[shape > 0] / shape[shape > 0]).sum() + _WEAKEST for shape in shapes.T])


def _choose(part: EffectBasis, evidence: _Evidence, prior: Prior) -> Prior:
    start = _light_strengths(part.shapes, evidence.information) if prior.strengths is None else prior.strengths
    strengths, even = _fit_strengths(evidence, part.fixed, part.shapes, start)
    if len(part.breakpoints) <= _ORDER + 1:
        return Prior(np.diag(even), strengths)
    local = _refine_locally(part, evidence, even, prior.factor)

    waves, frequencies = _waves(part)
    rotated = _Evidence(waves.T @ evidence.information @ waves, waves.T @ evidence.target)
    shapes = np.column_stack([part.shapes > 0, np.pad(frequencies ** (2 * _ORDER), (0, len(even) - len(frequencies)))])
    # The even prior is a local maximum, and so may be the last iteration's cut-off. The search avoids both.
    cutoff = max(1.0, evidence.posterior(even)[0][: len(frequencies)].sum() / 3)
    start = np.r_[strengths[0] * 1e-3, strengths[1:], strengths[0] / cutoff ** (2 * _ORDER)]
    smooth = _fit_strengths(rotated, part.fixed, shapes, start)[1]

    # The margin for the prior in use keeps two that fit alike from taking turns.
    lead = evidence.log_marginal(local) - rotated.log_marginal(smooth) + (0.5 if prior.is_local else -0.5)
    chosen = Prior(np.diag(local), strengths, local / even, is_local=True)
    if lead > _LOCAL_COST:
        return chosen
    back = np.linalg.inv(waves)
    return replace(chosen, penalty=(back.T * smooth) @ back, is_local=False)


def _waves(part: EffectBasis) -> tuple[Floats, Floats]:
    """Give the change of basis from waves of the second derivative, and each one's half-periods."""
    n_breakpoints = len(part.breakpoints)
    root = np.sqrt(part.shapes[:n_breakpoints, 0])
    derivative = np.diag(1 / root)
    for order in range(1, _ORDER + 1):
        spans = (part.breakpoints[order:] - part.breakpoints[:-order])[:, None] / order
        derivative = np.diff(derivative, axis=0) / spans
    _, sizes, vectors = np.linalg.svd(derivative * np.sqrt(spans))
    waves = np.eye(len(part.fixed))
    waves[:n_breakpoints, :n_breakpoints] = vectors.T / root[:, None]
    return waves, np.pad(sizes ** (1 / _ORDER) / np.pi, (0, _ORDER))


def _fit_strengths(evidence: _Evidence, fixed: Floats, shapes: Floats, strengths: Floats) -> tuple[Floats, Floats]:
    """Give the strengths, and the penalty ``fixed + shapes @ strengths``, capped."""
    ceiling = np.maximum(_STRONGEST * np.diag(evidence.information), np.maximum(fixed, _WEAKEST))
    # A strength stops where its last coefficient is capped, so that it can come back in a few updates.
    strongest = np.array([(ceiling[shape > 0] / shape[shape > 0]).max() for shape in shapes.T])
    weakest = _WEAKEST / np.maximum(shapes.max(0), 1)
    previous: Floats | float = np.inf
    for _ in range(_ITERATIONS):
        wanted = fixed + shapes @ strengths
        penalty = np.minimum(wanted, ceiling)
        freedom, squares = evidence.posterior(penalty)
        ratio = ((freedom / wanted) @ shapes) / ((squares * penalty / wanted) @ shapes + 1e-200)
        # From almost no freedom, the first changes are tiny, though the strength is falling fast.
        if np.abs(freedom - previous).sum() < _SETTLED and ratio.min() > 0.7:
            break
        strengths, previous = np.clip(strengths * np.minimum(ratio, 1e6), weakest, strongest), freedom
    return strengths, penalty


def _refine_locally(part: EffectBasis, evidence: _Evidence, even: Floats, factor: Floats | float) -> Floats:
    """Apply the Fellner-Schall rule on a sliding window."""
    breakpoints = slice(len(part.breakpoints))
    window = np.exp(-0.5 * (np.subtract.outer(part.breakpoints, part.breakpoints) / _WINDOW) ** 2)
    penalty = even * factor
    previous: Floats | float = np.inf
    for _ in range(_ITERATIONS):
        freedom, squares = evidence.posterior(penalty)
        if np.abs(freedom - previous).sum() < 5 * _SETTLED:
            break
        previous, local = freedom, window @ freedom[breakpoints]
        change = np.log(local / (window @ (squares * even)[breakpoints] + 1e-200))
        penalty[breakpoints] = even[breakpoints] * np.exp(np.clip(change * local / (local + _PULL), -12, 12))
    return penalty
