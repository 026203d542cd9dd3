"""The one linear design: from statistics to the columns that coefficients multiply, for sampled and exact fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import TIME, parse_call, parse_formulas
from remscale.data_specs.records import Record
from remscale.features.arrays import Floats, Values
from remscale.features.terms import Term, columns_of
from remscale.model.fit import require_inputs
from remscale.pipeline.strays import usual_range

Bases = Mapping[str, str | int]  # reference levels, by statistic

MAX_COEFFICIENTS = 1000  # of one product
HOURS = np.linspace(0, 24, 97)  # at which a cyclic curve is shown


@dataclass(frozen=True, slots=True)
class Factor:
    """One input of a product. A categorical one has a column for each level but the reference."""

    statistic: str
    stored: tuple[str, ...]  # the names of its columns in shards
    levels: tuple[str, ...] | None = None
    reference: int = 0  # a position in `levels`
    origin: float = 0.0  # time counts from here,
    usual: tuple[float, ...] | None = None  # and stays within this range if there are strays
    codes: tuple[float, ...] | None = None  # the value of each level; by default, its position
    harmonics: int = 0  # an hour of the day has a sine and a cosine for each

    @property
    def names(self) -> Sequence[str]:
        if self.harmonics:
            return [f"{self.statistic}[{wave} {k + 1}]" for k in range(self.harmonics) for wave in ("sin", "cos")]
        if self.levels is None:
            return self.stored
        return [f"{self.statistic}[{level}]" for place, level in enumerate(self.levels) if place != self.reference]

    @property
    def contrasted_codes(self) -> Floats:
        """The value of each level that has a column."""
        return np.delete(np.array(self.codes or range(len(self.levels or ())), float), self.reference)

    def columns(self, values: Values) -> Floats:
        """Map (stored columns, candidates) to (``names``, candidates). NaN stays NaN."""
        values = values.astype(np.float64, copy=False)
        if self.statistic == TIME:
            return (np.clip(values, self.usual[0], self.usual[1]) if self.usual else values) - self.origin
        if self.harmonics:
            angles = values * (np.arange(1, 1 + self.harmonics) * np.pi / 12)[:, None]
            return np.stack([np.sin(angles), np.cos(angles)], axis=1).reshape(2 * self.harmonics, -1)
        if self.levels is None:
            return values
        return np.where(np.isnan(values), np.nan, values == self.contrasted_codes[:, None])

    def placed(self, of_cases: Floats, base: Bases) -> "Factor":
        """Choose the origin of time, or the reference level, from the values of the cases."""
        if self.statistic == TIME:
            origin, usual = time_origin(of_cases)
            return replace(self, origin=origin, usual=usual)
        if self.levels is None:
            return self
        counts = np.bincount(of_cases[~np.isnan(of_cases)].astype(np.intp), minlength=len(self.levels))
        return replace(self, reference=choose_reference(self.statistic, self.levels, counts > 0, counts, base))


@dataclass(frozen=True)
class Product(Record):
    """The columns of one linear effect: every product of its one or two factors' columns, the last varying fastest.

    If it may be missing, a last column is one where any input is missing, and the others are zero there.

    >>> team = Factor("team", ("team",), levels=("a", "b"))
    >>> product = Product("team:x", (team, Factor("x", ("x",))), may_be_missing=True)
    >>> product.names
    ['team[b]:x', 'missing(team:x)']
    >>> product.columns({"team": np.array([[0, 1, 1]]), "x": np.array([[5, 6, np.nan]])}).tolist()
    [[0.0, 6.0, 0.0], [0.0, 0.0, 1.0]]
    """

    label: str
    factors: tuple[Factor, ...]
    may_be_missing: bool
    suffix: str = ""  # of its names, which says in which group of events it acts

    @property
    def missing_name(self) -> str:
        return f"missing({self.label})"

    @property
    def is_cyclic(self) -> bool:
        return len(self.factors) == 1 and self.factors[0].harmonics > 0

    @cached_property
    def names(self) -> list[str]:
        names = [":".join(parts) + self.suffix for parts in product(*(factor.names for factor in self.factors))]
        return [*names, self.missing_name] if self.may_be_missing else names

    @property
    def optional_names(self) -> list[str]:
        """Name the columns that are dropped, not refused, if the data cannot determine them."""
        if any(factor.levels is not None for factor in self.factors):
            return self.names
        return [self.missing_name] if self.may_be_missing else []

    def columns(self, statistics: Mapping[str, Values], out: Floats | None = None) -> Floats:
        """Map each statistic's (stored columns, candidates) to (``names``, candidates)."""
        first, *others = (factor.columns(statistics[factor.statistic]) for factor in self.factors)
        size = first.shape[1]
        values = (first[:, None] * others[0]).reshape(len(first) * len(others[0]), size) if others else first
        out = np.empty((len(self.names), size)) if out is None else out
        out[: len(values)] = values
        if self.may_be_missing:
            missing = np.isnan(sum(statistics[factor.statistic].sum(axis=0) for factor in self.factors))
            out[-1] = missing
            if missing.any():
                out[:-1, missing] = 0
        return out


class LinearDesign:
    """The products of a model whose effects are all linear, in the user's order."""

    def __init__(self, products: Sequence[Product]) -> None:
        self.products = tuple(products)
        self.factors = [factor for own in products for factor in own.factors]
        self.names = [name for own in products for name in own.names]
        self.optional_names = [name for own in products for name in own.optional_names]
        ends = np.cumsum([0, *(len(own.names) for own in products)]).tolist()
        self.rows = [slice(first, stop) for first, stop in pairwise(ends)]  # of each product, among `names`

    @classmethod
    def of(cls, entries: Sequence[str], terms: Mapping[str, Term]) -> "LinearDesign":
        """Give each of the ``entries`` of a study's ``terms`` a product, from the built statistics."""
        factors = {TIME: Factor(TIME, (TIME,))}
        for name, term in terms.items():
            stored = tuple(column.name for column in columns_of(name, term))
            factors[name] = Factor(name, stored, term.levels, harmonics=term.harmonics)
        products = []
        for formula in parse_formulas(entries):
            inputs = tuple(factors[name] for name in formula.inputs)
            if (size := np.prod([len(factor.names) for factor in inputs])) > MAX_COEFFICIENTS:
                raise InputError(
                    f"Term {formula.label!r} has {size:,} coefficients, and the limit is "
                    f"{MAX_COEFFICIENTS:,}. Merge its levels, or use same()."
                )
            if not size:
                raise InputError(f"Term {formula.label!r} has only one level. Remove it from `terms`.")
            gaps = any(terms[name].may_be_missing for name in formula.inputs if name != TIME)
            products.append(Product(formula.label, inputs, gaps))
        return cls(products)

    def placed(self, statistics: Mapping[str, Floats], time: Floats, base: Bases) -> "LinearDesign":
        """Fit each factor to the cases, which have these ``statistics`` and times."""
        check_base(base, [factor.statistic for factor in self.factors if factor.levels is not None])
        given = {**statistics, TIME: time}
        return LinearDesign(
            [
                replace(own, factors=tuple(f.placed(given[f.statistic], base) for f in own.factors))
                for own in self.products
            ]
        )

    @property
    def time_origin(self) -> float | None:
        return next((factor.origin for factor in self.factors if factor.statistic == TIME), None)

    def matrix(self, statistics: Mapping[str, Floats], time: Floats | float, *, lead: int = 0) -> Floats:
        """Give the columns as (``names``, candidates), below ``lead`` rows of ones."""
        size = next(iter(statistics.values())).shape[1]
        given = {**statistics, TIME: np.broadcast_to(time, (1, size))}
        out = np.empty((lead + len(self.names), size))
        out[:lead] = 1
        for own, rows in zip(self.products, self.rows, strict=True):
            own.columns(given, out[lead:][rows])
        return out

    def matrix_of(self, values: Mapping[str, Values], time: Any) -> Floats:
        """Do the same from one array for each column of the shards. Whatever is missing gives zero."""
        given = require_inputs((name for factor in self.factors for name in factor.stored), values, time)
        statistics = {
            factor.statistic: np.array([np.ravel(given[name]) for name in factor.stored], float)
            for factor in self.factors
            if factor.statistic != TIME
        }
        return np.nan_to_num(self.matrix(statistics, given.get(TIME, 0.0)), copy=False)


def time_origin(times: Floats) -> tuple[float, tuple[float, float] | None]:
    """Give the time from which a product with time counts, the median, and the range less any strays."""
    ordered = np.sort(times)
    usual = usual_range(ordered)
    return float(ordered[len(ordered) // 2]), None if usual == (ordered[0], ordered[-1]) else usual


def check_base(base: Bases, categorical: Sequence[str]) -> None:
    """Refuse a base level for anything but these statistics."""
    for name in base:
        if parse_call(name).canonical not in (parse_call(known).canonical for known in categorical):
            hint = suggest(name, categorical) if categorical else "Remove it."
            raise InputError(f"[model] base has {name!r}, which is no categorical term of this model. {hint}")


def choose_reference(
    statistic: str, levels: Sequence[str], can_anchor: NDArray[np.bool_], counts: NDArray[Any], base: Bases
) -> int:
    """Take the level that ``base`` names, or else that of most cases among those with a finite effect."""
    for name, level in base.items():
        if parse_call(name).canonical == parse_call(statistic).canonical:
            if str(level) not in levels:
                raise InputError(f"[model] base: {name!r} has no level {level!r}. {suggest(str(level), levels)}")
            if not can_anchor[place := levels.index(str(level))]:
                raise InputError(f"[model] base: the level {level!r} of {name!r} has no finite effect. Choose another.")
            return place
    return int(np.argmax(np.where(can_anchor, counts, -1)))
