"""Write a synthetic world as a snapshot of OpenAlex's works, with the dirt that a real one has."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from remscale.data_specs.openalex import DELETED_WORK
from remscale.features.synth.release import Release
from remscale.features.synth.world import DESIGN, N_WEEKS, WITHDRAWN, World

_SITE = "https://openalex.org/"
_FIRST_WORK, _FIRST_MERGED = 2 * 10**9, 3 * 10**9


class WorksRelease(Release):
    """Utility patents become articles, designs become data sets, and withdrawn ones are retracted."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.ids = pa.array([f"W{_FIRST_WORK + number}" for number in range(world.week.size)])

    def works(self, run: slice) -> Iterator[dict[str, Any]]:
        from remscale.features.synth.kernels import EMPTY, MALFORMED

        world = self.world
        for number, abstract in enumerate(self.abstracts(run)["patent_abstract"].to_pylist(), run.start):
            rows, index = slice(*world.offsets[number : number + 2]), defaultdict(list)
            for position, word in enumerate(abstract.removeprefix("NULL").split()):
                index[word].append(position)
            cited = world.cited[rows].astype(np.int64)
            cited = np.where(cited < 0, -cited, cited + np.where(cited % 50 == 0, _FIRST_MERGED, _FIRST_WORK))
            cited[world.flaw[rows] == EMPTY] = DELETED_WORK
            cited[world.flaw[rows] == MALFORMED] += 10**10
            field = 11 + int(world.topic[number])
            subfields = [100 * field + bit for bit in (1, 2, 4) if world.classes[number] & bit]
            yield {
                "id": f"{_SITE}W{_FIRST_WORK + number}",
                "publication_date": self.dates[int(world.week[number])].as_py(),
                "type": "dataset" if world.status[number] == DESIGN else "article",
                "language": "en",
                "is_paratext": False,
                "is_retracted": bool(world.status[number] == WITHDRAWN),
                "referenced_works": [f"{_SITE}W{work}" for work in cited.tolist()],
                "topics": [
                    {
                        **_entity("T", 10_000 + subfield),
                        "subfield": _entity("subfields/", subfield),
                        "field": _entity("fields/", field),
                        "domain": _entity("domains/", field % 4 + 1),
                    }
                    for subfield in subfields
                ],
                "authorships": [{"author": _entity("A", int(self._dice[number]) % 997), "institutions": []}],
                "abstract_inverted_index": index or None,
            }

    def write_tables(self, folder: Path, weeks: int = N_WEEKS, *, zipped: bool = False, abstracts: bool = True) -> None:
        """Write the works, with an outdated record of a few, and the merged ids by which some are cited."""
        for part, run in enumerate(self.runs(0, weeks)):
            works = list(self.works(run))
            outdated = [work | {"referenced_works": [works[0]["id"]]} for work in works[1::100]]
            for day, own in (("2025-01-06", outdated), ("2025-06-02", works)):
                path = folder / "data" / "works" / f"updated_date={day}" / f"part_{part:03}.gz"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(gzip.compress("".join(f"{json.dumps(work)}\n" for work in own).encode(), 1, mtime=0))
        merges = (f"2025-02-03,W{_FIRST_MERGED + k},W{_FIRST_WORK + k}\n" for k in range(0, len(self.ids), 50))
        path = folder / "data" / "merged_ids" / "works" / "2025-02-03.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(f"merge_date,id,merge_into_id\n{''.join(merges)}".encode(), mtime=0))


def _entity(prefix: str, number: int) -> dict[str, str]:
    return {"id": f"{_SITE}{prefix}{number}", "display_name": f"{prefix.strip('s/').title()} {number}"}
