"""All that decides how controls are drawn, as plain data. ``model/pilot/`` chooses it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.manifests import Sampling
from remscale.data_specs.settings.sample import Sample
from remscale.features.sampling.scores import ScoreTable
from remscale.pipeline.storage.folder import digest

OF_SIDE = ": "  # in the name of a component that draws hyperevents, after the side that it draws
UNIFORM = "uniform"  # the component that every mixture has


@dataclass(frozen=True, kw_only=True, eq=False)
class SamplingDesign:
    """The manifest's account of the sampling, with the arrays of a pilot fit."""

    sampling: Sampling
    tables: Sequence[ScoreTable] = ()
    affinities: Mapping[str, NDArray[np.int16]] = field(default_factory=dict)  # by `Near` hint: scores between cells

    @classmethod
    def plain(cls, sample: Sample) -> Self:
        """Give the design of uniform or counter-matched controls."""
        return cls(
            sampling=Sampling(
                proposal="counter-matched" if sample.counter_match else "uniform", controls=sample.controls or 1
            )
        )

    @property
    def for_reference(self) -> Self:
        """For the timing likelihood: the design of controls that are uniform over members and time."""
        sampling, controls = self.sampling, self.sampling.reference_controls
        even = replace(sampling, controls=controls, candidates=2 * controls, log_rate=sampling.even_log_rate)
        return type(self)(sampling=replace(even, shares={UNIFORM: 1.0}))

    @property
    def digest(self) -> str:
        """A hash of all that acts on a draw."""
        arrays = [*(a for table in self.tables for a in (table.steps, table.bins)), *self.affinities.values()]
        acting = replace(self.sampling, gap={}, notes=[])
        return digest(acting.to_json(), self._inputs(), [blake2b(array.tobytes()).hexdigest() for array in arrays])

    def save(self, path: Path) -> None:
        """Write an ``.npz`` file, with no pickle in it."""
        header = {"sampling": self.sampling.to_json(), "tables": self._inputs(), "affinities": list(self.affinities)}
        arrays: dict[str, Any] = {f"affinity{k}": array for k, array in enumerate(self.affinities.values())}
        for k, table in enumerate(self.tables):
            arrays |= {f"steps{k}": table.steps, f"bins{k}": table.bins}
        with path.open("wb") as file:
            np.savez_compressed(file, header=np.array(json.dumps(header)), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as file:
            header = json.loads(file["header"].item())
            return cls(
                sampling=Sampling.from_json(header["sampling"]),
                tables=[
                    ScoreTable(tuple(inputs), tuple(origins), file[f"steps{k}"], file[f"bins{k}"])
                    for k, (inputs, origins) in enumerate(header["tables"])
                ],
                affinities={name: file[f"affinity{k}"] for k, name in enumerate(header["affinities"])},
            )

    def _inputs(self) -> list[tuple[tuple[str, ...], tuple[float, ...]]]:
        return [(table.inputs, table.origins) for table in self.tables]
