"""The one rule for the length of a step towards a maximum."""

from dataclasses import dataclass

# A Newton step on a quadratic gains half of what its slope promises, so any share below that accepts it in full.
_SUFFICIENT = 0.15
# With exact second derivatives, the next step corrects an overshoot for less than halving costs, so any gain will do.
ANY_GAIN = 1e-4
_ROUNDING = 1e-12  # of a long sum, relative to it; this hides the gain of a last, tiny step
_SHORTEST = 2.0**-60  # a shorter step changes no digit


@dataclass
class LineSearch:
    """Halves a step until it gains a share of what its slope promises (Armijo's condition).

    The caller evaluates each trial, so that several searches can share one pass over the events.

    >>> search = LineSearch(value=-1.0, slope=8.0)  # from x = 0 by a step of 4, on -(x - 1)^2
    >>> while not search.accepts(-((4 * search.length - 1) ** 2)):
    ...     pass
    >>> search.length
    0.25
    """

    value: float  # at the start
    slope: float  # the derivative along the whole step, at the start
    length: float = 1.0  # of the next trial, in whole steps
    share: float = _SUFFICIENT

    def accepts(self, trial: float) -> bool:
        """Judge the value at ``length``, and halve ``length`` if it is refused. NaN is refused."""
        if trial >= self.value + self.share * self.length * self.slope - _ROUNDING * abs(self.value):
            return True
        self.length /= 2
        return False

    @property
    def failed(self) -> bool:
        """Whether the step has become too short to move anything."""
        return self.length < _SHORTEST
