"""What a term is, and the register of all terms."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from remscale.data_specs.durations import duration
from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import Role
from remscale.features.arrays import Floats, Ints, Nodes, Values, window_start
from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.hyperedges import Hyperedges
from remscale.features.terms.hints import Hint
from remscale.pipeline.storage.event_store import Sets

Scope = Literal["sender", "receiver", "sparse", "dense"]
PartScope = Scope | Literal["time"]  # "time": the same for all candidates


class TooManyChanges(Exception):
    """Listing the changes would take more memory than there is, so the risk set must be swept."""


class Changes(NamedTuple):
    """``member[i]``, a node or a ``pair_code``, may differ at ``times[step[i]]`` from the step before."""

    step: Ints
    member: Ints

    @classmethod
    def join(cls, *parts: "Changes") -> "Changes":
        """Concatenate; with no parts, nothing changes."""
        empty = np.empty(0, np.int64)
        return cls(*map(np.concatenate, zip((empty, empty), *parts, strict=True)))

    @classmethod
    def of_all_nodes(cls, history: History, times: Floats) -> "Changes":
        """List every node at every step."""
        if times.size * history.n_nodes > history.most_changes:
            raise TooManyChanges
        return cls(*np.divmod(np.arange(times.size * history.n_nodes), history.n_nodes))


class Term:
    """One statistic. Sampling, Cox, Aalen, ranking and simulation all call the same ``values``.

    Each thread has its own instance, so a term may keep running state.
    """

    scope: Scope = "dense"  # what the value depends on; "sparse": the pair, and most pairs have `background`
    background = 0.0
    drifts = False  # changes between events too, as an age or a decaying count does
    costly = False  # follows paths, so one event changes many members, and each value is much work
    takes_sets = False  # it has `of_sets`, and no `values`
    nests = False  # its arguments may be statistics
    reads_events = False  # so it takes the options `category` and `same_type`
    symmetric = False  # the same with the two ends swapped, as undirected events require
    may_be_missing = True
    unit = ""
    harmonics = 0  # as in a `Column`
    role: Role | None = None
    levels: tuple[str, ...] | None = None  # categorical: the values are positions in this
    elements: tuple[str, ...] = ()  # the names of its columns, if it has several

    def __init__(self, history: History) -> None:
        self.history = history

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        """Give the value for each candidate from the events strictly before its time. Times ascend.

        The shape is (candidates,), or (candidates, elements). NaN means missing.
        """
        raise NotImplementedError

    def of_sets(self, sets: Hyperedges) -> Values:
        """Do the same for hyperevents. A term that has only ``values`` is averaged over their pairs."""
        raise NotImplementedError

    def of_type(self, number: int) -> "Term":
        """Give the term for candidates of one of the network's types."""
        return self

    def typed_values(self, candidates: Candidates, types: Values | None) -> Values:
        """Give ``values`` for candidates that each have a type."""
        return self.values(*candidates)

    @property
    def reads_receiver(self) -> bool:
        return any(part.scope not in ("sender", "time") for part in self.parts())

    def changes(self, times: Floats) -> Changes | None:
        """List at least the members whose value changes between the ascending ``times``; None if unknown.

        A sparse term also lists, at step 0, the pairs that have left the background by then.
        """
        return None

    def hints(self) -> Sequence[Hint]:
        """Say where controls should be looked for. By default, where the terms that this one holds say."""
        return [hint for inner in self._inner_terms() for hint in inner.hints()]

    def parts(self) -> Sequence["Summand"]:
        """Split the value into a sum. If no part is dense, an exact fit need not visit every member.

        A term with several parts is one column of numbers, none of them missing.
        """
        return [Summand(self.history, self.scope, self.values, self.changes, self.background, self.drifts)]

    def jumps(self, start: float, end: float) -> Floats:
        """List at least the times in a period at which values jump, other than those of events and of tables' rows."""
        return np.concatenate([np.empty(0), *(inner.jumps(start, end) for inner in self._inner_terms())])

    def _inner_terms(self) -> list["Term"]:
        return [inner for inner in vars(self).values() if isinstance(inner, Term)]

    def positive_pairs(self) -> Sets | Ints | None:
        """Describe, for ``exclude``, the pairs whose value is positive, if they are the same at all times.

        They are those whose two sets share a member, or those with these ascending codes.
        """
        return None

    def digests(self) -> Sequence[str]:
        """Give, for each partition, a hash of any input that remscale cannot see being read, such as a database."""
        return ()


@dataclass(frozen=True, slots=True)
class Summand:
    """One summand of a term. Each field means what it does in a ``Term``."""

    history: History
    scope: PartScope
    values: Callable[[Nodes, Nodes, Floats], Values]
    changes: Callable[[Floats], Changes | None] = lambda times: None
    background: float = 0.0
    drifts: bool = False


@dataclass(frozen=True, slots=True)
class Counting:
    """How past events count: all alike, within a window or with decay; once each, or by their weights."""

    window: float = np.inf
    half_life: float = np.inf
    weighted: bool = False

    @classmethod
    def of(cls, options: dict[str, Any], unit: str | None) -> "Counting":
        """Take the options as a term spells them, for times in ``unit``."""
        lengths = {name: duration(name, value, unit) for name, value in options.items() if name != "weighted"}
        if len(lengths) > 1:
            raise InputError("give window or half_life, not both.")
        return cls(**lengths, weighted=truth("weighted", options.get("weighted", False)))

    def steps(self, event_time: Floats, times: Floats) -> tuple[Ints, Ints]:
        """Find the steps at which events start or cease to count, and which event each belongs to."""
        step, row = np.searchsorted(times, event_time, "right"), np.arange(event_time.size)
        if self.window < np.inf:
            step = np.concatenate([step, np.searchsorted(window_start(times, self.window), event_time, "right")])
            row = np.concatenate([row, row])
        return step[step < times.size], row[step < times.size]


class CountingTerm(Term):
    """A term that takes the options of ``Counting``."""

    reads_events = True
    may_be_missing = False
    unit = "events"

    def __init__(self, history: History, counting: Counting) -> None:
        super().__init__(history)
        if counting.weighted and "weight" not in history.facts.event_columns:
            raise InputError("weighted=true needs a `weight` column in the events.")
        self.counting = counting
        self.drifts = counting.half_life < np.inf

    def jumps(self, start: float, end: float) -> Floats:
        window = self.counting.window
        return (
            self.history.events.times_between(start - window, end - window) + window if window < np.inf else np.empty(0)
        )

    def _count_partners(self, partners: object) -> bool:
        """Check the option ``partners``, by which each pair with an event counts once."""
        if truth("partners", partners) and (self.counting.weighted or self.drifts):
            raise InputError("partners=true counts each partner once. Leave out weighted and half_life.")
        return bool(partners)


def truth(option: str, value: object) -> bool:
    """Refuse an option that is neither true nor false."""
    if not isinstance(value, bool):
        raise InputError(f"{option} must be true or false.")
    return value


@dataclass(frozen=True, slots=True)
class Registered:
    """One registered term: ``make(history, *fixed, *arguments, **options)`` builds it."""

    make: type[Term]
    fixed: tuple[object, ...]
    needs_vectors: bool


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("remscale.")


# Users' terms, and then ours. So a term that a later release adds never takes the name of a user's.
TERMS: ChainMap[str, Registered] = ChainMap({}, {})


def term[Kind: type[Term]](name: str, *fixed: object, needs_vectors: bool = False) -> Callable[[Kind], Kind]:
    """Register a subclass of ``Term`` under ``name``. Its constructor gets ``fixed`` after the history."""

    def register(make: Kind) -> Kind:
        TERMS.maps[is_built_in(make)][name] = Registered(make, fixed, needs_vectors)
        return make

    return register
