"""What a fitted model of any kind can do. Reports, ranking and prediction know nothing else of it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import TIME
from remscale.data_specs.summaries import Accounts, FitSummary
from remscale.features.arrays import Floats, Values
from remscale.model.archive import Arrays, load_archive, save_archive
from remscale.model.variance import Contrast

if TYPE_CHECKING:
    import pyarrow as pa
    from matplotlib.figure import Figure

    from remscale.model.node_effect import NodeEffect


class Fit(ABC):
    """Reading, scoring and drawing a fit need neither its data nor PyTorch."""

    kinds: ClassVar[tuple[str, ...]]  # that the class holds
    report: FitSummary
    node_effects: "tuple[NodeEffect, ...]" = ()

    def renumbered(self, names: Mapping[str, "pa.Array"]) -> Self:
        """Give a fit, for scoring alone, whose node effects are numbered as these ``names`` of their levels are."""
        return self

    @property
    def kind(self) -> str:
        return self.report.kind

    def summary(self) -> dict[str, Any]:
        """Give the counts, coefficients and notes, ready for JSON."""
        return self.report.to_json()

    @abstractmethod
    def effects(self) -> dict[str, Values]:
        """Tabulate the effects with their 95% bands, in the columns ``term, x, estimate, lower, upper``."""

    @abstractmethod
    def inputs(self) -> dict[str, dict[str, float] | None]:
        """Name the columns that ``score`` reads, with the code of each level of those that are categorical."""

    @abstractmethod
    def score(self, values: Mapping[str, Values], time: Any = None) -> Floats:
        """Sum the effects, from one array for each input. NaN is missing. Only ``x:time`` needs ``time``."""

    @abstractmethod
    def figure(self) -> "Figure":
        """Draw the effects."""

    def effect_inputs(self) -> dict[str, tuple[str, ...]]:
        """Name the columns that each effect reads, by its label, if the score is a log rate."""
        raise InputError(f'The rates of kind = "{self.kind}" may be negative, and give no probabilities. Use "cox".')

    def with_only(self, labels: Collection[str]) -> Self:
        """Give a fit, for scoring alone, that has only these effects."""
        raise NotImplementedError

    def main_effects(self) -> list[str]:
        """List the labels of the effects that ``contrast`` and ``anchored`` take."""
        raise InputError(
            f'The effects of kind = "{self.kind}" change with time, and have no one contrast. Use its effects.'
        )

    def contrast(self, label: str, start: Floats, end: Floats) -> Contrast:
        """Give f(end) - f(start) for one of ``main_effects``. Levels are given by their codes."""
        raise NotImplementedError

    def anchored(self, anchors: Mapping[str, float]) -> Self:
        """Give the same fit, with these effects and their bands measured from these values of their inputs."""
        raise NotImplementedError

    @abstractmethod
    def to_archive(self) -> tuple[dict[str, Any], Arrays]:
        """Give all that ``from_archive`` needs besides the kind: what JSON can spell, and arrays."""

    @classmethod
    @abstractmethod
    def from_archive(cls, meta: dict[str, Any], arrays: Arrays) -> Self:
        """Undo ``to_archive``, of this or of any earlier version of the format."""

    def save(self, path: Path | str, accounts: Accounts | None = None) -> None:
        """Write one ``.npz`` file, with the ``accounts`` of the data if they are given."""
        meta, arrays = self.to_archive()
        save_archive(path, {"kind": self.kind, **meta, "accounts": (accounts or Accounts()).to_json()}, arrays)

    @classmethod
    def load(cls, path: Path | str) -> Self:
        meta, arrays = load_archive(path)
        if meta["kind"] not in cls.kinds:
            raise InputError(f"{path} holds a {meta['kind']} model, where {' or '.join(cls.kinds)} was expected.")
        return cls.from_archive(meta, arrays)


def require_inputs(names: Iterable[str], values: Mapping[str, Values], time: Any) -> dict[str, Values]:
    """Give ``values`` with the time among them, if they have all of ``names``."""
    given = {**values, **({} if time is None else {TIME: time})}
    if absent := [name for name in names if name not in given]:
        raise InputError(f"The model needs values of {', '.join(map(repr, absent))} to give a score.")
    return given
