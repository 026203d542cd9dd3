"""``[model] by``: the group of each modelled event."""

from collections.abc import Sequence
from datetime import date
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.durations import Time
from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import GROUP, NO_GROUP, matched_on
from remscale.data_specs.limits import MAX_GROUPS
from remscale.data_specs.manifests import Column
from remscale.features.arrays import Flags, Floats, Values, distinct, just_after, pair_code
from remscale.features.calendar import years_of
from remscale.features.history.events import Rows
from remscale.features.risk_sets.cases import Cases
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.terms.attributes import NodeAttribute, number_values


class EventGroups:
    """A division of the events, which is the same for all members of a risk set. The last level is ``NO_GROUP``."""

    def __init__(self, risk: RiskSet, by: str, breaks: Sequence[Time]) -> None:
        self._risk, self.by = risk, by
        try:
            find = {"category": self._categories, "period": lambda: self._periods(breaks)}.get(by, self._values)
            self._levels = find()
            if len(self._levels) > MAX_GROUPS:
                raise InputError(f"it has {len(self._levels)} groups, and the limit is {MAX_GROUPS}. Merge some.")
        except InputError as error:
            raise InputError(f"[model] by = {by!r}: {error}") from None
        self.column = Column(GROUP, GROUP, levels=(*self._levels, NO_GROUP))

    def of(self, cases: Cases, rows: Rows, modelled: Flags) -> Values:
        """Give the level of each of the cases, which are the ``modelled`` ones among ``rows``."""
        if self.by == "period":
            return np.searchsorted(self._starts, cases.time, "right")
        if self.by == "category":
            category = self._risk.history.events.column(rows, "category").filter(modelled)
            return np.asarray(pc.index_in(category, pa.array(self._levels, pa.string())).fill_null(len(self._levels)))
        return np.searchsorted(self._known, self._attribute.at(getattr(cases, self._side), cases.time))

    def _categories(self) -> list[str]:
        history = self._risk.history
        if "category" not in history.facts.event_columns:
            raise InputError("the events have no column `category`.")
        columns = (history.events.column(chunk, "category") for chunk in history.events.chunks)
        seen = self._risk.sample.categories or (
            name for own in columns for name in own.drop_null().unique().to_pylist()
        )
        return sorted(set(seen))

    def _periods(self, breaks: Sequence[Time]) -> list[str]:
        risk, log, clock = self._risk, self._risk.history.events, self._risk.history.facts.clock
        if breaks:
            self._starts: Floats = np.unique([clock.to_time(time) for time in breaks])
            names = list(map(clock.spell, self._starts.tolist()))
            return [f"before {names[0]}", *(f"{a} to {b}" for a, b in pairwise(names)), f"from {names[-1]}"]
        if not clock.dated:
            raise InputError("times that are no dates have no decades. Give the start of each period in `breaks`.")
        numbers = np.clip([log.count_before(risk.start), log.count_before(just_after(risk.end)) - 1], 0, log.count - 1)
        first, last = years_of(clock, np.sort([log.time_of(number) for number in numbers.tolist()])).astype(int) // 10
        self._starts = np.array([clock.to_time(date(10 * decade, 1, 1)) for decade in range(first + 1, last + 1)])
        return [f"{10 * decade}s" for decade in range(first, last + 1)]

    def _values(self) -> list[str]:
        risk = self._risk
        self._side, name = matched_on(self.by)
        self._attribute = NodeAttribute.of(risk.history, name, as_codes=True)
        is_matched = (self._side, name) in map(matched_on, risk.sample.match) or self._is_of_sequences()
        if not is_matched and not (self._side == "sender" and risk.fixed_sender):
            raise InputError(
                "a risk set would span several groups. To compare pairs within each, add "
                f'match = ["{self.by}"] to [sample].'
            )
        self._known, levels = self._attribute.distinct_values(), self._attribute.levels
        return [levels[int(value)] if levels else f"{value:.15g}" for value in self._known.tolist()]

    def _is_of_sequences(self) -> bool:
        """Tell whether all nodes of a sequence, at this end, have one value of the attribute."""
        sequences, attribute = self._risk.history.sequences, self._attribute
        if sequences is None or attribute.node.size or (self._side == "receiver" and not self._risk.has_receivers):
            return False
        nodes = self._risk.nodes.sends if self._side == "sender" else self._risk.nodes.receives
        both = pair_code(sequences[nodes], number_values(attribute.initial[nodes]) + 1)
        return distinct(both).size == distinct(sequences[nodes]).size
