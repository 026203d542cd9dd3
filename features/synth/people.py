"""The firms, inventors and places of a synthetic patent system, and the effects that are planted on them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from remscale.features.arrays import Flags, Floats, Nodes

# Coefficients. The kernel takes them in this order.
PLANTED_SLOPES = {
    "same_assignee": 0.8,
    "shared_inventor": 0.7,
    "same_country": 0.4,
    "same_state": 0.3,
    "log1p(distance_km)": -0.1,
}
EXAMINER_SLOPE = 0.8  # on class_jaccard, added for the citations that examiners make
POLICY_EFFECT, POLICY_WEEK = 0.5, 1513  # on treated receivers, from 2005-01-04

# Code, share of the places, states, and the centre in degrees. NA is Namibia, and WA is in two countries.
COUNTRIES = (
    ("US", 0.55, ("CA", "TX", "WA", "NY", "MA", "IL"), (39, -97)),
    ("JP", 0.2, (), (36, 138)),
    ("DE", 0.13, (), (51, 10)),
    ("AU", 0.08, ("WA", "NSW"), (-28, 135)),
    ("NA", 0.04, (), (-22, 17)),
)


@dataclass(frozen=True, slots=True)
class People:
    """-1 stands for none."""

    assignees: Nodes  # (patents, 2)
    inventors: Nodes  # (patents, 3)
    homes: Nodes  # likewise: the location of each
    treated: Flags
    country: Nodes  # by location: a position in COUNTRIES
    state: Nodes  # a position among that country's states
    degrees: Floats  # (locations, 2)

    def profiles(self) -> tuple[Nodes, NDArray[np.float64]]:
        """Give each patent's assignees, inventors, country and state in one row, and its place as a unit vector."""
        place = np.take_along_axis(self.homes, (self.homes >= 0).argmax(axis=1)[:, None], axis=1)[:, 0]
        where = np.where(place[:, None] >= 0, np.c_[self.country, self.state][place], -1)
        north, east = np.radians(self.degrees[place]).T
        position = np.c_[np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
        return np.hstack([self.assignees, self.inventors, where]).astype(np.int32), position


def draw_people(n_patents: int, rng: np.random.Generator) -> People:
    """Firms have sizes by Zipf's law, and a staff of which most live at the firm's seat."""
    n_firms, n_places = n_patents // 20 + 2, int(np.clip(n_patents // 80, 100, 100_000))
    country = rng.choice(len(COUNTRIES), n_places, p=[share for _, share, _, _ in COUNTRIES]).astype(np.int32)
    n_states = np.array([len(states) for _, _, states, _ in COUNTRIES])[country]
    state = np.where(n_states > 0, rng.integers(0, np.maximum(n_states, 1)), -1).astype(np.int32)
    degrees = np.array([centre for *_, centre in COUNTRIES])[country] + rng.normal(0, 3, (n_places, 2))
    degrees[:, 1] += 3 * state.clip(0)

    weights = 1 / np.arange(3, n_firms + 3)
    firms = rng.choice(n_firms, (n_patents, 2), p=weights / weights.sum())
    staff = np.bincount(firms[:, 0], minlength=n_firms) // 2 + 1
    inventors = (np.cumsum(staff) - staff)[firms[:, :1]] + rng.integers(0, staff[firms[:, :1]], (n_patents, 3))
    seats = np.repeat(rng.integers(0, n_places, n_firms), staff)
    homes = np.where(rng.random(seats.size) < 0.5, seats, rng.integers(0, n_places, seats.size))[inventors]
    absent = np.arange(3) >= rng.integers(1, 4, (n_patents, 1))
    inventors[absent], homes[absent | (rng.random(homes.shape) < 0.02)] = -1, -1
    firms[rng.random((n_patents, 1)) >= [0.9, 0.05]] = -1
    assignees, inventors, homes = (own.astype(np.int32) for own in (firms, inventors, homes))
    return People(assignees, inventors, homes, rng.random(n_patents) < 0.3, country, state, degrees.round(4))
