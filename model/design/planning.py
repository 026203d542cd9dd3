"""From the study's ``terms`` and a survey of the shards to a design, refusing terms that cannot be fitted."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from remscale.data_specs.errors import InputError, Unidentified
from remscale.data_specs.formula import GROUP, IN_GROUP, TIME, Formula, parse_formulas, split_node_terms
from remscale.data_specs.manifests import Column
from remscale.data_specs.model import Model
from remscale.model.design.cells import CURVE_KNOTS, SURFACE_KNOTS
from remscale.model.design.effects import Curve, Effect, Group, Linear, Surface
from remscale.model.design.knots import Axis, place_knots
from remscale.model.design.survey import Survey, take_survey
from remscale.model.design.table import Design
from remscale.model.linear_design import HOURS, check_base, choose_reference, time_origin
from remscale.model.newton import unidentified
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.shards import Shards

_SHARED_TREND = 0.995  # correlation of two inputs' differences within risk sets
_MAX_LINEAR_CELLS = 2000


@dataclass(frozen=True, slots=True)
class Plan:
    """A design, with what was learnt in making it."""

    design: Design
    survey: Survey
    notes: tuple[str, ...]
    group_sizes: dict[str, int]  # events, by the name of each group


def make_plan(shards: Shards, settings: Model, resources: Resources) -> Plan:
    """Survey the shards, and give each entry of ``settings.terms`` its kind of effect and its knots."""
    formulas = _list_formulas(shards, settings)
    inputs = list(dict.fromkeys(name for formula in formulas for name in formula.inputs))
    groups = _count_groups(shards)
    survey = take_survey(shards, [*inputs, GROUP] if groups else inputs, resources)
    columns = {column.name: column for column in shards.columns}
    columns[TIME] = Column(TIME, TIME, "days since 1970" if shards.clock.dated else "")
    check_base(settings.base, [name for name in inputs if columns[name].levels is not None])
    notes = [note for formula in formulas for note in _check(formula, survey, columns, settings)]
    notes += _add_main_effects(formulas, survey)

    mains = {f.label: f for f in formulas if len(f.inputs) == 1 and columns[f.label].levels is None}
    trendless, natural, shared = set(), set(), set()
    for year, age in _find_shared_trends([columns[name] for name in mains], survey):
        natural |= {year, age}
        if groups:
            shared.add(year)
            notes.append(
                f"All groups share the effect of {year!r}, without which those of {age!r} could not be compared."
            )
        if mains[year].linear:
            notes.append(f"{year!r} and {age!r} share a trend within risk sets, so only their sum is precise.")
        else:
            trendless.add(year)
            notes.append(
                f"{year!r} and {age!r} share a trend within risk sets. "
                f"The curve of {year!r} is held to no linear trend, and {age!r} carries it."
            )

    effects: list[Effect] = []
    for formula in formulas:
        count = CURVE_KNOTS if len(formula.inputs) == 1 else SURFACE_KNOTS
        axes = tuple(_make_axis(columns[name], survey, count, name in natural, settings) for name in formula.inputs)
        extents = [survey.extents[name] for name in formula.inputs]
        has_missing = any(extent.missing_cases or extent.partly_missing for extent in extents)
        if formula.linear and TIME in formula.inputs:
            origin, usual = time_origin(survey.sample[TIME][0])
            axes = tuple(replace(a, origin=origin, usual=usual) if a.name == TIME else a for a in axes)
            notes.append(f"In {formula.label!r}, time counts from {shards.clock.spell(origin)}, the median event's.")
        if formula.linear:
            effects.append(Linear(formula.label, axes, has_missing))
        elif len(axes) == 1:
            effects.append(Curve(formula.label, axes, has_missing, formula.label in trendless))
        else:
            effects.append(Surface(formula.label, axes))
    design = Design([own for effect in effects for own in _in_groups(effect, () if effect.label in shared else groups)])
    if (n_linear := design.size - design.first_linear) > _MAX_LINEAR_CELLS:
        raise Unidentified(f"The terms have {n_linear} coefficients; the limit is {_MAX_LINEAR_CELLS}. Use fewer.")
    return Plan(design, survey, tuple(notes), {group.name: size for group, size in groups.items()})


def _count_groups(shards: Shards) -> dict[Group, int]:
    """Count the events of each group that has any, if the shards have groups."""
    if not shards.manifest.by:
        return {}
    levels = shards.columns_of(GROUP)[0].levels or ()
    sizes = np.zeros(len(levels), np.int64)
    for rows in shards.groups:
        sizes += np.bincount(shards.read_cases(rows, GROUP).astype(np.intp), minlength=len(levels))
    groups = {Group(float(code), levels[code]): size for code, size in enumerate(sizes.tolist()) if size}
    if len(groups) < 2:
        raise Unidentified(f"[model] by = {shards.manifest.by!r} puts all modelled events in one group. Remove it.")
    return groups


def _in_groups(effect: Effect, groups: Iterable[Group]) -> list[Effect]:
    """Give each group a copy of an effect, on the same knots."""
    return [replace(effect, label=effect.label + IN_GROUP + group.name, group=group) for group in groups] or [effect]


def _add_main_effects(formulas: list[Formula], survey: Survey) -> list[str]:
    """Insert the main effects that a surface has no room for, being centred along both inputs, and note each."""
    notes = []
    for surface in [formula for formula in formulas if len(formula.inputs) == 2 and not formula.linear]:
        for name in surface.inputs:
            if survey.extents[name].varies and all(other.inputs != (name,) for other in formulas):
                formulas.insert(formulas.index(surface), Formula((name,)))
                notes.append(f"The main effect of {name!r} was added for {surface.label!r}.")
    return notes


def _list_formulas(shards: Shards, settings: Model) -> list[Formula]:
    """Parse the terms, with one effect for each column of a statistic that has many."""
    statistics = dict.fromkeys(column.statistic for column in shards.columns if column.role != "level")
    if shards.manifest.by:
        del statistics[GROUP]
    written = parse_formulas(split_node_terms(settings.terms)[0]) or [Formula((s,)) for s in statistics]
    formulas: dict[frozenset[str], Formula] = {}
    for formula in written:
        spellings = [
            [TIME] if name == TIME else [column.name for column in shards.columns_of(name)] for name in formula.inputs
        ]
        # The elements of a vector get a coefficient each, in every kind of model, and so do harmonics.
        linear = formula.linear or settings.kind == "linear" or any(len(names) > 1 for names in spellings)
        linear |= any(column.harmonics and [column.name] in spellings for column in shards.columns)
        for inputs in product(*spellings):
            if frozenset(inputs) in formulas:
                raise InputError(f"Term {':'.join(inputs)!r} is listed twice. Remove one from `terms`.")
            formulas[frozenset(inputs)] = Formula(inputs, linear)
    if not formulas:
        raise InputError("The shards hold no terms. List some in the study's `terms`.")
    return list(formulas.values())


def _check(formula: Formula, survey: Survey, columns: dict[str, Column], settings: Model) -> list[str]:
    extents = [survey.extents[name] for name in formula.inputs]
    if any(np.isnan(extent.low) for extent in extents):
        raise unidentified(formula.label, "is missing for every case and control")
    if not any(extent.varies for extent in extents):
        raise unidentified(formula.label, "is constant within every risk set")
    if len(extents) == 2:
        for name, extent in zip(formula.inputs, extents, strict=True):
            if extent.low == extent.high:
                raise unidentified(formula.label, f"has an input, {name!r}, with a single value")
        return []
    (extent,) = extents
    one_sided = extent.control_above != extent.control_below
    if not one_sided or settings.kind == "linear" or columns[formula.label].levels is not None:
        return []  # Newton's method finds what separates in a linear model
    side = "below" if extent.control_above else "above"
    reason = f"separates cases from controls: no control is {side} its case"
    if formula.linear:
        raise unidentified(formula.label, reason)
    return [f"{formula.label!r} {reason}. The sign of its effect can be trusted, and its size cannot."]


def _make_axis(column: Column, survey: Survey, count: int, natural: bool, settings: Model) -> Axis:
    extent = survey.extents[column.name]
    if column.harmonics:
        return Axis(column.name, column.unit, HOURS, HOURS / 24, harmonics=column.harmonics)
    if column.levels is None:
        sample = np.r_[survey.sample[column.name].ravel(), extent.low, extent.high]
        return place_knots(column.name, column.unit, sample[~np.isnan(sample)], count, natural=natural)
    codes = np.array(sorted(extent.codes), float)
    if len(codes) > count:
        raise Unidentified(
            f"Term {column.name!r} has {len(codes)} levels. The limit is {CURVE_KNOTS}, and {SURFACE_KNOTS} "
            "in an interaction. Merge the rare levels, or use same().",
            [column.name],
        )
    levels = tuple(column.levels[int(code)] for code in codes)
    counts = (survey.sample[column.name][0, :, None] == codes).sum(axis=0)
    can_anchor = np.isin(codes, list(extent.chosen & extent.passed_over))
    reference = choose_reference(column.name, levels, can_anchor, counts, settings.base)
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
