"""Give one side of a panel the scale and the ticks of an input."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from remscale.data_specs.formula import TIME
from remscale.model.design.knots import Axis, short
from remscale.model.plots.style import plain, show_dates


def scale_axis(axes: Axes, axis: Axis, side: str = "x") -> str:
    """Give one side of a panel the scale and the ticks of an input, and return its label."""
    ruler = getattr(axes, f"{side}axis")
    low, high, centre, width = axis.knots[0], axis.knots[-1], axis.centre, axis.width
    if axis.levels is not None:
        rotation = 60 if side == "x" and sum(map(len, axis.levels)) > 30 else 0
        every = -(-len(axis.levels) // 20)
        names = [plain(level[:24]) for level in axis.levels[::every]]
        ruler.set_ticks(np.arange(len(axis.levels))[::every], names, rotation=rotation)
        return ""
    if axis.name == TIME and axis.unit:
        show_dates(ruler)
        return ""
    ruler.set_major_locator(MaxNLocator(5, integer=bool((axis.knots % 1 == 0).all()), steps=[1, 2, 5, 10]))
    if not width or abs(axis.places - (axis.knots - low) / (high - low)).max() < 0.3:
        return axis.unit
    functions = (lambda x: np.arcsinh((x - centre) / width), lambda u: centre + width * np.sinh(u))
    getattr(axes, f"set_{side}scale")("function", functions=functions)
    ruler.set_ticks(_round_ticks(axis))
    ruler.set_minor_locator(NullLocator())
    ruler.set_major_formatter(FuncFormatter(lambda x, _: short(x)))
    return f"{axis.unit}, log-like scale" if axis.unit else "log-like scale"


def _round_ticks(axis: Axis) -> list[float]:
    """Pick well-spaced round numbers on a stretched scale, the roundest first."""
    low, high = axis.knots[0], axis.knots[-1]
    powers = 10.0 ** np.arange(np.floor(np.log10(max(abs(low), abs(high)))), -13, -1)
    round_numbers = [0.0, *(sign * step * power for step in (1, 3) for power in powers for sign in (1, -1))]
    others = [float(f"{x:.{digits}g}") for digits in (1, 2, 4) for x in axis.knots[::8]]
    whole = (axis.knots % 1 == 0).all()
    ticks: dict[float, float] = {}
    for x in (*round_numbers, *others):
        if len(ticks) >= 3 and x not in round_numbers:
            break
        place = float(np.interp(x, axis.knots, axis.places))
        if low <= x <= high and not (whole and x % 1) and all(abs(place - p) > 0.17 for p in ticks.values()):
            ticks[x] = place
    return sorted(ticks)
