"""Write a folder of synthetic data, with its study and its planted effects."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv

from remscale.data_specs.errors import InputError
from remscale.data_specs.patents import RELEASES
from remscale.data_specs.settings.writing import toml_value
from remscale.features.synth.full_release import FullRelease
from remscale.features.synth.people import EXAMINER_SLOPE, PLANTED_SLOPES, POLICY_EFFECT
from remscale.features.synth.release import Release
from remscale.features.synth.works import WorksRelease
from remscale.features.synth.world import PLANTED, draw_world

_MARK = "# Synthetic data from `remscale synth`: no real patent is in it. truth.csv has the planted effects.\n"
_WRITTEN = ("g_*", "pg_*", "study.toml", "vectors", "data/works", "treated.csv", "truth.csv")


def synth(
    folder: Path | str,
    citations: int,
    seed: int = 0,
    *,
    patents: int | None = None,
    vectors: bool = False,
    zipped: bool = False,
    quality: float = 0.0,
    full: bool = False,
    clock: str = "grant",
    format: str = "patentsview",
) -> Path:
    """Write a synthetic release with its planted effects, and return the path of its study file.

    With ``quality``, patents differ in appeal in a way that no file shows, so that every model of them is wrong.
    ``full`` adds people, places, fields, filing dates and publications, each with effects. ``clock`` is the date at
    which patents cite.
    """
    if format not in ("patentsview", "openalex") or clock not in ("grant", "filing"):
        raise InputError('synth takes the format "patentsview" or "openalex", and the clock "grant" or "filing".')
    if (clock == "filing" and not full) or (format == "openalex" and (full or zipped)):
        raise InputError('The clock "filing" needs --full. The format "openalex" takes neither that nor --zip.')
    folder = Path(folder)
    study = folder / "study.toml"
    ours = study.is_file() and study.read_text().startswith(_MARK)
    if not ours and any(path for pattern in _WRITTEN for path in folder.glob(pattern)):
        raise InputError(f"{folder} holds a study or patent tables that are not synthetic. Choose another folder.")
    world = draw_world(citations, seed, patents, quality, full=full, clock=clock)
    release = (WorksRelease if format == "openalex" else FullRelease if full else Release)(world)
    keys = {"format": format, "source": ".", "vectors": vectors and "vectors", "clock": clock == "filing" and clock}
    keys |= {"where": {"type": "article"}} if format == "openalex" else {}  # type: ignore[dict-item]
    folder.mkdir(parents=True, exist_ok=True)
    study.write_text(_MARK + "[data]\n" + "".join(f"{k} = {toml_value(v)}\n" for k, v in keys.items() if v))
    # What another call wrote would be read with this release.
    stems = [table.stems[0] for table in RELEASES["patentsview"] if table.scheme != "cpc"]
    for pattern in (*(f"{stem}.tsv*" for stem in stems), "vectors/from-*.parquet", "data/works/*/part_*.gz"):
        for stale in list(folder.glob(pattern)):
            stale.unlink()
    release.write_tables(folder, zipped=zipped)
    if vectors:
        release.write_vectors(folder / "vectors")
    if world.people:
        pacsv.write_csv(
            pa.table({"patent_id": release.ids, "treated": world.people.treated * 1}), folder / "treated.csv"
        )
    _write_truth(folder / "truth.csv", full=full)
    return study


def _write_truth(path: Path, *, full: bool) -> None:
    grids = {
        "receiver_year": np.arange(1976.0, 2025),
        "text_similarity": np.linspace(-0.6, 1, 161),
        "class_jaccard": np.linspace(0, 1, 61),
    }
    counts = np.unique(np.geomspace(1, 18_000, 300).round()) - 1
    slopes = PLANTED_SLOPES | {
        "class_jaccard | examiner": EXAMINER_SLOPE,
        "receiver.treated | from 2005": POLICY_EFFECT,
    }
    with path.open("w") as file:
        file.write("term,x,effect\n")
        for term, effect in PLANTED.items():
            x = grids.get(term, counts)
            file.writelines(f"{term},{a:g},{b:.6f}\n" for a, b in zip(x, effect(x), strict=True))
        file.writelines(f"{term},0,0\n{term},1,{slope}\n" for term, slope in slopes.items() if full)
