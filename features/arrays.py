"""Array types, and the few array idioms that the features share."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Nodes = NDArray[np.int32]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Values = NDArray[Any]


def pair_code(sender: Values, receiver: Values) -> Ints:
    """Give each ordered pair one number, which sorts by sender and then by receiver."""
    return sender.astype(np.int64) << 32 | receiver


def split_code(code: Ints) -> tuple[Nodes, Nodes]:
    """Undo ``pair_code``."""
    return (code >> 32).astype(np.int32), code.astype(np.int32)


def offsets_of(sizes: Values) -> Ints:
    """Turn the sizes of consecutive runs into their boundaries."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(sizes, dtype=np.int64)])


def ranges(first: Values, sizes: Values) -> tuple[Ints, Ints]:
    """Concatenate ``arange(first[i], first[i] + sizes[i])``, and return each element's ``i`` before it.

    >>> ranges(np.array([5, 0]), np.array([2, 1]))
    (array([0, 0, 1]), array([5, 6, 0]))
    """
    row = np.repeat(np.arange(sizes.size), sizes)
    return row, np.arange(row.size) + (first - offsets_of(sizes)[:-1])[row]


def run_starts(*columns: Values) -> Flags:
    """Mark the rows that differ from the row before in any column."""
    starts = np.zeros(columns[0].size, bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def search_runs(ordered: Values, values: Values, side: Literal["left", "right"]) -> Ints:
    """Do what ``np.searchsorted`` does, once for each run of equal ``values``."""
    if values.size and values[0] == values[-1] and (values == values[0]).all():
        return np.full(values.size, np.searchsorted(ordered, values[0], side))
    first = np.flatnonzero(run_starts(values))
    return np.repeat(np.searchsorted(ordered, values[first], side), np.diff(first, append=values.size))


def as_index(ascending: Values) -> Values | slice:
    """Give distinct ascending positions as a slice if they have no gaps, which indexes without a copy."""
    whole = ascending.size and ascending[-1] - ascending[0] == ascending.size - 1
    return slice(ascending[0], ascending[-1] + 1) if whole else ascending


def distinct(values: Values) -> Values:
    """Return the sorted distinct values; on large integer arrays this is much faster than ``np.unique``."""
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]


def window_start(time: Any, window: float) -> Any:
    """Give the earliest time that lies in the window before ``time``.

    Times such as hours, held in days, are rounded, and so is the window. The margin covers those errors, so that an
    event exactly one window earlier always counts.
    """
    return time - (window + 2.0**-52 * (abs(time) + 2 * window))


def just_after(time: Any) -> Any:
    """Return the next representable time, so that ``u < t`` can be written ``just_after(u) <= t``."""
    return np.nextafter(time, np.inf)


def writable(column: Any) -> Values:
    """Turn an Arrow column into NumPy. Numba would compile each kernel a second time for a read-only array."""
    return np.require(column.to_numpy(), requirements=["C", "W"])
