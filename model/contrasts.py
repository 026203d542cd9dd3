"""Differences between two values of one effect, with their uncertainty."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import IN_GROUP, parse_call, parse_formula
from remscale.features.arrays import Floats
from remscale.model.archive import Arrays
from remscale.model.design.effects import Effect
from remscale.model.variance import Contrast, Variance


@dataclass(frozen=True, eq=False)
class EffectVariance:
    """The uncertainty of one effect, in the basis of the splines or of the linear coefficients."""

    matrix: Floats  # (cells, coefficients)
    attained: Floats  # the coefficients at the maximum
    variance: Variance

    def interval(self, rows: Floats, estimate: Floats, below: Floats, above: Floats) -> tuple[Floats, Floats]:
        """Put margins around the ``estimate`` of ``rows`` times the coefficients.

        A network may fall short of the maximum, by an error that no variance describes. The splines reach it, so the
        interval is stretched to hold theirs too.
        """
        attained = rows @ self.attained
        return np.minimum(estimate, attained) - below, np.maximum(estimate, attained) + above

    def to_arrays(self) -> Arrays:
        arrays = {"matrix": self.matrix, "attained": self.attained, "model": self.variance.model}
        return arrays if self.variance.clustered is None else arrays | {"clustered": self.variance.clustered}

    @classmethod
    def from_arrays(cls, arrays: Arrays, freedom: float | None) -> Self:
        return cls(arrays["matrix"], arrays["attained"], Variance(arrays["model"], arrays.get("clustered"), freedom))


def contrast_of(
    effect: Effect, cells: Floats, uncertainty: EffectVariance | None, start: Floats, end: Floats
) -> Contrast:
    """Compare an effect of one input at ``end`` with the same at ``start``. The two have one shape, of one axis."""
    (axis,) = effect.axes

    def change(own: Floats) -> Floats:
        own = np.ascontiguousarray(own)
        return effect.evaluate(own, {axis.name: end}) - effect.evaluate(own, {axis.name: start})

    estimate = change(cells)
    if uncertainty is None:
        return Contrast(estimate, *np.full((3, estimate.size), np.nan))
    rows = np.array([change(column) for column in uncertainty.matrix.T]).reshape(-1, estimate.size).T
    margin = uncertainty.variance.margin(rows)
    return Contrast(estimate, uncertainty.variance.error(rows), *uncertainty.interval(rows, estimate, margin, margin))


def find_main_effects(term: str, labels: Iterable[str]) -> list[str]:
    """Find a term among the ``labels`` of the effects of one input, however it is spaced, in each group or in one.

    >>> labels = ["age | a", "age | b", "year"]
    >>> find_main_effects("linear(age)", labels), find_main_effects("age | b", labels)
    (['age | a', 'age | b'], ['age | b'])
    """
    name, _, group = term.partition(IN_GROUP)
    wanted, known = (
        parse_call(parse_formula(name).label).canonical,
        {label: label.partition(IN_GROUP) for label in labels},
    )
    found = [label for label, own in known.items() if parse_call(own[0]).canonical == wanted and group in ("", own[2])]
    if not found:
        raise InputError(f"{term!r} is no effect of one input in this model. {suggest(term, known)}")
    return found
