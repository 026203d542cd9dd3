"""Sampled risk sets drawn from known effects, and the error of a fit against them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import ndtr, ndtri

from remscale.data_specs.manifests import Column
from remscale.features.arrays import Floats
from remscale.features.paper_simulation import receiver_effect, sender_effect
from remscale.model.sampled_fit import SampledFit
from remscale.pipeline.runtime.executor import Threads
from remscale.pipeline.storage.folder import Folder, Part, digest
from remscale.pipeline.storage.shards import SampledSets, Shards, commit_shards, write_shard

QUANTILES = np.linspace(0.005, 0.995, 199)
_SHARD_EVENTS = 2**20
_FINE = np.linspace(0, 1, 2**16 + 1)


@dataclass(frozen=True)
class Known:
    """A covariate, by its quantile function among the controls, and its true effect."""

    effect: Callable[[Floats], Floats]
    quantile: Callable[[Floats], Floats] = lambda v: v
    edge: float | None = None  # where a step is
    count: bool = False  # heavy-tailed: a peer is given its logarithm, as a careful user would
    to_the_end: bool = False  # judged evenly on the log scale, up to the last value in 10,000, and not by quantile

    @property
    def grid(self) -> Floats:
        if self.to_the_end:
            return np.round(np.geomspace(1, self.quantile(np.array(0.9999)) + 1, QUANTILES.size)) - 1
        return self.quantile(QUANTILES)


SHAPES = {
    "paper": (Known(sender_effect), Known(receiver_effect)),
    "step": (Known(lambda x: 0.6 * (x > 0.45), edge=0.45), Known(lambda x: -1.4 * (x > 0.71), edge=0.71)),
    "count": (
        Known(lambda x: 1.2 * np.tanh(np.sqrt(x) / 6), lambda v: np.floor(8 * ((1 - v) ** -0.7 - 1)), count=True),
        Known(lambda x: -0.25 * np.log(4 + x), lambda v: np.floor(20 * ((1 - v) ** -0.55 - 1)), count=True),
    ),
    "plateau": (
        Known(
            lambda x: 0.7 * np.log1p(np.minimum(x, 40)),
            lambda v: np.floor(np.exp(1.3 * ndtri(v))),
            count=True,
            to_the_end=True,
        ),
        Known(
            lambda x: np.log1p(x) - np.log1p(x / 15),
            lambda v: np.floor(2 * ((1 - v) ** -0.6 - 1)),
            count=True,
            to_the_end=True,
        ),
    ),
    "none": (Known(np.zeros_like, np.sqrt), Known(np.zeros_like, ndtri)),
    "bell": (
        Known(lambda x: 1 / (1 + (x - 0.5) ** 2), ndtri),
        Known(lambda x: 0.6 * np.logaddexp(0, 2 * x), ndtri),
    ),
}


# Like the patent terms: bounded, bell-shaped and heavy-tailed.
SEVEN = {
    f"x{k + 1}": known
    for k, known in enumerate([*SHAPES["paper"], *SHAPES["count"], *SHAPES["bell"], SHAPES["none"][0]])
}


def spread_shapes(shapes: Sequence[Known], n_effects: int) -> dict[str, Known]:
    return {f"x{k + 1}": shapes[k % len(shapes)] for k in range(n_effects)}


def draw_known(
    truth: dict[str, Known],
    n_events: int,
    seed: int,
    *,
    first: int = 0,
    controls: int = 1,
    correlation: float = 0.0,
) -> SampledSets:
    """Draw ten events for each sender. A Gaussian copula correlates its cases, and keeps their law."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(first,)))
    event = np.arange(first, first + n_events)
    sender, values = event // 10, {}
    for name, known in truth.items():
        ranks = rng.random((1 + controls, n_events))
        if correlation:
            shared = rng.standard_normal(n_events // 10 + 2)[sender - sender[0]]
            ranks[0] = ndtr(correlation**0.5 * shared + (1 - correlation) ** 0.5 * ndtri(ranks[0]))
        mass = np.r_[0, np.cumsum(np.exp(known.effect(known.quantile((_FINE[1:] + _FINE[:-1]) / 2))))]
        ranks[0] = np.interp(ranks[0], mass / mass[-1], _FINE)
        values[name] = known.quantile(ranks.clip(1e-9, 1 - 1e-9)).astype(np.float32)
    return SampledSets(
        event=event,
        time=event.astype(np.float64),
        cluster=sender,
        risk_set_size=np.full(n_events, 10**6),
        n_members=np.full(n_events, 1 + controls, np.int16),
        sender=sender[None].astype(np.int32),
        receiver=np.full((1 + controls, n_events), -1, np.int32),
        offset=None,
        values=values,
    )


def write_known(
    root: Path,
    truth: dict[str, Known],
    n_events: int,
    seed: int,
    *,
    controls: int = 1,
    correlation: float = 0.0,
    workers: int = 0,
) -> Shards:
    """Write shards to a new folder."""
    folder, key = Folder(root, "shards"), digest(str(root), n_events, seed)

    def write(first: int) -> Part:
        size = min(_SHARD_EVENTS, n_events - first)
        block = draw_known(truth, size, seed, first=first, controls=controls, correlation=correlation)
        return folder.write(f"shard-{digest(key, first)}.parquet", lambda path: write_shard(path, block))

    parts = list(Threads(workers).stream(write, range(0, n_events, _SHARD_EVENTS)))
    columns = [Column(name, name) for name in truth]
    return commit_shards(folder, key, parts, columns, members=1 + controls, history_only=0)


def curves_of(fit: SampledFit, truth: dict[str, Known], column: str = "estimate") -> Floats:
    """Read a column of the fit's effects at 199 quantiles of each covariate."""
    effects = fit.effects()
    rows = {name: effects["term"] == name for name in truth}
    return np.array([np.interp(truth[name].grid, effects["x"][at], effects[column][at]) for name, at in rows.items()])


def curve_rmse(curves: Floats, truth: dict[str, Known]) -> float:
    """Centre the errors of each effect, and pool them."""
    errors = curves - [known.effect(known.grid) for known in truth.values()]
    return float(np.sqrt(errors.var(1).mean()))
