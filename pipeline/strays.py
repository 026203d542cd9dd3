"""Find the few values, such as a mistyped year, that lie far from all others."""

import numpy as np
from numpy.typing import NDArray

STRAY_SHARE = 0.05  # at most this share of the values, at either end, can be strays


def usual_range(ascending: NDArray[np.float64], most: int | None = None) -> tuple[float, float]:
    """Give the least and the greatest value that is no stray.

    Strays are at most ``most`` values at an end, beyond an empty stretch that is longer than the range of the rest.
    Only the first and the last ``most + 1`` values are looked at, so those between may be left out.

    >>> usual_range(np.array([1074.0, *range(1990, 2030), 9178.0]))
    (1990.0, 2029.0)
    """
    size = len(ascending)
    most = min(int(STRAY_SHARE * size) if most is None else most, (size - 1) // 2)
    lows, highs = ascending[: most + 1], ascending[size - 1 - most :]
    # Beside a point mass, every other value would look far.
    if lows[-1] == highs[0]:
        return float(ascending[0]), float(ascending[-1])
    below = np.flatnonzero(np.diff(lows) > highs[0] - lows[1:])
    low = lows[below[-1] + 1] if below.size else lows[0]
    above = np.flatnonzero(np.diff(highs) > highs[:-1] - low)
    return float(low), float(highs[above[0]] if above.size else highs[-1])
