"""Events that might happen: what every statistic is asked about."""

from typing import NamedTuple

from remscale.features.arrays import Floats, Nodes, Values


class Candidates(NamedTuple):
    """Arrays of one length, in ascending order of time. A case, a control and any member of a risk set is one."""

    sender: Nodes
    receiver: Nodes
    time: Floats

    def take(self, rows: Values) -> "Candidates":
        return Candidates(self.sender[rows], self.receiver[rows], self.time[rows])
