"""What a store's times mean: their unit, their origin, and the time zone of their calendar."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from remscale.data_specs.durations import Time
from remscale.data_specs.errors import InputError
from remscale.data_specs.settings.sample import Sample

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Clock:
    """Dated times are days since 1970 began in UTC. Others are the data's own numbers, less ``origin``."""

    dated: bool = False
    unit: str | None = None  # None: the study does not say
    zone: str = "UTC"
    origin: int = 0

    def to_time(self, value: Time, *, end_of_day: bool = False) -> float:
        """Put a time from the study on this scale. A date is its first moment, or with ``end_of_day`` its last."""
        if isinstance(value, str):
            value = _parse(value)
        if not isinstance(value, date):
            if self.dated and value in range(1700, 2200):
                raise InputError(
                    f"The data's times are dates, so {value:.0f} could be a year or days since 1970. "
                    f"Write a date, such as {value:.0f}-{'12-31' if end_of_day else '01-01'}."
                )
            return float(value - self.origin)
        if not self.dated:
            raise InputError(f"The study gives the date {value}, but the data's times are numbers. Use one.")
        if isinstance(value, datetime):
            moment = value if value.tzinfo else value.replace(tzinfo=ZoneInfo(self.zone))
            # The same arithmetic as the readers', so that a bound equals the time of an event that is on it.
            return (moment - _EPOCH) // timedelta(microseconds=1) / 86400e6
        if end_of_day:
            return math.nextafter(self.to_time(value + timedelta(1)), -math.inf) if value < date.max else math.inf
        return self.to_time(datetime.combine(value, time()))

    def period(self, sample: Sample) -> tuple[float, float]:
        """Put the first and the last modelled time on this scale."""
        start = -math.inf if sample.start is None else self.to_time(sample.start)
        end = math.inf if sample.end is None else self.to_time(sample.end, end_of_day=True)
        if not start <= end:
            raise InputError(f"[sample] start = {sample.start} is not before end = {sample.end}.")
        return start, end

    def spell(self, value: float) -> str:
        """Write a time as the study would.

        >>> Clock(True, "days", "Europe/Paris").spell(18261 + 23 / 24)
        '2020-01-01'
        """
        if not self.dated:
            return f"{value:.15g}" if not self.origin else str(round(value) + self.origin)
        try:
            moment = (_EPOCH + timedelta(value)).astimezone(ZoneInfo(self.zone))
        except OverflowError:
            return f"about the year {1970 + value / 365.25:.0f}"
        return moment.replace(tzinfo=None).isoformat(" ", "seconds").removesuffix(":00").removesuffix(" 00:00")


def _parse(text: str) -> int | float | date:
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return float(text) if "." in text else int(text)
    try:
        return date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a time. Write a number, or a date as 2001-12-31.") from None
