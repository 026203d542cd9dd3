"""One fit of a pilot, to sets in memory."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from remscale.data_specs.errors import Unidentified
from remscale.data_specs.formula import parse_formula, split_node_terms
from remscale.data_specs.model import Model
from remscale.features.sampling.design import SamplingDesign
from remscale.model.design.effects import Linear
from remscale.model.estimators.estimate import Estimate
from remscale.model.likelihood.problem import SampledProblem
from remscale.model.pilot.tables import tabulate
from remscale.model.sampled import load_problem, one_blas_thread
from remscale.model.solvers import estimate
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.shards import Shards

GROUP_MEMBERS = 2**17  # in a row group, so that the fit has work for each thread


class PilotFit(NamedTuple):
    problem: SampledProblem
    point: Estimate

    @classmethod
    def of(cls, shards: Shards, model: Model, resources: Resources) -> "PilotFit":
        """Fit the terms that these events determine. The others, which all events may, get no effect."""
        kind: Any = "linear" if model.kind == "linear" else "spline"
        terms = list(split_node_terms(model.terms)[0])
        while True:
            settings = Model(kind=kind, terms=tuple(terms), bands="none", cluster="none", device="cpu")
            try:
                problem = load_problem(shards, settings, resources)
                with one_blas_thread():
                    return cls(problem, estimate(problem, settings))
            except Unidentified as error:
                kept = [term for term in terms if not _is_named(term, error.names)]
                if not 0 < len(kept) < len(terms):
                    raise
                terms = kept

    def improve(self, earlier: SamplingDesign) -> SamplingDesign:
        """Give a design this fit's tables."""
        design, cases, table = self.problem.design, self.problem.survey.cases, self.point.table.copy()
        for effect in design.linear:  # a level that separates has no size
            table[design.cells_of(effect)][np.isin(effect.product.names, list(self.point.unbounded))] = 0
        linear = {effect.label: isinstance(effect, Linear) for effect in design.effects}
        tables = [tabulate(effect, table[design.cells_of(effect)], cases) for effect in design.effects]
        return replace(earlier, sampling=replace(earlier.sampling, linear=linear), tables=tables)


def _is_named(term: str, names: Iterable[str]) -> bool:
    """Tell whether one of these coefficients or effects is the term's: its label, with any levels in brackets."""
    label = parse_formula(term).label
    return any(label in (name, re.sub(r"\[[^]]*\]", "", name)) for name in names)
