"""What is compared between a simulated stream and the observed one."""

from typing import NamedTuple

import numpy as np

from remscale.features.arrays import Floats, Ints
from remscale.features.history.growing import GrowingHistory, Stream
from remscale.features.history.history import History
from remscale.features.risk_sets.kinds import RISK_SETS
from remscale.features.terms import build_term


class StreamFeatures(NamedTuple):
    """Of some events, given all that came before each."""

    degrees: dict[str, Ints]  # by name: those of the nodes that have any, descending
    shares: dict[str, Floats]  # by name: the share of the events so far that have it, after each event

    @classmethod
    def of(cls, like: History, everything: Stream, events: Stream) -> "StreamFeatures":
        facts, history = like.facts, GrowingHistory(like, everything.time.size)
        history.add(everything)
        ends = {"out-degree": events.sender, "in-degree": events.receiver}
        ends = ends if facts.directed else {"degree": np.r_[events.sender, events.receiver]}
        kind, closing = RISK_SETS[facts.network], "four_cycle" if facts.two_mode else "transitivity"
        counts = {
            "repetition": kind.pairs_repeat and "inertia",
            "reciprocation": facts.reversible and facts.directed and "reciprocity",
            "closure": kind.has_partners and closing,
        }
        seen = {
            name: build_term(own, history).values(events.sender, events.receiver, events.time) > 0
            for name, own in counts.items()
            if own
        }
        return cls(
            {name: np.sort(np.unique(nodes, return_counts=True)[1])[::-1] for name, nodes in ends.items()},
            {name: np.cumsum(flags) / np.arange(1, 1 + flags.size) for name, flags in seen.items()},
        )

    def numbers(self) -> dict[str, float]:
        """Sum it up."""
        n_events = sum(own.sum() for own in self.degrees.values()) / 2
        found = {"events": float(n_events)}
        for name, degrees in self.degrees.items():
            found |= {f"nodes with any {name}": float(degrees.size), f"largest {name}": float(degrees.max(initial=0))}
        return found | {name: float(share[-1]) if share.size else np.nan for name, share in self.shares.items()}
