"""Wald tests that a term has the same effect in all groups.

Each group is compared with the largest. Plain coefficients are compared as they are. A curve is averaged over a few
bins of the values that both groups have, and the steps between bins are compared, since its level means nothing. A
surface is compared likewise by its double differences.

A smaller group is smoothed more, which would pass for a difference. So the estimates that are compared are all but
unsmoothed; the bins alone keep them steady.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import chdtrc, fdtrc

from remscale.data_specs.formula import NO_GROUP
from remscale.data_specs.summaries import Equality
from remscale.features.arrays import Floats
from remscale.model.bands.sandwich import variance_at
from remscale.model.design.effects import Effect, Tabulated
from remscale.model.estimators.basis import EffectBasis
from remscale.model.estimators.estimate import Estimate
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.variance import Variance

_BINS = {1: 6, 2: 3}  # on each side, by the number of inputs
_NEGLIGIBLE = 1e-9  # an eigenvalue of the contrasts' correlation
_LOOSENED = 0.01  # of the penalty of the bands


def equality_tests(problem: SampledProblem, point: Estimate, middle: Floats | None) -> dict[str, Equality]:
    """Test each term that has several groups. Events without a group are left out of that.

    ``middle`` is that of the sandwich, if the fit is clustered.
    """
    maximum = point.maximum
    assert maximum
    loose = replace(maximum, band_penalty=_LOOSENED * maximum.band_penalty)
    variance, coefficients = variance_at(problem, loose, middle), maximum.coefficients
    coefficients = coefficients + variance.model @ (maximum.penalty - loose.band_penalty) @ coefficients
    basis, sizes, tests = maximum.basis, problem.plan.group_sizes, {}
    places = {part.effect.label: (part, span) for part, span in zip(basis.parts, basis.spans, strict=True)}
    for term, effects in problem.design.by_term().items():
        by_size = sorted((-sizes[e.group.name], e.label) for e in effects if e.group and e.group.name != NO_GROUP)
        blocks = [np.zeros((0, basis.size))]
        for _, label in by_size[1:]:
            (largest, first), (other, second) = places[by_size[0][1]], places[label]
            ours, theirs = _comparable(problem, largest, other, point.unbounded)
            blocks.append(np.zeros((len(ours), basis.size)))
            blocks[-1][:, first], blocks[-1][:, second] = -ours, theirs
        if len(rows := np.vstack(blocks)):
            tests[term] = _wald(rows @ coefficients, rows, variance)
    return tests


def _comparable(
    problem: SampledProblem, one: EffectBasis, other: EffectBasis, unbounded: frozenset[str]
) -> tuple[Floats, Floats]:
    """Give the same few functions of each of two groups' coefficients."""
    parts = one, other
    if isinstance(grid := one.effect, Tabulated) and (grid.is_smooth or len(grid.axes) == 2):
        contrasts = _between_bins(problem, one.effect, other.effect)
        ours, theirs = (contrasts @ part.matrix[grid.grid_cells()] for part in parts)
        return ours, theirs
    own = [_plain_rows(part, unbounded) for part in parts]
    common = [name for name in own[0] if name in own[1]]
    ours, theirs = (
        np.array([rows[name] for name in common]).reshape(len(common), len(part.fixed))
        for rows, part in zip(own, parts, strict=True)
    )
    return ours, theirs


def _plain_rows(part: EffectBasis, unbounded: frozenset[str]) -> dict[str, Floats]:
    """Give the row that reads off each finite coefficient, by its name less the group's."""
    effect, unit = part.effect, np.eye(len(part.fixed))
    return {
        name.removesuffix(effect.suffix): unit[column] * effect.coefficients(part.matrix[:, column])[name]
        for column, name in part.names.items()
        if name not in unbounded and name != effect.product.missing_name
    }


def _between_bins(problem: SampledProblem, one: Effect, other: Effect) -> Floats:
    """Give the matrix from values on the grid to the steps between the means of consecutive bins."""
    survey = problem.survey
    counts = [effect.count_by_knot(survey.cases) + effect.count_by_knot(survey.controls) for effect in (one, other)]
    common = np.minimum(*(own / max(own.sum(), 1) for own in counts)).reshape(one.shape)
    if not common.any():
        return np.zeros((0, common.size))
    steps = []
    for side, axis in enumerate(one.axes):
        weight = np.moveaxis(common, side, 0).reshape(len(axis.knots), -1).sum(axis=1) / common.sum()
        n_bins, used = _BINS[len(one.axes)], weight > 0
        number = np.floor((np.cumsum(weight) - weight / 2) * n_bins)
        if axis.levels or used.sum() <= n_bins:
            number = np.arange(weight.size)
        means = (np.unique(number[used])[:, None] == number) * weight
        steps.append(np.diff(means / means.sum(axis=1, keepdims=True), axis=0))
    return reduce(np.kron, steps)


def _wald(difference: Floats, rows: Floats, variance: Variance) -> Equality:
    """Take the smaller statistic of the two variances, as single tests take the larger error."""
    model = rows @ variance.model @ rows.T
    scale = np.sqrt(np.maximum(model.diagonal(), 1e-300))
    sizes, vectors = np.linalg.eigh(model / np.outer(scale, scale))
    kept = sizes > _NEGLIGIBLE
    whitening = (vectors[:, kept] / np.sqrt(sizes[kept])).T / scale
    white, rank = whitening @ difference, int(kept.sum())
    statistic = float(white @ white)
    if variance.clustered is None or variance.freedom is None:
        return Equality(statistic, rank, float(chdtrc(rank, statistic)))
    turned = whitening @ rows
    sizes, vectors = np.linalg.eigh(turned @ variance.clustered @ turned.T)
    statistic = min(statistic, float(((vectors.T @ white) ** 2 / np.maximum(sizes, 1e-300)).sum()))
    # Hotelling's distribution, which for one contrast is the square of Student's.
    left = max(variance.freedom - rank + 1, 1)
    return Equality(statistic, rank, float(fdtrc(rank, left, statistic / rank * left / max(variance.freedom, left))))
