"""Each effect's centred estimate, in the pointwise 95% band that the settings ask for."""

from collections.abc import Mapping

import numpy as np

from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model.bands.bootstrap import bootstrap, percentile_margins, smoothing_bias
from remscale.model.bands.gaussian_process import gaussian_process_band, refit_tables
from remscale.model.contrasts import EffectVariance
from remscale.model.design.effects import BandedEffect, Effect
from remscale.model.design.survey import Survey
from remscale.model.estimators.estimate import Estimate, Quadratic
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.variance import Variance, quadratic_form


def effect_variances(maximum: Quadratic, variance: Variance) -> dict[str, EffectVariance]:
    """Split the variance at a maximum by effect."""
    return {
        part.effect.label: EffectVariance(part.matrix, maximum.coefficients[span], variance.part(span))
        for part, span in zip(maximum.basis.parts, maximum.basis.spans, strict=True)
    }


def band_effects(
    problem: SampledProblem, settings: Model, point: Estimate, variances: Mapping[str, EffectVariance]
) -> dict[str, BandedEffect]:
    """Give the effects by label. ``variances`` are those at ``point.maximum``, if there are bands."""
    design, maximum = problem.design, point.maximum
    if settings.bands == "bootstrap" and maximum:
        changes = bootstrap(problem.likelihood, maximum, settings.replicates, settings.seed)
        bias = smoothing_bias(maximum)
    elif settings.bands == "gp":
        refits = refit_tables(problem, settings, point.table)
    banded = {}
    for number, effect in enumerate(design.effects):
        cells = design.cells_of(effect)
        readout = effect.readout(problem.centring_of(effect), problem.survey.n_controls)
        values = readout @ point.table[cells]
        lower = upper = np.full(len(values), np.nan)
        if settings.bands != "none" and maximum:
            own, span = variances[effect.label], maximum.basis.spans[number]
            rows = readout @ own.matrix
            middle, sandwich = values, own.variance.margin(rows)
            if settings.bands == "bootstrap":
                below, above = percentile_margins(changes[:, span] @ rows.T, quadratic_form(rows, bias[span, span]))
                # Resampling follows one grouping only, and the sandwich all.
                below, above = np.maximum(below, sandwich), np.maximum(above, sandwich)
            elif settings.bands == "gp":
                middle, below = gaussian_process_band(effect, refits[:, cells] @ readout.T)
                above = below
            else:
                below = above = sandwich
            lower, upper = (
                own.interval(rows, middle, below, above) if point.network else (middle - below, middle + above)
            )
        banded[effect.label] = BandedEffect(values, lower, upper, _density(effect, problem.survey))
    return banded


def _density(effect: Effect, survey: Survey) -> Floats:
    """Give the share of the controls at each point. One that only cases reach gets a trace, so that it is shown."""
    controls = effect.among(survey.controls)
    missing, counts = effect.is_missing(controls), effect.count_by_knot(controls).astype(float)
    if effect.group:
        counts[(counts == 0) & (effect.count_by_knot(survey.cases) > 0)] = 1e-9
    return (np.r_[counts, missing.sum()] if effect.has_missing else counts) / max(len(missing), 1)
