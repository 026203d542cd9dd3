"""Lengths of time written with a unit, such as ``5min``."""

import re
from datetime import date, datetime
from fractions import Fraction
from typing import Literal

from remscale.data_specs.errors import InputError

Time = int | float | datetime | date | str  # as a study spells one
TimeUnit = Literal[
    "nanoseconds", "microseconds", "milliseconds", "seconds", "minutes", "hours", "days", "weeks", "years"
]

_DAY = 86_400
# Each unit's length in seconds, and its short names. There is no `m`, which could be minutes or months.
_UNITS = {
    "nanoseconds": (Fraction(1, 10**9), "ns"),
    "microseconds": (Fraction(1, 10**6), "us"),
    "milliseconds": (Fraction(1, 10**3), "ms"),
    "seconds": (Fraction(1), "s sec secs"),
    "minutes": (Fraction(60), "min mins"),
    "hours": (Fraction(3600), "h hr hrs"),
    "days": (Fraction(_DAY), "d"),
    "weeks": (Fraction(7 * _DAY), "w"),
    "years": (Fraction(1461, 4) * _DAY, "y yr yrs"),
}
_SECONDS = {name: length for unit, (length, short) in _UNITS.items() for name in (unit, unit[:-1], *short.split())}


def duration(name: str, value: float | str, unit: str | None) -> float:
    """Give the positive length ``value`` in ``unit``, the unit of the data's times. A number is already in it.

    ``name`` is the option's, for messages. ``unit`` is None where the times are numbers of an unstated unit.

    >>> duration("window", "90min", "hours"), duration("window", 2, None)
    (1.5, 2.0)
    """
    if isinstance(value, str):
        parts = re.fullmatch(r"\s*(\d{1,18}(?:\.\d{1,18})?)\s*([a-z]+)\s*", value.lower())
        if parts and parts[2] in _SECONDS and float(parts[1]):
            if unit is None:
                raise InputError(
                    f"{name} = {value!r} has a unit, and the data's times are plain numbers. Say what they count, "
                    'as with time_unit = "seconds" in [data].'
                )
            return float(Fraction(parts[1]) * _SECONDS[parts[2]] / _SECONDS[unit])
    elif not isinstance(value, bool) and value > 0:
        return float(value)
    raise InputError(f'{name} must be a positive number, or a length such as "30s", "5min", "2h", "7d", "4w" or "1y".')
