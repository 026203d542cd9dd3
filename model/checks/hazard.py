"""The baseline hazard, and that of a sampled fit by Breslow's estimator with sampling weights."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import TIME
from remscale.features.arrays import Floats
from remscale.model.passes import member_offsets, read_inputs, take_readers
from remscale.model.sampled_fit import SampledFit
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.storage.shards import RowGroup, Shards

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 2000  # about so many event times of a sampled fit are kept


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """The cumulative rate of a pair whose score is zero."""

    time: Floats
    cumulative: Floats  # over the events up to and including that time
    dated: bool

    def figure(self) -> "Figure":
        from remscale.model.plots.style import LINE, label, panels, show_dates

        with panels(1) as (figure, (axes,)):
            axes.step(self.time, self.cumulative, where="post", color=LINE)
            label(axes, "Baseline hazard", "" if self.dated else "time", "cumulative rate at a score of zero")
            if self.dated:
                show_dates(axes.xaxis)
        return figure


def baseline_hazard(fit: SampledFit, shards: Shards, resources: Resources) -> BaselineHazard:
    """Add, for each event, 1 / sum_j w_j exp(score_j) over its members.

    The weights are exp(offset). Unless controls were drawn from the model, they are scaled to sum to the size of the
    risk set: n / m for uniform controls.
    """
    from_model = shards.manifest.sampling is not None and shards.manifest.sampling.proposal == "model"
    stride = -(-shards.n_events // _POINTS)
    firsts = np.cumsum([0, *(group.n_events for group in shards.groups)]).tolist()

    def task(item: tuple[RowGroup, int]) -> tuple[Floats, Floats, float, float]:
        group, first = item
        arrays = read_inputs(shards, group, [*fit.columns, TIME], ["risk_set_size", "n_members", "offset"])
        if not arrays["risk_set_size"].all():
            raise InputError("The baseline hazard needs the sizes of the risk sets, which a prepared table lacks.")
        score, offset = fit.score(arrays), member_offsets(arrays, shards.members)
        offset = np.zeros(score.shape) if offset is None else offset
        if not from_model:
            offset = offset + np.log(arrays["risk_set_size"]) - np.logaddexp.reduce(offset)
        running = np.cumsum(1 / np.exp(score + offset).sum(0))
        time = arrays[TIME][0]
        times = np.unique(np.r_[time[-first % stride :: stride], time[-1]])
        return (
            times,
            running[np.searchsorted(time, times, "right") - 1],
            time[0],
            running[np.searchsorted(time, time[0], "right") - 1],
        )

    points: dict[float, float] = {}
    total = 0.0
    readers = take_readers(shards, len(fit.design.inputs), Budget(resources))
    for times, running, start, at_start in readers.stream(task, zip(shards.groups, firsts, strict=False)):
        if start in points:  # tied events go on from the group before
            points[start] = total + at_start
        points |= zip(times.tolist(), (total + running).tolist(), strict=True)
        total += running[-1]
    return BaselineHazard(np.array(list(points)), np.array(list(points.values())), shards.clock.dated)
