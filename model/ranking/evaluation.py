"""The ranks of the test events, and what is reported of them. Reading it needs neither the data nor Numba."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Ints
from remscale.model.archive import load_archive, save_archive

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RECALL_AT = (1, 10, 100, 1000, 10_000)
_ARRAYS = ("group", "risk_set_size", "rank", "log_likelihood")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The last two arrays are (methods, ranked events); the model is the first method."""

    methods: tuple[str, ...]
    counts: dict[str, Any]  # split, events_trained, events_tested, events_ranked
    group: Ints  # events that share a risk set are sampled together, and share a number
    risk_set_size: Ints
    rank: Floats
    log_likelihood: Floats  # NaN for a method whose score is no log rate

    def summary(self) -> dict[str, Any]:
        """Give each method's measures as ``{"estimate", "se"}``, ready for JSON; all are means."""
        methods = {}
        for name, rank, log_likelihood in zip(self.methods, self.rank, self.log_likelihood, strict=True):
            methods[name] = {
                **{
                    f"recall@{k}": self._mean(rank <= k) for k in RECALL_AT if k < max(2, int(self.risk_set_size.max()))
                },
                "mean_reciprocal_rank": self._mean(1 / rank),
                "relative_rank": self._mean(rank / self.risk_set_size),
                "log_likelihood": None if np.isnan(log_likelihood).any() else self._mean(log_likelihood),
            }
        return {**self.counts, "methods": methods}

    def recall(self, k: Floats) -> dict[str, Floats]:
        """Give, by method, the share of events that rank within each ``k``."""
        return {
            name: np.searchsorted(np.sort(rank), k, "right") / rank.size
            for name, rank in zip(self.methods, self.rank, strict=True)
        }

    def figure(self) -> "Figure":
        """Draw recall@K."""
        from remscale.model.plots.style import COLOURS, label, panels

        k = np.unique(np.geomspace(1, self.risk_set_size.max(), 300).round())
        note = (
            f"{self.counts['events_ranked']:,} of {self.counts['events_tested']:,} test events, each "
            "ranked in its whole risk set. Ties are at their mid-rank."
        )
        with panels(1, note=note) as (figure, (axes,)):
            for place, (name, recall) in enumerate(self.recall(k).items()):
                style: dict[str, Any] = {"linewidth": 1.0} if place else {"linewidth": 2.0, "zorder": 3}
                axes.plot(k, recall, label=name, color=COLOURS[place % len(COLOURS)], **style)
            axes.set(xscale="log", ylim=(0, 1.02))
            axes.legend(loc="upper left")
            label(axes, "Held-out recall", "K", "share of events ranked within K")
        return figure

    def save(self, path: Path | str) -> None:
        meta = {"kind": "evaluation", "methods": self.methods, "counts": self.counts}
        save_archive(path, meta, {name: getattr(self, name) for name in _ARRAYS})

    @classmethod
    def load(cls, path: Path | str) -> "Evaluation":
        meta, arrays = load_archive(path)
        if meta["kind"] != "evaluation":
            raise InputError(f"{path} holds a {meta['kind']} model, where an evaluation was expected.")
        return cls(tuple(meta["methods"]), meta["counts"], **arrays)

    def _mean(self, values: np.ndarray) -> dict[str, float | None]:
        sums = np.bincount(self.group, values - values.mean())
        se = np.sqrt(sums @ sums * sums.size / (sums.size - 1)) / values.size if sums.size > 1 else None
        return {"estimate": float(values.mean()), "se": None if se is None else float(se)}
