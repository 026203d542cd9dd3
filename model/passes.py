"""What every pass over the shards shares: reading row groups within a bound on memory, and dealing them out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.formula import TIME
from remscale.data_specs.schemas import OWN_TIME
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.storage.shards import RowGroup, Shards

_WORKING_BYTES = 24  # for each value of a group: as Arrow holds it, as NumPy does, and as it is encoded


def take_readers(shards: Shards, n_columns: int, budget: Budget) -> Threads:
    """Claim room, in a quarter of what is left, for threads that each work on ``n_columns`` of a row group."""
    group_bytes = shards.largest_group * shards.members * (n_columns + 2) * _WORKING_BYTES
    return Threads(budget.take_workers(group_bytes, share=0.25))


def read_inputs(
    shards: Shards, group: RowGroup, inputs: Sequence[str], fields: Sequence[str] = ()
) -> dict[str, NDArray[Any]]:
    """Read ``fields``, and each input with shape (members, events), time included."""
    arrays = shards.read(group, list(dict.fromkeys([*inputs, *fields])))
    if TIME in inputs:
        own = shards.read(group, [OWN_TIME])[OWN_TIME]
        arrays[TIME] = own if len(own) else np.broadcast_to(arrays[TIME], (shards.members, group.n_events))
    return arrays


def real_members(n_members: NDArray[np.int16], members: int) -> NDArray[np.bool_]:
    """Mark, with shape (members, events), the members that are not padding."""
    return np.arange(members, dtype=n_members.dtype)[:, None] < n_members


def member_offsets(arrays: dict[str, NDArray[Any]], members: int) -> NDArray[np.float64] | None:
    """Combine ``offset`` and ``n_members``: padding gets -inf. None means zero throughout."""
    offset = arrays["offset"].astype(np.float64, copy=False) if len(arrays["offset"]) else None
    if arrays["n_members"].min(initial=members) == members:
        return offset
    return np.where(real_members(arrays["n_members"], members), 0.0 if offset is None else offset, -np.inf)


def spread_groups(n_groups: int, size: int, seed: int, epoch: int) -> list[list[int]]:
    """Deal row groups into sets of at most ``size``, each with one group from every stretch of the period."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0, epoch)))
    n_sets = -(-n_groups // size)
    sets: list[list[int]] = [[] for _ in range(n_sets)]
    for first in range(0, n_groups, max(n_sets, 1)):
        for group, target in zip(range(first, n_groups), rng.permutation(n_sets), strict=False):
            sets[target].append(group)
    return sets
