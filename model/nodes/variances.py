"""The variances of random effects: corrected by simulation, or by Laplace's approximation to ML or REML.

Let e_i be the share of effect i that the data determines: its information over that plus its precision. If the effects
were measured with normal errors, the sum of their squares over the sum of the e_i would estimate their variance. With
few events for each level it falls short. The corrected variance is the one at which simulated data falls as short.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from remscale.features.arrays import Floats
from remscale.model.nodes.cache import LevelColumns
from remscale.model.nodes.information import dense_hessian
from remscale.model.nodes.joint import Joint
from remscale.model.nodes.simulated import Simulator

log = logging.getLogger(__name__)

FIRST_VARIANCE, LEAST_VARIANCE, _LARGEST_VARIANCE = 0.5, 1e-6, 50.0
_MAX_ROUNDS = 25
_SETTLED, _STALE = 0.01, 0.1  # relative changes: that end the search, and that call for a new simulation
_NEGLIGIBLE = 0.002  # a change that also ends it
_ROUGH = 5e-4  # a tolerance, for each effect that the data determines: the sum of squares is then good to about 1%
_EXACT = 1e-13


def precision_of(spans: Sequence[slice], variances: Sequence[float]) -> Floats:
    """Give each level's. That of fixed effects, whose variance is infinite, is zero."""
    return np.repeat(1 / np.array(variances), [span.stop - span.start for span in spans])


def _moments(joint: Joint, spans: Sequence[slice], variances: Floats, rows: Sequence[int]) -> tuple[Floats, Floats]:
    """Fit, and give some terms' plain estimates over their variances, and the slope of those in the log variance."""
    precision = precision_of(spans, variances.tolist())
    shares = joint.point.information / (joint.point.information + precision + 1e-300)
    joint.maximise(precision, _ROUGH * min(shares[spans[k]].sum() for k in rows))
    ratios, slopes = np.empty((2, len(rows)))
    for place, k in enumerate(rows):
        information, effects = joint.point.information[spans[k]].astype(float), joint.effects[spans[k]]
        shares = information / (information + 1 / variances[k])
        ratios[place], slopes[place] = effects @ effects / shares.sum() / variances[k], shares @ shares / shares.sum()
    return ratios, slopes


def match_moments(
    joint: Joint, factors: Sequence[LevelColumns], simulator: Callable[[], Simulator] | None
) -> list[float]:
    """Give every term's variance. With no ``simulator`` they are not corrected."""
    variances = np.array([factor.term.variance or FIRST_VARIANCE for factor in factors])
    rows, spans = [k for k, own in enumerate(factors) if own.term.variance is None], [own.span for own in factors]
    expected, simulated_at, world = np.ones(len(rows)), np.full(len(rows), np.inf), None
    earlier: tuple[Floats, Floats] | None = None
    for _ in range(_MAX_ROUNDS if rows else 0):
        ratios, slopes = _moments(joint, spans, variances, rows)
        if simulator and abs(np.log(variances[rows]) - simulated_at).max() > _STALE:
            world, simulated_at = world or simulator(), np.log(variances[rows])
            true = [
                own if np.isfinite(own) else joint.effects[span][~joint.is_held[span]].var()
                for own, span in zip(variances.tolist(), spans, strict=True)
            ]
            expected = _moments(world.draw(true), world.spans, np.minimum(variances, _LARGEST_VARIANCE), rows)[0]
        before, move = variances[rows], variances[rows] * (ratios / expected - 1) / slopes
        # Other terms absorb a part of the effects, so moves fall short. The last two tell by how much (a secant).
        share = np.ones(len(rows))
        if earlier:
            np.divide(earlier[1] - move, before - earlier[0], out=share, where=before != earlier[0])
        earlier = before, move
        after = before + move / np.where(share > 0, share.clip(0.2, 3), 1)
        variances[rows] = after.clip(before / 10, before * 3).clip(LEAST_VARIANCE, _LARGEST_VARIANCE)
        log.info("Node effects: variances %s.", ", ".join(f"{own:.3g}" for own in variances[rows]))
        if (abs(variances[rows] - before) < np.maximum(_SETTLED * before, _NEGLIGIBLE)).all():
            break
    return variances.tolist()


def laplace(joint: Joint, factors: Sequence[LevelColumns], variances: Sequence[float], *, restricted: bool) -> float:
    """Fit, and give F + (log det P - log det H) / 2, where H is of the random effects or, if ``restricted``, of all."""
    precision = precision_of([factor.span for factor in factors], variances)
    joint.maximise(precision, _EXACT)
    hessian = dense_hessian(joint)
    whole, is_random = hessian.whole(joint, precision, factors), precision[hessian.free] > 0
    places, factored = np.r_[: joint.size, joint.size + hessian.free], cho_factor(whole)

    def solve(ascent: Floats) -> Floats:
        direction = np.zeros(ascent.size)
        direction[places] = cho_solve(factored, ascent[places])
        return direction

    joint.solve = solve
    integrated = np.r_[np.full(joint.size, restricted), is_random | restricted]
    log_det = np.linalg.slogdet(whole[np.ix_(integrated, integrated)])[1]
    flat = restricted * (joint.size + np.count_nonzero(~is_random)) * np.log(2 * np.pi)
    return joint.objective(precision) + float(np.log(precision[hessian.free][is_random]).sum() - log_det + flat) / 2


def maximise_laplace(joint: Joint, factors: Sequence[LevelColumns], *, restricted: bool) -> tuple[list[float], float]:
    """Give the variances that maximise the criterion, and its value."""
    variances = np.array(match_moments(joint, factors, None))
    rows = [k for k, factor in enumerate(factors) if factor.term.variance is None]
    criterion = partial(laplace, joint, factors, restricted=restricted)

    def loss(logs: Floats) -> float:
        variances[rows] = np.exp(logs)
        return -criterion(variances.tolist())

    if rows:
        bounds = [(np.log(LEAST_VARIANCE), np.log(_LARGEST_VARIANCE))] * len(rows)
        options = {"initial_tr_radius": 0.05, "final_tr_radius": 1e-4}
        variances[rows] = np.exp(
            minimize(loss, np.log(variances[rows]), method="COBYQA", bounds=bounds, options=options).x
        )
    return variances.tolist(), criterion(variances.tolist())
