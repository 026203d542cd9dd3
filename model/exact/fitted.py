"""Fitted Cox and Aalen models. Reading one needs neither the data nor Numba."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from remscale.data_specs.effects import TIME, Z95
from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Values
from remscale.model.archive import load_archive, save_archive
from remscale.model.exact.coding import Coding

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BASELINE = "baseline"
_CURVE_POINTS = 500


@dataclass(frozen=True, eq=False)
class _ExactFit:
    kind: ClassVar[str]
    coding: Coding
    report: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        """Give the counts, coefficients and notes, ready for JSON."""
        return deepcopy(self.report)

    def inputs(self) -> dict[str, dict[str, float] | None]:
        """Name what ``score`` reads, with the code of each level of what is categorical."""
        factors = [factor for effect in self.coding.effects for factor in effect.factors]
        codes = {f.statistic: {level: float(code) for code, level in enumerate(f.levels or ())} for f in factors}
        return {name: codes[f.statistic] or None for f in factors for name in f.stored} | {TIME: None}

    def save(self, path: Path | str) -> None:
        meta = {"kind": self.kind, "coding": self.coding.to_json(), "report": self.report}
        save_archive(path, meta, {field.name: getattr(self, field.name) for field in fields(self)[2:]})

    @classmethod
    def load(cls, path: Path | str) -> Self:
        meta, arrays = load_archive(path)
        if meta["kind"] != cls.kind:
            raise InputError(f"{path} holds a {meta['kind']} model, where {cls.kind} was expected.")
        return cls(Coding.from_json(meta["coding"]), meta["report"], **arrays)


def _table(names: list[str], x: Floats, estimate: Floats, se: Floats) -> dict[str, Values]:
    """Stack curves of shape (terms, points), with their 95% bands."""
    return {
        "term": np.repeat(names, estimate.shape[1]),
        "x": np.broadcast_to(x, estimate.shape).ravel(),
        "estimate": estimate.ravel(),
        "lower": (estimate - Z95 * se).ravel(),
        "upper": (estimate + Z95 * se).ravel(),
    }


@dataclass(frozen=True, eq=False)
class CoxFit(_ExactFit):
    """Arrays follow ``coding.names``. A column that the summary leaves out has no finite estimate."""

    kind: ClassVar[str] = "cox"
    estimate: Floats
    covariance: Floats
    centre: Floats  # the mean over the risk sets
    spread: Floats  # the standard deviation within them
    extent: Floats  # (2, columns): the least and the greatest value among the cases

    def effects(self) -> dict[str, Values]:
        """Tabulate each straight line, centred over the risk sets: ``term, x, estimate, lower, upper``."""
        names = list(self.report["coefficients"])
        shown = [self.coding.names.index(name) for name in names]
        centre = self.centre[shown]
        low, high = np.minimum(self.extent[0, shown], centre), np.maximum(self.extent[1, shown], centre)
        x = np.linspace(low, high, 51, axis=1)
        distance, se = x - centre[:, None], np.sqrt(np.diag(self.covariance))[shown, None]
        return _table(names, x, self.estimate[shown, None] * distance, se * abs(distance))

    def score(self, values: Mapping[str, Values], time: Any = None) -> Floats:
        """Give the log relative rate, from one array of values by column name."""
        return self.estimate @ self.coding.matrix_of(values, time)

    def figure(self) -> "Figure":
        """Draw the coefficients with their 95% intervals."""
        from remscale.model.exact.plots import draw_cox

        return draw_cox(self)


@dataclass(frozen=True, eq=False)
class AalenFit(_ExactFit):
    """Arrays are (times, terms), the terms being those of the summary; NaN where a time was skipped."""

    kind: ClassVar[str] = "aalen"
    times: Floats
    increments: Floats
    variances: Floats

    @property
    def names(self) -> list[str]:
        return list(self.report["coefficients"])

    def effects(self) -> dict[str, Values]:
        """Tabulate the cumulative coefficients with pointwise 95% bands. ``x`` is time."""
        rows = np.linspace(0, self.times.size - 1, min(self.times.size, _CURVE_POINTS)).round().astype(int)
        estimate, variance = (np.nancumsum(a, axis=0)[rows].T for a in (self.increments, self.variances))
        return _table(self.names, self.times[rows], estimate, np.sqrt(variance))

    def smoothed(self, times: Floats | None = None) -> dict[str, Values]:
        """Tabulate the coefficients themselves, as the smoothed slope of the cumulative ones."""
        times = np.linspace(self.times[0], self.times[-1], 200) if times is None else np.asarray(times, float)
        estimate, variance = np.array([self._slope(time, ahead=True) for time in times]).transpose(1, 2, 0)
        return _table(self.names, times, estimate, np.sqrt(variance))

    def score(self, values: Mapping[str, Values], time: Any = None) -> Floats:
        """Give the rate, which may be negative, with coefficients smoothed from events before ``time`` only.

        After the fitted period, or with no time, the coefficients are those of its end.
        """
        matrix = self.coding.matrix_of(values, time)
        matrix = matrix[[self.coding.names.index(name) for name in self.names[1:]]]
        end = np.nextafter(self.times[-1], np.inf)
        at = np.minimum(np.ravel(end if time is None else time), end)
        if not at.size or at.min() == at.max():
            slope = self._slope(at[0] if at.size else end, ahead=False)[0]
            return slope[0] + slope[1:] @ matrix
        distinct, which = np.unique(at, return_inverse=True)
        slopes = np.array([self._slope(time, ahead=False)[0] for time in distinct])[which].T
        return slopes[0] + (slopes[1:] * matrix).sum(axis=0)

    def figure(self) -> "Figure":
        """Draw each cumulative coefficient beside its smoothed slope."""
        from remscale.model.exact.plots import draw_aalen

        return draw_aalen(self)

    def _slope(self, time: float, *, ahead: bool) -> tuple[Floats, Floats]:
        """Smooth with Epanechnikov's kernel, scaled to unit mass within the fitted period."""
        width = self.report["bandwidth"]
        near = slice(*np.searchsorted(self.times, [time - width, time + width if ahead else time]))
        low, high = np.clip((self.times[[0, -1]] - time) / width, -1, 1 if ahead else 0)
        mass = width * (high - high**3 / 3 - low + low**3 / 3) or width
        weight = (1 - ((self.times[near] - time) / width) ** 2) / mass
        return weight @ np.nan_to_num(self.increments[near]), weight**2 @ np.nan_to_num(self.variances[near])
