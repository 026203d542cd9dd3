"""Tests that a sampled fit's effects are constant in time, from its running score (Boschi and Wit 2024).

Under a right model the running score, scaled by its own variance, is a Brownian bridge.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.special import kolmogorov

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import TIME
from remscale.features.arrays import Floats
from remscale.model.checks.score_tests import ALL_TERMS, CONSTANT, ScoreTest
from remscale.model.design.effects import Linear
from remscale.model.newton import invert
from remscale.model.passes import member_offsets, read_inputs
from remscale.model.sampled_fit import SampledFit
from remscale.pipeline.storage.shards import Shards

ONE_BLOCK = "(all terms, as one block)"
_DRAWS, _STEPS = 1999, 200
_STEP_SHORTFALL = 0.5826  # by so many steps' standard deviations, a walk's maximum is below that of a continuous path


def bridge_tests(fit: SampledFit, shards: Shards) -> list[ScoreTest]:
    """Test each effect, all of them as one block, and all by Cauchy's combination of the single tests.

    A linear effect is tested by its columns, and any other by its strength. With one column, the statistic is the
    largest running score over its standard deviation. With several, it is the largest squared length.
    """
    if fit.report.period:
        raise InputError('The tests of a timing fit need kind = "cox".')
    effects = fit.design.effects
    ends = np.cumsum([0, *(effect.n_cells if isinstance(effect, Linear) else 1 for effect in effects)])
    total, squares = np.zeros(ends[-1]), np.zeros((ends[-1], ends[-1]))
    for _, scores in _scores(fit, shards):
        total, squares = total + scores.sum(axis=1), squares + scores @ scores.T
    mean = total / shards.n_events  # a penalty leaves it a little off zero
    variance = squares - np.outer(mean, total)
    used = variance.diagonal() > 1e-20 * variance.diagonal().max()
    blocks = {
        effect.label: first + np.flatnonzero(used[first:stop])
        for effect, first, stop in zip(effects, ends, ends[1:], strict=False)
    }
    blocks = {label: rows for label, rows in (blocks | {ONE_BLOCK: np.flatnonzero(used)}).items() if rows.size}
    inverses = {label: invert(variance[np.ix_(rows, rows)]) for label, rows in blocks.items()}

    largest, held, last_time = dict.fromkeys(blocks, 0.0), np.zeros((ends[-1], 1)), -np.inf
    for time, scores in _scores(fit, shards):
        running = np.cumsum(np.hstack([held, scores - mean[:, None]]), axis=1)
        # Tied events have no order, so the score is read only where the time changes.
        read, held, last_time = running[:, :-1][:, np.diff(time, prepend=last_time) > 0], running[:, -1:], time[-1]
        for label, rows in blocks.items():
            largest[label] = max(
                largest[label], ((inverses[label] @ read[rows]) * read[rows]).sum(axis=0).max(initial=0)
            )
    if not any(largest.values()):
        raise InputError("These tests need events at several times.")
    tests = [_test(label, float(largest[label]), rows.size) for label, rows in blocks.items()]
    combined = np.mean([np.tan(np.pi * (0.5 - min(test.p, 1 - 1 / _DRAWS))) for test in tests[:-1]])
    return [*tests, ScoreTest(ALL_TERMS, CONSTANT, float(combined), float(0.5 - np.arctan(combined) / np.pi))]


def _scores(fit: SampledFit, shards: Shards) -> Iterator[tuple[Floats, Floats]]:
    """Give, in time order, the events' times, and each column of the case less its fitted mean over the set."""
    design = fit.design
    for group in shards.groups:
        arrays = read_inputs(shards, group, [*fit.columns, TIME], ["n_members", "offset"])
        offset = member_offsets(arrays, shards.members)
        score = design.score(fit.table, arrays) + fit.node_score(arrays) + (0 if offset is None else offset)
        chance = np.exp(score - np.logaddexp.reduce(score))
        columns = (
            own.columns(arrays)
            if isinstance(own, Linear)
            else own.evaluate(fit.table[design.cells_of(own)], arrays)[None]
            for own in design.effects
        )
        yield arrays[TIME][0], np.vstack([np.einsum("kme,me->ke", x[:, :1] - x, chance) for x in columns])


def _test(label: str, squared: float, n_columns: int) -> ScoreTest:
    if n_columns == 1:
        return ScoreTest(label, CONSTANT, squared**0.5, float(kolmogorov(squared**0.5)))
    return ScoreTest(
        label, CONSTANT, squared, (1 + np.count_nonzero(_longest(n_columns) >= squared**0.5)) / (1 + _DRAWS)
    )


@cache
def _longest(n_columns: int) -> Floats:
    """Draw the greatest lengths of Brownian bridges in so many dimensions."""
    rng, squared = np.random.default_rng(0), np.zeros((_STEPS, _DRAWS))
    for _ in range(n_columns):
        steps = rng.standard_normal(squared.shape)
        squared += np.cumsum(steps - steps.mean(axis=0), axis=0) ** 2
    return (np.sqrt(squared.max(axis=0)) + _STEP_SHORTFALL) / np.sqrt(_STEPS)
