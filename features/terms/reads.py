"""What a study's terms read besides the store. For users' own terms that is found by watching them run."""

import hashlib
import inspect
import marshal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from remscale.features.arrays import Floats
from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.terms.base import Term, is_built_in
from remscale.features.terms.binding import bind, build_term
from remscale.features.terms.plugins import LoadedPlugins, files_opened, load_plugins
from remscale.pipeline.storage.event_store import EventStore

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors

_TRIAL_EVENTS = 64


@dataclass(frozen=True, slots=True)
class Reads:
    vectors: bool
    digest: str  # of the users' code, and of the files that it reads


class _WantsVectors(Exception):
    """A trial cannot go on without them."""


class _Trial(History):
    """A history that notes when its vectors are asked for."""

    asked_for: set[str]  # shared with its views, which are copies

    @property
    def vectors(self) -> "Vectors | None":
        self.asked_for.add("vectors")
        if self._vectors is None:
            raise _WantsVectors
        return self._vectors

    @vectors.setter
    def vectors(self, vectors: "Vectors | None") -> None:
        self._vectors = vectors


class _UnitSpreads:
    """A trial has no risk sets, and its values are not used."""

    are_alike = False

    def of(self, statistic: str) -> Callable[[Candidates], tuple[Floats, Floats]]:
        return lambda candidates: (np.zeros(1), np.ones(1))


_trials: WeakKeyDictionary[LoadedPlugins, dict[object, tuple[bool, set[type[Term]]]]] = WeakKeyDictionary()


def find_reads(
    statistics: Sequence[str], plugins: Iterable[Path], store: EventStore, vectors: "Vectors | None"
) -> Reads:
    """Say what ``statistics`` read. Without ``vectors``, a term that wants them is followed only that far."""
    loaded = load_plugins(plugins)
    entries = {statistic: tuple(call.entry for call in bind(statistic).calls) for statistic in statistics}
    reads_vectors, running = any(entry.needs_vectors for own in entries.values() for entry in own), hashlib.sha256()
    for statistic, own in entries.items():
        if not are_built_in([statistic]):
            known, key = _trials.setdefault(loaded, {}), (statistic, own, store.snapshot.key, vectors is None)
            if key not in known:
                known[key] = _try(statistic, loaded, store, vectors)
            reads_vectors |= known[key][0]
            for kind in sorted(known[key][1], key=lambda kind: kind.__qualname__):
                running.update(_code_of(kind))
    if not are_built_in(statistics):
        for content in (*loaded.sources.values(), *sorted(known.hash.encode() for known in loaded.files.values())):
            running.update(hashlib.sha256(content).digest())
    return Reads(reads_vectors, running.hexdigest())


def _try(
    statistic: str, loaded: LoadedPlugins, store: EventStore, vectors: "Vectors | None"
) -> tuple[bool, set[type[Term]]]:
    """Run a term on a few events. Tell whether it read the vectors, and which terms it built."""
    history = _Trial.of(store, vectors)
    history.asked_for, history.spreads = set(), _UnitSpreads()
    with files_opened() as opened:
        try:
            built = build_term(statistic, history)
            for events in map(history.events.read, history.events.chunks[:1]):
                rows = np.linspace(0, events.time.size - 1, _TRIAL_EVENTS).astype(np.intp)
                if history.facts.is_hyper:
                    built.of_sets(history.hypergraph.edges.take(rows))
                else:
                    built.values(events.sender[rows], events.receiver[rows], events.time[rows])
        except _WantsVectors:
            pass
    loaded.record(opened)
    return bool(history.asked_for), history.term_classes


def are_built_in(statistics: Iterable[str]) -> bool:
    """Tell whether none of the statistics is a user's own, which might read anything."""
    return all(is_built_in(call.entry.make) for statistic in statistics for call in bind(statistic).calls)


def _code_of(kind: type[Term]) -> bytes:
    """Give the compiled methods of a class that may have no file, as in a notebook."""
    own = [base for base in kind.__mro__[:-1] if not is_built_in(base) and not base.__module__.startswith("remscale_")]
    return b"".join(marshal.dumps(m.__code__, 2) for base in own for m in vars(base).values() if inspect.isfunction(m))
