"""Write the patent benchmark's data: a snapshot, the week after it, and a snapshot one quarter later."""

import sys
from pathlib import Path

from benchmarks.weekly import write_week
from remscale.features.synth.release import Release
from remscale.features.synth.world import N_WEEKS, draw_world

QUARTER = 13
_BODY = "The description of a real grant is most of its bytes, and is skipped. " * 1400


def main(folder: Path, citations: int, refresh: bool) -> None:
    weeks = N_WEEKS - QUARTER
    # The last quarter holds 1.35% of the rows.
    release = Release(draw_world(int(citations * 1.0137), seed=11))
    release.write_tables(folder / "snapshot", weeks, abstracts=False)
    release.write_vectors(folder / "vectors", 0, weeks)
    if refresh:
        write_week(release, weeks, folder / "week", body=_BODY)
        release.write_vectors(folder / "week-vectors", weeks, weeks + 1)
        release.write_tables(folder / "next-snapshot", abstracts=False)
        release.write_vectors(folder / "next-vectors", weeks)
    (folder / "weekly").mkdir()
    (folder / "study.toml").write_text(
        '[data]\nformat = "patentsview"\nsource = "snapshot"\nupdates = "weekly"\nvectors = "vectors"\n'
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True")
