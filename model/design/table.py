"""The design of a sampled model: its effects, and their places in the one vector that holds all their values.

That vector is the *table*. Curves come first, then surfaces, then linear effects. Splines and neural networks are
two ways to fill it, so they share all likelihood code.
"""

from collections.abc import Sequence

import numpy as np

from remscale.data_specs.formula import GROUP
from remscale.features.arrays import Floats
from remscale.model.design.cells import CURVE_CELLS, SURFACE_SIDE
from remscale.model.design.effects import Curve, Effect, Inputs, Linear, Surface, Tabulated


class Design:
    """The effects, in the user's order."""

    def __init__(self, effects: Sequence[Effect]) -> None:
        self.effects = tuple(effects)
        self.curves = [effect for effect in effects if isinstance(effect, Curve)]
        self.surfaces = [effect for effect in effects if isinstance(effect, Surface)]
        self.linear = [effect for effect in effects if isinstance(effect, Linear)]
        self.tabulated: list[Tabulated] = [*self.curves, *self.surfaces]
        self.smooth = [effect for effect in self.tabulated if effect.is_smooth]
        self.inputs = list(dict.fromkeys(axis.name for effect in effects for axis in effect.axes))
        self.groups = sorted({effect.group for effect in effects if effect.group})
        self.inputs += [GROUP] if self.groups else []
        self.n_curves, self.n_surfaces = len(self.curves), len(self.surfaces)
        self.first_surface = self.n_curves * CURVE_CELLS
        self.first_linear = self.first_surface + self.n_surfaces * SURFACE_SIDE**2
        self.size = 0
        self._cells: dict[str, slice] = {}
        for effect in (*self.tabulated, *self.linear):
            self._cells[effect.label] = slice(self.size, self.size + effect.n_cells)
            self.size += effect.n_cells

    def cells_of(self, effect: Effect) -> slice:
        """Locate an effect in the table."""
        return self._cells[effect.label]

    def by_term(self) -> dict[str, list[Effect]]:
        """List together the effects that one term has in different groups."""
        terms: dict[str, list[Effect]] = {}
        for effect in self.effects:
            terms.setdefault(effect.term, []).append(effect)
        return terms

    def score(self, table: Floats, values: Inputs) -> Floats:
        """Sum the effects. The result has the shape of the arrays in ``values``."""
        total = np.zeros(values[self.inputs[0]].shape if self.inputs else ())
        for effect in self.effects:
            total += effect.evaluate(table[self.cells_of(effect)], values)
        return total

    def carry_over(self, earlier: "Design", table: Floats) -> Floats | None:
        """Put the ``table`` of an earlier design on this one's knots, if the two have the same effects."""
        sources = {effect.label: effect for effect in earlier.effects}
        if sources.keys() != self._cells.keys():
            return None
        carried = np.zeros(self.size)
        for effect in self.effects:
            source, cells = sources[effect.label], carried[self.cells_of(effect)]
            if source.form != effect.form or source.product.names != effect.product.names:
                return None
            values = table[earlier.cells_of(source)]
            cells[:] = values
            if isinstance(effect, Tabulated):
                cells[effect.grid_cells()] = source.evaluate(values, effect.grid())
        return carried
