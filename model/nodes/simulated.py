"""Sets like the real ones, whose node effects are known. They measure the bias of the estimate of a variance.

Some of the real sets keep their members' scores, and get new levels: a control's in proportion to the level's exposure,
and the case's in proportion to that times the exponential of its effect. The model then holds exactly, with as many
events for each level and as much information in each set as the data has. Members that shared a level still do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, run_starts
from remscale.features.draws import uniform
from remscale.features.sampling.urns import Urns
from remscale.model.data.encoding import EncodedSets
from remscale.model.design.table import Design
from remscale.model.estimators.basis import Basis
from remscale.model.likelihood.sets import probabilities
from remscale.model.nodes.cache import LevelColumns, NodeCache
from remscale.model.nodes.joint import Joint, LevelledSets

_MEMBERS = 2**22  # at most, in all: a variance is then measured to about 1%
_MOST_COPIES = 8  # of small data, whose own noise is then far the larger
_MOST_PIECES = 32  # from all over the period
_FEWEST_LEVELS = 50
_WIDEST = 128  # members: a larger set is nearly as good as a whole one, and so are this many of equal chance
_NO_BASIS, _NO_MATRIX = Basis(Design([]), ()), np.zeros((0, 0))


class _Piece(NamedTuple):
    sets: EncodedSets  # with the whole score as the offset
    levels: Nodes
    pool: Ints  # events that draw their controls from one pool have one number


class Simulator:
    """Each call uses the same random numbers."""

    def __init__(self, cache: NodeCache, table: Floats, design: Design, census: Floats, seed: int) -> None:
        shards, self._factors, self._seed, self._lanes = cache.shards, cache.factors, seed, cache.levelled.lanes
        scale = _MEMBERS / (shards.n_events * min(shards.members, _WIDEST))
        self._n_copies = int(np.clip(scale, 1, _MOST_COPIES))
        numbers = np.arange(len(cache.sizes))
        if scale < 1:
            numbers = np.unique(
                np.linspace(0, numbers[-1], max(_MOST_PIECES, int(2 * scale * numbers.size))).astype(int)
            )
        share = min(1.0, scale * shards.n_events / sum(cache.sizes[number] for number in numbers))
        self._pieces = [_piece(cache, number, share, table, design) for number in numbers.tolist()]
        share = sum(piece.pool.size for piece in self._pieces) / shards.n_events
        rng = np.random.default_rng([seed, 1])
        self._exposures = [_exposures(census[factor.span], share, rng) for factor in self._factors]
        ends = np.cumsum([0, *(own.size * self._n_copies for own in self._exposures)]).tolist()
        self.spans = [slice(*ends[k : k + 2]) for k in range(len(self._factors))]

    def draw(self, variances: Sequence[float]) -> Joint:
        """Draw effects with just these variances, and levels to go with them. Give a search that starts from zero."""
        rng, pieces = np.random.default_rng([self._seed, 2]), []
        for copy in range(self._n_copies):
            urns = []
            for exposure, variance, span in zip(self._exposures, variances, self.spans, strict=True):
                effects = rng.standard_normal(exposure.size)
                effects *= np.sqrt(variance) / effects.std(ddof=1)
                items = (span.start + copy * exposure.size + np.arange(exposure.size)).astype(np.int32)
                urns.append((Urns(items, exposure * np.exp(effects)), Urns(items, exposure)))
            pieces += [(own.sets, _relabel(own, self._factors, urns, rng)) for own in self._pieces]
        size = self.spans[-1].stop
        sets = LevelledSets(pieces.__getitem__, len(pieces), size, self._lanes)
        return Joint(sets, _NO_BASIS, _NO_MATRIX, _NO_MATRIX, np.zeros(size), np.zeros(size, bool))


def _piece(cache: NodeCache, number: int, share: float, table: Floats, design: Design) -> _Piece:
    (sets, levels), shards = cache.levelled.read(number), cache.shards
    count = max(1, round(share * levels.shape[2]))
    pool = np.arange(count)
    if shards.members > _WIDEST:
        score = np.zeros((_WIDEST, count))
        levels = np.arange(len(levels) * _WIDEST, dtype=np.int32).repeat(count).reshape(-1, *score.shape)
    else:
        with np.errstate(divide="ignore"):
            score = np.log(probabilities(design, sets, table)[1][:, :count])
    if shards.manifest.sampling and shards.manifest.sampling.shared:
        time, sender = (
            shards.read(shards.groups[number], ["time"])["time"],
            shards.read_cases(shards.groups[number], "sender"),
        )
        pool = np.cumsum(run_starts(time[:count], sender[:count]))
    none = np.empty((0, *score.shape))
    return _Piece(EncodedSets(none, none, score.clip(-600), pool), levels[:, :, :count].copy(), pool)


def _exposures(census: Floats, share: float, rng: np.random.Generator) -> Floats:
    """Choose a ``share`` of the levels, and give their chances as controls, less the spread that sampling added."""
    total, squares = census[(census[:, 1] > 0) | (census[:, 2] > 0), 2:].T
    mean, noise = total.mean(), squares.mean()
    reliable = np.sqrt(max(0.0, 1 - noise / max(total.var(), 1e-300)))
    count = min(total.size, max(_FEWEST_LEVELS, round(share * total.size)))
    # Even steps through the sorted exposures keep their spread, whose tail may be heavy.
    chosen = np.sort(total)[((np.arange(count) + 0.5) * total.size / count).astype(np.intp)]
    return mean + reliable * (chosen - mean) + 1e-12 * mean


def _relabel(
    piece: _Piece, factors: Sequence[LevelColumns], urns: list[tuple[Urns, Urns]], rng: np.random.Generator
) -> Nodes:
    old, new = piece.levels, np.empty_like(piece.levels)
    for factor, (of_cases, of_controls) in zip(factors, urns, strict=True):
        own, seed = old[factor.ends], int(rng.integers(2**62))
        lots = uniform(seed, 0, np.broadcast_to(piece.pool, own.shape).ravel(), own.ravel().astype(np.int64))
        drawn = of_controls.draw(lots).reshape(own.shape)
        for case in own[:, 0]:
            drawn = np.where(own == case, of_cases.draw(rng.random(case.size)), drawn)
        new[factor.ends] = drawn
    return new
