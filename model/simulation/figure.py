"""The figure of simulated streams beside the observed one."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from remscale.model.plots.style import ACCENT, LINE, label, panels
from remscale.model.simulation.comparison import StreamFeatures

_POINTS = 300


def draw_simulation(observed: StreamFeatures, simulated: Sequence[StreamFeatures]) -> Figure:
    """Draw the distributions of the degrees, and the running shares of events that repeat, reciprocate and close."""
    thin = {"color": LINE, "linewidth": 0.8, "alpha": max(0.3, 1 / len(simulated))}
    styles = [(own, thin) for own in simulated] + [(observed, {"color": ACCENT})]
    with panels(len(observed.degrees) + len(observed.shares)) as (figure, grid):
        for axes, name in zip(grid, [*observed.degrees, *observed.shares], strict=True):
            for own, style in styles:
                if name in own.degrees:
                    degrees, counts = np.unique(own.degrees[name], return_counts=True)
                    axes.loglog(degrees, np.cumsum(counts[::-1])[::-1], drawstyle="steps-pre", **style)
                else:
                    rows = np.arange(own.shares[name].size)[:: -max(1, own.shares[name].size // _POINTS)]
                    axes.plot(1 + rows, own.shares[name][rows], **style)  # type: ignore[arg-type]
            is_degree = name in observed.degrees
            label(axes, name.capitalize(), "events", "nodes with at least so many" if is_degree else "share so far")
        grid[0].legend(grid[0].lines[-2:], ["simulated", "observed"])
    return figure
