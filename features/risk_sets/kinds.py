"""The risk set at every time: one class for each kind of network."""

from collections.abc import Callable

import numpy as np

from remscale.data_specs.settings.sample import Sample
from remscale.features.arrays import Flags, Floats, Ints, Nodes, just_after, pair_code
from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.risk_sets.presence import Presence
from remscale.features.risk_sets.spans import Picker, Spans


class RiskSet:
    """Every ordered pair of distinct nodes that are eligible and present, as for ``network = "repeated"``.

    With ``fixed_sender``, an event's risk set holds only the pairs that share its sender. Threads may share this.
    """

    pairs_repeat = True  # a pair can have several events
    has_partners = True  # a sender can have had an event with a node that is at risk
    sends_on_entry = False  # so a prediction for a known sender is made for its entry

    def __init__(self, history: History, sample: Sample) -> None:
        self.history, self.sample = history, sample
        self.start, self.end = history.facts.clock.period(sample)
        self.fixed_sender = self.sends_on_entry or sample.receiver_choice
        self.nodes = nodes = Presence(history, sample, after_entry=self._arrives_after_entry())
        self.receivers = nodes.spans(nodes.receives)
        if not self.fixed_sender:
            self.senders = nodes.spans(nodes.sends)
            self._both = nodes.spans(nodes.sends & nodes.receives)
        self._closed = self.closed_spans()

    def _arrives_after_entry(self) -> bool:
        # A node whose entry is inferred would be at risk at its first event only because it fired.
        return self.history.facts.entry_inferred

    def sizes(self, sender: Nodes, time: Floats) -> Ints:
        """Count the risk set of an event by ``sender[i]`` at ``time[i]``, the event included."""
        size = self.receivers.count(time)
        if self.fixed_sender:
            size -= self.nodes.receives[sender] & self.nodes.is_present(sender, time)
        else:
            size = size * self.senders.count(time) - self._both.count(time)
        return size - self._closed.count(time, sender) if self._closed else size

    def contains(self, candidates: Candidates) -> Flags:
        """Tell which pairs of eligible, present nodes are at risk."""
        return candidates.sender != candidates.receiver

    def holds(self, candidates: Candidates) -> Flags:
        """Tell which pairs of any nodes are at risk. A node may be -1, which is none."""
        (sender, receiver, time), nodes = candidates, self.nodes
        held = (sender >= 0) & (receiver >= 0) & nodes.is_present(receiver, time)
        if not nodes.all_eligible:
            held &= nodes.sends[sender] & nodes.receives[receiver]
        if not self.fixed_sender:
            held &= nodes.is_present(sender, time)
        return held & self.contains(candidates)

    @property
    def most_members(self) -> int:
        """A size that no risk set passes."""
        sends, receives = self.nodes.sends, self.nodes.receives
        if self.fixed_sender:
            return int(receives.sum())
        return int(sends.sum()) * int(receives.sum()) - int((sends & receives).sum())

    def senders_at(self, time: float, sender: int) -> Nodes:
        """List the senders of a risk set. ``sender`` is -1 if it is not fixed."""
        return np.array([sender], np.int32) if sender >= 0 else self.nodes.nodes_at(self.nodes.sends, time)

    def receivers_at(self, time: float) -> Nodes:
        """List the receivers of the risk sets at ``time``."""
        return self.nodes.nodes_at(self.nodes.receives, time)

    def closing_times(self, sender: Nodes, receiver: Nodes) -> Floats | float:
        """Give the last time at which each pair is at risk, as far as its own events decide that."""
        return np.inf

    def closures(self) -> tuple[Nodes, Nodes, Floats]:
        """List the senders and receivers of the pairs that ever close, with their closing times."""
        return np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0)

    def closed_spans(self, among: Callable[[Nodes, Nodes], Flags] | None = None) -> Spans | None:
        """Follow the pairs that have closed, or those of them that ``among`` accepts. None: no pair ever closes."""
        sender, receiver, time = self.closures()
        rows = among(sender, receiver) if among else slice(None)
        return self.pair_spans(sender[rows], receiver[rows], time[rows], np.inf) if time.size else None

    def pair_spans(self, sender: Nodes, receiver: Nodes, after: Floats, until: Floats | float) -> Spans:
        """Follow the eligible ones among some pairs while they are present and ``after < t <= until``."""
        nodes, code, start = self.nodes, pair_code(sender, receiver), just_after(after)
        stop = np.minimum(np.minimum(nodes.exit[sender], nodes.exit[receiver]), until)
        rows = np.flatnonzero(nodes.sends[sender] & nodes.receives[receiver])
        rows = rows[np.lexsort((code[rows], start[rows]))]
        key = sender[rows] if self.fixed_sender else None
        return Spans(code[rows], start[rows], stop[rows], key, self.history.n_nodes)


class FirstContactRiskSet(RiskSet):
    """A pair closes with its first event."""

    pairs_repeat = False

    def contains(self, candidates: Candidates) -> Flags:
        still_open = self.closing_times(candidates.sender, candidates.receiver) >= candidates.time
        return super().contains(candidates) & still_open

    def closing_times(self, sender: Nodes, receiver: Nodes) -> Floats:
        return self.history.index.first_time(sender, receiver)

    def closures(self) -> tuple[Nodes, Nodes, Floats]:
        index = self.history.index
        return index.ends[0], index.ends[1], index.graph.first_time


class CitationRiskSet(RiskSet):
    """The case's sender with each node that entered before it. Other nodes that it cites stay at risk."""

    pairs_repeat = False
    has_partners = False
    sends_on_entry = True

    def _arrives_after_entry(self) -> bool:
        return not self.history.facts.cite_same_time


RISK_SETS = {"repeated": RiskSet, "first-contact": FirstContactRiskSet, "citation": CitationRiskSet}


def risk_set_of(history: History, sample: Sample) -> RiskSet:
    """Make the risk set of the history's kind of network, restricted as ``sample`` says."""
    return RISK_SETS[history.facts.network](history, sample)


class UniformPairs:
    """Draws pairs of eligible, present nodes uniformly, for one thread. ``RiskSet.contains`` rejects the rest."""

    def __init__(self, risk: RiskSet) -> None:
        self._receivers = Picker(risk.receivers)
        self._senders = None if risk.fixed_sender else Picker(risk.senders)

    def draw(self, uniforms: Callable[[int], Floats], sender: Nodes, time: Floats) -> Candidates:
        """Draw a pair for each case's ``sender`` and ``time``. ``uniforms(k)`` gives the k-th number of each draw."""
        receiver = self._receivers.pick(uniforms(0), time)
        return Candidates(self._senders.pick(uniforms(1), time) if self._senders else sender, receiver, time)
