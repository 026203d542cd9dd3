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


@inline_kernel
def _closeness(people: NDArray[np.int32], position: NDArray[np.float64], slopes: Any, one: int, other: int) -> float:
    """Give the rate that people and places add to a pair, over the most that they can."""
    ours, theirs, same_assignee, shared_inventor = people[one], people[other], False, False
    for i in range(2):
        same_assignee |= ours[i] >= 0 and (ours[i] == theirs[0] or ours[i] == theirs[1])
    for i in range(2, 5):
        shared_inventor |= ours[i] >= 0 and (ours[i] == theirs[2] or ours[i] == theirs[3] or ours[i] == theirs[4])
    same_country = ours[5] >= 0 and ours[5] == theirs[5]
    same_state = same_country and ours[6] >= 0 and ours[6] == theirs[6]
    chord = 0.0
    for i in range(3):
        chord += (position[one, i] - position[other, i]) ** 2
    km = 12742 * np.arcsin(min(np.sqrt(chord) / 2, 1.0)) if min(ours[5], theirs[5]) >= 0 else 5000.0
    score = slopes[0] * (same_assignee - 1) + slopes[1] * (shared_inventor - 1)
    return np.exp(score + slopes[2] * (same_country - 1) + slopes[3] * (same_state - 1) + slopes[4] * np.log1p(km))


@inline_kernel
def _update_rate(p: int, status: int, appeal: Any, state: Any, counts: Any, rates: tuple[Any, ...]) -> None:
    """Set the part of a patent's rate that changes only with its own events."""
    by_year, _, by_references, by_indegree, _, _, _ = rates
    if status == 0:
        state[p].rate = (
            appeal[p]
            * by_year[state[p].entry]
            * by_references[min(counts[1, p], by_references.size - 1)]
            * by_indegree[min(counts[0, p], by_indegree.size - 1)]
        )


@parallel_kernel
def cite(
    now: int,
    senders: NDArray[np.int32],
    newcomers: NDArray[np.int32],
    n_granted: int,
    seed: int,
    topic_share: float,
    status: NDArray[np.int8],
    topic: NDArray[np.int8],
    entry: NDArray[np.int16],
    offsets: NDArray[np.int64],
    cited: NDArray[np.int32],
    flaw: NDArray[np.int8],
    layout: tuple[Any, ...],
    state: NDArray[Any],
    counts: NDArray[np.int32],
    rates: tuple[Any, ...],
    dice: NDArray[np.int64],
    week: NDArray[np.int16],
    first_category_week: int,
    people: NDArray[np.int32],
    position: NDArray[np.float64],
    slopes: NDArray[np.float64],
) -> None:
    """Fill in what the ``senders`` cite in week ``now``, add that to the history, and let the ``newcomers`` enter."""
    patent, place, topic_start, entered, profile, appeal = layout
    _, by_age, _, _, by_idleness, by_cosine, by_classes = rates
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
    withins = by_cosine[-1] * by_classes[0].max(), by_cosine[-1] * by_classes[1].max()
    across = by_cosine[int((2 - topic_share) * 2000) + 1] * by_classes[0, 0]
    outside = max(0.02, 1 / (1 + (now / 560) ** 2.2))

    for number in prange(senders.size):
        sender = senders[number]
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
                cited[row] = int(v * n_granted)
                if status[sender] == 0:
                    flaw[row] = MALFORMED if u < 0.0026 else EMPTY
                continue
            if u < 0.00286:  # itself, or a later patent
                cited[row] = min(sender + int(v * v * v * (status.size - sender)), status.size - 1)
                continue
            flaw[row] = PADDED if u < 0.005 else 0
            examiner = int(week[sender] >= first_category_week and (dice[sender] + row - offsets[sender]) % 3 == 0)
            within = withins[examiner]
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
                if p >= end or p == own:  # the first only by rounding
                    continue
                cosine = 0.0
                for j in range(n_styles):
                    cosine += profile[own, j] * profile[p, j]
                cosine = (1 - topic_share) * cosine + (topic_share if k == mine else 0.0)
                pair = int(profile[own, -1]) * 8 + int(profile[p, -1]) if k == mine else 0
                u, counter = _uniform(counter)
                u *= within if k == mine else across
                rate = by_cosine[int((cosine + 1) * 2000 + 0.5)] * by_classes[examiner, pair]
                if u < rate and (not people.size or u < rate * _closeness(people, position, slopes, sender, patent[p])):
                    cited[row] = patent[p]
                    break

    indegree, references = counts[0], counts[1]
    for sender in newcomers:
        state[place[sender]].entry = state[place[sender]].last = now
        entered[topic[sender]] += 1
    for sender in senders:
        listed = np.sort(
            cited[offsets[sender] : offsets[sender + 1]].astype(np.int64) * 4
            + flaw[offsets[sender] : offsets[sender + 1]] // 2 * flaw[offsets[sender] : offsets[sender + 1]]
        )
        for i in range(listed.size):
            target, misprint = listed[i] >> 2, listed[i] & 3
            if misprint == EMPTY or (i and listed[i] == listed[i - 1]):
                continue
            references[place[sender]] += 1
            if status[sender] == 0 and not misprint and 0 <= target != sender and entry[target] < now:
                indegree[place[target]] += 1
                state[place[target]].last = now
                _update_rate(place[target], status[target], appeal, state, counts, rates)
    for changed in (senders, newcomers):
        for sender in changed:
            _update_rate(place[sender], status[sender], appeal, state, counts, rates)
