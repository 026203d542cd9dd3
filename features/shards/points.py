"""Parts of cases and points, from which the timing likelihood's shards are dealt.

A part has a row for each case, whose ``weight`` is 0, and for each point that is left after thinning by the pilot's
rate. Only a case has the fields of an event. Statistics are named by their positions.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from remscale.data_specs.manifests import Column
from remscale.features.arrays import Floats, Values
from remscale.features.candidates import Candidates
from remscale.features.draws import PILOT, uniform
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.sampling.design import SamplingDesign
from remscale.features.sampling.over_time import Points, TimeProposal, Waits
from remscale.features.terms.columns import TermColumns
from remscale.pipeline.storage.folder import Folder, Part

EVENT_FIELDS = ("event", "cluster", "risk_set_size")
_SPARE = 1.5  # points are kept for so many times the controls, if the pilot's rate holds


class PointWriter:
    """One thread uses it."""

    def __init__(self, risk: RiskSet, statistics: Sequence[str], design: SamplingDesign) -> None:
        self._risk, self._design = risk, design
        self._proposal = TimeProposal(risk, TermColumns(statistics, risk.history), design)

    def write(self, waits: Waits, path: Path) -> dict[str, Any]:
        """Write one part, and give its ``info``."""
        design, cases = self._design, waits.cases.take(waits.is_real)
        kept = [
            own.thinned(_SPARE * design.sampling.controls * own.events(design)) for own in self._proposal.draw(waits)
        ]
        if not kept:
            path.touch()
            return {"events": 0, "rows": 0}
        points = Points.join(kept)
        table: dict[str, Values] = points.candidates._asdict() | {"weight": points.weight, "lot": points.lot}
        table |= {f"c{k}": values for k, values in enumerate(points.columns.values())}
        for name, values in zip(
            EVENT_FIELDS, (cases.event, cases.cluster, self._risk.sizes(cases.candidates)), strict=True
        ):
            table[name] = np.zeros(points.lot.size, np.int64)
            table[name][points.is_case] = values
        pq.write_table(pa.table(table), path, compression="lz4", use_dictionary=False, write_statistics=False)
        return {"events": cases.time.size, "rows": points.lot.size}


class PointParts:
    """All the parts of a period, in time order."""

    def __init__(self, folder: Folder, parts: Sequence[Part], columns: Sequence[Column]) -> None:
        self.folder, self.parts, self.columns = folder, [part for part in parts if part.info["rows"]], columns
        self.n_events: int = sum(part.info["events"] for part in parts)

    def read(self) -> Iterator[tuple[Points, dict[str, Values]]]:
        """Give each part, with the ``EVENT_FIELDS`` of its rows."""
        for part in self.parts:
            table = pq.ParquetFile(self.folder.path(part.name)).read()
            arrays = {name: table[name].to_numpy() for name in table.schema.names}
            columns = {column.name: arrays[f"c{k}"] for k, column in enumerate(self.columns)}
            points = Points(
                Candidates._make(map(arrays.get, Candidates._fields)), columns, arrays["weight"], arrays["lot"]
            )
            yield points, {name: arrays[name] for name in EVENT_FIELDS}

    def sample(self, design: SamplingDesign, n_cases: int, n_points: int, seed: int) -> Points:
        """Take up to about so many cases and points, whose weights then stand for those cases' share of the period."""
        share, found = min(1.0, n_cases / self.n_events), []
        for points, fields in self.read():
            points = points.take(~points.is_case | (uniform(seed, PILOT, np.array(fields["event"])) < share))
            chance: Floats = n_points / self.n_events * points.events(design)
            found.append(points._replace(weight=share * points.weight).thinned(chance))
        return Points.join(found)
