"""Counter-based random numbers, keyed by the identity of an event and not by its position."""

from typing import Any

import numpy as np

from remscale.features.arrays import Floats, Ints, Nodes, Values
from remscale.pipeline.runtime.compiled import kernel

# Purposes, each with its own streams.
CONTROLS, SENDER_SHARE, RANKED, THINNED, POOLS, RESAMPLED, PILOT, REFERENCE, CELLS, RECEIVER_SHARE = range(10)
TYPES, MOMENTS, DEALT = range(10, 13)
_STEP = np.uint64(0x9E3779B97F4A7C15)


@kernel
def mix(state: Any, word: Any) -> Any:
    """The SplitMix64 output function, of the ``word``-th successor of ``state``."""
    z = state + (np.uint64(word) + np.uint64(1)) * _STEP
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def _fill_ids(key: Ints, sender: Nodes, receiver: Nodes, time_bits: Ints, occurrence: int, out: Ints) -> None:
    for i in range(out.size):
        if i:
            same = sender[i] == sender[i - 1] and receiver[i] == receiver[i - 1]
            occurrence = occurrence + 1 if same and time_bits[i] == time_bits[i - 1] else 0
        state = mix(mix(np.uint64(0), key[sender[i]]), key[receiver[i]])
        out[i] = mix(mix(state, time_bits[i]), occurrence)


def event_ids(key: Ints, sender: Nodes, receiver: Nodes, time: Floats, repeats_before: int) -> Ints:
    """Hash each event's two ids, time and occurrence number, which for the first is ``repeats_before``."""
    out = np.empty(time.size, np.int64)
    _fill_ids(key, sender, receiver, (time + 0.0).view(np.int64), repeats_before, out)
    return out


@kernel
def _fill_streams(seed: int, purpose: int, identity: Ints, counter: Ints, out: Values) -> None:
    state = mix(mix(np.uint64(0), seed), purpose)
    for i in range(out.size):
        out[i] = mix(mix(state, identity[i]), counter[i])


def streams(seed: int, purpose: int, identity: Ints, counter: Ints | None = None) -> Values:
    """Give the ``counter[i]``-th 64 bits that belong to ``identity[i]``. A kernel can ``mix`` more from them."""
    out = np.empty(identity.size, np.uint64)
    _fill_streams(seed, purpose, identity, np.zeros_like(identity) if counter is None else counter, out)
    return out


def uniform(seed: int, purpose: int, identity: Ints, counter: Ints | None = None) -> Floats:
    """Give the same as numbers in [0, 1)."""
    bits = streams(seed, purpose, identity, counter)
    bits >>= np.uint64(11)
    return np.multiply(bits.view(np.int64), 2.0**-53)
