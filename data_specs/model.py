"""The ``[model]`` table of a study."""

import re
from dataclasses import dataclass, field
from typing import Literal

from remscale.data_specs.durations import Time, duration
from remscale.data_specs.errors import InputError, suggest

SAMPLED_KINDS = ("dream", "spline", "linear")
EXACT_KINDS = ("cox", "aalen")
GROUPINGS = ("sender", "receiver", "node", "pair", "cluster")  # besides attributes of the two nodes

NETWORK_KEYS = ("architecture", "solver", "epochs", "dropout", "ridge", "lasso")  # these act on DREAM's networks

# The hidden layers that the DREAM paper compares.
ARCHITECTURES = {
    "small": (64, 128, 64),
    "medium": (128, 256, 64),
    "large": (256, 512, 256, 128),
    "huge": (512, 1024, 512, 256, 128),
}


@dataclass(frozen=True, kw_only=True)
class Model:
    """What is fitted."""

    kind: Literal["dream", "spline", "linear", "cox", "aalen"] = "dream"
    terms: tuple[str, ...] = ()  # empty: every column of the shards
    likelihood: Literal["order", "timing"] = "order"  # of the events' order alone, or also of their times
    ties: Literal["breslow", "efron"] = "breslow"  # Cox, by order
    drift: Literal["integrate", "hold"] = "integrate"  # timing: a statistic that moves between events; held at its last
    by: str | None = None  # "category", "period" or a node's attribute: each group of events gets effects of its own
    breaks: tuple[Time, ...] = ()  # the times at which periods start; empty: decades
    base: dict[str, str | int] = field(default_factory=dict)  # by categorical statistic: its reference level
    variances: Literal["corrected", "ml", "reml"] = "corrected"  # of random effects
    architecture: str | tuple[int, ...] = "small"  # DREAM: a name in ARCHITECTURES, or the hidden widths
    solver: Literal["hybrid", "adam"] = "hybrid"  # DREAM: with splines and Newton's method, or by Adam alone
    epochs: int | None = None  # of the Adam solver; None: enough for about 1,000 steps
    dropout: float = 0.0  # DREAM: share of hidden units dropped at each step
    ridge: float = 0.0  # DREAM: times the sum of squared weights, added to the loss per event
    lasso: float = 0.0  # DREAM: times the sum of absolute weights, likewise
    bands: Literal["sandwich", "bootstrap", "gp", "none"] = "sandwich"
    cluster: str | tuple[str, ...] = ()  # "none", or groupings; empty: nodes, pairs and the events' clusters
    replicates: int = 200  # of the bootstrap
    device: Literal["auto", "cpu", "cuda"] = "auto"
    bandwidth: float | str | None = None  # Aalen: half-width of the smoothing kernel, as a duration
    seed: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.architecture, str) and self.architecture not in ARCHITECTURES:
            raise InputError(
                f"model.architecture: {self.architecture!r} is neither a name nor a list of widths. "
                f"{suggest(self.architecture, ARCHITECTURES)}"
            )
        if self.bandwidth is not None:
            duration("model.bandwidth", self.bandwidth, "days")
        if self.groupings != ("none",):
            for name in self.groupings:
                if name not in GROUPINGS and not re.fullmatch(r"(sender|receiver)\..+", name):
                    hint = suggest(name, [*GROUPINGS, "sender.x", "receiver.x"])
                    raise InputError(f'model.cluster has {name!r}. Give "none" alone, or groupings. {hint}')
        if self.by is not None and not re.fullmatch(r"category|period|(sender|receiver)\..+", self.by):
            raise InputError(f'model.by is {self.by!r}. Give "category", "period", "sender.x" or "receiver.x".')
        rules = {
            "cluster": (len(self.groupings) <= 4, "at most four groupings"),
            "architecture": (
                1 <= len(self.layers) <= 16 and all(1 <= width <= 4096 for width in self.layers),
                "1 to 16 widths, each from 1 to 4096",
            ),
            "solver": (self.solver in ("hybrid", "adam"), '"hybrid" or "adam"'),
            "epochs": (self.epochs is None or 1 <= self.epochs <= 10_000, "from 1 to 10,000"),
            "dropout": (0 <= self.dropout < 1, "at least 0 and less than 1"),
            "ridge": (0 <= self.ridge < float("inf"), "0 or more"),
            "lasso": (0 <= self.lasso < float("inf"), "0 or more"),
            "replicates": (20 <= self.replicates <= 2000, "from 20 to 2000"),
            "seed": (self.seed >= 0, "0 or more"),
        }
        for key, (holds, rule) in rules.items():
            if not holds:
                raise InputError(f"model.{key} is {getattr(self, key)!r}, and must be {rule}.")

    @property
    def groupings(self) -> tuple[str, ...]:
        """What ``cluster`` names."""
        return (self.cluster,) if isinstance(self.cluster, str) else tuple(dict.fromkeys(self.cluster))

    @property
    def cluster_attributes(self) -> list[str]:
        """The attributes of nodes that ``cluster`` names."""
        return sorted({name.partition(".")[2] for name in self.groupings if "." in name})

    @property
    def samples_times(self) -> bool:
        """Whether controls are drawn from the whole period, and not only at their cases' times."""
        return self.likelihood == "timing" and self.kind in SAMPLED_KINDS

    @property
    def is_regularised(self) -> bool:
        """Whether DREAM's weights are shrunk by dropout or by a penalty."""
        return bool(self.dropout or self.ridge or self.lasso)

    @property
    def layers(self) -> tuple[int, ...]:
        """The widths of DREAM's hidden layers."""
        named = self.architecture
        return ARCHITECTURES[named] if isinstance(named, str) else tuple(named)
