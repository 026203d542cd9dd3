"""Fitted Cox and Aalen models. Reading one needs neither the data nor Numba."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import TIME
from remscale.data_specs.summaries import Z95, AalenSummary, Coefficient, CoxSummary, ExactSummary
from remscale.features.arrays import Floats, Values
from remscale.model.archive import Arrays
from remscale.model.fit import Fit
from remscale.model.linear_design import HOURS, LinearDesign, Product
from remscale.model.variance import Contrast, Variance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BASELINE = "baseline"
_CURVE_POINTS = 500


@dataclass(frozen=True, eq=False)
class _ExactFit(Fit):
    """Every field after these two is an array, and is stored under its name."""

    summary_class: ClassVar[type[ExactSummary]]

    design: LinearDesign
    report: ExactSummary

    def inputs(self) -> dict[str, dict[str, float] | None]:
        inputs: dict[str, dict[str, float] | None] = {TIME: None}
        for factor in self.design.factors:
            codes = {level: float(code) for code, level in enumerate(factor.levels or ())}
            inputs |= dict.fromkeys(factor.stored, codes or None)
        return inputs

    def to_archive(self) -> tuple[dict[str, Any], Arrays]:
        meta = {"coding": [product.to_json() for product in self.design.products], "report": self.summary()}
        return meta, {own.name: getattr(self, own.name) for own in fields(self)[2:]}

    @classmethod
    def from_archive(cls, meta: dict[str, Any], arrays: Arrays) -> Self:
        design = LinearDesign(list(map(Product.from_json, meta["coding"])))
        return cls(design, cls.summary_class.from_json(meta["report"]), **arrays)


def _table(names: list[str], x: Floats, estimate: Floats, margin: Floats) -> dict[str, Values]:
    """Stack curves of shape (terms, points), with the half-widths of their bands."""
    return {
        "term": np.repeat(names, estimate.shape[1]),
        "x": np.broadcast_to(x, estimate.shape).ravel(),
        "estimate": estimate.ravel(),
        "lower": (estimate - margin).ravel(),
        "upper": (estimate + margin).ravel(),
    }


@dataclass(frozen=True, eq=False)
class CoxFit(_ExactFit):
    """Arrays follow ``design.names``. A column that the summary leaves out has no finite estimate."""

    kinds = ("cox",)
    summary_class = CoxSummary

    report: CoxSummary
    estimate: Floats
    covariance: Floats
    centre: Floats  # the mean over the risk sets
    spread: Floats  # the standard deviation within them
    extent: Floats  # (2, columns): the least and the greatest value among the cases
    clustered: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # the sandwich, if there is one

    @property
    def variance(self) -> Variance:
        return Variance(self.covariance, self.clustered if self.clustered.size else None, self.report.cluster_freedom)

    @property
    def slopes(self) -> dict[str, Coefficient]:
        """The summary's coefficients, but for the intercept."""
        return {name: row for name, row in self.report.coefficients.items() if name in self.design.names}

    @property
    def _shown(self) -> list[int]:
        return [self.design.names.index(name) for name in self.slopes]

    def effects(self) -> dict[str, Values]:
        """Tabulate each line or cyclic curve, centred over the risk sets: ``term, x, estimate, lower, upper``."""
        tables, shown, unit = [], set(self._shown), np.eye(len(self.estimate))
        for product, rows in zip(self.design.products, self.design.rows, strict=True):
            lines = {}
            if product.is_cyclic:
                lines[product.label] = (
                    HOURS,
                    (product.columns({product.label: HOURS[None]}).T - self.centre[rows]) @ unit[rows],
                )
            for j in () if product.is_cyclic else sorted(shown.intersection(range(rows.start, rows.stop))):
                x = np.linspace(min(self.extent[0, j], self.centre[j]), max(self.extent[1, j], self.centre[j]), 51)
                lines[self.design.names[j]] = x, np.outer(x - self.centre[j], unit[j])
            for name, (x, distance) in lines.items():
                tables.append(_table([name], x, (distance @ self.estimate)[None], self.variance.margin(distance)[None]))
        tables = tables or [_table([], *np.empty((3, 0, 0)))]
        return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

    def score(self, values: Mapping[str, Values], time: Any = None) -> Floats:
        """Give the log relative rate, from one array of values by column name."""
        return self.estimate @ self.design.matrix_of(values, time)

    def effect_inputs(self) -> dict[str, tuple[str, ...]]:
        return {own.label: tuple(factor.stored[0] for factor in own.factors) for own in self.design.products}

    def with_only(self, labels: Collection[str]) -> Self:
        kept = [pair for pair in zip(self.design.products, self.design.rows, strict=True) if pair[0].label in labels]
        estimate = np.concatenate([self.estimate[rows] for _, rows in kept])
        return replace(self, design=LinearDesign([product for product, _ in kept]), estimate=estimate)

    def main_effects(self) -> list[str]:
        return [own.label for own in self.design.products if len(own.factors) == 1 and len(own.factors[0].stored) == 1]

    def contrast(self, label: str, start: Floats, end: Floats) -> Contrast:
        rows = np.zeros((start.size, self.estimate.size))
        for product, columns in zip(self.design.products, self.design.rows, strict=True):
            if product.label == label:
                rows[:, columns] = (product.columns({label: end[None]}) - product.columns({label: start[None]})).T
        estimate, margin = rows @ self.estimate, self.variance.margin(rows)
        return Contrast(estimate, self.variance.error(rows), estimate - margin, estimate + margin)

    def anchored(self, anchors: Mapping[str, float]) -> Self:
        centre = self.centre.copy()
        for product, rows in zip(self.design.products, self.design.rows, strict=True):
            if (label := product.label) not in anchors:
                continue
            if product.factors[0].levels is not None:
                raise InputError(f"The levels of {label!r} have a line each, which cannot be anchored. Use a contrast.")
            at = product.factors[0].columns(np.array([[anchors[label]]]))[:, 0]
            centre[rows][: at.size] = at
        return replace(self, centre=centre)

    def figure(self) -> "Figure":
        """Draw the coefficients with their 95% intervals."""
        from remscale.model.plots.exact import draw_cox

        return draw_cox(
            replace(self.report, coefficients=self.slopes),
            self.spread[self._shown],
            self.variance.margin(np.eye(len(self.estimate))[self._shown]),
        )


@dataclass(frozen=True, eq=False)
class AalenFit(_ExactFit):
    """Arrays are (times, terms), the terms being those of the summary; NaN where a time was skipped."""

    kinds = ("aalen",)
    summary_class = AalenSummary

    report: AalenSummary
    times: Floats
    increments: Floats
    variances: Floats

    @property
    def names(self) -> list[str]:
        return list(self.report.coefficients)

    def effects(self) -> dict[str, Values]:
        """Tabulate the cumulative coefficients with pointwise 95% bands. ``x`` is time."""
        rows = np.linspace(0, self.times.size - 1, min(self.times.size, _CURVE_POINTS)).round().astype(int)
        estimate, variance = (np.nancumsum(a, axis=0)[rows].T for a in (self.increments, self.variances))
        return _table(self.names, self.times[rows], estimate, Z95 * np.sqrt(variance))

    def smoothed(self, times: Floats | None = None) -> dict[str, Values]:
        """Tabulate the coefficients themselves, as the smoothed slope of the cumulative ones."""
        times = np.linspace(self.times[0], self.times[-1], 200) if times is None else np.asarray(times, float)
        estimate, variance = np.array([self._slope(time, ahead=True) for time in times]).transpose(1, 2, 0)
        return _table(self.names, times, estimate, Z95 * np.sqrt(variance))

    def score(self, values: Mapping[str, Values], time: Any = None) -> Floats:
        """Give the rate, which may be negative, with coefficients smoothed from events before ``time`` only.

        After the fitted period, or with no time, the coefficients are those of its end.
        """
        matrix = self.design.matrix_of(values, time)
        matrix = matrix[[self.design.names.index(name) for name in self.names[1:]]]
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
        from remscale.model.plots.exact import draw_aalen

        return draw_aalen(self.report, self.effects(), self.smoothed())

    def _slope(self, time: float, *, ahead: bool) -> tuple[Floats, Floats]:
        """Smooth with Epanechnikov's kernel, scaled to unit mass within the fitted period."""
        width = self.report.bandwidth
        near = slice(*np.searchsorted(self.times, [time - width, time + width if ahead else time]))
        low, high = np.clip((self.times[[0, -1]] - time) / width, -1, 1 if ahead else 0)
        mass = width * (high - high**3 / 3 - low + low**3 / 3) or width
        weight = (1 - ((self.times[near] - time) / width) ** 2) / mass
        return weight @ np.nan_to_num(self.increments[near]), weight**2 @ np.nan_to_num(self.variances[near])
