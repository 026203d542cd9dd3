"""Terms that compare where two nodes are."""

from collections.abc import Sequence

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Nodes, Values
from remscale.features.history.history import History
from remscale.features.terms.attributes import NodeAttribute, Same, joint_codes, number_values, single_sets
from remscale.features.terms.base import Term, term
from remscale.features.terms.hints import Hint, Near
from remscale.pipeline.storage.event_store import Sets

EARTH_RADIUS_KM = 6371.0088  # the mean


@term("same_country", "country")
class SameCountry(Same):
    def hints(self) -> Sequence[Hint]:
        return []  # any draw is often from the sender's country, or state


@term("same_state")
class SameState(SameCountry):
    """Zero between two countries, whether or not their states are known."""

    def __init__(self, history: History) -> None:
        super().__init__(history, "state")
        self._country = SameCountry(history, "country")
        self.may_be_missing |= self._country.may_be_missing

    def positive_pairs(self) -> Sets | None:
        states, countries = self._attribute, self._country._attribute
        if states.node.size or countries.node.size:
            return None
        return single_sets(joint_codes([number_values(own.initial) for own in (countries, states)]))

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        country = self._country.values(sender, receiver, time)
        return np.where(country == 0, 0.0, country * super().values(sender, receiver, time))


@term("distance_km")
class GreatCircleDistance(Term):
    """By the haversine formula, from attributes in degrees."""

    unit = "km"
    symmetric = True

    def __init__(self, history: History, latitude: str = "latitude", longitude: str = "longitude") -> None:
        super().__init__(history)
        self._name = f"{latitude} and {longitude}"
        self._angles = [NodeAttribute.of(history, name, as_codes=False) for name in (latitude, longitude)]
        for name, angle, limit in zip((latitude, longitude), self._angles, (90, 360), strict=True):
            if angle.levels is not None or (np.abs(angle.initial) > limit).any():
                raise InputError(f"{name!r} must hold degrees, from -{limit} to {limit}.")
        self.may_be_missing = any(angle.has_gaps for angle in self._angles)

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        (north, other_north), (east, other_east) = ((a.at(sender, time), a.at(receiver, time)) for a in self._angles)
        # Differences are taken in double precision. Single then keeps six digits, and its sines are far quicker.
        across, along, one, other = (
            np.radians(degrees.astype(np.float32))
            for degrees in ((north - other_north) / 2, (east - other_east) / 2, north, other_north)
        )
        haversine = np.sin(across) ** 2 + np.cos(one) * np.cos(other) * np.sin(along) ** 2
        return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(haversine.clip(0, 1)))

    def hints(self) -> Sequence[Hint]:
        return [Near(self._name, self._tiles)]

    def _tiles(self, sample: Nodes, k: int) -> Nodes:
        """Cut the map into k strips of longitude, and each into k tiles, that hold equal shares of the sample."""
        north, east = (angle.initial for angle in self._angles)
        known = ~np.isnan(north + east)
        sample, cells = sample[known[sample]], np.full(north.size, k * k, np.int32)
        strip = _quantile_of(east, east[sample], k)
        for number in range(k):
            inside = known & (strip == number)
            cells[inside] = number * k + _quantile_of(north[inside], north[sample[inside[sample]]], k)
        return cells


def _quantile_of(values: Floats, sample: Floats, k: int) -> Values:
    return np.searchsorted(np.sort(sample)[np.arange(1, k) * sample.size // k] if sample.size else sample, values)
