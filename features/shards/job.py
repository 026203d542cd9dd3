"""The task that writes shards, and what the tasks of one build share within a process."""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from remscale.data_specs.durations import Time
from remscale.data_specs.settings.sample import Sample
from remscale.features.history.history import History, SavedTallies
from remscale.features.history.memo import Memo
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.groups import EventGroups
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.design import SamplingDesign
from remscale.features.shards.plan import ShardPlan
from remscale.features.shards.writing import ShardWriter, TimedWriter
from remscale.features.terms import check_terms
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.event_store import EventStore
from remscale.pipeline.storage.folder import Folder

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors


@dataclass(frozen=True)
class ShardJob:
    """The task of one build, as it is sent to a cluster's workers. Each keeps the cache of its latest build."""

    token: str  # unique to the build
    store: EventStore
    vectors: "Vectors | None"
    sample: Sample
    statistics: tuple[str, ...]
    design: SamplingDesign
    folder: Folder
    resources: Resources
    by: str | None
    breaks: tuple[Time, ...]

    def __call__(self, plans: list[ShardPlan]) -> list[str]:
        with _caches_lock:
            if self.token not in _caches:
                _caches.clear()
                _caches[self.token] = WorkerCache(self)
            cache = _caches[self.token]
        return cache.write(plans)


class WorkerCache:
    """The history, the risk set, and the writers that no thread is using."""

    def __init__(self, job: ShardJob) -> None:
        check_terms(job.statistics, job.sample.plugins)
        self._job, self.history = job, History.of(job.store, job.vectors, job.resources)
        self._tallies = self.history.saved_tallies = SavedTallies(job.folder)
        self._idle: list[ShardWriter | TimedWriter] = []
        self._lock, self._memo = threading.Lock(), Memo()

    @property
    def risk(self) -> RiskSet:
        return self._memo.keep("risk", lambda: risk_set_of(self.history, self._job.sample))

    @property
    def groups(self) -> EventGroups | None:
        by, breaks = self._job.by, self._job.breaks
        return self._memo.keep("groups", lambda: EventGroups(self.risk, by, breaks)) if by else None

    def write(self, plans: list[ShardPlan]) -> list[str]:
        """Write consecutive shards, and name the saved tallies that have been read or written."""
        start = (plans[0].rows.partition, plans[0].rows.first)
        with self._lock:
            # The writer nearest behind has the least history to catch up on.
            self._idle.sort(key=lambda writer: (writer.position <= start, writer.position))
            idle = self._idle.pop() if self._idle else None
        arguments = self.risk, self._job.statistics, self._job.design
        writer = idle or (
            TimedWriter(*arguments) if self._job.design.sampling.pace else ShardWriter(*arguments, self.groups)
        )
        for plan in plans:
            writer.write(plan, self._job.folder)
        with self._lock:
            self._idle.append(writer)
        return list(self._tallies.used)


_caches: dict[str, WorkerCache] = {}
_caches_lock = threading.Lock()
