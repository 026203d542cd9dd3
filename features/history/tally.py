"""Running totals by node, which advance over the events without holding them."""

from bisect import bisect_right
from pathlib import Path
from typing import Literal

import numpy as np

from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.features.arrays import Floats, Nodes, window_start
from remscale.features.history.events import Events
from remscale.features.history.history import History
from remscale.pipeline.runtime.compiled import kernel
from remscale.pipeline.storage.folder import digest

_END = Events(np.full(1, np.inf), np.zeros(1, np.int32), np.zeros(1, np.int32), np.empty(0))
_NO_NODES = np.empty(0, np.int32)


@kernel
def _advance(
    total: Floats,
    last: Floats,
    half_life: float,
    event_time: Floats,
    ends: tuple[Nodes, Nodes],
    group: Nodes,
    weight: Floats,
    row: int,
    node: Nodes,
    time: Floats,
    query: int,
    out: Floats,
) -> tuple[int, int]:
    """Merge events and queries until either runs out. An empty ``total`` or ``last`` is not kept.

    An event counts for its node in each of ``ends`` that is not empty or, if there is a ``group``, for that node's.
    """
    decays = half_life < np.inf
    while query < time.size:
        while row < event_time.size and event_time[row] < time[query]:
            for end in range(2 if ends[1].size else 1):
                at = group[ends[end][row]] if group.size else ends[end][row]
                if decays:
                    total[at] *= np.exp2((last[at] - event_time[row]) / half_life)
                if total.size:
                    total[at] += weight[row] if weight.size else 1.0
                if last.size:
                    last[at] = event_time[row]
            row += 1
        if row == event_time.size:
            break
        at = node[query]
        if decays:
            out[query] = total[at] * np.exp2((last[at] - time[query]) / half_life)
        else:
            out[query] = total[at] if total.size else last[at]
        query += 1
    return row, query


class Tally:
    """The total, or else the latest time (-inf if none), of each node's events before ``time - lag``.

    With the side ``all``, those are all the events of the node's sequence. An undirected event is on both sides. One
    thread uses a tally. Asking about an earlier time than before starts it again.
    """

    def __init__(
        self,
        history: History,
        side: Literal["sender", "receiver", "all"],
        *,
        latest: bool = False,
        weighted: bool = False,
        half_life: float = np.inf,
        lag: float = 0.0,
    ) -> None:
        self._history, self._side, self._lag = history, side, lag
        self._latest, self._weighted, self._half_life = latest, weighted, float(half_life)
        self._starts = [partition.start for partition in history.events.partitions]
        # A refresh nearly always begins in the last partition.
        self._save_at = bisect_right(self._starts, self._starts[-1] - lag) - 1
        self._group = history.sequence_numbers if side == "all" else _NO_NODES
        self._now = np.inf
        self._chunk = self._row = 0

    def at(self, node: Nodes, time: Floats) -> Floats:
        """Answer for each ``node[i]`` at ``time[i]``; times ascend."""
        out = np.empty(node.size)
        if not node.size:
            return out
        time = window_start(time, self._lag) if self._lag else time
        node = self._group[node] if self._group.size else node
        if time[0] < self._now:
            self._restart(time[0])
        self._now, query, chunks = np.inf, 0, self._history.events.chunks
        while True:
            events = self._history.events.read(chunks[self._chunk]) if self._chunk < len(chunks) else _END
            weight = events.weight if self._weighted else _END.weight
            ends = (events.receiver if self._side == "receiver" else events.sender), _NO_NODES
            if not self._history.facts.directed and self._side != "all":
                ends = events.sender, events.receiver
            self._row, query = _advance(
                self._total, self._last, self._half_life,
                events.time, ends, self._group, weight, self._row,
                node, time, query, out,
            )  # fmt: skip
            if query == node.size:
                self._now = time[-1]
                return out
            self._chunk, self._row = self._chunk + 1, 0
            following = chunks[self._chunk].partition if self._chunk < len(chunks) else len(self._starts)
            if chunks[self._chunk - 1].partition < self._save_at <= following:
                self._save()

    def _restart(self, time: float) -> None:
        history = self._history
        self._total = np.zeros(0 if self._latest else history.n_nodes)
        self._last = np.full(history.n_nodes if self._latest or self._half_life < np.inf else 0, -np.inf)
        self._chunk = self._row = 0
        for number in range(bisect_right(self._starts, time) - 1, 0, -1):
            if (kept := history.saved_tallies) and (part := kept.folder.find(self._name(number))):
                for array, saved in zip(self._arrays(), np.load(kept.folder.path(part.name)), strict=True):
                    array[: saved.size] = saved
                self._chunk = sum(chunk.partition < number for chunk in history.events.chunks)
                kept.used.add(part.name)
                return

    def _save(self) -> None:
        history = self._history
        n_nodes = sum(partition.n_nodes for partition in history.events.partitions[: self._save_at])
        if history.facts.cites_before_entry:
            n_nodes = history.n_nodes

        def write(path: Path) -> None:
            with path.open("wb") as file:
                np.save(file, np.stack([array[:n_nodes] for array in self._arrays()]))

        if kept := history.saved_tallies:
            kept.used.add(kept.folder.write(self._name(self._save_at), write).name)

    def _arrays(self) -> list[Floats]:
        return [array for array in (self._total, self._last) if array.size]

    def _name(self, number: int) -> str:
        before = self._history.events.partitions[number - 1].digest
        recipe = STAGE_VERSIONS["features"], before, self._side, self._latest, self._weighted, self._half_life
        return f"state-{digest(recipe, self._history.category)}.npy"
