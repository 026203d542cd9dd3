"""What the controls of a timing fit say about the whole period: its intercept, and its information."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from remscale.data_specs.summaries import Coefficient
from remscale.features.arrays import Floats
from remscale.model.design.effects import Inputs
from remscale.model.estimators.basis import Basis
from remscale.model.estimators.estimate import Estimate
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.passes import read_inputs
from remscale.model.variance import Variance
from remscale.pipeline.storage.shards import Shards

_MOST_VALUES = 2**27  # controls times coefficients. Controls are in random order, so the first are a sample
_AT_ONCE = 2**22  # values


class PeriodMoments(NamedTuple):
    """Moments of the basis' columns over all members and times, weighted by the fitted rate."""

    level: float  # the log rate at a score of zero, by which the period's expected events are its observed ones
    mean: Floats
    information: Floats
    n_events: int

    @classmethod
    def of(cls, problem: SampledProblem, point: Estimate) -> "PeriodMoments":
        """Take them from the controls alone.

        The sets' own information also has the spread of the cases, which is wider where the model is wrong. The
        estimate follows the pilot to the exact fit, and so varies as that does.
        """
        design, shards = problem.design, problem.likelihood.cache.shards
        basis = point.maximum.basis if point.maximum else None
        width, n_controls, origin = 1 + (basis.size if basis else 0), 0, None
        moments = np.zeros((width, width))
        for values in _controls(shards, design.inputs, _AT_ONCE // width):
            rows = np.array([design.score(point.table, values) + values["offset"], *_columns(basis, values)])
            origin = rows.mean(axis=1) if origin is None else origin
            rows -= origin[:, None]
            root, rows[0] = np.exp(rows[0] / 2), 1
            rows *= root
            moments, n_controls = moments + rows @ rows.T, n_controls + root.size
            if n_controls * width >= _MOST_VALUES:
                break
        assert origin is not None
        mean, level = moments[0, 1:] / moments[0, 0], np.log(n_controls / shards.members / moments[0, 0]) - origin[0]
        spread = moments[1:, 1:] / moments[0, 0] - np.outer(mean, mean)
        return cls(
            float(level), mean + origin[1:], spread * shards.n_events * (1 - 1 / shards.members), shards.n_events
        )

    def intercept(self, variance: Variance | None) -> Coefficient:
        """Give the level the variance of a Poisson count, plus that of the mean score."""
        if variance is None:
            return Coefficient(self.level)
        own, count = variance.of_combinations(self.mean[None]), 1 / self.n_events
        clustered = None if own.clustered is None else own.clustered + count
        return Variance(own.model + count, clustered).coefficient(self.level, 0)


def _controls(shards: Shards, inputs: Sequence[str], size: int) -> Iterator[Inputs]:
    for group in shards.groups:
        controls = {name: x[1:].ravel() for name, x in read_inputs(shards, group, inputs, ["offset"]).items()}
        for first in range(0, controls["offset"].size, size):
            yield {name: x[first : first + size] for name, x in controls.items()}


def _columns(basis: Basis | None, values: Inputs) -> list[Floats]:
    return [
        part.effect.evaluate(np.array(cells), values)
        for part in (basis.parts if basis else ())
        for cells in part.matrix.T
    ]
