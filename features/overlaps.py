"""How much the sets of two nodes overlap."""

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes
from remscale.pipeline.runtime.compiled import kernel
from remscale.pipeline.storage.event_store import Sets


@kernel
def _fill_jaccard(own: Nodes, first: Ints, stop: Ints, codes: Nodes, low: Ints, high: Ints, out: Floats) -> None:
    for i in range(out.size):
        shared = 0
        for theirs in range(low[i], high[i]):
            for ours in range(first[i], stop[i]):
                shared += own[ours] == codes[theirs]
        union = stop[i] - first[i] + high[i] - low[i] - shared
        out[i] = shared / union if stop[i] > first[i] and high[i] > low[i] else np.nan


def jaccard(senders: Sets, sender: Nodes, receivers: Sets, receiver: Nodes) -> Floats:
    """Divide the shared members by all members of each two sets; NaN where either is empty."""
    out = np.empty(sender.size)
    own, codes = senders.codes.view(), receivers.codes.view()
    own.flags.writeable = codes.flags.writeable = False  # one type, so one compiled copy
    # Gathering the bounds in loops of their own lets the cache misses overlap.
    for start in range(0, out.size, 2**15):
        part = slice(start, start + 2**15)
        ours, theirs = sender[part].astype(np.intp), receiver[part].astype(np.intp)
        _fill_jaccard(
            own, senders.offsets[ours], senders.offsets[1:][ours],
            codes, receivers.offsets[theirs], receivers.offsets[1:][theirs], out[part],
        )  # fmt: skip
    return out
