"""The ``[model]`` table of a study."""

from dataclasses import dataclass
from typing import Literal

EXACT_KINDS = ("cox", "aalen")


@dataclass(frozen=True, kw_only=True)
class Model:
    """What is fitted."""

    kind: Literal["dream", "spline", "linear", "cox", "aalen"] = "dream"
    terms: tuple[str, ...] = ()  # empty: every column of the shards
    bandwidth: float | None = None  # Aalen: half-width of the smoothing kernel, in the unit of time
    seed: int = 0
