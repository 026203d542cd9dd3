"""The likelihood of the coefficients and the node effects together, and its penalised maximum.

    F(b, u) = log L(b, u) - b' S b / 2 - u' P u / 2,   with P diagonal

Its Hessian is never formed: L-BFGS needs one pass over the sets for each step, and memory for a few vectors.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from remscale.data_specs.errors import Unidentified
from remscale.features.arrays import Flags, Floats, Nodes, Values
from remscale.model.data.encoding import EncodedSets
from remscale.model.estimators.basis import Basis
from remscale.model.likelihood.sets import add_to_cells, residuals
from remscale.model.line_search import ANY_GAIN, LineSearch
from remscale.model.newton import invert
from remscale.model.nodes import kernels
from remscale.pipeline.runtime.executor import Threads

LEVEL_BYTES = 280  # at the peak: the vectors below, their copies, and one lane's totals
_REMEMBERED = 8  # steps
_MAX_STEPS = 2000  # fits take 10 to 100
_LONGEST_STEP = 2.0  # that a node effect takes by its own gradient


def with_effects(sets: EncodedSets, levels: Nodes, effects: Floats) -> EncodedSets:
    """Put the node effects in the offsets."""
    offset = sets.offset.astype(np.float64) if len(sets.offset) else np.zeros(levels.shape[1:])
    kernels.add_effects(levels, effects, offset)
    return sets._replace(offset=offset)


@dataclass(frozen=True, eq=False)
class LevelledSets:
    """Sampled sets in ``n_parts`` pieces, with their members' levels, which are numbered over all node terms."""

    read: Callable[[int], tuple[EncodedSets, Nodes]]
    n_parts: int
    n_levels: int
    lanes: int  # threads, each with totals of its own

    def in_lanes[Output](self, task: Callable[[Iterator[tuple[EncodedSets, Nodes]]], Output]) -> list[Output]:
        """Give each thread its share of the pieces."""
        lanes = min(self.lanes, self.n_parts)
        shares = (map(self.read, range(first, self.n_parts, lanes)) for first in range(lanes))
        return list(Threads(lanes if lanes > 1 else 0).stream(task, shares))


class JointPoint(NamedTuple):
    """The likelihood, without any penalty. Vectors have the coefficients first, and then the node effects."""

    at: Floats
    log_likelihood: float
    gradient: Floats
    information: Values  # of each node effect by itself


class Joint:
    """One search. What it has learnt of the curvature still serves when the variances change."""

    def __init__(
        self, sets: LevelledSets, basis: Basis, penalty: Floats, information: Floats, start: Floats, is_held: Flags
    ) -> None:
        """``information`` is roughly that of the coefficients. The effects that are held stay at their ``start``."""
        self.sets, self.basis, self.penalty, self.is_held, self.size = sets, basis, penalty, is_held, len(penalty)
        self._inverse, self.trace = invert(information + penalty), list[float]()
        self._steps: deque[tuple[Values, Values]] = deque(maxlen=_REMEMBERED)  # each with the fall of the gradient
        self.solve: Callable[[Floats], Floats] | None = None  # by the whole Hessian, if that is known
        self.point = self._evaluate(start)

    @property
    def coefficients(self) -> Floats:
        return self.point.at[: self.size]

    @property
    def effects(self) -> Floats:
        return self.point.at[self.size :]

    @property
    def table(self) -> Floats:
        return self.basis.table(self.coefficients)

    def objective(self, precision: Floats) -> float:
        at, log_likelihood, *_ = self.point
        return float(log_likelihood - at @ self._penalised(at, precision) / 2)

    def maximise(self, precision: Floats, tolerance: float) -> None:
        """Go on until the squared length of the next step, in standard errors, is within the ``tolerance``."""
        steps = deque(self._completed(*own, precision) for own in self._steps)
        for _ in range(_MAX_STEPS):
            before = self.point
            ascent = before.gradient - self._penalised(before.at, precision)
            ascent[self.size :][self.is_held] = 0
            direction = self._direction(ascent, precision, steps)
            if (decrement := float(direction @ ascent)) < tolerance:
                self._steps.clear()
                self._steps += [(step, fall - self._penalised(step, precision)) for step, fall, _ in self._drain(steps)]
                return
            del ascent
            self._steps.clear()
            search = LineSearch(self.objective(precision), decrement, share=ANY_GAIN)
            while not search.failed:
                self.point = self._evaluate(before.at + search.length * direction)
                if search.accepts(self.objective(precision)):
                    break
            step, fall = self.point.at - before.at, before.gradient - self.point.gradient
            newest = self._completed(step.astype(np.float32), fall.astype(np.float32), precision)
            if newest[2] > 0:
                steps.append(newest)
            if len(steps) > _REMEMBERED:
                steps.popleft()
        raise Unidentified("The node effects did not converge. Use random() in place of fixed(), or more controls.")

    def forget(self) -> None:
        """Give back the memory of the steps."""
        self._steps.clear()

    @staticmethod
    def _drain[Item](items: deque[Item]) -> Iterator[Item]:
        while items:
            yield items.popleft()

    def _completed(self, step: Values, fall: Values, precision: Floats) -> tuple[Values, Values, float]:
        """Add the penalty's part to a fall of the gradient, in place, and give the curvature along its step."""
        fall += self._penalised(step, precision)
        fall[self.size :][self.is_held] = 0
        return step, fall, float(np.einsum("i,i->", step, fall, dtype=np.float64))

    def _penalised(self, vector: Values, precision: Floats) -> Values:
        out = np.empty_like(vector)
        out[: self.size] = self.penalty @ vector[: self.size]
        np.multiply(precision, vector[self.size :], out=out[self.size :], casting="same_kind")
        return out

    def _direction(self, ascent: Floats, precision: Floats, steps: deque[tuple[Values, Values, float]]) -> Floats:
        """Apply L-BFGS's two loops (Nocedal and Wright, algorithm 7.4) around the inverse of the diagonal blocks."""
        if self.solve:
            return self.solve(ascent)
        direction, shares = ascent.copy(), []
        for step, fall, curvature in reversed(steps):
            shares.append(kernels.dot(step, direction) / curvature)
            kernels.add_multiple(fall, -shares[-1], direction)
        floor = abs(ascent[self.size :]) / _LONGEST_STEP + 1e-12
        direction[: self.size] = self._inverse @ direction[: self.size]
        direction[self.size :] /= np.maximum(self.point.information + precision, floor)
        for step, fall, curvature in steps:
            kernels.add_multiple(step, shares.pop() - kernels.dot(fall, direction) / curvature, direction)
        return direction

    def _evaluate(self, at: Floats) -> JointPoint:
        design, table, effects = self.basis.design, self.basis.table(at[: self.size]), at[self.size :]

        def task(pieces: Iterator[tuple[EncodedSets, Nodes]]) -> tuple[float, Floats, Floats]:
            value, by_cell, by_level = 0.0, np.zeros(design.size), np.zeros((effects.size, 2))
            for sets, levels in pieces:
                own, residual = residuals(design, with_effects(sets, levels, effects), table, None)
                add_to_cells(design, sets, residual, by_cell)
                kernels.add_derivatives(levels, residual, by_level)
                value += own
            return value, by_cell, by_level

        (value, by_cell, by_level), *others = self.sets.in_lanes(task)
        while others:
            own = others.pop()
            value, by_cell = value + own[0], by_cell + own[1]
            by_level += own[2]
        self.trace.append(value)
        gradient = np.concatenate([self.basis.pull_back(by_cell) if self.size else by_cell, by_level[:, 0]])
        return JointPoint(at, value, gradient, by_level[:, 1].astype(np.float32))
