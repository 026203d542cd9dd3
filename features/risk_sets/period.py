"""The period of observation of the timing likelihood, and the times within it at which rates can jump."""

from collections.abc import Iterable

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import HOLDS_FROM
from remscale.features.arrays import Floats
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.terms import Term

_TIME_COLUMNS = {"changes": "time", "globals": "time", "pairs": HOLDS_FROM}


def observed_period(risk: RiskSet, first: float, last: float) -> tuple[float, float]:
    """Give the study's start and end, by default the times of the ``first`` and the ``last`` modelled event."""
    start, end = risk.start if risk.start > -np.inf else float(first), risk.end if risk.end < np.inf else float(last)
    if not start < end:
        raise InputError("The period of observation has no length. Set start and end under [sample].")
    return start, end


def other_jumps(risk: RiskSet, terms: Iterable[Term], start: float, end: float) -> Floats:
    """List at least the times in a period at which a rate can jump, other than those of events, entries and exits."""
    found = [term.jumps(start, end) for term in terms]
    for name, column in _TIME_COLUMNS.items():
        if (table := risk.history.nodes.side_table(name)) is not None and column in table.column_names:
            found.append(table[column].to_numpy())
    return np.concatenate(found)
