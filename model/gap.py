"""The gap: how far sampling moves an effect from its estimate on whole risk sets.

It is a root mean square over the cases, in log rate, once a constant is taken out.
"""

import numpy as np

from remscale.features.arrays import Floats
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.scores import STEPS
from remscale.model.data.encoding import EncodedSets
from remscale.model.design.effects import Linear
from remscale.model.estimators.estimate import Quadratic
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.likelihood.sets import gradient_of
from remscale.model.newton import invert

# Doubling a pool halves the gap in the end, and does less while a few pairs are seldom reached.
_SHARES = 0.5, 0.85


def pool_gap(problem: SampledProblem, maximum: Quadratic) -> dict[str, float]:
    """Estimate, by label, the gap that pools of half the problem's size leave.

    One Newton step gives the move from whole pools to their halves, and another that to their quarters. Every part is
    used, so the noise of the draws cancels to first order, as in the jackknife. The gap is the sum of all the moves
    that further doubling would make, each a fixed share of the one before.
    """
    design, table = problem.design, maximum.basis.table(maximum.coefficients)

    def task(sets: EncodedSets, _: int) -> Floats:
        gradients = np.zeros((3, design.size))
        for gradient, n_parts in zip(gradients, (1, 2, 4), strict=True):
            for first in range(1, 1 + n_parts):
                part = np.r_[0, first : len(sets.offset) : n_parts]
                own = EncodedSets(
                    sets.positions.take(part, 1), sets.linear.take(part, 1), sets.offset[part], sets.cluster
                )
                gradient += gradient_of(design, own, table, None)[1] / n_parts
        return np.diff(gradients, axis=0)

    changes = maximum.basis.pull_back(sum(problem.likelihood.each("Checking", task), np.zeros((2, design.size))))
    moves = maximum.basis.table(changes @ invert(maximum.information + maximum.penalty))
    last, before = (
        np.array(
            [effect.evaluate(move[design.cells_of(effect)], problem.survey.cases).std() for effect in design.effects]
        )
        for move in moves
    )
    share = np.clip(last.sum() / max(before.sum(), 1e-300), *_SHARES)
    return {effect.label: float(size / (1 - share)) for effect, size in zip(design.effects, last, strict=True)}


def gap_of(problem: SampledProblem, table: Floats) -> dict[str, float] | None:
    """Estimate the gap of a fit to all events, by label. None: the controls were not drawn for this model.

    It is that of the pools. Where controls are drawn from them by the pilot's score, the fit is also off by a share of
    its distance from the pilot: one over the members, times a measure of misfit that is taken as 1.
    """
    shards, design, cases = problem.likelihood.cache.shards, problem.design, problem.survey.cases
    sampling, pilot = shards.manifest.sampling, shards.manifest.pilot
    if sampling and sampling.proposal == "whole":
        return dict.fromkeys(design.by_term(), 0.0)
    if not (sampling and pilot) or sampling.linear != {e.term: isinstance(e, Linear) for e in design.effects}:
        return None
    gap = dict(sampling.gap)
    if sampling.candidates > sampling.controls:
        tables = {":".join(own.inputs): own for own in SamplingDesign.load(shards.snapshot.path(pilot)).tables}
        for term, effects in design.by_term().items():
            moves = (
                e.evaluate(table[design.cells_of(e)], own) - tables[term].look_up(own) / STEPS
                for e in effects
                if (own := e.among(cases))[design.inputs[0]].size
            )
            gap[term] += max(float(moved.std()) for moved in moves) / (1 + sampling.controls)
    return gap
