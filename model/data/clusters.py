"""Number the clusters of events, for resamples and folds; and hold some out for validation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from remscale.features.arrays import Flags, Ints
from remscale.model.design.survey import MAX_CLUSTERS
from remscale.model.design.table_kernels import rank_clusters
from remscale.pipeline.hashing import scramble
from remscale.pipeline.storage.shards import Shards


@dataclass(frozen=True, eq=False)
class Clusters:
    """Numbers from 0 to ``count``. Without the ``known`` ids, clusters are pooled by a hash."""

    known: Ints | None = None  # ascending
    by_event: bool = False  # each event is a cluster

    @property
    def field(self) -> str:
        """The field of the shards that names an event's cluster."""
        return "event" if self.by_event else "cluster"

    @property
    def count(self) -> int:
        return MAX_CLUSTERS if self.known is None else len(self.known)

    def number(self, ids: Ints) -> NDArray[np.int32]:
        if self.known is None:
            # Patents with neighbouring numbers are pooled, so that their row of scores stays in the cache.
            return (scramble(ids >> 4) // np.uint64(2**64 // MAX_CLUSTERS)).astype(np.int32)
        numbers = np.empty(len(ids), np.int32)
        rank_clusters(np.require(ids, requirements="W"), self.known, numbers)
        return numbers

    def sizes(self, shards: Shards) -> Ints:
        """Count the events of each cluster."""
        sizes = np.zeros(self.count, np.int64)
        for group in shards.groups:
            np.add.at(sizes, self.number(shards.read(group, [self.field])[self.field]), 1)
        return sizes


@dataclass(frozen=True, slots=True)
class Split:
    """One side of a split into whole clusters. It depends on their ids alone, so no seed can mix the two sides."""

    validation: bool
    share: float  # of the clusters, held out for validation

    def holds(self, cluster: Ints) -> Flags:
        # Complementing the ids keeps this apart from other uses of their hash.
        return (scramble(~cluster) / 2.0**64 < self.share) == self.validation
