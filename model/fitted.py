"""A fitted sampled model. Reading one needs neither PyTorch nor Numba."""

from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.effects import TIME
from remscale.data_specs.errors import InputError
from remscale.data_specs.model import SAMPLED_KINDS
from remscale.features.arrays import Floats
from remscale.model.archive import load_archive, save_archive
from remscale.model.design import Design, Term, Values
from remscale.model.knots import Axis

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Shape:
    """A term at each point of its grid and then, if it has that level, at "missing". NaN: not estimated."""

    estimate: Floats
    lower: Floats
    upper: Floats
    density: Floats  # share of the controls at each point


@dataclass(frozen=True, eq=False)
class SampledFit:
    """Effects that were fitted to sampled risk sets."""

    kind: str
    design: Design
    table: Floats
    shapes: dict[str, Shape]  # by term label
    report: dict[str, Any]  # the summary
    losses: Floats  # DREAM: the loss per event of each Adam step
    weights: NDArray[np.float32]  # DREAM: the networks as Adam left them, for a warm start

    def summary(self) -> dict[str, Any]:
        """Give the counts, coefficients, importance, notes and convergence, ready for JSON."""
        return deepcopy(self.report)

    def effects(self) -> dict[str, NDArray[Any]]:
        """Tabulate the effects and their 95% bands, centred over the controls.

        The columns are ``term, x, estimate, lower, upper``. A model with an interaction adds ``x2``, and one
        with a categorical term adds ``level``. Levels for missing values are in the summary.
        """
        parts = []
        for term in self.design.terms:
            shape, grid = self.shapes[term.label], list(term.grid().values())
            size = len(grid[0])
            levels = [
                np.array(axis.levels)[np.searchsorted(axis.knots, x)]
                for axis, x in zip(term.axes, grid, strict=True)
                if axis.levels
            ]
            parts.append(
                {
                    "term": np.full(size, term.label),
                    "x": grid[0],
                    **{name: getattr(shape, name)[:size] for name in ("estimate", "lower", "upper")},
                    "x2": grid[1] if len(grid) == 2 else np.full(size, np.nan),
                    "level": np.array([":".join(names) for names in zip(*levels, strict=True)] or [""] * size),
                }
            )
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if np.isnan(columns["x2"]).all():
            del columns["x2"]
        if (columns["level"] == "").all():
            del columns["level"]
        return columns

    def inputs(self) -> dict[str, dict[str, float] | None]:
        """Name what ``score`` reads, with the code of each level of what is categorical."""
        axes = (axis for term in self.design.terms for axis in term.axes)
        return {a.name: dict(zip(a.levels, a.knots.tolist(), strict=True)) if a.levels else None for a in axes}

    def score(self, values: Values, time: NDArray[Any] | None = None) -> Floats:
        """Sum the effects, for one array of values by column name. Only ``x:time`` terms need ``time``.

        A level that the fit has not seen counts as missing.
        """
        given = {**values, **({} if time is None else {TIME: time})}
        if absent := [name for name in self.design.inputs if name not in given]:
            raise InputError(f"The model needs values of {', '.join(map(repr, absent))} to give a score.")
        arrays = np.broadcast_arrays(*(np.asarray(given[name], np.float64) for name in self.design.inputs))
        inputs = dict(zip(self.design.inputs, arrays, strict=True))
        for name, codes in self.inputs().items():
            if codes:
                inputs[name] = np.where(np.isin(inputs[name], list(codes.values())), inputs[name], np.nan)
        return self.design.score(self.table, inputs)

    def figure(self) -> "Figure":
        """Draw each effect in its natural units, with its band and the density of the controls."""
        from remscale.model.effect_plots import draw_effects

        return draw_effects(self)

    def convergence_figure(self) -> "Figure":
        """Draw the likelihood over Newton's passes and, for DREAM, the loss over Adam's steps."""
        from remscale.model.effect_plots import draw_convergence

        return draw_convergence(self)

    def save(self, path: Path | str) -> None:
        arrays: dict[str, NDArray[Any]] = {
            "table": self.table,
            "losses": self.losses,
            "weights": self.weights,
        }
        terms = []
        for number, term in enumerate(self.design.terms):
            axes = [asdict(a) | {"knots": a.knots.tolist(), "places": a.places.tolist()} for a in term.axes]
            terms.append(asdict(replace(term, axes=())) | {"axes": axes})
            arrays[f"shape{number}"] = np.array(list(asdict(self.shapes[term.label]).values()))
        save_archive(path, {"kind": self.kind, "terms": terms, "summary": self.report}, arrays)

    @classmethod
    def load(cls, path: Path | str) -> "SampledFit":
        meta, arrays = load_archive(path)
        if meta["kind"] not in SAMPLED_KINDS:
            raise InputError(f"{path} holds a {meta['kind']}, where a model of sampled risk sets was expected.")
        terms = tuple(Term(**term | {"axes": tuple(map(_load_axis, term["axes"]))}) for term in meta["terms"])
        shapes = {term.label: Shape(*arrays[f"shape{number}"]) for number, term in enumerate(terms)}
        return cls(
            meta["kind"],
            Design(terms),
            arrays["table"],
            shapes,
            meta["summary"],
            arrays["losses"],
            arrays["weights"],
        )


def _load_axis(saved: dict[str, Any]) -> Axis:
    levels = None if saved["levels"] is None else tuple(saved["levels"])
    return replace(Axis(**saved), knots=np.array(saved["knots"]), places=np.array(saved["places"]), levels=levels)
