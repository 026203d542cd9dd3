"""The calendar years of times."""

from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np

from remscale.data_specs.clock import Clock
from remscale.features.arrays import Floats, Values

if TYPE_CHECKING:
    import pandas as pd


def years_of(clock: Clock, times: Floats) -> Values:
    """Give the year of each of the ascending ``times``, or NaN for -inf. A time that is no date is rounded down.

    >>> years_of(Clock(dated=True), np.array([-np.inf, 364.5, 365])).tolist()
    [nan, 1970.0, 1971.0]
    """
    undated = int(np.searchsorted(times, -np.inf, "right"))
    if not clock.dated or undated == times.size:
        return np.where(np.isinf(times), np.nan, np.floor(times))
    first, last = np.floor(times[[undated, -1]]).astype("datetime64[D]").astype("datetime64[Y]")
    # In the study's time zone, the year may be one on either side of that in UTC.
    years = np.arange(first - np.timedelta64(1, "Y"), last + np.timedelta64(3, "Y"))
    numbers, starts = years.astype(int) + 1970, years.astype("datetime64[D]").astype(float)
    for k in np.flatnonzero((numbers > 1) & (numbers < 9999)):
        starts[k] = clock.to_time(date(numbers[k], 1, 1))
    sizes = np.diff(np.searchsorted(times, starts), prepend=0)
    return np.repeat(np.array([np.nan, *numbers[:-1]], np.float32), sizes)


def moments_of(clock: Clock, times: Floats) -> "pd.DatetimeIndex":
    """Give dated times in the study's time zone."""
    import pandas as pd

    return pd.DatetimeIndex(np.round(times * 86400e6).astype("datetime64[us]"), tz="UTC").tz_convert(clock.zone)


def as_given(clock: Clock, times: Floats) -> Any:
    """Give times as dates, or as the data's own numbers."""
    if clock.dated:
        return moments_of(clock, times)
    return times.round().astype("int64") + clock.origin if clock.origin else times
