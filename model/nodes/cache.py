"""Row groups with their members' levels, and the node terms that those belong to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from remscale.data_specs.formula import NodeTerm
from remscale.features.arrays import Flags, Floats, Nodes
from remscale.model.archive import Arrays
from remscale.model.data.cache import ShardCache
from remscale.model.data.encoding import EncodedSets, KnotPositions
from remscale.model.nodes.joint import LEVEL_BYTES, LevelledSets, with_effects
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.storage.shards import Shards

_MOST_LANES, _LANE_BYTES = 4, 16  # for each level


@dataclass(frozen=True, eq=False)
class LevelColumns:
    """One node term. Its levels that occur in a set are the ``span`` of all, and its columns are these ``ends``."""

    term: NodeTerm
    columns: tuple[str, ...]
    names: pa.Array  # by number in the shards
    occurs: Flags  # likewise
    span: slice
    ends: slice


def factors_of(shards: Shards, terms: Sequence[NodeTerm], readers: Threads) -> list[LevelColumns]:
    factors: list[LevelColumns] = []
    for term in terms:
        columns = shards.columns_of(term.label)
        names = shards.level_names(columns[0].statistic)
        occurs = np.zeros(len(names), bool)
        for arrays in readers.stream(partial(shards.read, names=[own.name for own in columns]), shards.groups):
            for numbers in arrays.values():
                occurs[numbers] = True
        first, end = (factors[-1].span.stop, factors[-1].ends.stop) if factors else (0, 0)
        span, ends = slice(first, first + int(occurs.sum())), slice(end, end + len(columns))
        factors.append(LevelColumns(term, tuple(column.name for column in columns), names, occurs, span, ends))
    return factors


class _WithLevels:
    """An encoding that adds ``levels``."""

    def __init__(self, inner: KnotPositions, factors: Sequence[LevelColumns]) -> None:
        self._inner, self._places = inner, dict[str, Nodes]()
        for own in factors:
            self._places |= dict.fromkeys(own.columns, np.cumsum(own.occurs, dtype=np.int32) + (own.span.start - 1))
        self.inputs: Sequence[str] = [*inner.inputs, *self._places]
        self.fields, self.member_bytes = inner.fields, inner.member_bytes + 4 * len(self._places)

    def encode(self, arrays: Arrays, members: int) -> Arrays:
        levels = np.stack([places.take(arrays[name]) for name, places in self._places.items()])
        return self._inner.encode(arrays, members) | {"levels": levels}


class NodeCache(ShardCache):
    """Once ``effects`` are set, every reader of the sets finds them in the offsets."""

    def __init__(
        self, shards: Shards, encoding: KnotPositions, factors: Sequence[LevelColumns], budget: Budget
    ) -> None:
        self.factors, n_levels = factors, factors[-1].span.stop
        self.effects: Floats | None = None
        lanes = min(budget.resources.workers, _MOST_LANES)
        budget.require((LEVEL_BYTES + _LANE_BYTES * (lanes - 1)) * n_levels, f"{n_levels:,} node effects")
        super().__init__(shards, _WithLevels(encoding, factors), budget)
        self.levelled = LevelledSets(self._with_levels, len(self.sizes), n_levels, min(lanes, self.readers.workers))

    def read(self, number: int) -> Arrays:
        sets, levels = self._with_levels(number)
        return (sets if self.effects is None else with_effects(sets, levels, self.effects))._asdict()

    def _with_levels(self, number: int) -> tuple[EncodedSets, Nodes]:
        arrays = dict(super().read(number))
        levels = arrays.pop("levels")
        return EncodedSets(**arrays), levels
