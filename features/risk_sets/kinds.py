"""The risk set at every time: one class for each kind of network."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import matched_on
from remscale.data_specs.manifests import NetworkFacts
from remscale.data_specs.schemas import RECEIVES
from remscale.data_specs.settings.sample import Sample
from remscale.features.arrays import Flags, Floats, Ints, Nodes, Values, just_after, pair_code, split_code
from remscale.features.candidates import Candidates
from remscale.features.history.history import History
from remscale.features.risk_sets.exclusion import Exclusion
from remscale.features.risk_sets.matching import Strata
from remscale.features.risk_sets.presence import Presence
from remscale.features.risk_sets.spans import Picker, Spans, SparseSpans


class RiskSet:
    """Every ordered pair of distinct nodes that are eligible and present, as for ``network = "repeated"``.

    With ``fixed_sender``, an event's risk set holds only the pairs that share its sender. With ``match``, it holds only
    those whose two ends are in the strata of the event's, and sequences are strata too. A pair that is ``unordered``
    has its lower node as the sender. Each pair is a member once for each of ``types``. Threads may share this.
    """

    has_receivers = True
    pairs_repeat = True  # a pair can have several events
    has_partners = True  # a sender can have had an event with a node that is at risk
    sends_on_entry = False  # so a prediction for a known sender is made for its entry

    def __init__(self, history: History, sample: Sample) -> None:
        self.history, self.sample = history, sample
        self.start, self.end = history.facts.clock.period(sample)
        self.fixed_sender = self.sends_on_entry or sample.receiver_choice
        self.unordered = not (history.facts.directed or self.fixed_sender)
        self.is_matched = bool(sample.match) or history.facts.has_sequences
        self.types = _types_at_risk(history, sample)
        fixed_side = "sender" if self.fixed_sender else None if self.has_receivers else "receiver"
        if fixed_side in [side for side, _ in map(matched_on, sample.match)]:
            raise InputError(
                f"[sample] match names the {fixed_side}, which is the same throughout a risk set. Remove that."
            )
        of_senders, of_receivers = (
            Strata() if side == fixed_side else Strata.of(history, sample.match, side)
            for side in ("sender", "receiver")
        )
        self.strata = of_senders, of_receivers
        self.nodes = nodes = Presence(history, sample, self.strata, after_entry=self._arrives_after_entry())
        self.receivers = nodes.spans(nodes.receives, *of_receivers)
        self.exclusion = None
        if sample.exclude:
            self.exclusion = Exclusion(history, sample.exclude, nodes, of_receivers, fixed_sender=self.fixed_sender)
        if not self.fixed_sender:
            self.senders = nodes.spans(nodes.sends, *of_senders)
            both = self.looped_nodes()
            self._loops = self._spans(both, both, nodes.arrival[both], nodes.exit[both])
        self._closed = self.closed_spans()

    def _arrives_after_entry(self) -> bool | Flags:
        # A node whose entry is inferred would be at risk at its first event only because it fired.
        return self.history.facts.entry_inferred

    def looped_nodes(self) -> Nodes:
        """List the nodes that are both among the senders and among the receivers, though no member is a loop."""
        return np.flatnonzero(self.nodes.sends & self.nodes.receives).astype(np.int32)

    def sizes(self, cases: Candidates) -> Ints:
        """Count the risk set of each event, the event included."""
        return self._count_members(self._count_ordered_pairs(cases))

    def _count_members[Count: (int, Ints)](self, ordered_pairs: Count) -> Count:
        pairs = ordered_pairs // 2 if self.unordered else ordered_pairs
        return pairs * self.types.size if self.types.size > 1 else pairs

    def _count_ordered_pairs(self, cases: Candidates) -> Ints:
        (sender, receiver, time), (of_senders, of_receivers) = cases, self.strata
        size, key = self.receivers.count(time, of_receivers.key(receiver)), self._key(sender, receiver)
        if self.fixed_sender:
            itself = self.nodes.receives[sender] & self.nodes.is_present(sender, time)
            if self.exclusion:
                size -= self.exclusion.count_sharing(cases)
                itself &= ~self.exclusion.share(sender, sender)
            size -= itself & of_receivers.agree(sender, receiver)
        else:
            size = size * self.senders.count(time, of_senders.key(sender)) - self._loops.count(time, key)
        return size - self._closed.count(time, key) if self._closed else size

    def contains(self, candidates: Candidates) -> Flags:
        """Tell which pairs of eligible, present nodes are at risk, in their own strata."""
        sender, receiver, _ = candidates
        distinct = sender < receiver if self.unordered else sender != receiver
        return distinct & ~self.exclusion.holds(sender, receiver) if self.exclusion else distinct

    def matches(self, candidates: Candidates, cases: Candidates) -> Flags | bool:
        """Tell which candidates are in the strata of their cases."""
        of_senders, of_receivers = self.strata
        same_senders = of_senders.agree(candidates.sender, cases.sender)
        return same_senders & of_receivers.agree(candidates.receiver, cases.receiver)

    @property
    def lists_all_gaps(self) -> bool:
        """Whether all pairs of eligible, present nodes are at risk, but for loops and ``closures``."""
        return not self.is_matched and not (self.exclusion and self.exclusion.sets)

    @property
    def is_complete(self) -> bool:
        """Whether the same holds with no closures."""
        return self.lists_all_gaps and not self._closed

    @cached_property
    def standing(self) -> Flags:
        """The nodes that can be an end of a control, other than as the sender of a citation."""
        return self.nodes.receives if self.sends_on_entry else self.nodes.receives | self.nodes.sends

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
        n_receivers = int(np.diff(self.receivers.offsets).max())
        if self.fixed_sender:
            return self._count_members(n_receivers)
        n_loops = 0 if self.is_matched else self._loops.items.size
        return self._count_members(int(np.diff(self.senders.offsets).max()) * n_receivers - n_loops)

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
        """List the senders and receivers of the pairs that ever close, with their closing times.

        A pair that ``exclude`` lists closes at -inf.
        """
        sender, receiver, time = self._closed_by_events()
        if not self.exclusion:
            return sender, receiver, time
        kept, listed = ~self.exclusion.holds(sender, receiver), self.exclusion.listed
        codes = np.r_[pair_code(sender, receiver)[kept], listed]
        return *split_code(codes), np.r_[time[kept], np.full(listed.size, -np.inf)]

    def _closed_by_events(self) -> tuple[Nodes, Nodes, Floats]:
        return np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0)

    def closed_spans(self, among: Callable[[Nodes, Nodes], Flags] | None = None) -> Spans | None:
        """Follow the pairs that have closed, or those of them that ``among`` accepts. None: no pair ever closes."""
        sender, receiver, time = self.closures()
        rows = among(sender, receiver) if among else slice(None)
        return self.pair_spans(sender[rows], receiver[rows], time[rows], np.inf) if time.size else None

    def pair_spans(self, sender: Nodes, receiver: Nodes, after: Floats, until: Floats | float) -> Spans:
        """Follow the eligible ones among some pairs while they are present and ``after < t <= until``."""
        nodes = self.nodes
        start = np.maximum(just_after(after), nodes.arrival[receiver])
        start = start if self.fixed_sender else np.maximum(start, nodes.arrival[sender])
        stop = np.minimum(np.minimum(nodes.exit[sender], nodes.exit[receiver]), until)
        rows = np.flatnonzero(nodes.sends[sender] & nodes.receives[receiver])
        rows = rows[np.lexsort((pair_code(sender, receiver)[rows], start[rows]))]
        return self._spans(sender[rows], receiver[rows], start[rows], stop[rows])

    def _spans(self, sender: Nodes, receiver: Nodes, start: Floats, stop: Floats) -> Spans:
        code, key = pair_code(sender, receiver), self._key(sender, receiver)
        if self.is_matched and key is not None:
            return SparseSpans(code, start, stop, key)
        return Spans(code, start, stop, key, self.history.n_nodes)

    def _key(self, sender: Nodes, receiver: Nodes) -> Values | None:
        """Give the pairs that can be in one risk set one number. None: all can."""
        if not self.is_matched:
            return sender if self.fixed_sender else None
        return self.set_numbers(sender, receiver)

    def set_numbers(self, sender: Nodes, receiver: Nodes) -> Ints:
        """Number some events, so that those of one time have equal numbers just if they share a risk set."""
        return pair_code(
            sender if self.fixed_sender else self.strata[0].number(sender), self.strata[1].number(receiver)
        )


class FirstContactRiskSet(RiskSet):
    """A pair closes with its first event."""

    pairs_repeat = False

    def contains(self, candidates: Candidates) -> Flags:
        still_open = self.closing_times(candidates.sender, candidates.receiver) >= candidates.time
        return super().contains(candidates) & still_open

    def closing_times(self, sender: Nodes, receiver: Nodes) -> Floats:
        return self.history.index.first_time(sender, receiver)

    def _closed_by_events(self) -> tuple[Nodes, Nodes, Floats]:
        index = self.history.index
        return index.ends[0], index.ends[1], index.graph.first_time


class CitationRiskSet(RiskSet):
    """The case's sender with each node that entered before it. Other nodes that it cites stay at risk."""

    pairs_repeat = False
    has_partners = False
    sends_on_entry = True

    def _arrives_after_entry(self) -> bool:
        return not self.history.facts.cite_same_time


class SenderRiskSet(RiskSet):
    """Every sender that is eligible and present. Node 0 stands in for the receiver of each, and no term reads it."""

    has_receivers = has_partners = False

    def __init__(self, history: History, sample: Sample) -> None:
        super().__init__(history, sample)
        self.receivers = Spans(np.zeros(1, np.int32), np.full(1, -np.inf), np.full(1, np.inf))

    def looped_nodes(self) -> Nodes:
        return np.empty(0, np.int32)

    def contains(self, candidates: Candidates) -> Flags:
        return np.ones(candidates.time.size, bool)

    def holds(self, candidates: Candidates) -> Flags:
        sender, _, time = candidates
        return (sender >= 0) & self.nodes.sends[sender] & self.nodes.is_present(sender, time)

    def receivers_at(self, time: float) -> Nodes:
        return self.receivers.items


class HyperRiskSet(RiskSet):
    """Its members are sets, which ``space`` describes. With ``fixed_sender``, they have the case's senders."""

    def __init__(self, history: History, sample: Sample) -> None:
        from remscale.features.risk_sets.sets import SetSpace

        super().__init__(history, sample)
        self.space = SetSpace(history, self.nodes, sample.max_size, fixed_senders=self.fixed_sender)

    def _arrives_after_entry(self) -> bool | Flags:
        if self.history.facts.teams_cite:
            return self.history.node_array("mode") & RECEIVES > 0
        return super()._arrives_after_entry()

    @property
    def most_members(self) -> int:
        return self.space.most_members(self.start, self.end)


RISK_SETS = {
    "repeated": RiskSet,
    "first-contact": FirstContactRiskSet,
    "citation": CitationRiskSet,
    "hyper": HyperRiskSet,
}


def require_pairs(facts: NetworkFacts, what: str) -> None:
    """Refuse, for hyperevents, work that visits every pair of a risk set."""
    if facts.is_hyper:
        raise InputError(f"{what} is for events between two nodes, and not for hyperevents.")


def make_risk_set(history: History, sample: Sample) -> RiskSet:
    """Make the risk set of the history's kind of network, restricted as ``sample`` says."""
    return (SenderRiskSet if sample.sender_rate else RISK_SETS[history.facts.network])(history, sample)


def _types_at_risk(history: History, sample: Sample) -> Nodes:
    """Number those of the network's types that are modelled. Events without types all have type 0."""
    names = history.facts.types
    if names and sample.categories:
        history.require_categories(sample.categories, "[sample] categories")
    return np.array([k for k, name in enumerate(names) if name in (sample.categories or names)] or [0], np.int32)


class UniformPairs:
    """Draws pairs of eligible, present nodes uniformly, for one thread. ``RiskSet.contains`` rejects the rest."""

    def __init__(self, risk: RiskSet) -> None:
        self._receivers, self._strata = Picker(risk.receivers), risk.strata
        self._senders = None if risk.fixed_sender else Picker(risk.senders)

    def draw(self, uniforms: Callable[[int], Floats], cases: Candidates) -> Candidates:
        """Draw a pair from the strata of each case. ``uniforms(k)`` gives the k-th number of each draw."""
        (sender, receiver, time), (of_senders, of_receivers) = cases, self._strata
        if self._senders:
            sender = self._senders.pick(uniforms(1), time, of_senders.key(sender))
        return Candidates(sender, self._receivers.pick(uniforms(0), time, of_receivers.key(receiver)), time)
