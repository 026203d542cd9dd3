"""The simulation of the DREAM paper: pairs fire at rates set by smooth effects of node covariates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import Column
from remscale.features.arrays import Floats
from remscale.pipeline.storage.folder import Folder, digest
from remscale.pipeline.storage.shards import GROUP_EVENTS, SampledSets, Shards, commit_shards, write_shard

TrueCurve = Callable[[Floats], Floats]

_SHARD_EVENTS = 16 * GROUP_EVENTS
_NODES, _EVENTS = 0, 1  # purposes of draws


def sender_effect(x: Floats) -> Floats:
    return np.sin(2 * np.pi * x) + 0.5 * np.sin(4 * np.pi * x) + 0.25 * np.sin(8 * np.pi * x)


def receiver_effect(x: Floats) -> Floats:
    return -np.sin(8 * x - 4) - 2 * np.exp(-256 * (x - 0.5) ** 2)


@dataclass(frozen=True, kw_only=True)
class PaperSimulation:
    """A population of nodes, each with ``n_covariates`` attributes that are uniform on (0, 1).

    Covariates ``x1``, ``x3``, ... are the sender's and ``x2``, ``x4``, ... the receiver's. They take the
    curves of ``effects`` in turn. Controls are uniform over the other pairs of distinct nodes.

    >>> simulation = PaperSimulation(n_nodes=100)
    >>> simulation.draw(1000).values["x1"].shape
    (2, 1000)
    """

    n_nodes: int = 5000
    n_covariates: int = 2
    controls: int = 1
    seed: int = 0
    effects: Sequence[TrueCurve] = (sender_effect, receiver_effect)

    def __post_init__(self) -> None:
        if self.n_covariates < 1 or self.controls < 1 or self.n_nodes * (self.n_nodes - 1) < 4 * self.controls:
            raise InputError("A simulation needs a covariate, a control, and four pairs of nodes for each control.")

    @property
    def truth(self) -> dict[str, TrueCurve]:
        """The true effect of each covariate."""
        return {f"x{k + 1}": self.effects[k % len(self.effects)] for k in range(self.n_covariates)}

    def score(self, values: dict[str, Floats]) -> Floats:
        """Sum the true effects."""
        return np.sum([curve(values[name]) for name, curve in self.truth.items()], axis=0)

    def draw(self, n_events: int, *, first: int = 0) -> SampledSets:
        """Draw events ``first`` onwards. Draws that start elsewhere are independent, as for held-out data."""
        attributes = self._generator(_NODES).random((self.n_covariates, self.n_nodes))
        rng = self._generator(_EVENTS, first)
        # The rate of a pair is a sender's factor times a receiver's, so the two are drawn apart.
        rates = np.ones((2, self.n_nodes))
        for k, curve in enumerate(self.truth.values()):
            rates[k % 2] *= np.exp(curve(attributes[k]))
        pairs = np.zeros((2, 1 + self.controls, n_events), np.int32)
        for member in range(1 + self.controls):
            left = np.arange(n_events)
            while left.size:
                for side, rate in enumerate(rates):
                    chance = None if member else rate / rate.sum()
                    pairs[side, member, left] = rng.choice(self.n_nodes, left.size, p=chance)
                new = pairs[:, member, left]
                left = left[(new[0] == new[1]) | (pairs[:, :member, left] == new[:, None]).all(0).any(0)]
        event = np.arange(first, first + n_events)
        return SampledSets(
            event=event,
            time=event.astype(np.float64),
            cluster=pairs[0, 0].astype(np.int64),
            risk_set_size=np.full(n_events, self.n_nodes * (self.n_nodes - 1)),
            n_members=np.full(n_events, 1 + self.controls, np.int16),
            sender=pairs[0],
            receiver=pairs[1],
            offset=None,
            values={name: attributes[k].astype(np.float32)[pairs[k % 2]] for k, name in enumerate(self.truth)},
        )

    def write(self, root: Path | str, n_events: int) -> Shards:
        """Write a folder of shards, ready for fitting."""
        folder, grid = Folder(Path(root), "shards"), np.linspace(0, 1, 101)
        curves = [curve(grid).tolist() for curve in self.truth.values()]
        key = digest("paper", self.n_nodes, self.controls, self.seed, curves, n_events)

        def write_from(first: int) -> Callable[[Path], dict[str, int]]:
            return lambda path: write_shard(path, self.draw(min(_SHARD_EVENTS, n_events - first), first=first))

        parts = [
            folder.write(f"shard-{digest(key, first)}.parquet", write_from(first))
            for first in range(0, n_events, _SHARD_EVENTS)
        ]
        columns = [Column(name, name) for name in self.truth]
        return commit_shards(folder, key, parts, columns, members=1 + self.controls, history_only=0)

    def _generator(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
