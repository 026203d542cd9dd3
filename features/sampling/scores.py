"""A pilot fit as plain tables, from which any candidate's score is looked up.

A value is reduced to the top 16 bits of a float32, and scores are whole numbers of ``1 / STEPS``. So a lookup is one
load, sums are exact, and a fit's last digits, which vary with the hardware, do not change a draw.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.formula import TIME
from remscale.features.arrays import Floats, Values

STEPS = 32  # for each unit of log rate: rounding then moves a rate by 1.6% at most
N_CODES = 2**16


def code_of(values: Values, origin: float) -> NDArray[np.uint32]:
    """Round ``values - origin`` to 8 significant bits, and number the result. NaN has numbers of its own.

    >>> value_of_codes(1900.0)[code_of(np.array([1976, np.nan]), 1900.0)]
    array([1976.,   nan])
    """
    bits = (values - origin if origin else values).astype(np.float32).view(np.uint32)
    bits += np.uint32(2**15)
    bits >>= np.uint32(16)
    return bits


def value_of_codes(origin: float) -> Floats:
    """Give the value for which each code stands."""
    with np.errstate(invalid="ignore"):
        return (np.arange(N_CODES, dtype=np.uint32) << 16).view(np.float32).astype(np.float64) + origin


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """One effect. With one input, ``steps`` is by its code. With two, it is by the ``bins`` of their codes."""

    inputs: tuple[str, ...]  # columns, or TIME
    origins: tuple[float, ...]
    steps: NDArray[np.int16]
    bins: NDArray[np.uint8]  # (2, N_CODES), or empty

    def look_up(self, columns: Mapping[str, Values]) -> NDArray[np.int16]:
        codes = [code_of(columns[name], origin) for name, origin in zip(self.inputs, self.origins, strict=True)]
        if len(codes) == 1:
            return self.steps.take(codes[0])
        return self.steps[self.bins[0].take(codes[0]), self.bins[1].take(codes[1])]


def score_of(tables: Iterable[ScoreTable], columns: Mapping[str, Values], time: Floats) -> Floats:
    """Sum the effects whose inputs are all among ``columns`` and the time."""
    given, steps = {**columns, TIME: time}, np.zeros(time.size, np.int32)
    for table in tables:
        if given.keys() >= set(table.inputs):
            steps += table.look_up(given)
    return steps / STEPS
