"""From the study's ``terms`` and a survey of the shards to a design, refusing terms that cannot be fitted."""

from dataclasses import dataclass, replace
from itertools import combinations, pairwise, product

import numpy as np

from remscale.data_specs.effects import TIME, Effect, parse_effects
from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.model.design import CURVE_KNOTS, SURFACE_KNOTS, Design, Form, Term
from remscale.model.knots import Axis, choose_reference, place_knots, time_origin
from remscale.model.newton import unidentified
from remscale.model.survey import Survey, take_survey
from remscale.pipeline.resources import Resources
from remscale.pipeline.shards import Column, Shards

_SHARED_TREND = 0.995  # correlation of two inputs' differences within risk sets
_MAX_LINEAR_CELLS = 2000
# A weight is held with its gradient, Adam's two moments, working copies and a copy in double precision.
_WEIGHT_BYTES, _ACTIVATION_BYTES = 40, 24
_NETWORK_SHARE = 0.5  # of the memory setting


@dataclass(frozen=True, slots=True)
class Plan:
    """A design, with what was learnt in making it."""

    design: Design
    survey: Survey
    notes: tuple[str, ...]


def make_plan(shards: Shards, settings: Model, resources: Resources) -> Plan:
    """Survey the shards, and give each term its form and its knots."""
    effects = _list_effects(shards, settings)
    inputs = list(dict.fromkeys(name for effect in effects for name in effect.inputs))
    survey = take_survey(shards, inputs, resources)
    columns = {column.name: column for column in shards.columns}
    columns[TIME] = Column(TIME, TIME, "days since 1970" if shards.dated else "")
    notes = [note for effect in effects for note in _check(effect, survey, columns, settings)]

    # A surface is centred along both inputs, so it has no room for their main effects.
    for effect in [effect for effect in effects if len(effect.inputs) == 2 and not effect.linear]:
        for name in effect.inputs:
            if survey.extents[name].varies and all(other.inputs != (name,) for other in effects):
                effects.insert(effects.index(effect), Effect(name, (name,), linear=False))
                notes.append(f"The main effect of {name!r} was added for {effect.label!r}.")

    mains = {e.label: e for e in effects if len(e.inputs) == 1 and columns[e.label].levels is None}
    trendless, natural = set(), set()
    for year, age in _find_shared_trends([columns[name] for name in mains], survey):
        natural |= {year, age}
        if mains[year].linear:
            notes.append(f"{year!r} and {age!r} share a trend within risk sets, so only their sum is precise.")
        else:
            trendless.add(year)
            notes.append(
                f"{year!r} and {age!r} share a trend within risk sets. "
                f"The curve of {year!r} is held to no linear trend, and {age!r} carries it."
            )

    terms = []
    for effect in effects:
        form: Form = "linear" if effect.linear else "curve" if len(effect.inputs) == 1 else "surface"
        count = CURVE_KNOTS if len(effect.inputs) == 1 else SURFACE_KNOTS
        axes = tuple(_make_axis(columns[name], survey, count, name in natural) for name in effect.inputs)
        if effect.linear and TIME in effect.inputs:
            origin, usual = time_origin(survey.sample[TIME][0])
            axes = tuple(replace(a, origin=origin, usual=usual) if a.name == TIME else a for a in axes)
            notes.append(f"In {effect.label!r}, time counts from {shards.clock.spell(origin)}, the median event's.")
        extents = [survey.extents[name] for name in effect.inputs]
        missing = form != "surface" and any(e.missing_cases + e.missing_controls for e in extents)
        terms.append(Term(effect.label, form, axes, missing, effect.label in trendless))
    design = Design(tuple(terms))
    if (n_linear := design.size - design.first_linear) > _MAX_LINEAR_CELLS:
        raise InputError(f"The terms have {n_linear} coefficients; the limit is {_MAX_LINEAR_CELLS}. Use fewer.")
    if settings.kind == "dream":
        _check_networks(design, settings, resources)
    return Plan(design, survey, tuple(notes))


def _check_networks(design: Design, settings: Model, resources: Resources) -> None:
    """Refuse networks that the memory cannot hold, and settings for networks where there is none."""
    count, usual = sum(term.has_network for term in design.terms), Model()
    for key in () if count else ("architecture", "dropout", "ridge", "lasso"):
        if getattr(settings, key) != getattr(usual, key):
            raise InputError(f"[model] {key} would do nothing, since no term of this model is a curve. Remove it.")
    weights = sum(wide * out for wide, out in pairwise(settings.layers))
    needed = count * (weights * _WEIGHT_BYTES + sum(settings.layers) * CURVE_KNOTS * _ACTIVATION_BYTES) / _NETWORK_SHARE
    if needed > resources.memory_bytes:
        raise InputError(
            f"{count} networks of this architecture, with {weights:,} weights each, need about {needed / 1e9:.1f} GB. "
            'Choose a smaller architecture, or raise memory = "..." in [run].'
        )


def _list_effects(shards: Shards, settings: Model) -> list[Effect]:
    """Parse the terms, with one effect for each column of a statistic that has many."""
    statistics = dict.fromkeys(column.statistic for column in shards.columns)
    written = parse_effects(settings.terms) or [Effect(s, (s,), False) for s in statistics]
    effects: dict[frozenset[str], Effect] = {}
    for effect in written:
        spellings = [
            [TIME] if name == TIME else [column.name for column in shards.columns_of(name)] for name in effect.inputs
        ]
        # The elements of a vector get a coefficient each, in every kind of model.
        linear = effect.linear or settings.kind == "linear" or any(len(names) > 1 for names in spellings)
        for inputs in product(*spellings):
            if frozenset(inputs) in effects:
                raise InputError(f"Term {':'.join(inputs)!r} is listed twice. Remove one from `terms`.")
            effects[frozenset(inputs)] = Effect(":".join(inputs), inputs, linear)
    if not effects:
        raise InputError("The shards hold no terms. List some in the study's `terms`.")
    return list(effects.values())


def _check(effect: Effect, survey: Survey, columns: dict[str, Column], settings: Model) -> list[str]:
    extents = [survey.extents[name] for name in effect.inputs]
    if any(np.isnan(extent.low) for extent in extents):
        raise unidentified(effect.label, "is missing for every case and control")
    if not any(extent.varies for extent in extents):
        raise unidentified(effect.label, "is constant within every risk set")
    if len(extents) == 2:
        for name, extent in zip(effect.inputs, extents, strict=True):
            if extent.low == extent.high:
                raise unidentified(effect.label, f"has an input, {name!r}, with a single value")
        return []
    (extent,) = extents
    one_sided = extent.control_above != extent.control_below
    if not one_sided or settings.kind == "linear" or columns[effect.label].levels is not None:
        return []  # Newton's method finds what separates in a linear model
    side = "below" if extent.control_above else "above"
    reason = f"separates cases from controls: no control is {side} its case"
    if effect.linear:
        raise unidentified(effect.label, reason)
    return [f"{effect.label!r} {reason}. The sign of its effect can be trusted, and its size cannot."]


def _make_axis(column: Column, survey: Survey, count: int, natural: bool) -> Axis:
    extent = survey.extents[column.name]
    if column.levels is None:
        sample = np.r_[survey.sample[column.name].ravel(), extent.low, extent.high]
        return place_knots(column.name, column.unit, sample[~np.isnan(sample)], count, natural=natural)
    codes = np.array(sorted(extent.codes), float)
    if len(codes) > count:
        raise InputError(
            f"Term {column.name!r} has {len(codes)} levels. The limit is {CURVE_KNOTS}, and {SURFACE_KNOTS} "
            "in an interaction. Merge the rare levels, or use same()."
        )
    levels = tuple(column.levels[int(code)] for code in codes)
    counts = (survey.sample[column.name][0, :, None] == codes).sum(axis=0)
    reference = choose_reference(np.isin(codes, list(extent.chosen & extent.passed_over)), counts)
    return Axis(column.name, column.unit, codes, np.linspace(0, 1, len(codes)), levels=levels, reference=reference)


def _find_shared_trends(columns: list[Column], survey: Survey) -> list[tuple[str, str]]:
    """List (year, age) pairs: inputs that differ, but whose differences within risk sets are proportional."""
    pairs = [(y.name, a.name) for y, a in product(columns, columns) if (y.role, a.role) == ("year", "age")]
    names = [column.name for column in columns if column.role is None]
    values = {name: np.nan_to_num(survey.sample[name]) for name in names}
    gaps = {name: np.nan_to_num(survey.sample[name][0] - survey.sample[name][1]) for name in names}
    norms = {name: np.linalg.norm(gap) for name, gap in gaps.items()}
    for pair in combinations([name for name in names if np.count_nonzero(gaps[name]) >= 20], 2):
        one, other = pair
        if abs(gaps[one] @ gaps[other]) < _SHARED_TREND * norms[one] * norms[other]:
            continue
        if abs(np.corrcoef(values[one].ravel(), values[other].ravel())[0, 1]) > _SHARED_TREND:
            continue  # one repeats the other: that is collinearity
        # Unless a name says which is the date, it is the coarser of the two.
        year, age = sorted(pair, key=lambda name: (not _sounds_dated(name), len(np.unique(values[name]))))
        pairs.append((year, age))
    return pairs


def _sounds_dated(name: str) -> bool:
    return any(word in name.lower() for word in ("year", "date", "pub", "entry", "cohort"))
