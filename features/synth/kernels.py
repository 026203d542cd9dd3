"""Draw one week's citations from the planted model, by rejection, so that they follow it exactly."""

from typing import Any

import numpy as np
from numba import prange
from numpy.typing import NDArray

from remscale.pipeline.runtime.compiled import inline_kernel, parallel_kernel

PADDED, MALFORMED, EMPTY = 1, 2, 3  # how a cited number is misprinted; a padded one still counts
_BLOCK = 16


@inline_kernel
def _uniform(counter: np.uint64) -> tuple[float, np.uint64]:
    """Take one step of SplitMix64."""
    counter += np.uint64(0x9E3779B97F4A7C15)
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53, counter


@parallel_kernel
def cite(
    now: int,
    first: int,
    stop: int,
    seed: int,
    topic_share: float,
    status: NDArray[np.int8],
    topic: NDArray[np.int8],
    offsets: NDArray[np.int64],
    cited: NDArray[np.int32],
    flaw: NDArray[np.int8],
    layout: tuple[Any, ...],
    state: NDArray[Any],
    counts: NDArray[np.int32],
    rates: tuple[Any, ...],
) -> None:
    """Fill in what patents ``first`` to ``stop`` cite in week ``now``, and add them to the history."""
    patent, place, topic_start, entered, profile, appeal = layout
    by_year, by_age, by_references, by_indegree, by_idleness, by_cosine, by_classes = rates
    n_topics, n_styles = entered.size, profile.shape[1] - 1

    # The proposal is the receiver's own rate, summed over blocks of places within each topic.
    running = np.empty((n_topics, entered.max() // _BLOCK + 2))
    n_blocks = (entered + _BLOCK - 1) // _BLOCK
    for k in prange(n_topics):
        running[k, 0] = 0.0
        for block in range(n_blocks[k]):
            total = np.float32(0)
            for p in range(topic_start[k] + block * _BLOCK, topic_start[k] + min(entered[k], (block + 1) * _BLOCK)):
                total += (
                    state[p].rate
                    * by_age[np.uint16(now - state[p].entry)]
                    * by_idleness[np.uint16(now - state[p].last)]
                )
            running[k, block + 1] = running[k, block] + total
    totals = np.zeros(n_topics + 1)
    for k in range(n_topics):
        totals[k + 1] = totals[k] + running[k, n_blocks[k]]
    # Both pair effects rise, and topics share no class, which bounds them within and across topics.
    within = by_cosine[-1] * by_classes.max()
    across = by_cosine[int((2 - topic_share) * 2000) + 1] * by_classes[0]
    outside = max(0.02, 1 / (1 + (now / 560) ** 2.2))

    for sender in prange(first, stop):
        counter = np.uint64(seed) * np.uint64(0xD1342543DE82EF95) + np.uint64(sender) * np.uint64(0xDA942042E4DD58B5)
        own, mine = place[sender], topic[sender]
        own_total = totals[mine + 1] - totals[mine]
        for row in range(offsets[sender], offsets[sender + 1]):
            u, counter = _uniform(counter)
            v, counter = _uniform(counter)
            if u < outside or totals[-1] == 0:
                cited[row] = -int(2_000_000 + v * 1_930_000)
                continue
            u = (u - outside) / (1 - outside)
            if u < 0.002 and row > offsets[sender]:
                cited[row], flaw[row] = cited[row - 1], flaw[row - 1]
                continue
            if status[sender] != 0 or u < 0.0028:
                cited[row] = int(v * first)
                if status[sender] == 0:
                    flaw[row] = MALFORMED if u < 0.0026 else EMPTY
                continue
            if u < 0.00286:  # itself, or a later patent
                cited[row] = min(sender + int(v * v * v * (status.size - sender)), status.size - 1)
                continue
            flaw[row] = PADDED if u < 0.005 else 0
            while True:
                u, counter = _uniform(counter)
                mass = u * (totals[-1] * across + own_total * (within - across))
                if mass < totals[-1] * across:
                    mass /= across
                    k = min(np.searchsorted(totals, mass, side="right") - 1, n_topics - 1)
                    mass -= totals[k]
                else:
                    k, mass = mine, (mass - totals[-1] * across) / (within - across)
                block = np.searchsorted(running[k, : n_blocks[k] + 1], mass, side="right") - 1
                mass -= running[k, block]
                p, end = (
                    topic_start[k] + block * _BLOCK,
                    topic_start[k] + min(entered[k], (block + 1) * _BLOCK),
                )
                while p < end:
                    mass -= state[p].rate * by_age[now - state[p].entry] * by_idleness[now - state[p].last]
                    if mass < 0:
                        break
                    p += 1
                if p >= end:  # only by rounding
                    continue
                cosine = 0.0
                for j in range(n_styles):
                    cosine += profile[own, j] * profile[p, j]
                cosine = (1 - topic_share) * cosine + (topic_share if k == mine else 0.0)
                pair = int(profile[own, -1]) * 8 + int(profile[p, -1]) if k == mine else 0
                u, counter = _uniform(counter)
                if u * (within if k == mine else across) < by_cosine[int((cosine + 1) * 2000 + 0.5)] * by_classes[pair]:
                    cited[row] = patent[p]
                    break

    indegree, references = counts[0], counts[1]
    for sender in range(first, stop):
        listed = np.sort(
            cited[offsets[sender] : offsets[sender + 1]].astype(np.int64) * 4
            + flaw[offsets[sender] : offsets[sender + 1]] // 2 * flaw[offsets[sender] : offsets[sender + 1]]
        )
        own = place[sender]
        for i in range(listed.size):
            target, misprint = listed[i] >> 2, listed[i] & 3
            if misprint == EMPTY or (i and listed[i] == listed[i - 1]):
                continue
            references[own] += 1
            if status[sender] == 0 and not misprint and 0 <= target < first:
                p = place[target]
                indegree[p] += 1
                state[p].last = now
                state[p].rate = (
                    appeal[p]
                    * by_year[state[p].entry]
                    * by_references[min(references[p], by_references.size - 1)]
                    * by_indegree[min(indegree[p], by_indegree.size - 1)]
                )
        state[own].entry = state[own].last = now
        if status[sender] == 0:
            state[own].rate = (
                appeal[own]
                * by_year[now]
                * by_references[min(references[own], by_references.size - 1)]
                * by_indegree[0]
            )
        entered[topic[sender]] += 1
