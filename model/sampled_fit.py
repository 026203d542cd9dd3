"""A fitted sampled model. Reading one needs neither PyTorch nor Numba."""

from collections.abc import Collection, Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import GROUP
from remscale.data_specs.model import SAMPLED_KINDS
from remscale.data_specs.summaries import SampledSummary
from remscale.features.arrays import Floats
from remscale.model.archive import Arrays
from remscale.model.contrasts import EffectVariance, contrast_of
from remscale.model.design.effects import BandedEffect, Effect, Inputs
from remscale.model.design.table import Design
from remscale.model.fit import Fit, require_inputs
from remscale.model.node_effect import NodeEffect
from remscale.model.variance import Contrast

if TYPE_CHECKING:
    import pyarrow as pa
    from matplotlib.figure import Figure

    from remscale.model.dream.network import DreamNetwork

_NETWORK = "network/"  # before the names of its arrays, in a model file


@dataclass(frozen=True, eq=False)
class SampledFit(Fit):
    """Effects that were fitted to sampled risk sets."""

    kinds: ClassVar[tuple[str, ...]] = (*SAMPLED_KINDS, "cox")  # the last, where its whole risk sets were listed

    design: Design
    table: Floats
    banded: dict[str, BandedEffect]  # by label
    report: SampledSummary
    losses: Floats  # DREAM: the loss per event of each Adam step
    state_dict: Arrays  # DREAM: of the network that gives the table
    variances: dict[str, EffectVariance] = field(default_factory=dict)  # by label; none if there are no bands
    anchors: Mapping[str, float] = field(default_factory=dict)  # by label: where `banded` is zero, if not on average
    node_effects: tuple[NodeEffect, ...] = ()

    @property
    def columns(self) -> list[str]:
        """All that ``score`` reads."""
        return [*self.design.inputs, *(name for own in self.node_effects for name in own.columns)]

    def node_score(self, values: Inputs) -> Floats | float:
        """Sum the node effects alone."""
        return sum((own.score(values) for own in self.node_effects), 0.0)

    def renumbered(self, names: Mapping[str, "pa.Array"]) -> Self:
        found = (own.renumbered(names[own.label]) if own.label in names else own for own in self.node_effects)
        return replace(self, node_effects=tuple(found))

    def effects(self) -> dict[str, NDArray[Any]]:
        """Tabulate the effects and their 95% bands, centred over the risk sets.

        The columns are ``term, x, estimate, lower, upper``. A model with an interaction adds ``x2``, and one
        with a categorical term adds ``level``. One with groups adds ``group``, and gives each group's curves only
        over the values that it has. Levels for missing values are in the summary.
        """
        parts = []
        for effect in self.design.effects:
            banded, grid = self.banded[effect.label], list(effect.grid().values())
            size = len(grid[0])
            levels = [
                np.array(axis.levels)[np.searchsorted(axis.knots, x)]
                for axis, x in zip(effect.axes, grid, strict=True)
                if axis.levels
            ]
            part = {
                "term": np.full(size, effect.term),
                "group": np.full(size, effect.group.name if effect.group else ""),
                "x": grid[0],
                **{name: getattr(banded, name)[:size] for name in ("estimate", "lower", "upper")},
                "x2": grid[1] if len(grid) == 2 else np.full(size, np.nan),
                "level": np.array([":".join(names) for names in zip(*levels, strict=True)] or [""] * size),
            }
            parts.append({name: column[banded.supported(effect)] for name, column in part.items()})
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if np.isnan(columns["x2"]).all():
            del columns["x2"]
        for name in ("level", "group"):
            if (columns[name] == "").all():
                del columns[name]
        return columns

    def inputs(self) -> dict[str, dict[str, float] | None]:
        axes = (axis for effect in self.design.effects for axis in effect.axes)
        inputs = {a.name: dict(zip(a.levels, a.knots.tolist(), strict=True)) if a.levels else None for a in axes}
        inputs |= dict.fromkeys(self.columns[len(self.design.inputs) :])
        return inputs | {GROUP: {name: code for code, name in self.design.groups}} if self.design.groups else inputs

    def effect_inputs(self) -> dict[str, tuple[str, ...]]:
        inputs = {effect.label: tuple(axis.name for axis in effect.axes) for effect in self.design.effects}
        return inputs | {own.label: own.columns[:1] for own in self.node_effects}

    def with_only(self, labels: Collection[str]) -> Self:
        design = Design([effect for effect in self.design.effects if effect.label in labels])
        cells = [self.table[self.design.cells_of(effect)] for effect in (*design.tabulated, *design.linear)]
        kept = tuple(own for own in self.node_effects if own.label in labels)
        return replace(
            self, design=design, table=np.concatenate([np.empty(0), *cells]), state_dict={}, node_effects=kept
        )

    def score(self, values: Inputs, time: Any = None) -> Floats:
        """Sum the effects, for one array of values by column name. Only ``x:time`` terms need ``time``.

        A level that the fit has not seen counts as missing.
        """
        given = require_inputs(self.columns, values, time)
        arrays = np.broadcast_arrays(*(np.asarray(given[name], np.float64) for name in self.columns))
        inputs = dict(zip(self.columns, arrays, strict=True))
        for name, codes in self.inputs().items():
            if codes:
                inputs[name] = np.where(np.isin(inputs[name], list(codes.values())), inputs[name], np.nan)
        score = self.design.score(self.table, inputs)
        return score + self.node_score(inputs) if self.node_effects else score

    def figure(self) -> "Figure":
        """Draw each effect in its natural units, with its band and the density of the controls."""
        from remscale.model.plots.effects import draw_effects

        return draw_effects(self.design, self.banded, self.report, self.anchors)

    def main_effects(self) -> list[str]:
        return [effect.label for effect in self.design.effects if len(effect.axes) == 1]

    def contrast(self, label: str, start: Floats, end: Floats) -> Contrast:
        if not self.variances and self.report.bands != "none":
            raise InputError("This model is from remscale 0.1, which kept no covariances. Fit again.")
        effect = self._effect(label)
        return contrast_of(effect, self.table[self.design.cells_of(effect)], self.variances.get(label), start, end)

    def anchored(self, anchors: Mapping[str, float]) -> Self:
        banded = dict(self.banded)
        for label, anchor in anchors.items():
            effect = self._effect(label)
            points = np.r_[effect.axes[0].knots, [np.nan] if effect.has_missing else []]
            estimate, _, lower, upper = self.contrast(label, np.full(points.size, anchor), points)
            banded[label] = BandedEffect(estimate, lower, upper, banded[label].density)
        return replace(self, banded=banded, anchors=anchors)

    def _effect(self, label: str) -> Effect:
        return next(effect for effect in self.design.effects if effect.label == label)

    def convergence_figure(self) -> "Figure":
        """Draw the likelihood over Newton's passes and, for DREAM, the loss over Adam's steps."""
        from remscale.model.plots.effects import draw_convergence

        return draw_convergence(self.report, self.losses)

    def network(self) -> "DreamNetwork":
        """Give a new copy of DREAM's fitted network, on the CPU and in evaluation mode."""
        if self.report.architecture is None:
            raise InputError('This fit has no neural network. That takes kind = "dream", and a term that is a curve.')
        if not self.state_dict:
            raise InputError("This model is from remscale 0.1, whose saved weights do not give its curves. Fit again.")
        from remscale.model.dream.network import DreamNetwork

        return DreamNetwork.from_state(self.design, self.report.architecture, self.state_dict)

    def to_archive(self) -> tuple[dict[str, Any], Arrays]:
        effects = self.design.effects
        arrays = {"table": self.table, "losses": self.losses}
        arrays |= {f"shape{k}": np.array(astuple(self.banded[effect.label])) for k, effect in enumerate(effects)}
        arrays |= {_NETWORK + name: array for name, array in self.state_dict.items()}
        for k, effect in enumerate(effects if self.variances else ()):
            arrays |= {f"variance{k}/{name}": array for name, array in self.variances[effect.label].to_arrays().items()}
        meta: dict[str, Any] = {
            "terms": [effect.to_json() for effect in effects],
            "summary": self.summary(),
            "nodes": [],
        }
        for k, (described, own) in enumerate(effect.to_archive() for effect in self.node_effects):
            meta["nodes"].append(described)
            arrays |= {f"nodes{k}/{name}": array for name, array in own.items()}
        return meta, arrays

    @classmethod
    def from_archive(cls, meta: dict[str, Any], arrays: Arrays) -> Self:
        effects = list(map(Effect.from_json, meta["terms"]))
        banded = {effect.label: BandedEffect(*arrays[f"shape{k}"]) for k, effect in enumerate(effects)}

        def under(prefix: str) -> Arrays:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        report = SampledSummary.from_json(meta["summary"])
        variances = {
            effect.label: EffectVariance.from_arrays(own, report.cluster_freedom)
            for k, effect in enumerate(effects)
            if (own := under(f"variance{k}/"))
        }
        nodes = tuple(NodeEffect.from_archive(own, under(f"nodes{k}/")) for k, own in enumerate(meta.get("nodes", ())))
        table, losses = arrays["table"], arrays["losses"]
        return cls(Design(effects), table, banded, report, losses, under(_NETWORK), variances, node_effects=nodes)
