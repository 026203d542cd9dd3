"""From statistics to the columns of a linear model: dummies, products and indicators of missing values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from remscale.data_specs.effects import TIME, parse_effects
from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Values
from remscale.model.knots import choose_reference, time_origin

if TYPE_CHECKING:
    from remscale.features.terms import Term

MAX_COEFFICIENTS = 1000


@dataclass(frozen=True, slots=True)
class Factor:
    """One input of an effect. A categorical one has a column for each level but the reference."""

    statistic: str
    stored: Sequence[str]  # the names of its columns in shards
    levels: Sequence[str] | None
    reference: int = 0
    origin: float = 0.0  # time counts from here,
    usual: Sequence[float] | None = None  # and stays within this range if there are strays

    @property
    def names(self) -> Sequence[str]:
        if self.levels is None:
            return self.stored
        return [f"{self.statistic}[{level}]" for code, level in enumerate(self.levels) if code != self.reference]

    def code(self, values: Floats) -> Floats:
        if self.statistic == TIME:
            return np.clip(values, *self.usual or (None, np.inf)) - self.origin
        if self.levels is None:
            return values
        others = np.delete(np.arange(len(self.levels)), self.reference)
        return np.where(np.isnan(values), np.nan, values == others[:, None])

    def placed(self, of_cases: Floats) -> "Factor":
        """Choose the origin of time, or the reference level, from the values of the cases."""
        if self.statistic == TIME:
            origin, usual = time_origin(of_cases)
            return replace(self, origin=origin, usual=usual)
        if self.levels is None:
            return self
        counts = np.bincount(of_cases[~np.isnan(of_cases)].astype(np.intp), minlength=len(self.levels))
        return replace(self, reference=choose_reference(counts > 0, counts))


@dataclass(frozen=True, slots=True)
class Coded:
    """The columns of one effect. A missing value gives zeros, and a one in the last column."""

    label: str
    factors: Sequence[Factor]
    may_be_missing: bool

    @property
    def names(self) -> list[str]:
        names = [":".join(parts) for parts in product(*(factor.names for factor in self.factors))]
        return names + [f"missing({self.label})"] * self.may_be_missing

    @property
    def optional(self) -> list[str]:
        """Name the columns that are dropped, not refused, if the data cannot determine them."""
        if any(factor.levels is not None for factor in self.factors):
            return self.names
        return self.names[-1:] if self.may_be_missing else []

    def fill(self, statistics: Mapping[str, Floats], out: Floats) -> Floats:
        """Write the columns as the rows of ``out``."""
        first, *others = (factor.code(statistics[factor.statistic]) for factor in self.factors)
        values = (first[:, None] * others[0]).reshape(-1, first.shape[1]) if others else first
        out[: len(values)] = values
        if self.may_be_missing:
            missing = np.isnan(sum(statistics[factor.statistic].sum(axis=0) for factor in self.factors))
            out[-1] = missing
            if missing.any():
                out[:-1, missing] = 0
        return out


class Coding:
    """All columns of a model, in the user's order."""

    def __init__(self, effects: Sequence[Coded]) -> None:
        self.effects = tuple(effects)
        self.names: list[str] = []
        self.rows: list[slice] = []
        for effect in effects:
            self.rows.append(slice(len(self.names), len(self.names) + len(effect.names)))
            self.names += effect.names
        self.optional = [name for effect in effects for name in effect.optional]

    @classmethod
    def plan(cls, entries: Sequence[str], terms: Mapping[str, "Term"]) -> "Coding":
        """Code the ``entries`` of a study's ``terms``."""
        from remscale.features.terms import columns_of

        factors = {TIME: Factor(TIME, [TIME], None)} | {
            name: Factor(name, [column.name for column in columns_of(name, term)], term.levels)
            for name, term in terms.items()
        }
        effects = []
        for effect in parse_effects(entries):
            inputs = [factors[name] for name in effect.inputs]
            if (size := np.prod([len(factor.names) for factor in inputs])) > MAX_COEFFICIENTS:
                raise InputError(
                    f"Term {effect.label!r} has {size:,} coefficients, and the limit is "
                    f"{MAX_COEFFICIENTS:,}. Merge its levels, or use same()."
                )
            if not size:
                raise InputError(f"Term {effect.label!r} has only one level. Remove it from `terms`.")
            gaps = any(terms[name].may_be_missing for name in effect.inputs if name != TIME)
            effects.append(Coded(effect.label, inputs, gaps))
        return cls(effects)

    def placed(self, statistics: Mapping[str, Floats], time: Floats) -> "Coding":
        """Fit each factor to the cases, which have these ``statistics`` and times."""
        given = {**statistics, TIME: time}
        return Coding([replace(e, factors=[f.placed(given[f.statistic]) for f in e.factors]) for e in self.effects])

    @property
    def time_origin(self) -> float | None:
        return next((f.origin for effect in self.effects for f in effect.factors if f.statistic == TIME), None)

    def matrix(self, statistics: Mapping[str, Floats], time: Floats | float, *, lead: int = 0) -> Floats:
        """Give the columns as (columns, candidates), below ``lead`` rows of ones."""
        size = next(iter(statistics.values())).shape[1]
        given = {**statistics, TIME: np.broadcast_to(time, (1, size))}
        out = np.empty((lead + len(self.names), size))
        out[:lead] = 1
        for effect, rows in zip(self.effects, self.rows, strict=True):
            effect.fill(given, out[lead:][rows])
        return out

    def matrix_of(self, values: Mapping[str, Values], time: Any) -> Floats:
        """Do the same from one array for each column of the shards."""
        factors = [factor for effect in self.effects for factor in effect.factors]
        given = {**values, **({} if time is None else {TIME: time})}
        if absent := [name for factor in factors for name in factor.stored if name not in given]:
            raise InputError(f"The model needs values of {', '.join(map(repr, absent))} to give a score.")
        statistics = {
            factor.statistic: np.array([np.ravel(given[name]) for name in factor.stored], float)
            for factor in factors
            if factor.statistic != TIME
        }
        return np.nan_to_num(self.matrix(statistics, given.get(TIME, 0.0)), copy=False)

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(effect) for effect in self.effects]

    @classmethod
    def from_json(cls, effects: list[dict[str, Any]]) -> "Coding":
        return cls([Coded(e["label"], [Factor(**f) for f in e["factors"]], e["may_be_missing"]) for e in effects])
