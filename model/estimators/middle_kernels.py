"""Add up the scores of sampled sets by group. ``middle.py`` has the formula."""

from typing import Any, NamedTuple

import numpy as np

from remscale.features.arrays import Flags, Floats, Ints
from remscale.model.design.cells import CURVE_CELLS, SURFACE_SIDE
from remscale.model.design.table_kernels import Positions
from remscale.pipeline.runtime.compiled import allocating_kernel, inline_kernel, kernel

N_HUB_FLAGS = 2**16


class CellRows(NamedTuple):
    """A basis by cell: cell c adds ``values[c, :size[c]]`` to the coefficients from ``first[c]`` on."""

    values: Floats
    first: Ints
    size: Ints


@inline_kernel
def _hash(key: Any) -> Any:
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(0xD6E8FEB86659FD93)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(32))


@inline_kernel
def _is_drawn(hashed: Any, share: float) -> bool:
    return (hashed >> np.uint64(40)) < share * 2**24


@inline_kernel
def _add(source: Floats, amount: float, out: Floats) -> None:
    factor = out.dtype.type(amount)
    for k in range(out.size):
        out[k] += factor * source[k]


@inline_kernel
def _add_cell(rows: CellRows, cell: int, amount: float, out: Floats) -> None:
    if amount != 0:
        _add(rows.values[cell], amount, out[rows.first[cell] : rows.first[cell] + rows.size[cell]])


@inline_kernel
def _fill_member(
    rows: CellRows, positions: Positions, n_curves: int, linear: Floats, member: int, event: int, out: Floats
) -> None:
    """Give a member's value of each of the basis' columns."""
    for k in range(out.size):
        out[k] = 0.0
    for curve in range(n_curves):
        position = np.int64(positions[curve, member, event])
        cell, share = curve * CURVE_CELLS + (position >> 8), (position & 255) / 256
        _add_cell(rows, cell, 1 - share, out)
        _add_cell(rows, cell + 1, share, out)
    for surface in range((len(positions) - n_curves) // 2):
        row = np.int64(positions[n_curves + 2 * surface, member, event])
        column = np.int64(positions[n_curves + 2 * surface + 1, member, event])
        cell = n_curves * CURVE_CELLS + surface * SURFACE_SIDE**2 + (row >> 8) * SURFACE_SIDE + (column >> 8)
        down, across = (row & 255) / 256, (column & 255) / 256
        _add_cell(rows, cell, (1 - down) * (1 - across), out)
        _add_cell(rows, cell + 1, (1 - down) * across, out)
        _add_cell(rows, cell + SURFACE_SIDE, down * (1 - across), out)
        _add_cell(rows, cell + SURFACE_SIDE + 1, down * across, out)
    for k in range(len(linear)):
        _add_cell(rows, rows.size.size - len(linear) + k, linear[k, member, event], out)


@kernel
def fill_members(
    rows: CellRows, positions: Positions, n_curves: int, linear: Floats, member: Ints, event: Ints, out: Floats
) -> None:
    """Do the same for some members, in a row each."""
    for i in range(member.size):
        _fill_member(rows, positions, n_curves, linear, member[i], event[i], out[i])


@inline_kernel
def _add_square(vector: Floats, amount: float, hashed: Any, out: Floats) -> None:
    """Add the square of ``amount * vector`` to a square matrix, or itself with a random sign to a sketch's row."""
    if len(out) == vector.size:
        for k in range(vector.size):
            _add(vector, amount * amount * vector[k], out[k])
    else:
        _add(vector, amount if hashed & np.uint64(1) else -amount, out[(hashed >> np.uint64(1)) % np.uint64(len(out))])


@kernel
def flag_hubs(keys: Ints, flags: Flags) -> None:
    for key in keys:
        flags[_hash(key) % np.uint64(N_HUB_FLAGS)] = True


@inline_kernel
def _weight_of(key: int, hubs: Flags, share: float, event_is_drawn: bool) -> float:
    """Weigh a member so that products of two are unbiased. A hub's events are sampled, and other groups whole."""
    if share == 1:
        return 1.0
    if hubs[_hash(key) % np.uint64(N_HUB_FLAGS)]:
        return 1 / share if event_is_drawn else 0.0
    return 1 / np.sqrt(share) if _is_drawn(_hash(key), share) else 0.0


@allocating_kernel
def add_scores(
    rows: CellRows, positions: Positions, n_curves: int, linear: Floats, chance: Floats, weight: Floats,
    event_ids: Ints, keys: Ints, n_keys: Ints, hubs: Flags, share: float,
    totals: Floats, squares: Floats, expected: Floats,
) -> None:  # fmt: skip
    """Add each group's score in each set to its row of ``totals[g]``, and its square to ``squares[g]``.

    ``keys`` is (groupings, groups of a member, members, events); in grouping g a member has ``n_keys[g]``. ``chance``
    is each member's fitted probability. The last of ``squares`` gets those of whole sets. A key beyond the rows shares
    one, with a random sign. Only a ``share`` of the groups is visited. ``expected`` is for ``Groupings.square``.
    """
    n_groupings, most_keys, n_members, n_events = keys.shape
    most = most_keys * n_members
    x, mean = np.empty((n_members, totals.shape[2]), totals.dtype), np.empty(totals.shape[2], totals.dtype)
    scores, mass = np.empty((most, mean.size), totals.dtype), np.empty(most)
    # Of each group that the set has: its key; where it is first met, among the members' keys; and its weight.
    key_of, leader, worth = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most)
    # An open-addressed table from keys to those groups, whose slots are free unless they have the present stamp.
    group_in, stamps, stamp = np.empty(4 * most, np.int64), np.zeros(4 * most, np.int64), 0
    for event in range(n_events):
        identity = _hash(event_ids[event])
        is_drawn = _is_drawn(_hash(identity), share)
        is_needed = is_drawn
        for g in range(n_groupings):
            for end in range(0 if is_needed else n_keys[g]):
                for member in range(n_members):
                    is_needed |= _weight_of(keys[g, end, member, event], hubs[g], share, is_drawn) > 0
        if not is_needed or weight[event] == 0:
            continue
        mean[:] = 0
        for member in range(n_members):
            if chance[member, event] > 0 or member == 0:
                _fill_member(rows, positions, n_curves, linear, member, event, x[member])
                _add(x[member], chance[member, event], mean)
        for member in range(n_members):
            if chance[member, event] > 0 or member == 0:
                _add(mean, -1.0, x[member])
        # Sets are sampled as their cases are in the first grouping, so that squares which should cancel do.
        counts = is_drawn
        if n_groupings:
            counts = _weight_of(keys[0, 0, 0, event], hubs[0], share, is_drawn) > 0
        if counts:
            _add_square(x[0], weight[event] / np.sqrt(share), _hash(identity), squares[-1])
        for g in range(n_groupings):
            stamp, n_groups = stamp + 1, 0
            for place in range(n_members * n_keys[g]):
                member, end = (place >> 1, place & 1) if n_keys[g] == 2 else (place, 0)
                key, own = keys[g, end, member, event], chance[member, event]
                if member and own == 0:
                    continue
                slot = np.int64((_hash(key) >> np.uint64(32)) * np.uint64(stamps.size) >> np.uint64(32))
                while stamps[slot] == stamp and key_of[group_in[slot]] != key:
                    slot = (slot + 1) % stamps.size
                if stamps[slot] != stamp:
                    stamps[slot], group_in[slot], leader[n_groups], mass[n_groups] = stamp, n_groups, place, 0.0
                    key_of[n_groups], worth[n_groups] = key, weight[event] * _weight_of(key, hubs[g], share, is_drawn)
                    if worth[n_groups] != 0:
                        scores[n_groups] = 0
                    n_groups += 1
                if worth[group_in[slot]] != 0:
                    mass[group_in[slot]] += own
                    _add(x[member], own, scores[group_in[slot]])
            for group in range(n_groups):
                key, amount = key_of[group], worth[group]
                if amount != 0:
                    hashed = _hash(_hash(key))
                    row = (
                        key
                        if 0 <= key < totals.shape[1]
                        else np.int64((hashed >> np.uint64(1)) % np.uint64(totals.shape[1]))
                    )
                    amount = amount if hashed & np.uint64(1) else -amount
                    if (
                        share == 1 or hubs[g, _hash(key) % np.uint64(N_HUB_FLAGS)]
                    ):  # among so many, only hubs have leverage
                        expected[g, row, 0] += abs(amount) * mass[group] * (1 - mass[group])
                        _add(scores[group], amount, expected[g, row, 1:])
                    if leader[group] >= n_keys[g]:
                        amount /= -max(1 - mass[group], 1e-9)
                    else:
                        scores[group] = x[0]
                    _add(scores[group], amount, totals[g, row])
                    _add_square(
                        scores[group],
                        abs(amount),
                        _hash(identity + np.uint64(leader[group])),
                        squares[g],
                    )
