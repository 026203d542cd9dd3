"""Turn a pilot's estimate into the plain tables that the sampler reads."""

import numpy as np
from numpy.typing import NDArray

from remscale.features.arrays import Floats
from remscale.features.candidates import Candidates
from remscale.features.grouping import group_by
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.mixture import cells_of, shuffled_nodes
from remscale.features.sampling.scores import N_CODES, STEPS, ScoreTable, score_of, value_of_codes
from remscale.features.terms.columns import TermColumns
from remscale.features.terms.hints import Near
from remscale.features.whole_sets.sweep import count_columns
from remscale.model.design.effects import Effect, Inputs
from remscale.model.design.knots import Axis

_LARGEST_SCORE = 100.0  # of one effect, from its median over the cases
_UNSEEN = 3.0  # a level that no case has is put no further below the others, so that some controls still have it
_SIDE = 128  # points on a side of a product
_PAIRS_PER_CELLS, _MOST_VALUES = 16, 2**24
_LARGEST_VARIANCE = 4.0  # past this, a few pairs cannot tell the mean of a log-normal rate


def tabulate(effect: Effect, cells: Floats, cases: Inputs) -> ScoreTable:
    """Evaluate an effect at every value that the sampler can tell apart."""
    origins = tuple(0.0 if axis.levels else float((axis.usual or axis.knots)[0]) for axis in effect.axes)
    values = [np.clip(value_of_codes(origin), -1e30, 1e30) for origin in origins]
    values = [
        np.where(np.isin(x, axis.knots), x, np.nan) if axis.levels else x
        for axis, x in zip(effect.axes, values, strict=True)
    ]
    bins = np.zeros((0, N_CODES), np.uint8)
    if len(effect.axes) == 2:
        points = [_points(axis) for axis in effect.axes]
        nearest = [np.searchsorted((own[1:] + own[:-1]) / 2, x) for own, x in zip(points, values, strict=True)]
        bins = np.array(
            [np.where(np.isnan(x), len(own), k) for x, own, k in zip(values, points, nearest, strict=True)], np.uint8
        )
        values = list(np.meshgrid(*(np.append(own, np.nan) for own in points), indexing="ij"))
    names, of_cases = tuple(axis.name for axis in effect.axes), effect.evaluate(cells, cases)
    score = effect.evaluate(cells, dict(zip(names, values, strict=True))) - np.median(of_cases)
    if effect.has_levels:
        score = np.maximum(score, of_cases.min() - np.median(of_cases) - _UNSEEN)
    return ScoreTable(names, origins, _in_steps(score), bins)


def _points(axis: Axis) -> Floats:
    last = len(axis.knots) - 1
    return (
        axis.knots
        if axis.levels
        else np.interp(np.linspace(0, last, _SIDE // max(last, 1) * last + 1), np.arange(last + 1), axis.knots)
    )


def _in_steps(score: Floats) -> NDArray[np.int16]:
    return np.round(np.clip(score, -_LARGEST_SCORE, _LARGEST_SCORE) * STEPS).astype(np.int16)


def affinities(risk: RiskSet, columns: TermColumns, design: SamplingDesign) -> dict[str, NDArray[np.int16]]:
    """For each division into cells, give the log of the mean rate between two cells, by the effects of dense terms.

    It is taken from a few pairs of their nodes, as if the rate were log-normal.
    """
    found, sampling = {}, design.sampling
    n_columns = count_columns(columns.terms)
    for hint in dict.fromkeys(hint for hint in columns.hints() if isinstance(hint, Near)):
        cells = cells_of(risk, hint, sampling)
        n_pairs = int(np.clip(_MOST_VALUES // (cells.n_cells**2 * n_columns), 2, _PAIRS_PER_CELLS))
        nodes = shuffled_nodes(risk, sampling.horizon, 4 * n_pairs * cells.n_cells)
        offsets, order = group_by(cells.of_node[nodes], cells.n_cells)
        places = offsets[:-1, None] + np.arange(n_pairs + 1) % np.maximum(np.diff(offsets), 1)[:, None]
        chosen, scores = nodes[order].take(places, mode="clip"), np.empty((cells.n_cells, cells.n_cells))
        time = np.full(cells.n_cells * n_pairs, sampling.horizon)
        for row, own in zip(scores, chosen, strict=True):
            pairs = Candidates(np.tile(own[:-1], cells.n_cells), chosen[:, 1:].ravel(), time)
            score = score_of(design.tables, columns.at(pairs, "dense"), time).reshape(cells.n_cells, n_pairs)
            row[:] = score.mean(axis=1) + np.minimum(score.var(axis=1), _LARGEST_VARIANCE) / 2
        found[hint.name] = _in_steps(scores - scores.max(axis=1, keepdims=True))
    return found
