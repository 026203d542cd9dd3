"""Each effect's centred estimate, in the pointwise 95% band that the settings ask for."""

import numpy as np

from remscale.data_specs.model import Model
from remscale.features.arrays import Floats
from remscale.model.bands.bootstrap import bootstrap, percentile_margins, smoothing_bias
from remscale.model.bands.gaussian_process import gaussian_process_band, refit_tables
from remscale.model.design.effects import BandedEffect, Effect, Inputs
from remscale.model.estimators.estimate import Estimate
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.variance import Variance, quadratic_form


def band_effects(
    problem: SampledProblem, settings: Model, point: Estimate, variance: Variance | None
) -> dict[str, BandedEffect]:
    """Give the effects by label. ``variance`` is that of ``point.maximum``, and None only if there are no bands."""
    design, maximum = problem.design, point.maximum
    controls = problem.survey.controls
    if settings.bands == "bootstrap" and maximum:
        changes = bootstrap(problem.likelihood, maximum, settings.replicates, settings.seed)
        bias = smoothing_bias(maximum)
    elif settings.bands == "gp":
        refits = refit_tables(problem, settings, point.table)
    banded = {}
    for number, effect in enumerate(design.effects):
        cells = design.cells_of(effect)
        readout = effect.readout(problem.totals[cells], problem.survey.n_controls)
        values = readout @ point.table[cells]
        lower = upper = np.full(len(values), np.nan)
        if settings.bands != "none" and maximum and variance:
            rows, span = readout @ maximum.basis.parts[number].matrix, maximum.basis.spans[number]
            middle = values
            if settings.bands == "bootstrap":
                below, above = percentile_margins(changes[:, span] @ rows.T, quadratic_form(rows, bias[span, span]))
            elif settings.bands == "gp":
                middle, below = gaussian_process_band(effect, refits[:, cells] @ readout.T)
                above = below
            else:
                below = above = variance.margin(rows, span)
            lower, upper = middle - below, middle + above
            if point.network:
                # A network may fall short of the maximum, by an error that no variance describes. The splines reach
                # it, so the band is stretched to hold theirs too.
                attained = rows @ maximum.coefficients[span]
                lower, upper = np.minimum(lower, attained - below), np.maximum(upper, attained + above)
        banded[effect.label] = BandedEffect(values, lower, upper, _density(effect, controls))
    return banded


def _density(effect: Effect, controls: Inputs) -> Floats:
    missing, counts = effect.is_missing(controls), effect.count_by_knot(controls)
    return (np.r_[counts, missing.sum()] if effect.has_missing else counts) / max(len(missing), 1)
