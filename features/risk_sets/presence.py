"""Which nodes may send and receive, and when each is present."""

from collections.abc import Sequence

import numpy as np

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.schemas import RECEIVES, SENDS
from remscale.data_specs.settings.sample import Sample
from remscale.features.arrays import Flags, Floats, Nodes, just_after, offsets_of
from remscale.features.draws import RECEIVER_SHARE, SENDER_SHARE, uniform
from remscale.features.history.history import History
from remscale.features.risk_sets.matching import Strata
from remscale.features.risk_sets.spans import Spans


class Presence:
    """A node is present while ``arrival <= t <= exit``. ``sends`` and ``receives`` mark the eligible ones.

    With ``after_entry``, for all or by node, a node arrives just after its entry time, and otherwise at it.
    """

    def __init__(
        self, history: History, sample: Sample, strata: tuple[Strata, Strata], *, after_entry: bool | Flags
    ) -> None:
        self.receives = _in_classes(history, "classes", sample.classes)
        self.sends = self.receives & _in_classes(history, "sender_classes", sample.sender_classes)
        if history.facts.two_mode or history.facts.has_everyone:
            mode = history.node_array("mode")
            self.sends, self.receives = self.sends & (mode & SENDS > 0), self.receives & (mode & RECEIVES > 0)
        if sample.sender_share < 1:
            drawn = uniform(sample.seed, SENDER_SHARE, history.node_array("key"))
            self.sends = self.sends & (drawn < sample.sender_share)
        if sample.receiver_share < 1:
            self.receives = self.receives & (receiver_lots(history, sample) < sample.receiver_share)
        self.sends, self.receives = strata[0].placed(self.sends), strata[1].placed(self.receives)
        self.all_eligible = bool(self.sends.all() and self.receives.all())
        self.arrival = (
            np.where(after_entry, just_after(history.entry), history.entry) if np.any(after_entry) else history.entry
        )
        self.exit = history.node_array("exit")
        self._any_exits = bool(self.exit.min() < np.inf)

    def is_present(self, node: Nodes, time: Floats | float) -> Flags:
        arrived = self.arrival[node] <= time
        return arrived & (time <= self.exit[node]) if self._any_exits else arrived

    def nodes_at(self, chosen: Flags, time: float) -> Nodes:
        """List, ascending, the chosen nodes that are present."""
        stop = np.searchsorted(self.arrival, time, "right")
        return np.flatnonzero(chosen[:stop] & (time <= self.exit[:stop])).astype(np.int32)

    def spans(self, chosen: Flags, key: Nodes | None = None, n_keys: int = 1) -> Spans:
        """Follow the presence of the chosen nodes, grouped by each node's ``key`` if there is one."""
        rows = slice(None) if chosen.all() else chosen
        nodes = np.arange(chosen.size, dtype=np.int32)[rows]
        return Spans(nodes, self.arrival[rows], self.exit[rows], None if key is None else key[rows], n_keys)


def receiver_lots(history: History, sample: Sample) -> Floats:
    """Give each node a number in [0, 1). It is in every ``receiver_share`` above that."""
    return uniform(sample.seed, RECEIVER_SHARE, history.node_array("key"))


def _in_classes(history: History, key: str, prefixes: Sequence[str]) -> Flags:
    """Mark the nodes that have a class with one of the ``prefixes`` given under ``key``; all nodes if there is none."""
    if not prefixes:
        return np.ones(history.n_nodes, bool)
    sets = history.nodes.sets("classes")
    levels = sets.levels.to_pylist()
    for prefix in prefixes:
        if not any(level.startswith(prefix) for level in levels):
            hint = suggest(prefix, sorted(levels)) if levels else "The nodes have no classes."
            raise InputError(f"[sample] {key} has {prefix!r}, with which no class starts. {hint}")
    wanted = np.array([level.startswith(tuple(prefixes)) for level in levels], bool)
    return np.diff(offsets_of(wanted[sets.codes])[sets.offsets]) > 0
